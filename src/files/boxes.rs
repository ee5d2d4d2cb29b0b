//! A set of samples, as boxes that do not overlap.

use std::ops::Range;

use crate::volume::{Region, volume_len};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Boxes(Vec<Region>);

/// What is left of `region` without `hole`, cut along the slowest axes first.
fn subtract(mut region: Region, hole: &[Range<usize>]) -> Vec<Region> {
    if region.iter().zip(hole).any(|(a, b)| a.end <= b.start || b.end <= a.start) {
        return vec![region];
    }
    let mut pieces = Vec::new();
    for (axis, hole) in hole.iter().enumerate() {
        let Range { start, end } = region[axis];
        for side in [start..hole.start, hole.end..end].into_iter().filter(|side| !side.is_empty()) {
            region[axis] = side;
            pieces.push(region.clone());
        }
        region[axis] = start.max(hole.start)..end.min(hole.end);
    }
    pieces
}

/// The union of two boxes, if it is a box.
fn join(a: &[Range<usize>], b: &[Range<usize>]) -> Option<Region> {
    let mut differing = a.iter().zip(b).filter(|(a, b)| a != b);
    let touch = differing.next().is_some_and(|(a, b)| a.end == b.start || b.end == a.start);
    let hull = |(a, b): (&Range<usize>, &Range<usize>)| a.start.min(b.start)..a.end.max(b.end);
    (touch && differing.next().is_none()).then(|| a.iter().zip(b).map(hull).collect())
}

impl Boxes {
    pub fn regions(&self) -> &[Region] {
        &self.0
    }

    pub fn samples(&self) -> u64 {
        self.0.iter().map(|region| volume_len(region)).sum()
    }

    fn outside(&self, region: &[Range<usize>]) -> Vec<Region> {
        let without =
            |pieces: Vec<Region>, hole: &Region| pieces.into_iter().flat_map(|piece| subtract(piece, hole)).collect();
        self.0.iter().fold(vec![region.into()], without)
    }

    /// Returns how many of the samples are new. Neighbours merge, so the boxes stay few.
    pub fn insert(&mut self, region: &[Range<usize>]) -> u64 {
        let before = self.samples();
        for mut piece in self.outside(region) {
            while let Some((index, joined)) =
                self.0.iter().enumerate().find_map(|(index, other)| Some((index, join(other, &piece)?)))
            {
                self.0.swap_remove(index);
                piece = joined;
            }
            self.0.push(piece);
        }
        self.samples() - before
    }

    /// The rest of `region`, in C order of the boxes' corners.
    pub fn complement(&self, region: &[Range<usize>]) -> Vec<Region> {
        let mut rest = Self::default();
        for piece in self.outside(region) {
            rest.insert(&piece);
        }
        rest.0.sort_by_key(|piece| piece.iter().map(|range| range.start).collect::<Vec<_>>());
        rest.0
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{ArrayD, Slice};

    use super::*;
    use crate::volume::whole;

    #[test]
    fn the_set_and_its_complement_cover_each_sample_once() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let shape: Vec<usize> = (0..rng.usize(1..5)).map(|_| rng.usize(1..6)).collect();
            let (mut boxes, mut model) = (Boxes::default(), ArrayD::<u8>::zeros(&shape[..]));
            let add = |model: &mut ArrayD<u8>, region: &Region| {
                model
                    .slice_each_axis_mut(|axis| Slice::from(region[axis.axis.0].clone()))
                    .mapv_inplace(|count| count + 1);
            };
            for _ in 0..rng.usize(..8) {
                let range =
                    |&side: &usize| Some(rng.usize(..side)).map(|start| start..rng.usize(start + 1..=side)).unwrap();
                let region: Region = shape.iter().map(range).collect();
                let before = model.iter().filter(|&&count| count > 0).count();
                add(&mut model, &region);
                assert_eq!(boxes.insert(&region) as usize, model.iter().filter(|&&count| count > 0).count() - before);
            }
            model.mapv_inplace(|count| count.min(1));
            boxes.complement(&whole(&shape)).iter().for_each(|region| add(&mut model, region));
            assert!(model.iter().all(|&count| count == 1));
        }
    }
}
