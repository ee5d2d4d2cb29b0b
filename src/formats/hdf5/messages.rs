//! An object's messages as they are stored, for what the library leaves out of its own account.

use hdf5_reader::{
    Hdf5File,
    error::Error as Failure,
    io::Cursor,
    messages::shared::{self, SharedMessage},
};

use super::object::message;

const CONTINUATION: u16 = 16;
/// The flag of a message that only says where the real one is.
const SHARED: u8 = 2;
const MAX_BYTES: u64 = 16 << 20;
const MAX_BLOCKS: usize = 1 << 16;

/// The kind and the body of each message, but for those other than its type that it shares with other objects.
pub(super) fn scan(file: &Hdf5File, address: u64) -> Result<Vec<(u16, Vec<u8>)>, Failure> {
    scan_header(file, address, true)
}

/// `follows` says whether to fetch a named type, which lies in another object.
fn scan_header(file: &Hdf5File, address: u64, follows: bool) -> Result<Vec<(u16, Vec<u8>)>, Failure> {
    let (storage, sizes) = (file.storage(), file.superblock());
    let start = storage.read_range(address, storage.len().saturating_sub(address).min(40) as usize)?;
    let mut cursor = Cursor::new(&start);
    // Version 2 has a signature, flags and checksums. Version 1 has none of them.
    let flags = start.starts_with(b"OHDR").then(|| start.get(5).copied()).flatten();
    let first = match flags {
        Some(flags) => {
            // Four times, and two limits on the number of attributes, are optional.
            cursor.skip(6 + 16 * usize::from(flags >> 5 & 1) + 4 * usize::from(flags >> 4 & 1))?;
            let len = cursor.read_uvar(1 << (flags & 3))?;
            (address + cursor.position(), len)
        }
        None => (address + 16, cursor.skip(8).and_then(|()| cursor.read_uvar(4))?),
    };
    let (kind_bytes, spare_bytes, frame_bytes) = flags.map_or((2, 3, 0), |flags| (1, usize::from(flags & 4) / 2, 4));

    let (mut blocks, mut messages, mut total, mut count) = (vec![first], Vec::new(), 0u64, 0);
    while let Some((at, len)) = blocks.pop() {
        (total, count) = (total.saturating_add(len), count + 1);
        if total > MAX_BYTES || count > MAX_BLOCKS {
            return Err(Failure::InvalidData("an object's header is too long".into()));
        }
        let block = storage.read_range(at, len as usize)?;
        let mut cursor = Cursor::new(&block);
        while cursor.remaining() >= (kind_bytes + 3 + spare_bytes) as u64 {
            let (kind, len, flags) = (cursor.read_uvar(kind_bytes)? as u16, cursor.read_u16_le()?, cursor.read_u8()?);
            cursor.skip(spare_bytes)?;
            let body = cursor.read_bytes(len.into())?;
            if kind == CONTINUATION {
                let mut body = Cursor::new(body);
                let (at, len) = (body.read_offset(sizes.offset_size)?, body.read_length(sizes.length_size)?);
                blocks.push((at.saturating_add(frame_bytes), len.saturating_sub(2 * frame_bytes)));
            } else if flags & SHARED == 0 {
                messages.push((kind, body.into()));
            } else if follows && kind == u16::from(message::DATATYPE) && messages.iter().all(|found| found.0 != kind) {
                let place =
                    shared::parse(&mut Cursor::new(body), kind, sizes.offset_size, sizes.length_size, body.len());
                if let Ok(SharedMessage::SharedInOhdr { address, .. }) = place {
                    messages.extend(scan_header(file, address, false)?.into_iter().find(|found| found.0 == kind));
                }
            }
        }
    }
    Ok(messages)
}
