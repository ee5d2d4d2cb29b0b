//! Opens one dataset, by whichever conventions its attributes and its neighbours follow.

use serde_json::Value;

use super::{chosen::Chosen, cil, coordinates, dataset, emd, kept, minc, nexus, nxtomo, signs};
use crate::{
    error::{Result, ensure},
    formats::{
        Format, Header, Input, Provenance, ReadOptions,
        chunked::{
            geometry,
            packed::{self, Packed},
        },
    },
};

/// `is_named` says whether the user named this very dataset.
pub(super) fn open(chosen: &Chosen<'_>, is_named: bool, options: &ReadOptions) -> Result<Input> {
    let Chosen { node, attributes, .. } = chosen;
    let is_single = node.shape().is_some_and(|shape| shape.is_empty());
    ensure!(!is_single, InvalidData, "{}: it holds one number, not an array", chosen.path);
    let mut input = dataset::open(node, options, 0).map_err(|error| error.about(chosen.path))?;
    input.companions.push(node.path.to_path_buf());
    if minc::is_image(chosen) {
        return minc::describe(input, chosen);
    }

    let plot = nexus::Plot::around(chosen);
    input.format = if plot.is_some() { Format::Nexus } else { Format::Hdf5 };
    let header = &mut input.header;
    geometry::read_axes(header, attributes);
    plot.iter().for_each(|plot| geometry::label(header, &plot.axes));
    // The HDF Group's own convention for pictures.
    match attributes["INTERLACE_MODE"].as_str() {
        Some("INTERLACE_PIXEL") => geometry::label(header, &["yxc".into()]),
        Some("INTERLACE_PLANE") => geometry::label(header, &["cyx".into()]),
        _ => {}
    }
    // Each of these fills in only what those before it left open. The attributes' spacing comes first, unless it must
    // wait for the axes.
    let is_labelled = header.axes.is_some();
    if is_labelled {
        geometry::read_scales(header, attributes);
    }
    cil::describe(header, attributes);
    emd::describe_velox(header, chosen);
    let mut used = emd::describe_berkeley(header, chosen);
    used.extend(describe_by_dimension_scales(header, chosen));
    if !is_labelled {
        geometry::read_scales(header, attributes);
    }
    plot.iter().for_each(|plot| plot.measure(header));
    used.extend(plot.iter().flat_map(|plot| &plot.axes).map(|name| chosen.beside(name)));
    header.extras.provenance = attributes[Provenance::KEY].as_str().and_then(Provenance::from_line);

    let by_cil = cil::packing(attributes);
    let packed = Packed::from_attributes(header.dtype, attributes, by_cil.or(nexus::packing(chosen)), &Value::Null)?;
    let mut applied = Vec::from_iter(packed::KEYS.into_iter().filter(|_| packed.changes_values()));
    applied.extend(cil::PACKING_KEYS.into_iter().filter(|_| by_cil.is_some()));
    let holds_projections = attributes["data_type"] == "AcquisitionData" || nxtomo::has_keys(chosen);
    if !holds_projections {
        signs::warn(header, chosen);
    }
    let mut input = nxtomo::projections(packed.unpack(input), chosen, is_named);
    kept::gather(&mut input.header, input.format, chosen, &applied, &used);
    Ok(input)
}

/// Returns the paths of the scales that lie beside the dataset.
fn describe_by_dimension_scales(header: &mut Header, chosen: &Chosen<'_>) -> Vec<String> {
    let scales = coordinates::dimension_scales(&chosen.node);
    if scales.len() != header.shape.len() {
        return Vec::new();
    }
    let names: Vec<Option<String>> = scales.iter().map(|scale| chosen.group.name_of(scale.as_ref()?)).collect();
    let axis = |(scale, name): (&Option<_>, &Option<String>)| {
        scale.as_ref().map(|scale| coordinates::of_dimension(scale, name.as_deref())).unwrap_or_default()
    };
    coordinates::describe(header, scales.iter().zip(&names).map(axis).collect());
    names.iter().flatten().map(|name| chosen.beside(name)).collect()
}
