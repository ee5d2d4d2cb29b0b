//! The total-variation model: its fields, and the numbers and flags that its arithmetic takes.
//!
//! That arithmetic is in `shaders/tv.wgsl`, `shaders/cuda/tv.cu` and `src/backend/cpu/tv.rs`.

use bytemuck::{Pod, Zeroable};

use super::model::{Carry, Field, Fields, Regulariser};

const SCALAR: Field = Field::SCALAR;
const DUAL: Field = Field { carried_with: Some(Carry::Dual), is_double_buffered: true, ..SCALAR };

/// The input `f`, the dual field `p`, the result `u`, and its extrapolation `ū`, which is called `ahead`.
const TV_FIELDS: &[Field] = &[
    Field { name: "f", buffer: 0, ..SCALAR },
    Field { name: "px", buffer: 3, ..DUAL },
    Field { name: "pz", buffer: 4, ..DUAL },
    Field { name: "py", buffer: 5, image_components: 0, ..DUAL },
    Field { name: "u", buffer: 1, carried_with: Some(Carry::State), is_double_buffered: true, ..SCALAR },
    Field { name: "ahead", buffer: 2, carried_with: Some(Carry::State), is_extrapolation: true, ..SCALAR },
];

impl Fields {
    /// Those of total variation, for one channel.
    pub fn tv(has_y: bool, extrapolates: bool) -> Self {
        Self { regulariser: Regulariser::Tv, table: TV_FIELDS, channels: 1, has_y, extrapolates }
    }
}

/// A set of variations of the arithmetic. Each is compiled apart, so the plain case pays nothing for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Flags(pub u32);

impl Flags {
    pub const NONE: Self = Self(0);
    /// Each component of `p` is bounded, and not its length.
    pub const ANISOTROPIC: Self = Self(1);
    /// Voxels may be [`OUTSIDE`](Pointwise::OUTSIDE) the image.
    pub const MASKED: Self = Self(2);
    /// The method does not extrapolate, so there is no `ahead`.
    pub const NO_AHEAD: Self = Self(4);
    /// The first blocked launch of a cold start makes `u` and `p` from `f`, so loading stores only `f`.
    pub const OPENING: Self = Self(8);

    /// The flags that a user's settings decide, by their names in the GPU kernels.
    pub const OPTIONS: &[(&str, Self)] = &[("ANISOTROPIC", Self::ANISOTROPIC), ("MASKED", Self::MASKED)];

    /// The options, and the flags that are set for each launch.
    pub fn named() -> impl Iterator<Item = (&'static str, Self)> {
        Self::OPTIONS.iter().copied().chain([("NO_AHEAD", Self::NO_AHEAD), ("OPENING", Self::OPENING)])
    }

    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    pub const fn with(self, flag: Self, is_set: bool) -> Self {
        if is_set { Self(self.0 | flag.0) } else { self }
    }
}

/// What the arithmetic of one voxel needs to know. The data is scaled so that the weight is near 1.
///
/// The GPU kernels have a struct of the same name and layout. The parameters have room for no more numbers.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Pointwise {
    /// One over the spacing along x, y and z.
    pub inverse_spacing: [f32; 3],
    pub weight: f32,
    pub lower: f32,
    pub upper: f32,
    pub flags: Flags,
    /// The weight of TGV's second-order term, over that of its first.
    pub ratio: f32,
}

impl Pointwise {
    /// What the bounds are where the user gave none. Infinity is not safe in every shader compiler.
    pub const UNBOUNDED: f32 = 1e30;

    /// Marks a voxel that lies outside the image. It is far above any usable value, and finite,
    /// because shader compilers may assume that there are no NaNs.
    pub const OUTSIDE: f32 = 1e30;

    /// Marks a voxel that held the fill value. To the kernels, it is one more that lies outside.
    pub const FILLED: f32 = 2.0 * Self::OUTSIDE;

    /// For comparing kernels. No number is a power of two, so that any difference in rounding shows.
    pub const FOR_TRIALS: Self =
        Self { inverse_spacing: [0.95, 0.9, 0.7], weight: 1.1, lower: 0.3, upper: 9.7, flags: Flags::NONE, ratio: 1.7 };

    pub fn is_bounded(&self) -> bool {
        self.lower != -Self::UNBOUNDED || self.upper != Self::UNBOUNDED
    }

    pub fn is_masked(&self) -> bool {
        self.flags.has(Flags::MASKED)
    }
}
