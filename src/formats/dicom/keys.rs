//! The elements that tell frames at one position apart.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{tag, values::FrameValues};

pub(super) const DAY_SECONDS: f64 = 86_400.0;
const DAYS_TO_1900: i64 = 693_900;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It counts or times the volumes, and is the same for all the slices of one.
    Time,
    /// It orders the frames at one position, and may differ between the slices of a volume.
    Order,
    Echo,
    /// It is the same for all the slices of a volume, and has no order.
    Label,
    /// It is only used to choose a part of a series.
    Part,
}

#[derive(Clone, Copy)]
enum Source {
    Number(u32),
    /// One of the numbers of an element.
    Nth(u32, usize),
    /// An element with a number for each frame of the file.
    Entry(u32),
    /// A date and a time of day.
    Clock(u32, u32),
    DateTime(u32),
    /// A text or a vector, which is only compared.
    Any(u32),
}

pub(super) struct Key {
    source: Source,
    pub role: Role,
    /// What the frames with one value are called, in messages and in the names of datasets.
    pub noun: &'static str,
    /// The seconds in one unit, if it is a time that the step can be taken from.
    pub seconds: Option<f64>,
}

const fn key(source: Source, role: Role, noun: &'static str) -> Key {
    Key { source, role, noun, seconds: None }
}

const fn timed(source: Source, role: Role, seconds: f64) -> Key {
    Key { source, role, noun: "time", seconds: Some(seconds) }
}

/// The most trusted first. A gated scan's trigger time starts again with each heartbeat, so the clocks come before it.
pub(super) const KEYS: [Key; 45] = {
    use Role::{Echo, Label, Order, Part, Time};
    use Source::{Any, Clock, DateTime, Entry, Nth, Number};
    [
        key(Entry(tag::ENERGY_WINDOWS), Time, "energy window"),
        key(Entry(tag::DETECTORS), Time, "detector"),
        key(Entry(tag::PHASES), Time, "phase"),
        key(Entry(tag::ROTATIONS), Time, "rotation"),
        key(Entry(tag::HEARTBEAT_INTERVALS), Time, "interval"),
        key(Entry(tag::TIME_SLOTS), Time, "time"),
        key(Entry(tag::TIME_SLICES), Time, "time"),
        key(Number(tag::TEMPORAL_INDEX), Time, "time"),
        key(Number(tag::TEMPORAL_POSITION), Time, "time"),
        timed(Number(tag::TIME_OFFSET), Order, 1.0),
        key(Number(tag::CARDIAC_PERCENTAGE), Order, "phase"),
        key(Number(tag::RESPIRATORY_PERCENTAGE), Order, "phase"),
        timed(Number(tag::CARDIAC_DELAY), Order, 1e-3),
        timed(Number(tag::RESPIRATORY_DELAY), Order, 1e-3),
        key(Nth(tag::DIMENSION_INDICES, 0), Order, "index"),
        key(Nth(tag::DIMENSION_INDICES, 1), Order, "index"),
        key(Nth(tag::DIMENSION_INDICES, 2), Order, "index"),
        key(Nth(tag::DIMENSION_INDICES, 3), Order, "index"),
        key(Nth(tag::DIMENSION_INDICES, 4), Order, "index"),
        key(Nth(tag::DIMENSION_INDICES, 5), Order, "index"),
        timed(Number(tag::FRAME_REFERENCE_TIME), Order, 1e-3),
        key(Number(tag::IMAGE_INDEX), Order, "index"),
        timed(DateTime(tag::FRAME_REFERENCE_DATE_TIME), Order, 1.0),
        timed(DateTime(tag::FRAME_ACQUISITION_DATE_TIME), Order, 1.0),
        timed(DateTime(tag::ACQUISITION_DATE_TIME), Order, 1.0),
        timed(Clock(tag::ACQUISITION_DATE, tag::ACQUISITION_TIME), Order, 1.0),
        key(Number(tag::FRAME_ACQUISITION_NUMBER), Order, "acquisition"),
        key(Number(tag::ACQUISITION_NUMBER), Order, "acquisition"),
        timed(Number(tag::TRIGGER_TIME), Order, 1e-3),
        key(Clock(tag::CONTENT_DATE, tag::CONTENT_TIME), Order, "time"),
        key(Number(tag::ECHO_NUMBER), Echo, "echo"),
        key(Number(tag::EFFECTIVE_ECHO_TIME), Echo, "echo"),
        key(Number(tag::ECHO_TIME), Echo, "echo"),
        key(Any(tag::COMPLEX_COMPONENT), Label, "type"),
        key(Any(tag::FRAME_TYPE), Label, "type"),
        key(Any(tag::IMAGE_TYPE), Label, "type"),
        key(Any(tag::SPIN_LABELLING), Label, "type"),
        key(Any(tag::KERNEL), Label, "kernel"),
        key(Number(tag::B_VALUE), Label, "b-value"),
        key(Any(tag::GRADIENT), Label, "gradient"),
        key(Number(tag::INVERSION_TIME), Label, "inversion time"),
        key(Number(tag::INVERSION_TIMES), Label, "inversion time"),
        key(Number(tag::FLIP_ANGLE), Label, "flip angle"),
        key(Number(tag::SEGMENT), Label, "segment"),
        key(Any(tag::STACK), Part, "stack"),
    ]
};

/// A frame's value of each of [`KEYS`], and NaN for those that it lacks.
pub(super) type KeyValues = [f64; KEYS.len()];

pub(super) fn read(values: FrameValues<'_>) -> KeyValues {
    let text = |tag| values.with(tag).text(tag);
    let numbers = |tag| values.with(tag).numbers(tag);
    std::array::from_fn(|index| {
        let value = match KEYS[index].source {
            Source::Number(tag) => numbers(tag).first().copied(),
            Source::Nth(tag, place) => numbers(tag).get(place).copied(),
            Source::Entry(tag) => values.entry(tag),
            Source::Clock(date, time) => seconds(text(date), text(time)),
            Source::DateTime(tag) => text(tag).split_at_checked(8).and_then(|(date, time)| seconds(date, time)),
            Source::Any(tag) => {
                Some(text(tag).parse::<u32>().map_or_else(|_| digest(text(tag), numbers(tag)), f64::from))
            }
        };
        // Adding zero turns -0 into 0, so that equal values have equal bits.
        value.map_or(f64::NAN, |value| value + 0.0)
    })
}

impl Key {
    /// Whether its values mean something to a user, as an acquisition's number does.
    pub fn is_plain_number(&self) -> bool {
        !matches!(self.source, Source::Clock(..) | Source::DateTime(_))
    }

    /// Whether it starts again at midnight where the file has no date.
    pub fn is_time_of_day(&self) -> bool {
        matches!(self.source, Source::Clock(..))
    }
}

fn digest(text: &str, numbers: &[f64]) -> f64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    numbers.iter().take(3).for_each(|number| (number + 0.0).to_bits().hash(&mut hasher));
    (hasher.finish() >> 11) as f64
}

/// From `YYYYMMDD`, which may be empty, and `HHMMSS.FFFFFF`, which may stop after any pair of digits.
fn seconds(date: &str, time: &str) -> Option<f64> {
    // Old files have colons in times and points in dates, and a time may end in its zone.
    let (date, time) = (date.replace('.', ""), time.split(['+', '-']).next()?.replace(':', ""));
    let part = |text: Option<&str>| text.filter(|text| !text.is_empty()).map_or(Some(0.0), |text| text.parse().ok());
    let within: f64 =
        time.get(..2)?.parse::<f64>().ok()? * 3600.0 + part(time.get(2..4))? * 60.0 + part(time.get(4..))?;
    let days = date.parse::<u32>().map_or(0, |date| {
        // Years are counted from March, so that a leap day comes last. Counting from 1900 keeps microseconds exact.
        let months = i64::from(date / 10_000 * 12 + date / 100 % 100) - 3;
        let (year, month) = (months / 12, months % 12);
        365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + i64::from(date % 100) - DAYS_TO_1900
    });
    Some(days as f64 * DAY_SECONDS + within).filter(|seconds| seconds.is_finite())
}
