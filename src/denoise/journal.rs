//! What a run tells, and asks, whoever keeps its checkpoint.

use std::ops::Range;

use super::{certificate::Certificate, spill::SourceAndSink};
use crate::{Source, error::Result, volume::Region};

/// What a run has decided.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RunParameters {
    pub weight: f64,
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
    /// The course of the run that this one resumes.
    fn parameters(&self) -> Option<RunParameters> {
        None
    }

    /// From here on, nothing that has been written counts.
    fn begin(&mut self, _course: &RunParameters) -> Result<()> {
        Ok(())
    }

    /// The sums over what has been written of `wanted`, and the regions that are left.
    fn left(&self, wanted: &[Range<usize>]) -> (Certificate, Vec<Region>) {
        (Certificate::default(), vec![wanted.into()])
    }

    /// The sink has taken a region. One may come twice, if a device was lost.
    fn written(&mut self, _region: &[Range<usize>], _sums: Certificate) -> Result<()> {
        Ok(())
    }

    /// A pass over one image, of which `region` is wanted, has left `state` after `steps` in all.
    fn passed(&mut self, _region: &[Range<usize>], _steps: usize, _state: &mut dyn Source) -> Result<()> {
        Ok(())
    }

    /// The last steps and state that were [passed](Self::passed) for just this region, and kept.
    fn state(&mut self, _region: &[Range<usize>], _shape: &[usize]) -> Option<(usize, Box<dyn SourceAndSink>)> {
        None
    }
}

impl Journal for () {}
