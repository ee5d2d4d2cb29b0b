//! A header as the writers of all the descriptions see it.

use super::{kept::Kept, layout::Axis};
use crate::formats::{Channel, Header};

/// How many of the last axes make up a page. Channels that come last are interleaved samples.
pub(crate) fn page_rank(header: &Header) -> usize {
    let interleaved = header.axes.as_ref().is_some_and(|axes| axes.as_str().ends_with(['C', 'S']));
    match header.shape[..] {
        [.., _, _, 2..=0xffff] if interleaved => 3,
        _ => header.shape.len().min(2),
    }
}

pub(super) struct Output<'a> {
    pub header: &'a Header,
    /// Empty if the axes have no labels.
    pub letters: &'a str,
    /// The labelled axes that number the pages.
    pub outer: Vec<Axis>,
    /// Those that are interleaved in a pixel.
    pub samples: usize,
    /// One for each place along C, or none.
    pub channels: &'a [Channel],
    pub kept: Kept,
}

impl<'a> Output<'a> {
    pub fn new(header: &'a Header) -> Self {
        let (letters, rank, shape) = (header.axes().unwrap_or_default(), page_rank(header), &header.shape);
        let outer = letters.chars().zip(shape.iter().copied()).take(shape.len() - rank).collect();
        let samples = if rank == 3 { shape[shape.len() - 1] } else { 1 };
        let channels = Some(&header.extras.channels[..]).filter(|channels| channels.len() == header.channel_count());
        let mut output =
            Self { header, letters, outer, samples, channels: channels.unwrap_or_default(), kept: Kept::of(header) };
        if header.spacing.is_some() || !output.has_upright_pages() {
            output.kept.pixel_size = None;
        }
        output
    }

    /// Whether a page's rows are Y and its columns X.
    pub fn has_upright_pages(&self) -> bool {
        self.letters[self.outer.len()..].starts_with("YX")
    }

    /// The length of the axis with this letter among those that number the pages.
    pub fn side(&self, letter: char) -> usize {
        self.outer.iter().find(|axis| axis.0 == letter).map_or(1, |axis| axis.1)
    }

    /// Whether the channels are the samples of a pixel, and so have no pages of their own.
    pub fn has_interleaved_channels(&self) -> bool {
        self.samples > 1 && self.letters.ends_with('C')
    }

    pub fn origin(&self) -> Option<[f64; 3]> {
        self.header.placement.as_ref().map(|placement| placement.origin).filter(|&origin| origin != [0.0; 3])
    }
}
