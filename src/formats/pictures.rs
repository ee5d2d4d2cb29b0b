//! Formats with one picture in a file, read alone or as the slices of a folder.

use std::{
    io,
    marker::PhantomData,
    path::{Path, PathBuf},
};

use super::{
    Access, Format, Header, Input, ReadOptions,
    convert::BIG_ENDIAN,
    pieces::{CODEC_BYTES, Joined, Piece, Pieces, Stream},
};
use crate::{
    DType, Size,
    error::{Result, ensure, err},
    volume::{RawVolume, show_shape},
};

pub(super) trait Picture: Sized + 'static {
    /// Of one file, and of a folder.
    const FORMATS: [Format; 2];

    fn open(path: &Path) -> Result<Self>;

    fn header(&self) -> &Header;

    /// Why it cannot be decoded a row at a time, if it cannot, in words that follow "it is".
    fn why_whole(&self) -> Option<&'static str>;

    /// What decoding it takes.
    fn buffer_bytes(&self) -> u64;

    /// From the top down, with big-endian samples.
    fn into_rows(self) -> Result<Stream>;
}

pub(super) fn header([height, width, samples]: [usize; 3], dtype: DType) -> Header {
    let axes = [('Y', height), ('X', width), ('C', samples)];
    Header::labelled(axes.into_iter().take(if samples > 1 { 3 } else { 2 }), dtype)
}

/// Red, green and blue for each index.
pub(super) struct Palette {
    colours: Vec<[u8; 3]>,
    is_grey: bool,
}

impl Palette {
    pub fn new(colours: Vec<[u8; 3]>) -> Self {
        Self { is_grey: colours.iter().all(|&colour| colour == [colour[0]; 3]), colours }
    }

    pub fn samples(&self) -> usize {
        if self.is_grey { 1 } else { 3 }
    }

    /// Replaces each index with its samples.
    pub fn apply(&self, row: &mut Vec<u8>) -> io::Result<()> {
        for index in std::mem::take(row) {
            let colour = self.colours.get(usize::from(index)).ok_or_else(|| io::Error::other("no such colour"))?;
            row.extend_from_slice(&colour[..self.samples()]);
        }
        Ok(())
    }
}

struct Pictures<P> {
    files: Vec<PathBuf>,
    header: Header,
    buffer_bytes: u64,
    format: PhantomData<fn() -> P>,
}

impl<P: Picture> Pieces for Pictures<P> {
    fn open(&self, index: usize) -> Result<Piece> {
        let picture = P::open(&self.files[index])?;
        ensure!(*picture.header() == self.header, InvalidData, "it changed while it was being read");
        if let Some(cause) = picture.why_whole() {
            ensure!(
                picture.buffer_bytes() <= self.buffer_bytes.max(CODEC_BYTES),
                BudgetTooSmall,
                [host_memory],
                "it is {cause}, so all its {} must fit the reader's share of memory; allow more memory",
                Size::from(picture.buffer_bytes())
            );
        }
        Ok(Piece::Decoded(picture.into_rows()?, 0))
    }

    fn name(&self, index: usize) -> Option<String> {
        (self.files.len() > 1).then(|| self.files[index].display().to_string())
    }
}

/// `name` is the one file, or the folder that has them all.
pub(super) fn open<P: Picture>(name: &Path, files: Vec<PathBuf>, options: &ReadOptions) -> Result<Input> {
    let (mut slice, mut most, single) = (None::<Header>, 0, files == [name]);
    for path in &files {
        let picture = P::open(path).map_err(|error| if single { error } else { error.about(path.display()) })?;
        let first = slice.get_or_insert_with(|| picture.header().clone());
        let [this, others] = [picture.header(), first].map(|of| format!("{} {}", show_shape(&of.shape), of.dtype));
        ensure!(this == others, InvalidData, "{} is {this}, but the slices before it are {others}", path.display());
        most = most.max(picture.buffer_bytes());
    }
    let slice = slice.ok_or_else(|| err!(InvalidData, "there are no slices"))?;
    let own = slice.axes.iter().flat_map(|axes| axes.as_str().chars()).zip(slice.shape.iter().copied());
    let header = Header::labelled((files.len() > 1).then_some(('Z', files.len())).into_iter().chain(own), slice.dtype);
    header.bytes()?;
    let (access, threads) = match files.len() {
        1 => (Access::InOrder, 1),
        _ => (Access::Slices, options.threads_of(most + CODEC_BYTES)),
    };
    let slice_bytes = slice.bytes()?;
    let pictures = Pictures::<P> { files, header: slice, buffer_bytes: options.buffer_bytes, format: PhantomData };
    let voxels = Joined::new(pictures, slice_bytes, threads);
    let source = Box::new(RawVolume::new(voxels, name.display(), &header.shape, header.dtype, 0, !BIG_ENDIAN));
    Ok(Input { header, format: P::FORMATS[usize::from(!single)], access, source, companions: Vec::new() })
}
