//! NXtomo: the frames of a scan in one dataset, with an `image_key` that says what each is.

use super::{
    chosen::Chosen,
    coordinates::values,
    gather,
    node::{Node, join},
};
use crate::{error::advise, formats::Input, number};

/// By their keys.
const KINDS: [&str; 4] = ["projections", "flat fields", "dark fields", "invalid frames"];

/// A field of the detector. It may be linked beside the frames, and else is in the entry's instrument.
fn detector_field(chosen: &Chosen<'_>, name: &str) -> Option<Node> {
    let in_instrument = || {
        let is_same = |other: Node| (other.path, other.address) == (chosen.node.path.clone(), chosen.node.address);
        chosen.ancestors().find_map(|(path, _)| {
            let detector = chosen.root.member(&join(path, "instrument/detector"))?;
            let has_frames = detector.member("data").map_or(chosen.name == "data", is_same);
            detector.member(name).filter(|_| has_frames || chosen.group_path == join(path, "data"))
        })
    };
    chosen.group.member(name).or_else(in_instrument)
}

pub(super) fn has_keys(chosen: &Chosen<'_>) -> bool {
    detector_field(chosen, "image_key").is_some()
}

/// Leaves only the projections, unless the user named the dataset itself.
pub(super) fn projections(mut input: Input, chosen: &Chosen<'_>, is_named: bool) -> Input {
    let field = detector_field(chosen, "image_key").filter(|_| input.header.shape.len() > 1);
    let Some(field) = field else { return input };
    let size = |name| values(&detector_field(chosen, name)?)?.first().copied();
    if let (None, Some(height), Some(width)) = (&input.header.spacing, size("y_pixel_size"), size("x_pixel_size")) {
        tell_of_pixels([height, width]);
    }
    let Some(keys) = values(&field).filter(|keys| keys.len() == input.header.shape[0]) else {
        advise!(
            Warn,
            [region],
            "its image_key does not list the frames along its first axis, so any dark and flat fields are smoothed \
             into the projections"
        );
        return input;
    };
    if keys.iter().all(|&key| key == keys[0]) {
        return input;
    }
    let count = |(key, kind): (usize, &&str)| {
        let count = keys.iter().filter(|&&found| found == key as f64).count();
        (count > 0).then(|| format!("{count} {kind}"))
    };
    let counts = KINDS.iter().enumerate().filter_map(count).collect::<Vec<_>>().join(", ");
    let kept: Vec<usize> = (0..keys.len()).filter(|&frame| keys[frame] == 0.0).collect();
    if is_named || kept.is_empty() {
        advise!(
            Warn,
            [region],
            "its image_key lists {counts}, which are smoothed into each other; name the dataset's group to read only \
             the projections, or denoise each run of frames by itself"
        );
        return input;
    }
    advise!(
        Warn,
        [dataset],
        "its image_key lists {counts}; only the projections are read, unless the dataset is named as {}",
        chosen.path
    );
    // A place that was worked out for all the frames is not that of the first projection.
    input.header.placement = None;
    gather::frames(input, kept)
}

/// Projections have a pixel size, as height and width, but no spacing.
pub(super) fn tell_of_pixels(size: [f64; 2]) {
    let level = if size[0] == size[1] { log::Level::Info } else { log::Level::Warn };
    log::log!(
        level,
        spacing = "";
        "the detector's pixels are {}, but the step between projections is an angle, so voxels are taken as cubes",
        number::sides(&size)
    );
}
