//! How a run records its progress in a checkpoint, and learns what an earlier run has done.

use std::{ops::Range, time::Duration};

use super::{certificate::Certificate, choice::Choice, spill::SourceAndSink};
use crate::{
    error::{Result, err},
    kernel::Window,
    volume::Region,
};

/// The model, the offset and the count of iterations that a run has settled on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RunParameters {
    pub choice: Choice,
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

/// Some of an image's iterations, whose end is kept in the checkpoint.
pub(crate) struct Leg {
    /// Where the solver's fields go.
    pub state: Box<dyn SourceAndSink>,
    /// The windows of it that have yet to be written.
    pub unwritten: Vec<Window>,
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

    /// What has yet to be written of a region that has a [state](Self::state).
    fn unwritten(&self, region: &[Range<usize>]) -> Vec<Region> {
        vec![region.into()]
    }

    /// The solver's fields that the last leg left for exactly this region, and the steps of the schedule behind them.
    fn state(&mut self, _region: &[Range<usize>], _shape: &[usize]) -> Option<(usize, Box<dyn SourceAndSink>)> {
        None
    }

    /// The step at which a leg over this region ends, if one was begun and not ended.
    fn unfinished_leg(&self, _region: &[Range<usize>]) -> Option<usize> {
        None
    }

    /// Begins a leg over a region of one image, or carries on with it. It ends after `steps` of the schedule.
    fn begin_leg(&mut self, _region: &[Range<usize>], _steps: usize, _shape: &[usize]) -> Result<Leg> {
        Err(err!(InvalidArgument, "this run has no checkpoint to keep its state in"))
    }

    /// Every field of a window of the leg's state has been written.
    fn state_written(&mut self, _window: &Window) -> Result<()> {
        Ok(())
    }

    /// The leg's state is whole, and takes the place of the last one.
    fn end_leg(&mut self) -> Result<()> {
        Ok(())
    }

    /// Gives up the leg that was begun, and frees the room that it took.
    fn abandon_leg(&mut self) -> Result<()> {
        Ok(())
    }

    /// The most work that a break should lose, if this journal outlives one.
    fn loss_limit(&self) -> Option<Duration> {
        None
    }

    /// Whether there is room for this much state.
    fn has_room_for(&self, _bytes: u64) -> bool {
        false
    }
}

impl Journal for () {}
