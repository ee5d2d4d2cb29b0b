//! The GPU kernels that iterate, and how the blocked ones cover a window.
//!
//! A blocked launch takes `(u, p)` from just after one level's dual step to the same point
//! [`phases`](BlockShape::phases) levels on, and from one *copy* of the ring to the other. After a
//! cold start, the levels that do not fill a launch are an *opening* launch, which reads only `f`.
//! The plain kernel does those levels where `u` or `p` was restored, and always the last primal step.
//!
//! A launch reads `phases` slices below its window, which the last step left. The launch after it
//! writes to that copy, but trails by `phases` more, and so stops just short of them.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result, err};

/// The most levels in one launch.
pub(super) const MAX_PHASES: usize = 4;
/// A workgroup for slices that would leave most of a full one idle.
pub(super) const FEW_INVOCATIONS: usize = 32;

/// How a GPU iterates. All do the same arithmetic in the same order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum GpuKernel {
    /// Two launches for each iteration, in place.
    #[default]
    Plain,
    /// Fits WebGPU's default limits.
    Blocked,
    BlockedLarge,
}

impl GpuKernel {
    /// In the order of what they ask of a device.
    pub const ALL: [Self; 3] = [Self::Plain, Self::Blocked, Self::BlockedLarge];

    pub fn name(self) -> &'static str {
        ["plain", "blocked", "blocked-large"][self as usize]
    }

    /// Halos cost an image so little that one shape serves.
    pub fn block(self, has_y: bool) -> Option<BlockShape> {
        let [image, small, large] = BlockShape::ALL;
        match self {
            Self::Plain => None,
            _ if !has_y => Some(image),
            Self::Blocked => Some(small),
            Self::BlockedLarge => Some(large),
        }
    }
}

impl fmt::Display for GpuKernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for GpuKernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|gpu_kernel| text.trim().eq_ignore_ascii_case(gpu_kernel.name()));
        found
            .ok_or_else(|| err!(InvalidArgument, "`{text}` is not a kernel; use auto, plain, blocked or blocked-large"))
    }
}

/// The kernel in use on a device, and what the device allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Blocking {
    pub gpu_kernel: GpuKernel,
    pub largest: GpuKernel,
    /// Invocations of a blocked kernel that the device runs at once.
    pub resident_invocations: usize,
    /// The most voxel-iterations in one launch. Some drivers can interrupt a GPU only between
    /// launches, and reset it if that takes too long: Intel's on Linux after 640 ms.
    pub launch_work: usize,
}

impl Blocking {
    /// For a device with these limits on a workgroup, and otherwise as `self`.
    pub fn within(self, workgroup_invocations: usize, workgroup_bytes: usize, resident_invocations: usize) -> Self {
        // As `exchange` in the shader.
        let fits =
            |block: BlockShape| block.invocations <= workgroup_invocations && 56 * block.invocations <= workgroup_bytes;
        let largest = GpuKernel::ALL.into_iter().rfind(|gpu_kernel| gpu_kernel.block(true).is_some_and(fits));
        Self { largest: largest.unwrap_or_default(), resident_invocations, ..self }
    }
}

/// A blocked kernel's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlockShape {
    /// Invocations in a workgroup, at most.
    pub invocations: usize,
    /// Neighbouring rows for each of them.
    pub rows: usize,
    /// Levels in a launch, and so the depth of its halo.
    pub phases: usize,
}

/// How workgroups cover the rows and columns of a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    /// Invocations along y and x.
    pub invocations: [usize; 2],
    pub tiles: [usize; 2],
}

impl BlockShape {
    pub const ALL: [Self; 3] = [
        Self { invocations: 256, rows: 1, phases: 4 },
        Self { invocations: 256, rows: 3, phases: 3 },
        Self { invocations: 512, rows: 3, phases: 4 },
    ];

    /// The fewest tiles for this many rows and columns, halo included, of a slice of size `slice`.
    pub(super) fn tiling(self, sides: [usize; 2], slice: [usize; 2]) -> Tiling {
        let few = slice[0].div_ceil(self.rows).saturating_mul(slice[1].next_power_of_two()) <= FEW_INVOCATIONS;
        let invocations = if few { FEW_INVOCATIONS } else { self.invocations };
        let along = |length: usize, tile: usize| match tile.checked_sub(2 * self.phases) {
            _ if length <= tile => Some(1),
            None | Some(0) => None,
            Some(core) => Some((length - 2 * self.phases).div_ceil(core)),
        };
        let of_width = |width: usize| {
            let tiles = [along(sides[0], invocations / width * self.rows)?, along(sides[1], width)?];
            Some(Tiling { invocations: [invocations / width, width], tiles })
        };
        // Under 32 invocations along a row do not coalesce, unless they are all of it.
        let widths = (0..=invocations.ilog2()).rev().map(|log2| 1 << log2).filter(|&width| width >= sides[1].min(32));
        let fewest = widths.filter_map(of_width).min_by_key(|tiling| tiling.tiles[0].saturating_mul(tiling.tiles[1]));
        fewest.expect("32 invocations across leave a core in every shape")
    }

    /// The share of a workgroup's voxels that are of use, on slices of this size.
    pub fn efficiency(self, slice: [usize; 2]) -> f64 {
        let Tiling { invocations, tiles } = self.tiling(slice, slice);
        [0, 1].map(|axis| slice[axis] as f64 / (invocations[axis] * tiles[axis]) as f64).iter().product::<f64>()
            / self.rows as f64
    }

    /// Slices that each workgroup keeps, of `depth`. Short marches repeat more work as they warm up,
    /// and long ones leave the device idle, for about half a march, as the last ones end.
    pub(super) fn march(self, depth: usize, tiling: Tiling, resident_invocations: usize, max_groups: usize) -> usize {
        let Tiling { invocations: [height, width], tiles: [y, x] } = tiling;
        let to_fill = resident_invocations as f64 / (height * width * y * x) as f64;
        let balanced = (to_fill * depth as f64 / (4 * self.phases) as f64).sqrt().round();
        depth.div_ceil((balanced.max(to_fill) as usize).min(depth / (2 * self.phases)).clamp(1, max_groups))
    }
}
