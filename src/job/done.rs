//! What a checkpoint says is done, and its form in JSON.

use std::ops::Range;

use serde_json::{Value, json};

use super::{boxes::Boxes, record};
use crate::{
    denoise::{Certificate, Course},
    volume::Region,
};

#[derive(Default)]
pub(super) struct Done {
    pub course: Option<Course>,
    pub boxes: Boxes,
    pub sums: Certificate,
    /// The region of one image, and the steps that its state file has behind it.
    pub state: Option<(Region, usize)>,
    pub seconds: f64,
}

impl Done {
    pub fn to_json(&self) -> Value {
        let ranges = |region: &Region| region.iter().map(|range| [range.start, range.end]).collect::<Vec<_>>();
        let course = self.course.as_ref();
        json!({
            "weight": course.map(|course| course.weight),
            "iterations": course.map(|course| course.iterations),
            "shortfalls": course.map(|course| &course.shortfalls),
            "written": self.boxes.regions().iter().map(ranges).collect::<Vec<_>>(),
            "sums": record::sums_to_json(&self.sums),
            "state": self.state.as_ref().map(|(region, steps)| json!({ "region": ranges(region), "steps": steps })),
        })
    }

    pub fn from_json(json: &Value, wanted: &[Range<usize>]) -> Option<Self> {
        let count = |json: &Value| usize::try_from(json.as_u64()?).ok();
        let region = |json: &Value| {
            let range = |(json, wanted): (&Value, &Range<usize>)| {
                Some(count(&json[0])?..count(&json[1])?)
                    .filter(|range| wanted.start <= range.start && !range.is_empty() && range.end <= wanted.end)
            };
            json.as_array()
                .filter(|all| all.len() == wanted.len())?
                .iter()
                .zip(wanted)
                .map(range)
                .collect::<Option<Region>>()
        };
        let shortfall = |json: &Value| Some((count(&json[0])?, json[1].as_f64()?));
        let mut boxes = Boxes::default();
        for written in json["written"].as_array()? {
            boxes.insert(&region(written)?);
        }
        Some(Self {
            course: Some(Course {
                weight: json["weight"].as_f64().filter(|&weight| weight >= 0.0)?,
                iterations: count(&json["iterations"]).filter(|count| (1..=Course::MAX_ITERATIONS).contains(count))?,
                shortfalls: json["shortfalls"].as_array()?.iter().map(shortfall).collect::<Option<_>>()?,
            }),
            boxes,
            sums: record::sums_from_json(&json["sums"])?,
            state: match &json["state"] {
                Value::Null => None,
                state => Some((region(&state["region"])?, count(&state["steps"])?)),
            },
            seconds: json["seconds"].as_f64()?,
        })
    }
}
