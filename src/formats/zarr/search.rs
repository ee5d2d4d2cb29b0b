//! Finds the array that is meant, in a store that may hold many.

use std::{collections::HashSet, path::PathBuf};

use super::{node::Node, ome};
use crate::{
    error::{Result, ensure},
    formats::{
        chunked::{Candidate, choose},
        location::Location,
    },
};

const MAX_DEPTH: usize = 16;
/// Each costs a few round trips, and a plate has thousands.
const MAX_REMOTE_NODES: usize = 200;

struct Search<'a> {
    root: &'a Location,
    /// Links may form a loop.
    seen: HashSet<PathBuf>,
    visited: usize,
    candidates: Vec<Candidate>,
}

/// The path of the array within the store.
pub(super) fn find_array(root: &Location, dataset: Option<&str>) -> Result<String> {
    let start = dataset.unwrap_or_default().trim_matches('/');
    let mut search = Search { root, seen: HashSet::new(), visited: 0, candidates: Vec::new() };
    let found = search.collect(start, 0)?;
    ensure!(
        found || (!start.is_empty() && search.collect("", 0)?),
        InvalidData,
        "it has no zarr.json, .zarray or .zgroup, so it is unfinished or not a Zarr store"
    );
    choose(search.candidates, (!found).then_some(start))
}

impl Search<'_> {
    /// Lists the arrays at and under `path`, with a pyramid as its finest level. Returns whether there
    /// is a node at `path`.
    fn collect(&mut self, path: &str, depth: usize) -> Result<bool> {
        let folder = self.root.join(path);
        self.visited += 1;
        ensure!(
            !folder.is_remote() || self.visited <= MAX_REMOTE_NODES,
            InvalidData,
            [dataset],
            "it has too many groups to search on a server; name the image by its path within the store"
        );
        let node = if depth == 0 { Node::at(&folder) } else { Node::if_shared(&folder) };
        let Some(node) = node? else { return Ok(false) };
        let child = |name: &str| if path.is_empty() { name.into() } else { format!("{path}/{name}") };
        let shape = |node: &Node| serde_json::from_value(node.metadata["shape"].clone()).ok();
        if node.is_array() {
            self.candidates.push(Candidate { path: path.into(), shape: shape(&node) });
        } else if let Some(level) = ome::level_paths(&node.attributes).first() {
            let shape = Node::at(&folder.join(level))?.as_ref().and_then(shape);
            self.candidates.push(Candidate { path: child(level), shape });
        } else if depth < MAX_DEPTH && self.is_new(&folder)? {
            match folder.names()? {
                Some(names) => names.iter().try_for_each(|name| self.collect_child(child(name), depth))?,
                // A web server lists nothing, but bioformats2raw and the wells of a plate number their images.
                None => {
                    let mut count = 0;
                    while self.collect(&child(&count.to_string()), depth + 1)? {
                        count += 1;
                    }
                    ensure!(
                        count > 0,
                        InvalidData,
                        [dataset],
                        "it is a group, and a web server cannot list what that holds; name the array by its path"
                    );
                }
            }
        }
        Ok(true)
    }

    /// On a disk, one damaged array must not hide the others. A server's failure says nothing of the array.
    fn collect_child(&mut self, path: String, depth: usize) -> Result<()> {
        if self.root.is_remote() {
            let is_metadata = path.rsplit('/').next().is_some_and(|name| name.starts_with(".z") || name == "zarr.json");
            return if is_metadata { Ok(()) } else { self.collect(&path, depth + 1).map(drop) };
        }
        if self.collect(&path, depth + 1).is_err() {
            self.candidates.push(Candidate { path, shape: None });
        }
        Ok(())
    }

    fn is_new(&mut self, folder: &Location) -> Result<bool> {
        Ok(folder.is_remote() || self.seen.insert(folder.name().canonicalize()?))
    }
}
