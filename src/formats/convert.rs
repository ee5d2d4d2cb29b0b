//! Samples that are stored as one type and shown as another.

use crate::{
    DType,
    error::Result,
    volume::{Backing, Number, Storage, swap_bytes, with_element},
};

/// A value is `slope × stored + intercept`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scale {
    pub slope: f64,
    pub intercept: f64,
}

impl Scale {
    pub const NONE: Self = Self { slope: 1.0, intercept: 0.0 };

    /// Files say that there is none with a slope of zero or NaN.
    pub fn new(slope: f64, intercept: f64) -> Self {
        let intercept = if intercept.is_finite() { intercept } else { 0.0 };
        if slope.is_normal() { Self { slope, intercept } } else { Self::NONE }
    }

    /// A type that holds whatever `bits` of `stored` can become under any of `scales`. Past 16 bits
    /// it is a float, which more formats can hold than a wide integer.
    pub fn dtype(scales: impl Iterator<Item = Self> + Clone, stored: DType, bits: u32) -> DType {
        if scales.clone().all(|scale| scale == Self::NONE) {
            return stored;
        }
        let count = 2f64.powi(bits as i32);
        let least = if stored.family() == 'i' { -count / 2.0 } else { 0.0 };
        let within = |low: f64, high: f64| {
            let mut ends = scales.clone().flat_map(|by| [least, least + count - 1.0].map(|end| by.apply(end)));
            ends.all(|end| (low..=high).contains(&end))
        };
        let whole = scales.clone().all(|scale| scale.slope.fract() == 0.0 && scale.intercept.fract() == 0.0);
        // An intercept far beyond the range of the samples would swallow their last digits.
        let precise = scales.clone().all(|scale| (scale.intercept / scale.slope).abs() + count <= 2f64.powi(24));
        match stored {
            DType::F16 | DType::F32 => DType::F32,
            _ if whole && within(-32768.0, 32767.0) => DType::I16,
            _ if whole && within(0.0, 65535.0) => DType::U16,
            _ if precise && within(f32::MIN.into(), f32::MAX.into()) => DType::F32,
            _ => DType::F64,
        }
    }

    fn apply(self, stored: f64) -> f64 {
        self.slope * stored + self.intercept
    }
}

/// Both are in the machine's byte order, and need no alignment.
pub(super) fn convert(from: &[u8], from_type: DType, to: &mut [u8], to_type: DType, scale: Scale) {
    const RUN: usize = 256;
    if from_type == to_type && scale == Scale::NONE {
        return to.copy_from_slice(from);
    }
    let mut wide = [0.0; RUN];
    for (from, to) in from.chunks(RUN * from_type.bytes()).zip(to.chunks_mut(RUN * to_type.bytes())) {
        with_element!(from_type, T => for (wide, bytes) in wide.iter_mut().zip(from.chunks_exact(size_of::<T>())) {
            *wide = scale.apply(bytemuck::pod_read_unaligned::<T>(bytes).widen());
        });
        with_element!(to_type, T => for (&wide, bytes) in wide.iter().zip(to.chunks_exact_mut(size_of::<T>())) {
            bytes.copy_from_slice(bytemuck::bytes_of(&T::nearest(wide)));
        });
    }
}

pub(super) const BIG_ENDIAN: bool = cfg!(target_endian = "big");

/// The samples that start at `offset` in `inner`, as samples of the type `shown` that start at 0.
pub(super) struct Converted<S> {
    pub inner: S,
    pub offset: u64,
    pub stored: DType,
    pub shown: DType,
    /// These two apply only to reading.
    pub swapped: bool,
    pub scale: Scale,
}

const RUN_SAMPLES: usize = 1 << 14;

impl<S> Converted<S> {
    fn place(&self, at: u64, run: usize) -> u64 {
        self.offset + (at / self.shown.bytes() as u64 + (run * RUN_SAMPLES) as u64) * self.stored.bytes() as u64
    }

    fn is_plain(&self) -> bool {
        self.stored == self.shown && self.scale == Scale::NONE
    }
}

impl<S: Storage> Storage for Converted<S> {
    fn read_at(&mut self, at: u64, bytes: &mut [u8]) -> Result<()> {
        let swap_size = if self.swapped { self.stored.bytes() } else { 1 };
        if self.is_plain() {
            return self.inner.read_at(self.offset + at, bytes).map(|()| swap_bytes(bytes, swap_size));
        }
        let mut stored = Vec::new();
        for (run, bytes) in bytes.chunks_mut(RUN_SAMPLES * self.shown.bytes()).enumerate() {
            stored.resize(bytes.len() / self.shown.bytes() * self.stored.bytes(), 0);
            self.inner.read_at(self.place(at, run), &mut stored)?;
            swap_bytes(&mut stored, swap_size);
            convert(&stored, self.stored, bytes, self.shown, self.scale);
        }
        Ok(())
    }

    fn write_at(&mut self, at: u64, bytes: &[u8]) -> Result<()> {
        if self.is_plain() {
            return self.inner.write_at(self.offset + at, bytes);
        }
        let mut stored = Vec::new();
        for (run, bytes) in bytes.chunks(RUN_SAMPLES * self.shown.bytes()).enumerate() {
            stored.resize(bytes.len() / self.shown.bytes() * self.stored.bytes(), 0);
            convert(bytes, self.shown, &mut stored, self.stored, Scale::NONE);
            self.inner.write_at(self.place(at, run), &stored)?;
        }
        Ok(())
    }

    fn backing(&mut self) -> Option<Backing<'_>> {
        let is_unchanged = self.is_plain() && !self.swapped;
        match self.inner.backing()? {
            Backing::File { file, offset } if is_unchanged => {
                Some(Backing::File { file, offset: offset + self.offset })
            }
            _ => None,
        }
    }
}
