//! Reads the voxels that a header describes.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use super::gzip;
use crate::{
    DType, Source,
    error::{Error, Result, ensure, err},
    formats::{
        Access, Format, Header, Input, ReadOptions,
        convert::{BIG_ENDIAN, Converted, Scale, convert},
        input::check_length,
        pieces::{self, CODEC_BYTES, Joined, Piece, Pieces, Stream, undecodable},
    },
    volume::RawVolume,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    None,
    /// In gzip's wrapping or zlib's, which writers mix up.
    Deflate,
    Bzip2,
    /// Numbers of this type, written out.
    Text(DType),
}

impl Codec {
    /// The most bytes that `stored` bytes can give.
    fn most(self, stored: u64) -> u64 {
        match self {
            Self::None => stored,
            Self::Deflate => stored.saturating_mul(1032),
            Self::Bzip2 => stored.saturating_mul(1 << 21),
            Self::Text(dtype) => stored.div_ceil(2).saturating_mul(dtype.bytes() as u64),
        }
    }

    fn decode(self, path: &Path, start: u64) -> io::Result<Stream> {
        let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
        file.seek(SeekFrom::Start(start))?;
        Ok(match self {
            Self::None => Box::new(file),
            Self::Deflate if file.fill_buf()?.starts_with(gzip::MAGIC) => gzip::decode(file),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(file)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            Self::Text(dtype) => numbers(file, dtype),
        })
    }
}

fn numbers(file: BufReader<File>, dtype: DType) -> Stream {
    let mut bytes = file.bytes();
    pieces::rows(move |row| {
        let mut word = Vec::new();
        for byte in bytes.by_ref() {
            match byte? {
                b' ' | b',' | b'\t'..=b'\r' if word.is_empty() => {}
                b' ' | b',' | b'\t'..=b'\r' => break,
                _ if word.len() > 400 => break,
                byte => word.push(byte),
            }
        }
        if word.is_empty() {
            return Ok(());
        }
        let word = String::from_utf8_lossy(&word);
        let invalid = || io::Error::other(format!("`{word:.20}` is not a number of type {dtype}"));
        let (number, mut back) = (word.parse::<f64>().map_err(|_| invalid())?, [0; 8]);
        row.resize(dtype.bytes(), 0);
        convert(&number.to_ne_bytes(), DType::F64, row, dtype, Scale::NONE);
        convert(row, dtype, &mut back, DType::F64, Scale::NONE);
        if dtype.family() == 'f' || f64::from_ne_bytes(back) == number { Ok(()) } else { Err(invalid()) }
    })
}

/// The first bytes of a file, which may be compressed as a whole.
pub(crate) struct Start<'a> {
    pub path: &'a Path,
    pub codec: Codec,
    /// Decompressed, and enough for any binary header.
    pub bytes: Vec<u8>,
}

impl<'a> Start<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let first = |codec: Codec| {
            let mut bytes = Vec::new();
            codec.decode(path, 0)?.take(4096).read_to_end(&mut bytes).map_err(undecodable)?;
            Ok(Self { path, codec, bytes })
        };
        let plain: Self = first(Codec::None)?;
        match plain.bytes[..] {
            [0x1f, 0x8b, 8, ..] => first(Codec::Deflate),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => first(Codec::Bzip2),
            _ => Ok(plain),
        }
    }

    /// For a file of nothing but voxels.
    pub(super) fn plain(path: &'a Path) -> Self {
        Self { path, codec: Codec::None, bytes: Vec::new() }
    }

    pub fn is_compressed(&self) -> bool {
        self.codec != Codec::None
    }

    pub(super) fn stream(&self) -> Result<Stream> {
        Ok(self.codec.decode(self.path, 0)?)
    }

    /// As many of `len` bytes as can be read. A fault in the file is reported when the voxels are read.
    pub(super) fn bytes_at(&self, offset: u64, len: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Ok(mut stream) = self.stream() {
            let _ = pieces::skip(&mut stream, offset).and_then(|()| stream.take(len).read_to_end(&mut bytes));
        }
        bytes
    }

    /// The voxels, which come `skip` bytes into this file.
    pub(super) fn body(&self, skip: u64, big_endian: bool) -> Body {
        let files = vec![(self.path.into(), 0)];
        Body { files, codec: self.codec, skip: Some(skip), big_endian, scale: Scale::NONE, if_longer: None }
    }
}

pub(super) struct Body {
    /// Each has an equal share of the voxels, from the given byte on.
    pub files: Vec<(PathBuf, u64)>,
    pub codec: Codec,
    /// The decoded bytes before the voxels. `None` if the voxels are whatever comes last.
    pub skip: Option<u64>,
    pub big_endian: bool,
    pub scale: Scale,
    /// The error message for compressed data that continues after the voxels, if that is not allowed.
    pub if_longer: Option<String>,
}

impl Body {
    /// Checks the sizes. `header` has the type that is stored, and is from the file at `path`.
    pub fn open(self, path: &Path, mut header: Header, format: Format, options: &ReadOptions) -> Result<Input> {
        let Self { files, codec, skip, big_endian, scale, if_longer } = self;
        let (bytes, count, stored) = (header.bytes()?, files.len() as u64, header.dtype);
        ensure!(
            count > 0 && (bytes / stored.bytes() as u64).is_multiple_of(count),
            InvalidData,
            "its header is damaged: its voxels cannot be shared among {count} data files"
        );
        let piece_bytes = bytes / count;
        let check = |file: &Path, start: u64| {
            let length = file.metadata()?.len();
            let skip = match skip {
                Some(skip) => skip,
                None if codec == Codec::None => length.saturating_sub(start).saturating_sub(piece_bytes),
                None => {
                    let decoded = io::copy(&mut codec.decode(file, start)?, &mut io::sink()).map_err(undecodable)?;
                    decoded.saturating_sub(piece_bytes)
                }
            };
            let (needed, held) = (skip.saturating_add(piece_bytes), length.saturating_sub(start));
            if codec == Codec::None {
                check_length(length, start.saturating_add(needed))?;
            }
            ensure!(
                needed <= codec.most(held),
                InvalidData,
                "it is truncated or damaged: {held} bytes cannot unpack to the {needed} that its header calls for"
            );
            Ok(skip)
        };
        let checked = files.into_iter().map(|(file, start)| match check(&file, start) {
            Ok(skip) => Ok((file, start, skip)),
            Err(error) => Err(if file == path { error } else { Error::about(error, file.display()) }),
        });
        let files = Files { files: checked.collect::<Result<_>>()?, codec, if_longer };

        let companions = files.files.iter().map(|file| file.0.clone()).filter(|file| file != path).collect();
        let (access, threads) = match codec {
            Codec::None => (Access::Any, 1),
            _ if count == 1 => (Access::InOrder, 1),
            _ => (Access::InOrder, options.threads_of(4 * CODEC_BYTES)),
        };
        header.scale_to(Scale::dtype([scale].into_iter(), stored, 8 * stored.bytes() as u32));
        let swapped = big_endian != BIG_ENDIAN && !matches!(codec, Codec::Text(_));
        let (name, shape, shown) = (path.display(), &header.shape, header.dtype);
        let source: Box<dyn Source> = match &files.files[..] {
            // Several threads can read such a file at once.
            [(file, start, skip)] if codec == Codec::None && scale == Scale::NONE => {
                let file = File::open(file).map_err(|cause| Error::file("read", file, cause))?;
                Box::new(RawVolume::new(file, name, shape, shown, start + skip, swapped))
            }
            _ => {
                let inner = Joined::new(files, piece_bytes, threads);
                let voxels = Converted { inner, offset: 0, stored, shown, swapped, scale };
                Box::new(RawVolume::new(voxels, name, shape, shown, 0, false))
            }
        };
        Ok(Input { header, format, access, source, companions })
    }
}

struct Files {
    /// Each with where its encoded data starts, and the decoded bytes to pass over.
    files: Vec<(PathBuf, u64, u64)>,
    codec: Codec,
    if_longer: Option<String>,
}

impl Pieces for Files {
    fn open(&self, index: usize) -> Result<Piece> {
        let (path, start, skip) = self.files.get(index).ok_or_else(|| err!(InvalidData, "a data file is missing"))?;
        if self.codec == Codec::None {
            return Ok(Piece::Plain(File::open(path)?, start + skip));
        }
        let mut stream = self.codec.decode(path, *start)?;
        pieces::skip(&mut stream, *skip).map_err(undecodable)?;
        Ok(Piece::Decoded(stream, 0))
    }

    fn name(&self, index: usize) -> Option<String> {
        self.files.get(index).filter(|_| self.files.len() > 1).map(|file| file.0.display().to_string())
    }

    fn surplus(&self) -> Result<()> {
        self.if_longer.as_ref().map_or(Ok(()), |complaint| Err(err!(InvalidArgument, "{complaint}")))
    }
}
