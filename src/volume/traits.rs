//! `Source` and `Sink`, through which every volume is read and written.

use std::ops::Range;

use super::{
    block::{SinkBlock, SourceBlock},
    device_array::DeviceArray,
    dtype::DType,
    samples::Samples,
};
use crate::error::{Result, err};

/// Somewhere to read a volume from. Every [`ndarray::ArrayView`] of an [`Element`](crate::Element) is one.
///
/// Axes are listed slowest first. Regions may overlap and come in any order, though usually as
/// consecutive slabs, and from a thread other than the caller's.
///
/// Samples that already lie in memory, or in a mapped file, are fastest as an `ArrayView`. Several
/// threads copy from that directly, while a source of your own costs one more copy.
///
/// ```
/// use std::ops::Range;
/// use stillvox::{DType, Result, Samples, Source};
///
/// /// A vast image that is brighter with each row.
/// struct Ramp;
///
/// impl Source for Ramp {
///     fn shape(&self) -> &[usize] {
///         &[100_000, 100_000]
///     }
///
///     fn dtype(&self) -> DType {
///         DType::F32
///     }
///
///     fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
///         let rows = out.as_mut_slice::<f32>()?.chunks_mut(region[1].len());
///         region[0].clone().zip(rows).for_each(|(y, row)| row.fill(y as f32));
///         Ok(())
///     }
/// }
/// ```
pub trait Source: Send {
    /// The length of each axis.
    fn shape(&self) -> &[usize];

    /// The type of the samples.
    fn dtype(&self) -> DType;

    /// Fills `out`, which has this source's type and the region's size, in C order.
    ///
    /// # Errors
    ///
    /// Any error stops the run and is handed to its caller.
    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()>;

    #[doc(hidden)]
    fn as_resident(&self, _: Seal) -> Option<&DeviceArray> {
        None
    }

    #[doc(hidden)]
    fn as_source_blocks(&mut self, _region: &[Range<usize>], _most: usize, _: Seal) -> Option<Vec<SourceBlock<'_>>> {
        None
    }

    #[doc(hidden)]
    fn as_chunk_shape(&self, _: Seal) -> Option<Vec<usize>> {
        None
    }

    #[doc(hidden)]
    fn will_read(&mut self, _picks: &[Vec<usize>], _: Seal) {}

    #[doc(hidden)]
    fn as_reversed(&mut self, _: Seal) -> Option<&mut dyn Source> {
        None
    }
}

/// Somewhere to write a volume to. Every [`ndarray::ArrayViewMut`] of an [`Element`](crate::Element) is one.
///
/// Regions come in any order, and from a thread other than the caller's. Each sample is written
/// once, unless a tolerance calls for another try, or a lost device's work is done again. A sink
/// must not overwrite its own source, which may yet be read again. `examples/stream.rs` has one.
pub trait Sink: Send {
    /// The length of each axis.
    fn shape(&self) -> &[usize];

    /// The type that results are converted to. Integers are rounded to nearest, and saturate.
    fn dtype(&self) -> DType;

    /// Stores `samples`, which have this sink's type and the region's size, in C order.
    ///
    /// # Errors
    ///
    /// Any error stops the run and is handed to its caller.
    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()>;

    #[doc(hidden)]
    fn as_resident(&mut self, _: Seal) -> Option<&DeviceArray> {
        None
    }

    #[doc(hidden)]
    fn as_sink_blocks(&mut self, _region: &[Range<usize>], _most: usize, _: Seal) -> Option<Vec<SinkBlock<'_>>> {
        None
    }

    #[doc(hidden)]
    fn read_own(&mut self, _region: &[Range<usize>], _out: &mut Samples, _: Seal) -> Result<()> {
        Err(err!(InvalidArgument, "only an `ArrayViewMut` or a `DeviceArray` can be denoised in place"))
    }
}

/// It cannot be named outside the crate, so no other code can call or override a method that takes
/// it. A device copies unchecked from the array that `as_resident` gives.
pub struct Seal;

impl dyn Source + '_ {
    /// Lets a denoiser on the same device skip the trip through the host.
    pub(crate) fn resident(&self) -> Option<&DeviceArray> {
        self.as_resident(Seal)
    }

    /// A region within the shape, as blocks of at most `most` samples in C order. A source offers
    /// them for every region or for none.
    pub(crate) fn blocks(&mut self, region: &[Range<usize>], most: usize) -> Option<Vec<SourceBlock<'_>>> {
        self.as_source_blocks(region, most, Seal)
    }

    /// The shape of the pieces that it decodes whole, on a grid that starts at the first voxel, if it has such.
    pub(crate) fn chunk_shape(&self) -> Option<Vec<usize>> {
        self.as_chunk_shape(Seal)
    }

    /// Says that the next reads visit each combination of these indices in C order, so that it may fetch ahead. With
    /// no axes, it says that they are over.
    pub(crate) fn announce(&mut self, picks: &[Vec<usize>]) {
        self.will_read(picks, Seal);
    }

    /// The same samples with their axes in reverse, if that is how they are stored, as in Fortran order.
    pub(crate) fn reversed(&mut self) -> Option<&mut dyn Source> {
        self.as_reversed(Seal)
    }
}

impl dyn Sink + '_ {
    /// As for a source.
    pub(crate) fn resident(&mut self) -> Option<&DeviceArray> {
        self.as_resident(Seal)
    }

    /// As for a source.
    pub(crate) fn blocks(&mut self, region: &[Range<usize>], most: usize) -> Option<Vec<SinkBlock<'_>>> {
        self.as_sink_blocks(region, most, Seal)
    }

    /// Reads it as a source, which only an array allows.
    pub(crate) fn read_back(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        self.read_own(region, out, Seal)
    }
}
