//! The pixels of one file: where each frame lies, and how to decode it a row at a time.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    elements::{self, Elements, FLOAT_PIXELS, ITEM, UNDEFINED, missing, syntax},
    mapping::Mapping,
    tag,
};
use crate::{
    DType,
    error::{Result, ensure, err},
    formats::{
        convert::BIG_ENDIAN,
        input::check_length,
        jpeg::{form::Form, lossless, whole},
        pieces::{self, Stream, undecodable},
        tiff::PackBits,
    },
    volume::{Storage, swap_bytes},
};

enum Coding {
    /// The frames follow each other from `start`.
    Plain { start: u64, planar: bool },
    /// The fragments of each frame.
    Packed(Packing, Vec<Vec<Range<u64>>>),
}

#[derive(Clone, Copy)]
enum Packing {
    RunLength,
    LosslessJpeg,
    Whole(fn(&[u8], Form) -> io::Result<Vec<u8>>),
}

/// A rectangle of a frame's pixels.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub top: usize,
    pub left: usize,
    pub rows: usize,
    pub columns: usize,
}

pub(super) struct Image {
    pub path: PathBuf,
    pub form: Form,
    /// How many of a sample's lowest bits are its value.
    pub bits: u32,
    pub frames: usize,
    big_endian: bool,
    deflated_from: Option<u64>,
    /// An error here matters only if this file is chosen, and not another series beside it.
    coding: Result<Coding>,
}

impl Image {
    /// `None` for a file with no pixels, such as a report or a DICOMDIR.
    pub fn new(path: &Path, elements: &Elements) -> Result<Option<Self>> {
        let (values, Some((pixels, start))) = (&elements.values, elements.pixels) else { return Ok(None) };
        let count = |tag, default: Option<f64>, most: f64, what| {
            let count = values.number(tag).or(default).filter(|count| (1.0..=most).contains(count));
            count.map(|count| count as usize).ok_or_else(|| missing(what))
        };
        let allocated = count(tag::BITS_ALLOCATED, None, 64.0, "BitsAllocated")?;
        let signed = values.number(tag::SIGNED) == Some(1.0);
        let family = if FLOAT_PIXELS.contains(&pixels.tag) { 'f' } else { ['u', 'i'][usize::from(signed)] };
        let dtype = DType::from_parts(family, allocated as u64 / 8).filter(|_| allocated % 8 == 0);
        let form = Form {
            rows: count(tag::ROWS, None, 65535.0, "Rows")?,
            columns: count(tag::COLUMNS, None, 65535.0, "Columns")?,
            samples: count(tag::SAMPLES, Some(1.0), 4.0, "SamplesPerPixel")?,
            dtype: dtype.unwrap_or(DType::U8),
        };
        let bits = count(tag::BITS_STORED, None, allocated as f64, "").ok().filter(|_| family != 'f');
        let frames = count(tag::FRAMES, None, f64::MAX, "").unwrap_or(1);

        let Elements { big_endian, deflated_from, .. } = *elements;
        let coding = || {
            ensure!(dtype.is_some(), InvalidData, "samples of {allocated} bits are not supported");
            ensure!(frames <= 1 << 20, InvalidData, "its header is damaged: it claims {frames} frames");
            let (length, needed) = (path.metadata()?.len(), form.bytes() * frames as u64);
            if pixels.length != UNDEFINED {
                let subsampled = values.text(tag::PHOTOMETRIC).ends_with("422");
                ensure!(!subsampled, InvalidData, "subsampled colour is not supported; convert it to RGB");
                let shuffled = big_endian && pixels.kind == *b"OW" && allocated != 16;
                ensure!(!shuffled, InvalidData, "{allocated}-bit samples in big-endian words are not supported");
                check_length(start + u64::from(pixels.length), start + needed)?;
                check_length(length.saturating_mul(deflated_from.map_or(1, |_| 1032)), start + needed)?;
                let planar = values.number(tag::PLANAR) == Some(1.0);
                return Ok(Coding::Plain { start, planar });
            }
            let name = values.text(tag::TRANSFER_SYNTAX);
            let packing = match name.strip_prefix(syntax::PREFIX).unwrap_or(name) {
                ".5" => Packing::RunLength,
                ".4.57" | ".4.70" if allocated <= 16 => Packing::LosslessJpeg,
                ".4.80" | ".4.81" if allocated <= 16 && form.samples == 1 => Packing::Whole(whole::jpeg_ls),
                ".4.90" | ".4.91" if allocated <= 16 => Packing::Whole(whole::jpeg_2000),
                other => return Err(unsupported(other, name)),
            };
            // The other codings can expand without limit, so only the memory budget bounds them.
            if !matches!(packing, Packing::Whole(_)) {
                check_length(length, needed / 64)?;
            }
            Ok(Coding::Packed(packing, fragments(path, start, frames)?))
        };
        let bits = bits.unwrap_or(allocated) as u32;
        Ok(Some(Self { path: path.into(), form, bits, frames, big_endian, deflated_from, coding: coding() }))
    }

    /// Why its pixels cannot be read, if they cannot.
    pub fn fault(&self) -> Option<crate::Error> {
        self.coding.as_ref().err().map(crate::Error::duplicate)
    }

    /// What decoding takes, if it is not done a row at a time.
    pub fn frame_buffer_bytes(&self) -> u64 {
        let samples = self.form.bytes() / self.form.dtype.bytes() as u64;
        if matches!(self.coding, Ok(Coding::Packed(Packing::Whole(_), _))) { samples * whole::SAMPLE_BYTES } else { 0 }
    }

    /// The bytes of an element whose place was kept.
    pub fn read(&self, place: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (place.end - place.start) as usize];
        elements::stream(&self.path, self.deflated_from, place.start)?.read_exact(&mut bytes).map(|()| bytes)
    }

    /// The values in a window of a frame as `dtype`, with any colours interleaved.
    pub fn decode(&self, frame: usize, window: Window, mapping: &Mapping, dtype: DType) -> Result<Stream> {
        let (form, bits, bytes) = (self.form, self.bits, self.form.dtype.bytes());
        let convert =
            mapping.converter([form.dtype, dtype], self.big_endian, |place| self.read(place)).map_err(undecodable)?;
        let (mut lanes, big_endian) = self.lanes(frame).map_err(undecodable)?;
        let pixel_bytes = form.samples * bytes;
        let lane_bytes = pixel_bytes / lanes.len();
        let (mut lane, mut stored) = (vec![0; form.columns * lane_bytes], vec![0; form.columns * pixel_bytes]);
        for stream in &mut lanes {
            pieces::skip(stream, window.top as u64 * lane.len() as u64).map_err(undecodable)?;
        }
        let mut numbers = 0..window.rows;
        Ok(pieces::rows(move |row| {
            if numbers.next().is_none() {
                return Ok(());
            }
            if let [only] = &mut lanes[..] {
                only.read_exact(&mut stored)?;
            } else {
                for (index, stream) in lanes.iter_mut().enumerate() {
                    stream.read_exact(&mut lane)?;
                    for (pixel, part) in stored.chunks_exact_mut(pixel_bytes).zip(lane.chunks_exact(lane_bytes)) {
                        pixel[index * lane_bytes..][..lane_bytes].copy_from_slice(part);
                    }
                }
            }
            let stored = &mut stored[window.left * pixel_bytes..][..window.columns * pixel_bytes];
            swap_bytes(stored, if big_endian == BIG_ENDIAN { 1 } else { bytes });
            keep_low_bits(stored, form.dtype, bits);
            row.resize(stored.len() / bytes * dtype.bytes(), 0);
            convert(stored, row);
            Ok(())
        }))
    }

    /// Streams that each have an equal part of every pixel, and whether samples are big-endian.
    fn lanes(&self, frame: usize) -> io::Result<(Vec<Stream>, bool)> {
        let (path, form) = (&self.path, self.form);
        Ok(match self.coding.as_ref().map_err(|error| io::Error::other(error.to_string()))? {
            &Coding::Plain { start, planar } => {
                let count = if planar { form.samples as u64 } else { 1 };
                let at = |plane| start + frame as u64 * form.bytes() + plane * (form.bytes() / count);
                let planes = (0..count).map(|plane| elements::stream(path, self.deflated_from, at(plane)));
                (planes.collect::<io::Result<_>>()?, self.big_endian)
            }
            Coding::Packed(Packing::RunLength, frames) => {
                let mut table = [0; 64];
                joined(path, &frames[frame], 0)?.read_exact(&mut table)?;
                let table: Vec<u32> = table.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
                let count = form.samples * form.dtype.bytes();
                let starts = table.get(1..=count).filter(|_| table[0] as usize == count);
                let starts = starts.ok_or_else(|| io::Error::other("a frame has the wrong number of segments"))?;
                let lane = |&start: &u32| Ok(Box::new(PackBits::new(joined(path, &frames[frame], start.into())?)) as _);
                (starts.iter().map(lane).collect::<io::Result<_>>()?, true)
            }
            Coding::Packed(Packing::Whole(decode), frames) => {
                let mut packed = Vec::new();
                joined(path, &frames[frame], 0)?
                    .take(self.frame_buffer_bytes() + (1 << 16))
                    .read_to_end(&mut packed)?;
                (vec![Box::new(io::Cursor::new(decode(&packed, form)?))], false)
            }
            Coding::Packed(Packing::LosslessJpeg, frames) => {
                (vec![lossless::decode(joined(path, &frames[frame], 0)?, form)?], false)
            }
        })
    }
}

fn unsupported(short: &str, name: &str) -> crate::Error {
    let coding = match short {
        ".4.50" | ".4.51" => "lossy JPEG",
        ".4.80" | ".4.81" => "JPEG-LS in colour",
        ".4.201" | ".4.202" | ".4.203" => "high-throughput JPEG 2000",
        _ => "its compression",
    };
    err!(
        InvalidData,
        "{coding} (transfer syntax {name:.64}) is not supported; unpack it first, as with `gdcmconv --raw`"
    )
}

/// The bits above the value may hold an overlay, or lack the sign.
fn keep_low_bits(row: &mut [u8], dtype: DType, bits: u32) {
    macro_rules! each {
        ($($variant:ident $type:ty),+) => {
            match dtype {
                $(DType::$variant if bits < <$type>::BITS => for sample in row.as_chunks_mut().0 {
                    let spare = <$type>::BITS - bits;
                    *sample = (<$type>::from_ne_bytes(*sample) << spare >> spare).to_ne_bytes();
                })+
                _ => {}
            }
        };
    }
    each!(U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32);
}

/// The fragments of each frame, from the items that start at `at`.
fn fragments(path: &Path, mut at: u64, count: usize) -> Result<Vec<Vec<Range<u64>>>> {
    let mut file = File::open(path)?;
    let (length, mut items) = (file.metadata()?.len(), Vec::new());
    while at + 10 <= length {
        let mut item = [0; 10];
        file.read_at(at, &mut item)?;
        let [a, b, c, d, size @ .., first, second] = item;
        if u32::from_le_bytes([c, d, a, b]) != ITEM {
            break;
        }
        let range = at + 8..at + 8 + u64::from(u32::from_le_bytes(size));
        at = range.end;
        check_length(length, at)?;
        items.push((range, [lossless::START, [whole::CODESTREAM[0], whole::CODESTREAM[1]]].contains(&[first, second])));
    }
    // The first item is a table of offsets, which may be empty.
    let mut frames: Vec<Vec<Range<u64>>> = Vec::new();
    for (range, starts_jpeg) in items.iter().skip(1).cloned() {
        match frames.last_mut() {
            Some(frame) if count == 1 || (!starts_jpeg && items.len() != count + 1) => frame.push(range),
            _ => frames.push(vec![range]),
        }
    }
    ensure!(
        frames.len() == count,
        InvalidData,
        "it is truncated or damaged: it has {} of {count} frames",
        frames.len()
    );
    Ok(frames)
}

/// The fragments end to end, less the first `skip` bytes.
fn joined(path: &Path, fragments: &[Range<u64>], mut skip: u64) -> io::Result<BufReader<Stream>> {
    let (mut file, mut left) = (File::open(path)?, Vec::from_iter(fragments.iter().rev().cloned()));
    Ok(BufReader::new(pieces::rows(move |bytes| {
        while let Some(range) = left.last_mut() {
            let skipped = skip.min(range.end - range.start);
            (range.start, skip) = (range.start + skipped, skip - skipped);
            if !range.is_empty() {
                bytes.resize((range.end - range.start).min(1 << 15) as usize, 0);
                file.seek(SeekFrom::Start(range.start)).and_then(|_| file.read_exact(bytes))?;
                range.start += bytes.len() as u64;
                break;
            }
            left.pop();
        }
        Ok(())
    })))
}
