//! The container: a chain of directories, each a table of tagged values.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
    sync::Arc,
};

use crate::{
    error::{Result, ensure, err},
    formats::input::check_length,
};

/// The numbers of the tags that are read or written.
pub(super) mod tag {
    pub const SUBFILE_TYPE: u16 = 254;
    pub const WIDTH: u16 = 256;
    pub const HEIGHT: u16 = 257;
    pub const BITS: u16 = 258;
    pub const COMPRESSION: u16 = 259;
    pub const PHOTOMETRIC: u16 = 262;
    pub const FILL_ORDER: u16 = 266;
    pub const DESCRIPTION: u16 = 270;
    pub const STRIP_OFFSETS: u16 = 273;
    pub const ORIENTATION: u16 = 274;
    pub const SAMPLES: u16 = 277;
    pub const ROWS_PER_STRIP: u16 = 278;
    pub const STRIP_BYTES: u16 = 279;
    pub const X_RESOLUTION: u16 = 282;
    pub const Y_RESOLUTION: u16 = 283;
    pub const PLANAR: u16 = 284;
    pub const RESOLUTION_UNIT: u16 = 296;
    pub const SOFTWARE: u16 = 305;
    pub const PREDICTOR: u16 = 317;
    pub const COLOUR_MAP: u16 = 320;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_HEIGHT: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTES: u16 = 325;
    pub const SUB_DIRECTORIES: u16 = 330;
    pub const EXTRA_SAMPLES: u16 = 338;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const JPEG_TABLES: u16 = 347;
    pub const DEPTH: u16 = 32997;
    pub const STK_SETTINGS: u16 = 33628;
    pub const STK_PLANES: u16 = 33629;
    pub const LSM_INFO: u16 = 34412;
    pub const IMAGEJ_LENGTHS: u16 = 50838;
    pub const IMAGEJ_BLOCKS: u16 = 50839;
}

/// The types of value, by their numbers.
pub(super) mod kind {
    pub const BYTE: u16 = 1;
    pub const ASCII: u16 = 2;
    pub const SHORT: u16 = 3;
    pub const LONG: u16 = 4;
    pub const RATIONAL: u16 = 5;
    pub const LONG8: u16 = 16;
}

const MAX_ENTRIES: u64 = 4096;
const MAX_VALUE_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub(super) struct TiffFile {
    file: Arc<File>,
    len: u64,
    big_endian: bool,
    /// Bytes in an offset: 4, or 8 in a BigTIFF.
    word: usize,
    pub first_directory: u64,
    /// Whether Zeiss's LSM software wrote it, which departs from TIFF in several ways.
    pub is_lsm: bool,
}

/// A position of its own in a file that others also read.
pub(super) struct Reader {
    file: Arc<File>,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&*self.file).seek(SeekFrom::Start(self.position))?;
        (&*self.file).read(bytes).inspect(|&count| self.position += count as u64)
    }
}

pub(super) struct Directory {
    pub file: TiffFile,
    table: Vec<u8>,
    /// Zero at the end of the chain.
    pub next: u64,
}

pub(super) struct Pointer {
    pub kind: u16,
    pub count: u64,
    pub at: u64,
}

impl TiffFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        ensure!(len > 0, InvalidData, "the file is empty");
        let mut tiff =
            Self { file: Arc::new(file), len, big_endian: false, word: 4, first_directory: 0, is_lsm: false };
        (tiff.big_endian, tiff.word) = match &tiff.bytes(0, 4)?[..] {
            b"II*\0" => (false, 4),
            b"MM\0*" => (true, 4),
            b"II+\0" => (false, 8),
            b"MM\0+" => (true, 8),
            _ => return Err(err!(InvalidData, "it is not a TIFF file")),
        };
        tiff.first_directory = tiff.number(&tiff.bytes(tiff.word as u64, tiff.word as u64)?);
        Ok(tiff)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether its byte order is not the machine's.
    pub fn swapped(&self) -> bool {
        self.big_endian != cfg!(target_endian = "big")
    }

    pub fn reader(&self, position: u64) -> Reader {
        Reader { file: self.file.clone(), position }
    }

    pub fn bytes(&self, at: u64, count: u64) -> Result<Vec<u8>> {
        check_length(self.len, at.saturating_add(count))?;
        ensure!(count <= MAX_VALUE_BYTES, InvalidData, "its header is damaged: a tag claims {count} bytes");
        let mut bytes = vec![0; count as usize];
        self.reader(at).read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn number(&self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
    }

    /// The `count` numbers of 32 bits that start at a place.
    pub fn longs(&self, at: u64, count: u64) -> Result<Vec<u64>> {
        Ok(self.bytes(at, count.saturating_mul(4))?.chunks_exact(4).map(|bytes| self.number(bytes)).collect())
    }

    fn entry_bytes(&self) -> usize {
        4 + 2 * self.word
    }

    pub fn directory(&self, at: u64) -> Result<Directory> {
        let count_bytes = if self.word == 8 { 8 } else { 2 };
        let count = self.number(&self.bytes(at, count_bytes)?);
        ensure!(
            (1..=MAX_ENTRIES).contains(&count),
            InvalidData,
            "its header is damaged: a directory claims {count} tags"
        );
        let table_bytes = count as usize * self.entry_bytes();
        let mut table = self.bytes(at + count_bytes, (table_bytes + self.word) as u64)?;
        let next = self.number(&table.split_off(table_bytes));
        Ok(Directory { file: self.clone(), table, next })
    }
}

impl Directory {
    fn entry(&self, tag: u16) -> Option<&[u8]> {
        self.table.chunks_exact(self.file.entry_bytes()).find(|entry| self.file.number(&entry[..2]) == u64::from(tag))
    }

    pub fn has(&self, tag: u16) -> bool {
        self.entry(tag).is_some()
    }

    /// A tag's entry as it stands, for the dialects whose type and count do not give the size of the values.
    pub fn pointer(&self, tag: u16) -> Option<Pointer> {
        let (file, entry) = (&self.file, self.entry(tag)?);
        let (count, place) = entry[4..].split_at(file.word);
        Some(Pointer { kind: file.number(&entry[2..4]) as u16, count: file.number(count), at: file.number(place) })
    }

    /// The bytes of a tag's values, and the size of each number among them.
    fn value(&self, tag: u16) -> Result<Option<(Vec<u8>, usize)>> {
        let file = &self.file;
        let Some(entry) = self.entry(tag) else { return Ok(None) };
        let (count, place) = entry[4..].split_at(file.word);
        let (size, numbers) = match file.number(&entry[2..4]) as u16 {
            kind::BYTE | kind::ASCII | 6 | 7 => (1, 1),
            kind::SHORT | 8 => (2, 1),
            kind::LONG | 9 | 13 => (4, 1),
            kind::RATIONAL | 10 => (4, 2),
            kind::LONG8 | 17 | 18 => (8, 1),
            other => return Err(err!(InvalidData, "its header is damaged: tag {tag} has type {other}")),
        };
        let bytes = file.number(count).saturating_mul(size * numbers);
        let value = if bytes <= file.word as u64 {
            place[..bytes as usize].to_vec()
        } else {
            file.bytes(file.number(place), bytes)?
        };
        Ok(Some((value, size as usize)))
    }

    /// Empty if the tag is absent. A fraction is two numbers.
    pub fn numbers(&self, tag: u16) -> Result<Vec<u64>> {
        let numbers =
            |(bytes, size): (Vec<u8>, usize)| bytes.chunks_exact(size).map(|bytes| self.file.number(bytes)).collect();
        Ok(self.value(tag)?.map(numbers).unwrap_or_default())
    }

    pub fn number(&self, tag: u16) -> Result<Option<u64>> {
        Ok(self.numbers(tag)?.first().copied())
    }

    /// Empty if the tag is absent.
    pub fn bytes(&self, tag: u16) -> Result<Vec<u8>> {
        Ok(self.value(tag)?.map(|value| value.0).unwrap_or_default())
    }

    /// Empty if the tag is absent or damaged.
    pub fn text(&self, tag: u16) -> String {
        text_of(self.bytes(tag).unwrap_or_default())
    }
}

/// Text that is not UTF-8 is taken as Latin-1, in which Windows programs write µ.
pub(super) fn text_of(mut bytes: Vec<u8>) -> String {
    while bytes.pop_if(|byte| *byte == 0).is_some() {}
    String::from_utf8(bytes).unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect())
}
