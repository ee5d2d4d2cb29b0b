//! The problem with no smoothing, whose answer is the clamped input. It bypasses `f32`, so 64-bit
//! samples keep every bit.

use super::{
    Progress, builder::Settings, certificate::Certificate, convert::first_unusable, problem::Problem, report::Observer,
    run::Endpoints,
};
use crate::{
    error::Result,
    volume::{Number, Region, Samples, blocks, placed, region_len, region_shape, slab_shape, volume_len, with_element},
};

/// Samples in a block, each of which takes at most [`BYTES_PER_SAMPLE`].
pub(super) fn block_len(host_budget: u64) -> usize {
    (host_budget / BYTES_PER_SAMPLE).clamp(1, 1 << 20) as usize
}

/// As read, as [`split`] and as written.
pub(super) const BYTES_PER_SAMPLE: u64 = 32;

/// The nearest `f64`, and what that leaves out of a 64-bit integer.
fn split(sample: impl Number) -> (f64, i16) {
    (sample.widen(), sample.minus(sample.widen()) as i16)
}

pub(super) fn run(
    settings: &Settings,
    problem: &Problem,
    host_budget: u64,
    wanted: &Region,
    Endpoints { source, output: destination, .. }: &mut Endpoints<'_>,
    observer: &mut Observer<'_>,
) -> Result<Certificate> {
    let shape = region_shape(wanted);
    let block = slab_shape(&shape, block_len(host_budget));
    let len = block.iter().product();
    let (mut input, mut output) = (Samples::new(source.dtype(), len)?, Samples::new(destination.sink.dtype(), len)?);
    let mut values: Vec<(f64, i16)> = Vec::with_capacity(len);
    let mut progress = Progress { done: 0.0, total: volume_len(wanted) as f64 };
    let mut total = Certificate::default();
    let unusable = |value: f64| value.is_infinite() || (value.is_nan() && !settings.problem.keeps_nan());

    for region in blocks(&shape, &block).map(|region| placed(&region, wanted)) {
        let mut sums = Certificate::default();
        input.set_len(region_len(&region));
        output.set_len(input.len());
        source.read(&region, &mut input)?;
        values.clear();
        with_element!(input.dtype(), T => values.extend(input.as_slice::<T>()?.iter().map(|&sample| split(sample))));
        if values.iter().any(|&(value, _)| unusable(value)) {
            return Err(first_unusable(*source, wanted, unusable));
        }
        let same_type = input.dtype() == output.dtype();
        if same_type {
            std::mem::swap(&mut input, &mut output);
        }
        with_element!(output.dtype(), T => {
            for (out, &(value, low_bits)) in output.as_mut_slice::<T>()?.iter_mut().zip(&values) {
                let is_filled = Some(value) == problem.conversions[0].fill && low_bits == 0;
                let moved = !is_filled && (value < settings.problem.min || value > settings.problem.max);
                let clamped = if moved { value.clamp(settings.problem.min, settings.problem.max) } else { value };
                sums.squared_change += if moved { (clamped - value).powi(2) } else { 0.0 };
                sums.samples += u64::from(!value.is_nan() && !is_filled);
                if !same_type || moved {
                    let low_bits = if moved { 0.0 } else { f64::from(low_bits) };
                    *out = if low_bits == 0.0 { T::nearest(clamped) } else { T::nearest_sum(clamped, low_bits) };
                    sums.squared_rounding += if value.is_nan() { 0.0 } else { (out.minus(clamped) - low_bits).powi(2) };
                }
            }
        });
        let sums = sums.in_units(problem.unit);
        destination.write(&region, &output)?;
        destination.journal.written(&region, sums)?;
        total.merge(sums);
        progress.done += input.len() as f64;
        progress.tell(observer)?;
    }
    Ok(total)
}
