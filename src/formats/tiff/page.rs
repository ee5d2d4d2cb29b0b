//! One image of a TIFF file: its layout, checked against the file.

use std::fmt;

use super::{
    coding::{self, Codec, Predictor},
    directory::{Directory, tag},
};
use crate::{
    DType,
    error::{Result, ensure, err},
    formats::input::check_length,
    volume::show_shape,
};

const MAX_ROW_BYTES: u64 = 256 << 20;
pub(super) const LSM_WRAP: u64 = 1 << 32;
/// A compressed chunk larger than this is too costly to decode for the sake of a part of it.
const LARGE_CHUNK_BYTES: u64 = 1 << 20;

/// What the pages of a volume must have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Form {
    pub dtype: DType,
    /// Colour samples are stored as `planes` of one, or interleaved as `samples` of one plane.
    pub planes: usize,
    pub height: usize,
    pub width: usize,
    pub samples: usize,
}

impl Form {
    pub fn colours(&self) -> usize {
        self.planes * self.samples
    }

    pub fn bytes(&self) -> u64 {
        let sides = [self.planes, self.height, self.width, self.samples];
        sides.iter().fold(self.dtype.bytes() as u64, |bytes, &side| bytes.saturating_mul(side as u64))
    }

    /// The page's axes, each with its letter.
    pub fn axes(&self) -> Vec<(char, usize)> {
        let all = [('S', self.planes), ('Y', self.height), ('X', self.width), ('S', self.samples)];
        all.into_iter().filter(|&(letter, side)| letter != 'S' || side > 1).collect()
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape: Vec<usize> = self.axes().iter().map(|axis| axis.1).collect();
        write!(f, "{} {}", show_shape(&shape), self.dtype)
    }
}

/// A strip is taken as a *chunk* as wide as the page, and a tile as any other.
pub(super) struct Page {
    pub directory: Directory,
    pub form: Form,
    pub bits: usize,
    pub codec: Codec,
    pub predictor: Predictor,
    pub is_tiled: bool,
    pub chunk_height: usize,
    pub chunk_width: usize,
    pub offsets: Vec<u64>,
    pub lengths: Vec<u64>,
}

impl Page {
    /// Its samples lie `shift` bytes further on than the directory says.
    pub fn new(directory: Directory, shift: u64) -> Result<Self> {
        let side = |tag, default: u64, name: &str| {
            let side = directory.number(tag)?.unwrap_or(default);
            ensure!(
                (1..=u32::MAX.into()).contains(&side),
                InvalidData,
                "its header is damaged: it gives {side} as the {name}"
            );
            Ok(side as usize)
        };
        let (width, height) = (side(tag::WIDTH, 0, "width")?, side(tag::HEIGHT, 0, "height")?);
        ensure!(
            side(tag::DEPTH, 1, "depth")? == 1,
            InvalidData,
            "pages with a depth (ImageDepth) are not supported; save it with a page for each slice"
        );
        let colours = side(tag::SAMPLES, 1, "samples in a pixel")?;
        let (planes, samples) = if directory.number(tag::PLANAR)? == Some(2) { (colours, 1) } else { (1, colours) };
        let (dtype, bits) = sample_type(&directory, colours)?;

        let is_tiled = directory.has(tag::TILE_WIDTH);
        let (chunk_width, chunk_height, [offsets, lengths]) = if is_tiled {
            (
                side(tag::TILE_WIDTH, 0, "tile width")?,
                side(tag::TILE_HEIGHT, 0, "tile height")?,
                [tag::TILE_OFFSETS, tag::TILE_BYTES],
            )
        } else {
            let rows = directory.number(tag::ROWS_PER_STRIP)?.filter(|&rows| rows > 0).unwrap_or(u64::MAX);
            (width, rows.min(height as u64) as usize, [tag::STRIP_OFFSETS, tag::STRIP_BYTES])
        };
        let row_bytes = (chunk_width as u64 * samples as u64).saturating_mul(dtype.bytes() as u64);
        ensure!(
            row_bytes <= MAX_ROW_BYTES,
            InvalidData,
            "its rows claim {row_bytes} bytes each, and the limit is 256 MiB"
        );

        let (mut offsets, mut lengths) = (directory.numbers(offsets)?, directory.numbers(lengths)?);
        offsets.iter_mut().for_each(|offset| *offset = offset.saturating_add(shift));
        if directory.file.is_lsm {
            mend_lsm_strips(&mut offsets, &mut lengths, directory.file.len());
        }
        let form = Form { dtype, planes, height, width, samples };
        let (codec, predictor) = coding::read(&directory, dtype, bits, samples, offsets.first().copied())?;
        let page =
            Self { directory, form, bits, codec, predictor, is_tiled, chunk_height, chunk_width, offsets, lengths };
        page.check_chunks()?;
        Ok(page)
    }

    fn check_chunks(&self) -> Result<()> {
        let [down, across] = self.grid();
        let chunks = (down as u64 * across as u64).saturating_mul(self.form.planes as u64);
        // Old writers leave out the lengths of uncompressed strips, which are not needed.
        let listed =
            if self.codec == Codec::None { self.offsets.len() } else { self.offsets.len().min(self.lengths.len()) };
        ensure!(
            listed as u64 >= chunks,
            InvalidData,
            "its header is damaged: it lists {listed} of {chunks} strips or tiles"
        );
        for index in 0..chunks as usize {
            let decoded = self.decoded_bytes(index);
            let stored = if self.codec == Codec::None { decoded } else { self.lengths[index] };
            ensure!(self.offsets[index] > 0, InvalidData, "strip or tile {index} was never written");
            check_length(self.directory.file.len(), self.offsets[index].saturating_add(stored))?;
            ensure!(
                decoded / self.codec.max_expansion() < stored,
                InvalidData,
                "its header is damaged: {stored} bytes cannot unpack to {decoded}"
            );
        }
        Ok(())
    }

    /// Chunks down and across one plane.
    pub fn grid(&self) -> [usize; 2] {
        [self.form.height.div_ceil(self.chunk_height), self.form.width.div_ceil(self.chunk_width)]
    }

    /// A row of a chunk, once decompressed.
    pub fn row_bytes(&self) -> usize {
        (self.chunk_width as u64 * self.form.samples as u64 * self.bits as u64).div_ceil(8) as usize
    }

    /// The rows of a chunk that lie within the page.
    pub fn rows_in(&self, chunk: usize) -> usize {
        let [down, across] = self.grid();
        self.chunk_height.min(self.form.height - chunk / across % down * self.chunk_height)
    }

    pub fn decoded_bytes(&self, chunk: usize) -> u64 {
        self.rows_in(chunk) as u64 * self.row_bytes() as u64
    }

    /// Whether the lowest value is shown as white.
    pub fn is_inverted(&self) -> bool {
        matches!(self.directory.number(tag::PHOTOMETRIC), Ok(Some(0)))
    }

    pub fn has_large_compressed_chunks(&self) -> bool {
        self.codec != Codec::None && self.decoded_bytes(0) > LARGE_CHUNK_BYTES
    }

    /// Where the samples start, if they lie in the file as a plain array.
    pub fn contiguous_start(&self) -> Option<u64> {
        let plain = self.codec == Codec::None
            && self.bits == 8 * self.form.dtype.bytes()
            && self.chunk_width == self.form.width;
        let chunks = self.grid()[0] * self.form.planes;
        let follows = |index: usize| self.offsets[index] == self.offsets[index - 1] + self.decoded_bytes(index - 1);
        (plain && (1..chunks).all(follows)).then(|| self.offsets[0])
    }
}

/// LSM's offsets start again from zero at every 4 GiB, and its lengths are those before compression.
fn mend_lsm_strips(offsets: &mut [u64], lengths: &mut [u64], file_bytes: u64) {
    for index in 1..offsets.len() {
        if offsets[index] < offsets[index - 1] && file_bytes > LSM_WRAP {
            offsets[index] = offsets[index].saturating_add(LSM_WRAP);
        }
    }
    lengths.iter_mut().zip(offsets).for_each(|(length, offset)| *length = file_bytes.saturating_sub(*offset));
}

/// The type that samples are read as, and their bits in the file.
fn sample_type(directory: &Directory, colours: usize) -> Result<(DType, usize)> {
    let mut all_bits = directory.numbers(tag::BITS)?;
    // LSM points to the bits of two channels, though they would fit in the entry.
    if let (true, &[first, second], Some(pointer)) =
        (directory.file.is_lsm, &all_bits[..], directory.pointer(tag::BITS))
        && first != second
    {
        all_bits = directory.file.bytes(pointer.at, 4)?.chunks(2).map(|bytes| directory.file.number(bytes)).collect();
    }
    all_bits.truncate(colours);
    let bits = all_bits.first().copied().unwrap_or(1);
    let format = directory.number(tag::SAMPLE_FORMAT)?.unwrap_or(1);
    let dtype = match (format, bits) {
        _ if all_bits.iter().any(|&other| other != bits) => None,
        (1 | 4, 1..=32) => DType::from_parts('u', bits.div_ceil(8).next_power_of_two()),
        (1..=4, 8 | 16 | 32 | 64) => DType::from_parts(['u', 'i', 'f', 'u'][format as usize - 1], bits / 8),
        _ => None,
    };
    // Whole-byte samples follow the file's byte order, which unpacking bit by bit would ignore.
    let dtype = dtype.filter(|_| bits != 24);
    let unsupported = || {
        err!(
            InvalidData,
            "samples of format {format} with {bits} bits are not supported; save it as integers or floats"
        )
    };
    Ok((dtype.ok_or_else(unsupported)?, bits as usize))
}
