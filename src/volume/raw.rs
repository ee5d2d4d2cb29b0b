//! Samples in C order at some offset in a file or a buffer: the body of most formats.

use std::{fs::File, ops::Range, path::Path};

use ndarray::{ArrayViewD, ArrayViewMutD};

use super::{
    Backing, DType, Region, Samples, Seal, Sink, SinkBlock, Source, SourceBlock, Storage,
    array::crop,
    blocks, for_each_stretch, placed,
    region::{Stretch, cheap_blocks, check_access},
    region_len, region_shape, slab_shape, with_element,
};
use crate::{Error, Result};

/// Runs closer than this are fetched with the gaps between them, which beats a call for each.
const NEAR_BYTES: u64 = 2048;
const SPAN_BYTES: u64 = 64 << 10;

pub(crate) struct RawVolume<F> {
    file: F,
    /// What errors call it.
    name: String,
    /// Whether errors point to the setting that chooses its folder.
    is_scratch: bool,
    shape: Vec<usize>,
    dtype: DType,
    offset: u64,
    /// Whether the file's byte order is not the machine's. It applies only to reading.
    swapped: bool,
    span: Vec<u8>,
}

/// Part of a [`Stretch`] that one call reads, in bytes.
struct Piece {
    at: u64,
    packed: Range<usize>,
    run: usize,
    stride: usize,
}

impl Piece {
    fn span_bytes(&self) -> usize {
        (self.packed.len() / self.run - 1) * self.stride + self.run
    }

    fn has_gaps(&self) -> bool {
        self.packed.len() > self.run
    }
}

impl<F> RawVolume<F> {
    /// For writing, the file must already have its full length.
    pub fn new(file: F, name: impl ToString, shape: &[usize], dtype: DType, offset: u64, swapped: bool) -> Self {
        Self {
            file,
            name: name.to_string(),
            is_scratch: false,
            shape: shape.into(),
            dtype,
            offset,
            swapped,
            span: Vec::new(),
        }
    }

    fn for_each_piece(
        &mut self,
        verb: &str,
        region: &[Range<usize>],
        mut visit: impl FnMut(&mut F, &mut Vec<u8>, Piece) -> Result<()>,
    ) -> Result<()> {
        let bytes = self.dtype.bytes();
        for_each_stretch(&self.shape, region, |Stretch { first, packed, run, count, stride }| {
            let (run, stride) = (run * bytes, stride * bytes as u64);
            let near = count > 1 && stride - run as u64 <= NEAR_BYTES;
            let together = if near { (SPAN_BYTES / stride).max(1) as usize } else { 1 };
            for index in (0..count).step_by(together) {
                let start = packed * bytes + index * run;
                let at = self.offset + first * bytes as u64 + index as u64 * stride;
                let piece = Piece {
                    at,
                    packed: start..start + together.min(count - index) * run,
                    run,
                    stride: stride as usize,
                };
                visit(&mut self.file, &mut self.span, piece).map_err(|error| {
                    let error = error.about(format_args!("cannot {verb} {}", self.name));
                    if self.is_scratch { error.then_hint(&[("scratch", "")]) } else { error }
                })?;
            }
            Ok(())
        })
    }
}

impl RawVolume<File> {
    /// A volume in a file with no name, which the system removes however the process ends.
    pub fn scratch(folder: &Path, shape: &[usize], dtype: DType) -> Result<Self> {
        let name = format!("a scratch file in {}", folder.display());
        let bytes = shape.iter().map(|&side| side as u64).product::<u64>() * dtype.bytes() as u64;
        let file = tempfile::tempfile_in(folder).and_then(|file| file.set_len(bytes).map(|()| file));
        let file = file.map_err(|cause| {
            Error::from(cause).about(format_args!("cannot make {name}")).then_hint(&[("scratch", "")])
        })?;
        Ok(Self { is_scratch: true, ..Self::new(file, name, shape, dtype, 0, false) })
    }

    /// A [scratch](Self::scratch) volume of the source's shape, which holds this region of it. The copy takes a
    /// buffer of at most `buffer_bytes`.
    pub fn copy_of(source: &mut dyn Source, region: &[Range<usize>], folder: &Path, buffer_bytes: u64) -> Result<Self> {
        let mut copy = Self::scratch(folder, source.shape(), source.dtype())?;
        let (len, parts) = cheap_blocks(region, None, (buffer_bytes as usize / source.dtype().bytes()).max(1));
        let mut samples = Samples::new(source.dtype(), len)?;
        for part in parts {
            samples.set_len(region_len(&part));
            source.read(&part, &mut samples)?;
            copy.write(&part, &samples)?;
        }
        Ok(copy)
    }

    /// A volume in a file that outlives the process. What the file holds already is kept.
    #[cfg(feature = "files")]
    pub fn named(path: &Path, shape: &[usize], dtype: DType) -> Result<Self> {
        let bytes = shape.iter().map(|&side| side as u64).product::<u64>() * dtype.bytes() as u64;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.and_then(|file| file.set_len(bytes).map(|()| file));
        Ok(Self::new(file.map_err(|cause| Error::file("write", path, cause))?, path.display(), shape, dtype, 0, false))
    }
}

impl<F: Storage> Source for RawVolume<F> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.shape, self.dtype, region, out)?;
        self.read_bytes(region, out.as_bytes_mut())
    }

    fn as_source_blocks(&mut self, region: &[Range<usize>], most: usize, _: Seal) -> Option<Vec<SourceBlock<'_>>> {
        let (shape, dtype, is_in_place) = (&self.shape[..], self.dtype, self.offset == 0 && !self.swapped);
        match self.file.backing()? {
            Backing::Memory(bytes) if is_in_place => with_element!(dtype, T => {
                let array = ArrayViewD::<T>::from_shape(shape, bytemuck::try_cast_slice(bytes).ok()?).ok()?;
                Some(SourceBlock::of_array(crop(array, region), most))
            }),
            Backing::Memory(_) => None,
            Backing::File { file, offset } => {
                let block = |part: Region| {
                    let mut own = RawVolume::new(file, &self.name, shape, dtype, offset + self.offset, self.swapped);
                    own.is_scratch = self.is_scratch;
                    let bytes = region_len(&part) * dtype.bytes();
                    SourceBlock::Gathered { bytes, read: Box::new(move |out| own.read_bytes(&part, out)) }
                };
                Some(divide(region, most).into_iter().map(block).collect())
            }
        }
    }
}

impl<F: Storage> Sink for RawVolume<F> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        check_access(&self.shape, self.dtype, region, samples)?;
        self.write_bytes(region, samples.as_bytes())
    }

    /// Blocks follow one another in the file too, so the gaps that one rewrites are in no other.
    fn as_sink_blocks(&mut self, region: &[Range<usize>], most: usize, _: Seal) -> Option<Vec<SinkBlock<'_>>> {
        let (shape, dtype) = (&self.shape[..], self.dtype);
        match self.file.backing()? {
            Backing::Memory(bytes) if self.offset == 0 => with_element!(dtype, T => {
                let array = ArrayViewMutD::<T>::from_shape(shape, bytemuck::try_cast_slice_mut(bytes).ok()?).ok()?;
                Some(SinkBlock::of_array(crop(array, region), most))
            }),
            Backing::Memory(_) => None,
            Backing::File { file, offset } => {
                let block = |part: Region| {
                    let mut own = RawVolume::new(file, &self.name, shape, dtype, offset + self.offset, false);
                    own.is_scratch = self.is_scratch;
                    let bytes = region_len(&part) * dtype.bytes();
                    SinkBlock::Scattered { bytes, write: Box::new(move |samples| own.write_bytes(&part, samples)) }
                };
                Some(divide(region, most).into_iter().map(block).collect())
            }
        }
    }
}

/// Parts of at most `most` samples that cover a region in C order.
fn divide(region: &[Range<usize>], most: usize) -> Vec<Region> {
    let shape = region_shape(region);
    blocks(&shape, &slab_shape(&shape, most)).map(|part| placed(&part, region)).collect()
}

impl<F: Storage> RawVolume<F> {
    fn read_bytes(&mut self, region: &[Range<usize>], out: &mut [u8]) -> Result<()> {
        self.for_each_piece("read", region, |file, span, piece| {
            if !piece.has_gaps() {
                return file.read_at(piece.at, &mut out[piece.packed]);
            }
            span.resize(piece.span_bytes(), 0);
            file.read_at(piece.at, span)?;
            for (run, found) in out[piece.packed].chunks_exact_mut(piece.run).zip(span.chunks(piece.stride)) {
                run.copy_from_slice(&found[..piece.run]);
            }
            Ok(())
        })?;
        if self.swapped {
            swap_bytes(out, self.dtype.bytes());
        }
        Ok(())
    }

    /// As [`Sink::write`], for a caller that has checked the region and the length.
    pub fn write_bytes(&mut self, region: &[Range<usize>], samples: &[u8]) -> Result<()> {
        self.for_each_piece("write", region, |file, span, piece| {
            if !piece.has_gaps() {
                return file.write_at(piece.at, &samples[piece.packed]);
            }
            span.resize(piece.span_bytes(), 0);
            file.read_at(piece.at, span)?;
            for (run, place) in samples[piece.packed].chunks_exact(piece.run).zip(span.chunks_mut(piece.stride)) {
                place[..piece.run].copy_from_slice(run);
            }
            file.write_at(piece.at, span)
        })
    }
}

/// Reverses the bytes of each sample.
pub(crate) fn swap_bytes(bytes: &mut [u8], sample_bytes: usize) {
    fn each<const N: usize>(bytes: &mut [u8]) {
        bytes.as_chunks_mut::<N>().0.iter_mut().for_each(|sample| sample.reverse());
    }
    match sample_bytes {
        2 => each::<2>(bytes),
        4 => each::<4>(bytes),
        8 => each::<8>(bytes),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use ndarray::ArrayD;

    use super::*;
    use crate::memory::Block;

    #[test]
    fn random_regions_are_read_and_written_as_ndarray_slices_them() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let mut shape: Vec<usize> = (0..rng.usize(1..5)).map(|_| rng.usize(1..6)).collect();
            let long = rng.usize(..shape.len());
            shape[long] *= [1, 700][rng.usize(..2)];
            let mut model = ArrayD::<u16>::zeros(&shape[..]);
            let file = Block::new(7 + 2 * model.len() as u64).unwrap();
            let mut raw = RawVolume::new(file, "memory", &shape, DType::U16, 7, false);
            for _ in 0..4 {
                let range = |&side: &usize| {
                    let start = rng.usize(..side);
                    if rng.bool() { 0..side } else { start..rng.usize(start + 1..=side) }
                };
                let region: Region = shape.iter().map(range).collect();
                let [mut ours, mut theirs] = [(); 2].map(|()| Samples::new(DType::U16, region_len(&region)).unwrap());
                raw.read(&region, &mut ours).unwrap();
                model.view().read(&region, &mut theirs).unwrap();
                assert_eq!(ours.as_bytes(), theirs.as_bytes());

                rng.fill(ours.as_bytes_mut());
                raw.write(&region, &ours).unwrap();
                model.view_mut().write(&region, &ours).unwrap();
            }
            assert_eq!(&raw.file[7..], bytemuck::cast_slice::<u16, u8>(model.as_slice().unwrap()));
        }
    }
}
