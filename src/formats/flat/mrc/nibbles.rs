//! Samples of four bits. The first of two is in the low half of its byte, and each row starts a new byte.

use std::ops::Range;

use crate::{
    DType, Samples, Source,
    error::Result,
    formats::{Header, Input},
    volume::{check_access, region_len},
};

struct Nibbles {
    bytes: Box<dyn Source>,
    shape: Vec<usize>,
}

/// An input with this header. `open_bytes` opens the same file with a header that counts its bytes.
pub(super) fn open(header: Header, open_bytes: impl FnOnce(Header) -> Result<Input>) -> Result<Input> {
    header.bytes()?;
    let mut shape = header.shape.clone();
    shape.last_mut().into_iter().for_each(|columns| *columns = columns.div_ceil(2));
    let input = open_bytes(Header::bare(shape, DType::U8))?;
    let source = Box::new(Nibbles { bytes: input.source, shape: header.shape.clone() });
    Ok(Input { header, source, ..input })
}

impl Source for Nibbles {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        DType::U8
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.shape, DType::U8, region, out)?;
        let Some((columns, rows)) = region.split_last().filter(|_| out.len() > 0) else { return Ok(()) };
        let stored = columns.start / 2..columns.end.div_ceil(2);
        let packed = [rows, std::slice::from_ref(&stored)].concat();
        out.lend(DType::U8, region_len(&packed), |samples| self.bytes.read(&packed, samples))?;
        // From the last to the first, so that no byte is overwritten before it is unpacked.
        let bytes = out.as_bytes_mut();
        for row in (0..region_len(rows)).rev() {
            for (index, column) in columns.clone().enumerate().rev() {
                let byte = bytes[row * stored.len() + column / 2 - stored.start];
                bytes[row * columns.len() + index] = byte >> (4 * (column % 2)) & 15;
            }
        }
        Ok(())
    }
}
