//! ImageJ's own two tags. One has a list of kinds followed by their entries, and the other has the length of each.

use crate::formats::tiff::{
    directory::{Directory, kind, tag},
    entry::Entry,
};

const MAGIC: &str = "IJIJ";
pub(super) const LABELS: &str = "labl";
pub(super) const RANGES: &str = "rang";
pub(super) const TABLES: &str = "luts";

/// The four letters of a kind, and its entries.
pub(super) type RawBlock = (String, Vec<Vec<u8>>);

/// What warnings call a kind, and whether its entries are text. `None` if it is not one that is copied.
pub(super) fn copied_kind(kind: &str) -> Option<(&'static str, bool)> {
    match kind {
        LABELS => Some(("slice labels", true)),
        "info" => Some(("ImageJ info text", true)),
        "prop" => Some(("ImageJ properties", true)),
        "roi " => Some(("ImageJ selection", false)),
        "over" => Some(("ImageJ overlay", false)),
        _ => None,
    }
}

/// `None` if the tags are absent or damaged.
pub(super) fn read(directory: &Directory) -> Option<Vec<RawBlock>> {
    let (file, bytes) = (&directory.file, directory.bytes(tag::IMAGEJ_BLOCKS).ok()?);
    let (mut rest, mut lengths) = (&bytes[..], directory.numbers(tag::IMAGEJ_LENGTHS).ok()?.into_iter());
    let mut next = || rest.split_off(..usize::try_from(lengths.next()?).ok()?);
    let letters = |bytes: &[u8]| String::from_utf8_lossy(&(file.number(bytes) as u32).to_be_bytes()).into_owned();
    let (magic, list) = next()?.split_at_checked(4)?;
    if letters(magic) != MAGIC {
        return None;
    }
    let block = |item: &[u8]| {
        let entries = (0..file.number(&item[4..])).map(|_| next().map(<[u8]>::to_vec));
        Some((letters(&item[..4]), entries.collect::<Option<_>>()?))
    };
    list.chunks_exact(8).map(block).collect()
}

pub(super) fn decode_text(directory: &Directory, entry: &[u8]) -> String {
    String::from_utf16_lossy(&Vec::from_iter(entry.chunks_exact(2).map(|unit| directory.file.number(unit) as u16)))
}

pub(super) fn encode_text(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_ne_bytes).collect()
}

pub(super) fn entries(blocks: &[RawBlock]) -> Vec<Entry> {
    if blocks.is_empty() {
        return Vec::new();
    }
    let code = |letters: &str| letters.bytes().fold(0u32, |code, byte| code << 8 | u32::from(byte));
    let list = blocks.iter().flat_map(|(kind, entries)| [code(kind), entries.len() as u32]);
    let list: Vec<u8> = [code(MAGIC)].into_iter().chain(list).flat_map(u32::to_ne_bytes).collect();
    let pieces = || [&list].into_iter().chain(blocks.iter().flat_map(|block| &block.1));
    vec![
        Entry::new(tag::IMAGEJ_LENGTHS, kind::LONG, &Vec::from_iter(pieces().map(|piece| piece.len() as u32))),
        Entry::new(tag::IMAGEJ_BLOCKS, kind::BYTE, &Vec::from_iter(pieces().flatten().copied())),
    ]
}
