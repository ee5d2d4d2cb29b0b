//! Noise that is alike everywhere: what a sample shows of it, and how to draw more of it.

use ndarray::{Array3, Axis};

use super::{
    camera::Typical,
    fit::{Excess, Fitted, Terms, kernel},
    measured::MeasuredSpectrum,
    random::Random,
};

/// How closely the noise is looked at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Care {
    /// As the default run does: the noise is taken to be everywhere as in the flattest patches.
    Quick,
    /// Noise may grow with brightness, and the probes are smaller.
    Thorough,
}

#[derive(Debug)]
pub(super) enum Noise {
    /// White noise, and white noise that is blurred.
    Terms(Terms),
    /// Noise that no such terms describe.
    Measured(MeasuredSpectrum),
}

impl Noise {
    /// `None` if no patch looks noisy.
    pub fn of(blocks: &[Array3<f32>], care: Care) -> Option<Self> {
        let Fitted { terms, excess, white_floor } = Fitted::of(blocks)?;
        if excess == Some(Excess::Gaps) {
            return Some(MeasuredSpectrum::of(blocks).map_or(Self::Terms(terms), Self::Measured));
        }
        if care == Care::Quick {
            return Some(Self::Terms(terms));
        }
        if let Some(Excess::Pattern { share }) = excess {
            let lowered = Terms(terms.0.iter().map(|&(variance, blur)| (share * variance, blur)).collect());
            let floor = white_floor.filter(|&floor| floor > 0.01 * lowered.sigma().powi(2));
            return Some(floor.map_or(Self::Terms(lowered), Self::white));
        }
        let Some(floor) = white_floor.filter(|_| terms.is_white() || terms.is_texture_on_white()) else {
            return Some(Self::Terms(terms));
        };
        // The fit's terms for texture explain some white noise away, and both rest on the quietest tenth of the patches.
        let rough = if terms.is_white() { floor.max(terms.sigma().powi(2)) } else { floor };
        let typical = Typical::of(blocks, true).filter(|it| it.is_level || (0.9..1.1).contains(&(it.power / rough)));
        Some(Self::white(typical.map_or(rough, |typical| typical.power)))
    }

    pub fn white(variance: f64) -> Self {
        Self::Terms(Terms(vec![(variance, [0.0; 3])]))
    }

    /// The RMS.
    pub fn sigma(&self) -> f64 {
        match self {
            Self::Terms(terms) => terms.sigma(),
            Self::Measured(spectrum) => spectrum.sigma(),
        }
    }

    pub fn is_white(&self) -> bool {
        matches!(self, Self::Terms(terms) if terms.is_white())
    }

    pub fn draw(&self, size: [usize; 3], random: &mut Random) -> Array3<f32> {
        match self {
            Self::Terms(terms) => draw_terms(terms, size, random),
            Self::Measured(spectrum) => spectrum.draw(size, random),
        }
    }
}

fn draw_terms(terms: &Terms, size: [usize; 3], random: &mut Random) -> Array3<f32> {
    let mut sum = Array3::zeros(size);
    for (variance, blur) in terms.0.iter().filter(|(variance, _)| variance.sqrt() > 0.02 * terms.sigma()) {
        let kernels = blur.map(kernel);
        let padded = [0, 1, 2].map(|axis| size[axis] + kernels[axis].len() - 1);
        let mut term = Array3::from_shape_simple_fn(padded, || random.normal());
        for (axis, taps) in kernels.iter().enumerate().filter(|(_, taps)| taps.len() > 1) {
            let shifted = |by: usize| term.slice_axis(Axis(axis), (by..by + size[axis]).into());
            let mut blurred = Array3::zeros(shifted(0).dim());
            taps.iter().enumerate().for_each(|(by, &tap)| blurred.scaled_add(tap as f32, &shifted(by)));
            term = blurred;
        }
        sum.scaled_add(variance.sqrt() as f32, &term);
    }
    sum
}
