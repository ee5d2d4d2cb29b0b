//! PNG, a row at a time: one picture, or a folder of them.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
    sync::Mutex,
};

use png::{BitDepth, ColorType, Decoder, DecodingError, Limits, Reader};

use super::{
    Format, Header, Input, Provenance, ReadOptions, WriteOptions,
    convert::BIG_ENDIAN,
    pictures::{self, Palette, Picture},
    pieces::{self, CODEC_BYTES, undecodable},
    slabs::for_each_slab,
    threads::{share, threads_within},
    tiff::unpack,
};
use crate::{
    DType, Source,
    error::{Error, Result, ensure, err, lock},
    volume::{show_shape, swap_bytes},
};

pub(super) const MAGIC: &[u8] = b"\x89PNG";
const COLOURS: [ColorType; 4] = [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];

struct Png {
    reader: Reader<BufReader<File>>,
    header: Header,
    palette: Option<Palette>,
}

fn io_error(cause: DecodingError) -> io::Error {
    if let DecodingError::IoError(cause) = cause { cause } else { io::Error::other(cause) }
}

impl Picture for Png {
    const FORMATS: [Format; 2] = [Format::Png, Format::PngSlices];

    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let mut decoder = Decoder::new_with_limits(BufReader::new(file), Limits { bytes: 256 << 20 });
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let reader = decoder.read_info().map_err(|cause| undecodable(io_error(cause)))?;
        let info = reader.info();
        let stored = (info.raw_row_length() as u64).saturating_mul(info.height.into());
        ensure!(
            stored / 1032 <= length,
            InvalidData,
            "it is truncated or damaged: {length} bytes cannot unpack to the {stored} that its header calls for"
        );
        let colours = info.palette.as_deref().unwrap_or_default().as_chunks().0;
        let palette = (info.color_type == ColorType::Indexed).then(|| Palette::new(colours.into()));
        let samples = palette.as_ref().map_or(info.color_type.samples(), Palette::samples);
        let dtype = if info.bit_depth == BitDepth::Sixteen { DType::U16 } else { DType::U8 };
        let header = pictures::header([info.height as usize, info.width as usize, samples], dtype);
        Ok(Self { reader, header, palette })
    }

    fn header(&self) -> &Header {
        &self.header
    }

    /// An interlaced picture has no whole row until its last pass.
    fn why_whole(&self) -> Option<&'static str> {
        self.reader.info().interlaced.then_some("interlaced")
    }

    fn buffer_bytes(&self) -> u64 {
        let info = self.reader.info();
        info.raw_row_length() as u64 * if info.interlaced { info.height.into() } else { 8 }
    }

    fn into_rows(self) -> Result<pieces::Stream> {
        let Self { mut reader, header, palette } = self;
        let info = reader.info();
        let (bits, stored_bytes) = (info.bit_depth as usize, info.raw_row_length() - 1);
        let (height, width) = (header.shape[0], header.shape[1]);
        let mut whole = vec![0; if info.interlaced { stored_bytes * height } else { 0 }];
        if !whole.is_empty() {
            reader.next_frame(&mut whole).map_err(|cause| undecodable(io_error(cause)))?;
        }
        let mut numbers = 0..height;
        Ok(pieces::rows(move |row| {
            let Some(number) = numbers.next() else { return Ok(()) };
            let stored = match whole.chunks(stored_bytes).nth(number) {
                Some(stored) => stored,
                None => reader.next_row().map_err(io_error)?.ok_or(io::ErrorKind::UnexpectedEof)?.data(),
            };
            if bits < 8 {
                row.resize(width, 0);
                unpack(stored, bits, row, 1);
            } else {
                row.extend_from_slice(stored);
            }
            if let Some(palette) = &palette {
                palette.apply(row)?;
            }
            // The last checksum comes behind the last row.
            if numbers.is_empty() && whole.is_empty() {
                reader.next_row().map_err(io_error)?;
            }
            Ok(())
        }))
    }
}

/// `name` is the one file, or the folder that has them all.
pub(super) fn open(name: &Path, files: Vec<PathBuf>, options: &ReadOptions) -> Result<Input> {
    // Text is read apart from the pixels, so that a fault in it does not refuse the picture.
    let first = files.first().and_then(|path| Decoder::new(BufReader::new(File::open(path).ok()?)).read_info().ok());
    let mut input = pictures::open::<Png>(name, files, options)?;
    if let Some(info) = first.as_ref().map(Reader::info) {
        let record = info.uncompressed_latin1_text.iter().find(|chunk| chunk.keyword == Provenance::KEY);
        input.header.extras.provenance = record.and_then(|chunk| Provenance::from_line(&chunk.text));
        if let Some(count @ 2..) = info.animation_control.map(|animation| animation.num_frames) {
            log::warn!(
                "it is an animated PNG of {count} frames, and only the first is read; save the frames as slices"
            );
        }
    }
    Ok(input)
}

/// The height, the width and the colours of a picture, which a `stack` has for each of its first axis.
pub(super) fn form(header: &Header, stack: bool) -> Result<(u32, u32, ColorType)> {
    ensure!(
        matches!(header.dtype, DType::U8 | DType::U16),
        InvalidArgument,
        [dtype],
        "PNG cannot hold {}; write .tif, or choose 8 or 16 unsigned bits, which rounds and does not rescale",
        header.dtype
    );
    let coloured = header.axes.as_ref().is_some_and(|axes| axes.as_str().ends_with(['C', 'S']));
    let mut sides = &header.shape[usize::from(stack)..];
    while sides.len() > 2 + usize::from(coloured) && sides[0] == 1 {
        sides = &sides[1..];
    }
    match *sides {
        [_, _] if stack && coloured => {
            Err(err!(InvalidArgument, "one picture in colour is no stack; end the name in .png, with no /"))
        }
        [height @ ..0x8000_0000, width @ ..0x8000_0000] => Ok((height as u32, width as u32, COLOURS[0])),
        [height @ ..0x8000_0000, width @ ..0x8000_0000, samples @ 1..=4] if coloured => {
            Ok((height as u32, width as u32, COLOURS[samples - 1]))
        }
        _ => Err(err!(
            InvalidArgument,
            "a PNG holds one picture, with up to four colours last, and not {}; write .tif, or NAME.png/ for a folder",
            show_shape(sides)
        )),
    }
}

/// Writes a picture to each of `paths`: one for each of a stack's first axis, or else just one.
pub(super) fn encode(
    paths: &[PathBuf],
    stack: bool,
    name: &Path,
    header: &Header,
    source: &mut dyn Source,
    encoding: WriteOptions<'_>,
) -> Result<()> {
    let (height, width, colour) = form(header, stack)?;
    let row_bytes = u64::from(width) * (colour.samples() * header.dtype.bytes()) as u64;
    let threads = threads_within(encoding.buffer_bytes / 2, CODEC_BYTES + 4 * row_bytes, encoding.threads);
    let (source, slab_bytes) = (Mutex::new(source), encoding.buffer_bytes / 2 / threads as u64);
    let write = |index: usize, tick: &mut dyn FnMut(f64) -> Result<()>| {
        let unwritten = |cause: io::Error| Error::file("write", name, cause);
        let mut file = BufWriter::new(File::create(&paths[index]).map_err(unwritten)?);
        let mut encoder = ::png::Encoder::new(&mut file, width, height);
        encoder.set_color(colour);
        encoder.set_depth(if header.dtype == DType::U16 { BitDepth::Sixteen } else { BitDepth::Eight });
        encoder.set_deflate_compression(::png::DeflateCompression::Level(3));
        if let Some(record) = &header.extras.provenance {
            encoder
                .add_text_chunk(Provenance::KEY.into(), record.to_line())
                .map_err(|cause| unwritten(cause.into()))?;
        }
        let mut writer = encoder.write_header().map_err(|cause| unwritten(cause.into()))?;
        let mut rows = writer.stream_writer_with_size(1 << 16).map_err(|cause| unwritten(cause.into()))?;
        let mut done = 0.0;
        for_each_slab(&header.shape[usize::from(stack)..], header.dtype, slab_bytes, |region, samples| {
            let region: Vec<_> = stack.then_some(index..index + 1).into_iter().chain(region.iter().cloned()).collect();
            lock(&source).read(&region, samples)?;
            swap_bytes(samples.as_bytes_mut(), if BIG_ENDIAN { 1 } else { header.dtype.bytes() });
            rows.write_all(samples.as_bytes()).map_err(unwritten)?;
            done += samples.as_bytes().len() as f64;
            tick(done / row_bytes as f64 / f64::from(height))
        })?;
        rows.finish().and_then(|()| writer.finish()).map_err(|cause| unwritten(cause.into()))?;
        file.flush().map_err(unwritten)
    };
    if !stack {
        return write(0, encoding.tick);
    }
    for first in (0..paths.len()).step_by(threads) {
        let end = paths.len().min(first + threads);
        share(threads, first..end, |index| write(index, &mut |_| Ok(())))?;
        (encoding.tick)(end as f64 / paths.len() as f64)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_picture_keeps_its_provenance() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut header) = (folder.path().join("a.png"), pictures::header([1, 2, 1], DType::U8));
        header.extras.provenance = Some(Provenance::new("é\n🙂.tif".into(), vec!["--weight".into(), "2".into()]));
        let encoding = WriteOptions { buffer_bytes: 1 << 20, threads: 1, tick: &mut |_| Ok(()) };
        let (paths, values) = (vec![path.clone()], ndarray::array![[1u8, 2]]);
        encode(&paths, false, &path, &header, &mut values.view(), encoding).unwrap();
        assert_eq!(open(&path, paths, &ReadOptions::default()).unwrap().header, header);
    }
}
