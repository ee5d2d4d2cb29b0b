//! The XML that goes with a file of BigDataViewer's.

use std::{
    fs,
    path::{Path, PathBuf},
};

use roxmltree::{Document, Node};

use crate::formats::{
    disk,
    format::suffix,
    vector::{UPRIGHT, Vector, minus, times},
};

const MAX_BYTES: u64 = 16 << 20;

/// What the XML says of one setup, which is one channel from one angle, tile and illumination.
#[derive(Default)]
pub(super) struct Setup {
    /// Along x, y and z.
    pub voxel_size: Option<Vector>,
    pub unit: Option<String>,
    pub channel_name: Option<String>,
    /// Its angle, tile and illumination, which the channels of one volume share.
    pub view: Vec<(String, String)>,
    /// Where the first registration puts the steps along x, y and z, and then the origin.
    pub registration: Option<[Vector; 4]>,
}

fn child<'a, 'text>(node: Node<'a, 'text>, name: &str) -> Option<Node<'a, 'text>> {
    node.children().find(|child| child.has_tag_name(name))
}

fn text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    Some(child(node, name)?.text()?.trim()).filter(|text| !text.is_empty())
}

fn numbers<const N: usize>(text: &str) -> Option<[f64; N]> {
    text.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>()?.try_into().ok()
}

fn read(path: &Path) -> Option<String> {
    let is_likely = suffix(path) == "xml" && path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES);
    is_likely.then(|| fs::read_to_string(path).ok())?.filter(|text| text.contains("<SpimData"))
}

fn named_file(xml: &str) -> Option<String> {
    let document = Document::parse(xml).ok()?;
    text(document.descendants().find(|node| node.has_tag_name("ImageLoader"))?, "hdf5").map(Into::into)
}

/// The name of the HDF5 file that this file describes, if it is such XML.
pub(super) fn described_by(path: &Path) -> Option<String> {
    named_file(&read(path)?)
}

/// The path and the text of the XML for an HDF5 file: the one that was `named`, that of the same name, or else the
/// first beside it that names it.
pub(super) fn find(hdf5: &Path, named: Option<&Path>) -> Option<(PathBuf, String)> {
    let own = named.map_or_else(|| hdf5.with_extension("xml"), Into::into);
    read(&own).map(|xml| (own, xml)).or_else(|| {
        let (mut paths, name) = (disk::entries(disk::folder_of(hdf5)).ok()?, hdf5.file_name()?.to_str()?);
        paths.sort();
        let names_it =
            |xml: &String| named_file(xml).is_some_and(|named| named.rsplit(['/', '\\']).next() == Some(name));
        paths.into_iter().find_map(|path| read(&path).filter(names_it).map(|xml| (path, xml)))
    })
}

/// The setups with these numbers. `None` if the text is not XML.
pub(super) fn setups(xml: &str, ids: &[usize]) -> Option<Vec<Setup>> {
    let document = Document::parse(xml).ok()?;
    let all = |name: &str| Vec::from_iter(document.descendants().filter(|node| node.has_tag_name(name)));
    let (setups, channels, registrations) = (all("ViewSetup"), all("Channel"), all("ViewRegistration"));
    let setup = |id: &usize| {
        let id = id.to_string();
        let node = *setups.iter().find(|&&setup| text(setup, "id") == Some(&id))?;
        let (voxel, attributes) = (child(node, "voxelSize"), child(node, "attributes"));
        let channel = attributes.and_then(|attributes| text(attributes, "channel"));
        let named = channels.iter().find(|&&entry| channel.is_some() && text(entry, "id") == channel);
        // Writers put down the number where they have no name.
        let name = named.and_then(|&entry| text(entry, "name")).filter(|&name| Some(name) != channel);
        let view = ["angle", "tile", "illumination"].into_iter();
        Some(Setup {
            voxel_size: voxel.and_then(|voxel| numbers(text(voxel, "size")?)),
            unit: voxel.and_then(|voxel| text(voxel, "unit")).map(Into::into),
            channel_name: name.or(text(node, "name").filter(|&name| name != id)).map(Into::into),
            view: view.filter_map(|kind| Some((kind.into(), text(attributes?, kind)?.into()))).collect(),
            registration: registrations.iter().find(|entry| entry.attribute("setup") == Some(&id)).map(compose),
        })
    };
    Some(ids.iter().map(|id| setup(id).unwrap_or_default()).collect())
}

/// A registration is a list of affine transforms, of which the last is applied first.
fn compose(registration: &Node<'_, '_>) -> [Vector; 4] {
    let transforms = registration.children().rev().filter_map(|transform| numbers::<12>(text(transform, "affine")?));
    transforms.fold([UPRIGHT[0], UPRIGHT[1], UPRIGHT[2], [0.0; 3]], |so_far, rows| {
        let column = |index: usize| [0, 4, 8].map(|row| rows[row + index]);
        std::array::from_fn(|index| {
            let shift = if index == 3 { column(3) } else { [0.0; 3] };
            (0..3).fold(shift, |sum, axis| minus(sum, times(column(axis), -so_far[index][axis])))
        })
    })
}
