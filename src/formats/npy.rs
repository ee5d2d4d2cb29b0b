//! NumPy's .npy: a short Python dictionary, then the samples.
//!
//! The three keys are picked out directly. A general parser of Python literals can be made to take
//! exponential time.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use super::{Access, Format, Header, Input, check_length};
use crate::{
    DType, Source,
    error::{Error, Result, ensure, err},
    volume::{Permuted, RawVolume, permute},
};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u64 = 1 << 16;

pub(super) fn open(path: &Path) -> Result<Input> {
    let mut file = File::open(path)?;
    let file_bytes = file.metadata()?.len();
    check_length(file_bytes, 12)?;
    let mut start = [0; 12];
    file.read_exact(&mut start)?;
    let (text_start, text_bytes) = match start[6..] {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d] => (12, u64::from(u32::from_le_bytes([a, b, c, d]))),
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
    check_length(file_bytes, offset)?;
    let mut text = start[text_start as usize..].to_vec();
    (&mut file).take(offset - 12).read_to_end(&mut text)?;

    let Dictionary { header, swapped, fortran } = parse(&String::from_utf8_lossy(&text))?;
    check_length(file_bytes, offset + header.bytes()?)?;
    let transposed = fortran && header.shape.iter().filter(|&&side| side > 1).count() > 1;
    let raw = |shape: &[usize]| RawVolume::new(file, path.display(), shape, header.dtype, offset, swapped);
    // A Fortran-order file is a C-order one with its axes reversed.
    let reversed: Vec<usize> = (0..header.shape.len()).rev().collect();
    let (access, source): (_, Box<dyn Source>) = match transposed {
        true => (
            Access::Transposed,
            Box::new(Permuted::new(raw(&permute(&header.shape, &reversed)), &header.shape, reversed)),
        ),
        false => (Access::Any, Box::new(raw(&header.shape))),
    };
    Ok(Input { header, format: Format::Npy, access, source })
}

struct Dictionary {
    header: Header,
    swapped: bool,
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

    let foreign = if cfg!(target_endian = "little") { '>' } else { '<' };
    Ok(Dictionary { header: Header::bare(shape, dtype), swapped: descr.starts_with(foreign), fortran })
}

/// Always in C order and the machine's byte order.
pub(super) fn create(path: &Path, name: &Path, header: &Header) -> Result<RawVolume<File>> {
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let sides: String = header.shape.iter().map(|side| format!("{side}, ")).collect();
    let (family, bytes) = (header.dtype.family(), header.dtype.bytes());
    let text = format!("{{'descr': '{order}{family}{bytes}', 'fortran_order': False, 'shape': ({sides}), }}");
    let offset = (10 + text.len() + 1).next_multiple_of(64);
    let text = format!("{text:width$}\n", width = offset - 11);

    let end = offset as u64 + header.bytes()?;
    let lay_out = || -> io::Result<File> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.write_all(&[MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat())?;
        file.set_len(end)?;
        Ok(file)
    };
    let file = lay_out().map_err(|cause| Error::file("write", name, cause))?;
    Ok(RawVolume::new(file, name.display(), &header.shape, header.dtype, offset as u64, false))
}
