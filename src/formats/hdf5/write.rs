//! One contiguous dataset, at `/data` or in a NeXus entry, which is then written in place.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    path::Path,
};

use serde_json::{Map, Value, json};

use super::object::Structure;
use crate::{
    DType,
    error::{Error, Result},
    formats::{
        Header,
        chunked::geometry::{self, Scale},
        disk, units,
    },
    volume::{Axes, RawVolume},
};

/// Room for the structure, which takes under half of it.
const STRUCTURE_BYTES: u64 = 16 << 10;
/// A longer string cannot be a unit, and is left out.
const MAX_UNIT_BYTES: usize = 128;

pub(in crate::formats) fn create(path: &Path, name: &Path, header: &Header, nexus: bool) -> Result<RawVolume<File>> {
    let header = &Header { unit: header.unit.clone().filter(|unit| unit.len() <= MAX_UNIT_BYTES), ..header.clone() };
    let scales = geometry::scales(header, &Axes::resolve(header.axes.as_ref(), &header.shape)?);
    let mut attributes = geometry::attributes(header);
    attributes.insert("DIMENSION_LABELS".into(), scales.iter().map(|(name, _)| name.as_str()).collect());
    attributes.extend(microns(&scales).map(|sizes| ("element_size_um".into(), json!(sizes))));

    let mut structure = Structure::new(4 * MAX_UNIT_BYTES);
    let data = structure.dataset(&header.shape, header.dtype, STRUCTURE_BYTES, &attributes);
    let (mut members, voxels_end) = (vec![("data", data)], STRUCTURE_BYTES + header.bytes()?);
    // NeXus gives the coordinate of each sample along an axis. They follow the voxels.
    let (mut end, mut rulers) = (voxels_end, Vec::new());
    if nexus {
        let mut plot = map(json!({"NX_class": "NXdata", "signal": "data"}));
        let mut names = vec!["."; scales.len()];
        for (axis, (name, scale)) in scales.iter().enumerate() {
            let (Some(step), side) = (scale.step, header.shape[axis]) else { continue };
            let units =
                scale.unit.iter().map(|unit| ("units".into(), geometry::unit_name(unit).unwrap_or(unit).into()));
            members.push((name, structure.dataset(&[side], DType::F64, end, &units.collect())));
            plot.insert(format!("{name}_indices"), axis.into());
            rulers.push((side, scale.start.unwrap_or(0.0), step));
            (names[axis], end) = (name, end + 8 * side as u64);
        }
        plot.insert("axes".into(), json!(names));
        let plot = structure.group(&members, &plot);
        let entry = structure.group(&[("data", plot)], &map(json!({"NX_class": "NXentry", "default": "data"})));
        members = vec![("entry", entry)];
    }
    let root = if nexus { map(json!({"NX_class": "NXroot", "default": "entry"})) } else { Map::new() };
    let root = structure.group(&members, &root);

    let lay_out = || -> io::Result<File> {
        let file = disk::open_kept(path)?;
        file.set_len(end)?;
        let mut writer = BufWriter::new(file);
        writer.write_all(&structure.finish(root, end))?;
        writer.seek(SeekFrom::Start(voxels_end))?;
        for (side, start, step) in rulers {
            (0..side).try_for_each(|index| writer.write_all(&(start + index as f64 * step).to_ne_bytes()))?;
        }
        Ok(writer.into_inner()?)
    };
    let file = lay_out().map_err(|cause| Error::file("write", name, cause))?;
    Ok(RawVolume::new(file, name.display(), &header.shape, header.dtype, STRUCTURE_BYTES, false))
}

/// The spacing as Fiji and ilastik look for it: along z, y and x.
fn microns(scales: &[(String, Scale)]) -> Option<[f64; 3]> {
    let along = |wanted: &str| {
        let (_, scale) = scales.iter().find(|(name, _)| name == wanted)?;
        units::convert(scale.step?, scale.unit.as_deref()?, "µm")
    };
    Some([along("z").unwrap_or(1.0), along("y")?, along("x")?])
}

fn map(object: Value) -> Map<String, Value> {
    object.as_object().cloned().unwrap_or_default()
}
