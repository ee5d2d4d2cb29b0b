//! Zarr 2 and 3 in a folder, and OME-Zarr on top of them.

mod array;
mod node;
mod ome;
mod store;
pub(crate) mod write;

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use self::node::{METADATA, Node};
use super::{
    Format, Input, ReadOptions,
    chunked::{self, Candidate, choose, geometry},
};
use crate::error::{Result, ensure, err};

pub(super) use write::{check, could_have_written, encode};

const MAX_DEPTH: usize = 16;

/// Whether this is a store, by its contents or its name, or the metadata of one.
pub(super) fn recognises(path: &Path) -> bool {
    let named = path.is_dir() && super::format::suffix(path) == "zarr";
    named || METADATA.iter().any(|name| path.ends_with(name) || path.join(name).is_file())
}

pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let whole = std::path::absolute(path)?;
    let root = whole.parent().filter(|_| path.is_file()).unwrap_or(&whole);
    let start = options.dataset.as_deref().unwrap_or_default().trim_matches('/');
    let mut candidates = Vec::new();
    let found = collect(root, start, 0, &mut HashSet::new(), &mut candidates)?;
    ensure!(
        found || collect(root, "", 0, &mut HashSet::new(), &mut candidates)?,
        InvalidData,
        "it has no zarr.json, .zarray or .zgroup, so it is unfinished or not a Zarr store"
    );
    let chosen = choose(candidates, (!found).then_some(start))?;
    let folder = root.join(&chosen);
    let node = Node::at(&folder)?.filter(Node::is_array).ok_or_else(|| err!(InvalidData, "`{chosen}` is missing"))?;

    let array::Array { mut header, chunking, keys, shards } = array::parse(&node.metadata)?;
    let format = if ome::describe(&mut header, &folder) { Format::OmeZarr } else { Format::Zarr };
    geometry::label(&mut header, &geometry::names(&node.metadata["dimension_names"]).unwrap_or_default());
    geometry::read_axes(&mut header, &node.attributes);
    geometry::read_scales(&mut header, &node.attributes);
    let store = store::Folder::new(folder.clone(), keys, shards, &chunking.chunk);
    let (access, source) = chunked::reader(path.display(), &header, chunking, store, options)?;
    Ok(Input { header, format, access, source, companions: vec![folder] })
}

/// Lists the arrays at and under `path`, with a pyramid as its finest level. Returns whether there
/// is a node at `path`.
fn collect(
    root: &Path,
    path: &str,
    depth: usize,
    seen: &mut HashSet<PathBuf>,
    candidates: &mut Vec<Candidate>,
) -> Result<bool> {
    let folder = root.join(path);
    let Some(node) = Node::at(&folder)? else { return Ok(false) };
    let child = |name: &str| if path.is_empty() { name.into() } else { format!("{path}/{name}") };
    let shape = |node: &Node| serde_json::from_value(node.metadata["shape"].clone()).ok();
    if node.is_array() {
        candidates.push(Candidate { path: path.into(), shape: shape(&node) });
    } else if let Some(level) = ome::finest_level(&node.attributes) {
        candidates
            .push(Candidate { path: child(level), shape: Node::at(&folder.join(level))?.as_ref().and_then(shape) });
    } else if depth < MAX_DEPTH && seen.insert(folder.canonicalize()?) {
        let mut names: Vec<String> =
            fs::read_dir(&folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort();
        for path in names.iter().map(|name| child(name)) {
            if collect(root, &path, depth + 1, seen, candidates).is_err() {
                candidates.push(Candidate { path, shape: None });
            }
        }
    }
    Ok(true)
}
