//! One image of a TIFF file: its layout, checked against the file.

use std::fmt;

use super::directory::{Directory, tag};
use crate::{
    DType,
    error::{Result, ensure, err},
    formats::input::check_length,
    volume::show_shape,
};

const MAX_ROW_BYTES: u64 = 256 << 20;
/// No supported codec expands its input by more than this.
const MAX_EXPANSION: u64 = 4096;
/// A compressed chunk larger than this is too costly to decode for the sake of a part of it.
const LARGE_CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    None,
    Lzw,
    Deflate,
    PackBits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Predictor {
    None,
    Horizontal,
    Float,
}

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
    pub chunk_height: usize,
    pub chunk_width: usize,
    pub offsets: Vec<u64>,
    pub lengths: Vec<u64>,
}

impl Page {
    pub fn new(directory: Directory) -> Result<Self> {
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
        let (dtype, bits) = sample_type(&directory)?;
        let (codec, predictor) = coding(&directory, dtype, bits)?;

        let tiled = directory.number(tag::TILE_WIDTH)?.is_some();
        let (chunk_width, chunk_height, [offsets, lengths]) = if tiled {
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

        let (offsets, lengths) = (directory.numbers(offsets)?, directory.numbers(lengths)?);
        let form = Form { dtype, planes, height, width, samples };
        let page = Self { directory, form, bits, codec, predictor, chunk_height, chunk_width, offsets, lengths };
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
                decoded / MAX_EXPANSION < stored,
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

    fn decoded_bytes(&self, chunk: usize) -> u64 {
        self.rows_in(chunk) as u64 * self.row_bytes() as u64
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

/// The type that samples are read as, and their bits in the file.
fn sample_type(directory: &Directory) -> Result<(DType, usize)> {
    let all_bits = directory.numbers(tag::BITS)?;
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

fn coding(directory: &Directory, dtype: DType, bits: usize) -> Result<(Codec, Predictor)> {
    let unsupported =
        |what: &str| err!(InvalidData, "{what} is not supported; save it again uncompressed, or with LZW or deflate");
    let codec = match directory.number(tag::COMPRESSION)?.unwrap_or(1) {
        1 => Codec::None,
        5 => Codec::Lzw,
        8 | 32946 => Codec::Deflate,
        32773 => Codec::PackBits,
        6 | 7 => return Err(unsupported("JPEG compression")),
        50000 => return Err(unsupported("Zstandard compression")),
        other => return Err(unsupported(&format!("compression {other}"))),
    };
    if directory.number(tag::PHOTOMETRIC)? == Some(6) {
        return Err(unsupported("YCbCr colour"));
    }
    if directory.number(tag::FILL_ORDER)? == Some(2) {
        return Err(unsupported("reversed bit order"));
    }
    let predictor = match directory.number(tag::PREDICTOR)?.unwrap_or(1) {
        predictor if predictor == 1 || codec == Codec::None => Predictor::None,
        2 if bits == 8 * dtype.bytes() => Predictor::Horizontal,
        3 if dtype.family() == 'f' => Predictor::Float,
        other => return Err(unsupported(&format!("predictor {other} on {bits}-bit samples"))),
    };
    Ok((codec, predictor))
}
