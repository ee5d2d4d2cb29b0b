//! Undoes compressors, filters and checksums. No output is ever larger than the caller allows.

use std::io::Read;

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use hdf5_reader::{FilterRegistry, messages::filter_pipeline::FilterDescription};

use super::{
    blosc,
    packing::{CUT_SHORT, Decoded, Packing, TOO_LONG, lz77, take, zeros},
    shuffle,
};

#[derive(Clone, Debug)]
pub(in crate::formats) enum Codec {
    Zlib,
    Gzip,
    Zstd,
    Bzip2,
    Blosc,
    Lzf,
    /// One block after its length, as numcodecs writes it.
    Lz4,
    /// Several blocks, as HDF5's plugin writes them.
    Lz4Blocks,
    /// Of samples with this many bytes.
    Shuffle(usize),
    /// Differences between integers of this many bytes, least significant first.
    Delta(usize),
    /// HDF5's plugin. `block` counts samples, and is 0 for the default.
    Bitshuffle {
        sample_bytes: usize,
        block: usize,
        packing: Option<Packing>,
    },
    Crc32c,
    Fletcher32,
    /// Szip, n-bit or scale-offset, with the bytes in a sample.
    Hdf5(FilterDescription, usize),
}

/// Takes a block that follows its big-endian length.
fn take_block<'a>(bytes: &mut &'a [u8]) -> Decoded<&'a [u8]> {
    let len = u32::from_be_bytes(take(bytes)?) as usize;
    Ok(bytes.split_off(..len).ok_or(CUT_SHORT)?)
}

fn drain(stream: impl Read, most: usize) -> Decoded<Vec<u8>> {
    let mut out = Vec::with_capacity(most);
    stream.take(most as u64).read_to_end(&mut out)?;
    if out.len() < most { Ok(out) } else { Err(TOO_LONG.into()) }
}

impl Codec {
    pub(super) fn decode(&self, mut bytes: Vec<u8>, most: usize) -> Decoded<Vec<u8>> {
        let mut rest = &bytes[..];
        Ok(match *self {
            Self::Zlib => drain(ZlibDecoder::new(rest), most)?,
            Self::Gzip => drain(MultiGzDecoder::new(rest), most)?,
            Self::Zstd => zstd::bulk::decompress(rest, most)?,
            Self::Bzip2 => drain(bzip2::bufread::MultiBzDecoder::new(rest), most)?,
            Self::Blosc => blosc::decode(rest, most)?,
            Self::Lzf => {
                let mut out = vec![0; most];
                let len = lz77(rest, &mut out, false).ok_or("its LZF stream is damaged")?;
                out.truncate(len);
                out
            }
            Self::Lz4 => {
                let mut out = zeros(u32::from_le_bytes(take(&mut rest)?).into(), most)?;
                Packing::Lz4.unpack(rest, &mut out)?;
                out
            }
            Self::Lz4Blocks => {
                let mut out = zeros(u64::from_be_bytes(take(&mut rest)?), most)?;
                for block in out.chunks_mut(u32::from_be_bytes(take(&mut rest)?).max(1) as usize) {
                    match take_block(&mut rest)? {
                        plain if plain.len() == block.len() => block.copy_from_slice(plain),
                        packed => Packing::Lz4.unpack(packed, block)?,
                    }
                }
                out
            }
            Self::Shuffle(sample_bytes) => {
                let mut out = vec![0; rest.len()];
                shuffle::undo_bytes(rest, sample_bytes, &mut out);
                out
            }
            Self::Delta(sample_bytes) => {
                let mut sum = 0u64;
                for sample in bytes.chunks_exact_mut(sample_bytes) {
                    sum = sum.wrapping_add(sample.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)));
                    sample.copy_from_slice(&sum.to_le_bytes()[..sample_bytes]);
                }
                bytes
            }
            Self::Bitshuffle { sample_bytes, block, packing } => bitshuffle(rest, sample_bytes, block, packing, most)?,
            Self::Crc32c | Self::Fletcher32 => {
                let (body, sum) = rest.split_last_chunk().ok_or(CUT_SHORT)?;
                let found = u32::from_le_bytes(*sum);
                let matches = match self {
                    Self::Crc32c => found == crc32c::crc32c(body),
                    // HDF5 before 1.6.3 swapped the bytes of each half.
                    _ => [found, found.swap_bytes().rotate_left(16)].contains(&hdf5_reader::checksum::fletcher32(body)),
                };
                if !matches {
                    return Err("its checksum is wrong".into());
                }
                bytes.truncate(body.len());
                bytes
            }
            Self::Hdf5(ref filter, sample_bytes) => {
                FilterRegistry::new().apply_with_limit(filter, rest, sample_bytes, Some(most))?
            }
        })
    }
}

fn bitshuffle(mut rest: &[u8], size: usize, block: usize, packing: Option<Packing>, most: usize) -> Decoded<Vec<u8>> {
    let (mut out, block) = match packing {
        Some(_) => {
            (zeros(u64::from_be_bytes(take(&mut rest)?), most)?, u32::from_be_bytes(take(&mut rest)?) as usize / size)
        }
        None => (vec![0; rest.len()], block),
    };
    let block = if block == 0 { (8192 / size / 8 * 8).max(128) } else { block };
    if !block.is_multiple_of(8) {
        return Err("its bitshuffle blocks are not whole bytes".into());
    }
    // Samples beyond a multiple of eight are stored as they are.
    let whole = out.len() / (8 * size) * (8 * size);
    let (shuffled, tail) = out.split_at_mut(whole);
    let mut unpacked = Vec::new();
    for block in shuffled.chunks_mut(block.saturating_mul(size)) {
        let bits = match packing {
            Some(packing) => {
                unpacked.resize(block.len(), 0);
                packing.unpack(take_block(&mut rest)?, &mut unpacked)?;
                &unpacked[..]
            }
            None => rest.split_off(..block.len()).ok_or(CUT_SHORT)?,
        };
        shuffle::undo_bits(bits, size, block);
    }
    tail.copy_from_slice(rest.get(..tail.len()).ok_or(CUT_SHORT)?);
    Ok(out)
}
