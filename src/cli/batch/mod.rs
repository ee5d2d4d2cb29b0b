//! `stillvox batch`

mod names;

use std::{path::PathBuf, time::Instant};

use serde_json::{Value, json};

use super::{
    console,
    options::{JobFlags, PyramidFlags},
    outcome::{Outcome, printable},
};
use crate::{
    DenoiserBuilder, Device, ErrorKind, Model,
    error::{Error, Result, ensure, err},
    files::{Job, Summary, json, summary},
    formats::location::{Location, shown},
    number,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Anything that denoise reads
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,

    /// The folder for the outputs, which keep their inputs' names
    #[arg(long, value_name = "DIR")]
    into: PathBuf,

    /// What follows each name: a format such as .ome.zarr, text such as _clean, or both [default: the input's format]
    #[arg(long, value_name = "SUFFIX", allow_hyphen_values = true)]
    suffix: Option<String>,

    /// Use one weight for all: the median of the inputs' automatic weights
    #[arg(long)]
    shared_weight: bool,

    /// Denoise every input again, and replace the outputs that exist
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    pyramid: PyramidFlags,

    #[command(flatten)]
    flags: JobFlags,
}

/// What became of one input.
struct Row<'a> {
    job: &'a Job,
    /// `None` if the batch was stopped before it.
    result: Option<Result<Summary>>,
    seconds: f64,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let mut settings = args.flags.settings();
    ensure!(
        !args.shared_weight || settings.problem.weight.is_none(),
        InvalidArgument,
        [weight, shared_weight],
        "a weight that is given is shared already; give only one of these"
    );
    ensure!(
        !args.shared_weight || settings.problem.model != Model::Auto,
        InvalidArgument,
        [model, shared_weight],
        "the weights of different models cannot be shared; run denoise on one input, and give batch the flags that it chose"
    );
    let jobs = jobs(args)?;
    let (devices, mut observer) = (args.flags.resources.open_devices()?, console::observer());
    // A mistake in the settings should be told once, and not for each input.
    settings.clone().build_on(&devices)?;
    if let Location::Local(folder) = Location::of(&args.into)? {
        std::fs::create_dir_all(&folder).map_err(|cause| Error::file("write", &folder, cause))?;
    }
    if args.shared_weight {
        let is_stopped = &mut || observer("choosing the weight", 0.0).is_break();
        settings.problem.weight = shared_weight(&jobs, &settings, &devices, is_stopped)?;
    }

    let mut rows = Vec::new();
    for (index, job) in jobs.iter().enumerate() {
        let started = Instant::now();
        let result = observer("opening", 0.0).is_continue().then(|| {
            console::say(format_args!("[{}/{}] {}", index + 1, jobs.len(), printable(&shown(&job.input))));
            job.run_with_progress(&settings, &devices, &mut observer)
        });
        if let Some(Err(error)) = &result {
            console::say(format_args!("error: {}", error.message_with(console::as_flag)));
        }
        rows.push(Row { job, result, seconds: started.elapsed().as_secs_f64() });
    }
    let json = json!({
        "weight": settings.problem.weight.as_ref().and_then(|weights| weights.first()),
        "files": rows.iter().map(Row::json).collect::<Value>(),
    });
    let succeeded = rows.iter().all(|row| matches!(row.result, Some(Ok(_))));
    Ok(Outcome { text: table(&rows), json, succeeded })
}

fn jobs(args: &Args) -> Result<Vec<Job>> {
    let suffix = args.suffix.as_deref().unwrap_or_default();
    names::check_suffix(suffix)?;
    let output = |input: &PathBuf| {
        // The run itself will say what there is to say of the file.
        let format = || console::quietly(|| args.flags.reading.open(input).ok().map(|reader| reader.kind()));
        names::output_of(input, &args.into, suffix, format)
    };
    let outputs = Vec::from_iter(args.inputs.iter().map(output));
    names::check_distinct(&args.inputs, &outputs)?;
    let job = |(input, output): (&PathBuf, &PathBuf)| {
        args.pyramid.apply(args.flags.job(input, output)).force(args.force).resume(!args.force)
    };
    Ok(args.inputs.iter().zip(&outputs).map(job).collect())
}

/// For each channel, the lower median of the automatic weights. Inputs that have no noise or cannot be read do not
/// count, and it is `None` if that leaves none. Where the inputs differ in their channels, one weight serves them all.
fn shared_weight(
    jobs: &[Job],
    settings: &DenoiserBuilder,
    devices: &[Device],
    is_stopped: &mut dyn FnMut() -> bool,
) -> Result<Option<Vec<f64>>> {
    let mut inputs: Vec<Vec<f64>> = Vec::new();
    for job in jobs {
        if is_stopped() {
            return Err(err!(Cancelled, "the batch was cancelled"));
        }
        inputs.extend(console::quietly(|| job.choose_weights(settings, devices)).ok());
    }
    let channels = inputs.first().map_or(0, Vec::len);
    let mut groups: Vec<Vec<f64>> = match inputs.iter().all(|weights| weights.len() == channels) {
        true => (0..channels).map(|channel| inputs.iter().map(|weights| weights[channel]).collect()).collect(),
        false => vec![inputs.concat()],
    };
    let are_several = groups.len() > 1;
    let median = |(channel, weights): (usize, &mut Vec<f64>)| {
        weights.retain(|&weight| weight > 0.0);
        weights.sort_by(f64::total_cmp);
        let (Some(&least), Some(&most)) = (weights.first(), weights.last()) else { return 0.0 };
        let median = weights[(weights.len() - 1) / 2];
        let [least, most, shown] = [least, most, median].map(number::exact);
        let whose = if are_several { format!("channel {channel} of all") } else { "all".into() };
        log::info!(
            "using the weight {shown} for {whose}, the median of {} weights from {least} to {most}",
            weights.len()
        );
        median
    };
    let medians: Vec<f64> = groups.iter_mut().enumerate().map(median).collect();
    Ok(medians.iter().any(|&weight| weight > 0.0).then_some(medians))
}

impl Row<'_> {
    fn status(&self) -> &'static str {
        match &self.result {
            Some(Ok(summary)) if summary.was_finished => "skipped",
            Some(Ok(_)) => "done",
            Some(Err(error)) if error.kind() != ErrorKind::Cancelled => "failed",
            _ => "cancelled",
        }
    }

    fn error(&self) -> Option<String> {
        self.result.as_ref()?.as_ref().err().map(|error| error.message_with(console::as_flag))
    }

    fn json(&self) -> Value {
        let mut json = match &self.result {
            Some(Ok(summary)) => json::of_job(self.job, summary, self.seconds),
            _ => json!({"output": shown(&self.job.output)}),
        };
        (json["input"], json["status"]) = (shown(&self.job.input).into(), self.status().into());
        json["error"] = self.error().into();
        json
    }

    fn cells(&self) -> [String; 6] {
        let (input, status) = (shown(&self.job.input), self.status().into());
        let Some(Ok(Summary { report, .. })) = &self.result else {
            let error = self.error().unwrap_or_default().lines().next().unwrap_or_default().into();
            return [input, status, String::new(), String::new(), String::new(), error];
        };
        let (weight, change) = (summary::show_weights(report), number::rounded(report.rms_change));
        [input, status, weight, change, format!("{:.2} s", self.seconds), shown(&self.job.output)]
    }
}

fn table(rows: &[Row<'_>]) -> String {
    let heading = ["input", "status", "weight", "change", "time", "output, or the error"].map(String::from);
    let lines =
        Vec::from_iter([heading].into_iter().chain(rows.iter().map(|row| row.cells().map(|cell| printable(&cell)))));
    let widths: [usize; 6] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0));
    let line = |cells: &[String; 6]| {
        let padded = String::from_iter(cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")));
        format!("{}\n", padded.trim_end())
    };
    let counts = ["done", "skipped", "failed", "cancelled"].into_iter().filter_map(|status| {
        Some(rows.iter().filter(|row| row.status() == status).count())
            .filter(|&count| count > 0)
            .map(|count| format!("{count} {status}"))
    });
    format!("{}\n{}\n", String::from_iter(lines.iter().map(line)), Vec::from_iter(counts).join(", "))
}
