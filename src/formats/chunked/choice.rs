//! Which array is meant, in a file that has several.

use crate::{
    error::{Result, advise, ensure},
    formats,
    volume::show_shape,
};

/// An array this many times smaller than the largest is a table or a thumbnail.
const NEGLIGIBLE: f64 = 100.0;

pub(in crate::formats) struct Candidate {
    pub path: String,
    /// `None` if it cannot be opened, and so may be anything.
    pub shape: Option<Vec<usize>>,
}

/// The path of the only array that is plausibly the image. `unknown` is a name that the user gave
/// and that leads nowhere.
pub(in crate::formats) fn choose(mut candidates: Vec<Candidate>, unknown: Option<&str>) -> Result<String> {
    let count = candidates.len();
    let len = |shape: &Vec<usize>| shape.iter().map(|&side| side as f64).product::<f64>();
    let is_image = |shape: &Vec<usize>| shape.iter().filter(|&&side| side > 1).count() > 1 && len(shape) > 0.0;
    if candidates.iter().any(|candidate| candidate.shape.as_ref().is_some_and(is_image)) {
        candidates.retain(|candidate| candidate.shape.as_ref().is_none_or(is_image));
    }
    let largest = candidates.iter().filter_map(|candidate| candidate.shape.as_ref()).map(len).fold(0.0, f64::max);
    candidates.retain(|candidate| candidate.shape.as_ref().is_none_or(|shape| len(shape) * NEGLIGIBLE >= largest));
    ensure!(!candidates.is_empty(), InvalidData, "it holds no array of numbers");
    if let ([only], None, 2..) = (&candidates[..], unknown, count) {
        advise!(Info, [dataset], "using {}, since the other arrays are small", only.path);
    }
    let described = |Candidate { path, shape }: Candidate| {
        (path.clone(), shape.as_deref().map_or("cannot be read".into(), show_shape), path)
    };
    formats::input::choose("arrays", candidates.into_iter().map(described).collect(), unknown)
}
