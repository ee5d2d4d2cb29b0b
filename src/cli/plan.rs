//! `stillvox plan`

use serde_json::{Value, json};

use super::{
    options::{ProblemFlags, ResourceFlags, number},
    outcome::{Outcome, table},
};
use crate::{DType, Plan, Result, Size, files::Crop, volume::Axes};

#[derive(clap::Args)]
#[command(mut_arg("dtype", |dtype| dtype.help("The type of the input and the output; `same` means f32")))]
pub(super) struct Args {
    /// The volume's size, slowest axis first
    #[arg(long, value_name = "Z,Y,X", required = true, value_delimiter = ',', value_parser = number::<usize>)]
    shape: Vec<usize>,

    #[command(flatten)]
    problem: ProblemFlags,

    #[command(flatten)]
    resources: ResourceFlags,
}

pub(super) fn run(Args { shape, problem, resources }: &Args) -> Result<Outcome> {
    let settings = problem.settings(resources);
    let region = |crop: &Crop| crop.resolve(shape, &Axes::resolve(problem.axes.as_ref(), shape)?);
    let region = problem.region.as_ref().map(region).transpose()?;
    let settings = region.iter().fold(settings, |settings, region| settings.region(region));
    let settings = problem.axes.iter().fold(settings, |settings, axes| settings.axes(axes.as_str()));
    let settings = problem.spacing.iter().fold(settings, |settings, spacing| settings.spacing(spacing));
    let dtype = problem.dtype.0.unwrap_or(DType::F32);
    let plan = settings.build_on(&resources.open_devices()?)?.plan(shape, dtype, dtype)?;
    let text = table(&[
        ("cut", cut(&plan)),
        ("device memory", Size::from(plan.device_bytes()).to_string()),
        ("host memory", Size::from(plan.host_bytes()).to_string()),
        ("scratch space", Size::from(plan.scratch_bytes()).to_string()),
        ("work ratio", format!("{:.3}", plan.work_ratio())),
    ]);
    Ok(Outcome::new(text, to_json(&plan)))
}

pub(super) fn cut(plan: &Plan) -> String {
    let (tiles, passes) = (plan.tiles(), plan.passes());
    format!(
        "{tiles} {}, {passes} {}",
        if tiles == 1 { "tile" } else { "tiles" },
        if passes == 1 { "pass" } else { "passes" }
    )
}

pub(super) fn to_json(plan: &Plan) -> Value {
    json!({
        "passes": plan.passes(),
        "tiles": plan.tiles(),
        "device_bytes": plan.device_bytes(),
        "host_bytes": plan.host_bytes(),
        "scratch_bytes": plan.scratch_bytes(),
        "work_ratio": plan.work_ratio(),
    })
}
