//! The series that some files hold, and the choice of one.

use std::{collections::HashSet, path::Path, sync::Arc};

use super::{
    elements,
    frame::{self, Frame},
    image::Image,
    mosaic::Mosaic,
    parts::show_shape,
    tag,
    values::Values,
};
use crate::{
    error::{Result, ensure},
    formats::input::choose,
};

/// Frames that can be stacked. One DICOM series may be several of these, as with a scout view.
pub(super) struct Series {
    /// Those of its first file.
    pub values: Values,
    pub frames: Vec<Frame>,
    /// Whether it is of mosaics that do not say which way their slices go.
    pub is_direction_assumed: bool,
}

#[derive(Default)]
pub(super) struct Study {
    all: Vec<Series>,
    /// What identifies each file so far.
    seen: HashSet<String>,
}

impl Study {
    /// Adds the frames of a file to the series that they belong to, unless it is a copy of another.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let elements = elements::read(path)?;
        let values = &elements.values;
        let Some(image) = Image::new(path, &elements)?.map(Arc::new) else {
            // A file that was cut between two elements would otherwise pass for a report.
            let cut = values.number(tag::ROWS).is_some();
            ensure!(!cut, InvalidData, "it is truncated, or describes an image and has no pixels");
            return Ok(());
        };
        let (uid, numbers) =
            (values.text(tag::INSTANCE_UID), [tag::INSTANCE_NUMBER, tag::POSITION].map(|tag| values.numbers(tag)));
        let is_identified = !uid.is_empty() && numbers.iter().all(|numbers| !numbers.is_empty());
        if is_identified && !self.seen.insert(format!("{uid} {numbers:?}")) {
            log::warn!("passing over {}, which is a copy of another file", path.display());
            return Ok(());
        }
        let mosaic = Mosaic::new(values, &image);
        for frame in frame::all(&image, &elements, mosaic.as_ref()) {
            let fits = |series: &&mut Series| {
                series.values.text(tag::SERIES_UID) == values.text(tag::SERIES_UID)
                    && series.frames[0].stacks_with(&frame)
            };
            if let Some(series) = self.all.iter_mut().rev().find(fits) {
                series.frames.push(frame);
                continue;
            }
            ensure!(self.all.len() < 10_000, InvalidData, "there are over 10,000 series; name the folder of one");
            let is_direction_assumed = mosaic.as_ref().is_some_and(|mosaic| mosaic.normal.is_none());
            self.all.push(Series { values: values.clone(), frames: vec![frame], is_direction_assumed });
        }
        Ok(())
    }

    /// The series that is `wanted`, or the only one, with its name.
    pub fn choose(self, wanted: Option<&str>) -> Result<(String, Series)> {
        let mut all = self.all;
        ensure!(!all.is_empty(), InvalidData, "it is DICOM, but holds no image; for a DICOMDIR, name its folder");
        all.sort_by_key(|series| series.values.number(tag::SERIES_NUMBER).map(|number| number as i64));
        let numbers: Vec<String> =
            all.iter().map(|one| one.values.number(tag::SERIES_NUMBER).unwrap_or(0.0).to_string()).collect();
        let choices = all.into_iter().enumerate().map(|(index, series)| {
            let number = &numbers[index];
            let alike = |numbers: &[String]| numbers.iter().filter(|&other| other == number).count();
            let name =
                if alike(&numbers) > 1 { format!("{number}.{}", alike(&numbers[..=index])) } else { number.clone() };
            let shape = show_shape(series.frames.len(), &series.frames[0]);
            (name.clone(), format!("{shape} {:.64}", series.values.text(tag::SERIES_DESCRIPTION)), (name, series))
        });
        choose("series", choices.collect(), wanted)
    }
}
