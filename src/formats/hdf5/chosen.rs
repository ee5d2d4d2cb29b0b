//! The dataset that is read, and what lies around it.

use serde_json::Value;

use super::node::{Node, join};
use crate::error::{Result, err};

pub(super) struct Chosen<'a> {
    pub root: &'a Node,
    pub path: &'a str,
    pub node: Node,
    pub attributes: Value,
    /// The group that the path leads through last, its path, and the dataset's name in it.
    pub group: Node,
    pub group_path: &'a str,
    pub name: &'a str,
}

impl<'a> Chosen<'a> {
    pub fn new(root: &'a Node, path: &'a str) -> Result<Self> {
        let (group_path, name) = path.rsplit_once('/').unwrap_or(("", path));
        let missing = || err!(InvalidData, [dataset], "its signal `{path}` is missing");
        let find = |path: &str| root.find(path).map_err(|error| error.about(path))?.ok_or_else(missing);
        let (node, group) = (find(path)?, find(group_path)?);
        Ok(Self { root, path, attributes: node.attributes(), node, group, group_path, name })
    }

    /// The path of another member of its group.
    pub fn beside(&self, name: &str) -> String {
        join(self.group_path, name)
    }

    /// The groups that the path leads through, each with its own path, from the nearest to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = (&'a str, Node)> {
        let (root, path) = (self.root, self.path);
        let paths = path.rmatch_indices('/').map(move |(at, _)| &path[..at]).chain([""]);
        paths.filter_map(move |path| Some((path, root.member(path)?)))
    }
}
