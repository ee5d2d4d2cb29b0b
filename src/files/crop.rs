//! The box that a job is limited to, and the header of a volume that is cut down to it.

use std::{ops::Range, str::FromStr};

use crate::{
    error::{Error, Result, ensure, err},
    formats::Header,
    volume::{Axes, Region, region_shape, show_shape},
};

/// `START:END` for each axis, or for each spatial one. Either may be left out, and `N` is `N:N+1`.
#[derive(Clone, Debug)]
pub(crate) struct Crop(Vec<Span>);

#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: usize,
    /// `None` is the end of the axis.
    end: Option<usize>,
}

impl FromStr for Crop {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number =
            |text: &str| Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse::<usize>).transpose().ok();
        let range = |text: &str| match text.split_once(':') {
            Some((start, end)) => Some(Span { start: number(start)?.unwrap_or(0), end: number(end)? }),
            None => number(text)?.map(|at| Span { start: at, end: Some(at.saturating_add(1)) }),
        };
        let ranges = text.split(',').map(range).collect::<Option<_>>().map(Self);
        ranges.ok_or_else(|| {
            err!(
                InvalidArgument,
                setting = region,
                "`{text}` is not a region; give START:END for each axis, as in 0:64,100:356,:"
            )
        })
    }
}

impl Crop {
    pub fn of(region: &[Range<usize>]) -> Self {
        Self(region.iter().map(|range| Span { start: range.start, end: Some(range.end) }).collect())
    }

    pub fn resolve(&self, shape: &[usize], axes: &Axes) -> Result<Region> {
        let (shown, for_all) = (show_shape(shape), self.0.len() == shape.len());
        let spatial = axes.spatial().filter(|&spatial| spatial).count();
        ensure!(
            for_all || self.0.len() == spatial,
            InvalidArgument,
            [region],
            "the region has {} ranges, but the input is {shown} ({axes}); give one for each axis",
            self.0.len()
        );
        let mut given = self.0.iter();
        let range = |((&side, spatial), letter): ((&usize, bool), char)| {
            let Span { start, end } = (for_all || spatial).then(|| given.next()).flatten().copied().unwrap_or_default();
            let end = end.unwrap_or(side);
            ensure!(
                start < end && end <= side,
                InvalidArgument,
                [region],
                "the range {start}:{end} is empty or passes the end of {letter}, as the input is {shown} ({axes})"
            );
            Ok(start..end)
        };
        shape.iter().zip(axes.spatial()).zip(axes.as_str().chars()).map(range).collect()
    }
}

pub(super) fn show(region: &[Range<usize>]) -> String {
    region.iter().map(|range| format!("{}:{}", range.start, range.end)).collect::<Vec<_>>().join(",")
}

/// The header of a region of a volume, which stays where it was in space.
pub(super) fn header_of(region: &[Range<usize>], whole: &Header, axes: &Axes) -> Header {
    let mut header = Header { shape: region_shape(region), ..whole.clone() };
    if let Some(kept) = whole.channel_axis().and_then(|axis| whole.extras.channels.get(region[axis].clone())) {
        header.extras.channels = kept.into();
    }
    let starts = region.iter().zip(axes.spatial()).filter_map(|(range, spatial)| spatial.then_some(range.start));
    if let Some(placement) = &mut header.placement {
        for (axis, (start, direction)) in starts.zip(&placement.directions).enumerate() {
            let distance = start as f64 * whole.spacing.as_ref().map_or(1.0, |spacing| spacing[axis]);
            placement.origin.iter_mut().zip(direction).for_each(|(origin, along)| *origin += distance * along);
        }
    }
    header
}
