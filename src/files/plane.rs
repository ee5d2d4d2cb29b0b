//! Slices through the middle of a region, thinned to what a picture can show.

use std::ops::Range;

use super::{opened::OpenedJob, picture::Slice};
use crate::{
    DType, Samples, Sink, Source,
    denoise::offset_of,
    error::{Result, advise, err},
    number,
    volume::{Lattice, Number, Region, Seal, SinkBlock, SourceBlock, spread},
};

/// However thin a slice is, it gets this many pixels.
const THINNEST: usize = 16;
/// A picture of more would be too tall to open.
const MOST_CHANNELS: usize = 16;

pub(super) struct Plane {
    /// Its length is 1 along every axis except the rows, the columns and the colours.
    pub region: Region,
    /// Where it lies along the other axes, such as `Z=12`.
    pub place: String,
    pub pixels: [usize; 2],
    /// The axes of its rows and its columns.
    across: [Option<usize>; 2],
    colours: usize,
}

/// The spatial axes along which `region` has some length, each with its spacing.
pub(super) fn long_axes(opened: &OpenedJob, region: &[Range<usize>]) -> Vec<(usize, f64)> {
    let spatial = opened.axes.spatial().enumerate().filter_map(|(axis, spatial)| spatial.then_some(axis));
    let spacing = |index: usize| opened.header.spacing.as_ref().map_or(1.0, |spacing| spacing[index]);
    spatial
        .enumerate()
        .map(|(index, axis)| (axis, spacing(index)))
        .filter(|&(axis, _)| region[axis].len() > 1)
        .collect()
}

/// The part of `region` for each picture of it: one for each channel, unless they are the colours of one image.
pub(super) fn channel_regions(opened: &OpenedJob, region: &[Range<usize>]) -> Vec<Region> {
    let last = region.len() - 1;
    let mut regions = opened.channels().split(region);
    if is_rgb(opened, region) {
        regions.retain(|part| part[last].start == 0);
        regions.iter_mut().for_each(|part| part[last] = region[last].clone());
    }
    if regions.len() > MOST_CHANNELS {
        advise!(Warn, [region], "the picture shows the first {MOST_CHANNELS} of the {} channels", regions.len());
        regions.truncate(MOST_CHANNELS);
    }
    regions
}

fn is_rgb(opened: &OpenedJob, region: &[Range<usize>]) -> bool {
    opened.axes.as_str().ends_with(['C', 'S'])
        && region.last().is_some_and(|last| matches!((last.start, last.len()), (0, 3 | 4)))
}

impl Plane {
    /// One for each pair of long axes, the last pair first, of the first time point and the first channel of
    /// `region`, or of its colours.
    /// They share one scale, at which no side is over `most` pixels.
    pub fn through(opened: &OpenedJob, region: &[Range<usize>], most: usize) -> Vec<Self> {
        let long = long_axes(opened, region);
        let extent = |(axis, spacing): (usize, f64)| region[axis].len() as f64 * spacing;
        let finest = long.iter().map(|&(_, spacing)| spacing).fold(f64::MAX, f64::min);
        let zoom = most as f64 * finest / long.iter().copied().map(extent).fold(finest, f64::max);
        // At a whole number of pixels to the voxel, noise is drawn without a pattern.
        let scale = if zoom > 1.0 { zoom.floor() } else { zoom } / finest;
        let pairs = match long[..] {
            [z, y, x] => vec![[Some(y), Some(x)], [Some(z), Some(x)], [Some(z), Some(y)]],
            [y, x] => vec![[Some(y), Some(x)]],
            _ => vec![[None, long.first().copied()]],
        };
        let letters: Vec<(char, bool)> = opened.axes.as_str().chars().zip(opened.axes.spatial()).collect();
        let last = region.len() - 1;
        let colours = if is_rgb(opened, region) { 3 } else { 1 };

        let plane = |pair: [Option<(usize, f64)>; 2]| {
            let across = pair.map(|side| side.map(|(axis, _)| axis));
            let (mut region, mut place) = (region.to_vec(), Vec::new());
            for (axis, range) in region.iter_mut().enumerate().filter(|(axis, _)| !across.contains(&Some(*axis))) {
                let (letter, spatial) = letters[axis];
                let at = range.start + if spatial { range.len() / 2 } else { 0 };
                *range = at..at + if axis == last { colours } else { 1 };
                if range.len() == 1 && opened.input.header.shape[axis] > 1 {
                    place.push(format!("{letter}={at}"));
                }
            }
            let pixels = pair.map(|side| (side.map_or(0.0, extent) * scale).round() as usize);
            Self {
                region,
                place: place.join(" "),
                pixels: pixels.map(|side| side.clamp(THINNEST, most)),
                across,
                colours,
            }
        };
        pairs.into_iter().map(plane).collect()
    }

    fn count(&self, side: usize) -> usize {
        self.across[side].map_or(1, |axis| self.region[axis].len().min(self.pixels[side]))
    }

    /// For a volume that holds `frame` of the input.
    pub fn lattice(&self, frame: &[Range<usize>]) -> Lattice<f64> {
        let picks = |(axis, range): (usize, &Range<usize>)| {
            let count =
                self.across.iter().position(|&own| own == Some(axis)).map_or(range.len(), |side| self.count(side));
            spread(range, count, 1).map(|at| at - frame[axis].start).collect()
        };
        Lattice::new(self.region.iter().enumerate().map(picks).collect())
    }

    /// Its values are counted from `offset`.
    pub fn slice(&self, lattice: &Lattice<f64>, offset: f64) -> Result<Slice> {
        let values = lattice.view()?.iter().map(|&value| f32::nearest(value - offset)).collect();
        Slice::from_shape_vec((self.count(0), self.count(1), self.colours), values)
            .map_err(|cause| err!(InvalidArgument, "{cause}"))
    }
}

/// What pictures of these lattices subtract, so that `f32` resolves them.
pub(super) fn offset(lattices: &[Lattice<f64>], dtype: DType) -> Result<f64> {
    let views = lattices.iter().map(Lattice::view).collect::<Result<Vec<_>>>()?;
    Ok(offset_of(views.iter().flatten().copied(), dtype))
}

/// What a legend calls values from which `offset` was subtracted.
pub(super) fn less_offset(name: &str, offset: f64) -> String {
    if offset == 0.0 { name.into() } else { format!("{name} minus {}", number::exact(offset)) }
}

/// A source or a sink that also shows its samples to some lattices as they pass.
pub(super) struct Tap<'a, V: ?Sized>(pub &'a mut V, pub &'a mut [Lattice<f64>]);

impl<V: Source + ?Sized> Source for Tap<'_, V> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        self.0.read(region, out)?;
        self.1.iter_mut().try_for_each(|lattice| lattice.take(region, out))
    }

    fn as_source_blocks(&mut self, region: &[Range<usize>], most: usize, seal: Seal) -> Option<Vec<SourceBlock<'_>>> {
        self.1.is_empty().then(|| self.0.as_source_blocks(region, most, seal))?
    }

    fn as_chunk_shape(&self, seal: Seal) -> Option<Vec<usize>> {
        self.0.as_chunk_shape(seal)
    }

    fn will_read(&mut self, picks: &[Vec<usize>], seal: Seal) {
        self.0.will_read(picks, seal);
    }

    fn as_reversed(&mut self, seal: Seal) -> Option<&mut dyn Source> {
        self.0.as_reversed(seal)
    }
}

impl<V: Sink + ?Sized> Sink for Tap<'_, V> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        self.0.write(region, samples)?;
        self.1.iter_mut().try_for_each(|lattice| lattice.take(region, samples))
    }

    fn as_sink_blocks(&mut self, region: &[Range<usize>], most: usize, seal: Seal) -> Option<Vec<SinkBlock<'_>>> {
        self.1.is_empty().then(|| self.0.as_sink_blocks(region, most, seal))?
    }
}
