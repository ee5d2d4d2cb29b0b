//! Files: reading one by region, and denoising one into another.

use std::{collections::BTreeMap, path::PathBuf, sync::Mutex, time::Instant};

use pyo3::{prelude::*, types::PyDict};
use stillvox::{
    __private, Denoiser, Device, DeviceOptions, Samples, Source,
    files::{Job, Options, Reader},
};

use crate::{
    denoise::with_resources,
    process::{ProcessLocal, lock},
    runtime::{Result, called, setting, size, watched},
    samples::{Bytes, copy},
};

#[pyclass(frozen, module = "stillvox._native")]
pub struct File {
    reader: ProcessLocal<Mutex<Reader>>,
    #[pyo3(get)]
    shape: Vec<usize>,
    #[pyo3(get)]
    dtype: String,
    #[pyo3(get)]
    axes: Option<String>,
    #[pyo3(get)]
    spacing: Option<Vec<f64>>,
    #[pyo3(get)]
    unit: Option<String>,
}

#[pymethods]
impl File {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, settings: &Bound<'_, PyDict>) -> PyResult<Self> {
        called(py, || {
            let options =
                setting::<String>(settings, "dataset")?.as_deref().into_iter().fold(Options::new(), Options::dataset);
            let options = setting::<String>(settings, "raw")?.as_deref().into_iter().fold(options, Options::raw);
            let options = setting(settings, "threads")?.into_iter().fold(options, Options::threads);
            let options = size(settings, "host_memory")?.into_iter().fold(options, Options::host_memory);
            let reader = py.detach(|| options.open(path))?;
            let header = reader.header();
            Ok(Self {
                shape: header.shape().into(),
                dtype: header.dtype().to_string(),
                axes: header.axes().map(String::from),
                spacing: header.spacing().map(Vec::from),
                unit: header.unit().map(String::from),
                reader: ProcessLocal::new(Mutex::new(reader)),
            })
        })
    }

    /// An address without its credentials, or `None` for a path.
    #[staticmethod]
    fn shown_address(name: PathBuf) -> Option<String> {
        __private::shown_address(&name)
    }

    /// Fills `bytes` with a box, which has a start and an end for each axis.
    fn read(&self, py: Python<'_>, ends: Vec<(usize, usize)>, mut bytes: Bytes) -> PyResult<()> {
        let (reader, region) = (self.reader.get()?, Vec::from_iter(ends.iter().map(|&(start, end)| start..end)));
        let read = || {
            let (reader, bytes) = (&mut *lock(reader), bytes.as_mut_slice()?);
            let mut samples = Samples::new(reader.dtype(), bytes.len() / reader.dtype().bytes())?;
            reader.read(&region, &mut samples).and_then(|()| copy(samples.as_bytes(), bytes))
        };
        called(py, || Ok(py.detach(read)?))
    }
}

fn job(input: PathBuf, output: PathBuf, settings: &Bound<'_, PyDict>) -> Result<Job> {
    let (text, switch) =
        (|key| setting::<String>(settings, key), |key| setting(settings, key).map(Option::unwrap_or_default));
    let job = Job::new(input, output).force(switch("force")?).resume(switch("resume")?);
    let job = text("dataset")?.as_deref().into_iter().fold(job, Job::dataset);
    let job = text("raw")?.as_deref().into_iter().fold(job, Job::raw);
    let job = text("region")?.as_deref().into_iter().fold(job, Job::region);
    let job = text("dtype")?.map(|name| name.parse()).transpose()?.into_iter().fold(job, Job::dtype);
    let job = text("levels")?.as_deref().into_iter().fold(job, Job::levels);
    let job = text("ome_zarr_version")?.as_deref().into_iter().fold(job, Job::ome_zarr_version);
    let job = setting(settings, "threads")?.into_iter().fold(job, Job::threads);
    let job = setting::<PathBuf>(settings, "preview")?.into_iter().fold(job, Job::preview);
    Ok(text("part")?.as_deref().into_iter().try_fold(job, __private::set_part)?)
}

/// `problem` has the settings that change the result, as text. Each may go by its name or by its flag, and a switch
/// that is on may be `None`. Returns the job's account as JSON.
#[pyfunction]
pub fn denoise_file(
    py: Python<'_>,
    input: PathBuf,
    output: PathBuf,
    problem: BTreeMap<String, Option<String>>,
    settings: &Bound<'_, PyDict>,
    progress: Option<Py<PyAny>>,
) -> PyResult<String> {
    called(py, || {
        let mut builder = with_resources(Denoiser::builder(), settings)?;
        for (key, text) in &problem {
            let row = __private::problem_settings().find(|&(name, ..)| name == key);
            let text = match (text, row) {
                (None, Some((.., __private::ValueKind::Switch { on }))) => on,
                _ => text.as_deref().unwrap_or("True"),
            };
            __private::set_problem_setting(&mut builder, row.map_or(key, |(_, flag, _)| flag), text)?;
        }
        let devices =
            setting::<String>(settings, "device")?.iter().fold(Device::options(), |options, name| options.name(name));
        let devices = setting(settings, "threads")?.into_iter().fold(devices, DeviceOptions::threads);
        let (job, started) = (job(input, output, settings)?, Instant::now());
        // As in the command, the devices are opened for this job alone, and so with a fresh figure for their free memory.
        let summary =
            watched(py, progress, |observer| job.run_with_progress(&builder, &devices.open_all()?, observer))?;
        Ok(__private::summary_json(&job, &summary, started.elapsed().as_secs_f64()))
    })
}
