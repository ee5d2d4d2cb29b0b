//! Runs whose report is completed only if somebody asks for it. Python's `Prox` is made of them.

use super::{Denoiser, Report, report::Observer, solve::Outcome};
use crate::{
    DType, Sink, Source,
    error::{Result, ensure},
    kernel::InOut,
};

/// A run that may still be under way on the device.
pub struct Started {
    outcome: Outcome,
    dtypes: InOut<DType>,
}

impl Denoiser {
    /// Runs in place if there is no source. Only an [inner step](super::builder::Settings::is_inner_step) may return
    /// before it is over.
    pub(crate) fn start(
        &mut self,
        source: Option<&mut dyn Source>,
        sink: &mut dyn Sink,
        observer: &mut Observer<'_>,
    ) -> Result<Started> {
        let dtypes = InOut { input: source.as_ref().map_or(sink.dtype(), |it| it.dtype()), output: sink.dtype() };
        Ok(Started { outcome: self.run_on(source, sink, observer)?, dtypes })
    }

    /// Waits for the run, which must be the last that was started.
    pub(crate) fn finish(&self, Started { outcome, dtypes }: &Started) -> Result<Report> {
        let (report, mut sums) = (outcome.report.clone(), outcome.sums);
        if self.solver.log.is_empty() {
            return Ok(report);
        }
        sums.merge(self.solver.log.read()?);
        ensure!(
            sums.twice_gap.is_finite(),
            InvalidData,
            [keep_nan = "true"],
            "the last input held a NaN or an infinity, where its result is NaN, or a value that is far too large \
             for the weight; if the solver diverged, take smaller steps"
        );
        let accuracy = sums.accuracy(&report.settings.typical_choice(), false, *dtypes);
        let report = report.with_accuracy(&accuracy);
        self.advice.on_result(&self.solver.settings.problem, &report, &accuracy);
        Ok(report)
    }
}
