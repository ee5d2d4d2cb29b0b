//! NRRD. Its lists have an entry for each axis, fastest first.

use std::path::Path;

use super::{
    Layout,
    body::{Body, Codec},
    layout::code_for,
    text::{Fields, Lines, invalid, join},
};
use crate::{
    DType,
    error::{Result, advise, ensure, err},
    formats::{
        Format, Header, Input, Placement, ReadOptions,
        convert::{BIG_ENDIAN, Scale},
        geometry::Grid,
        units,
        vector::{UPRIGHT, Vector, alike, flip_xy, length, times, unit, vector},
    },
};

/// The first spelling is the one that is written.
const TYPES: [(&[&str], DType); 10] = [
    (&["int8", "signed char", "char"], DType::I8),
    (&["uint8", "uchar", "unsigned char"], DType::U8),
    (&["int16", "short", "short int", "signed short", "signed short int"], DType::I16),
    (&["uint16", "ushort", "unsigned short", "unsigned short int"], DType::U16),
    (&["int32", "int", "signed int"], DType::I32),
    (&["uint32", "uint", "unsigned int"], DType::U32),
    (&["int64", "longlong", "long long", "long long int", "signed long long", "signed long long int"], DType::I64),
    (&["uint64", "ulonglong", "unsigned long long", "unsigned long long int"], DType::U64),
    (&["float", "float32"], DType::F32),
    (&["double", "float64"], DType::F64),
];

pub(crate) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let (mut lines, mut fields) = (Lines::open(path)?, Fields::default());
    while let Some(line) = lines.next()?.filter(|line| !line.is_empty()) {
        // `key:=value` is a note of the writer's own.
        if let Some((key, value)) = line.split_once(':').filter(|pair| !pair.1.starts_with('=')) {
            fields.insert(key, value);
        }
        if fields.get("data file").is_some_and(|name| name.split_whitespace().next() == Some("LIST")) {
            break;
        }
    }
    let name = fields.need("type")?.to_lowercase();
    let dtype = TYPES.iter().find(|known| known.0.contains(&name.trim_end_matches("_t"))).map(|known| known.1);
    let dtype = dtype.ok_or_else(|| err!(InvalidData, "its type `{name:.40}` is not supported; save it as numbers"))?;
    let header = describe(&fields, dtype)?;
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

/// Entries such as `(1, 0, 0)`, and `none`.
fn vectors(fields: &Fields, key: &str, count: usize) -> Result<Option<Vec<Option<Vec<f64>>>>> {
    let Some(value) = fields.get(key) else { return Ok(None) };
    let marked = value.to_lowercase().replace("none", "()");
    let parse = |entry: &str| match entry.trim().strip_prefix('(')? {
        "" => Some(None),
        parts => parts.split(',').map(|part| part.trim().parse().ok()).collect::<Option<Vec<f64>>>().map(Some),
    };
    let entries = marked.split_terminator(')').map(parse).collect::<Option<Vec<_>>>();
    entries.filter(|entries| entries.len() == count).map(Some).ok_or_else(|| invalid(key, value))
}

fn quoted<'a>(fields: &'a Fields, key: &str) -> Vec<&'a str> {
    fields.get(key).unwrap_or_default().split('"').skip(1).step_by(2).collect()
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
    let to_ours = |parts: &[f64]| -> Vector {
        let [x, y, z] = vector(parts);
        match space.trim_end_matches("-time") {
            "right-anterior-superior" | "ras" | "rast" => flip_xy([x, y, z]),
            "left-anterior-superior" | "las" | "last" => [x, 0.0 - y, z],
            _ => [x, y, z],
        }
    };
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

pub(crate) fn layout(header: &Header, data_file: Option<&str>) -> Result<Layout> {
    let (mut grid, (names, dtype)) = (Grid::new(header)?, code_for(&TYPES, header.dtype)?);
    // ITK refuses an image whose space has more dimensions than it has.
    let lost = Vec::from_iter(grid.flatten(grid.rank).then_some("place of a flat image in space"));
    let axes: Vec<(char, usize)> = grid.axes.as_str().chars().rev().zip(header.shape.iter().rev().copied()).collect();
    let for_each =
        |entry: &mut dyn FnMut(char, usize) -> String| join(axes.iter().map(|axis| entry(axis.0, axis.1)), " ");
    let show = |vector: Vector| format!("({})", join(&vector[..grid.rank], ","));

    let mut text = format!("NRRD0004\ntype: {}\ndimension: {}\n", names[0], axes.len());
    text += &format!("sizes: {}\n", for_each(&mut |_, side| side.to_string()));
    let mut kind = |letter, side| match (letter, side) {
        // ITK takes the kind `time` for a direction in space.
        ('T', _) => "list".into(),
        ('C' | 'S', 3) if dtype == DType::U8 => "RGB-color".into(),
        ('C' | 'S', _) => "vector".into(),
        _ => "domain".into(),
    };
    text += &format!("kinds: {}\n", for_each(&mut kind));
    text += &format!("labels: {}\n", for_each(&mut |letter, _| format!("\"{}\"", letter.to_ascii_lowercase())));
    if grid.rank > 0 && (grid.placed || header.spacing.is_some()) {
        text += &match grid.rank {
            3 if grid.placed => "space: left-posterior-superior\n".into(),
            rank => format!("space dimension: {rank}\n"),
        };
        let mut steps = grid.directions.iter().zip(grid.spacing).map(|(&along, size)| show(times(along, size)));
        let mut step = |letter, _| "XYZ".contains(letter).then(|| steps.next()).flatten().unwrap_or("none".into());
        text += &format!("space directions: {}\n", for_each(&mut step));
        text.extend(grid.placed.then(|| format!("space origin: {}\n", show(grid.origin))));
        if let Some(unit) = &header.unit {
            text += &format!("space units:{}\n", format!(" \"{}\"", units::plain(unit)).repeat(grid.rank));
        }
    }
    if let Some(seconds) = header.extras.frame_seconds.filter(|_| grid.frames > 1) {
        let mut step = |letter, _| if letter == 'T' { seconds.to_string() } else { "nan".into() };
        text += &format!("spacings: {}\n", for_each(&mut step));
    }
    text += &format!("endian: {}\nencoding: raw\n", if BIG_ENDIAN { "big" } else { "little" });
    text += &data_file.map_or("\n".into(), |name| format!("data file: {name}\n"));
    Ok(Layout { dtype, lost, ..Layout::plain(header, text.into()) })
}
