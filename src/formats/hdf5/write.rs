//! One contiguous dataset, at `/data` or in a NeXus entry, which is then written in place.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    path::Path,
};

use serde_json::{Map, Value, json};

use super::{
    kept::Kept,
    object::{Structure, text_bytes},
};
use crate::{
    DType,
    error::{Error, Result},
    formats::{
        Header, Provenance,
        chunked::geometry::{self, Scale},
        disk, units,
    },
    volume::{Axes, RawVolume},
};

/// The samples start at a multiple of this.
const ALIGNMENT: u64 = 16 << 10;
/// A longer string cannot be a unit, and is left out.
const MAX_UNIT_BYTES: usize = 128;

pub(in crate::formats) fn losses(header: &Header) -> Vec<&'static str> {
    Vec::from_iter(Kept::new(header).has_lost.then_some("attributes that describe the input's own grid"))
}

pub(in crate::formats) fn create(path: &Path, name: &Path, header: &Header, nexus: bool) -> Result<RawVolume<File>> {
    let header = &Header { unit: header.unit.clone().filter(|unit| unit.len() <= MAX_UNIT_BYTES), ..header.clone() };
    // The structure's length does not depend on where the samples start.
    let offset = (plan(header, nexus, 0)?.structure.len() as u64).next_multiple_of(ALIGNMENT);
    let (Plan { structure, rulers, file_bytes }, voxels_end) = (plan(header, nexus, offset)?, offset + header.bytes()?);
    let lay_out = || -> io::Result<File> {
        let file = disk::open_kept(path)?;
        file.set_len(file_bytes)?;
        let mut writer = BufWriter::new(file);
        writer.write_all(&structure)?;
        writer.seek(SeekFrom::Start(voxels_end))?;
        for (side, start, step) in rulers {
            (0..side).try_for_each(|index| writer.write_all(&(start + index as f64 * step).to_ne_bytes()))?;
        }
        Ok(writer.into_inner()?)
    };
    let file = lay_out().map_err(|cause| Error::file("write", name, cause))?;
    Ok(RawVolume::new(file, name.display(), &header.shape, header.dtype, offset, false))
}

struct Plan {
    /// All that comes before the samples.
    structure: Vec<u8>,
    /// The count, the first and the step of each list of coordinates.
    rulers: Vec<(usize, f64, f64)>,
    file_bytes: u64,
}

/// For samples that start at `offset`.
fn plan(header: &Header, nexus: bool, offset: u64) -> Result<Plan> {
    let scales = geometry::scales(header, &Axes::resolve(header.axes.as_ref(), &header.shape)?);
    let Kept { of_dataset: mut attributes, of_file: mut root, .. } = Kept::new(header);
    attributes.extend(geometry::attributes(header));
    attributes.insert("DIMENSION_LABELS".into(), scales.iter().map(|(name, _)| name.as_str()).collect());
    attributes.extend(microns(&scales).map(|sizes| ("element_size_um".into(), json!(sizes))));
    attributes.extend(header.extras.provenance.iter().map(|made| (Provenance::KEY.into(), made.to_line().into())));

    let mut structure = Structure::new(3 * MAX_UNIT_BYTES + text_bytes(&attributes) + text_bytes(&root));
    let data = structure.dataset(&header.shape, header.dtype, offset, &attributes);
    let mut members = vec![("data", data)];
    // NeXus gives the coordinate of each sample along an axis. They follow the voxels.
    let (mut end, mut rulers) = (offset + header.bytes()?, Vec::new());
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
        root.extend(map(json!({"NX_class": "NXroot", "default": "entry"})));
    }
    let root = structure.group(&members, &root);
    Ok(Plan { structure: structure.finish(root, end), rulers, file_bytes: end })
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
