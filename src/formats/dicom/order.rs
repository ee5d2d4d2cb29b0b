//! The order of the frames at each position, by time and by echo.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    hash::Hash,
};

use super::{
    frame::Frame,
    keys::{DAY_SECONDS, KEYS, Role},
};

/// The frames' values of some keys, in a form that can be compared and hashed.
pub(super) fn bits(frame: &Frame, keys: &[usize]) -> Vec<u64> {
    keys.iter().map(|&key| frame.keys[key].to_bits()).collect()
}

/// For each item, how many equal ones come before it.
pub(super) fn repeats<T: Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<usize> {
    let mut counts = HashMap::new();
    items.map(|item| *counts.entry(item).and_modify(|count| *count += 1).or_insert(0)).collect()
}

/// The keys with one of `roles` that every frame has, and that differ within one of `groups`.
pub(super) fn varying(groups: &[Vec<&Frame>], roles: &[Role]) -> Vec<usize> {
    let is_known = |key: usize| groups.iter().flatten().all(|frame| !frame.keys[key].is_nan());
    let varies = |key: usize| groups.iter().any(|group| distinct(group, &[key]) > 1);
    (0..KEYS.len()).filter(|&key| roles.contains(&KEYS[key].role) && is_known(key) && varies(key)).collect()
}

fn distinct(frames: &[&Frame], keys: &[usize]) -> usize {
    frames.iter().map(|frame| bits(frame, keys)).collect::<HashSet<_>>().len()
}

/// The frames' values of a key. Times of day that have no date are taken to go on past midnight.
pub(super) fn values(frames: &[&Frame], key: usize) -> Vec<f64> {
    let values = frames.iter().map(|frame| frame.keys[key]);
    let latest = values.clone().fold(f64::MIN, f64::max);
    let has_no_date = KEYS[key].is_time_of_day() && latest < DAY_SECONDS;
    values
        .map(|value| if has_no_date && latest - value > DAY_SECONDS / 2.0 { value + DAY_SECONDS } else { value })
        .collect()
}

/// Sorts by the first of `columns`, then by the next, and so on. Each has a number for each frame.
fn sort_by(frames: &mut Vec<&Frame>, columns: &[Vec<f64>]) {
    let mut order = Vec::from_iter(0..frames.len());
    order.sort_by(|&a, &b| {
        columns.iter().fold(Ordering::Equal, |order, column| order.then(column[a].total_cmp(&column[b])))
    });
    *frames = order.into_iter().map(|index| frames[index]).collect();
}

/// Whether every position has the same values of the keys, in any order.
fn agree(positions: &[Vec<&Frame>], keys: &[usize]) -> bool {
    let sorted = |frames: &Vec<&Frame>| {
        let mut values = Vec::from_iter(frames.iter().map(|frame| bits(frame, keys)));
        values.sort_unstable();
        values
    };
    let first = sorted(&positions[0]);
    positions[1..].iter().all(|frames| sorted(frames) == first)
}

/// For each frame, how often the key's value has changed before it.
fn runs(frames: &[&Frame], key: usize) -> Vec<f64> {
    let runs = frames.chunk_by(|a, b| a.keys[key] == b.keys[key]).zip(0..);
    runs.flat_map(|(run, number)| run.iter().map(move |_| f64::from(number))).collect()
}

/// Where `time` starts again, as for phase images after magnitudes, the key that has one value for each round.
fn round_key(positions: &[Vec<&Frame>], time: usize) -> Option<usize> {
    let is_in_runs = |key: usize| {
        positions.iter().all(|frames| {
            let count = frames.chunk_by(|a, b| a.keys[key] == b.keys[key]).count();
            count < frames.len() && count == distinct(frames, &[key])
        })
    };
    let starts_again = distinct(&positions[0], &[time]) < positions[0].len() && !is_in_runs(time);
    varying(positions, &[Role::Time, Role::Order, Role::Label]).into_iter().find(|&key| starts_again && is_in_runs(key))
}

/// The key that numbers the echoes, if each time point has them all.
fn echo_key(positions: &[Vec<&Frame>]) -> Option<usize> {
    let first = &positions[0];
    // An echo time that merely changes along a series is no axis of echoes.
    let is_axis = |&key: &usize| {
        let most = repeats(first.iter().map(|frame| frame.keys[key].to_bits())).into_iter().max();
        most.is_some_and(|most| (most + 1) * distinct(first, &[key]) == first.len())
    };
    let shares_times = distinct(first, &varying(positions, &[Role::Time])) < first.len();
    varying(positions, &[Role::Echo]).into_iter().find(is_axis).filter(|_| shares_times)
}

/// Sorts the frames at each position, which come in the order of their numbers. Each position has as many.
///
/// Times go up and so do echoes. The numbers say which of the two is the slower, and settle whatever is left.
pub(super) fn sort(positions: &mut [Vec<&Frame>]) {
    let times = varying(positions, &[Role::Time, Role::Order]);
    let (round, echo) = (times.first().and_then(|&time| round_key(positions, time)), echo_key(positions));
    let is_echo_slowest = echo.is_some_and(|key| positions.iter().all(|frames| values(frames, key).is_sorted()));
    for frames in positions.iter_mut() {
        let rounds =
            round.map(|key| if KEYS[key].role == Role::Label { runs(frames, key) } else { values(frames, key) });
        let columns = Vec::from_iter(rounds.into_iter().chain(times.iter().map(|&key| values(frames, key))));
        sort_by(frames, &columns);
        if let Some(key) = echo {
            let echoes = values(frames, key);
            let times = repeats(echoes.iter().map(|echo| echo.to_bits())).into_iter().map(|time| time as f64).collect();
            sort_by(frames, &if is_echo_slowest { [echoes, times] } else { [times, echoes] });
        }
    }
    align(positions);
}

/// Gives every position the order that the first has, for what has no order of its own.
fn align(positions: &mut [Vec<&Frame>]) {
    let mut labels = Vec::new();
    for key in varying(positions, &[Role::Time, Role::Echo, Role::Label]) {
        labels.push(key);
        if !agree(positions, &labels) {
            labels.pop();
            if KEYS[key].role != Role::Label {
                log::warn!(
                    "the positions do not all have the same {} numbers, so some images may be missing and a volume \
                     may mix several",
                    KEYS[key].noun
                );
            }
        }
    }
    let identities = |frames: &[&Frame]| {
        let all = frames.iter().map(|frame| bits(frame, &labels));
        Vec::from_iter(all.clone().zip(repeats(all)))
    };
    let places: HashMap<_, _> = identities(&positions[0]).into_iter().zip(0..).collect();
    for frames in &mut positions[1..] {
        let column =
            identities(frames).iter().map(|identity| places.get(identity).map_or(0.0, |&at: &u32| at.into())).collect();
        sort_by(frames, &[column]);
    }
}

/// What the frames at one position differ in besides time, such as `echo`.
pub(super) fn contrasts(frames: &[&Frame]) -> Vec<&'static str> {
    let keys = varying(&[frames.to_vec()], &[Role::Time, Role::Echo, Role::Label]);
    let mut nouns = Vec::from_iter(keys.into_iter().map(|key| KEYS[key].noun).filter(|&noun| noun != "time"));
    nouns.dedup();
    nouns
}
