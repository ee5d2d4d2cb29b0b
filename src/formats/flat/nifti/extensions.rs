//! What follows a NIfTI header. An output has one extension, a comment with the record of its run.

use crate::{
    DType::I32,
    formats::{
        Header, Provenance,
        flat::{
            Start,
            binary::{Field, Record, put, text_in},
        },
    },
};

const SIZE_AND_CODE: Field = (0, I32);
const COMMENT: f64 = 6.0;
/// Extensions beyond this are not looked at.
const MAX_BYTES: u64 = 1 << 20;

/// Sets the provenance from the extensions that lie between `start` and `end`. Others are never copied, since they may
/// hold a whole DICOM header.
pub(super) fn read(header: &mut Header, file: &Start<'_>, [start, end]: [u64; 2], big_endian: bool) {
    if file.bytes.get(start as usize).is_none_or(|&flag| flag == 0) {
        return;
    }
    let bytes = file.bytes_at(start + 4, end.saturating_sub(start + 4).min(MAX_BYTES));
    let (mut rest, mut has_others) = (&bytes[..], false);
    while rest.len() >= 8 {
        let [size, code] = Record { bytes: rest, big_endian }.get(SIZE_AND_CODE);
        let Some(body) = rest.get(8..size as usize) else {
            has_others |= size > 0.0;
            break;
        };
        let text = if code == COMMENT { text_in(body) } else { String::new() };
        match text.strip_prefix(Provenance::KEY).and_then(|line| Provenance::from_line(line.strip_prefix('=')?)) {
            Some(provenance) => header.extras.provenance = Some(provenance),
            None => has_others = true,
        }
        rest = &rest[size as usize..];
    }
    header.extras.unkept.extend(has_others.then(|| "NIfTI extensions".into()));
}

/// The four bytes that say whether there are extensions, and then any.
pub(super) fn write(provenance: Option<&Provenance>) -> Vec<u8> {
    let Some(provenance) = provenance else { return vec![0; 4] };
    let mut extension = [&[0; 8], format!("{}={}\0", Provenance::KEY, provenance.to_line()).as_bytes()].concat();
    let size = extension.len().next_multiple_of(16);
    extension.resize(size, 0);
    put(&mut extension, SIZE_AND_CODE, &[size as f64, COMMENT]);
    [&[1, 0, 0, 0], &extension[..]].concat()
}
