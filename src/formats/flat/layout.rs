//! Writes a header and its voxels, in place or through gzip.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use super::{gzip, statistics::Statistics};
use crate::{
    DType, Sink, Source,
    error::{Error, Result, err},
    formats::{
        Header, WriteOptions,
        convert::{Converted, Scale, convert},
        disk,
        slabs::{ByReference, for_each_slab},
    },
    volume::{Permuted, RawVolume, inverse, permute},
};

/// How a format holds one volume. Voxels are in the machine's byte order.
pub(crate) struct Layout {
    pub head: Vec<u8>,
    /// For each axis of the file, slowest first, the volume's axis that it is.
    pub order: Vec<usize>,
    /// The volume's type, or a wider one where the format lacks that.
    pub dtype: DType,
    /// What the format cannot hold of this volume.
    pub lost: Vec<&'static str>,
    /// For a format whose header has statistics of the voxels.
    pub(super) put_statistics: Option<fn(&mut [u8], &Statistics)>,
}

impl Layout {
    /// The axes and the type as they are.
    pub(super) fn plain(header: &Header, head: Vec<u8>) -> Self {
        let order = (0..header.shape.len()).collect();
        Self { head, order, dtype: header.dtype, lost: Vec::new(), put_statistics: None }
    }

    /// `detached` is the file for the voxels, if that is not `path`. Voxels that are there are kept.
    pub fn create(self, path: &Path, detached: Option<&Path>, name: &Path, header: &Header) -> Result<Box<dyn Sink>> {
        let offset = if detached.is_some() { 0 } else { self.head.len() as u64 };
        let end = offset + header.bytes()? / header.dtype.bytes() as u64 * self.dtype.bytes() as u64;
        let lay_out = || -> io::Result<File> {
            let mut file = disk::open_kept(detached.unwrap_or(path))?;
            if detached.is_some() { fs::write(path, &self.head) } else { file.write_all(&self.head) }?;
            file.set_len(end).map(|()| file)
        };
        let inner = lay_out().map_err(|cause| Error::file("write", name, cause))?;
        let (stored, shown) = (self.dtype, header.dtype);
        let voxels = Converted { inner, offset, stored, shown, swapped: false, scale: Scale::NONE };
        let volume = RawVolume::new(voxels, name.display(), &permute(&header.shape, &self.order), shown, 0, false);
        Ok(Box::new(Permuted::new(volume, &header.shape, self.order)))
    }

    /// Writes the header and the voxels as one gzip file.
    pub fn encode(
        mut self,
        path: &Path,
        name: &Path,
        source: &mut dyn Source,
        encoding: WriteOptions<'_>,
    ) -> Result<()> {
        if let Some(put) = self.put_statistics {
            put(&mut self.head, &Statistics::of(source, encoding.buffer_bytes, &mut |_| (encoding.tick)(0.0))?);
        }
        let unwritten = |cause| Error::file("write", name, cause);
        let encoder =
            File::create(path).and_then(|file| gzip::Encoder::new(file, encoding.buffer_bytes / 2, encoding.threads));
        let mut encoder = encoder.map_err(unwritten)?;
        encoder.write(&self.head).map_err(unwritten)?;
        let (shape, dtype) = (source.shape().to_vec(), source.dtype());
        let (mut done, total) = (0.0, shape.iter().map(|&side| side as f64).product::<f64>());
        let stored_shape = permute(&shape, &self.order);
        let mut stored = Permuted::new(ByReference(source), &stored_shape, inverse(&self.order));
        let mut widened = Vec::new();
        // A slab, its copy in the source's order, and one of twice the width.
        let slab_bytes = encoding.buffer_bytes / 8;
        for_each_slab(&stored_shape, dtype, slab_bytes, |region, samples| {
            stored.read(region, samples)?;
            widened.resize(samples.len() * self.dtype.bytes(), 0);
            convert(samples.as_bytes(), dtype, &mut widened, self.dtype, Scale::NONE);
            encoder.write(&widened).map_err(unwritten)?;
            done += samples.len() as f64;
            (encoding.tick)(done / total)
        })?;
        encoder.finish().map_err(unwritten)
    }
}

/// A format's name or number for a type, or else for a wider type that holds all its values.
pub(super) fn code_for<T: Copy>(codes: &[(T, DType)], dtype: DType) -> Result<(T, DType)> {
    let wider = match dtype {
        DType::F16 => DType::F32,
        DType::U8 => DType::U16,
        _ => dtype,
    };
    let found = [dtype, wider].into_iter().find_map(|dtype| codes.iter().find(|code| code.1 == dtype).copied());
    found.ok_or_else(|| err!(InvalidArgument, [dtype = "f32"], "its format cannot hold {dtype}; write floats"))
}
