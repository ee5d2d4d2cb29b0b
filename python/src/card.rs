//! A framework's arrays on a CUDA card, as sources and sinks, and as the targets of uploads.
#![expect(unsafe_code, reason = "DLPack hands over raw addresses and streams")]

use std::ffi::c_void;

use pyo3::prelude::*;
use stillvox::{
    __private::card::{self, View},
    Device, DeviceArray, Sink, Source,
};

use crate::{
    device::Devices,
    process::ProcessLocal,
    runtime::{Result, called},
    samples::Bytes,
};

/// From a `View` of `_card.py`.
pub fn view(object: &Bound<'_, PyAny>) -> Result<View> {
    let (address, shape) = (object.getattr("address")?.extract()?, object.getattr("shape")?.extract()?);
    let (strides, dtype) = (object.getattr("strides")?.extract()?, object.getattr("dtype")?.extract::<String>()?);
    // SAFETY: these come from a DLPack capsule of the denoiser's card, which `_card.py` keeps until the work is over.
    Ok(unsafe { View::new(address, shape, strides, dtype.parse()?) }?)
}

/// A card, and the copies in C order of a source and a sink that are not in it. They are kept for the next call.
pub struct Card {
    device: Device,
    /// A run with a tolerance reads its input again, so in place it would copy that to a file.
    may_run_in_place: bool,
    spare_source: Option<DeviceArray>,
    spare_sink: Option<DeviceArray>,
}

impl Card {
    pub fn new(device: Device, may_run_in_place: bool) -> Self {
        Self { device, may_run_in_place, spare_source: None, spare_sink: None }
    }

    pub fn with_source<T>(
        &mut self,
        view: &View,
        work: impl FnOnce(&mut dyn Source) -> stillvox::Result<T>,
    ) -> stillvox::Result<T> {
        match view.as_packed(&self.device)? {
            Some(array) => work(&mut &array),
            None => work(&mut copied(view, &self.device, &mut self.spare_source)?),
        }
    }

    /// `work` gets no source if it is to run in place.
    pub fn with_both<T>(
        &mut self,
        source: &View,
        sink: &View,
        work: impl FnOnce(Option<&mut dyn Source>, &mut dyn Sink) -> stillvox::Result<T>,
    ) -> stillvox::Result<T> {
        let (own_source, mut own_sink) = (source.as_packed(&self.device)?, sink.as_packed(&self.device)?);
        if let Some(array) = own_sink.as_mut().filter(|_| source == sink && self.may_run_in_place) {
            return work(None, array);
        }
        let mut input = match own_source.as_ref().filter(|_| own_sink.is_none() || !source.may_overlap(sink)) {
            Some(array) => array,
            None => copied(source, &self.device, &mut self.spare_source)?,
        };
        if let Some(array) = &mut own_sink {
            return work(Some(&mut input), array);
        }
        let output = sink.spare(&self.device, &mut self.spare_sink)?;
        let outcome = work(Some(&mut input), output)?;
        sink.copy_from(output).map(|()| outcome)
    }
}

fn copied<'a>(view: &View, device: &Device, kept: &'a mut Option<DeviceArray>) -> stillvox::Result<&'a DeviceArray> {
    let spare = view.spare(device, kept)?;
    view.copy_to(spare).map(|()| &*spare)
}

/// The stream that a framework is told to order its arrays with.
#[pyfunction]
pub fn card_stream(py: Python<'_>, devices: &Devices) -> PyResult<usize> {
    called(py, || Ok(card::stream(&devices.all()?[0])?))
}

/// The end of some work on a card. A new one is that of all its kernels so far.
#[pyclass(frozen, module = "stillvox._native")]
pub struct Mark(ProcessLocal<card::Mark>);

#[pymethods]
impl Mark {
    #[new]
    fn new(py: Python<'_>, devices: &Devices) -> PyResult<Self> {
        called(py, || Ok(Self(ProcessLocal::new(card::mark(&devices.all()?[0])?))))
    }

    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        let mark = self.0.get()?;
        called(py, || Ok(py.detach(|| mark.wait())?))
    }

    fn hold_back(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        // SAFETY: the framework has just named this as a stream of its own on the card.
        called(py, || Ok(unsafe { self.0.get()?.hold_back(stream as *mut c_void) }?))
    }
}

/// Uploads into a framework's own arrays, through the pinned pool.
#[pyclass(frozen, module = "stillvox._native")]
pub struct Relay(ProcessLocal<card::Relay>);

#[pymethods]
impl Relay {
    #[new]
    fn new(py: Python<'_>, devices: &Devices) -> PyResult<Self> {
        called(py, || Ok(Self(ProcessLocal::new(card::Relay::new(&devices.all()?[0])?))))
    }

    fn follow(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        // SAFETY: the framework has just named this as a stream of its own on the card.
        called(py, || Ok(unsafe { self.0.get()?.follow(stream as *mut c_void) }?))
    }

    fn send(&self, py: Python<'_>, uploads: Vec<(Bytes, u64)>) -> PyResult<Option<Mark>> {
        called(py, || {
            let slices = uploads.iter().map(|(bytes, address)| Ok((bytes.as_slice()?, *address)));
            let (relay, slices) = (self.0.get()?, slices.collect::<stillvox::Result<_>>()?);
            // SAFETY: each address is that of a tensor of the slice's size, which `_mover.py` keeps until the framework's
            // stream has been held back.
            let mark = py.detach(|| unsafe { relay.send(slices) })?;
            Ok(mark.map(|mark| Mark(ProcessLocal::new(mark))))
        })
    }
}
