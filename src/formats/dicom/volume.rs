//! The volume that the frames of a series make.

use super::{
    frame::Frame,
    keys::Role,
    order::{self, bits, repeats, varying},
    positions::{Gaps, MOST_ROUNDING, Positions},
    tag, timing,
    values::Values,
};
use crate::{
    error::{Result, advise, ensure},
    formats::{
        Header, Placement,
        vector::{Vector, dot, length, minus, times, unit},
    },
};

/// Sorts the frames, which come in the order of their numbers, by time and then position. `values` are those of the
/// first file.
pub(super) fn arrange(frames: &[&Frame], values: &Values) -> Result<(Header, Vec<Frame>)> {
    let (count, plane) = (frames.len(), frames[0].plane);
    let cine = if frames[0].image.frames > 1 { timing::cine_seconds(values) } else { None };
    // A file with one position for all its frames has not said where they lie, unless something else sets them apart.
    let is_placed = |positions: &Positions<'_>| {
        positions.heights.len() > 1
            || frames[0].image.frames != count
            || (frames[0].slice.is_none_or(|first| frames.iter().all(|frame| frame.slice == Some(first)))
                && !varying(&positions.frames, &[Role::Time, Role::Order, Role::Echo]).is_empty())
    };
    let (mut slices, gaps) = match Positions::new(frames).filter(is_placed) {
        Some(positions) => {
            ensure!(
                positions.are_filled(),
                InvalidData,
                "its {count} images are not spread evenly over their {} positions, so some are missing or stray",
                positions.heights.len()
            );
            let gaps = positions.gaps();
            (positions.frames, gaps)
        }
        None => (stack_unplaced(frames, cine.is_some()), None),
    };
    order::sort(&mut slices);
    let (depth, volumes) = (slices.len(), slices[0].len());

    let (first, form) = (slices[0][0], frames[0].image.form);
    let all =
        [('T', volumes), ('Z', depth), ('Y', first.window.rows), ('X', first.window.columns), ('C', form.samples)];
    let mut header = Header::labelled(all.into_iter().filter(|axis| axis.1 > 1 || "YX".contains(axis.0)), form.dtype);
    let (mut steps, mut slice_spacing) = (plane.axes().to_vec(), plane.slice_spacing.map(f64::abs));
    if let (Some(first), Some(last), Some(gaps)) = (first.position, slices[depth - 1][0].position, gaps) {
        // With a tilted gantry the slices do not lie along their normal.
        let normal = std::mem::replace(&mut steps[2], unit(minus(last, first)));
        slice_spacing = Some(usual_gap(&gaps) / dot(steps[2], normal));
    }
    warn_of_shifts(&slices, steps[2]);
    steps.truncate(if depth > 1 { 3 } else { 2 });
    header.placement = first.position.map(|origin| Placement::along(origin, &steps));
    let spacing = slice_spacing.filter(|_| depth > 1).into_iter().chain(plane.pixel_spacing.into_iter().flatten());
    header.spacing = Some(Vec::from_iter(spacing)).filter(|spacing| spacing.len() == steps.len());
    header.unit = (header.spacing.is_some() || first.position.is_some()).then(|| "mm".into());
    if let (None, Some([down, across])) = (&header.spacing, plane.pixel_spacing) {
        advise!(
            Warn,
            [spacing],
            "its pixels are {down}×{across} mm, but no distance between its slices was found, so voxels are taken as cubes"
        );
    }

    header.extras.frame_seconds = cine.flatten();
    if volumes > 1 && cine.is_none() {
        let stated = values.number(tag::TEMPORAL_RESOLUTION).map(|milliseconds| milliseconds / 1000.0);
        header.extras.frame_seconds = timing::time_step(&slices[0], stated);
        match order::contrasts(&slices[0]).join(" and ").as_str() {
            "" => log::info!("each position has {volumes} images, which are taken as time points"),
            nouns => log::info!("each position has {volumes} images that differ in {nouns}, which lie along T"),
        }
    }
    let sorted = (0..volumes).flat_map(|volume| slices.iter().map(move |frames| frames[volume].clone()));
    Ok((header, sorted.collect()))
}

/// The frames of each slice, where only numbers say which those are.
fn stack_unplaced<'a>(frames: &[&'a Frame], is_cine: bool) -> Vec<Vec<&'a Frame>> {
    let numbered = frames.iter().map(|frame| frame.slice.map(|number| number as usize)).collect::<Option<Vec<_>>>();
    let numbered = numbered.filter(|numbers| numbers.iter().any(|&number| number != numbers[0]));
    let numbers = numbered.unwrap_or_else(|| {
        let counters = varying(&[frames.to_vec()], &[Role::Time, Role::Echo]);
        if is_cine { vec![0; frames.len()] } else { repeats(frames.iter().map(|frame| bits(frame, &counters))) }
    });
    let mut keyed = Vec::from_iter(numbers.into_iter().zip(frames.iter().copied()));
    keyed.sort_by_key(|entry| entry.0);
    let groups = keyed.chunk_by(|a, b| a.0 == b.0);
    let mut slices: Vec<Vec<_>> = groups.map(|group| group.iter().map(|entry| entry.1).collect()).collect();
    if slices.iter().any(|slice| slice.len() != slices[0].len()) {
        slices = frames.iter().map(|&frame| vec![frame]).collect();
    }
    if slices.len() > 1 {
        log::warn!("the images have no positions of their own, so they are stacked in the order of their numbers");
    }
    slices
}

fn usual_gap(gaps: &Gaps) -> f64 {
    let Gaps { least, most, most_after, usual, are_even } = *gaps;
    if !are_even {
        log::warn!(
            "the gaps between slices are uneven, from {least:.3} to {most:.3} mm (after slice {most_after}), so some \
             may be missing; all are taken as {usual:.3} mm"
        );
    }
    usual
}

/// Warns if the frames do not lie on one line along `step`, or have pixels of several sizes.
fn warn_of_shifts(slices: &[Vec<&Frame>], step: Vector) {
    let (first, frames) = (slices[0][0], slices.iter().flatten());
    let [down, across] = first.plane.pixel_spacing.unwrap_or_default();
    let aside = |frame: &&Frame| {
        let offset = minus(frame.position?, first.position?);
        Some(length(minus(offset, times(step, dot(offset, step)))))
    };
    let most = frames.clone().filter_map(aside).fold(0.0, f64::max);
    if most > (down.min(across) / 2.0).max(2.0 * MOST_ROUNDING) {
        log::warn!(
            "the images are shifted within their plane by up to {most:.3} mm, and are stacked as if they were not; \
             resample them first if that matters"
        );
    }
    let differs = |[a, b]: &[f64; 2]| (a - down).abs() > 0.01 * a.abs() || (b - across).abs() > 0.01 * b.abs();
    if let Some([a, b]) = frames.filter_map(|frame| frame.plane.pixel_spacing).find(differs) {
        log::warn!(
            "the images have pixels of both {down}×{across} and {a}×{b} mm, and are stacked as if they were alike; \
             resample them first if that matters"
        );
    }
}
