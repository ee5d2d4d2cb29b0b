//! MINC 2: an image with named dimensions in RAS space, whose integers have a range of values for each slice.

use serde_json::Value;

use super::{
    attributes::{number_in, numbers_in},
    chosen::Chosen,
    coordinates::{seconds, usual_unit, values},
    node::Node,
};
use crate::{
    DType,
    error::{Result, advise, err},
    formats::{
        Header, Input, Placement,
        chunked::{geometry, packed::Packed},
        convert::Scale,
        vector::{UPRIGHT, flip_xy, minus, times, unit},
    },
};

const IMAGE: &str = "minc-2.0/image/0/image";

/// The path of the image, if the file is MINC's and that lies under `start`.
pub(super) fn pick(root: &Node, start: &str) -> Option<String> {
    let is_under = start.is_empty() || IMAGE.starts_with(&format!("{start}/"));
    (is_under && root.member(IMAGE).is_some()).then(|| IMAGE.into())
}

pub(super) fn is_image(chosen: &Chosen<'_>) -> bool {
    chosen.path == IMAGE
}

/// An input of the real values, with their geometry.
pub(super) fn describe(mut input: Input, chosen: &Chosen<'_>) -> Result<Input> {
    let mut names = geometry::names(&chosen.attributes["dimorder"]).unwrap_or_default();
    names.truncate(input.header.shape.len());
    place(&mut input.header, chosen.root, &names);
    let has_info = chosen.root.member("minc-2.0/info").is_some_and(|info| info.links().is_ok_and(|it| !it.is_empty()));
    input.header.extras.unkept.extend(has_info.then(|| "patient, study and acquisition fields of MINC".into()));

    let stored = input.header.dtype;
    let [Some(least), Some(most)] = ["image-min", "image-max"].map(|name| chosen.group.member(name)) else {
        return Ok(input);
    };
    // Floats are real values already.
    if stored.family() == 'f' {
        return Ok(input);
    }
    let unclear = || {
        err!(InvalidData, "this MINC file's image-min and image-max do not suit its image; convert it with `mnc2nii`")
    };
    let (lows, highs) = values(&least).zip(values(&most)).ok_or_else(unclear)?;
    let shape = if lows.len() == 1 { Vec::new() } else { least.shape().unwrap_or_default() };
    let order = geometry::names(&least.attributes()["dimorder"]).unwrap_or_default();
    let is_leading = order.iter().zip(&names).take(shape.len()).all(|(own, image)| own == image);
    if !(is_leading && lows.len() == highs.len() && input.header.shape.starts_with(&shape)) {
        return Err(unclear());
    }
    let limits = match numbers_in(&chosen.attributes["valid_range"])[..] {
        [one, other] if one != other && (one - other).is_finite() => [one.min(other), one.max(other)],
        _ => stored.limits(),
    };
    let scale = |(low, high): (&f64, &f64)| {
        let slope = (high - low) / (limits[1] - limits[0]);
        Scale { slope, intercept: low - slope * limits[0] }
    };
    let scales = lows.iter().zip(&highs).map(scale).collect();
    let packed = Packed { scales, scaled_axes: shape.len(), limits, ..Packed::plain(stored) };
    let real = if stored.bytes() <= 2 { DType::F32 } else { DType::F64 };
    Ok(if packed.changes_values() { packed.unpack_to(real, input) } else { input })
}

fn place(header: &mut Header, root: &Node, names: &[String]) {
    let letter = |name: &String| match name.as_str() {
        "vector_dimension" => "c".into(),
        other => other.trim_end_matches("space").trim_end_matches("frequency").into(),
    };
    geometry::label(header, &names.iter().map(letter).collect::<Vec<String>>());
    let Some(letters) = header.axes().map(String::from) else {
        return advise!(
            Warn,
            [spacing],
            "this MINC file's dimensions are not understood, so its voxel size is not read"
        );
    };
    let (mut spacing, mut placement) = (Vec::new(), Placement { origin: [0.0; 3], directions: Vec::new() });
    for (name, letter) in names.iter().zip(letters.chars()) {
        let dimension = root.member(&format!("minc-2.0/dimensions/{name}")).map_or(Value::Null, |it| it.attributes());
        let (step, is_even) = (number_in(&dimension["step"]), dimension["spacing"] != "irregular");
        let Some(axis) = "XYZ".find(letter) else {
            if letter == 'T' && is_even {
                let factor = dimension["units"].as_str().and_then(seconds).unwrap_or(1.0);
                header.extras.frame_seconds = step.map(|step| step * factor);
            }
            continue;
        };
        if !is_even {
            header.unit = None;
            return advise!(Warn, [spacing], "this MINC file's {name} is irregular, so voxels are taken as cubes");
        }
        let along = flip_xy(numbers_in(&dimension["direction_cosines"]).try_into().map_or(UPRIGHT[axis], unit));
        let (step, start) = (step.unwrap_or(1.0), number_in(&dimension["start"]).unwrap_or(0.0));
        spacing.push(step.abs());
        placement.directions.push(times(along, step.signum()));
        placement.origin = minus(placement.origin, times(along, -start));
        header.unit = dimension["units"].as_str().map(usual_unit).or(header.unit.take());
    }
    (header.spacing, header.placement) = (Some(spacing), Some(placement));
}
