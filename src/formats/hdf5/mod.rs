//! HDF5 and NeXus. `hdf5-reader` parses the file's structure, and the samples are read here, so that
//! they stay within a budget.

mod attributes;
mod bigdataviewer;
mod bits;
mod btree;
mod chosen;
mod cil;
mod conventions;
mod coordinates;
mod dataset;
mod emd;
mod gather;
mod imaris;
mod index;
mod kept;
mod messages;
mod minc;
mod nexus;
mod node;
mod numbers;
mod nxtomo;
mod object;
mod signs;
mod spim_data;
mod virtual_dataset;
mod write;

use std::{
    collections::{HashSet, VecDeque},
    fs::File,
    path::Path,
};

use hdf5_reader::superblock::HDF5_MAGIC;
use serde_json::Value;

use self::{
    chosen::Chosen,
    node::{MAX_OBJECTS, Node, join},
};
use super::{
    Input, ReadOptions,
    chunked::{Candidate, choose},
    flat::find_beside,
};
use crate::{
    error::{Result, advise, ensure},
    volume::Storage,
};

pub(super) use write::{create, losses};

/// Whether it is HDF5, or the XML that BigDataViewer keeps beside such a file.
pub(super) fn recognises(path: &Path) -> bool {
    has_signature(path) || spim_data::described_by(path).is_some()
}

/// The signature comes first, or after a user block of 512 bytes times a power of two.
fn has_signature(path: &Path) -> bool {
    let Some(mut file) = path.is_file().then(|| File::open(path).ok()).flatten() else { return false };
    let read = |at| {
        let mut magic = [0; 8];
        file.read_at(at, &mut magic).ok().map(|()| magic)
    };
    [0].into_iter().chain((9..30).map(|power| 1 << power)).map_while(read).any(|magic| magic == HDF5_MAGIC)
}

pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let start = options.dataset.as_deref().unwrap_or_default().trim_matches('/');
    let described = spim_data::described_by(path).map(|name| find_beside(path, &name)).transpose()?;
    let root = Node::root(described.as_deref().unwrap_or(path))?;
    let mut input = open_at(&root, start, described.is_some().then_some(path), options)?;
    input.companions.extend(described);
    input.companions.retain(|file| file != path);
    input.companions.sort();
    input.companions.dedup();
    Ok(input)
}

/// `xml` is BigDataViewer's, if that is what the user named.
fn open_at(root: &Node, start: &str, xml: Option<&Path>, options: &ReadOptions) -> Result<Input> {
    // These two spread one volume over many datasets.
    if let Some(input) = imaris::open(root, start, options)? {
        return Ok(input);
    }
    if let Some(input) = bigdataviewer::open(root, start, xml, options)? {
        return Ok(input);
    }
    let path = match root.find(start).map_err(|error| error.about(start))? {
        Some(node) if node.array().is_some() => start.into(),
        Some(group) => pick(root, start, group)?,
        None => choose(survey("", root.clone())?.0, Some(start))?,
    };
    conventions::open(&Chosen::new(root, &path)?, path == start, options)
}

/// The path of the dataset that is meant, under the group at `start`.
fn pick(root: &Node, start: &str, group: Node) -> Result<String> {
    if let Some(image) = minc::pick(root, start).or(emd::pick_velox(root, start)?) {
        return Ok(image);
    }
    if let Some(signal) = nexus::default_signal(root, start) {
        advise!(Info, [dataset], "using {signal}, the file's default");
        return Ok(signal);
    }
    let (arrays, signals) = survey(start, group)?;
    if let [only] = &signals[..] {
        advise!(Info, [dataset], "using {only}, the file's NeXus signal");
        return Ok(only.clone());
    }
    choose(arrays, None)
}

/// The arrays of numbers under a group, and the paths of the NeXus signals among them.
fn survey(start: &str, group: Node) -> Result<(Vec<Candidate>, Vec<String>)> {
    // Each object counts once, however many links lead to it.
    let (mut arrays, mut signals) = (Vec::new(), Vec::new());
    let (mut seen, mut marked) = (HashSet::from([(group.path.clone(), group.address)]), HashSet::new());
    let (mut groups, mut count) = (VecDeque::from([(start.to_owned(), group)]), 0);
    while let Some((parent, group)) = groups.pop_front() {
        let (attributes, links) = (group.attributes(), group.links()?);
        count += links.len();
        ensure!(count <= MAX_OBJECTS, InvalidData, [dataset], "it has too many objects to look through; name one");
        for (name, target) in links {
            let path = join(&parent, &name);
            let Ok(found) = group.follow(&target, &mut 0) else {
                let is_signal = nexus::is_signal(&attributes, &name, || Value::Null);
                signals.extend(is_signal.then(|| path.clone()));
                arrays.push(Candidate { path, shape: None });
                continue;
            };
            let Some(node) = found else { continue };
            let identity = (node.path.clone(), node.address);
            let is_new = seen.insert(identity.clone());
            match node.array() {
                None => groups.extend(is_new.then_some((path, node))),
                Some((space, datatype)) if space.rank > 0 && numbers::number(datatype).is_some() => {
                    // A plot of a counter or a motor is not chosen over an image.
                    let is_signal = space.rank > 1 && nexus::is_signal(&attributes, &name, || node.attributes());
                    signals.extend((is_signal && marked.insert(identity)).then(|| path.clone()));
                    arrays.extend(is_new.then(|| Candidate { path, shape: node.shape() }));
                }
                Some(_) => {}
            }
        }
    }
    Ok((arrays, signals))
}
