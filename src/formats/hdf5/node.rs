//! A group or a dataset, and the links that lead from one to another.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use hdf5_reader::{
    Datatype, Hdf5File, btree_v1,
    btree_v2::{BTreeV2Header, BTreeV2Record, collect_btree_v2_records_storage},
    error::Error as Failure,
    fractal_heap::{FractalHeap, FractalHeapDirectBlockCache},
    global_heap::GlobalHeapCollection,
    io::Cursor,
    local_heap::LocalHeap,
    messages::{
        HdfMessage,
        dataspace::DataspaceMessage,
        link::{self, LinkTarget},
        parse_message,
    },
    symbol_table::SymbolTableNode,
};

use super::{messages, object::message};
use crate::{
    error::{Error, Result, ensure, err},
    formats::input::check_length,
};

/// Every object that is looked at stays in the library's cache.
pub(super) const MAX_OBJECTS: usize = 50_000;
const MAX_HOPS: usize = 32;
const MAX_MEMBERS: usize = 1 << 20;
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

    pub fn at(&self, address: u64) -> Result<Self, Failure> {
        let (offsets, lengths) = self.sizes();
        let is_layout = |kind: u16| kind == u16::from(message::LAYOUT);
        let stored = messages::scan(&self.file, address)?;
        // The library misreads a layout from before HDF5 1.6.3, and gives up on the whole of a virtual dataset.
        let is_beyond_it = |(kind, body): &(u16, Vec<u8>)| {
            is_layout(*kind) && matches!(body[..], [1 | 2, ..] | [_, message::VIRTUAL_CLASS, ..])
        };
        let messages = if stored.iter().any(is_beyond_it) {
            (stored.iter().filter(|(kind, _)| !is_layout(*kind)))
                .map(|(kind, body)| parse_message(*kind, body.len(), &mut Cursor::new(body), offsets, lengths))
                .collect::<Result<_, _>>()?
        } else {
            self.file.get_or_parse_header(address)?.messages[..].into()
        };
        Ok(Self { address, messages, ..self.clone() })
    }

    /// What lies at a path, from this group or from the top of its file.
    pub fn find(&self, path: &str) -> Result<Option<Self>> {
        self.walk(path, &mut 0)
    }

    /// As [`find`](Self::find), for what a file need not have.
    pub fn member(&self, path: &str) -> Option<Self> {
        self.find(path).ok()?
    }

    /// The members whose names are a prefix and a number, in the order of those numbers.
    pub fn numbered(&self, prefix: &str) -> Result<Vec<(usize, Self)>> {
        let mut members = Vec::new();
        for (name, target) in self.links()? {
            let Some(number) = name.strip_prefix(prefix).and_then(|rest| rest.parse().ok()) else { continue };
            ensure!(members.len() < MAX_OBJECTS, InvalidData, "it has too many objects to look through");
            members.extend(self.follow(&target, &mut 0).map_err(|error| error.about(&name))?.map(|it| (number, it)));
        }
        members.sort_by_key(|member| member.0);
        Ok(members)
    }

    /// The name that this group has for an object of the same file.
    pub fn name_of(&self, other: &Self) -> Option<String> {
        let leads_there =
            |target: &LinkTarget| matches!(target, LinkTarget::Hard { address } if *address == other.address);
        self.links().ok()?.into_iter().find(|link| leads_there(&link.1)).map(|link| link.0)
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
    pub fn dense(&self, heap: u64, index: u64) -> Result<Vec<Vec<u8>>, Failure> {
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
}

pub(super) fn join(group: &str, name: &str) -> String {
    if name.starts_with('/') { name.into() } else { format!("{group}/{name}") }.trim_matches('/').into()
}
