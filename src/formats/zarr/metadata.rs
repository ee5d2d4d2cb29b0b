//! The metadata of the stores that we write, and how such a store is told from others.

use serde_json::{Map, Value, json};

use super::{
    kept::Kept,
    layout::{COMPRESSION_LEVEL, PARTS, StoreKind, chunk_shape},
    node::{ATTRIBUTES, METADATA, Node},
    ome, omero,
    pyramid::{Level, axes_of},
};
use crate::{
    error::{Result, ensure},
    formats::{Header, Provenance, chunked::geometry, convert::BIG_ENDIAN, location::Location},
};

/// Refuses what a store cannot hold, and names what it loses.
pub(in crate::formats) fn losses(kind: StoreKind, header: &Header) -> Result<Vec<&'static str>> {
    let axes = axes_of(header)?;
    let space = axes.as_str().trim_start_matches('T').trim_start_matches('C');
    ensure!(
        kind == StoreKind::Array || (space.len() > 1 && !space.contains(['T', 'C', 'S'])),
        InvalidArgument,
        "OME-Zarr holds time, channels, and two or three axes of space, and these axes are {axes}; \
         end the name in .zarr without .ome"
    );
    Ok(Vec::from_iter(Kept::of(header).1.then_some("attributes that describe the input's own grid")))
}

/// An array's metadata, without its attributes.
pub(super) fn of_array(kind: StoreKind, header: &Header) -> Result<Value> {
    let (dtype, chunk) = (header.dtype, chunk_shape(header)?);
    Ok(match kind {
        StoreKind::Ome04 => {
            let order = if dtype.bytes() == 1 { '|' } else { ['<', '>'][usize::from(BIG_ENDIAN)] };
            json!({
                "zarr_format": 2,
                "shape": header.shape,
                "chunks": chunk,
                "dtype": format!("{order}{}{}", dtype.family(), dtype.bytes()),
                "compressor": {"id": "zlib", "level": COMPRESSION_LEVEL},
                "fill_value": 0,
                "order": "C",
                "filters": null,
                "dimension_separator": "/",
            })
        }
        _ => json!({
            "zarr_format": 3,
            "node_type": "array",
            "shape": header.shape,
            "data_type": dtype.to_string(),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": kind.keys().metadata(),
            "fill_value": 0,
            "codecs": [
                {"name": "bytes", "configuration": {"endian": if BIG_ENDIAN { "big" } else { "little" }}},
                {"name": "zstd", "configuration": {"level": COMPRESSION_LEVEL, "checksum": true}},
            ],
            "dimension_names": dimension_names(header)?,
        }),
    })
}

fn dimension_names(header: &Header) -> Result<Value> {
    Ok(axes_of(header)?.as_str().to_lowercase().chars().map(String::from).collect())
}

/// Each file of a store's metadata. The last makes the store readable.
pub(super) fn files(
    kind: StoreKind,
    store: &Location,
    levels: &[Level],
    omero: Option<Value>,
) -> Result<Vec<(Location, Value)>> {
    let mut files = Vec::new();
    let mut add = |folder: Location, old_name: &str, mut metadata: Value, attributes: Map<String, Value>| {
        if kind == StoreKind::Ome04 {
            files.extend([(folder.join(ATTRIBUTES), attributes.into()), (folder.join(old_name), metadata)]);
        } else {
            metadata["attributes"] = attributes.into();
            files.push((folder.join("zarr.json"), metadata));
        }
    };
    let provenance = levels[0].header.extras.provenance.as_ref().map(|made| (Provenance::KEY.into(), made.to_json()));
    let Kept { of_array: mut of_finest, of_group, name, omero: own_omero } = Kept::of(&levels[0].header).0;
    for (index, Level { header, .. }) in levels.iter().enumerate() {
        let mut attributes = std::mem::take(&mut of_finest);
        attributes.extend(geometry::attributes(header));
        match kind {
            StoreKind::Array => attributes.extend(of_group.clone().into_iter().chain(provenance.clone())),
            // xarray's place for what version 3 calls `dimension_names`.
            StoreKind::Ome04 => attributes.extend([("_ARRAY_DIMENSIONS".into(), dimension_names(header)?)]),
            StoreKind::Ome05 => {}
        }
        add(kind.array(store, index), ".zarray", of_array(kind, header)?, attributes);
    }
    if kind != StoreKind::Array {
        let mut attributes = ome::attributes(kind, levels, omero.map(|new| omero::merged(own_omero, &new)), name)?;
        attributes.extend(of_group.into_iter().chain(provenance));
        let group = match kind {
            StoreKind::Ome04 => json!({"zarr_format": 2}),
            _ => json!({"zarr_format": 3, "node_type": "group"}),
        };
        add(store.clone(), ".zgroup", group, attributes);
    }
    Ok(files)
}

/// Whether a store that we are writing has the file that makes it readable.
pub(crate) fn is_complete(store: &Location) -> Result<bool> {
    Ok(store.join("zarr.json").size()?.is_some() || store.join(".zgroup").size()?.is_some())
}

/// Makes a store on a server unreadable, as the first step in deleting it. Each level can be opened by itself, and
/// a chunk that is gone would be read as zeros.
pub(crate) fn withdraw(store: &Location) -> Result<()> {
    let mut folders = vec![store.clone()];
    let levels = store.names()?.unwrap_or_default().into_iter().filter(|name| name.parse::<u8>().is_ok());
    folders.extend(levels.map(|name| store.join(&name)));
    folders.iter().try_for_each(|folder| METADATA.iter().try_for_each(|name| folder.join(name).delete()))
}

/// Whether a store of ours can have an entry of this name while it is being written or deleted.
pub(crate) fn could_be_unfinished(name: &str) -> bool {
    ["c", ATTRIBUTES, PARTS].contains(&name) || name.parse::<u8>().is_ok()
}

/// Whether these are the entries of a pyramid of ours, or of a store with one array that is laid out as we do it.
pub(crate) fn could_have_written(store: &Location, names: &[String]) -> Result<bool> {
    let Some(node) = Node::at(store)? else { return Ok(false) };
    let levels = ome::level_paths(&node.attributes);
    let mut own = match levels.first() {
        _ if node.is_array() => vec!["c"],
        _ if ome::is_ours(&node.attributes) => [&levels[..], &[".zgroup", ATTRIBUTES]].concat(),
        Some(&finest) => vec![finest],
        None => return Ok(false),
    };
    own.extend(["zarr.json", PARTS]);
    Ok(names.iter().all(|name| own.contains(&name.as_str())))
}
