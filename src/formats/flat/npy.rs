//! NumPy's .npy: a short Python dictionary, then the samples.
//!
//! The three keys are picked out directly. A general parser of Python literals can be made to take
//! exponential time.

use std::io::Read;

use super::{Layout, Start};
use crate::{
    DType,
    error::{Result, ensure, err},
    formats::{
        Access, Format, Header, Input, ReadOptions, convert::BIG_ENDIAN, input::check_length, slabs::ByReference,
    },
    volume::{Permuted, permute},
};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 16;

pub(crate) fn open(file: &Start<'_>, options: &ReadOptions) -> Result<Input> {
    let start = &file.bytes;
    check_length(start.len() as u64, 12)?;
    let (text_start, text_bytes) = match start[6..] {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d, ..] => (12, u64::from(u32::from_le_bytes([a, b, c, d]))),
        _ => {
            return Err(err!(InvalidData, ".npy version {} is not supported; save it with a NumPy of today", start[6]));
        }
    };
    ensure!(
        (2..=MAX_HEADER_BYTES).contains(&text_bytes),
        InvalidData,
        "its header is damaged: it claims to be {text_bytes} bytes long"
    );
    let offset = text_start + text_bytes;
    let mut text = Vec::new();
    file.stream()?.take(offset).read_to_end(&mut text)?;
    check_length(text.len() as u64, offset)?;

    let Dictionary { header, big_endian, fortran } = parse(&String::from_utf8_lossy(&text[text_start as usize..]))?;
    let body = file.body(offset, big_endian);
    if !fortran || header.shape.iter().filter(|&&side| side > 1).count() < 2 {
        return body.open(file.path, header, Format::Npy, options);
    }
    ensure!(!file.is_compressed(), InvalidData, "it is compressed and in Fortran order; unpack it first");
    // A Fortran-order file is a C-order one with its axes reversed.
    let reversed: Vec<usize> = (0..header.shape.len()).rev().collect();
    let stored = Header::bare(permute(&header.shape, &reversed), header.dtype);
    let stored = body.open(file.path, stored, Format::Npy, options)?;
    let source = Box::new(Permuted::new(ByReference(stored.source), &header.shape, reversed));
    Ok(Input { header, access: Access::Transposed, source, ..stored })
}

struct Dictionary {
    header: Header,
    big_endian: bool,
    fortran: bool,
}

fn parse(text: &str) -> Result<Dictionary> {
    let text = text.replace('"', "'");
    let damaged = |key: &str| err!(InvalidData, "its header is damaged: it has no valid `{key}`");
    let value = |key: &str| {
        let after = text.split_once(&format!("'{key}'")).and_then(|(_, after)| after.trim_start().strip_prefix(':'));
        after.map(str::trim_start).ok_or_else(|| damaged(key))
    };

    let descr = value("descr")?;
    ensure!(!descr.starts_with('['), InvalidData, "it holds records, not numbers; save one field as a plain array");
    let descr = descr.split('\'').nth(1).ok_or_else(|| damaged("descr"))?;
    let mut code = descr.trim_start_matches(['<', '>', '|', '=']).chars();
    let dtype = code.next().and_then(|family| DType::from_parts(family, code.as_str().parse().ok()?));
    let dtype = dtype
        .ok_or_else(|| err!(InvalidData, "its type `{descr}` is not supported; save it as integers or real numbers"))?;

    let fortran = match value("fortran_order")? {
        order if order.starts_with("True") => true,
        order if order.starts_with("False") => false,
        _ => return Err(damaged("fortran_order")),
    };
    let (sides, _) =
        value("shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')')).ok_or_else(|| damaged("shape"))?;
    // Python 2 wrote long integers with an L.
    let sides = sides.split(',').map(|side| side.trim().trim_end_matches('L')).filter(|side| !side.is_empty());
    let shape: Vec<usize> = sides.map(|side| side.parse().map_err(|_| damaged("shape"))).collect::<Result<_>>()?;
    ensure!(!shape.is_empty(), InvalidData, "it holds one number, not an array");

    let big_endian = descr.starts_with('>') || (BIG_ENDIAN && !descr.starts_with('<'));
    Ok(Dictionary { header: Header::bare(shape, dtype), big_endian, fortran })
}

pub(crate) fn layout(header: &Header) -> Layout {
    let order = if BIG_ENDIAN { '>' } else { '<' };
    let sides: String = header.shape.iter().map(|side| format!("{side}, ")).collect();
    let (family, bytes) = (header.dtype.family(), header.dtype.bytes());
    let text = format!("{{'descr': '{order}{family}{bytes}', 'fortran_order': False, 'shape': ({sides}), }}");
    let offset = (10 + text.len() + 1).next_multiple_of(64);
    let text = format!("{text:width$}\n", width = offset - 11);
    Layout::plain(header, [MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat())
}
