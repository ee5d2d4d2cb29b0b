//! Numbers that do not fill their bytes, which is what the n-bit filter packs.

use std::ops::Range;

use crate::{
    DType, Samples, Source,
    error::{Result, ensure},
    volume::Seal,
};

/// Where an integer lies within its bytes.
#[derive(Clone, Copy)]
pub(super) struct Bits {
    offset: u32,
    precision: u32,
}

impl Bits {
    /// From the stored description of a type, of which the library reports only the size. `None` for an ordinary type.
    pub fn of(description: &[u8], dtype: DType) -> Result<Option<Self>> {
        const INTEGER_CLASS: u8 = 0;
        const FLOAT_CLASS: u8 = 1;
        let [class, _, _, _, _, _, _, _, a, b, c, d, ref rest @ ..] = *description else { return Ok(None) };
        let [offset, precision] = [[a, b], [c, d]].map(|bytes| u32::from(u16::from_le_bytes(bytes)));
        let width = 8 * dtype.bytes() as u32;
        let is_full = (offset, precision) == (0, width);
        match class & 15 {
            INTEGER_CLASS if !is_full => {
                ensure!(
                    precision > 0 && offset + precision <= width,
                    InvalidData,
                    "it is damaged: its type has no bits"
                );
                Ok(Some(Self { offset, precision }))
            }
            FLOAT_CLASS => {
                let exponent = match dtype {
                    DType::F16 => 5,
                    DType::F32 => 8,
                    _ => 11,
                };
                ensure!(
                    is_full && rest.get(1) == Some(&exponent),
                    InvalidData,
                    "its type is not supported: it is a float with bits of its own, such as bfloat16 or what the n-bit \
                     filter packs; save it as float32"
                );
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    /// A source of the same integers in the whole of their type.
    pub fn widen(self, stored: Box<dyn Source>) -> Box<dyn Source> {
        Box::new(Widened { stored, bits: self })
    }
}

struct Widened {
    stored: Box<dyn Source>,
    bits: Bits,
}

impl Source for Widened {
    fn shape(&self) -> &[usize] {
        self.stored.shape()
    }

    fn dtype(&self) -> DType {
        self.stored.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        self.stored.read(region, out)?;
        let (Bits { offset, precision }, dtype) = (self.bits, self.dtype());
        let low = if cfg!(target_endian = "big") { 8 - dtype.bytes()..8 } else { 0..dtype.bytes() };
        for sample in out.as_bytes_mut().chunks_exact_mut(dtype.bytes()) {
            let mut word = [0; 8];
            word[low.clone()].copy_from_slice(sample);
            // Moving the number to the top and back drops the padding, and spreads the sign.
            let top = u64::from_ne_bytes(word) << (64 - offset - precision);
            let number =
                if dtype.family() == 'i' { (top as i64 >> (64 - precision)) as u64 } else { top >> (64 - precision) };
            sample.copy_from_slice(&number.to_ne_bytes()[low.clone()]);
        }
        Ok(())
    }

    fn as_chunk_shape(&self, seal: Seal) -> Option<Vec<usize>> {
        self.stored.as_chunk_shape(seal)
    }
}
