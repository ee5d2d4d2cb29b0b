//! `stillvox tune`

use std::path::PathBuf;

use serde_json::json;

use super::{
    console,
    denoise::chosen_flags,
    options::JobFlags,
    outcome::{Outcome, table},
};
use crate::{Report, Result, files::summary, number};

#[derive(clap::Args)]
#[command(mut_arg("weight", |flag| flag.help("The weight in the middle, or auto to choose it from the noise")))]
#[command(mut_arg("region", |flag| flag.help("The box whose middle slice is shown [default: a crop with content in it]")))]
pub(super) struct Args {
    /// Anything that denoise reads
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The picture to write
    #[arg(value_name = "PNG")]
    picture: PathBuf,

    /// Replace the picture if it exists
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    flags: JobFlags,
}

pub(super) fn run(Args { input, picture, force, flags }: &Args) -> Result<Outcome> {
    let job = flags.job(input, picture).force(*force);
    let tuning = job.tune(&flags.settings(), &flags.resources.open_devices()?, &mut console::observer())?;
    let each = |value: fn(&Report) -> f64| tuning.reports.iter().map(value).collect::<Vec<_>>();
    let weights = each(|report| report.weight);
    let origin = if flags.problem.table.0.weight.is_some() { "as given" } else { "automatic" };
    let mut rows = vec![
        ("wrote", picture.display().to_string()),
        ("region", tuning.region.clone()),
        ("weight", format!("{} ({origin})", summary::show_weights(tuning.middle()))),
        ("shown", weights.iter().copied().map(number::exact).collect::<Vec<_>>().join(", ")),
    ];
    rows.extend(chosen_flags(&flags.problem.table.0, &tuning.settings).map(|flags| ("chosen", flags)));
    let json = json!({
        "picture": picture.to_string_lossy(),
        "region": tuning.region,
        "weight": tuning.middle().weight,
        "weights": weights,
        "rms_changes": each(|report| report.rms_change),
    });
    Ok(Outcome::new(table(&rows), json))
}
