//! The XML of a set of files, and the files that it names.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use roxmltree::{Document, Node};

use super::xml::{all_pixels, child, children, number};
use crate::{
    error::{Result, ensure, err},
    formats::{
        disk,
        format::{Format, suffix},
        tiff::{
            directory::{TiffFile, tag, text_of},
            layout::Axis,
        },
    },
};

const MAX_XML_BYTES: u64 = 256 << 20;

pub(super) struct Set {
    pub xml: String,
    /// The file that has the XML.
    pub home: PathBuf,
    pub images: Vec<Image>,
}

pub(super) struct Image {
    pub name: Option<String>,
    /// Height and width, where they are given.
    pub size: [Option<usize>; 2],
    /// T, Z and C, slowest first. C counts the samples of a pixel too.
    pub axes: Vec<Axis>,
    pub runs: Vec<Run>,
}

/// One `TiffData`: planes that follow each other in one file.
pub(super) struct Run {
    /// The name of a file that is missing is the error.
    pub file: Result<Arc<Path>, String>,
    pub first_directory: Option<usize>,
    /// Along each of the image's axes.
    pub first_plane: Vec<usize>,
    pub count: Option<usize>,
}

pub(super) fn is_ome(description: &str) -> bool {
    let is_xml = description.trim_start_matches(['\u{feff}', ' ', '\n', '\r', '\t']).starts_with('<');
    is_xml && (description.contains("<OME") || description.contains(":OME "))
}

pub(super) fn parse(xml: &str) -> Result<Document<'_>> {
    let xml = xml.trim_start_matches('\u{feff}').trim_matches(|letter: char| letter.is_whitespace() || letter == '\0');
    Document::parse(xml).map_err(|cause| err!(InvalidData, "its OME-XML cannot be parsed ({cause})"))
}

/// Whether a file is XML alone, and no TIFF.
pub(super) fn is_companion(path: &Path) -> bool {
    matches!(suffix(path).as_str(), "ome" | "xml") && TiffFile::open(path).is_err()
}

/// The whole of a companion file, or the first description of a TIFF.
pub(super) fn text_in(path: &Path) -> Result<String> {
    if is_companion(path) {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_XML_BYTES).read_to_end(&mut bytes)?;
        return Ok(text_of(bytes));
    }
    let file = TiffFile::open(path)?;
    Ok(if file.first_directory == 0 {
        String::new()
    } else {
        file.directory(file.first_directory)?.text(tag::DESCRIPTION)
    })
}

/// A file that `from` names. One that is not where the name says is looked for beside `from`.
fn find_named(from: &Path, name: &str) -> Option<PathBuf> {
    let last = name.rsplit(['/', '\\']).next().unwrap_or(name);
    [name, last].map(|name| from.with_file_name(name)).into_iter().find(|path| path.is_file())
}

impl Set {
    /// `text` is the XML in `path`, which may only point to another file's.
    pub fn read(path: &Path, text: String) -> Result<Self> {
        let document = parse(&text)?;
        let root = document.root_element();
        let uuid = root.attribute("UUID").map(String::from);
        let Some(name) = child(root, "BinaryOnly").and_then(|link| link.attribute("MetadataFile")) else {
            let images = images(root, path, path, uuid)?;
            return Ok(Self { xml: text, home: path.into(), images });
        };
        let home =
            find_named(path, name).ok_or_else(|| err!(InvalidData, "its OME-XML is in {name:?}, which is missing"))?;
        let read = || {
            let xml = text_in(&home)?;
            let images = images(parse(&xml)?.root_element(), &home, path, uuid)?;
            Ok(Self { xml, home: home.clone(), images })
        };
        read().map_err(|error: crate::Error| error.about(home.display()))
    }

    /// The files that were found.
    pub fn files(&self) -> HashSet<&Path> {
        self.images.iter().flat_map(Image::files).collect()
    }
}

impl Image {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.runs.iter().filter_map(|run| run.file.as_deref().ok())
    }
}

/// T, Z and C, slowest first.
pub(super) fn axes_of(pixels: Node) -> Option<Vec<Axis>> {
    let order = pixels.attribute("DimensionOrder")?.strip_prefix("XY")?;
    let axis = |letter: char| Some((letter, number(pixels, &format!("Size{letter}")).filter(|&side| side > 0)?));
    let is_valid = order.len() == 3 && "TZC".chars().all(|letter| order.contains(letter));
    order.chars().rev().map(axis).collect::<Option<_>>().filter(|_| is_valid)
}

/// `opened` is the file that led to the XML, and `uuid` is what it calls itself.
fn images(root: Node, home: &Path, opened: &Path, uuid: Option<String>) -> Result<Vec<Image>> {
    let mut finder = Finder::new(root, home, opened, uuid);
    let mut images = Vec::new();
    for pixels in all_pixels(root) {
        let axes =
            axes_of(pixels).ok_or_else(|| err!(InvalidData, "its OME-XML lacks a valid size or order of axes"))?;
        let run = |data| Run {
            file: finder.find(child(data, "UUID")),
            first_directory: number(data, "IFD"),
            first_plane: axes.iter().map(|axis| number(data, &format!("First{}", axis.0)).unwrap_or(0)).collect(),
            count: number(data, "PlaneCount").or(number(data, "NumPlanes")),
        };
        let runs = children(pixels, "TiffData").map(run).collect();
        let name = pixels.parent().and_then(|image| image.attribute("Name")).map(Into::into);
        images.push(Image { name, size: ["SizeY", "SizeX"].map(|key| number(pixels, key)), axes, runs });
    }
    ensure!(!images.is_empty(), InvalidData, "its OME-XML describes no image");
    Ok(images)
}

/// Finds the file that a `UUID` element means, even if it has been renamed.
struct Finder<'a> {
    home: &'a Path,
    opened: Arc<Path>,
    /// The name and the UUID by which the XML knows the opened file, if that is not its present name.
    alias: Option<(Option<&'a str>, &'a str)>,
    found: HashMap<(Option<&'a str>, &'a str), Option<Arc<Path>>>,
    /// The TIFF files of the folder by their UUIDs, once a name has led nowhere.
    by_uuid: Option<HashMap<String, PathBuf>>,
}

fn reference<'a>(link: Node<'a, '_>) -> (Option<&'a str>, &'a str) {
    (link.attribute("FileName"), link.text().unwrap_or_default().trim())
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || fs::canonicalize(a).is_ok_and(|a| fs::canonicalize(b).is_ok_and(|b| a == b))
}

impl<'a> Finder<'a> {
    fn new(root: Node<'a, '_>, home: &'a Path, opened: &Path, uuid: Option<String>) -> Self {
        let data = all_pixels(root).flat_map(|pixels| children(pixels, "TiffData"));
        let references: HashSet<_> = data.filter_map(|data| child(data, "UUID")).map(reference).collect();
        // Some writers give every file the same UUID, so a name counts for more.
        let own_name = opened.file_name().and_then(|name| name.to_str());
        let is_renamed = !references.iter().any(|reference| reference.0 == own_name) && !is_companion(opened);
        let is_alone = references.len() == 1 && home == opened;
        let alias = references.iter().filter(|one| is_renamed && (is_alone || Some(one.1) == uuid.as_deref())).min();
        Self { home, opened: opened.into(), alias: alias.copied(), found: HashMap::new(), by_uuid: None }
    }

    fn find(&mut self, link: Option<Node<'a, '_>>) -> Result<Arc<Path>, String> {
        let Some(key @ (name, uuid)) = link.map(reference) else {
            return Ok(if is_companion(self.home) { self.opened.clone() } else { self.home.into() });
        };
        if Some(key) == self.alias {
            return Ok(self.opened.clone());
        }
        if !self.found.contains_key(&key) {
            let path = name.and_then(|name| find_named(self.home, name)).or_else(|| self.search(uuid));
            let path =
                path.map(|path| if is_same_file(&path, &self.opened) { self.opened.clone() } else { path.into() });
            self.found.insert(key, path);
        }
        self.found[&key].clone().ok_or_else(|| name.unwrap_or(uuid).into())
    }

    fn search(&mut self, uuid: &str) -> Option<PathBuf> {
        let folder = self.home.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let identify = |path: PathBuf| {
            let text =
                text_in(Some(&path).filter(|path| Format::from_suffix(path) == Some(Format::Tiff) && path.is_file())?);
            // Each file may have the XML of the whole set, which would be slow to parse again and again.
            let root = text.as_deref().ok()?.split_once("<OME")?.1.split_once('>')?.0;
            let uuid = root.split_once("UUID=")?.1.split(['"', '\'']).nth(1)?;
            Some((uuid.to_string(), self.home.with_file_name(path.file_name()?)))
        };
        let index = || disk::entries(folder).unwrap_or_default().into_iter().filter_map(identify).collect();
        self.by_uuid.get_or_insert_with(index).get(uuid).cloned()
    }
}
