//! Expands a batch from its compact form, within the one buffer that holds it.

use bytemuck::{Pod, Zeroable};

use super::{Entry, Launch, Variant, launch::WORKGROUP};

/// What the samples of [`Unpack::source`] are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Encoding {
    U8,
    I8,
    U16,
    I16,
    F16,
    /// Four bytes: an `f32` if they are converted, and otherwise anything.
    Word,
    /// Nothing is stored, and every sample is [`Unpack::constant`].
    Constant,
}

/// What is made of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Operation {
    /// An `f32` for each sample: `(sample − mean) × factor`, by channel.
    Normalize,
    /// Each sample, zero-extended to a word; and that word, sign-extended to two.
    Widen32,
    Widen64,
    /// Each sample as one byte.
    Bytes,
    /// For each row, the number of the list that it is in.
    ListNumbers,
    /// Adds the `values` of each list, or ones, to its row of the output at the places it names.
    Scatter,
}

/// One output array. It is also `Params` in `shaders/unpack.wgsl`. Places are in words.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Unpack {
    pub operation: u32,
    pub encoding: u32,
    pub source: u32,
    pub output: u32,
    /// Elements of the output; for a scatter, in one of its rows.
    pub count: u32,
    pub constant: u32,
    /// Where each list starts, in rows, and then where the last ends.
    pub offsets: u32,
    pub lists: u32,
    pub row_len: u32,
    /// Elements that each list is padded to with `fill`; zero if the output is not padded.
    pub padded_len: u32,
    pub fill: u32,
    /// A mean and a factor for each channel. An element's channel is `index / channel_stride % channels`.
    pub table: u32,
    pub channels: u32,
    pub channel_stride: u32,
    /// A scatter's values, or [`Self::NONE`] for ones.
    pub values: u32,
    /// Workgroups in the launch, which strides over the output.
    pub groups: u32,
}

impl Unpack {
    pub const NONE: u32 = u32::MAX;

    pub fn is(&self, operation: Operation) -> bool {
        self.operation == operation as u32
    }

    /// Where its output ends. Whatever that is made from lies before it.
    pub(super) fn end_bytes(&self) -> u64 {
        let element_bytes = match () {
            _ if self.is(Operation::Bytes) => 1,
            _ if self.is(Operation::Widen64) => 8,
            _ => 4,
        };
        let rows = if self.is(Operation::Scatter) { self.lists } else { 1 };
        4 * u64::from(self.output) + element_bytes * u64::from(self.count) * u64::from(rows)
    }

    pub(super) fn launch(&self) -> Launch {
        let threads = if self.is(Operation::Scatter) { self.lists } else { self.count };
        let groups = threads.div_ceil(WORKGROUP as u32).clamp(1, 1024);
        let variant = Variant::Unpack { operation: self.operation, encoding: self.encoding };
        Launch::new(Entry::Unpack, variant, &Self { groups, ..*self }, [groups, 1, 1])
    }
}
