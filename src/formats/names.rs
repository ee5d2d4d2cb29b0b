//! The order of a folder's slices, from their names.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use super::input::choose;
use crate::error::{Result, ensure};

/// Numbers are kept in millionths, so that decimals are exact.
const ONE: u128 = 1_000_000;

#[derive(Clone)]
struct Name {
    path: PathBuf,
    shown: String,
    /// The stem in lower case, as the runs of text around its numbers.
    texts: Vec<String>,
    numbers: Vec<u128>,
}

impl Name {
    /// With `decimals`, `1.5` is one number and not two.
    fn new(path: PathBuf, decimals: bool) -> Self {
        let split = |text: &str, digits: bool| text.find(|c: char| c.is_ascii_digit() != digits).unwrap_or(text.len());
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let (mut rest, mut texts, mut numbers) = (stem.as_str(), Vec::new(), Vec::new());
        loop {
            let (text, tail) = rest.split_at(split(rest, false));
            texts.push(text.into());
            if tail.is_empty() {
                let shown = path.file_name().unwrap_or_default().to_string_lossy().into();
                return Self { path, shown, texts, numbers };
            }
            let (whole, tail) = tail.split_at(split(tail, true));
            let (fraction, tail) = match tail.strip_prefix('.') {
                Some(after) if decimals && split(after, true) > 0 => after.split_at(split(after, true)),
                _ => ("", tail),
            };
            numbers.push(format!("{whole}{fraction:0<6.6}").parse().unwrap_or(u128::MAX));
            rest = tail;
        }
    }

    /// What it shares with its series: its stem, with `#` for the number at `counter`.
    fn pattern(&self, counter: Option<usize>) -> String {
        let number = |place: usize| match self.numbers.get(place) {
            Some(number) if counter.is_some_and(|counter| counter != place) => match number % ONE {
                0 => (number / ONE).to_string(),
                _ => (*number as f64 / ONE as f64).to_string(),
            },
            number => number.map_or("", |_| "#").into(),
        };
        self.texts.iter().enumerate().map(|(place, text)| format!("{text}{}", number(place))).collect()
    }
}

/// Where each name first differs from the one before, and by how much.
fn changes(names: &[Name]) -> impl Iterator<Item = Option<(usize, u128)>> {
    names.windows(2).map(|pair| {
        let mut gaps = pair[0].numbers.iter().zip(&pair[1].numbers).map(|(a, b)| a.abs_diff(*b)).enumerate();
        gaps.find(|gap| gap.1 > 0)
    })
}

/// Each series by its pattern, in order: `slice2` before `slice10`.
fn series(files: &[PathBuf], decimals: bool) -> BTreeMap<String, Vec<Name>> {
    let mut names: Vec<Name> = files.iter().map(|path| Name::new(path.clone(), decimals)).collect();
    names.sort_by(|a, b| (&a.texts, &a.numbers, &a.path).cmp(&(&b.texts, &b.numbers, &b.path)));
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for alike in names.chunk_by(|a, b| a.texts == b.texts) {
        // Where now one number leads and now another, as in z00_ch01 and z01_ch00, there are two axes.
        let mut places: Vec<usize> = changes(alike).flatten().map(|change| change.0).collect();
        places.sort_unstable();
        places.dedup();
        let values = |place: &usize| alike.iter().map(|name| name.numbers[*place]).collect::<BTreeSet<_>>().len();
        let counter = places.iter().copied().rev().max_by_key(values).filter(|_| places.len() > 1);
        alike.iter().for_each(|name| all.entry(name.pattern(counter)).or_default().push(name.clone()));
    }
    all
}

/// The slices in order. A stray preview or a lost slice would shift every slice after it, unnoticed.
pub(super) fn sort(files: &[PathBuf], dataset: Option<&str>) -> Result<Vec<PathBuf>> {
    // z1.25, z1.5 and z1.75 are decimals, but scan1.9 and scan1.10 are counted.
    let untidiness = |all: &BTreeMap<String, Vec<Name>>| {
        let steps = all.values().map(|names| changes(names).collect::<BTreeSet<_>>());
        (steps.clone().any(|steps| steps.contains(&None)), all.len(), steps.map(|steps| steps.len()).sum::<usize>())
    };
    let [decimal, counted] = [true, false].map(|decimals| series(files, decimals));
    let all = if untidiness(&counted) < untidiness(&decimal) { counted } else { decimal };
    let choices = all.into_iter().map(|(pattern, names)| match &names[..] {
        [only] => (pattern, only.shown.clone(), names),
        _ => (pattern, format!("{} files", names.len()), names),
    });
    let names = choose("series", choices.collect(), dataset)?;

    let steps: Vec<u128> = changes(&names).map(|change| change.map_or(0, |change| change.1)).collect();
    let mut sorted = steps.clone();
    sorted.sort_unstable();
    let usual = sorted.get(sorted.len().saturating_sub(1) / 2);
    for (step, pair) in steps.iter().zip(names.windows(2)) {
        ensure!(*step > 0, InvalidData, "{} and {} have the same number; move one out", pair[0].shown, pair[1].shown);
    }
    if let Some(at) = steps.iter().position(|step| Some(step) != usual) {
        log::warn!(
            "the numbering jumps from {} to {}; if slices are missing, their neighbours are taken to touch",
            names[at].shown,
            names[at + 1].shown
        );
    }
    Ok(names.into_iter().map(|name| name.path).collect())
}
