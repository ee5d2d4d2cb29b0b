//! Runs one part of a job array.

use std::path::Path;

use super::{
    identity::Identity,
    job::Job,
    opened::OpenedJob,
    part::Part,
    part_status::PartStatus,
    parts::StorePart,
    prepared::{PreparedJob, keep_for_resuming},
    progress::{StageObserver, ticks},
};
use crate::{
    Plan, Report,
    denoise::{Certificate, Journal},
    error::{Result, ensure},
    formats::Target,
    volume::{placed, region_shape, volume_len},
};

pub(super) fn run(
    job: &Job,
    part: Part,
    target: &Target,
    mut opened: OpenedJob,
    identity: &Identity,
    observer: &mut StageObserver<'_>,
) -> Result<(Report, PartStatus)> {
    let (entire, plan) = opened.denoiser(&opened.region)?;
    ensure!(
        entire.problem().tolerance.is_none(),
        InvalidArgument,
        [iterations],
        "a part cannot check a tolerance, which is for the whole; give a number of iterations"
    );
    ensure!(job.preview.is_none(), InvalidArgument, "a part sees too little for a preview; try `stillvox tune`");
    let (kernels, budget) = (entire.kernels(), opened.host_budget);
    let scratch = opened.settings.scratch.as_deref().unwrap_or(Path::new("."));
    let mut store_part = StorePart::new(part, target, &opened.header, entire.problem().couple_channels, scratch)?;
    let parameters = store_part.join(identity, &entire, &mut *opened.input.source)?;
    let provenance = opened.recipe.provenance(&parameters.choice, parameters.iterations);
    let region = store_part.region();

    let (report, sums) = if volume_len(&region) == 0 {
        log::info!("the output has too few chunks for part {part} to get any");
        let (sums, plan) = (Certificate::default(), Plan::for_copy(plan.cut.size, 0));
        (opened.report(&parameters, sums, plan), sums)
    } else {
        (opened.region, opened.header.shape) = (placed(&region, &opened.region), region_shape(&region));
        let mut prepared = PreparedJob::new(opened, &store_part.work)?;
        let results = store_part.work.plain_file();
        let mut checkpoint = prepared.checkpoint(job, identity, &mut store_part.work, &results)?;
        let work = || {
            if checkpoint.parameters().is_none() {
                checkpoint.begin(&parameters)?;
            }
            prepared.begin(&mut checkpoint, observer)?;
            let (report, mut results) = prepared.denoise_to_plain_file(&results, &mut checkpoint, None, observer)?;
            // No chunk may enter the store if it could be a mixture.
            identity.check_input_is_unchanged()?;
            store_part.write(&mut results, job.encoding(budget, &mut ticks(observer, "writing"))).map(|()| report)
        };
        let report =
            work().map_err(|error| keep_for_resuming(error, identity, &mut checkpoint, &mut store_part.work))?;
        (report, checkpoint.sums())
    };
    let tick = &mut ticks(observer, "writing");
    Ok((report, store_part.finish(identity, (&kernels, &sums), provenance, job.encoding(budget, tick))?))
}
