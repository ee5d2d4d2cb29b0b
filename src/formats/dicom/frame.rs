//! The frames of one file: where each lies, and what tells it from the others.

use std::sync::Arc;

use super::{
    elements::{Elements, missing},
    image::{Image, Window},
    keys::{self, KeyValues},
    mapping::Mapping,
    mosaic::Mosaic,
    tag,
    values::{FrameValues, Values},
};
use crate::formats::vector::{UPRIGHT, Vector, cross, dot, length, times, unit, vector};

#[derive(Clone)]
pub(super) struct Frame {
    pub image: Arc<Image>,
    pub index: usize,
    /// All of the picture, or a tile of a mosaic.
    pub window: Window,
    pub instance: f64,
    pub position: Option<Vector>,
    /// Its number among the slices or the views of a volume, for when it has no position.
    pub slice: Option<f64>,
    pub plane: Plane,
    pub mapping: Mapping,
    /// Whether it has a real-world value map that gives other values than `mapping` does.
    pub has_other_units: bool,
    /// The sign that its lowest value is shown as white, if it is.
    pub inversion: Option<&'static str>,
    pub keys: Arc<KeyValues>,
    pub repetition_seconds: Option<f64>,
}

#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub orientation: Option<[f64; 6]>,
    /// Whether the file stacks its slices against the normal.
    pub is_reversed: bool,
    /// Between rows, and between columns.
    pub pixel_spacing: Option<[f64; 2]>,
    pub slice_spacing: Option<f64>,
}

impl Plane {
    /// Along a row, down a column, and the way that the slices go.
    pub fn axes(&self) -> [Vector; 3] {
        let orientation = self.orientation.unwrap_or_default();
        let (row, column) = (unit(vector(&orientation)), unit(vector(&orientation[3..])));
        let [row, column, normal] =
            if length(cross(row, column)) > 0.5 { [row, column, unit(cross(row, column))] } else { UPRIGHT };
        [row, column, if self.is_reversed { times(normal, -1.0) } else { normal }]
    }
}

fn moved(position: Vector, direction: Vector, distance: f64) -> Vector {
    [0, 1, 2].map(|axis| position[axis] + distance * direction[axis])
}

/// A mosaic gives a frame for each tile. A file whose pixels cannot be read gives just one.
pub(super) fn all(image: &Arc<Image>, elements: &Elements, mosaic: Option<&Mosaic>) -> Vec<Frame> {
    let (none, is_spect) = (Values::default(), is_spect_volume(&elements.values));
    let frames = (0..if image.fault().is_some() { 1 } else { image.frames }).map(|index| {
        Frame::new(
            image,
            FrameValues { own: elements.frames.get(index).unwrap_or(&none), file: &elements.values, index },
            is_spect,
        )
    });
    match mosaic {
        Some(mosaic) => frames.flat_map(|frame| frame.tiles(mosaic)).collect(),
        None => frames.collect(),
    }
}

impl Frame {
    fn new(image: &Arc<Image>, values: FrameValues<'_>, is_spect: bool) -> Self {
        let file = values.file;
        let spacings = [tag::PIXEL_SPACING, tag::IMAGER_SPACING, tag::PORTAL_SPACING, tag::SCANNED_SPACING];
        let mut plane = Plane {
            orientation: values.numbers(&[tag::ORIENTATION, tag::VOLUME_ORIENTATION], 6).try_into().ok(),
            is_reversed: false,
            pixel_spacing: values.numbers(&spacings, 2).try_into().ok(),
            slice_spacing: values.number(&[tag::SLICE_SPACING, tag::THICKNESS]),
        };
        let mut position: Option<Vector> = values.numbers(&[tag::POSITION, tag::VOLUME_POSITION], 3).try_into().ok();
        // A dose grid has one position, and each frame's distance from it.
        let from_first = || Some(values.entry(tag::FRAME_OFFSETS)? - file.number(tag::FRAME_OFFSETS)?);
        let mut distance = from_first().unwrap_or(0.0);
        if is_spect {
            // The first slice's place is given as the detector's, and the step to the next has a sign.
            let detector = file.items(tag::DETECTOR_DETAILS).first().unwrap_or(file);
            plane.orientation = plane.orientation.or(detector.numbers(tag::ORIENTATION).try_into().ok());
            plane.is_reversed = plane.slice_spacing.is_some_and(|step| step < 0.0);
            position = position.or(detector.numbers(tag::POSITION).try_into().ok());
            let slice = values.entry(tag::SLICES).map_or(values.index as f64, |number| number - 1.0);
            distance = slice * plane.slice_spacing.map_or(0.0, f64::abs);
        }
        let mapping = Mapping::new(values);
        let inversion = match (file.text(tag::PHOTOMETRIC), file.text(tag::PRESENTATION_SHAPE)) {
            ("MONOCHROME1", _) => Some("MONOCHROME1"),
            (_, "INVERSE") => Some("marked INVERSE in PresentationLUTShape"),
            _ => None,
        };
        Self {
            image: image.clone(),
            index: values.index,
            window: Window { top: 0, left: 0, rows: image.form.rows, columns: image.form.columns },
            instance: file.number(tag::INSTANCE_NUMBER).unwrap_or(0.0),
            position: position.map(|position| moved(position, plane.axes()[2], distance)),
            slice: values.entry(tag::SLICES).or(values.entry(tag::VIEWS)).or(values.number(&[tag::IN_STACK_POSITION])),
            plane,
            has_other_units: values.items(tag::REAL_WORLD_MAPS).first().is_some_and(|map| !mapping.agrees_with(map)),
            mapping,
            inversion,
            keys: Arc::new(keys::read(values)),
            repetition_seconds: values.number(&[tag::REPETITION_TIME]).map(|milliseconds| milliseconds / 1000.0),
        }
    }

    fn tiles(mut self, mosaic: &Mosaic) -> impl Iterator<Item = Self> {
        self.plane.is_reversed = mosaic.normal.is_some_and(|normal| dot(normal, self.plane.axes()[2]) < 0.0);
        let ([row, column, normal], whole) = (self.plane.axes(), self.window);
        mosaic.tiles.iter().enumerate().map(move |(slice, &window)| {
            // The position is that of a picture as large as the mosaic, with the first slice at its centre.
            let position = || {
                let ([down, across], step) = (self.plane.pixel_spacing?, self.plane.slice_spacing?);
                let corner = moved(self.position?, row, across * (whole.columns - window.columns) as f64 / 2.0);
                let corner = moved(corner, column, down * (whole.rows - window.rows) as f64 / 2.0);
                Some(moved(corner, normal, slice as f64 * step.abs()))
            };
            Self { window, position: position(), slice: Some(slice as f64), ..self.clone() }
        })
    }

    /// Why it cannot be read, if it cannot.
    pub fn fault(&self) -> Option<crate::Error> {
        self.image.fault().or_else(|| matches!(self.mapping, Mapping::Damaged).then(|| missing("ModalityLUTSequence")))
    }

    /// Whether the two could be slices of one volume.
    pub fn stacks_with(&self, other: &Self) -> bool {
        let size = |frame: &Self| (frame.image.form, frame.window.rows, frame.window.columns);
        let mut cosines = self.plane.orientation.iter().flatten().zip(other.plane.orientation.iter().flatten());
        size(self) == size(other) && cosines.all(|(a, b)| (a - b).abs() < 1e-3)
    }
}

/// Whether the frames of a nuclear medicine image are slices, and not what the camera saw.
fn is_spect_volume(file: &Values) -> bool {
    let is_nuclear = file.text(tag::MODALITY) == "NM" || !file.items(tag::DETECTOR_DETAILS).is_empty();
    let is_planar = [tag::VIEWS, tag::TIME_SLICES, tag::TIME_SLOTS, tag::DETECTORS, tag::ENERGY_WINDOWS]
        .iter()
        .any(|&tag| file.numbers(tag).iter().any(|&number| number > 1.0));
    let has_step = file.number(tag::SLICE_SPACING).is_some() || file.text(tag::IMAGE_TYPE).contains("RECON");
    file.number(tag::SLICES).is_some() || (is_nuclear && has_step && !is_planar)
}
