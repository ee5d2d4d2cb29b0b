//! Cuts what a step uploads or downloads into pieces that each fit a staging buffer.
//!
//! A step of a large volume is hundreds of megabytes, and pinning several such buffers would take
//! longer than the run. So the inbox is filled, and the outbox emptied, a few slices at a time.

use std::ops::Range;

use crate::kernel::{BusType, Window, voxels};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    /// Those of one channel of the image, by its number.
    Samples(BusType, usize),
    /// The certificate's partial sums, which take this many bytes.
    Sums(usize),
    /// One of the fields that are carried, by its number.
    Field(usize),
}

/// Some slices of one kind of content.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Segment {
    pub content: Content,
    /// In the image's coordinates.
    pub window: Window,
    /// Where it lies in the staging buffer.
    pub bytes: Range<usize>,
}

/// An unbroken part of an inbox or an outbox, which one transfer moves.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Piece {
    pub image: u64,
    /// All that the step loads or emits, in the image's coordinates.
    pub step_window: Window,
    /// Where it starts in the inbox or the outbox.
    pub offset: usize,
    pub segments: Vec<Segment>,
}

impl Piece {
    /// Appends the contents, which follow one another in the inbox or the outbox from byte `at` on,
    /// and starts a new piece whenever one is full. `slot_bytes` must hold the sums, and a slice of `f32`.
    pub fn cut(self, mut at: usize, contents: impl Iterator<Item = Content>, slot_bytes: usize) -> Vec<Self> {
        let [slices, rows, columns] = self.step_window.clone();
        let (mut full, mut current) = (Vec::new(), self);
        for content in contents {
            let mut left = slices.clone();
            while !left.is_empty() {
                let start = at - current.offset;
                let (count, bytes) = content.fitting(left.len(), rows.len() * columns.len(), slot_bytes - start);
                if count == 0 {
                    assert!(start > 0, "a staging buffer of {slot_bytes} bytes holds nothing of {content:?}");
                    let next =
                        Self { offset: at, segments: Vec::new(), step_window: current.step_window.clone(), ..current };
                    full.push(std::mem::replace(&mut current, next));
                    continue;
                }
                let window = [left.start..left.start + count, rows.clone(), columns.clone()];
                current.segments.push(Segment { content, window, bytes: start..start + bytes });
                (at, left.start) = (at + bytes, left.start + count);
            }
        }
        full.push(current);
        full
    }

    pub fn bytes(&self) -> usize {
        self.segments.last().map_or(0, |segment| segment.bytes.end)
    }

    /// Whether it holds the first of the step's samples.
    pub fn starts_samples(&self) -> bool {
        let starts = |segment: &Segment| segment.window[0].start == self.step_window[0].start;
        self.segments.iter().any(|segment| matches!(segment.content, Content::Samples(_, 0)) && starts(segment))
    }

    /// Whether it holds the last of the step's slices of this content.
    pub fn ends(&self, content: Content) -> bool {
        self.segments
            .iter()
            .any(|segment| segment.content == content && segment.window[0].end == self.step_window[0].end)
    }

    /// Where a segment's samples lie among those of the whole step.
    pub fn samples_of(&self, segment: &Segment) -> Range<usize> {
        let [slices, rows, columns] = &self.step_window;
        let start = (segment.window[0].start - slices.start) * rows.len() * columns.len();
        start..start + voxels(&segment.window)
    }
}

impl Content {
    /// How many of `slices` fit in `room` bytes, and the bytes that they take.
    fn fitting(self, slices: usize, slice_voxels: usize, room: usize) -> (usize, usize) {
        let bus_type = match self {
            Self::Sums(bytes) => return (if bytes <= room { slices } else { 0 }, bytes),
            Self::Samples(bus_type, _) => bus_type,
            Self::Field(_) => BusType::F32,
        };
        let bytes = |slices: usize| 4 * bus_type.words(slices * slice_voxels);
        // Transfers move whole words, so short integers are cut only where a word is sure to end.
        let count = if bytes(slices) <= room { slices } else { room / (4 * slice_voxels) * (32 / bus_type.bits()) };
        (count, bytes(count))
    }
}
