//! A source and a sink that cost next to nothing, at any size.

use std::{ops::Range, thread, time::Duration};

use crate::{DType, Result, Samples, Sink, Source};

/// A prime, so that no row or slice repeats another.
const PERIOD: usize = 65_521;

/// Gives noise, and discards what it is given.
#[derive(Clone)]
pub(super) struct Generated {
    shape: [usize; 3],
    noise: Vec<f32>,
    /// What each call waits for.
    delay: Duration,
}

impl Generated {
    pub fn new(shape: [usize; 3], delay: Duration) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        Self { shape, noise: (0..PERIOD + shape[2]).map(|_| rng.f32()).collect(), delay }
    }
}

impl Source for Generated {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        DType::F32
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        let rows = region[0].clone().flat_map(|z| region[1].clone().map(move |y| (z, y)));
        for ((z, y), row) in rows.zip(out.as_mut_slice()?.chunks_mut(region[2].len())) {
            let start = (z * self.shape[1] + y) % PERIOD * self.shape[2] % PERIOD;
            row.copy_from_slice(&self.noise[start..][region[2].clone()]);
        }
        thread::sleep(self.delay);
        Ok(())
    }
}

impl Sink for Generated {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        DType::F32
    }

    fn write(&mut self, _: &[Range<usize>], _: &Samples) -> Result<()> {
        thread::sleep(self.delay);
        Ok(())
    }
}
