//! Parts of a region that several threads can read or write at once.
//!
//! Arrays and plain files offer them. That saves the slab that any other source or sink needs, and
//! with it one copy of every sample.

use ndarray::{ArrayBase, ArrayViewD, ArrayViewMutD, Axis, IxDyn, RawData};

use super::Element;
use crate::error::{Result, err};

type Read<'a> = dyn FnOnce(&mut [u8]) -> Result<()> + Send + 'a;
type Write<'a> = dyn FnOnce(&[u8]) -> Result<()> + Send + 'a;

/// Samples that follow one another in the C order of a region.
pub enum SourceBlock<'a> {
    /// They lie in memory as they are wanted.
    Memory(&'a [u8]),
    /// `read` gathers them into a buffer of `bytes`.
    Gathered { bytes: usize, read: Box<Read<'a>> },
}

/// As [`SourceBlock`], for writing.
pub enum SinkBlock<'a> {
    Memory(&'a mut [u8]),
    Scattered { bytes: usize, write: Box<Write<'a>> },
}

impl<'a> SourceBlock<'a> {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Memory(memory) => memory.len(),
            Self::Gathered { bytes, .. } => *bytes,
        }
    }

    /// Blocks of at most `most` samples that cover an array.
    pub(super) fn of_array<T: Element>(array: ArrayViewD<'a, T>, most: usize) -> Vec<Self> {
        let block = |part: ArrayViewD<'a, T>| match part.to_slice() {
            Some(samples) => Self::Memory(bytemuck::cast_slice(samples)),
            None => Self::Gathered {
                bytes: part.len() * size_of::<T>(),
                read: Box::new(move |out| {
                    let out = ArrayViewMutD::from_shape(part.raw_dim(), bytemuck::cast_slice_mut(out));
                    out.map(|mut out| out.assign(&part)).map_err(|cause| err!(InvalidArgument, "{cause}"))
                }),
            },
        };
        divide(array, most, |array, axis, at| array.split_at(axis, at)).into_iter().map(block).collect()
    }
}

impl<'a> SinkBlock<'a> {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Memory(memory) => memory.len(),
            Self::Scattered { bytes, .. } => *bytes,
        }
    }

    pub(super) fn of_array<T: Element>(array: ArrayViewMutD<'a, T>, most: usize) -> Vec<Self> {
        let block = |mut part: ArrayViewMutD<'a, T>| {
            if part.is_standard_layout() {
                return Self::Memory(bytemuck::cast_slice_mut(part.into_slice().unwrap_or_default()));
            }
            Self::Scattered {
                bytes: part.len() * size_of::<T>(),
                write: Box::new(move |samples| {
                    let samples = ArrayViewD::from_shape(part.raw_dim(), bytemuck::cast_slice(samples));
                    samples.map(|samples| part.assign(&samples)).map_err(|cause| err!(InvalidArgument, "{cause}"))
                }),
            }
        };
        divide(array, most, |array, axis, at| array.split_at(axis, at)).into_iter().map(block).collect()
    }
}

type View<S> = ArrayBase<S, IxDyn>;

/// Cuts a view along its slowest axes into parts of at most `most` samples, in C order.
fn divide<S: RawData>(
    array: View<S>,
    most: usize,
    split_at: impl Fn(View<S>, Axis, usize) -> (View<S>, View<S>),
) -> Vec<View<S>> {
    let (mut parts, mut undivided) = (Vec::new(), vec![array]);
    while let Some(array) = undivided.pop() {
        match array.shape().iter().position(|&side| side > 1).filter(|_| array.len() > most) {
            None => parts.push(array),
            Some(axis) => {
                let count = (most / (array.len() / array.shape()[axis])).max(1);
                let (first, rest) = split_at(array, Axis(axis), count);
                undivided.extend([rest, first]);
            }
        }
    }
    parts
}
