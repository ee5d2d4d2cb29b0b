//! The power spectrum of the flattest patches, in which there is little but noise.

use std::f64::consts::PI;

use ndarray::{Array2, Array3, ArrayView3};

use super::median::median;

/// Coefficients held at once.
const MOST: usize = 1 << 19;
/// The shares of the patches, flattest first, at which the first two groups end.
const GROUPS: [f64; 2] = [0.1, 0.35];

/// One frequency of the cosine transform of a patch, and its mean power in three groups of patches.
pub(super) struct Band {
    pub patch: [usize; 3],
    pub index: [usize; 3],
    pub flattest: f64,
    pub next: f64,
    pub all: f64,
    /// How many patches there are in all.
    pub patches: usize,
}

impl Band {
    /// Along each axis, as a share of the highest there can be.
    pub fn frequencies(&self) -> impl Iterator<Item = f64> {
        self.index.into_iter().zip(self.patch).filter(|&(_, side)| side > 1).map(|(k, side)| k as f64 / side as f64)
    }

    pub fn mean_frequency(&self) -> f64 {
        self.frequencies().sum::<f64>() / self.frequencies().count() as f64
    }
}

/// The orthonormal DCT-II, a frequency to a row.
pub(super) fn cosines(len: usize) -> Array2<f64> {
    let norm = |k: usize| (if k == 0 { 1.0 } else { 2.0 } / len as f64).sqrt();
    Array2::from_shape_fn((len, len), |(k, at)| norm(k) * (PI * k as f64 * (at as f64 + 0.5) / len as f64).cos())
}

/// Of square patches in every plane. They are likelier than cubes to miss all edges, and between
/// them they still show every axis. It is empty if no patch looks noisy.
pub(super) fn measure(blocks: &[Array3<f32>], side: usize) -> Vec<Band> {
    let [z, y, x] = blocks.first().map_or([1; 3], |block| block.dim().into());
    let [depth, height, width] = [z, y, x].map(|len| len.min(side));
    let patches = match [z, y, x] {
        [1, 1, 1] => vec![],
        [1, 1, _] => vec![[1, 1, x.min(4 * side)]],
        [1, _, _] => vec![[1, height, width]],
        _ => vec![[1, height, width], [depth, 1, width], [depth, height, 1]],
    };
    patches.into_iter().flat_map(|patch| measure_in(blocks, patch)).collect()
}

/// Of patches of one shape, in C order and without the frequency zero.
pub(super) fn measure_in(blocks: &[Array3<f32>], patch: [usize; 3]) -> Vec<Band> {
    bands(&powers(blocks, patch), patch)
}

/// The cosine transform of patches of one shape.
pub(super) struct Transform {
    patch: [usize; 3],
    bases: [Vec<f32>; 3],
    from: Vec<f32>,
    to: Vec<f32>,
}

impl Transform {
    pub fn new(patch: [usize; 3]) -> Self {
        let bases = patch.map(|side| cosines(side).iter().map(|&cosine| cosine as f32).collect());
        let len = patch.iter().product();
        Self { patch, bases, from: vec![0.0; len], to: vec![0.0; len] }
    }

    /// The coefficients in C order, of which the first means nothing.
    pub fn of(&mut self, values: &[f32]) -> &[f32] {
        let Self { patch, bases, from, to } = self;
        from.iter_mut().zip(values).for_each(|(from, value)| *from = value - values[0]);
        // Each round transforms the last axis and moves it to the front.
        for (&side, basis) in patch.iter().zip(&*bases).rev().filter(|&(&side, _)| side > 1) {
            for (to, cosine) in to.chunks_mut(values.len() / side).zip(basis.chunks(side)) {
                for (to, row) in to.iter_mut().zip(from.chunks(side)) {
                    *to = row.iter().zip(cosine).map(|(a, b)| a * b).sum();
                }
            }
            std::mem::swap(from, to);
        }
        from
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kind {
    /// It holds a NaN, or is mostly constant.
    Blank,
    /// Many samples share its least or its greatest value.
    Clipped,
    Free,
}

fn kind(values: &[f32]) -> Kind {
    let (least, most) = values.iter().fold((f32::MAX, f32::MIN), |(a, b), &value| (a.min(value), b.max(value)));
    let count = |bound: f32| values.iter().filter(|&&value| value == bound).count();
    let ties = values.windows(2).filter(|pair| pair[0] == pair[1]).count();
    if 2 * ties >= values.len() - 1 || values.iter().any(|value| value.is_nan()) {
        Kind::Blank
    } else if count(least).max(count(most)) > (values.len() / 8).max(1) {
        Kind::Clipped
    } else {
        Kind::Free
    }
}

/// Patches overlap by half.
pub(super) fn each_patch(blocks: &[Array3<f32>], patch: [usize; 3], mut visit: impl FnMut(&[f32])) {
    let mut values = Vec::new();
    let mut unpack = |window: ArrayView3<'_, f32>| {
        values.clear();
        window.iter().for_each(|&value| values.push(value));
        visit(&values);
    };
    let stride = patch.map(|side| (side / 2).max(1));
    blocks.iter().for_each(|block| block.windows_with_stride(patch, stride).into_iter().for_each(&mut unpack));
}

/// The squared coefficients of the usable patches, one patch after another.
fn powers(blocks: &[Array3<f32>], patch: [usize; 3]) -> Vec<f32> {
    let mut kinds = Vec::new();
    each_patch(blocks, patch, |values| kinds.push(kind(values)));
    let count = |least: Kind| kinds.iter().filter(|&&kind| kind >= least).count();
    // Clipping hides noise, so such patches serve only where there is little else.
    let least = if 4 * count(Kind::Free) >= count(Kind::Clipped) { Kind::Free } else { Kind::Clipped };
    // Even a drawing has the odd patch, at a corner, that is not blank.
    if 100 * count(least) < kinds.len() {
        return Vec::new();
    }

    let len: usize = patch.iter().product();
    let every = (count(least) * len).div_ceil(MOST).max(1);
    let (mut kinds, mut usable, mut powers) = (kinds.iter(), 0, Vec::new());
    let mut transform = Transform::new(patch);
    each_patch(blocks, patch, |values| {
        let is_usable = kinds.next().is_some_and(|&kind| kind >= least);
        usable += usize::from(is_usable);
        if is_usable && usable % every == 0 {
            powers.extend(transform.of(values).iter().map(|coefficient| coefficient * coefficient));
        }
    });
    powers
}

/// Patches that are picked for their low power would understate it. So the odd frequencies pick
/// the patches in which the even ones are measured, and the reverse: in noise the two are independent.
fn bands(powers: &[f32], patch: [usize; 3]) -> Vec<Band> {
    let len = patch.iter().product();
    let patches: Vec<&[f32]> = powers.chunks(len).collect();
    if patches.is_empty() {
        return Vec::new();
    }
    let indices: Vec<[usize; 3]> = ndarray::indices(patch).into_iter().map(Into::into).collect();
    let half = |parity: usize| (1..len).filter(|&at| indices[at].iter().sum::<usize>() % 2 == parity).collect();
    let halves: [Vec<usize>; 2] = [half(0), half(1)];
    let mean = |patches: &[&[f32]], at: usize| {
        (patches.iter().map(|patch| f64::from(patch[at])).sum::<f64>() / patches.len() as f64).max(1e-12)
    };
    let all: Vec<f64> = (0..len).map(|at| mean(&patches, at)).collect();
    let ends = GROUPS.map(|share| ((share * patches.len() as f64).max(share * 200.0) as usize).min(patches.len()));
    let groups = [0..ends[0], if ends[0] < ends[1] { ends[0] } else { 0 }..ends[1]];

    let mut means = [all.clone(), all.clone()];
    let mut telling: Vec<f64> = all.iter().map(|power| power.recip()).collect();
    for _ in 0..3 {
        let score =
            |patch: &[f32], half: &[usize]| half.iter().map(|&at| telling[at] * f64::from(patch[at])).sum::<f64>();
        for (picking, measured) in [(&halves[0], &halves[1]), (&halves[1], &halves[0])] {
            let mut ranked: Vec<(f64, &[f32])> = patches.iter().map(|&patch| (score(patch, picking), patch)).collect();
            ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
            for (means, group) in means.iter_mut().zip(&groups) {
                let mut group: Vec<&[f32]> = ranked[group.clone()].iter().map(|&(_, patch)| patch).collect();
                // A symmetric shape shows in one half only.
                let typical = median(group.iter().map(|patch| score(patch, measured))).unwrap_or(f64::INFINITY);
                group.retain(|patch| score(patch, measured) <= 3.0 * typical);
                measured.iter().for_each(|&at| means[at] = mean(&group, at));
            }
        }
        // The likelihood ratio of structure to noise.
        telling = means[0].iter().zip(&all).map(|(flat, all)| (1.0 / flat - 1.0 / all).max(0.05 / flat)).collect();
    }
    let ([flattest, next], patches) = (means, patches.len());
    (1..len)
        .map(|at| Band { patch, index: indices[at], flattest: flattest[at], next: next[at], all: all[at], patches })
        .collect()
}
