//! A group or a dataset, and the links that lead from one to another.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use hdf5_reader::{
    Attribute, Datatype, Hdf5File, VarLenKind, btree_v1,
    btree_v2::{BTreeV2Header, BTreeV2Record, collect_btree_v2_records_storage},
    error::Error as Failure,
    fractal_heap::{FractalHeap, FractalHeapDirectBlockCache},
    global_heap::GlobalHeapCollection,
    io::Cursor,
    local_heap::LocalHeap,
    messages::{
        HdfMessage, attribute,
        dataspace::DataspaceMessage,
        link::{self, LinkTarget},
        parse_message,
    },
    symbol_table::SymbolTableNode,
};
use serde_json::Value;

use super::{messages, numbers, object::message};
use crate::{
    error::{Error, Result, ensure, err},
    formats::input::check_length,
};

const MAX_HOPS: usize = 32;
const MAX_MEMBERS: usize = 1 << 20;
const MAX_ATTRIBUTE_ITEMS: usize = 128;
const SOFT_LINK: u32 = 2;

#[derive(Clone)]
pub(super) struct Node {
    /// Of the file that it lies in.
    pub path: Arc<Path>,
    pub file: Hdf5File,
    pub address: u64,
    pub messages: Arc<[HdfMessage]>,
}

pub(super) fn explain(failure: Failure) -> Error {
    match failure {
        Failure::Io(cause) => cause.into(),
        failure => err!(InvalidData, "it is damaged, or uses a part of HDF5 that is not supported: {failure}"),
    }
}

impl Node {
    pub fn root(path: &Path) -> Result<Self> {
        let file = Hdf5File::open(path).map_err(explain)?;
        check_length(path.metadata()?.len(), file.superblock().eof_address)?;
        Self { path: path.into(), file, address: 0, messages: [].into() }.top()
    }

    fn top(&self) -> Result<Self> {
        self.file.superblock().root_object_header_address().and_then(|address| self.at(address)).map_err(explain)
    }

    /// The bytes in an address and in a length.
    pub fn sizes(&self) -> (u8, u8) {
        (self.file.superblock().offset_size, self.file.superblock().length_size)
    }

    fn at(&self, address: u64) -> Result<Self, Failure> {
        let (offsets, lengths) = self.sizes();
        let messages = match self.file.get_or_parse_header(address) {
            // The library gives up on the whole of a virtual dataset.
            Err(Failure::UnsupportedLayoutClass(3)) => (messages::scan(&self.file, address)?.iter())
                .filter(|(kind, _)| *kind != u16::from(message::LAYOUT))
                .map(|(kind, body)| parse_message(*kind, body.len(), &mut Cursor::new(body), offsets, lengths))
                .collect::<Result<_, _>>()?,
            header => header?.messages[..].into(),
        };
        Ok(Self { address, messages, ..self.clone() })
    }

    /// What lies at a path, from this group or from the top of its file.
    pub fn find(&self, path: &str) -> Result<Option<Self>> {
        self.walk(path, &mut 0)
    }

    fn walk(&self, path: &str, hops: &mut usize) -> Result<Option<Self>> {
        let mut node = if path.starts_with('/') { self.top()? } else { self.clone() };
        for name in path.split('/').filter(|name| !["", "."].contains(name)) {
            let Some((_, target)) = node.links()?.into_iter().find(|link| link.0 == name) else { return Ok(None) };
            let Some(next) = node.follow(&target, hops)? else { return Ok(None) };
            node = next;
        }
        Ok(Some(node))
    }

    pub fn follow(&self, target: &LinkTarget, hops: &mut usize) -> Result<Option<Self>> {
        *hops += usize::from(!matches!(target, LinkTarget::Hard { .. }));
        ensure!(*hops <= MAX_HOPS, InvalidData, "its links go round in a circle");
        match target {
            LinkTarget::Hard { address } => self.at(*address).map(Some).map_err(explain),
            LinkTarget::Soft { path } => self.walk(path, hops),
            LinkTarget::External { filename, path } => {
                let other = self.neighbour(filename)?;
                Self::root(&other).map_err(|error| error.about(other.display()))?.walk(path, hops)
            }
        }
    }

    /// The file that this one means by `name`.
    pub fn neighbour(&self, name: &str) -> Result<PathBuf> {
        // Files that were moved together still name their old folder.
        let names = [name, name.rsplit(['/', '\\']).next().unwrap_or(name)];
        let homes = [self.path.to_path_buf(), self.path.canonicalize()?];
        let mut places = names.iter().flat_map(|name| homes.iter().map(move |home| home.with_file_name(name)));
        let missing = || err!(Io, "it links to {name}, which is missing; put that in the same folder");
        Ok(places.find(|path| path.is_file()).ok_or_else(missing)?.canonicalize()?)
    }

    /// The shape and the type, if it is a dataset.
    pub fn array(&self) -> Option<(&DataspaceMessage, &Datatype)> {
        let (mut space, mut datatype) = (None, None);
        for message in self.messages.iter() {
            match message {
                HdfMessage::Dataspace(found) => space = Some(found),
                HdfMessage::Datatype(found) => datatype = Some(&found.datatype),
                _ => {}
            }
        }
        space.zip(datatype)
    }

    pub fn shape(&self) -> Option<Vec<usize>> {
        Some(self.array()?.0.dims.iter().map(|&side| side.try_into().unwrap_or(usize::MAX)).collect())
    }

    pub fn links(&self) -> Result<Vec<(String, LinkTarget)>> {
        self.read_links().map_err(explain)
    }

    fn read_links(&self) -> Result<Vec<(String, LinkTarget)>, Failure> {
        let (storage, (offsets, lengths), mut links) = (self.file.storage(), self.sizes(), Vec::new());
        for message in self.messages.iter() {
            match message {
                HdfMessage::Link(link) => links.push((link.name.clone(), link.target.clone())),
                HdfMessage::LinkInfo(info) => {
                    for bytes in self.dense(info.fractal_heap_address, info.btree_name_index_address)? {
                        let link = link::parse(&mut Cursor::new(&bytes), offsets, lengths, bytes.len())?;
                        links.push((link.name, link.target));
                    }
                }
                HdfMessage::SymbolTable(table) => {
                    let heap = LocalHeap::parse_at_storage(storage, table.heap_address, offsets, lengths)?;
                    let text = |offset| heap.get_string_storage(offset, storage);
                    let root = table.btree_address;
                    let leaves =
                        btree_v1::collect_btree_v1_leaves_storage(storage, root, offsets, lengths, None, &[], None)?;
                    for (_, address) in leaves {
                        let start = storage.read_range(address, 8)?;
                        let count = usize::from(u16::from_le_bytes([start[6], start[7]]));
                        if links.len() + count > MAX_MEMBERS {
                            return Err(Failure::InvalidData("a group has too many members".into()));
                        }
                        let bytes = storage.read_range(address, 8 + count * (2 * usize::from(offsets) + 24))?;
                        for entry in SymbolTableNode::parse(&mut Cursor::new(&bytes), offsets, lengths)?.entries {
                            let target = match entry.cache_type {
                                SOFT_LINK => {
                                    LinkTarget::Soft { path: text(Cursor::new(&entry.scratch).read_uvar(4)?)? }
                                }
                                _ => LinkTarget::Hard { address: entry.object_header_address },
                            };
                            links.push((text(entry.link_name_offset)?, target));
                        }
                    }
                }
                _ => {}
            }
        }
        links.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(links)
    }

    /// Links or attributes that were too many for the header, and so lie in a heap with an index.
    fn dense(&self, heap: u64, index: u64) -> Result<Vec<Vec<u8>>, Failure> {
        let (storage, (offsets, lengths)) = (self.file.storage(), self.sizes());
        if Cursor::is_undefined_offset(heap, offsets) {
            return Ok(Vec::new());
        }
        let heap = FractalHeap::parse_at_storage(storage, heap, offsets, lengths)?;
        let index = BTreeV2Header::parse_at_storage(storage, index, offsets, lengths)?;
        let mut blocks = FractalHeapDirectBlockCache::default();
        let fetch = |record| match record {
            BTreeV2Record::LinkNameHash { heap_id, .. } | BTreeV2Record::AttributeNameHash { heap_id, .. } => {
                Some(heap.get_object_storage_cached(&heap_id, storage, offsets, lengths, &mut blocks))
            }
            _ => None,
        };
        let records = collect_btree_v2_records_storage(storage, &index, offsets, lengths, None, &[], None)?;
        records.into_iter().filter_map(fetch).collect()
    }

    /// What an address and a number at the cursor refer to.
    pub fn global(&self, cursor: &mut Cursor<'_>) -> Result<Vec<u8>, Failure> {
        let (offsets, lengths) = self.sizes();
        let (address, index) = (cursor.read_offset(offsets)?, cursor.read_u32_le()?);
        let heap = GlobalHeapCollection::parse_at_storage(self.file.storage(), address, offsets, lengths)?;
        let found = heap.objects.into_iter().find(|object| u32::from(object.index) == index);
        found.map(|object| object.data).ok_or_else(|| Failure::InvalidData("a heap lacks an object".into()))
    }

    /// Those that are strings or short lists of numbers and can be read, as Zarr would hold them.
    pub fn attributes(&self) -> Value {
        let ((offsets, lengths), mut found) = (self.sizes(), Vec::new());
        for message in self.messages.iter() {
            match message {
                HdfMessage::Attribute(attribute) => found.push(attribute.clone()),
                HdfMessage::AttributeInfo(info) => {
                    let all = self.dense(info.fractal_heap_address, info.btree_name_index_address).unwrap_or_default();
                    let parse =
                        |bytes: &Vec<u8>| attribute::parse(&mut Cursor::new(bytes), offsets, lengths, bytes.len());
                    found.extend(all.iter().flat_map(parse));
                }
                _ => {}
            }
        }
        let entry = |attribute: Attribute| Some((attribute.name.clone(), self.value(&attribute)?));
        found.into_iter().map(Attribute::from_message).filter_map(entry).collect()
    }

    fn value(&self, attribute: &Attribute) -> Option<Value> {
        attribute.num_elements().ok().filter(|&count| count <= MAX_ATTRIBUTE_ITEMS as u64)?;
        let bytes = &attribute.raw_data;
        let mut items: Vec<Value> = match (&attribute.datatype, numbers::number(&attribute.datatype)) {
            (_, Some((dtype, swapped))) => numbers::widen(bytes, dtype, swapped).into_iter().map(Value::from).collect(),
            (Datatype::VarLen { kind: VarLenKind::String, .. }, _) => {
                // Each is a length and then a reference, which for an empty string leads nowhere.
                let text = |item: &[u8]| self.global(&mut Cursor::new(&item[4..])).unwrap_or_default();
                let texts = bytes.chunks_exact(8 + usize::from(self.sizes().0)).map(text);
                texts.map(|text| String::from_utf8_lossy(&text).trim_end_matches('\0').into()).collect()
            }
            _ => attribute.read_strings().ok()?.into_iter().map(Value::from).collect(),
        };
        // Many writers store one string as a list of one.
        let single = items.len() == 1 && (attribute.shape.is_empty() || items[0].is_string());
        if single { items.pop() } else { Some(items.into()) }
    }
}

pub(super) fn join(group: &str, name: &str) -> String {
    if name.starts_with('/') { name.into() } else { format!("{group}/{name}") }.trim_matches('/').into()
}
