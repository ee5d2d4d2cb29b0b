//! HDF5 and NeXus. `hdf5-reader` parses the file's structure, and the samples are read here, so that
//! they stay within a budget.

mod btree;
mod dataset;
mod index;
mod messages;
mod nexus;
mod node;
mod numbers;
mod object;
mod virtual_dataset;
mod write;

use std::{
    collections::{HashSet, VecDeque},
    fs::File,
    path::Path,
};

use hdf5_reader::superblock::HDF5_MAGIC;
use serde_json::Value;

use self::node::{Node, join};
use super::{
    Format, Input, ReadOptions,
    chunked::{Candidate, choose, geometry},
};
use crate::{
    error::{Result, advise, ensure, err},
    volume::Storage,
};

pub(super) use write::create;

/// Every object that is looked at stays in the library's cache.
const MAX_OBJECTS: usize = 50_000;

/// The signature comes first, or after a user block of 512 bytes times a power of two.
pub(super) fn recognises(path: &Path) -> bool {
    let Some(mut file) = path.is_file().then(|| File::open(path).ok()).flatten() else { return false };
    let read = |at| {
        let mut magic = [0; 8];
        file.read_at(at, &mut magic).ok().map(|()| magic)
    };
    [0].into_iter().chain((9..30).map(|power| 1 << power)).map_while(read).any(|magic| magic == HDF5_MAGIC)
}

pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let root = Node::root(path)?;
    let find = |path: &str| root.find(path).map_err(|error| error.about(path));
    let start = options.dataset.as_deref().unwrap_or_default().trim_matches('/');
    let chosen = match find(start)? {
        Some(node) if node.array().is_some() => start.into(),
        Some(group) => pick(&root, start, group)?,
        None => choose(survey("", root.clone())?.0, Some(start))?,
    };
    let node = find(&chosen)?.ok_or_else(|| err!(InvalidData, [dataset], "its signal `{chosen}` is missing"))?;
    let Input { mut header, access, source, mut companions, .. } =
        dataset::open(&node, options, 0).map_err(|error| error.about(&chosen))?;
    companions.push(node.path.to_path_buf());
    companions.retain(|file| file != path);
    companions.sort();
    companions.dedup();
    let attributes = node.attributes();
    let plot = nexus::Plot::around(&root, &chosen, &attributes);
    geometry::read_axes(&mut header, &attributes);
    plot.iter().for_each(|plot| geometry::label(&mut header, &plot.axes));
    geometry::read_scales(&mut header, &attributes);
    plot.iter().for_each(|plot| plot.measure(&mut header));
    Ok(Input { header, format: if plot.is_some() { Format::Nexus } else { Format::Hdf5 }, access, source, companions })
}

/// The path of the dataset that is meant, under the group at `start`.
fn pick(root: &Node, start: &str, group: Node) -> Result<String> {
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
