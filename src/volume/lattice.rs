//! A sparse sample of a volume: the voxels at some chosen places along each axis.

use std::ops::Range;

use ndarray::ArrayViewD;

use super::{Element, Region, Samples, Source, region_len, with_element};
use crate::error::{Result, err};

/// With a larger buffer, more would be read of what lies between the places.
const IN_ORDER_BYTES: u64 = 1 << 20;

pub(crate) struct Lattice<T> {
    /// For each axis, at least one index, ascending.
    picks: Vec<Vec<usize>>,
    /// NaN until they are seen.
    values: Vec<T>,
}

/// The first indices of `count` runs of `run`, each in the middle of an equal part of `range`.
pub(crate) fn spread(range: &Range<usize>, count: usize, run: usize) -> impl Iterator<Item = usize> + use<> {
    let (start, len, parts) = (range.start, range.len() as u128, count as u128);
    (0..parts).map(move |part| start + (((2 * part + 1) * len / parts - run as u128).div_ceil(2)) as usize)
}

impl<T: Element> Lattice<T> {
    pub fn new(picks: Vec<Vec<usize>>) -> Self {
        Self { values: vec![T::nearest(f64::NAN); picks.iter().map(Vec::len).product()], picks }
    }

    pub fn view(&self) -> Result<ArrayViewD<'_, T>> {
        let shape: Vec<usize> = self.picks.iter().map(Vec::len).collect();
        ArrayViewD::from_shape(shape, &self.values).map_err(|cause| err!(InvalidArgument, "{cause}"))
    }

    /// Keeps those of a region's samples that lie on the lattice.
    pub fn take(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        with_element!(samples.dtype(), S => copy(&self.picks, region, samples.as_slice::<S>()?, &mut self.values));
        Ok(())
    }

    /// Reads the lattice through a buffer of at most `buffer_bytes`, or of one chunk, and decodes no part of the
    /// source twice.
    pub fn fill(&mut self, source: &mut dyn Source, buffer_bytes: u64) -> Result<()> {
        if let Some(stored) = source.reversed() {
            let mut reversed = Self::new(self.picks.iter().rev().cloned().collect());
            reversed.fill(stored, buffer_bytes)?;
            self.values = reversed.view()?.reversed_axes().iter().copied().collect();
            return Ok(());
        }
        match source.chunk_shape() {
            Some(chunk) => {
                source.announce(&self.picks);
                let filled = self.fill_by_chunks(source, &chunk);
                source.announce(&[]);
                filled
            }
            None => self.fill_in_order(source, buffer_bytes.min(IN_ORDER_BYTES)),
        }
    }

    /// Reads each chunk that holds some of the lattice.
    fn fill_by_chunks(&mut self, source: &mut dyn Source, chunk: &[usize]) -> Result<()> {
        let spans = |(picks, side): (&Vec<usize>, &usize)| -> Region {
            picks.chunk_by(|a, b| a / side == b / side).map(|picks| picks[0]..picks[picks.len() - 1] + 1).collect()
        };
        let spans: Vec<Region> = self.picks.iter().zip(chunk).map(spans).collect();
        let longest = spans.iter().map(|spans| spans.iter().map(Range::len).max().unwrap_or(1)).product();
        let mut samples = Samples::new(source.dtype(), longest)?;
        for at in ndarray::indices(spans.iter().map(Vec::len).collect::<Vec<_>>()) {
            let span: Region = spans.iter().enumerate().map(|(axis, spans)| spans[at[axis]].clone()).collect();
            samples.set_len(region_len(&span));
            source.read(&span, &mut samples)?;
            self.take(&span, &samples)?;
        }
        Ok(())
    }

    /// Each read lies wholly after the last in C order, which is what a compressed stream needs.
    fn fill_in_order(&mut self, source: &mut dyn Source, buffer_bytes: u64) -> Result<()> {
        let hull: Region = self.picks.iter().map(|picks| picks[0]..picks[picks.len() - 1] + 1).collect();
        let len_from = |axis: usize| hull[axis..].iter().fold(1usize, |len, range| len.saturating_mul(range.len()));
        let most = (buffer_bytes as usize / source.dtype().bytes()).clamp(1, len_from(0));
        // Axes before this one go an index at a time, and those after it whole.
        let Some(split) = (0..hull.len()).find(|axis| len_from(axis + 1) <= most) else { return Ok(()) };
        let runs =
            self.picks[split].chunk_by(|a, b| a + 1 == *b).flat_map(|run| run.chunks(most / len_from(split + 1)));
        let runs: Region = runs.map(|run| run[0]..run[0] + run.len()).collect();
        let outer: Vec<usize> = self.picks[..split].iter().map(Vec::len).collect();

        let (mut region, mut samples) = (hull.clone(), Samples::new(source.dtype(), most)?);
        for at in ndarray::indices(outer) {
            (0..split).for_each(|axis| region[axis] = self.picks[axis][at[axis]]..self.picks[axis][at[axis]] + 1);
            for run in &runs {
                region[split] = run.clone();
                samples.set_len(region_len(&region));
                source.read(&region, &mut samples)?;
                self.take(&region, &samples)?;
            }
        }
        Ok(())
    }
}

fn copy<S: Element, T: Element>(picks: &[Vec<usize>], region: &[Range<usize>], from: &[S], to: &mut [T]) {
    let ([picks, inner_picks @ ..], [range, inner @ ..]) = (picks, region) else { return };
    let (from_step, to_step) = (region_len(inner), to.len() / picks.len());
    for index in picks.partition_point(|&at| at < range.start)..picks.partition_point(|&at| at < range.end) {
        let (from, to) = (&from[(picks[index] - range.start) * from_step..], &mut to[index * to_step..][..to_step]);
        match inner {
            [] if S::DTYPE == T::DTYPE => to[0] = bytemuck::cast(from[0]),
            [] => to[0] = T::nearest(from[0].widen()),
            _ => copy(inner_picks, inner, from, to),
        }
    }
}
