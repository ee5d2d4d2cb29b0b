//! Searches the two kinds of B-tree that index chunks.
//!
//! The library walks the whole tree for every chunk that it is asked for, which takes quadratic time. These go
//! straight down, and return all the chunks of the node where they end.

use hdf5_reader::{
    Hdf5File,
    btree_v1::{BTreeV1Key, BTreeV1Node},
    btree_v2::BTreeV2Header,
    checksum::jenkins_lookup3,
    chunk_index::ChunkEntry,
    error::Error as Failure,
    io::Cursor,
};

/// No tree that fits in a file is deeper.
const MOST_LEVELS: u16 = 64;

fn damaged() -> Failure {
    Failure::InvalidData("its index of chunks is broken".into())
}

/// Keys are the first samples of chunks, in C order. Each child holds those from its own key up to the next.
pub(super) fn search_version_1(file: &Hdf5File, mut address: u64, first: &[u64]) -> Result<Vec<ChunkEntry>, Failure> {
    let (offset_size, length_size) = (file.superblock().offset_size, file.superblock().length_size);
    let (pointer_bytes, key_bytes) = (usize::from(offset_size), 8 + 8 * (first.len() + 1));
    for _ in 0..MOST_LEVELS {
        let start = file.storage().read_range(address, 8)?;
        let children = usize::from(Cursor::new(&start.as_ref()[6..]).read_u16_le()?);
        let node_bytes = 8 + 2 * pointer_bytes + children * (key_bytes + pointer_bytes) + key_bytes;
        let bytes = file.storage().read_range(address, node_bytes)?;
        let node =
            BTreeV1Node::parse(&mut Cursor::new(bytes.as_ref()), offset_size, length_size, Some(first.len() as u32))?;
        let entry = |(key, address)| match key {
            BTreeV1Key::RawData { chunk_size, filter_mask, offsets } => {
                Ok(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
            }
            BTreeV1Key::Group { .. } => Err(damaged()),
        };
        let entries: Vec<ChunkEntry> = node.keys.into_iter().zip(node.children).map(entry).collect::<Result<_, _>>()?;
        if node.level == 0 {
            return Ok(entries);
        }
        // These nodes have no checksum, and keys out of order would hide chunks that are there.
        if !entries.is_sorted_by(|a, b| a.offsets < b.offsets) {
            return Err(damaged());
        }
        let after = entries.partition_point(|entry| entry.offsets[..first.len()] <= *first);
        address = entries.get(after.saturating_sub(1)).ok_or_else(damaged)?.address;
    }
    Err(damaged())
}

/// Records are chunks, by their places in the grid in C order. A node's children lie between and around its own.
pub(super) fn search_version_2(
    file: &Hdf5File,
    address: u64,
    at: &[u64],
    chunk: &[u32],
) -> Result<Vec<ChunkEntry>, Failure> {
    let (offset_size, length_size) = (file.superblock().offset_size, file.superblock().length_size);
    let header = BTreeV2Header::parse_at_storage(file.storage(), address, offset_size, length_size)?;
    if Cursor::is_undefined_offset(header.root_node_address, offset_size) {
        return Ok(Vec::new());
    }
    let layout = NodeLayout::of(&header, offset_size, at.len()).ok_or_else(damaged)?;
    let first: Vec<u64> = at.iter().zip(chunk).map(|(at, &side)| at * u64::from(side)).collect();

    let (mut address, mut records) = (header.root_node_address, u64::from(header.num_records_in_root));
    for depth in (0..=usize::from(header.depth)).rev() {
        let bytes = file.storage().read_range(address, header.node_size as usize)?;
        let mut node = Cursor::new(bytes.as_ref());
        let signature = if depth == 0 { b"BTLF" } else { b"BTIN" };
        if node.read_bytes(4)? != signature || node.read_bytes(2)? != [0, header.btree_type] {
            return Err(damaged());
        }
        let entries: Vec<ChunkEntry> =
            (0..records).map(|_| layout.record(&mut node, chunk)).collect::<Result<_, _>>()?;
        let children = (0..if depth == 0 { 0 } else { records + 1 }).map(|_| layout.child(&mut node, depth));
        let children: Vec<(u64, u64)> = children.collect::<Result<_, _>>()?;
        let checked = &bytes.as_ref()[..node.position() as usize];
        if node.read_u32_le()? != jenkins_lookup3(checked) {
            return Err(damaged());
        }
        match entries.binary_search_by(|entry| entry.offsets.cmp(&first)) {
            Err(between) if depth > 0 => (address, records) = children[between],
            _ => return Ok(entries),
        }
    }
    Err(damaged())
}

/// The widths of the numbers in the nodes of version 2, which follow from the size of a node.
struct NodeLayout {
    offset_size: u8,
    /// Of a chunk's size. Chunks with no filters have neither that nor a mask of them.
    size_bytes: Option<usize>,
    /// Of the count of a child's own records.
    count_bytes: usize,
    /// For a node at each depth, of the count of all the records under a child.
    total_bytes: Vec<usize>,
}

impl NodeLayout {
    /// A node's signature, version, type and checksum.
    const FIXED_BYTES: u64 = 10;

    fn of(header: &BTreeV2Header, offset_size: u8, rank: usize) -> Option<Self> {
        const PLAIN: u8 = 10;
        const FILTERED: u8 = 11;
        let size_bytes = match (
            header.btree_type,
            usize::from(header.record_size).checked_sub(usize::from(offset_size) + 8 * rank)?,
        ) {
            (PLAIN, 0) => None,
            (FILTERED, rest @ 5..=12) => Some(rest - 4),
            _ => return None,
        };
        let bytes_for = |count: u64| count.max(1).ilog2() as usize / 8 + 1;
        let (room, record_bytes) =
            (u64::from(header.node_size).checked_sub(Self::FIXED_BYTES)?, u64::from(header.record_size));
        let mut most_under = room / record_bytes;
        let (count_bytes, mut total_bytes) = (bytes_for(most_under), vec![0, 0]);
        for depth in 1..usize::from(Some(header.depth).filter(|&depth| depth <= MOST_LEVELS)?) {
            let pointer_bytes = u64::from(offset_size) + (count_bytes + total_bytes[depth]) as u64;
            let own = room.checked_sub(pointer_bytes)? / (record_bytes + pointer_bytes);
            most_under = most_under.saturating_mul(own + 1).saturating_add(own);
            total_bytes.push(bytes_for(most_under));
        }
        Some(Self { offset_size, size_bytes, count_bytes, total_bytes })
    }

    fn record(&self, node: &mut Cursor<'_>, chunk: &[u32]) -> Result<ChunkEntry, Failure> {
        let address = node.read_offset(self.offset_size)?;
        let (size, filter_mask) = match self.size_bytes {
            Some(bytes) => (node.read_uvar(bytes)?, node.read_u32_le()?),
            None => (0, 0),
        };
        let offsets = chunk.iter().map(|&side| Ok(node.read_u64_le()?.saturating_mul(side.into())));
        Ok(ChunkEntry { address, size, filter_mask, offsets: offsets.collect::<Result<_, Failure>>()? })
    }

    /// Its address, and the count of its own records.
    fn child(&self, node: &mut Cursor<'_>, depth: usize) -> Result<(u64, u64), Failure> {
        let child = (node.read_offset(self.offset_size)?, node.read_uvar(self.count_bytes)?);
        node.read_bytes(self.total_bytes[depth]).map(|_| child)
    }
}
