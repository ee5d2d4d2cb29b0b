//! What a checkpoint says is done, and its record.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{
    boxes::Boxes,
    record::{ChoiceRecord, SumsRecord},
};
use crate::{
    denoise::{Certificate, MAX_ITERATIONS, RunParameters, Shortfall},
    volume::{Region, checked_len, region_shape, whole},
};

#[derive(Default)]
pub(super) struct Completed {
    pub parameters: Option<RunParameters>,
    pub boxes: Boxes,
    pub sums: Certificate,
    pub state: Option<SavedState>,
    pub next_state: Option<NextState>,
    pub seconds: f64,
}

/// The fields that a leg has left of one image, in a file of their own.
#[derive(Clone, PartialEq)]
pub(super) struct SavedState {
    pub region: Region,
    /// The steps of the schedule that they have behind them.
    pub steps: usize,
}

/// The state that a leg is writing.
pub(super) struct NextState {
    pub state: SavedState,
    /// Along z, y and x of the solver, from the corner of the region's halo.
    pub windows: Boxes,
}

/// The keys of `checkpoint.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct CheckpointRecord {
    #[serde(flatten)]
    choice: ChoiceRecord,
    #[serde(default)]
    offset: f64,
    iterations: Option<usize>,
    /// Each is a count of iterations and its bound.
    #[serde(default)]
    shortfalls: Vec<(usize, f64)>,
    written: Vec<RegionRecord>,
    sums: SumsRecord,
    state: Option<StateRecord>,
    next_state: Option<NextStateRecord>,
    pub seconds: f64,
    pub kernels: String,
    pub result_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct StateRecord {
    region: RegionRecord,
    steps: usize,
}

#[derive(Serialize, Deserialize)]
struct NextStateRecord {
    #[serde(flatten)]
    state: StateRecord,
    written: Vec<RegionRecord>,
}

/// A start and an end for each axis.
type RegionRecord = Vec<[usize; 2]>;

impl Completed {
    pub fn to_record(&self, more_seconds: f64, kernels: &str, result_bytes: u64) -> CheckpointRecord {
        let ends = |region: &Region| region.iter().map(|range| [range.start, range.end]).collect();
        let state = |state: &SavedState| StateRecord { region: ends(&state.region), steps: state.steps };
        let parameters = self.parameters.as_ref();
        let shortfalls = parameters.into_iter().flat_map(|parameters| &parameters.shortfalls);
        CheckpointRecord {
            choice: parameters.map(|parameters| ChoiceRecord::of(&parameters.choice)).unwrap_or_default(),
            offset: parameters.map_or(0.0, |parameters| parameters.offset),
            iterations: parameters.map(|parameters| parameters.iterations),
            shortfalls: shortfalls.map(|shortfall| (shortfall.iterations, shortfall.bound)).collect(),
            written: self.boxes.regions().iter().map(ends).collect(),
            sums: self.sums.into(),
            state: self.state.as_ref().map(state),
            next_state: self.next_state.as_ref().map(|next| NextStateRecord {
                state: state(&next.state),
                written: next.windows.regions().iter().map(ends).collect(),
            }),
            seconds: self.seconds + more_seconds,
            kernels: kernels.into(),
            result_bytes,
        }
    }

    /// `None` if a number makes no sense for a run that writes `wanted`.
    pub fn from_record(record: &CheckpointRecord, wanted: &[Range<usize>]) -> Option<Self> {
        let state =
            |state: &StateRecord| Some(SavedState { region: region(&state.region, wanted)?, steps: state.steps });
        Some(Self {
            parameters: Some(RunParameters {
                choice: record.choice.choice()?,
                offset: record.offset,
                iterations: record.iterations.filter(|count| (1..=MAX_ITERATIONS).contains(count))?,
                shortfalls: record
                    .shortfalls
                    .iter()
                    .map(|&(iterations, bound)| Shortfall { iterations, bound })
                    .collect(),
            }),
            boxes: boxes(&record.written, wanted)?,
            sums: record.sums.into(),
            state: match &record.state {
                Some(found) => Some(state(found)?),
                None => None,
            },
            next_state: match &record.next_state {
                Some(next) => Some(NextState {
                    state: state(&next.state)?,
                    windows: boxes(&next.written, &whole(&[usize::MAX; 3]))?,
                }),
                None => None,
            },
            seconds: record.seconds,
        })
    }
}

/// `None` unless it is a box within `outer`.
fn region(ends: &RegionRecord, outer: &[Range<usize>]) -> Option<Region> {
    let region: Region = ends.iter().map(|&[start, end]| start..end).collect();
    let is_within =
        |(own, all): (&Range<usize>, &Range<usize>)| all.start <= own.start && !own.is_empty() && own.end <= all.end;
    let is_sound = region.len() == outer.len() && checked_len(&region_shape(&region)).is_some();
    (is_sound && region.iter().zip(outer).all(is_within)).then_some(region)
}

fn boxes(records: &[RegionRecord], outer: &[Range<usize>]) -> Option<Boxes> {
    let mut boxes = Boxes::default();
    for ends in records {
        boxes.insert(&region(ends, outer)?);
    }
    Some(boxes)
}
