//! The twin of `shaders/unpack.wgsl`, which works a run at a time so that its loops vectorise.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{Level, dispatch};
use half::f16;

use crate::kernel::{Encoding, Operation, Unpack};

/// Whatever an output is made from lies before it in the buffer.
pub(super) fn run(job: &Unpack, buffer: &mut [u8]) {
    let words = buffer.len() / 8 * 2;
    let (inputs, output) = cast_slice_mut::<u8, u32>(&mut buffer[..4 * words]).split_at_mut(job.output as usize);
    let unpacker = Unpacker { job, inputs };
    dispatch!(Level::new(), _simd => match job.encoding {
        encoding if encoding == Encoding::U8 as u32 => unpacker.run(output, |value: u8| value.into(), |value| value.into()),
        encoding if encoding == Encoding::I8 as u32 => unpacker.run(output, |value: u8| value.into(), |value| (value as i8).into()),
        encoding if encoding == Encoding::U16 as u32 => unpacker.run(output, |value: u16| value.into(), |value| value.into()),
        encoding if encoding == Encoding::I16 as u32 => unpacker.run(output, |value: u16| value.into(), |value| (value as i16).into()),
        encoding if encoding == Encoding::F16 as u32 => unpacker.run(output, |value: u16| value.into(), |value| f16::from_bits(value).to_f32()),
        _ => unpacker.run(output, |value: u32| value, f32::from_bits),
    });
}

struct Unpacker<'a> {
    job: &'a Unpack,
    inputs: &'a [u32],
}

impl Unpacker<'_> {
    /// Each list's range of rows.
    #[inline(always)]
    fn lists(&self) -> impl Iterator<Item = Range<usize>> {
        self.inputs[self.job.offsets as usize..][..=self.job.lists as usize]
            .windows(2)
            .map(|ends| ends[0] as usize..ends[1] as usize)
    }

    #[inline(always)]
    fn run<T: Pod>(&self, output: &mut [u32], bits: impl Fn(T) -> u32, float: impl Fn(T) -> f32) {
        let (job, samples) = (self.job, cast_slice::<u32, T>(&self.inputs[self.job.source as usize..]));
        if job.is(Operation::Normalize) {
            let table: &[[f32; 2]] = cast_slice(&self.inputs[job.table as usize..][..2 * job.channels as usize]);
            self.for_each_run(cast_slice_mut(output), f32::from_bits(job.fill), |out, first| {
                let (stride, samples) = (job.channel_stride as usize, &samples[first..]);
                for ((out, samples), [mean, factor]) in
                    out.chunks_mut(stride).zip(samples.chunks(stride)).zip(table.iter().cycle())
                {
                    out.iter_mut().zip(samples).for_each(|(out, &sample)| *out = (float(sample) - mean) * factor);
                }
            });
        } else if job.is(Operation::Widen32) {
            self.widen(output, samples, bits, |word| word);
        } else if job.is(Operation::Widen64) {
            self.widen(cast_slice_mut(output), samples, bits, |word| i64::from(word as i32));
        } else if job.is(Operation::Bytes) {
            self.widen(cast_slice_mut(output), samples, bits, |word| word as u8);
        } else if job.is(Operation::ListNumbers) {
            self.lists().zip(0..).for_each(|(rows, list)| output[rows].fill(list));
        } else {
            for (rows, out) in self.lists().zip(cast_slice_mut::<u32, f32>(output).chunks_mut(job.count as usize)) {
                for row in rows {
                    let value = if job.values == Unpack::NONE {
                        1.0
                    } else {
                        f32::from_bits(self.inputs[job.values as usize + row])
                    };
                    out[bits(samples[row]) as usize] += value;
                }
            }
        }
    }

    #[inline(always)]
    fn widen<T: Copy, U: Copy>(
        &self,
        output: &mut [U],
        samples: &[T],
        bits: impl Fn(T) -> u32,
        convert: impl Fn(u32) -> U,
    ) {
        self.for_each_run(output, convert(self.job.fill), |out, first| {
            if self.job.encoding == Encoding::Constant as u32 {
                out.fill(convert(self.job.constant));
            } else {
                out.iter_mut().zip(&samples[first..]).for_each(|(out, &sample)| *out = convert(bits(sample)));
            }
        });
    }

    /// Fills in the padding, and has `make` fill each run between from the sample that it starts at.
    #[inline(always)]
    fn for_each_run<U: Copy>(&self, output: &mut [U], fill: U, mut make: impl FnMut(&mut [U], usize)) {
        let (output, row_len) = (&mut output[..self.job.count as usize], self.job.row_len as usize);
        if self.job.padded_len == 0 {
            return make(output, 0);
        }
        for (rows, out) in self.lists().zip(output.chunks_mut(self.job.padded_len as usize)) {
            let (run, padding) = out.split_at_mut(rows.len() * row_len);
            make(run, rows.start * row_len);
            padding.fill(fill);
        }
    }
}
