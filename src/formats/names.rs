//! The order of a folder's slices, from their names.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use super::input::choose;
use crate::error::{Result, ensure};

/// Numbers are kept in millionths, so that decimals are exact.
const ONE: u128 = 1_000_000;
/// A series of more files than this is never taken for previews or logos.
pub(super) const MOST_STRAYS: usize = 4;
/// In a list of choices, the series along each counter take turns in runs of this many, so that all are shown.
const CHOICES_IN_A_RUN: usize = 10;

/// The names of each series in order, by its pattern.
type AllSeries = BTreeMap<String, Vec<Name>>;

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

/// The places of the numbers that count, among sorted names of one form. The one with the most values comes last.
fn counters(alike: &[Name]) -> Vec<usize> {
    let places: BTreeSet<usize> = changes(alike).flatten().map(|change| change.0).collect();
    let mut places = Vec::from_iter(places);
    places.sort_by_cached_key(|&place| {
        (alike.iter().map(|name| name.numbers[place]).collect::<BTreeSet<_>>().len(), std::cmp::Reverse(place))
    });
    places
}

/// Sorts `slice2` before `slice10`. The first list has each file once, along the counter with the most values. Where
/// now one number leads and now another, as in z00_ch01 and z01_ch00, further lists go along the other counters.
fn series(files: &[PathBuf], decimals: bool) -> Vec<AllSeries> {
    let mut names: Vec<Name> = files.iter().map(|path| Name::new(path.clone(), decimals)).collect();
    names.sort_by(|a, b| (&a.texts, &a.numbers, &a.path).cmp(&(&b.texts, &b.numbers, &b.path)));
    let mut lists = vec![AllSeries::new()];
    for alike in names.chunk_by(|a, b| a.texts == b.texts) {
        let counters = match &counters(alike)[..] {
            [] | [_] => vec![None],
            several => several.iter().rev().copied().map(Some).collect(),
        };
        lists.resize_with(lists.len().max(counters.len()), AllSeries::new);
        for (all, counter) in lists.iter_mut().zip(counters) {
            alike.iter().for_each(|name| all.entry(name.pattern(counter)).or_default().push(name.clone()));
        }
    }
    lists[1..].iter_mut().for_each(|all| all.retain(|_, names| names.len() > 1));
    lists
}

/// As [`series`], with the better reading of points: z1.25 and z1.5 are decimals, but scan1.9 and scan1.10 are counted.
fn tidiest_series(files: &[PathBuf]) -> Vec<AllSeries> {
    let untidiness = |all: &AllSeries| {
        let steps = all.values().map(|names| changes(names).collect::<BTreeSet<_>>());
        (steps.clone().any(|steps| steps.contains(&None)), all.len(), steps.map(|steps| steps.len()).sum::<usize>())
    };
    let [decimal, counted] = [true, false].map(|decimals| series(files, decimals));
    if untidiness(&counted[0]) < untidiness(&decimal[0]) { counted } else { decimal }
}

/// Its pattern, and how many files it has.
pub(super) fn largest_series(files: &[PathBuf]) -> (String, usize) {
    let all = tidiest_series(files).swap_remove(0).into_iter().map(|(pattern, names)| (pattern, names.len()));
    all.max_by_key(|series| series.1).unwrap_or_default()
}

pub(super) fn has_series(files: &[PathBuf], pattern: &str) -> bool {
    tidiest_series(files).iter().any(|all| all.contains_key(&pattern.trim().to_lowercase()))
}

/// What the one `#` of a pattern counts, if the word before it says that this is not depth.
pub(super) fn counted_besides_depth(pattern: &str) -> Option<&'static str> {
    let (before, _) = pattern.split_once('#').filter(|halves| !halves.1.contains('#'))?;
    let word = before.trim_end_matches(['_', '-', ' ']).rsplit(|letter: char| !letter.is_alphabetic()).next()?;
    match word.to_lowercase().as_str() {
        "t" | "tp" | "time" | "timepoint" => Some("time points"),
        "ch" | "channel" => Some("channels"),
        _ => None,
    }
}

/// The first few of some names, for a message.
pub(super) fn show_some(names: impl Iterator<Item = String>) -> String {
    let mut names = Vec::from_iter(names);
    let more =
        if names.len() > MOST_STRAYS { format!(" and {} more", names.len() - MOST_STRAYS) } else { String::new() };
    names.truncate(MOST_STRAYS);
    names.join(", ") + &more
}

/// The pattern of the only real series, if there are other files and they look like previews or logos.
fn among_strays(all: &AllSeries) -> Option<String> {
    let (pattern, slices) = all.iter().max_by_key(|series| series.1.len())?;
    let others = Vec::from_iter(all.iter().filter(|series| series.0 != pattern).map(|series| series.1));
    let are_strays = |names: &&Vec<Name>| {
        let is_few = names.len() == 1 || (names.len() <= MOST_STRAYS && 10 * names.len() <= slices.len());
        is_few && names[0].texts != slices[0].texts
    };
    if !((1..slices.len()).contains(&others.len()) && others.iter().all(are_strays)) {
        return None;
    }
    let strays = show_some(others.into_iter().flatten().map(|name| name.shown.clone()));
    log::warn!("passing over {strays}; the slices are the {} files named {pattern}", slices.len());
    Some(pattern.clone())
}

/// The slices in order. A stray preview or a lost slice would shift every slice after it, unnoticed.
pub(super) fn sort(files: &[PathBuf], dataset: Option<&str>) -> Result<Vec<PathBuf>> {
    let lists = tidiest_series(files);
    let wanted = dataset.map(String::from).or_else(|| among_strays(&lists[0]));
    let mut all = Vec::from_iter(lists.into_iter().flat_map(|all| all.into_iter().enumerate()));
    all.sort_by_key(|(rank, _)| rank / CHOICES_IN_A_RUN);
    let choices = all.into_iter().map(|(_, (pattern, names))| match &names[..] {
        [only] => (pattern, only.shown.clone(), names),
        _ => (pattern, format!("{} files", names.len()), names),
    });
    let names = choose("series", choices.collect(), wanted.as_deref())?;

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
