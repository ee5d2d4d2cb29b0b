//! DICOM files and series, read only. Frames are put in order by their positions, and then by time and echo.

mod dialects;
mod elements;
mod frame;
mod image;
mod keys;
mod mapping;
mod mosaic;
mod order;
mod parts;
mod positions;
mod series;
mod tag;
mod timing;
mod values;
mod volume;

use std::path::{Path, PathBuf};

use self::{frame::Frame, mapping::Mapping, series::Study};
use super::{
    Access, Format, Input, ReadOptions,
    pieces::{CODEC_BYTES, Joined, Piece, Pieces},
};
use crate::{
    DType, Size,
    error::{Result, ensure, err},
    volume::RawVolume,
};

pub(super) use elements::{has_preamble, is_start};

/// `name` is the one file, or the folder that has them all.
pub(super) fn open(name: &Path, files: &[PathBuf], options: &ReadOptions) -> Result<Input> {
    let about = |error: crate::Error, path: &Path| if path == name { error } else { error.about(path.display()) };
    let mut study = Study::default();
    for path in files {
        study.add(path).map_err(|error| about(error, path))?;
    }
    let wanted = options.dataset.as_deref();
    let (number, mut series) = study.choose(wanted.and_then(|wanted| wanted.split(parts::SEPARATOR).next()))?;
    if let Some((error, frame)) = series.frames.iter().find_map(|frame| Some((frame.fault()?, frame))) {
        return Err(about(error, &frame.image.path));
    }
    series.frames.sort_by(|a, b| a.instance.total_cmp(&b.instance));
    let part = wanted.filter(|wanted| wanted.contains(parts::SEPARATOR));
    let frames = parts::select(series.frames.iter().collect(), &number, part)?;
    let (mut header, frames) = volume::arrange(&frames, &series.values)?;
    dialects::report(&series, &frames, &mut header);

    let bits = frames.iter().map(|frame| frame.image.bits).max().unwrap_or(0);
    header.scale_to(Mapping::dtype(frames.iter().map(|frame| &frame.mapping), header.dtype, bits));
    let frame_bytes = header.bytes()? / frames.len() as u64;
    let access = if frames.len() > 1 { Access::Slices } else { Access::InOrder };
    let thread_bytes = CODEC_BYTES + frames.iter().map(|frame| frame.image.frame_buffer_bytes()).max().unwrap_or(0);
    let frames = Frames { frames, dtype: header.dtype, named: files != [name], buffer_bytes: options.buffer_bytes };
    let voxels = Joined::new(frames, frame_bytes, options.threads_of(thread_bytes));
    let source = Box::new(RawVolume::new(voxels, name.display(), &header.shape, header.dtype, 0, false));
    Ok(Input { header, format: Format::Dicom, access, source, companions: Vec::new() })
}

struct Frames {
    frames: Vec<Frame>,
    dtype: DType,
    named: bool,
    buffer_bytes: u64,
}

impl Pieces for Frames {
    fn open(&self, index: usize) -> Result<Piece> {
        let frame = self.frames.get(index).ok_or_else(|| err!(InvalidData, "a frame is missing"))?;
        ensure!(
            frame.image.frame_buffer_bytes() <= self.buffer_bytes.max(CODEC_BYTES),
            BudgetTooSmall,
            [host_memory],
            "a frame takes {} to decode, which is over the reader's share of memory; allow more memory",
            Size::from(frame.image.frame_buffer_bytes())
        );
        Ok(Piece::Decoded(frame.image.decode(frame.index, frame.window, &frame.mapping, self.dtype)?, 0))
    }

    fn name(&self, index: usize) -> Option<String> {
        self.frames.get(index).filter(|_| self.named).map(|frame| frame.image.path.display().to_string())
    }
}
