//! Walks a file's elements as far as its pixels, and keeps those that describe them.
//!
//! `dicom-object` is not used: it holds all the frames of a file in memory.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use crate::{
    error::{Result, ensure, err},
    formats::pieces::{Stream, skip, undecodable},
};

macro_rules! tags {
    ($($name:ident = $number:expr,)+) => {
        pub(super) mod tag {
            $(pub const $name: u32 = $number;)+
            pub const KEPT: &[u32] = &[$($name),+];
        }
    };
}

tags! {
    TRANSFER_SYNTAX = 0x0002_0010,
    IMAGE_TYPE = 0x0008_0008,
    SERIES_DESCRIPTION = 0x0008_103e,
    THICKNESS = 0x0018_0050,
    SLICE_SPACING = 0x0018_0088,
    FRAME_TIME = 0x0018_1063,
    IMAGER_SPACING = 0x0018_1164,
    INSTANCE_UID = 0x0008_0018,
    SERIES_UID = 0x0020_000e,
    SERIES_NUMBER = 0x0020_0011,
    INSTANCE_NUMBER = 0x0020_0013,
    POSITION = 0x0020_0032,
    ORIENTATION = 0x0020_0037,
    SAMPLES = 0x0028_0002,
    PHOTOMETRIC = 0x0028_0004,
    PLANAR = 0x0028_0006,
    FRAMES = 0x0028_0008,
    ROWS = 0x0028_0010,
    COLUMNS = 0x0028_0011,
    PIXEL_SPACING = 0x0028_0030,
    BITS_ALLOCATED = 0x0028_0100,
    BITS_STORED = 0x0028_0101,
    SIGNED = 0x0028_0103,
    INTERCEPT = 0x0028_1052,
    SLOPE = 0x0028_1053,
    FRAME_OFFSETS = 0x3004_000c,
    DOSE_SCALING = 0x3004_000e,
}

const SHARED_GROUPS: u32 = 0x5200_9229;
const FRAME_GROUPS: u32 = 0x5200_9230;
/// The sequences, within those two, that have positions, orientations, spacings and slopes.
const GROUPS: [u32; 4] = [0x0020_9113, 0x0020_9116, 0x0028_9110, 0x0028_9145];
pub(super) const FLOAT_PIXELS: [u32; 2] = [0x7fe0_0008, 0x7fe0_0009];
const PIXELS: u32 = 0x7fe0_0010;
pub(super) const ITEM: u32 = 0xfffe_e000;
const ITEM_END: u32 = 0xfffe_e00d;
const SEQUENCE_END: u32 = 0xfffe_e0dd;
pub(super) const UNDEFINED: u32 = u32::MAX;

const MAX_DEPTH: usize = 32;
const MAX_VALUE_BYTES: u32 = 1 << 16;
const MAX_FRAMES: usize = 1 << 20;

pub(super) mod syntax {
    pub const PREFIX: &str = "1.2.840.10008.1.2";
    pub const BIG_ENDIAN: &str = ".2";
    pub const DEFLATED: &str = ".1.99";
}

/// Each as text, which is how the file has all but a few small integers.
#[derive(Clone, Default)]
pub(super) struct Values(HashMap<u32, String>);

impl Values {
    pub fn text(&self, tag: u32) -> &str {
        self.0.get(&tag).map_or("", String::as_str)
    }

    /// Empty unless all are numbers. Some scanners write the decimal comma of their locale.
    pub fn numbers(&self, tag: u32) -> Vec<f64> {
        let number = |word: &str| word.trim().replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite());
        self.text(tag).split('\\').map(number).collect::<Option<_>>().unwrap_or_default()
    }

    pub fn number(&self, tag: u32) -> Option<f64> {
        self.numbers(tag).first().copied()
    }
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
            && (matches!(tag, ITEM | SHARED_GROUPS | FRAME_GROUPS) || (depth > 0 && GROUPS.contains(&tag)));
        if wanted || length == UNDEFINED {
            ensure!(depth < MAX_DEPTH, InvalidData, "its header is damaged: its sequences nest without end");
            let (end, explicit) = ((length != UNDEFINED).then(|| self.at + u64::from(length)), self.explicit);
            self.explicit &= kind != *b"UN";
            while end.is_none_or(|end| self.at < end) {
                let inner = self.element()?.ok_or_else(|| undecodable(io::ErrorKind::UnexpectedEof.into()))?;
                if matches!(inner.tag, ITEM_END | SEQUENCE_END) {
                    break;
                } else if tag == FRAME_GROUPS && wanted {
                    let mut frame = Values::default();
                    self.value(inner, Some(&mut frame), depth + 1)?;
                    ensure!(self.found.frames.len() < MAX_FRAMES, InvalidData, "it has over {MAX_FRAMES} frames");
                    self.found.frames.push(frame);
                } else {
                    self.value(inner, into.as_deref_mut().filter(|_| wanted), depth + 1)?;
                }
            }
            self.explicit = explicit;
        } else if let Some(into) = into.filter(|_| length <= MAX_VALUE_BYTES && tag::KEPT.contains(&tag)) {
            let mut bytes = vec![0; length as usize];
            self.fill(&mut bytes)?;
            let text = match tag {
                tag::SAMPLES | tag::PLANAR | tag::ROWS | tag::COLUMNS | tag::BITS_ALLOCATED..=tag::SIGNED => {
                    self.number(&bytes).to_string()
                }
                _ => String::from_utf8_lossy(&bytes).trim_matches([' ', '\0']).into(),
            };
            into.0.insert(tag, text);
        } else {
            self.at += u64::from(length);
            skip(&mut self.stream, length.into()).map_err(undecodable)?;
        }
        Ok(())
    }
}

pub(super) fn missing(what: &str) -> crate::Error {
    err!(InvalidData, "its header is damaged: it has no valid {what}")
}
