//! A file as a sink.

use std::{
    fmt,
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{boxes::Boxes, checkpoint, disk_space, output::PendingOutput, upload::Upload, work_folder::WorkFolder};
use crate::{
    DType, Samples, Sink,
    error::{Error, Result, ensure, err},
    formats::{Header, Target, WriteOptions, location::shown},
    volume::{Axes, RawVolume, check_access, volume_len, whole},
};

/// A file that is being written, from [`create`](super::create).
///
/// Regions may come in any order. The file gets its name only in [`finish`](Self::finish), and a writer that is
/// dropped before that leaves nothing behind. A compressed format is written from a plain copy, so until then
/// it needs room on the disk for that as well. For a store on S3, that copy lies in the current folder.
#[must_use = "the file is discarded unless `finish` is called"]
pub struct Writer {
    /// It comes first, so that its files are closed before their folder is removed.
    destination: Destination,
    output: Output,
    name: PathBuf,
    header: Header,
    written: Boxes,
    buffer_bytes: u64,
    threads: usize,
}

enum Output {
    Disk(PendingOutput),
    Server(Upload),
}

impl Output {
    fn work(&mut self) -> &mut WorkFolder {
        match self {
            Self::Disk(pending) => pending.work(),
            Self::Server(upload) => &mut upload.work,
        }
    }
}

enum Destination {
    /// The draft of the output itself.
    Draft(Box<dyn Sink>),
    /// A plain file, from which the draft is encoded.
    Plain(RawVolume<File>),
}

impl Writer {
    pub(super) fn create(path: &Path, header: &Header, force: bool, buffer_bytes: u64, threads: usize) -> Result<Self> {
        ensure!(!header.shape.is_empty(), InvalidArgument, "a file needs at least one axis");
        let (target, bytes) = (Target::for_name(path)?, header.bytes().map_err(|error| error.about(shown(path)))?);
        let mut header = Header { axes: Some(Axes::resolve(header.axes.as_ref(), &header.shape)?), ..header.clone() };
        // The run that made the header's file did not make this one.
        header.extras.provenance = None;
        let target = target.fitted_to(&header)?;
        let mut output = match target.location.is_remote() {
            true => Output::Server(Upload::new(&target, force, &std::env::current_dir()?)?),
            false => Output::Disk(PendingOutput::new(&target, force)?),
        };
        let work = output.work();
        ensure!(
            force || !work.path.join(checkpoint::RECORD).exists(),
            Io,
            [force = "true"],
            "{} holds the checkpoint of an unfinished job; resume that job, or replace it",
            work.path.display()
        );
        work.clear().map_err(|cause| Error::file("empty", &work.path, cause))?;
        disk_space::check(&work.path, bytes, &work.path, 0)?;
        let plain_file = work.plain_file();
        if let Output::Server(upload) = &mut output {
            upload.claim(false)?;
        }
        let destination = match &output {
            Output::Disk(pending) if target.in_place() => {
                Destination::Draft(target.create(&pending.drafts()?, &header)?)
            }
            _ => Destination::Plain(RawVolume::named(&plain_file, &header.shape, header.dtype)?),
        };
        Ok(Self { destination, output, name: target.name, header, written: Boxes::default(), buffer_bytes, threads })
    }

    /// Compresses the file if its format does, flushes it to the disk, and gives it its name.
    ///
    /// # Errors
    ///
    /// If some samples were never written, or writing fails. There is then no file of that name, or still the old one.
    pub fn finish(self) -> Result<()> {
        let Self { output, name, destination, header, written, buffer_bytes, threads } = self;
        if let Some(gap) = written.complement(&whole(&header.shape)).first() {
            let shown = name.display();
            return Err(err!(InvalidArgument, "{shown} is incomplete, since the region {gap:?} was never written"));
        }
        let encoding = WriteOptions { buffer_bytes, threads, tick: &mut |_| Ok(()) };
        match (output, destination) {
            (Output::Disk(pending), Destination::Draft(sink)) => {
                drop(sink);
                pending.target.complete(&pending.drafts()?, &header, encoding).and_then(|()| pending.publish())
            }
            (Output::Disk(pending), Destination::Plain(mut plain)) => {
                let encoded = pending.target.encode(&pending.drafts()?, &header, &mut plain, encoding);
                drop(plain);
                encoded.and_then(|()| pending.publish())
            }
            (Output::Server(mut upload), Destination::Plain(mut plain)) => upload.send(&header, &mut plain, encoding),
            (Output::Server(_), Destination::Draft(_)) => {
                Err(err!(InvalidArgument, "only Zarr is written to a server"))
            }
        }
    }
}

impl Sink for Writer {
    fn shape(&self) -> &[usize] {
        self.header.shape()
    }

    fn dtype(&self) -> DType {
        self.header.dtype()
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        check_access(self.shape(), self.dtype(), region, samples)?;
        if volume_len(region) > 0 {
            match &mut self.destination {
                Destination::Draft(sink) => sink.write(region, samples)?,
                Destination::Plain(plain) => plain.write(region, samples)?,
            }
            self.written.insert(region);
        }
        Ok(())
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("name", &self.name).field("header", &self.header).finish()
    }
}
