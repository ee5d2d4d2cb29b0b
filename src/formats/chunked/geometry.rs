//! Axes, spacing and placement as attributes, for which neither format has a standard of its own.

use serde_json::{Map, Value, json};

use crate::{
    error::advise,
    formats::{Header, Placement, units},
    volume::Axes,
};

/// What a file says of one axis.
#[derive(Clone, Default)]
pub(in crate::formats) struct Scale {
    /// Negative if the coordinate falls along the axis.
    pub step: Option<f64>,
    /// The coordinate of the first sample.
    pub start: Option<f64>,
    pub unit: Option<String>,
}

/// A list of numbers, at any depth, or a single one.
pub(in crate::formats) fn numbers(value: &Value) -> Option<Vec<f64>> {
    match value {
        Value::Array(items) => Some(items.iter().map(numbers).collect::<Option<Vec<_>>>()?.concat()),
        // JSON has no NaN or infinity, so they arrive as null.
        Value::Null => Some(vec![f64::NAN]),
        _ => Some(vec![value.as_f64()?]),
    }
}

/// A list of names, or one string of them such as `theta:y:x`.
pub(in crate::formats) fn names(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Array(items) => Some(items.iter().map(|name| name.as_str().unwrap_or_default().into()).collect()),
        Value::String(text) => Some(text.split([':', ',']).map(|name| name.trim().into()).collect()),
        _ => None,
    }
}

/// Sets the axes from their names, unless it has them. One unknown name beside Y and X, such as an
/// angle, counts as Z.
pub(in crate::formats) fn label(header: &mut Header, names: &[String]) {
    let letter = |name: &String| match name.to_lowercase().as_str() {
        "x" => 'X',
        "y" => 'Y',
        "z" => 'Z',
        "t" | "time" => 'T',
        "c" | "ch" | "channel" | "channels" | "c^" => 'C',
        "s" | "rgb" => 'S',
        _ => '?',
    };
    let letters: String = match names {
        [word] if header.shape.len() > 1 => word.to_uppercase(),
        _ => names.iter().map(letter).collect(),
    };
    let letters = if letters.contains('Y') && letters.contains('X') { letters.replace('?', "Z") } else { letters };
    if header.axes.is_none() {
        header.axes = letters.parse().ok().filter(|axes: &Axes| axes.as_str().len() == header.shape.len());
    }
}

/// Sets the spacing and the placement, unless it has a spacing. There is a scale for every axis, or
/// for every spatial one.
pub(in crate::formats) fn measure(header: &mut Header, scales: &[Scale]) {
    let Ok(axes) = Axes::resolve(header.axes.as_ref(), &header.shape) else { return };
    let spatial: Vec<usize> =
        axes.spatial().enumerate().filter_map(|(axis, spatial)| spatial.then_some(axis)).collect();
    let scales: Vec<&Scale> = match scales.len() {
        len if len == header.shape.len() => spatial.iter().map(|&axis| &scales[axis]).collect(),
        // An image may have three sizes for its two axes.
        len if len == spatial.len() || (len, spatial.len()) == (3, 2) => scales[len - spatial.len()..].iter().collect(),
        _ => return,
    };
    if header.spacing.is_some() || scales.iter().all(|scale| scale.step.is_none()) {
        return;
    }
    let common = scales.last().and_then(|scale| scale.unit.as_deref()).filter(|unit| !unit.is_empty());
    let convert = |length: Option<f64>, scale: &Scale| match (scale.unit.as_deref(), common) {
        (Some(from), Some(to)) => units::convert(length?, from, to),
        _ => length,
    };
    let step = |(scale, &axis): (&&Scale, &usize)| {
        // The thickness of a lone slice changes nothing, and is often left out.
        convert(scale.step, scale).filter(|step| step.is_normal()).or((header.shape[axis] == 1).then_some(1.0))
    };
    let Some(steps) = scales.iter().zip(&spatial).map(step).collect::<Option<Vec<f64>>>() else {
        advise!(Warn, [spacing], "the file's spacing is incomplete or makes no sense, so voxels are taken as cubes");
        return;
    };
    let mut placement = Placement { origin: [0.0; 3], directions: vec![[0.0; 3]; steps.len()] };
    for (index, (scale, &axis)) in scales.iter().zip(&spatial).enumerate() {
        let along = coordinate(&axes, axis);
        placement.origin[along] = convert(scale.start, scale).filter(|start| start.is_finite()).unwrap_or(0.0);
        placement.directions[index][along] = steps[index].signum();
    }
    header.placement = scales.iter().any(|scale| scale.start.is_some()).then_some(placement);
    header.spacing = Some(steps.iter().map(|step| step.abs()).collect());
    (header.axes, header.unit) = (Some(axes), common.map(Into::into));
}

/// Which of x, y and z a spatial axis is named for.
fn coordinate(axes: &Axes, axis: usize) -> usize {
    usize::from(axes.as_str().as_bytes()[axis] - b'X')
}

/// Takes the axes from an array's attributes.
pub(in crate::formats) fn read_axes(header: &mut Header, attributes: &Value) {
    let tags = axistags(attributes).iter().map(|tag| tag["key"].clone()).collect();
    let keys = ["DIMENSION_LABELS", "_ARRAY_DIMENSIONS", "axis_names", "axes"];
    let lists = keys.iter().map(|key| &attributes[key]).chain([&tags, &attributes["transform"]["axes"]]);
    lists.filter_map(names).for_each(|names| label(header, &names));
}

/// Takes the spacing and the placement from an array's attributes. The axes come first.
pub(in crate::formats) fn read_scales(header: &mut Header, attributes: &Value) {
    let (transform, none, microns) = (&attributes["transform"], &Value::Null, &json!("µm"));
    // VIGRA writes 0 for a resolution that it does not know.
    let tagged: Value = axistags(attributes).iter().map(|tag| tag["resolution"].clone()).collect();
    let tagged =
        if numbers(&tagged).is_some_and(|sizes| sizes.iter().any(|&size| size > 0.0)) { &tagged } else { none };
    // A lone `units` is that of the values, in NeXus and netCDF.
    let units = Some(&attributes["units"]).filter(|units| units.is_array()).unwrap_or(none);
    for (steps, starts, units) in [
        (&attributes["spacing"], none, &attributes["spacing_unit"]),
        (&attributes["element_size_um"], none, microns),
        (&transform["scale"], &transform["translate"], &transform["units"]),
        (&attributes["voxel_size"], &attributes["offset"], units),
        (&attributes["resolution"], &attributes["offset"], units),
        (tagged, none, none),
    ] {
        let Some(steps) = steps.as_array().and(numbers(steps)) else { continue };
        let starts = numbers(starts).filter(|numbers| starts.is_array() && numbers.len() == steps.len());
        let scale = |(axis, step): (usize, &f64)| Scale {
            step: Some(step.max(0.0)),
            start: starts.as_ref().map(|starts| starts[axis]),
            unit: units.as_str().or(units[axis].as_str()).map(Into::into),
        };
        measure(header, &steps.iter().enumerate().map(scale).collect::<Vec<_>>());
    }
    header.extras.frame_seconds = attributes["frame_seconds"].as_f64().or(header.extras.frame_seconds);
    let finite =
        |key: &str| numbers(&attributes[key]).filter(|numbers| numbers.iter().all(|number| number.is_finite()));
    let rank = header.axes.as_ref().map(|axes| axes.spatial().filter(|&spatial| spatial).count());
    if let Some(Ok(origin)) = finite("origin").map(TryInto::try_into)
        && let Some(directions) =
            finite("directions").filter(|numbers| Some(numbers.len()) == rank.map(|rank| 3 * rank))
    {
        header.placement = Some(Placement { origin, directions: directions.as_chunks().0.into() });
    }
}

/// VIGRA's and ilastik's description of each axis, which is JSON within a string.
fn axistags(attributes: &Value) -> Vec<Value> {
    let tags: Option<Value> = attributes["axistags"].as_str().and_then(|text| serde_json::from_str(text).ok());
    tags.and_then(|tags| tags["axes"].as_array().cloned()).unwrap_or_default()
}

/// The attributes from which [`read_scales`] gives the same header back.
pub(in crate::formats) fn attributes(header: &Header) -> Map<String, Value> {
    let placement = header.placement.as_ref();
    let all = [
        ("spacing", json!(header.spacing)),
        ("spacing_unit", json!(header.unit)),
        ("frame_seconds", json!(header.extras.frame_seconds)),
        ("origin", json!(placement.map(|placement| placement.origin))),
        ("directions", json!(placement.map(|placement| &placement.directions))),
    ];
    all.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect()
}

/// The name and the scale of every axis, for the conventions that know of no rotation.
pub(in crate::formats) fn scales(header: &Header, axes: &Axes) -> Vec<(String, Scale)> {
    let mut index = 0;
    let scale = |(axis, spatial): (usize, bool)| {
        let name = axes.as_str()[axis..=axis].to_lowercase();
        if !spatial {
            return (name, Scale::default());
        }
        index += 1;
        let step = header.spacing.as_ref().and_then(|spacing| spacing.get(index - 1).copied());
        let start = header.placement.as_ref().map(|placement| placement.origin[coordinate(axes, axis)]);
        (name, Scale { step, start, unit: header.unit.clone() })
    };
    axes.spatial().enumerate().map(scale).collect()
}

/// A unit as UDUNITS spells it, which OME-Zarr demands and NeXus recommends.
pub(in crate::formats) fn unit_name(unit: &str) -> Option<&'static str> {
    let names = ["meter", "inch", "centimeter", "millimeter", "micrometer", "nanometer", "angstrom", "picometer"];
    let symbol = units::symbol(unit)?;
    names.into_iter().find(|name| units::symbol(name) == Some(symbol))
}
