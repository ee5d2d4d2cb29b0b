//! Which chunks the next reads will want, so that a server can be asked for many at once.

use std::ops::Range;

use crate::volume::Region;

/// Follows a reader's regions.
#[derive(Default)]
pub(super) struct Course {
    /// For each axis, the places in the grid that the caller has said it will visit.
    announced: Vec<Vec<usize>>,
    last: Region,
    /// The box around the regions that have followed each other without a jump.
    hull: Region,
    /// The slowest axis along which they have moved on.
    moving: Option<usize>,
}

impl Course {
    /// The reads that follow visit each combination of `picks` in C order. With none, the course is guessed again.
    pub fn announce(&mut self, picks: &[Vec<usize>], chunk: &[usize]) {
        let places = |(picks, side): (&Vec<usize>, &usize)| {
            picks.chunk_by(|a, b| a / side == b / side).map(|picks| picks[0] / side).collect()
        };
        self.announced = picks.iter().zip(chunk).map(places).collect();
    }

    pub fn follow(&mut self, region: &[Range<usize>]) {
        let last = std::mem::replace(&mut self.last, region.into());
        let moved = last.iter().zip(region).position(|(last, now)| last != now);
        match moved.filter(|&axis| (last[axis].start + 1..=last[axis].end).contains(&region[axis].start)) {
            Some(axis) => {
                self.moving = Some(self.moving.map_or(axis, |slowest| slowest.min(axis)));
                for (hull, now) in self.hull.iter_mut().zip(region) {
                    *hull = hull.start.min(now.start)..hull.end.max(now.end);
                }
            }
            None => (self.hull, self.moving) = (region.into(), None),
        }
    }

    /// Up to `most` chunks that come after the last region's. There are none after a jump, as in random access.
    pub fn ahead(&self, shape: &[usize], chunk: &[usize], most: usize) -> Vec<Vec<usize>> {
        let next_along = |axis: usize, after: Option<usize>| match self.announced.get(axis) {
            Some(places) => places.get(places.partition_point(|&place| Some(place) <= after)).copied(),
            None => {
                let end = if axis == self.moving? { shape[axis] } else { self.hull[axis].end };
                let next = after.map_or(self.hull[axis].start / chunk[axis], |place| place + 1);
                (next < end.div_ceil(chunk[axis])).then_some(next)
            }
        };
        let successor = |at: &Vec<usize>| {
            let (axis, place) = (0..at.len()).rev().find_map(|axis| Some((axis, next_along(axis, Some(at[axis]))?)))?;
            let rest = (axis + 1..at.len()).map(|axis| next_along(axis, None));
            at[..axis].iter().copied().chain([place]).map(Some).chain(rest).collect()
        };
        let last = self.last.iter().zip(chunk).map(|(range, side)| (range.end - 1) / side).collect();
        std::iter::successors(Some(last), successor).skip(1).take(most).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_is_followed_within_its_crop_and_a_jump_is_not() {
        let (mut course, shape, chunk) = (Course::default(), [40, 40], [10, 10]);
        let mut ahead_of = |region: [Range<usize>; 2]| {
            course.follow(&region);
            course.ahead(&shape, &chunk, 3)
        };
        assert!(ahead_of([0..5, 10..30]).is_empty());
        assert_eq!(ahead_of([5..12, 10..30]), [[2, 1], [2, 2], [3, 1]]);
        assert!(ahead_of([30..35, 0..10]).is_empty());

        course.announce(&[vec![1, 2, 35], vec![3, 21]], &chunk);
        course.follow(&[1..3, 3..4]);
        assert_eq!(course.ahead(&shape, &chunk, 9), [[0, 2], [3, 0], [3, 2]]);
    }
}
