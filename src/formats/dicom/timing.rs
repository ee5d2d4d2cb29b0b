//! The time from one volume or frame to the next.

use super::{
    frame::Frame,
    keys::KEYS,
    order::{contrasts, values},
    tag,
    values::Values,
};

/// A shorter repetition time is that of a line of the picture, and not of a volume.
const LEAST_VOLUME_SECONDS: f64 = 0.1;

/// `None` unless the file's frames are a film, and then the seconds between them if they are even.
pub(super) fn cine_seconds(values: &Values) -> Option<Option<f64>> {
    let gate = values.items(tag::GATE_DETAILS).first().and_then(|gate| gate.items(tag::GATED_DATA).first());
    if let Some(milliseconds) = values.number(tag::FRAME_TIME).or_else(|| gate?.number(tag::FRAME_TIME)) {
        return Some(Some(milliseconds / 1000.0));
    }
    // Each is the time since the frame before, so the first is zero.
    let steps = values.numbers(tag::FRAME_TIMES).get(1..)?.iter().map(|milliseconds| milliseconds / 1000.0);
    let step = even_step(&Vec::from_iter(steps));
    if step.is_none() {
        log::warn!("its FrameTimeVector has uneven steps, so the output has no time step");
    }
    Some(step)
}

/// The mean of the steps, if they are all about that.
fn even_step(steps: &[f64]) -> Option<f64> {
    let mean = steps.iter().sum::<f64>() / steps.len() as f64;
    let is_even = mean > 0.0 && steps.iter().all(|step| (step - mean).abs() <= 0.1 * mean);
    // No clock in a file counts less than microseconds.
    is_even.then(|| (mean * 1e6).round() / 1e6)
}

/// The seconds from each of the sorted frames at one position to the next. `stated` is what the file calls that.
pub(super) fn time_step(frames: &[&Frame], stated: Option<f64>) -> Option<f64> {
    let repetition = frames[0].repetition_seconds.filter(|&seconds| {
        seconds >= LEAST_VOLUME_SECONDS && frames.iter().all(|frame| frame.repetition_seconds == Some(seconds))
    });
    let steps = |key: usize| {
        let (values, unit) = (values(frames, key), KEYS[key].seconds?);
        let steps = Vec::from_iter(values.windows(2).map(|pair| (pair[1] - pair[0]) * unit));
        (steps.iter().all(|&step| step >= 0.0) && steps.iter().any(|&step| step > 0.0)).then_some(steps)
    };
    let (measured, contrasts) = ((0..KEYS.len()).find_map(steps), contrasts(frames));
    let Some(steps) = measured.filter(|_| !contrasts.contains(&"echo")) else {
        // Diffusion's volumes follow each other as time points do.
        let is_timed = contrasts.iter().all(|noun| ["b-value", "gradient"].contains(noun));
        return stated.or(repetition).filter(|_| is_timed);
    };
    // A clock that counts whole seconds may be out by one.
    let (count, total) = (steps.len() as f64, steps.iter().sum::<f64>());
    let slack = if steps.iter().all(|step| step.fract() == 0.0) { 0.999 } else { 0.0 };
    let fits = |step: &f64| {
        (step * count - total).abs() <= 0.01 * total + slack
            && steps.iter().all(|one| (one - step).abs() <= 0.1 * step + slack)
    };
    let step = repetition.into_iter().chain(stated).find(fits).or_else(|| even_step(&steps));
    if step.is_none() && contrasts.is_empty() {
        let (least, most) = steps.iter().fold((f64::MAX, 0.0), |ends, &step| (step.min(ends.0), step.max(ends.1)));
        log::warn!("the time points are from {least:.3} to {most:.3} s apart, so the output has no time step");
    }
    step
}
