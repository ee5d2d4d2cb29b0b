//! What an MRC file's samples are. The mode alone does not say, since writers disagreed until 2014.

use super::fields::{FOUR_BITS_IN_BYTES, MIN_MAX_MEAN, MODE, MODES, SIDES, SIGNED_BYTES, VERSION, imod_flags, labels};
use crate::{
    DType,
    error::{Result, err},
    formats::flat::{Start, binary::Record},
};

const COMPLEX_MODES: [f64; 2] = [3.0, 4.0];
const RGB_MODE: f64 = 16.0;
const FOUR_BIT_MODE: f64 = 101.0;
/// How much of a file is looked at where its header leaves the sign open.
const LOOKED_AT_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    Plain,
    /// Red, green and blue for each voxel.
    Colours,
    /// Two samples in each byte.
    Nibbles,
    /// The same, with a header that counts the bytes of a row and not its samples.
    NibblesAsBytes,
}

pub(super) struct SampleType {
    pub dtype: DType,
    pub packing: Packing,
}

impl SampleType {
    /// The samples start at `offset`.
    pub fn of(file: &Start<'_>, record: &Record<'_>, offset: u64) -> Result<Self> {
        let mode = record.one(MODE);
        let (dtype, packing) = match MODES.iter().find(|known| f64::from(known.0) == mode).map(|known| known.1) {
            Some(DType::I8) if has_nibbles_as_bytes(record) => (DType::U8, Packing::NibblesAsBytes),
            Some(signed @ (DType::I8 | DType::I16)) => (integer_type(signed, file, record, offset), Packing::Plain),
            Some(dtype) => (dtype, Packing::Plain),
            None if mode == RGB_MODE => (DType::U8, Packing::Colours),
            None if mode == FOUR_BIT_MODE => (DType::U8, Packing::Nibbles),
            None if COMPLEX_MODES.contains(&mode) => {
                return Err(err!(InvalidData, "MRC mode {mode} holds a complex transform; save real values in mode 2"));
            }
            None => {
                return Err(err!(InvalidData, "MRC mode {mode} is not supported; save it in mode 0, 1, 2, 6 or 12"));
            }
        };
        Ok(Self { dtype, packing })
    }
}

/// SerialEM says so in its only label. A program that has unpacked such a file adds a label of its own.
fn has_nibbles_as_bytes(record: &Record<'_>) -> bool {
    imod_flags(record).is_some_and(|flags| flags & FOUR_BITS_IN_BYTES != 0)
        || (matches!(&labels(record)[..], [only] if only.contains("4 bits packed")))
}

/// The signed type of the mode, or its unsigned twin.
fn integer_type(signed: DType, file: &Start<'_>, record: &Record<'_>, offset: u64) -> DType {
    let unsigned = if signed == DType::I8 { DType::U8 } else { DType::U16 };
    if let (DType::I8, Some(flags)) = (signed, imod_flags(record)) {
        return if flags & SIGNED_BYTES == 0 { unsigned } else { signed };
    }
    let [least, most] = record.get(MIN_MAX_MEAN);
    let is_within = |dtype: DType| dtype.limits()[0] <= least && least < most && most <= dtype.limits()[1];
    let says_unsigned = is_within(unsigned) && !is_within(signed);
    // Only bytes were ever unsigned by custom.
    let is_standard = signed != DType::I8 || (20140.0..30000.0).contains(&record.one(VERSION));
    if is_within(signed) || (is_standard && !says_unsigned) {
        return signed;
    }
    if !is_standard && says_unsigned {
        log::info!("the header's maximum is {most}, so its bytes are unsigned");
        return unsigned;
    }
    // Under the wrong sign, samples jump wherever they cross the end of the type's range.
    let [as_signed, as_unsigned] = roughness(file, record, offset, signed.bytes());
    let is_unsigned = if says_unsigned { as_unsigned <= as_signed } else { 2 * as_unsigned < as_signed };
    let (taken, other) = if is_unsigned { (unsigned, signed) } else { (signed, unsigned) };
    let [columns, rows, sections] = record.get(SIDES);
    let order = if record.big_endian && signed.bytes() > 1 { "be" } else { "" };
    let raw = format!("{sections},{rows},{columns}:{}{}{order}:{offset}", other.family(), 8 * other.bytes());
    log::warn!(
        raw = raw.as_str();
        "this MRC file's header leaves it open whether its samples are signed or unsigned, and they are taken as \
         {taken}; if they are {other}, read them as bare voxels"
    );
    taken
}

/// The sum of the steps between the first samples, if they are signed and if they are unsigned.
fn roughness(file: &Start<'_>, record: &Record<'_>, offset: u64, sample_bytes: usize) -> [u64; 2] {
    let bytes = file.bytes_at(offset, LOOKED_AT_BYTES);
    let top = if record.big_endian { 0 } else { sample_bytes - 1 };
    [0x80, 0].map(|flip| {
        let tops = bytes.chunks_exact(sample_bytes).map(|sample| sample[top] ^ flip);
        tops.clone().zip(tops.skip(1)).map(|(one, next)| u64::from(one.abs_diff(next))).sum()
    })
}
