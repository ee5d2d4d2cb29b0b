//! `stillvox plan`

use super::{
    options::{ProblemFlags, ResourceFlags, number},
    outcome::{Outcome, table},
};
use crate::{DType, Plan, Result, Size, files::Crop};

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
    let mut settings = resources.apply(problem.settings());
    if let Some(region) = &problem.region {
        settings = settings.region(&region.parse::<Crop>()?.resolve(shape, &problem.table.0.axes_for(shape)?)?);
    }
    let dtype = problem.dtype.0.unwrap_or(DType::F32);
    let plan = settings.build_on(&resources.open_devices()?)?.plan(shape, dtype, dtype)?;
    let text = table(&[
        ("cut", cut(&plan)),
        ("device memory", Size::from(plan.device_bytes()).to_string()),
        ("host memory", Size::from(plan.host_bytes()).to_string()),
        ("scratch space", Size::from(plan.scratch_bytes()).to_string()),
        ("work ratio", format!("{:.3}", plan.work_ratio())),
    ]);
    Ok(Outcome::new(text, crate::files::json::of_plan(&plan)))
}

pub(super) fn cut(plan: &Plan) -> String {
    let (tiles, passes) = (plan.tiles(), plan.passes());
    format!(
        "{tiles} {}, {passes} {}",
        if tiles == 1 { "tile" } else { "tiles" },
        if passes == 1 { "pass" } else { "passes" }
    )
}
