//! Walks a file's elements as far as its pixels, and keeps those that describe them.
//!
//! `dicom-object` is not used: it holds all the frames of a file in memory.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use super::{
    tag::{self, FRAME_GROUPS, GROUPS, LISTS, SHARED_GROUPS},
    values::{Value, Values},
};
use crate::{
    error::{Result, ensure, err},
    formats::pieces::{Stream, skip, undecodable},
};

pub(super) const FLOAT_PIXELS: [u32; 2] = [0x7fe0_0008, 0x7fe0_0009];
const PIXELS: u32 = 0x7fe0_0010;
pub(super) const ITEM: u32 = 0xfffe_e000;
const ITEM_END: u32 = 0xfffe_e00d;
const SEQUENCE_END: u32 = 0xfffe_e0dd;
pub(super) const UNDEFINED: u32 = u32::MAX;

const MAX_DEPTH: usize = 32;
const MAX_VALUE_BYTES: u32 = 1 << 20;
const MAX_FRAMES: usize = 1 << 20;
const MAX_ITEMS: usize = 1 << 10;

pub(super) mod syntax {
    pub const PREFIX: &str = "1.2.840.10008.1.2";
    pub const BIG_ENDIAN: &str = ".2";
    pub const DEFLATED: &str = ".1.99";
}

#[derive(Clone, Copy)]
pub(super) struct Element {
    pub tag: u32,
    pub kind: [u8; 2],
    pub length: u32,
}

#[derive(Default)]
pub(super) struct Elements {
    /// The file's own, and those that all its frames share.
    pub values: Values,
    pub frames: Vec<Values>,
    pub big_endian: bool,
    /// Where the file is deflated from, if it is. Places beyond that count inflated bytes.
    pub deflated_from: Option<u64>,
    /// With where its value starts.
    pub pixels: Option<(Element, u64)>,
}

pub(crate) fn is_start(bytes: &[u8]) -> bool {
    // Old files have no preamble, and start with one of the first elements.
    has_preamble(bytes)
        || matches!(
            bytes,
            [2 | 8, 0, 0..=0x18, 0, b'A'..=b'U', b'A'..=b'Z', ..] | [8, 0, 0..=0x18, 0, 1..=0xff, 0, 0, 0, ..]
        )
}

pub(crate) fn has_preamble(bytes: &[u8]) -> bool {
    bytes.get(128..132) == Some(b"DICM")
}

/// The file from `at` on.
pub(super) fn stream(path: &Path, deflated_from: Option<u64>, at: u64) -> io::Result<Stream> {
    let mut file = BufReader::new(File::open(path)?);
    file.seek(SeekFrom::Start(deflated_from.unwrap_or(at)))?;
    let Some(from) = deflated_from else { return Ok(Box::new(file)) };
    let mut inflated = BufReader::new(flate2::bufread::DeflateDecoder::new(file));
    skip(&mut inflated, at - from)?;
    Ok(Box::new(inflated))
}

struct Walker {
    stream: Stream,
    at: u64,
    explicit: bool,
    found: Elements,
}

pub(super) fn read(path: &Path) -> Result<Elements> {
    let peek = |deflated_from, at, count| -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        stream(path, deflated_from, at)?.take(count).read_to_end(&mut bytes).map_err(undecodable)?;
        Ok(bytes)
    };
    let at = if has_preamble(&peek(None, 0, 132)?) { 132 } else { 0 };
    let mut walker = Walker { stream: stream(path, None, at)?, at, explicit: true, found: Elements::default() };
    let (mut values, mut start) = (Values::default(), at);
    while let Some(element) = walker.element()?.filter(|element| element.tag >> 16 == 2) {
        walker.value(element, Some(&mut values), 0)?;
        start = walker.at;
    }

    let name = values.text(tag::TRANSFER_SYNTAX).strip_prefix(syntax::PREFIX);
    let deflated_from = (name == Some(syntax::DEFLATED)).then_some(start);
    // Files are often wrong about whether their elements have kinds, so the first is looked at.
    let explicit = matches!(peek(deflated_from, start, 6)?[..], [.., b'A'..=b'Z', b'A'..=b'Z']);
    let found = Elements { big_endian: name == Some(syntax::BIG_ENDIAN), deflated_from, ..Elements::default() };
    let mut walker = Walker { stream: stream(path, deflated_from, start)?, at: start, explicit, found };
    while let Some(element) = walker.element()? {
        if element.tag == PIXELS || FLOAT_PIXELS.contains(&element.tag) {
            walker.found.pixels = Some((element, walker.at));
            break;
        }
        walker.value(element, Some(&mut values), 0)?;
    }
    Ok(Elements { values, ..walker.found })
}

impl Walker {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.at += bytes.len() as u64;
        self.stream.read_exact(bytes).map_err(undecodable)
    }

    fn number(&self, bytes: &[u8]) -> u32 {
        let append = |number: u32, &byte: &u8| number << 8 | u32::from(byte);
        if self.found.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
    }

    /// `None` at the end of the file.
    fn element(&mut self) -> Result<Option<Element>> {
        let mut bytes = [0; 8];
        if self.stream.read(&mut bytes[..1]).map_err(undecodable)? == 0 {
            return Ok(None);
        }
        self.at += 1;
        self.fill(&mut bytes[1..])?;
        let tag = self.number(&bytes[..2]) << 16 | self.number(&bytes[2..4]);
        let kind = if self.explicit && tag >> 16 != ITEM >> 16 { [bytes[4], bytes[5]] } else { [0; 2] };
        let length = match &kind {
            [0, 0] => self.number(&bytes[4..]),
            [b'O', _] | b"SQ" | b"SV" | b"UC" | b"UN" | b"UR" | b"UT" | b"UV" => {
                self.fill(&mut bytes[4..])?;
                self.number(&bytes[4..])
            }
            _ => self.number(&bytes[6..]),
        };
        Ok(Some(Element { tag, kind, length }))
    }

    /// Reads past an element's value, and keeps what is wanted of it in `into`.
    fn value(&mut self, element: Element, mut into: Option<&mut Values>, depth: usize) -> Result<()> {
        let Element { tag, kind, length } = element;
        let wanted = into.is_some()
            && (matches!(tag, ITEM | SHARED_GROUPS | FRAME_GROUPS)
                || LISTS.contains(&tag)
                || (depth > 0 && GROUPS.contains(&tag)));
        if wanted || length == UNDEFINED {
            ensure!(depth < MAX_DEPTH, InvalidData, "its header is damaged: its sequences nest without end");
            let (end, explicit) = ((length != UNDEFINED).then(|| self.at + u64::from(length)), self.explicit);
            self.explicit &= kind != *b"UN";
            let mut items = Vec::new();
            while end.is_none_or(|end| self.at < end) {
                let inner = self.element()?.ok_or_else(|| undecodable(io::ErrorKind::UnexpectedEof.into()))?;
                if matches!(inner.tag, ITEM_END | SEQUENCE_END) {
                    break;
                } else if tag == FRAME_GROUPS && wanted {
                    let mut frame = Values::default();
                    self.value(inner, Some(&mut frame), depth + 1)?;
                    ensure!(self.found.frames.len() < MAX_FRAMES, InvalidData, "it has over {MAX_FRAMES} frames");
                    self.found.frames.push(frame);
                } else if LISTS.contains(&tag) && wanted && items.len() < MAX_ITEMS {
                    let mut item = Values::default();
                    self.value(inner, Some(&mut item), depth + 1)?;
                    items.push(item);
                } else {
                    self.value(inner, into.as_deref_mut().filter(|_| wanted && items.is_empty()), depth + 1)?;
                }
            }
            self.explicit = explicit;
            if let Some(into) = into.filter(|_| !items.is_empty()) {
                into.insert(tag, Value::Items(items));
            }
            return Ok(());
        }
        let place = self.at..self.at + u64::from(length);
        match into.zip(tag::kind(tag)) {
            Some((into, usual)) if usual != b"OB" && length <= MAX_VALUE_BYTES => {
                let mut bytes = vec![0; length as usize];
                self.fill(&mut bytes)?;
                // A file may choose among the kinds of number, as for a value with a sign.
                let is_chosen = matches!(&kind, b"US" | b"SS" | b"UL" | b"SL" | b"FL" | b"FD" | b"DS" | b"IS");
                into.insert(tag, Value::new(if is_chosen { &kind } else { usual }, bytes, self.found.big_endian));
            }
            kept => {
                self.at = place.end;
                skip(&mut self.stream, length.into()).map_err(undecodable)?;
                if let Some((into, _)) = kept {
                    into.insert(tag, Value::Place(place));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn missing(what: &str) -> crate::Error {
    err!(InvalidData, "its header is damaged: it has no valid {what}")
}
