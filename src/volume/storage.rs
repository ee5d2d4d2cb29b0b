//! Bytes that are read and written at given places: in a file, in memory, or behind a decoder.

use std::{
    fs::File,
    io::{self, Read, Write},
};

use crate::{Result, memory::Block};

pub(crate) trait Storage: Send {
    fn read_at(&mut self, at: u64, bytes: &mut [u8]) -> Result<()>;

    fn write_at(&mut self, at: u64, bytes: &[u8]) -> Result<()>;

    /// Where the bytes lie just as they are, if they do.
    fn backing(&mut self) -> Option<Backing<'_>> {
        None
    }
}

/// Storage that several threads can use at once.
pub(crate) enum Backing<'a> {
    Memory(&'a mut [u8]),
    File { file: &'a File, offset: u64 },
}

/// A place in a file that does not depend on the file's own cursor.
struct Place<'a> {
    file: &'a File,
    at: u64,
}

impl Read for Place<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = cfg_select! {
            unix => { std::os::unix::fs::FileExt::read_at(self.file, bytes, self.at) }
            windows => { std::os::windows::fs::FileExt::seek_read(self.file, bytes, self.at) }
            _ => { io::Seek::seek(&mut self.file, io::SeekFrom::Start(self.at)).and_then(|_| self.file.read(bytes)) }
        };
        count.inspect(|&count| self.at += count as u64)
    }
}

impl Write for Place<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = cfg_select! {
            unix => { std::os::unix::fs::FileExt::write_at(self.file, bytes, self.at) }
            windows => { std::os::windows::fs::FileExt::seek_write(self.file, bytes, self.at) }
            _ => { io::Seek::seek(&mut self.file, io::SeekFrom::Start(self.at)).and_then(|_| self.file.write(bytes)) }
        };
        count.inspect(|&count| self.at += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Storage for &File {
    fn read_at(&mut self, at: u64, bytes: &mut [u8]) -> Result<()> {
        Ok(Place { file: self, at }.read_exact(bytes)?)
    }

    fn write_at(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        Ok(Place { file: self, at }.write_all(bytes)?)
    }
}

impl Storage for File {
    fn read_at(&mut self, at: u64, bytes: &mut [u8]) -> Result<()> {
        Storage::read_at(&mut &*self, at, bytes)
    }

    fn write_at(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        Storage::write_at(&mut &*self, at, bytes)
    }

    fn backing(&mut self) -> Option<Backing<'_>> {
        Some(Backing::File { file: self, offset: 0 })
    }
}

impl Storage for Block {
    fn read_at(&mut self, at: u64, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self[at as usize..][..bytes.len()]);
        Ok(())
    }

    fn write_at(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        self[at as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn backing(&mut self) -> Option<Backing<'_>> {
        Some(Backing::Memory(self))
    }
}
