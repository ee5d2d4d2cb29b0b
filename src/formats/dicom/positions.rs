//! Which frames lie at the same position, and how far apart the positions are.

use super::frame::Frame;
use crate::formats::vector::{Vector, dot};

/// Positions closer than this, in millimetres, are always the same.
const SAME_PLACE: f64 = 1e-4;
/// Rounding moves a position by no more than this, even to one decimal. To two decimals it is a tenth of it.
pub(super) const MOST_ROUNDING: f64 = 0.11;

/// The frames at each position, from the lowest up.
pub(super) struct Positions<'a> {
    pub frames: Vec<Vec<&'a Frame>>,
    /// Along the normal.
    pub heights: Vec<f64>,
}

impl<'a> Positions<'a> {
    /// `None` unless every frame has a position. The frames at one position keep their order.
    pub fn new(frames: &[&'a Frame]) -> Option<Self> {
        let plane = frames.first()?.plane;
        let normal = plane.axes()[2];
        let height = |position: Vector| Some(dot(position, normal)).filter(|height| height.is_finite());
        let placed = frames.iter().enumerate().map(|(index, frame)| Some((height(frame.position?)?, index)));
        let mut placed = placed.collect::<Option<Vec<_>>>()?;
        placed.sort_by(|a, b| a.0.total_cmp(&b.0));

        let within = |reach: f64| Vec::from_iter(placed.chunk_by(move |a, b| b.0 - a.0 < reach));
        // Heights differ by rounding if that is little beside a slice, and beside the gaps that are then left.
        let side = plane.slice_spacing.or(plane.pixel_spacing.map(|sides| sides[0])).filter(|&side| side != 0.0);
        let reach = side.map_or(MOST_ROUNDING, |side| MOST_ROUNDING.min(side.abs() / 4.0));
        let are_apart = |groups: &Vec<&[(f64, usize)]>| {
            let spread = groups.iter().map(|group| group[group.len() - 1].0 - group[0].0).fold(0.0, f64::max);
            let gap = groups.windows(2).map(|pair| pair[1][0].0 - pair[0][0].0).reduce(f64::min);
            spread <= reach.min(gap.unwrap_or(2.0 * reach) / 10.0)
        };
        let loose = [reach, reach / 10.0].into_iter().map(|reach| within(reach.max(SAME_PLACE))).find(are_apart);
        let groups = loose.unwrap_or_else(|| within(SAME_PLACE));

        let in_order = |group: &&[(f64, usize)]| {
            let mut indices = Vec::from_iter(group.iter().map(|entry| entry.1));
            indices.sort_unstable();
            indices.into_iter().map(|index| frames[index]).collect()
        };
        let heights = groups.iter().map(|group| group[(group.len() - 1) / 2].0).collect();
        Some(Self { frames: groups.iter().map(in_order).collect(), heights })
    }

    /// Whether each position has as many frames as the others.
    pub fn are_filled(&self) -> bool {
        self.frames.iter().all(|frames| frames.len() == self.frames[0].len())
    }

    pub fn range(&self) -> [f64; 2] {
        [self.heights[0], self.heights[self.heights.len() - 1]]
    }

    /// `None` for a single position.
    pub fn gaps(&self) -> Option<Gaps> {
        let mut gaps: Vec<(f64, usize)> = self.heights.windows(2).map(|pair| pair[1] - pair[0]).zip(1..).collect();
        gaps.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (&(least, _), &(most, most_after)) = (gaps.first()?, gaps.last()?);
        let (median, [low, high]) = (gaps[(gaps.len() - 1) / 2].0, self.range());
        // Positions are often rounded to two decimals.
        let are_even = most - least <= (0.02 * median).max((MOST_ROUNDING / 10.0).min(0.2 * median));
        let usual = if are_even { (high - low) / gaps.len() as f64 } else { median };
        Some(Gaps { least, most, most_after, usual, are_even })
    }
}

pub(super) struct Gaps {
    pub least: f64,
    pub most: f64,
    /// How many slices come before the widest gap.
    pub most_after: usize,
    /// Their mean if they are even, and otherwise their median.
    pub usual: f64,
    pub are_even: bool,
}
