//! One array as both the source and the sink of a run.

use std::{ops::Range, sync::Mutex};

use super::{DType, DeviceArray, Samples, Seal, Sink, Source};
use crate::error::{Result, lock};

/// One of the two ends. Whoever uses them must read each sample for the last time before it is written.
pub(crate) struct InPlace<'a, 'v> {
    array: &'a Mutex<&'v mut dyn Sink>,
    shape: Vec<usize>,
    dtype: DType,
    resident: Option<DeviceArray>,
}

impl<'a, 'v> InPlace<'a, 'v> {
    pub fn new(array: &'a Mutex<&'v mut dyn Sink>) -> Self {
        let own = &mut **lock(array);
        Self { array, shape: own.shape().into(), dtype: own.dtype(), resident: own.resident().map(DeviceArray::share) }
    }
}

impl Source for InPlace<'_, '_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        lock(self.array).read_back(region, out)
    }

    fn as_resident(&self, _: Seal) -> Option<&DeviceArray> {
        self.resident.as_ref()
    }
}

impl Sink for InPlace<'_, '_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        lock(self.array).write(region, samples)
    }

    fn as_resident(&mut self, _: Seal) -> Option<&DeviceArray> {
        self.resident.as_ref()
    }
}
