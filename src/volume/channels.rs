//! The channels of a volume.

use std::ops::Range;

use super::region::{Region, unravel};

/// They are numbered in C order along the axes `C` and `S`, of which a volume may have both, one or none.
#[derive(Clone, Debug)]
pub(crate) struct Channels {
    axes: Vec<usize>,
    sides: Vec<usize>,
}

impl Channels {
    pub(super) fn along(axes: Vec<usize>, shape: &[usize]) -> Self {
        Self { sides: axes.iter().map(|&axis| shape[axis]).collect(), axes }
    }

    pub fn count(&self) -> usize {
        self.sides.iter().product()
    }

    pub fn axes(&self) -> &[usize] {
        &self.axes
    }

    /// The channel at a region's corner.
    pub fn first_in(&self, region: &[Range<usize>]) -> usize {
        self.axes.iter().zip(&self.sides).fold(0, |channel, (&axis, side)| channel * side + region[axis].start)
    }

    pub fn are_all_in(&self, region: &[Range<usize>]) -> bool {
        self.axes.iter().zip(&self.sides).all(|(&axis, &side)| region[axis] == (0..side))
    }

    /// The same box in one channel.
    pub fn select(&self, region: &[Range<usize>], channel: usize) -> Region {
        let mut region = region.to_vec();
        self.axes.iter().zip(unravel(channel as u64, &self.sides)).for_each(|(&axis, at)| region[axis] = at..at + 1);
        region
    }

    /// A region's part in each channel that it has.
    pub fn split(&self, region: &[Range<usize>]) -> Vec<Region> {
        let is_within = |part: &Region| self.axes.iter().all(|&axis| region[axis].contains(&part[axis].start));
        (0..self.count()).map(|channel| self.select(region, channel)).filter(is_within).collect()
    }
}
