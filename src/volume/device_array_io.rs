//! A [`DeviceArray`] as a source and as a sink.

use std::ops::Range;

use super::{DType, RawVolume, Samples, Seal, Sink, Source, Storage, device_array::DeviceArray};
use crate::{error::Result, transfer};

impl DeviceArray {
    fn as_raw(&self) -> RawVolume<&Self> {
        RawVolume::new(self, "an array on the device", self.shape(), self.dtype(), self.offset, false)
    }
}

impl Source for &DeviceArray {
    fn shape(&self) -> &[usize] {
        DeviceArray::shape(self)
    }

    fn dtype(&self) -> DType {
        DeviceArray::dtype(self)
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        self.check_readable()?;
        self.as_raw().read(region, out)
    }

    fn as_resident(&self, _: Seal) -> Option<&DeviceArray> {
        Some(self)
    }
}

impl Sink for DeviceArray {
    fn shape(&self) -> &[usize] {
        DeviceArray::shape(self)
    }

    fn dtype(&self) -> DType {
        DeviceArray::dtype(self)
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        // Part of a word, or a run with gaps, is written by reading what lies around it.
        self.check_readable().and(self.check_writable())?;
        self.end_view();
        self.as_raw().write(region, samples)
    }

    fn as_resident(&mut self, _: Seal) -> Option<&DeviceArray> {
        self.end_view();
        Some(self)
    }

    fn read_own(&mut self, region: &[Range<usize>], out: &mut Samples, _: Seal) -> Result<()> {
        Source::read(&mut &*self, region, out)
    }
}

impl Storage for &DeviceArray {
    fn read_at(&mut self, at: u64, bytes: &mut [u8]) -> Result<()> {
        transfer::fetch(self.device(), &self.buffer, at, bytes)
    }

    fn write_at(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        transfer::store(self.device(), &self.buffer, at, bytes)
    }
}
