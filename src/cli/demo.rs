//! `stillvox demo`

use std::path::{Path, PathBuf};

use ndarray::{Array3, ArrayView3, s};
use serde_json::json;

use super::{denoise, options::ResourceFlags, outcome::Outcome, phantom};
use crate::{
    DType, Denoiser, Error, Result, Samples, Sink, Source,
    files::{
        self,
        picture::{Panel, Picture},
    },
    formats::Header,
    volume::whole,
};

const SHAPE: [usize; 3] = [96, 192, 192];
const NOISE: f32 = 0.15;
const WEIGHT: f64 = 0.12;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Gets phantom_noisy.tif, phantom_denoised.tif and phantom.png, which replace any earlier ones
    #[arg(value_name = "DIR", default_value = "stillvox-demo")]
    folder: PathBuf,

    #[command(flatten)]
    resources: ResourceFlags,
}

pub(super) fn run(Args { folder, resources }: &Args) -> Result<Outcome> {
    std::fs::create_dir_all(folder).map_err(|cause| Error::file("make", folder, cause))?;
    let [input, output, png] =
        ["phantom_noisy.tif", "phantom_denoised.tif", "phantom.png"].map(|name| folder.join(name));
    let truth = phantom::clean(SHAPE);
    let noisy = phantom::with_noise(&truth, NOISE);
    let (whole, mut samples) = (whole(&SHAPE), Samples::new(DType::F32, noisy.len())?);
    noisy.view().read(&whole, &mut samples)?;
    save(&input, &samples)?;

    let job = resources.job(&input, &output).force(true);
    let mut outcome = denoise::perform(&job, &resources.apply(Denoiser::builder().weight(WEIGHT)), resources)?;
    files::open(&output)?.read(&whole, &mut samples)?;
    let values = samples.as_slice::<f32>()?;
    let denoised = Array3::from_shape_fn(SHAPE, |(z, y, x)| values[(z * SHAPE[1] + y) * SHAPE[2] + x]);
    let [before, after] = [&noisy, &denoised].map(|volume| psnr(volume.view(), truth.view()));
    let panels = [("noisy", &noisy), ("denoised", &denoised), ("truth", &truth)];
    let panel = |(label, volume): (&str, &Array3<f32>)| Panel {
        label: label.into(),
        slice: volume.slice(s![SHAPE[0] / 2, .., .., ndarray::NewAxis]).to_owned(),
        window: -0.1..1.1,
        pixels: [2 * SHAPE[1], 2 * SHAPE[2]],
    };
    Picture::new(&png, true, &[])?.write(&[panels.map(panel).into()], &[])?;

    outcome.text += &format!("\nPSNR rose from {before:.1} dB to {after:.1} dB. Look at {}\n", png.display());
    outcome.json["picture"] = json!(png.to_string_lossy());
    outcome.json["psnr_db"] = json!({ "noisy": before, "denoised": after });
    Ok(outcome)
}

fn save(path: &Path, samples: &Samples) -> Result<()> {
    let header = Header::new(&SHAPE, DType::F32).with_axes("ZYX")?;
    let mut writer = files::Options::new().force(true).create(path, &header)?;
    writer.write(&whole(&SHAPE), samples)?;
    writer.finish()
}

/// For a peak of 1.
fn psnr(volume: ArrayView3<'_, f32>, truth: ArrayView3<'_, f32>) -> f64 {
    let squared: f64 = volume.iter().zip(truth).map(|(value, truth)| f64::from(value - truth).powi(2)).sum();
    -10.0 * (squared / volume.len() as f64).log10()
}
