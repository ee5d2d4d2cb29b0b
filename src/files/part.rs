//! One task of a job array, and the chunks that are its share.

use std::{fmt, str::FromStr};

use crate::{
    error::{Error, Result, err},
    volume::{Axes, Region, whole},
};

pub(super) const MAX_PARTS: usize = 100_000;

/// `I/N`, with `I` from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Part {
    pub index: usize,
    pub count: usize,
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let part = |(index, count): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        text.split_once('/').and_then(part).ok_or_else(|| not_a_part(text))?.checked()
    }
}

fn not_a_part(text: impl fmt::Display) -> Error {
    err!(
        InvalidArgument,
        setting = part,
        "`{text}` is not a part; give I/N, with I from 0 to N-1 and N at most {MAX_PARTS}"
    )
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl Part {
    pub(super) fn checked(self) -> Result<Self> {
        if self.index < self.count && self.count <= MAX_PARTS { Ok(self) } else { Err(not_a_part(self)) }
    }

    /// As [`chunks`](Self::chunks), for a volume with these axes. Coupled channels stay together.
    pub(super) fn share(self, counts: &[usize], axes: &Axes, couples_channels: bool) -> Region {
        let together = if couples_channels { axes.channels(counts).axes().to_vec() } else { Vec::new() };
        let divisible = (0..counts.len()).map(|axis| if together.contains(&axis) { 1 } else { counts[axis] });
        let mut region = self.chunks(&Vec::from_iter(divisible), &Vec::from_iter(axes.spatial()));
        together
            .into_iter()
            .for_each(|axis| region[axis] = region[axis].start * counts[axis]..region[axis].end * counts[axis]);
        region
    }

    /// This part's box of a grid of chunks, found by halving. It is empty if the chunks run out.
    /// Stores that are under way depend on this rule, so a change needs a new format version.
    fn chunks(mut self, counts: &[usize], spatial: &[bool]) -> Region {
        let mut region = whole(counts);
        while self.count > 1 {
            // Cuts between images need no halo, and cuts across the slowest axes keep slices whole.
            let even =
                |axis: &usize| region[*axis].len().is_multiple_of(self.count) || region[*axis].len() >= 4 * self.count;
            let axis = (0..counts.len()).filter(even).min_by_key(|&axis| spatial[axis]);
            let axis = axis.or((0..counts.len()).rev().max_by_key(|&axis| region[axis].len())).unwrap_or(0);
            let (range, half) = (&mut region[axis], self.count / 2);
            let taken = ((range.len() * half + self.count / 2) / self.count).max(range.len().min(1));
            // The parts are shared out as the chunks were, so that none is idle while another has two.
            let first = ((self.count * taken + range.len() / 2) / range.len().max(1)).clamp(1, self.count - 1);
            if self.index < first {
                (range.end, self.count) = (range.start + taken, first);
            } else {
                (range.start, self.index, self.count) = (range.start + taken, self.index - first, self.count - first);
            }
        }
        region
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{files::boxes::Boxes, volume::volume_len};

    #[test]
    fn parts_cover_the_chunks_once_and_about_evenly() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let counts: Vec<usize> = (0..rng.usize(1..5)).map(|_| rng.usize(1..20)).collect();
            let spatial: Vec<bool> = counts.iter().map(|_| rng.bool()).collect();
            let (count, total) = (rng.usize(1..40), counts.iter().product::<usize>() as u64);
            let mut covered = Boxes::default();
            for region in (0..count).map(|index| Part { index, count }.chunks(&counts, &spatial)) {
                let chunks = volume_len(&region);
                assert!(chunks == 0 || covered.insert(&region) == chunks);
                assert!(chunks <= 2 * total.div_ceil(count as u64), "{counts:?} in {count}: {region:?}");
            }
            assert_eq!(covered.samples(), total);
        }
    }
}
