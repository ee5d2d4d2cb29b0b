//! What the page calls: a volume of floats, and a device that denoises it.
#![cfg(target_family = "wasm")]

#[path = "../../../src/cli/phantom.rs"]
mod phantom;
mod tiff_file;

use std::ops::ControlFlow;

use ndarray::Array4;
use stillvox::{Denoiser, DenoiserBuilder, Device, DeviceKind, Model};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct Volume {
    /// Slices, rows, columns and channels.
    values: Array4<f32>,
    /// The voxel's size along z, y and x.
    spacing: Vec<f64>,
}

#[wasm_bindgen]
impl Volume {
    #[wasm_bindgen(constructor)]
    pub fn new(values: Vec<f32>, shape: &[usize], spacing: Vec<f64>) -> Result<Self, JsError> {
        Ok(Self { values: Array4::from_shape_vec(<[usize; 4]>::try_from(shape)?, values)?, spacing })
    }

    pub fn shape(&self) -> Vec<usize> {
        self.values.shape().into()
    }

    pub fn slice(&self, z: usize) -> Vec<f32> {
        self.values.outer_iter().nth(z).into_iter().flatten().copied().collect()
    }
}

/// The values of a noisy synthetic scan.
#[wasm_bindgen]
pub fn noisy_phantom(slices: usize, rows: usize, columns: usize) -> Vec<f32> {
    phantom::with_noise(&phantom::clean([slices, rows, columns]), 0.15).into_iter().collect()
}

#[wasm_bindgen]
pub struct Outcome {
    volume: Volume,
    pub passes: usize,
    pub tiles: u32,
    pub rms_error_bound: f64,
    pub seconds: f64,
    /// None ran if the weight was zero.
    #[wasm_bindgen(getter_with_clone)]
    pub kernel: Option<String>,
}

#[wasm_bindgen]
impl Outcome {
    pub fn into_volume(self) -> Volume {
        self.volume
    }
}

fn settings_for(noisy: &Volume) -> DenoiserBuilder {
    let has_nan = noisy.values.iter().any(|value| value.is_nan());
    Denoiser::builder().axes("ZYXC").spacing(&noisy.spacing).keep_nan(has_nan)
}

/// An `Error` that is named after its kind, without the library's names for settings.
fn thrown(error: stillvox::Error) -> js_sys::Error {
    let mut message = error.message_with(|_, _| String::new());
    // The index has four axes, whatever the file has.
    if let Some(index @ [z, y, x, _]) = error.sample_index() {
        let place = format!("slice {}, row {}, column {}", z + 1, y + 1, x + 1);
        message = message.replace(&format!("index {index:?}"), &place);
    }
    let thrown = js_sys::Error::new(&message);
    thrown.set_name(&format!("{:?}", error.kind()));
    thrown
}

#[wasm_bindgen]
pub struct Engine(Device);

#[wasm_bindgen]
impl Engine {
    pub async fn webgpu() -> Result<Engine, JsError> {
        Ok(Self(Device::open_webgpu().await?))
    }

    pub fn cpu() -> Result<Self, JsError> {
        Ok(Self(Device::open("cpu")?))
    }

    pub fn is_software(&self) -> bool {
        self.0.info().kind() == DeviceKind::Software
    }

    /// The page has one weight for all colours, so this is the median of those that have noise.
    pub fn choose_weight(&self, noisy: &Volume) -> Result<f64, js_sys::Error> {
        let denoiser = settings_for(noisy).build(&self.0).map_err(thrown)?;
        let mut weights = denoiser.choose_weights(&mut noisy.values.view()).map_err(thrown)?;
        weights.retain(|&weight| weight > 0.0);
        weights.sort_by(f64::total_cmp);
        Ok(weights.get(weights.len() / 2).copied().unwrap_or(0.0))
    }

    /// `proceed` is given the share that is done, and stops the run by returning false. With a ratio the model is TGV.
    #[allow(clippy::too_many_arguments, reason = "JavaScript passes each of the page's fields")]
    pub async fn denoise(
        &self,
        noisy: &Volume,
        weight: f64,
        iterations: usize,
        budget_bytes: f64,
        kernel: &str,
        tgv_ratio: Option<f64>,
        proceed: &js_sys::Function,
    ) -> Result<Outcome, js_sys::Error> {
        let settings = settings_for(noisy).weight(weight).iterations(iterations).kernel(kernel);
        let settings =
            tgv_ratio.into_iter().fold(settings, |settings, ratio| settings.model(Model::Tgv).tgv_ratio(ratio));
        let mut denoiser = settings.device_memory(budget_bytes as u64).build(&self.0).map_err(thrown)?;
        let mut clean = Array4::zeros(noisy.values.dim());
        let observer = |progress: stillvox::Progress| match proceed.call1(&JsValue::NULL, &progress.fraction().into()) {
            Ok(answer) if answer.is_truthy() => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        };
        let report =
            denoiser.run_async(&mut noisy.values.view(), &mut clean.view_mut(), observer).await.map_err(thrown)?;
        Ok(Outcome {
            volume: Volume { values: clean, spacing: noisy.spacing.clone() },
            passes: report.plan.passes(),
            tiles: report.plan.tiles() as u32,
            rms_error_bound: report.rms_output_error_bound,
            seconds: report.elapsed.as_secs_f64(),
            kernel: report.kernels.first().cloned(),
        })
    }
}
