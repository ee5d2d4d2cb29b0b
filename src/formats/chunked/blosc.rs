//! Blosc's container: blocks that are shuffled, split by byte and compressed.
//!
//! c-blosc is not used, because it is not safe on damaged input.

use super::{
    packing::{CUT_SHORT, Decoded, Packing, take, zeros},
    shuffle,
};

const SHUFFLED: u8 = 1;
const PLAIN: u8 = 2;
const BITSHUFFLED: u8 = 4;
const UNSPLIT: u8 = 16;

pub(super) fn decode(bytes: &[u8], most: usize) -> Decoded<Vec<u8>> {
    let number = |rest: &mut &[u8]| take(rest).map(|bytes| u32::from_le_bytes(bytes) as usize);
    let mut rest = bytes;
    let [version, _, flags, size] = take(&mut rest)?;
    let (len, block_bytes, stored_bytes) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
    if version > 2 || size == 0 || block_bytes == 0 {
        return Err("it is not in Blosc 1's format".into());
    }
    if stored_bytes > bytes.len() {
        return Err(CUT_SHORT.into());
    }
    let (size, mut out) = (usize::from(size), zeros(len as u64, most)?);
    if flags & PLAIN != 0 {
        out.copy_from_slice(rest.get(..len).ok_or(CUT_SHORT)?);
        return Ok(out);
    }
    let packing = match flags >> 5 {
        0 => Packing::BloscLz,
        1 => Packing::Lz4,
        3 => Packing::Zlib,
        4 => Packing::Zstd,
        _ => return Err("Blosc with Snappy is not supported; save it with zstd or lz4".into()),
    };
    let mut shuffled = Vec::new();
    for block in out.chunks_mut(block_bytes) {
        let mut streams = bytes.get(number(&mut rest)?..).ok_or(CUT_SHORT)?;
        let (len, samples) = (block.len(), block.len() / size);
        let split = flags & UNSPLIT == 0 && len == block_bytes && size <= 16 && samples >= 128;
        let mut unpack = |block: &mut [u8]| {
            block.chunks_mut(if split { samples } else { len }).try_for_each(|part| -> Decoded<()> {
                let stored_bytes = number(&mut streams)?;
                match streams.split_off(..stored_bytes).ok_or(CUT_SHORT)? {
                    plain if plain.len() == part.len() => part.copy_from_slice(plain),
                    packed => packing.unpack(packed, part)?,
                }
                Ok(())
            })
        };
        let undo = match flags {
            _ if flags & SHUFFLED != 0 && size > 1 => shuffle::undo_bytes,
            _ if flags & BITSHUFFLED != 0 && samples.is_multiple_of(8) => shuffle::undo_bits,
            _ => {
                unpack(block)?;
                continue;
            }
        };
        shuffled.resize(len, 0);
        unpack(&mut shuffled)?;
        undo(&shuffled, size, block);
    }
    Ok(out)
}
