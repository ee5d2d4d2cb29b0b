//! How the strips or tiles of a page are compressed.

use super::directory::{Directory, TiffFile, tag};
use crate::{
    DType,
    error::{Error, Result, err},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    None,
    Lzw,
    Deflate,
    PackBits,
    Zstd,
    Picture(Picture),
}

/// The codecs that make each strip or tile a picture of its own, with its own header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Picture {
    LosslessJpeg,
    JpegLs,
    Jpeg2000,
    Png,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Predictor {
    None,
    Horizontal,
    Float,
}

impl Codec {
    /// It never expands its input by more than this.
    pub fn max_expansion(self) -> u64 {
        match self {
            Self::Zstd => 1 << 16,
            // These have no limit, so their strips must fit the reader's memory instead.
            Self::Picture(Picture::JpegLs | Picture::Jpeg2000) => u64::MAX,
            _ => 4096,
        }
    }
}

fn unsupported(what: &str) -> Error {
    err!(InvalidData, "{what} is not supported; save it again uncompressed, or with LZW, deflate or Zstandard")
}

/// `samples` are those that are interleaved, and `first_chunk` is where the first strip or tile starts.
pub(super) fn read(
    directory: &Directory,
    dtype: DType,
    bits: usize,
    samples: usize,
    first_chunk: Option<u64>,
) -> Result<(Codec, Predictor)> {
    let codec = match directory.number(tag::COMPRESSION)?.unwrap_or(1) {
        1 => Codec::None,
        5 => Codec::Lzw,
        8 | 32946 | 50013 => Codec::Deflate,
        32773 => Codec::PackBits,
        34926 | 50000 => Codec::Zstd,
        7 => Codec::Picture(kind_of_jpeg(&directory.file, first_chunk.unwrap_or(0))?),
        33003 if samples > 1 => return Err(unsupported("JPEG 2000 of YCbCr colour")),
        33003..=33005 | 34712 => Codec::Picture(Picture::Jpeg2000),
        34933 => Codec::Picture(Picture::Png),
        other => return Err(unsupported(&compression_name(other))),
    };
    if matches!(codec, Codec::Picture(_)) && (bits > 16 || dtype.family() == 'f') {
        return Err(unsupported(&format!("JPEG or PNG compression of {dtype}")));
    }
    if codec == Codec::Picture(Picture::JpegLs) && samples > 1 {
        return Err(unsupported("JPEG-LS of interleaved colours"));
    }
    if directory.number(tag::PHOTOMETRIC)? == Some(6) {
        return Err(unsupported("YCbCr colour"));
    }
    if directory.number(tag::FILL_ORDER)? == Some(2) {
        return Err(unsupported("reversed bit order"));
    }
    let predictor = match directory.number(tag::PREDICTOR)?.unwrap_or(1) {
        predictor if predictor == 1 || matches!(codec, Codec::None | Codec::Picture(_)) => Predictor::None,
        2 if bits == 8 * dtype.bytes() => Predictor::Horizontal,
        3 if dtype.family() == 'f' => Predictor::Float,
        other => return Err(unsupported(&format!("predictor {other} on {bits}-bit samples"))),
    };
    Ok((codec, predictor))
}

fn compression_name(number: u64) -> String {
    let name = match number {
        2..=4 => "CCITT fax",
        6 | 34892 => "lossy JPEG",
        22610 | 34934 => "JPEG XR",
        34887 => "LERC",
        34925 => "LZMA",
        34927 | 50001 => "WebP",
        50002 | 52546 => "JPEG XL",
        65000..=65002 => "EER",
        _ => return format!("compression {number}"),
    };
    format!("{name} compression")
}

/// All kinds of JPEG have one number in TIFF, and are told apart by the marker of their frame.
fn kind_of_jpeg(file: &TiffFile, start: u64) -> Result<Picture> {
    const MOST_SEGMENTS: usize = 64;
    let mut at = start.saturating_add(2);
    for _ in 0..MOST_SEGMENTS {
        match file.bytes(at, 4)?[..] {
            [0xff, 0xc3, ..] => return Ok(Picture::LosslessJpeg),
            [0xff, 0xf7, ..] => return Ok(Picture::JpegLs),
            [0xff, 0xc0..=0xc2, ..] => return Err(unsupported("lossy JPEG compression")),
            [0xff, _, high, low] => at += 2 + u64::from(u16::from_be_bytes([high, low])),
            _ => break,
        }
    }
    Err(unsupported("this kind of JPEG compression"))
}
