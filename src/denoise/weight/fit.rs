//! A model of the noise, fitted to the spectrum of the flattest patches.
//!
//! That spectrum is taken as a sum of terms of known shape. Some are noise: white, and white that
//! a Gaussian has blurred. The others account for what is left of the image, which would pass for noise.

use std::{f64::consts::PI, ops::RangeInclusive};

use ndarray::{Array2, Array3};

use super::{
    median::median,
    spectrum::{self, Band},
};

/// The least and the greatest blur, in voxels. Anything smoother is the image's own.
const BLURS: [f64; 2] = [0.25, 2.0];
/// Texture over a floor of white noise does not make low frequencies this many times as strong as high ones.
const STRONG_COLOUR: f64 = 15.0;

/// Independent terms, each a variance and a blur along each axis.
#[derive(Clone, Debug)]
pub(super) struct Terms(pub Vec<(f64, [f64; 3])>);

/// A Gaussian that leaves the variance of white noise as it is.
pub(super) fn kernel(blur: f64) -> Vec<f64> {
    let radius = (3.5 * blur).ceil() as i32;
    let taps = (-radius..=radius).map(|at| (-0.5 * (f64::from(at) / blur.max(0.01)).powi(2)).exp());
    let norm = taps.clone().map(|tap| tap * tap).sum::<f64>().sqrt();
    taps.map(|tap| tap / norm).collect()
}

/// The power at each frequency of a patch's axis, for blurred noise of variance 1.
fn power(blur: f64, side: usize) -> Vec<f64> {
    let taps = kernel(blur);
    let lags: Vec<f64> =
        (0..side).map(|lag| taps.iter().zip(taps.iter().skip(lag)).map(|(a, b)| a * b).sum()).collect();
    let covariance = Array2::from_shape_fn((side, side), |(a, b)| lags[a.abs_diff(b)]);
    spectrum::cosines(side).rows().into_iter().map(|row| row.dot(&covariance.dot(&row))).collect()
}

/// What the patches show of the noise.
pub(super) struct Fitted {
    pub terms: Terms,
    pub excess: Option<Excess>,
    /// The power at the highest frequencies, if the spectrum is level there.
    pub white_floor: Option<f64>,
}

/// Why the terms have more power than the patches at some frequencies.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Excess {
    /// The noise lacks those frequencies, as after a ramp filter or with a missing wedge. It is strong enough to be
    /// measured without a model.
    Gaps,
    /// A regular pattern fills a few bands of every patch, and has drawn the terms up. About this share of them is noise.
    Pattern { share: f64 },
}

impl Fitted {
    pub fn of(blocks: &[Array3<f32>]) -> Option<Self> {
        let size: [usize; 3] = blocks.first()?.dim().into();
        let live = size.map(|side| f64::from(side > 1));
        let small = Spectrum::new(spectrum::measure(blocks, 4), live, false);
        let is_vouched_for = small.as_ref().is_some_and(|small| small.is_plain && small.colour > STRONG_COLOUR);
        let large = Spectrum::new(spectrum::measure(blocks, 8), live, is_vouched_for)?;
        let terms = large.noise();
        // Small patches say less about correlation, but fit between the edges of a fine structure.
        Some(match small.map(|small| small.noise()).filter(|small| small.roughness() < 0.5 * terms.roughness()) {
            Some(terms) => Self { terms, excess: None, white_floor: None },
            None => Self { excess: large.excess(&terms), white_floor: large.white_floor(), terms },
        })
    }
}

impl Terms {
    /// Whether neighbours are close to independent.
    pub fn is_white(&self) -> bool {
        let blurred = self.0.iter().filter(|(_, blur)| blur.iter().any(|&blur| blur > 0.38));
        blurred.map(|(variance, _)| variance).sum::<f64>() < 0.2 * self.sigma().powi(2)
    }

    /// Whether a good part is white and the largest part is widely blurred, which is likelier to be an even texture.
    pub fn is_texture_on_white(&self) -> bool {
        let largest = self.0.iter().skip(1).max_by(|a, b| a.0.total_cmp(&b.0));
        let is_wide = largest.is_some_and(|(_, blur)| blur.iter().all(|&blur| blur == 0.0 || blur > 1.2));
        is_wide && self.0[0].0 > 0.08 * self.sigma().powi(2)
    }

    pub fn sigma(&self) -> f64 {
        self.0.iter().map(|(variance, _)| variance).sum::<f64>().sqrt()
    }

    /// The variance that is left when the mean of each 2×2×2 is removed.
    fn roughness(&self) -> f64 {
        let in_mean = |blur: &f64| power(*blur, 2)[0] / 2.0;
        self.0.iter().map(|(variance, blur)| variance * (1.0 - blur.iter().map(in_mean).product::<f64>())).sum()
    }
}

struct Spectrum {
    bands: Vec<Band>,
    /// 1 for each axis that is longer than 1.
    live: [f64; 3],
    /// Whether the flattest patches are coloured and yet as alike as only noise is. Terms may then
    /// have a long tail, as in CT, which elsewhere could not be told from texture.
    is_plain: bool,
    /// The shapes of the image's terms. The first is that of its edges.
    image: Vec<Vec<f64>>,
    most_edges: f64,
    /// The power at the highest frequencies.
    highest: f64,
    /// The power at low frequencies, over that.
    colour: f64,
    /// The power of the next flattest patches at low frequencies, over that of the flattest.
    spread: f64,
}

struct Fit {
    misfit: f64,
    blur: [f64; 3],
    noise: Terms,
}

impl Spectrum {
    /// In a dense structure, few large patches miss every edge. They need not be quite as alike if smaller patches
    /// vouch that the noise is plain.
    fn new(bands: Vec<Band>, live: [f64; 3], is_vouched_for: bool) -> Option<Self> {
        bands.first()?;
        let typical = |frequencies: RangeInclusive<f64>, of: fn(&Band) -> f64| {
            let logs =
                bands.iter().filter(|band| frequencies.contains(&band.mean_frequency())).map(|band| of(band).ln());
            (logs.clone().sum::<f64>() / logs.count() as f64).exp()
        };
        let [flattest, next, all] = [|band: &Band| band.flattest, |band: &Band| band.next, |band: &Band| band.all]
            .map(|of| typical(0.125..=0.25, of));
        let highest = typical(0.6..=1.0, |band| band.flattest);
        let (colour, spread) = (flattest / highest, next / flattest);
        let most_spread = if is_vouched_for { 1.4 } else { (1.04 * (all / flattest).powf(0.22)).min(1.3) };
        let is_plain = spread < most_spread && colour > 4.0;

        let edges: Vec<f64> = bands.iter().map(|band| (band.all - band.next).max(1e-9 * band.flattest)).collect();
        // The flattest patches may hold a few times the edges by which they differ from the next.
        let (gap, norm) = bands.iter().zip(&edges).fold((0.0, 0.0), |(gap, norm), (band, edges)| {
            (gap + (1.0 - band.flattest / band.next) * edges / band.next, norm + (edges / band.next).powi(2))
        });
        let most_edges = (4.0 * gap / norm).max(0.0);
        let mut spectrum = Self { bands, live, is_plain, highest, colour, spread, image: vec![edges], most_edges };
        spectrum.image.push(spectrum.blurred([3.0; 3]));
        if is_plain {
            spectrum.image.push(spectrum.blurred([5.0; 3]));
        } else {
            let laplacian = |band: &Band| band.frequencies().map(|at| (PI / 2.0 * at).sin().powi(2)).sum::<f64>();
            let texture = |slope: f64| spectrum.bands.iter().map(|band| laplacian(band).powf(slope)).collect();
            spectrum.image.extend([-1.0, -1.5].map(texture));
        }
        Some(spectrum)
    }

    fn blurred(&self, blur: [f64; 3]) -> Vec<f64> {
        let of_patch = |bands: &[Band]| {
            let powers = [0, 1, 2].map(|axis| power(blur[axis], bands[0].patch[axis]));
            bands.iter().map(|band| (0..3).map(|axis| powers[axis][band.index[axis]]).product()).collect::<Vec<f64>>()
        };
        self.bands.chunk_by(|a, b| a.patch == b.patch).flat_map(of_patch).collect()
    }

    /// The median power of the flattest patches at these frequencies.
    fn level(&self, frequencies: RangeInclusive<f64>) -> Option<f64> {
        median(self.bands.iter().filter(|band| frequencies.contains(&band.mean_frequency())).map(|band| band.flattest))
    }

    fn white_floor(&self) -> Option<f64> {
        let (high, highest) = (self.level(0.5..=0.6)?, self.level(0.65..=1.0)?);
        (high < 1.15 * highest).then_some(highest)
    }

    /// No band can hold more noise than it has power, so the terms are wrong if many do.
    fn excess(&self, terms: &Terms) -> Option<Excess> {
        let mut fitted = vec![0.0; self.bands.len()];
        for &(variance, blur) in &terms.0 {
            fitted.iter_mut().zip(self.blurred(blur)).for_each(|(power, shape)| *power += variance * shape);
        }
        let pairs = || self.bands.iter().map(|band| band.next).zip(fitted.iter().copied());
        let excess: f64 = pairs().filter(|(own, fitted)| *own < 0.6 * fitted).map(|(own, fitted)| fitted - own).sum();
        let excess = excess / fitted.iter().sum::<f64>();
        if excess < 0.03 || self.bands.iter().any(|band| band.patches < 400) {
            return None;
        }
        // The share of the bands that the power is spread over.
        let moment = |order: i32| pairs().map(|(own, _)| own.powi(order)).sum::<f64>() / fitted.len() as f64;
        let breadth = moment(1).powi(2) / moment(2);
        let has_floor = self.white_floor().is_some_and(|floor| pairs().all(|(own, _)| own > 0.6 * floor));
        if breadth > 0.35 && excess < 0.3 && !has_floor {
            return (self.spread < 1.4).then_some(Excess::Gaps);
        }
        let share = median(pairs().map(|(own, fitted)| own / fitted).filter(|&share| share < 0.6))?;
        Some(Excess::Pattern { share })
    }

    /// Stripes may cross every patch and mislead the fit, but they fill few bands. Where most bands
    /// are level from low frequencies to high, that level is white noise.
    fn noise(&self) -> Terms {
        let fitted = self.fitted_noise();
        match (self.level(0.125..=0.3), self.level(0.6..=1.0)) {
            (Some(low), Some(high)) if low < 1.25 * high && fitted.sigma().powi(2) < 0.92 * low.min(high) => {
                Terms(vec![(low.min(high), [0.0; 3])])
            }
            _ => fitted,
        }
    }

    fn fitted_noise(&self) -> Terms {
        let better = |a: Fit, b: Fit| if b.misfit < 0.999 * a.misfit { b } else { a };
        let mut best = self.fit([0.4; 3]);
        best = [0.55, 0.75, 1.0, 1.3, 1.7].map(|blur| self.fit([blur; 3])).into_iter().fold(best, better);
        for step in [0.2, 0.1, 0.05, 0.025, 0.0125] {
            for direction in [[1.0; 3], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]] {
                for step in [step, -step] {
                    for _ in 0..10 {
                        let from = best.blur;
                        best = better(best, self.fit([0, 1, 2].map(|axis| from[axis] + step * direction[axis])));
                        if best.blur == from {
                            break;
                        }
                    }
                }
            }
        }
        if self.is_plain {
            return best.noise;
        }
        let ((white_misfit, white), terms) = (self.fit_terms(vec![[0.0; 3]]), &best.noise.0);
        // Over a white floor, a wide blur is likelier to be texture, and needs the most evidence.
        let needed = match best.blur.iter().all(|&blur| blur < 0.65) {
            _ if terms[0].0 <= 0.1 * terms[1].0 => 1.0,
            true => 0.7,
            false => 0.2,
        };
        // The terms for texture can explain all the noise away.
        let white = Terms(vec![(white.0[0].0.max(0.5 * self.highest), [0.0; 3])]);
        if best.misfit < needed * white_misfit { best.noise } else { white }
    }

    fn fit(&self, blur: [f64; 3]) -> Fit {
        let scaled =
            |factor: f64| [0, 1, 2].map(|axis| (factor * blur[axis]).clamp(BLURS[0], BLURS[1]) * self.live[axis]);
        let tail = self.is_plain.then(|| scaled(2.2));
        let (misfit, noise) = self.fit_terms([[0.0; 3], scaled(1.0)].into_iter().chain(tail).collect());
        Fit { misfit, blur: scaled(1.0), noise }
    }

    /// Whittle's likelihood, raised by multiplicative updates, which keep every term positive.
    fn fit_terms(&self, blurs: Vec<[f64; 3]>) -> (f64, Terms) {
        let noise: Vec<Vec<f64>> = blurs.iter().map(|&blur| self.blurred(blur)).collect();
        let shapes: Vec<&Vec<f64>> = noise.iter().chain(&self.image).collect();
        let powers = || self.bands.iter().map(|band| band.flattest);
        // Frequencies with next to no power would otherwise count as much as the rest.
        let floor = 0.02 * powers().sum::<f64>() / self.bands.len() as f64;
        let start =
            |shape: &&Vec<f64>| powers().zip(*shape).map(|(power, shape)| 0.5 * power / shape).fold(f64::MAX, f64::min);
        let mut sizes: Vec<f64> = shapes.iter().map(start).collect();
        let (mut inverse, mut misfit) = (vec![0.0; self.bands.len()], 0.0);
        for round in 0..=60 {
            inverse.fill(floor);
            for (shape, size) in shapes.iter().zip(&sizes) {
                inverse.iter_mut().zip(*shape).for_each(|(constants, shape)| *constants += size * shape);
            }
            inverse.iter_mut().for_each(|constants| *constants = constants.recip());
            let ratios: Vec<f64> = powers().zip(&inverse).map(|(power, inverse)| (power + floor) * inverse).collect();
            if round == 60 {
                misfit = ratios.iter().map(|ratio| ratio - ratio.ln() - 1.0).sum();
                break;
            }
            for (shape, size) in shapes.iter().zip(&mut sizes) {
                let terms = shape.iter().zip(&inverse).zip(&ratios);
                let (up, down) = terms.fold((0.0, 0.0), |(up, down), ((shape, inverse), ratio)| {
                    (up + shape * inverse * ratio, down + shape * inverse)
                });
                *size *= up / down;
            }
            sizes[blurs.len()] = sizes[blurs.len()].min(self.most_edges);
        }
        (misfit, Terms(sizes.into_iter().zip(blurs).collect()))
    }
}
