//! How a run records its progress in a checkpoint, and learns what an earlier run has done.

use std::{ops::Range, time::Duration};

use super::{certificate::Certificate, spill::SourceAndSink};
use crate::{Source, error::Result, volume::Region};

/// The weight, the offset and the count of iterations that a run has settled on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RunParameters {
    pub weight: f64,
    pub offset: f64,
    pub iterations: usize,
    pub shortfalls: Vec<Shortfall>,
}

/// A count of iterations that fell short of the tolerance, and the error bound that it reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shortfall {
    pub iterations: usize,
    pub bound: f64,
}

/// Regions are in the source's coordinates. The defaults keep nothing.
pub(crate) trait Journal: Send {
    /// The parameters of the run that this one resumes.
    fn parameters(&self) -> Option<RunParameters> {
        None
    }

    /// Starts again with these parameters. Whatever was written before no longer counts as done.
    fn begin(&mut self, _course: &RunParameters) -> Result<()> {
        Ok(())
    }

    /// The sums over what has been written of `wanted`, and the regions that are left.
    fn left(&self, wanted: &[Range<usize>]) -> (Certificate, Vec<Region>) {
        (Certificate::default(), vec![wanted.into()])
    }

    /// A region has been written to the sink. One may come twice, if a device was lost.
    fn written(&mut self, _region: &[Range<usize>], _sums: Certificate) -> Result<()> {
        Ok(())
    }

    /// A pass over one image has ended. `state` holds the solver's fields after `steps` of the schedule, and `region`
    /// is the part of the image that is wanted.
    fn passed(&mut self, _region: &[Range<usize>], _steps: usize, _state: &mut dyn Source) -> Result<()> {
        Ok(())
    }

    /// The last state that was [offered](Self::passed) for exactly this region, if it was kept, and its number of
    /// steps.
    fn state(&mut self, _region: &[Range<usize>], _shape: &[usize]) -> Option<(usize, Box<dyn SourceAndSink>)> {
        None
    }

    /// The most work that a break should lose, if this journal outlives one.
    fn loss_limit(&self) -> Option<Duration> {
        None
    }

    /// Whether there is room to keep a state of this size.
    fn has_room_for(&self, _bytes: u64) -> bool {
        false
    }
}

impl Journal for () {}
