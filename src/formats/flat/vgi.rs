//! VGStudio's .vgi, read only: a text header for the bare voxels of a .vol file.

use std::path::{Path, PathBuf};

use super::{
    body::{Body, Codec},
    text::{Fields, Lines, find_beside, invalid},
};
use crate::{
    DType,
    error::{Result, ensure, err},
    formats::{Format, Header, Input, ReadOptions, convert::Scale, input::choose},
};

/// The fields under a `[name]`, within an `{object}`. Both names are in lower case.
struct Section {
    object: String,
    name: String,
    fields: Fields,
}

fn read_sections(path: &Path) -> Result<Vec<Section>> {
    let (mut lines, mut sections, mut object) = (Lines::open(path)?, Vec::new(), String::new());
    while let Some(line) = lines.next()? {
        let between = |open, close| Some(line.strip_prefix(open)?.strip_suffix(close)?.trim().to_lowercase());
        if let Some(name) = between('{', '}') {
            object = format!("{name:.64}");
        } else if let Some(name) = between('[', ']') {
            ensure!(sections.len() < 1 << 16, InvalidData, "its header is damaged: it has no end");
            sections.push(Section { object: object.clone(), name, fields: Fields::default() });
        } else if let (Some((key, value)), Some(section)) = (line.split_once('='), sections.last_mut()) {
            section.fields.insert(key, value);
        }
    }
    Ok(sections)
}

/// `path` is the header, and `named` is what the user named: that, or its voxels.
pub(crate) fn open(path: &Path, named: &Path, options: &ReadOptions) -> Result<Input> {
    let read = || {
        let sections = read_sections(path)?;
        let is_file = |section: &&Section| section.name.strip_prefix("file").is_some_and(|n| n.parse::<u32>().is_ok());
        let files = Vec::from_iter(sections.iter().filter(is_file));
        ensure!(!files.is_empty(), InvalidData, "it has no [file1] section, so it describes no voxels");
        let volumes = Vec::from_iter(files.chunk_by(|a, b| a.object == b.object));
        let is_named = |file: &&Section| listed_file(path, &file.fields).is_ok_and(|found| is_same_name(&found, named));
        let own = volumes.iter().find(|files| files.iter().any(is_named)).map(|files| files[0].object.as_str());
        let choices = volumes.iter().map(|&files| {
            (files[0].object.clone(), format!("{:.64}", files[0].fields.get("Name").unwrap_or_default()), files)
        });
        let files = choose("volumes", choices.collect(), options.dataset.as_deref().or(own))?;

        let mut header = describe(&sections, files)?;
        set_spacing(&mut header, &sections, &files[0].object)?;
        let place = |file: &&Section| {
            // Both files may have been renamed since the header was written.
            let renamed = || find_beside(path, &path.with_extension("vol").file_name()?.to_string_lossy()).ok();
            let other = || {
                if named == path { renamed() } else { Some(named.into()) }.filter(|_| volumes.len() * files.len() == 1)
            };
            let found = listed_file(path, &file.fields).or_else(|error| other().ok_or(error))?;
            Ok((found, file.fields.number("SkipHeader")?.unwrap_or(0)))
        };
        let places = files.iter().map(place).collect::<Result<Vec<_>>>()?;
        ensure!(
            named == path || options.dataset.is_some() || places.iter().any(|place| is_same_name(&place.0, named)),
            InvalidData,
            [raw = "SHAPE:TYPE"],
            "it describes {}, and not this file; correct its `Name`, or describe the voxels",
            places[0].0.display()
        );
        let (file, start) = &places[0];
        let (length, needed) = (file.metadata()?.len(), (header.bytes()? / files.len() as u64).saturating_add(*start));
        if length > needed {
            log::warn!("{} has {length} bytes, and its .vgi describes only {needed}; check the sizes", file.display());
        }
        let order = files[0].fields.get("ByteOrder|Endian|Endianness");
        let big_endian = order.is_some_and(|order| order.to_lowercase().starts_with("big"));
        let body =
            Body { files: places, codec: Codec::None, skip: Some(0), big_endian, scale: Scale::NONE, if_longer: None };
        body.open(named, header, Format::Vgi, options)
    };
    let mut input = read().map_err(|error| if named == path { error } else { error.about(path.display()) })?;
    input.companions.extend((named != path).then(|| path.into()));
    Ok(input)
}

fn listed_file(path: &Path, fields: &Fields) -> Result<PathBuf> {
    find_beside(path, fields.need("Name")?)
}

fn is_same_name(a: &Path, b: &Path) -> bool {
    a.file_name().zip(b.file_name()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// The volume that the files make, one behind the other.
fn describe(sections: &[Section], files: &[&Section]) -> Result<Header> {
    let whole = sections.iter().find(|section| section.object == files[0].object && section.name == "representation");
    let form = |file: &Section| {
        // What a file does not say of itself is as for the whole volume.
        let with = |key| &whole.filter(|_| file.fields.get(key).is_none()).unwrap_or(file).fields;
        let format = file.fields.get("FileFormat").unwrap_or("raw");
        ensure!(
            format.eq_ignore_ascii_case("raw"),
            InvalidData,
            "its voxels are in {format:.20} files; name those files' folder, or export the volume as raw"
        );
        let size = with("Size").need("Size")?;
        let sides = with("Size").numbers::<usize>("Size", 3)?.ok_or_else(|| invalid("Size", size))?;
        let (name, bits) = (with("Datatype").need("Datatype")?, with("BitsPerElement").need("BitsPerElement")?);
        let family = match name.to_lowercase().as_str() {
            "unsigned integer" | "unsigned" => Some('u'),
            "signed integer" | "integer" | "signed" => Some('i'),
            "float" => Some('f'),
            _ => None,
        };
        let bytes = bits.parse::<u64>().ok().filter(|bits| bits % 8 == 0).map(|bits| bits / 8);
        let dtype = family.zip(bytes).and_then(|(family, bytes)| DType::from_parts(family, bytes));
        let unsupported =
            || err!(InvalidData, "{name:.40} of {bits:.9} bits is not supported; export it as grey values");
        Ok((sides, dtype.ok_or_else(unsupported)?))
    };
    let (sides, dtype) = form(files[0])?;
    for file in files {
        let is_alike = form(file)? == (sides.clone(), dtype);
        ensure!(is_alike, InvalidData, "its files differ in size or type; export the volume as one file");
    }
    let has_any = |fields: &Fields, key| {
        fields.get(key).is_some_and(|flags| flags.contains(|digit| ('1'..='9').contains(&digit)))
    };
    if whole.into_iter().chain(files.iter().copied()).any(|section| has_any(&section.fields, "Mirror")) {
        log::warn!("its `Mirror` is not applied, so the output is a mirror image of what VGStudio shows");
    }
    let end = files[0].fields.numbers::<usize>("RegionOfInterestEnd", 3).ok().flatten().unwrap_or_default();
    let ends_early = end.iter().zip(&sides).any(|(&end, side)| end < side.saturating_sub(1));
    if ends_early || has_any(&files[0].fields, "RegionOfInterestStart") {
        log::warn!("its region of interest is not applied, so all of the file is read");
    }
    Ok(Header::labelled([('Z', sides[2].saturating_mul(files.len())), ('Y', sides[1]), ('X', sides[0])], dtype))
}

/// The voxel's size belongs to the object that shows the volume in the scene.
fn set_spacing(header: &mut Header, sections: &[Section], volume: &str) -> Result<()> {
    let links = Vec::from_iter(sections.iter().filter_map(|section| Some((section, section.fields.get("volume")?))));
    let shown_by = links.iter().find(|link| link.1.eq_ignore_ascii_case(volume)).map(|link| link.0.object.as_str());
    let numbered = volume.replace("volume", "volumeprimitive");
    let sized =
        sections.iter().filter(|section| section.name == "geometry" && section.fields.get("resolution").is_some());
    let own = sized.clone().find(|section| section.object == shown_by.unwrap_or(&numbered));
    let Some(Section { fields, .. }) = own.or(sized.clone().find(|section| section.object.starts_with("volume")))
    else {
        return Ok(());
    };
    // Some scanners write the decimal comma of their locale.
    let text = fields.need("resolution")?;
    let sizes =
        text.split_whitespace().rev().map(|size| size.replace(',', ".").parse().ok()).collect::<Option<Vec<_>>>();
    header.spacing = Some(sizes.filter(|sizes| sizes.len() == 3).ok_or_else(|| invalid("resolution", text))?);
    header.unit = fields.get("unit").map(Into::into);
    if fields.numbers::<f64>("scale", 3).ok().flatten().is_some_and(|scale| scale != [1.0; 3]) {
        log::warn!("its scene stretches the volume by a `scale`, which is not applied to the voxel's size");
    }
    Ok(())
}
