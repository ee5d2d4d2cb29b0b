//! Samples that lie in equal pieces, such as files or frames, each plain or decoded from its start.

use std::{
    fs::File,
    io::{self, Read},
};

use super::threads::fill_each;
use crate::{
    error::{Result, err},
    volume::Storage,
};

pub(super) type Stream = Box<dyn Read + Send>;

pub(super) enum Piece {
    /// A file, and where the samples start in it.
    Plain(File, u64),
    /// A decoder, and how many bytes it has given.
    Decoded(Stream, u64),
}

/// What a decoder's or an encoder's own state may come to.
pub(super) const CODEC_BYTES: u64 = 1 << 20;

pub(super) trait Pieces: Send + Sync {
    fn open(&self, index: usize) -> Result<Piece>;

    /// What errors call a piece, where there are several.
    fn name(&self, index: usize) -> Option<String>;

    /// Called when a decoder has data left after its last sample. Most formats allow that.
    fn surplus(&self) -> Result<()> {
        Ok(())
    }
}

/// The pieces end to end. Any place can be read, but going back within a compressed piece decodes it again from its
/// start.
pub(super) struct Joined<P> {
    pieces: P,
    piece_bytes: u64,
    threads: usize,
    current: Option<(usize, Piece)>,
}

impl<P: Pieces> Joined<P> {
    pub fn new(pieces: P, piece_bytes: u64, threads: usize) -> Self {
        Self { pieces, piece_bytes, threads, current: None }
    }

    /// Reads from a piece, and returns its decoder. `open` is reused if it is for this piece and has not yet passed the
    /// place.
    fn read(&self, open: Option<(usize, Piece)>, index: usize, at: u64, out: &mut [u8]) -> Result<Piece> {
        let read = || {
            let mut piece = match open {
                Some((_, Piece::Decoded(_, given))) if given > at => self.pieces.open(index)?,
                Some((current, piece)) if current == index => piece,
                _ => self.pieces.open(index)?,
            };
            match &mut piece {
                Piece::Plain(file, start) => file.read_at(*start + at, out)?,
                Piece::Decoded(stream, given) => {
                    let end = at + out.len() as u64;
                    skip(stream, at - *given).and_then(|()| stream.read_exact(out)).map_err(undecodable)?;
                    // A checksum comes behind the last sample.
                    if end == self.piece_bytes
                        && io::copy(&mut stream.take(CODEC_BYTES), &mut io::sink()).map_err(undecodable)? > 0
                    {
                        self.pieces.surplus()?;
                    }
                    *given = end;
                }
            }
            Ok(piece)
        };
        read().map_err(|error| self.pieces.name(index).into_iter().fold(error, crate::Error::about))
    }
}

impl<P: Pieces> Storage for Joined<P> {
    fn read_at(&mut self, mut at: u64, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let (index, within) = ((at / self.piece_bytes) as usize, at % self.piece_bytes);
            let (open, whole) = (self.current.take(), out.len() as u64 / self.piece_bytes);
            let together = within == 0 && whole > 1 && self.threads > 1;
            let count = if together { whole * self.piece_bytes } else { self.piece_bytes - within };
            let (now, rest) = out.split_at_mut(count.min(out.len() as u64) as usize);
            if together {
                drop(open);
                let (pieces, piece_bytes) = (&self.pieces, self.piece_bytes);
                fill_each(now, piece_bytes as usize, self.threads, |next, out| {
                    Joined::new(pieces, piece_bytes, 1).read(None, index + next, 0, out).map(drop)
                })?;
            } else {
                self.current = Some((index, self.read(open, index, within, now)?));
            }
            (at, out) = (at + count, rest);
        }
        Ok(())
    }

    fn write_at(&mut self, _: u64, _: &[u8]) -> Result<()> {
        Err(err!(InvalidArgument, "an input cannot be written"))
    }
}

impl<P: Pieces> Pieces for &P {
    fn open(&self, index: usize) -> Result<Piece> {
        (**self).open(index)
    }

    fn name(&self, index: usize) -> Option<String> {
        (**self).name(index)
    }

    fn surplus(&self) -> Result<()> {
        (**self).surplus()
    }
}

pub(super) fn skip(stream: &mut dyn Read, bytes: u64) -> io::Result<()> {
    let skipped = if bytes > 0 { io::copy(&mut stream.take(bytes), &mut io::sink())? } else { 0 };
    if skipped < bytes { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

pub(super) fn undecodable(cause: io::Error) -> crate::Error {
    match cause.kind() {
        _ if cause.raw_os_error().is_some() => cause.into(),
        io::ErrorKind::UnexpectedEof => err!(InvalidData, "it is truncated: its data ends early; copy it again"),
        _ => err!(InvalidData, "its data is damaged ({cause})"),
    }
}

/// A stream of the rows that `next` puts in an empty buffer. It ends when that adds nothing.
pub(super) fn rows(next: impl FnMut(&mut Vec<u8>) -> io::Result<()> + Send + 'static) -> Stream {
    struct Rows<F>(F, io::Cursor<Vec<u8>>);

    impl<F: FnMut(&mut Vec<u8>) -> io::Result<()>> Read for Rows<F> {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            let Self(next, row) = self;
            if row.position() == row.get_ref().len() as u64 {
                row.get_mut().clear();
                row.set_position(0);
                next(row.get_mut())?;
            }
            row.read(out)
        }
    }
    Box::new(Rows(next, io::Cursor::default()))
}
