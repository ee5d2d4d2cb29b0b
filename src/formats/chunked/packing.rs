//! The block compressors that codecs and Blosc share.

use std::io::Read;

use flate2::bufread::ZlibDecoder;

/// An error here is only ever printed, so it needs no kind.
pub(super) type Decoded<T> = Result<T, Box<dyn std::error::Error>>;

pub(super) const CUT_SHORT: &str = "it ends too soon";

pub(super) const TOO_LONG: &str = "it holds more than a chunk";

/// A compressor of blocks whose length is known.
#[derive(Clone, Copy, Debug)]
pub(in crate::formats) enum Packing {
    BloscLz,
    Lz4,
    Zlib,
    Zstd,
}

impl Packing {
    pub(super) fn unpack(self, packed: &[u8], out: &mut [u8]) -> Decoded<()> {
        let len = match self {
            Self::BloscLz => lz77(packed, out, true).ok_or("its blosclz stream is damaged")?,
            Self::Lz4 => lz4_flex::block::decompress_into(packed, out).map_err(|cause| cause.to_string())?,
            Self::Zlib => ZlibDecoder::new(packed).read_exact(out).map(|()| out.len())?,
            Self::Zstd => zstd::bulk::decompress_to_buffer(packed, out)?,
        };
        if len == out.len() { Ok(()) } else { Err(CUT_SHORT.into()) }
    }
}

/// Takes a number's bytes off the front.
pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Decoded<[u8; N]> {
    Ok(bytes.split_off(..N).ok_or(CUT_SHORT)?.try_into()?)
}

pub(super) fn zeros(len: u64, most: usize) -> Decoded<Vec<u8>> {
    if len <= most as u64 { Ok(vec![0; len as usize]) } else { Err(TOO_LONG.into()) }
}

/// LZF, or blosclz, which extends it with longer and farther matches. Returns the length.
pub(super) fn lz77(mut packed: &[u8], out: &mut [u8], blosclz: bool) -> Option<usize> {
    let byte = |packed: &mut &[u8]| packed.split_off_first().map(|&byte| usize::from(byte));
    let mut at = 0;
    while let Some(control) = byte(&mut packed) {
        let (kind, low) = (control >> 5, control & 31);
        // The first token is always literals, and blosclz keeps its level in the spare bits.
        if kind == 0 || at == 0 {
            out.get_mut(at..=at + low)?.copy_from_slice(packed.split_off(..=low)?);
            at += low + 1;
            continue;
        }
        let (mut len, mut more) = (kind + 2, kind == 7);
        while more {
            let extra = byte(&mut packed)?;
            (len, more) = (len + extra, blosclz && extra == 255);
        }
        let mut distance = low << 8 | byte(&mut packed)?;
        if blosclz && distance == 8191 {
            distance += byte(&mut packed)? << 8 | byte(&mut packed)?;
        }
        let (from, end) = (at.checked_sub(distance + 1)?, Some(at + len).filter(|&end| end <= out.len())?);
        // A match may overlap itself, and then repeats.
        while at < end {
            let step = (at - from).min(end - at);
            out.copy_within(from..from + step, at);
            at += step;
        }
    }
    Some(at)
}
