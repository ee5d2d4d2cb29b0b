//! NRRD. Its lists have an entry for each axis, fastest first.

mod fields;
mod kept;
mod write;

use std::path::Path;

use self::fields::{TYPES, quoted, to_lps, vectors};
use super::{
    body::{Body, Codec},
    text::{Fields, Lines, invalid},
};
use crate::{
    DType,
    error::{Result, advise, ensure, err},
    formats::{
        Format, Header, Input, Placement, ReadOptions,
        convert::Scale,
        units,
        vector::{UPRIGHT, Vector, alike, length, unit},
    },
};

pub(crate) use write::layout;

pub(crate) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let (mut lines, mut fields, mut notes) = (Lines::open(path)?, Fields::default(), Vec::new());
    while let Some(line) = lines.next()?.filter(|line| !line.is_empty()) {
        // `key:=value` is a note of the writer's own.
        if let Some((key, value)) = line.split_once(":=").filter(|pair| !pair.0.contains(": ")) {
            notes.extend((!key.starts_with('#')).then(|| (key.into(), value.into())));
        } else if let Some((key, value)) = line.split_once(':') {
            fields.insert(key, value);
        }
        if fields.get("data file").is_some_and(|name| name.split_whitespace().next() == Some("LIST")) {
            break;
        }
    }
    let name = fields.need("type")?.to_lowercase();
    let dtype = TYPES.iter().find(|known| known.0.contains(&name.trim_end_matches("_t"))).map(|known| known.1);
    let dtype = dtype.ok_or_else(|| err!(InvalidData, "its type `{name:.40}` is not supported; save it as numbers"))?;
    let mut header = describe(&fields, dtype)?;
    kept::gather(&mut header, &fields, notes);
    let codec = match fields.need("encoding")?.to_lowercase().as_str() {
        "raw" => Codec::None,
        "gzip" | "gz" => Codec::Deflate,
        "bzip2" | "bz2" => Codec::Bzip2,
        "ascii" | "text" | "txt" => Codec::Text(dtype),
        other => return Err(err!(InvalidData, "its encoding `{other:.40}` is not supported; save it as raw or gzip")),
    };
    let ordered = dtype.bytes() > 1 && codec != Codec::Text(dtype);
    let big_endian = match if ordered { fields.need("endian")? } else { "little" }.to_lowercase().as_str() {
        "little" => false,
        "big" => true,
        other => return Err(invalid("endian", other)),
    };

    let line_skip = fields.number::<u64>("line skip")?.unwrap_or(0);
    let after_lines = |lines: &mut Lines| {
        for _ in 0..line_skip {
            ensure!(lines.next()?.is_some(), InvalidData, "it is truncated: it has not {line_skip} lines to skip");
        }
        Ok(lines.position())
    };
    let mut files: Vec<_> = match fields.get("data file") {
        None => vec![(path.into(), after_lines(&mut lines)?)],
        Some(field) => {
            let files = lines.data_files(path, field)?.into_iter();
            files.map(|file| Ok((file.clone(), after_lines(&mut Lines::open(&file)?)?))).collect::<Result<_>>()?
        }
    };
    let mut skip = u64::try_from(fields.number::<i64>("byte skip")?.unwrap_or(0)).ok();
    if codec == Codec::Text(dtype) {
        files.iter_mut().for_each(|file| file.1 += skip.unwrap_or(0));
        skip = Some(0);
    }
    Body { files, codec, skip, big_endian, scale: Scale::NONE, if_longer: None }.open(
        path,
        header,
        Format::Nrrd,
        options,
    )
}

/// A letter for each axis. `placed` says which have a direction or a spacing, if any do.
fn letters(fields: &Fields, sides: &[usize], placed: Option<Vec<bool>>) -> Vec<char> {
    let labels = quoted(fields, "labels").concat().to_uppercase();
    if labels.len() == sides.len() && labels.parse::<crate::volume::Axes>().is_ok() {
        return labels.chars().collect();
    }
    let kinds = fields.get("kinds").unwrap_or_default().to_lowercase();
    let kinds: Vec<&str> = kinds.split_whitespace().collect();
    let colour = kinds.is_empty() && placed.is_none() && matches!(sides, [3, x, y] | [3, x, y, _] if *x.min(y) > 4);
    if colour {
        advise!(Info, [axes], "taking the fastest axis, of length 3, as colour");
    }
    let mut spatial = "XYZT".chars();
    let letter = |axis: usize| match (kinds.get(axis).copied(), placed.as_ref().is_none_or(|placed| placed[axis])) {
        _ if colour && axis == 0 => 'C',
        (Some("time"), _) => 'T',
        (Some("domain" | "space"), _) | (None | Some("???" | "none"), true) => spatial.next().unwrap_or('?'),
        (None | Some("???" | "none" | "list"), _) if axis > 0 => 'T',
        _ => 'C',
    };
    (0..sides.len()).map(letter).collect()
}

fn describe(fields: &Fields, dtype: DType) -> Result<Header> {
    let sides = fields.sides("dimension", "sizes")?;
    let steps = vectors(fields, "space directions", sides.len())?;
    let spacings = fields.numbers::<f64>("spacings", sides.len())?;
    let placed: Option<Vec<bool>> = match (&steps, &spacings) {
        (Some(steps), _) => Some(steps.iter().map(Option::is_some).collect()),
        (_, spacings) => spacings.as_ref().map(|sizes| sizes.iter().map(|size| !size.is_nan()).collect()),
    };
    let letters = letters(fields, &sides, placed.filter(|placed| placed.iter().filter(|&&is| is).count() > 1));
    let mut header = Header::labelled(letters.iter().copied().zip(sides).rev(), dtype);
    if header.axes.is_none() {
        return Ok(header);
    }
    let spatial: Vec<usize> = (0..letters.len()).filter(|&axis| "XYZ".contains(letters[axis])).collect();
    let axis_units = quoted(fields, "units");
    header.extras.frame_seconds = letters.iter().position(|&letter| letter == 'T').and_then(|axis| {
        let in_space = || steps.as_ref()?[axis].as_ref()?.get(3).copied();
        let step = in_space().or_else(|| Some(spacings.as_ref()?[axis]))?;
        Some(if axis_units.get(axis).is_some_and(|unit| unit.starts_with("ms")) { step / 1000.0 } else { step })
    });

    let Some(steps) = steps else {
        let unit_of = |axis: usize| axis_units.get(axis).copied().unwrap_or_default();
        let unit = spatial.first().map_or("", |&axis| unit_of(axis));
        let size = |sizes: &[f64], axis: usize| units::convert(sizes[axis], unit_of(axis), unit).unwrap_or(sizes[axis]);
        header.spacing = spacings.map(|sizes| spatial.iter().rev().map(|&axis| size(&sizes, axis)).collect());
        header.unit = Some(unit.into());
        return Ok(header);
    };
    let space = fields.get("space").unwrap_or_default().to_lowercase();
    let to_ours = |parts: &[f64]| to_lps(&space, parts);
    let steps: Vec<Vector> = spatial.iter().map(|&axis| to_ours(steps[axis].as_deref().unwrap_or_default())).collect();
    header.spacing = Some(steps.iter().rev().map(|&step| length(step)).collect());
    header.unit = quoted(fields, "space units").first().map(|&unit| unit.into());
    let origin = vectors(fields, "space origin", 1)?.and_then(|mut entries| entries.pop()?);
    let upright = alike(&steps.iter().map(|&step| unit(step)).collect::<Vec<_>>(), &UPRIGHT);
    if origin.is_some() || !space.is_empty() || !upright {
        header.placement = Some(Placement::along(to_ours(&origin.unwrap_or_default()), &steps));
    }
    Ok(header)
}
