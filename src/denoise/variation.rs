//! The value of the regulariser, from the solver's own kernels.
//!
//! With `u = f` and a dual point of zero, the duality gap is the weight times the regulariser. So a run whose steps leave
//! `u` alone measures it, for a volume of any size on any device. TGV's value is a minimum over `v`, so its steps move
//! that, and its result is a little too high.

use std::ops::ControlFlow;

use super::{
    Denoiser,
    choice::Choice,
    method::slope_schedule,
    problem::{Problem, Request},
    run::{Destination, Endpoints, Output, Span},
    task::{Ending, Task},
};
use crate::{
    Source,
    backend::block_on,
    error::{Result, err},
    kernel::{Gains, InOut, Pointwise, StepSizes},
    volume::{DiscardingSink, Region, volume_len, whole},
};

const SLOPE_ITERATIONS: usize = 500;
/// Where the mean slope is less than this share of the weight, its square may underflow.
const LEAST_SLOPE: f64 = 1e-9;

impl Denoiser {
    /// The regulariser of `source`, without the weight, summed over its time points and channels.
    pub(crate) fn variation(&mut self, source: &mut dyn Source) -> Result<f64> {
        let (given, shape) = (&self.solver.settings.problem, source.shape().to_vec());
        let needs_camera =
            || err!(InvalidArgument, [camera], "the value under shot noise depends on the camera; give it");
        let mut choice = given.typical_choice();
        if given.camera.is_none() && !choice.cameras.is_empty() {
            return Err(needs_camera());
        }
        // Any weight will do that suits the data's scale, which the last run's is likely to.
        choice.weights = vec![Some(choice.largest_weight()).filter(|&weight| weight > 0.0).unwrap_or(1.0)];
        self.solver.typical_problem(&shape, InOut::both(source.dtype()))?;
        self.solver.devices.follow(source.resident(), &self.solver.settings)?;
        let (all, offset) = (whole(&shape), if choice.cameras.is_empty() { self.choose_offset(source)? } else { 0.0 });
        let groups =
            if self.solver.is_by_channel(&choice) { self.solver.channels(&shape)?.split(&all) } else { vec![all] };

        let mut total = 0.0;
        for region in &groups {
            let mut measure = |choice: &Choice, moves_slope| self.measure(source, choice, offset, region, moves_slope);
            let of_tv = measure(&choice, false)?;
            let mean_slope = of_tv / volume_len(region) as f64;
            let is_tgv = choice.tgv_ratio.is_some();
            total += if mean_slope > 0.0 && (is_tgv || mean_slope < LEAST_SLOPE * choice.weights[0]) {
                measure(&Choice { weights: vec![mean_slope], ..choice.clone() }, is_tgv)?
            } else {
                of_tv
            };
        }
        Ok(total)
    }

    fn measure(
        &mut self,
        source: &mut dyn Source,
        choice: &Choice,
        offset: f64,
        region: &Region,
        moves_slope: bool,
    ) -> Result<f64> {
        let (solver, dtypes, shape) = (&mut self.solver, InOut::both(source.dtype()), source.shape().to_vec());
        let iterations = if moves_slope { SLOPE_ITERATIONS } else { solver.settings.problem.iterations() };
        let request = Request { choice, offset, iterations, region: region.clone(), dtypes, warm: false };
        let mut problem = Problem::new(&solver.settings, &shape, &request)?;
        if problem.is_copy {
            return Ok(0.0);
        }
        // With the workload of an ordinary run, the two share their buffers.
        let workload = solver.workload(&problem, dtypes, 1);
        let pointwise = &mut problem.constants.pointwise;
        (pointwise.lower, pointwise.upper) = (-Pointwise::UNBOUNDED, Pointwise::UNBOUNDED);
        let (weight, inverse_spacing) = (f64::from(pointwise.weight), pointwise.inverse_spacing.map(f64::from));
        problem.schedule = match choice.tgv_ratio {
            Some(_) => slope_schedule(if moves_slope { iterations } else { 0 }, &inverse_spacing).into(),
            None => [StepSizes::IDLE].into(),
        };

        let span = Span {
            first: None,
            steps_done: 0,
            first_gains: Gains::NONE,
            last: None,
            wanted: vec![problem.wanted.clone()],
        };
        let output =
            Output { sink_region: whole(&shape), sink: &mut DiscardingSink(shape, dtypes.output), journal: &mut () };
        let ends = &mut Endpoints { source, output, destination: Destination::Nowhere };
        let (task, observer) = (Task { problem: &problem, workload, span, loss_limit: None, log: None }, &mut |_| {
            ControlFlow::Continue(())
        });
        match block_on(task.run(&mut solver.devices, &mut solver.allocation, &solver.settings.scratch, ends, observer))?
        {
            // This is the gap's quadratic where the dual point has shrunk to zero.
            Ending::Done { sums, .. } => {
                let twice_gap = sums.twice_gap + sums.gap_slope + sums.gap_curvature;
                Ok(problem.scale.undo(twice_gap.max(0.0) / 2.0 / weight))
            }
            Ending::TooMuchAtRisk(_) => Err(super::io_queue::lost_track()),
        }
    }
}
