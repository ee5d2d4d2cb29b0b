//! What the page calls: a volume of floats, and a device that denoises it.
#![cfg(target_family = "wasm")]

#[path = "../../../src/cli/phantom.rs"]
mod phantom;
mod stack;

use std::ops::ControlFlow;

use ndarray::Array3;
use stillvox::{Denoiser, DenoiserBuilder, Device, DeviceKind};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct Volume(Array3<f32>);

#[wasm_bindgen]
impl Volume {
    #[wasm_bindgen(constructor)]
    pub fn new(values: Vec<f32>, slices: usize, rows: usize, columns: usize) -> Result<Self, JsError> {
        Ok(Self(Array3::from_shape_vec((slices, rows, columns), values)?))
    }

    pub fn phantom() -> Self {
        Self(phantom::with_noise(&phantom::clean([32, 128, 128]), 0.15))
    }

    pub fn from_tiff(bytes: &[u8]) -> Result<Self, JsError> {
        stack::read(bytes).map(Self)
    }

    pub fn to_tiff(&self) -> Result<Vec<u8>, JsError> {
        stack::write(&self.0)
    }

    pub fn shape(&self) -> Vec<usize> {
        self.0.shape().into()
    }

    pub fn slice(&self, z: usize) -> Vec<f32> {
        self.0.outer_iter().nth(z).into_iter().flatten().copied().collect()
    }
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
    Denoiser::builder().keep_nan(noisy.0.iter().any(|value| value.is_nan()))
}

/// An `Error` that is named after its kind, without the library's names for settings.
fn thrown(error: stillvox::Error) -> js_sys::Error {
    let thrown = js_sys::Error::new(&error.message_with(|_, _| String::new()));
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

    pub fn choose_weight(&self, noisy: &Volume) -> Result<f64, js_sys::Error> {
        settings_for(noisy)
            .build(&self.0)
            .and_then(|denoiser| denoiser.choose_weight(&mut noisy.0.view()))
            .map_err(thrown)
    }

    /// `proceed` is given the share that is done, and stops the run by returning false.
    pub async fn denoise(
        &self,
        noisy: &Volume,
        weight: f64,
        iterations: usize,
        budget_bytes: f64,
        kernel: &str,
        proceed: &js_sys::Function,
    ) -> Result<Outcome, js_sys::Error> {
        let settings = settings_for(noisy).weight(weight).iterations(iterations).kernel(kernel);
        let mut denoiser = settings.device_memory(budget_bytes as u64).build(&self.0).map_err(thrown)?;
        let mut clean = Array3::zeros(noisy.0.dim());
        let observer = |progress: stillvox::Progress| match proceed.call1(&JsValue::NULL, &progress.fraction().into()) {
            Ok(answer) if answer.is_truthy() => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        };
        let report = denoiser.run_async(&mut noisy.0.view(), &mut clean.view_mut(), observer).await.map_err(thrown)?;
        Ok(Outcome {
            volume: Volume(clean),
            passes: report.plan.passes(),
            tiles: report.plan.tiles() as u32,
            rms_error_bound: report.rms_error_bound,
            seconds: report.elapsed.as_secs_f64(),
            kernel: report.kernels.first().cloned(),
        })
    }
}
