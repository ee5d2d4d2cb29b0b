//! Decodes a page a row at a time, so that memory does not depend on the size of its strips.

use std::{
    io::{self, BufRead, BufReader, Read},
    ops::Range,
};

use super::{
    coding::{Codec, Predictor},
    page::Page,
    pictures,
};
use crate::{
    error::{Result, err},
    volume::swap_bytes,
};

const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct PageReader {
    page: Page,
    /// Kept between calls, so that a sweep down one huge strip decodes it once.
    cursor: Option<Cursor>,
    stored: Vec<u8>,
    row: Vec<u8>,
}

struct Cursor {
    chunk: usize,
    row: usize,
    stream: Box<dyn Read + Send>,
}

impl PageReader {
    pub fn new(page: Page) -> Self {
        let row = vec![0; page.chunk_width * page.form.samples * page.form.dtype.bytes()];
        let stored_bytes = if matches!(page.codec, Codec::Picture(_)) { row.len() } else { page.row_bytes() };
        Self { stored: vec![0; stored_bytes], row, page, cursor: None }
    }

    /// Fills `out` with these planes, rows, columns and samples.
    pub fn read(&mut self, [planes, rows, columns, samples]: &[Range<usize>; 4], out: &mut [u8]) -> Result<()> {
        let (form, [down, across]) = (self.page.form, self.page.grid());
        let (height, width, bytes) = (self.page.chunk_height, self.page.chunk_width, form.dtype.bytes());
        let (pixel, wanted) = (form.samples * bytes, samples.start * bytes..samples.end * bytes);
        let overlap = |range: &Range<usize>, index: usize, side: usize| {
            range.start.max(index * side)..range.end.min((index + 1) * side)
        };

        for (plane, out) in planes.clone().zip(out.chunks_exact_mut(rows.len() * columns.len() * wanted.len())) {
            for chunk_y in rows.start / height..rows.end.div_ceil(height) {
                for chunk_x in columns.start / width..columns.end.div_ceil(width) {
                    let xs = overlap(columns, chunk_x, width);
                    for y in overlap(rows, chunk_y, height) {
                        let chunk = (plane * down + chunk_y) * across + chunk_x;
                        self.decode(chunk, y % height).map_err(|cause| match cause.raw_os_error() {
                            // This is an I/O error and not damage to the file, so a run keeps its checkpoint.
                            Some(_) => cause.into(),
                            None => err!(InvalidData, "strip or tile {chunk} is damaged ({cause})"),
                        })?;
                        let found = &self.row[xs.start % width * pixel..][..xs.len() * pixel];
                        let start = (y - rows.start) * columns.len() + xs.start - columns.start;
                        let out = &mut out[start * wanted.len()..][..xs.len() * wanted.len()];
                        if wanted.len() == pixel {
                            out.copy_from_slice(found);
                        } else {
                            for (out, pixel) in out.chunks_exact_mut(wanted.len()).zip(found.chunks_exact(pixel)) {
                                out.copy_from_slice(&pixel[wanted.clone()]);
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Leaves one row of a chunk in `self.row`, in the machine's byte order.
    fn decode(&mut self, chunk: usize, row: usize) -> io::Result<()> {
        let page = &self.page;
        let on_the_way = |cursor: &Cursor| {
            cursor.chunk == chunk && (cursor.row == row || (cursor.row < row && page.codec != Codec::None))
        };
        let mut cursor = self.cursor.take().filter(on_the_way).map_or_else(|| open(page, chunk, row), Ok)?;
        while cursor.row <= row {
            cursor.stream.read_exact(&mut self.stored)?;
            cursor.row += 1;
        }
        if matches!(page.codec, Codec::Deflate | Codec::Zstd) && cursor.row == page.rows_in(chunk) {
            // The checksum is at the very end, behind any rows that only pad a tile.
            io::copy(&mut cursor.stream, &mut io::sink())?;
        }
        self.cursor = Some(cursor);

        let (bytes, samples) = (page.form.dtype.bytes(), page.form.samples);
        if let Codec::Picture(_) = page.codec {
            std::mem::swap(&mut self.row, &mut self.stored);
            if cfg!(target_endian = "big") {
                swap_bytes(&mut self.row, bytes);
            }
        } else if page.bits != 8 * bytes {
            unpack(&self.stored, page.bits, &mut self.row, bytes);
        } else if page.predictor == Predictor::Float {
            // Differences of bytes, over a row stored as planes from the most significant byte down.
            accumulate(&mut self.stored, 1, samples);
            for (byte, plane) in self.stored.chunks_exact(self.row.len() / bytes).enumerate() {
                self.row.iter_mut().skip(byte).step_by(bytes).zip(plane).for_each(|(out, &value)| *out = value);
            }
            if cfg!(target_endian = "little") {
                swap_bytes(&mut self.row, bytes);
            }
        } else {
            std::mem::swap(&mut self.row, &mut self.stored);
            if page.directory.file.swapped() {
                swap_bytes(&mut self.row, bytes);
            }
            if page.predictor == Predictor::Horizontal {
                accumulate(&mut self.row, bytes, samples);
            }
        }
        Ok(())
    }
}

/// A cursor at or before `row`.
fn open(page: &Page, chunk: usize, row: usize) -> io::Result<Cursor> {
    let (file, offset) = (&page.directory.file, page.offsets[chunk]);
    let buffered = |skip: u64, length: u64| {
        BufReader::with_capacity(length.min(BUFFER_BYTES as u64) as usize, file.reader(offset + skip).take(length))
    };
    let packed = || buffered(0, page.lengths[chunk]);
    let stream: Box<dyn Read + Send> = match page.codec {
        Codec::None => {
            let bytes = |rows: usize| rows as u64 * page.row_bytes() as u64;
            return Ok(Cursor { chunk, row, stream: Box::new(buffered(bytes(row), bytes(page.chunk_height - row))) });
        }
        Codec::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(packed())),
        Codec::Zstd => Box::new(zstd::Decoder::with_buffer(packed())?.single_frame()),
        Codec::Picture(picture) => pictures::decode(picture, page, chunk, Box::new(packed()))?,
        Codec::PackBits => Box::new(PackBits::new(packed())),
        Codec::Lzw => {
            let configuration = weezl::decode::Configuration::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
            Box::new(Lzw { packed: packed(), decoder: configuration.with_yield_on_full_buffer(true).build() })
        }
    };
    Ok(Cursor { chunk, row: 0, stream })
}

/// Undoes differencing: adds to each integer of `bytes` the one that is `distance` before it.
fn accumulate(row: &mut [u8], bytes: usize, distance: usize) {
    macro_rules! as_integers {
        ($type:ty) => {{
            let (row, _) = row.as_chunks_mut();
            for index in distance..row.len() {
                row[index] = <$type>::from_ne_bytes(row[index])
                    .wrapping_add(<$type>::from_ne_bytes(row[index - distance]))
                    .to_ne_bytes();
            }
        }};
    }
    match bytes {
        1 => as_integers!(u8),
        2 => as_integers!(u16),
        4 => as_integers!(u32),
        _ => as_integers!(u64),
    }
}

/// Widens samples of `bits`, packed from the most significant bit on, to `bytes` each.
pub(crate) fn unpack(packed: &[u8], bits: usize, out: &mut [u8], bytes: usize) {
    let (mut packed, mut window, mut held) = (packed.iter(), 0u64, 0);
    for sample in out.chunks_exact_mut(bytes) {
        while held < bits {
            window = window << 8 | u64::from(packed.next().copied().unwrap_or(0));
            held += 8;
        }
        held -= bits;
        sample.copy_from_slice(&(window >> held & ((1 << bits) - 1)).to_le_bytes()[..bytes]);
    }
    if cfg!(target_endian = "big") {
        swap_bytes(out, bytes);
    }
}

struct Lzw<R> {
    packed: R,
    decoder: weezl::decode::Decoder,
}

impl<R: BufRead> Read for Lzw<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let result = self.decoder.decode_bytes(self.packed.fill_buf()?, out);
            self.packed.consume(result.consumed_in);
            let status = result.status.map_err(io::Error::other)?;
            if result.consumed_out > 0 || result.consumed_in == 0 || matches!(status, weezl::LzwStatus::Done) {
                return Ok(result.consumed_out);
            }
        }
    }
}

pub(crate) struct PackBits<R> {
    packed: R,
    /// Bytes left in the current run, and the byte that it repeats unless it is a literal one.
    left: usize,
    repeated: Option<u8>,
}

impl<R> PackBits<R> {
    pub fn new(packed: R) -> Self {
        Self { packed, left: 0, repeated: None }
    }
}

impl<R: BufRead> Read for PackBits<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut next_byte = || {
            let mut byte = [0];
            self.packed.read_exact(&mut byte).map(|()| byte[0])
        };
        while self.left == 0 {
            (self.left, self.repeated) = match next_byte()? {
                code @ 0..128 => (usize::from(code) + 1, None),
                128 => continue,
                code => (257 - usize::from(code), Some(next_byte()?)),
            };
        }
        let count = self.left.min(out.len());
        match self.repeated {
            Some(byte) => out[..count].fill(byte),
            None => self.packed.read_exact(&mut out[..count])?,
        }
        self.left -= count;
        Ok(count)
    }
}
