//! Windows bitmaps, read only: one picture, or a folder of them as micro-CT scanners write.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use super::{
    Format, Header, Input, ReadOptions,
    input::check_length,
    pictures::{self, Palette, Picture},
    pieces::{self, Stream, undecodable},
    tiff::unpack,
};
use crate::{
    DType,
    error::{Result, ensure, err},
};

/// The file's own header, which comes before the picture's.
const FILE_HEADER_BYTES: usize = 14;
/// The length of the oldest kind of picture's header, whose sides and colours are shorter.
const CORE_HEADER_BYTES: usize = 12;
const MASKS_AT: usize = 54;
/// Enough for the longest header and a full palette.
const START_BYTES: usize = 2048;

enum Pixels {
    Indices(Palette),
    /// Indices, packed as runs.
    Runs(Palette),
    /// The bits of red, green, blue and perhaps alpha.
    Masked(Vec<u32>),
}

struct Bitmap {
    file: File,
    header: Header,
    start: u64,
    bits: usize,
    is_top_down: bool,
    pixels: Pixels,
}

pub(super) fn is_start(bytes: &[u8]) -> bool {
    bytes.starts_with(b"BM") && matches!(bytes.get(14..18), Some([12 | 40 | 52 | 56 | 64 | 108 | 124, 0, 0, 0]))
}

/// `name` is the one file, or the folder that has them all.
pub(super) fn open(name: &Path, files: Vec<PathBuf>, options: &ReadOptions) -> Result<Input> {
    pictures::open::<Bitmap>(name, files, options)
}

fn little_endian(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte))
}

impl Bitmap {
    /// A row as it is stored, padded to whole words.
    fn row_bytes(&self) -> u64 {
        (self.header.shape[1] as u64 * self.bits as u64).div_ceil(32) * 4
    }
}

impl Picture for Bitmap {
    const FORMATS: [Format; 2] = [Format::Bmp, Format::BmpSlices];

    fn open(path: &Path) -> Result<Self> {
        let (file, mut head) = (File::open(path)?, Vec::new());
        (&file).take(START_BYTES as u64).read_to_end(&mut head)?;
        ensure!(is_start(&head), InvalidData, "it has no BMP header that stillvox knows; save it as PNG or TIFF");
        head.resize(START_BYTES, 0);
        let number = |at: usize, bytes: usize| little_endian(&head[at..at + bytes]);
        let (start, header_bytes) = (number(10, 4) as usize, number(14, 4) as usize);
        let (width, height, bits, coding, colour_bytes) = match header_bytes {
            CORE_HEADER_BYTES => (number(18, 2) as i32, number(20, 2) as i32, number(24, 2), 0, 3),
            _ => (number(18, 4) as i32, number(22, 4) as i32, number(28, 2), number(30, 4), 4),
        };
        let header_end = FILE_HEADER_BYTES + header_bytes;
        ensure!(width > 0 && height != 0, InvalidData, "its header is damaged: it gives {height}×{width} pixels");
        ensure!(start >= header_end, InvalidData, "its header is damaged: its pixels start within it");

        let palette = || {
            let stated = if header_bytes == CORE_HEADER_BYTES { 0 } else { number(46, 4) as usize };
            let count = if stated == 0 { 1 << bits } else { stated.min(1 << bits) };
            let entries = head[header_end..start.min(START_BYTES)].chunks_exact(colour_bytes).take(count);
            let colours = Vec::from_iter(entries.map(|entry| [entry[2], entry[1], entry[0]]));
            // Some cameras write grey values with no palette.
            Palette::new(if colours.is_empty() { (0..=255).map(|grey| [grey; 3]).collect() } else { colours })
        };
        let pixels = match (coding, bits) {
            (0, 1 | 2 | 4 | 8) => Pixels::Indices(palette()),
            (1, 8) | (2, 4) => Pixels::Runs(palette()),
            (0, 16) => Pixels::Masked(vec![0x7c00, 0x3e0, 0x1f]),
            (0, 24 | 32) => Pixels::Masked(vec![0xff_0000, 0xff00, 0xff]),
            (3 | 6, 16 | 32) => {
                let has_alpha = (coding == 6 || header_end >= MASKS_AT + 16) && number(MASKS_AT + 12, 4) != 0;
                let masks =
                    Vec::from_iter((0..3 + usize::from(has_alpha)).map(|index| number(MASKS_AT + 4 * index, 4)));
                ensure!(
                    masks.iter().all(|mask| (1..=8).contains(&mask.count_ones())),
                    InvalidData,
                    "only BMP colours of 1 to 8 bits are supported; save it as PNG or TIFF"
                );
                Pixels::Masked(masks)
            }
            _ => {
                return Err(err!(
                    InvalidData,
                    "BMP of {bits} bits with compression {coding} is not supported; save it as PNG or TIFF"
                ));
            }
        };
        let samples = match &pixels {
            Pixels::Indices(palette) | Pixels::Runs(palette) => palette.samples(),
            Pixels::Masked(masks) => masks.len(),
        };
        let header = pictures::header([height.unsigned_abs() as usize, width as usize, samples], DType::U8);
        header.bytes()?;
        let bitmap = Self { file, header, start: start as u64, bits: bits as usize, is_top_down: height < 0, pixels };
        let stored_rows = if bitmap.why_whole().is_some() { 0 } else { height.unsigned_abs().into() };
        check_length(bitmap.file.metadata()?.len(), bitmap.start + bitmap.row_bytes() * stored_rows)?;
        Ok(bitmap)
    }

    fn header(&self) -> &Header {
        &self.header
    }

    /// Runs can only be decoded from the bottom row up.
    fn why_whole(&self) -> Option<&'static str> {
        matches!(self.pixels, Pixels::Runs(_)).then_some("run-length encoded")
    }

    fn buffer_bytes(&self) -> u64 {
        let whole_rows = if self.why_whole().is_some() { self.header.shape[0] as u64 } else { 0 };
        self.header.shape[1] as u64 * (whole_rows + 8)
    }

    fn into_rows(self) -> Result<Stream> {
        let row_bytes = self.row_bytes();
        let Self { mut file, header, start, bits, is_top_down, pixels } = self;
        let (height, width) = (header.shape[0], header.shape[1]);
        let mut whole = Vec::new();
        if let Pixels::Runs(_) = pixels {
            file.seek(SeekFrom::Start(start))?;
            whole = expand_runs(BufReader::new(&file), bits, height, width).map_err(undecodable)?;
        }
        let (mut numbers, mut stored) = (0..height, vec![0; row_bytes as usize]);
        Ok(pieces::rows(move |row| {
            let Some(number) = (if is_top_down { numbers.next() } else { numbers.next_back() }) else { return Ok(()) };
            if whole.is_empty() {
                file.seek(SeekFrom::Start(start + number as u64 * row_bytes))?;
                file.read_exact(&mut stored)?;
            }
            match &pixels {
                Pixels::Runs(palette) => {
                    row.extend_from_slice(&whole[number * width..][..width]);
                    palette.apply(row)
                }
                Pixels::Indices(palette) => {
                    row.resize(width, 0);
                    unpack(&stored, bits, row, 1);
                    palette.apply(row)
                }
                Pixels::Masked(masks) => {
                    for pixel in stored.chunks_exact(bits / 8).take(width).map(little_endian) {
                        row.extend(masks.iter().map(|&mask| (u64::from(pixel & mask) * 255 / u64::from(mask)) as u8));
                    }
                    Ok(())
                }
            }
        }))
    }
}

/// An index for each pixel, in the file's order of rows. Pixels that are jumped over get the first colour.
fn expand_runs(mut packed: impl Read, bits: usize, height: usize, width: usize) -> io::Result<Vec<u8>> {
    let mut pair = || {
        let mut pair = [0; 2];
        packed.read_exact(&mut pair).map(|()| pair)
    };
    let (mut indices, mut row, mut column) = (vec![0; height * width], 0, 0);
    while row < height {
        let (count, bytes) = match pair()? {
            [0, 0] => {
                (row, column) = (row + 1, 0);
                continue;
            }
            [0, 1] => break,
            [0, 2] => {
                let [right, up] = pair()?.map(usize::from);
                (row, column) = (row + up, column + right);
                continue;
            }
            [0, count] => {
                let pairs = (0..(usize::from(count) * bits).div_ceil(16)).map(|_| pair());
                (count, pairs.collect::<io::Result<Vec<_>>>()?.concat())
            }
            [count, byte] => (count, vec![byte; count.into()]),
        };
        // Some writers encode a row's padding too.
        let end = column + usize::from(count);
        unpack(&bytes, bits, &mut indices[row * width..][column.min(width)..end.min(width)], 1);
        column = end;
    }
    Ok(indices)
}
