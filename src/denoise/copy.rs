//! The problem with no smoothing, whose answer is the clamped input. It bypasses `f32`, so 64-bit
//! samples keep every bit.

use super::{Observer, Progress, builder::Settings, convert::first_unusable};
use crate::{
    error::Result,
    volume::{Number, Samples, Sink, Source, blocks, region_len, slab_shape, with_element},
};

/// Samples in a block, each of which takes at most [`BYTES_PER_SAMPLE`].
pub(super) fn block_len(host_budget: u64) -> usize {
    (host_budget / BYTES_PER_SAMPLE).clamp(1, 1 << 20) as usize
}

/// As read, as `f64` and as written.
pub(super) const BYTES_PER_SAMPLE: u64 = 24;

/// Returns the RMS change that the bounds made.
pub(super) fn run(
    settings: &Settings,
    host_budget: u64,
    source: &mut dyn Source,
    sink: &mut dyn Sink,
    observer: &mut Observer<'_>,
) -> Result<f64> {
    let shape = source.shape().to_vec();
    let block = slab_shape(&shape, block_len(host_budget));
    let len = block.iter().product();
    let (mut input, mut output) = (Samples::new(source.dtype(), len)?, Samples::new(sink.dtype(), len)?);
    let mut values: Vec<f64> = Vec::with_capacity(len);
    let mut progress = Progress { done: 0.0, total: shape.iter().map(|&side| side as f64).product() };
    let mut squared_change = 0.0;

    for region in blocks(&shape, &block) {
        input.set_len(region_len(&region));
        output.set_len(input.len());
        source.read(&region, &mut input)?;
        values.clear();
        with_element!(input.dtype(), T => values.extend(input.as_slice::<T>()?.iter().map(|value| value.widen())));
        if !values.iter().all(|value| value.is_finite()) {
            return Err(first_unusable(source, |_| false));
        }
        let same_type = input.dtype() == output.dtype();
        if same_type {
            std::mem::swap(&mut input, &mut output);
        }
        with_element!(output.dtype(), T => {
            for (out, &value) in output.as_mut_slice::<T>()?.iter_mut().zip(&values) {
                let clamped = value.clamp(settings.min, settings.max);
                squared_change += (clamped - value).powi(2);
                if !same_type || clamped != value {
                    *out = T::nearest(clamped);
                }
            }
        });
        sink.write(&region, &output)?;
        progress.done += input.len() as f64;
        progress.tell(observer)?;
    }
    Ok((squared_change / progress.total).sqrt())
}
