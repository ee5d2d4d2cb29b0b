//! DICOM files and series, read only. Frames are put in order by their positions.

mod elements;
mod form;
mod image;
mod jpeg;
mod whole;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use self::{
    elements::{Values, tag},
    image::Image,
};
use super::{
    Access, Format, Header, Input, Placement, ReadOptions,
    convert::Scale,
    input::choose,
    pieces::{CODEC_BYTES, Joined, Piece, Pieces},
    vector::{UPRIGHT, Vector, cross, dot, length, minus, unit, vector},
};
use crate::{
    DType, Size,
    error::{Result, ensure, err},
    volume::RawVolume,
};

pub(super) use elements::{has_preamble, is_start};

/// Positions closer than this, in millimetres, are the same.
const SAME_PLACE: f64 = 1e-4;

struct Frame {
    image: Arc<Image>,
    index: usize,
    instance: f64,
    position: Option<Vector>,
    scale: Scale,
}

/// Frames that can be stacked. One DICOM series may be several of these, as with a scout view.
struct Series {
    /// Those of its first file.
    values: Values,
    orientation: Vec<f64>,
    pixel_spacing: Vec<f64>,
    slice_spacing: Option<f64>,
    frames: Vec<Frame>,
}

/// Adds the frames of a file to the series that they belong to, unless it is a copy of one `seen`.
fn add(all: &mut Vec<Series>, seen: &mut HashSet<String>, path: &Path) -> Result<()> {
    let elements = elements::read(path)?;
    let Some(image) = Image::new(path, &elements)?.map(Arc::new) else {
        // A file that was cut between two elements would otherwise pass for a report.
        let cut = elements.values.number(tag::ROWS).is_some();
        ensure!(!cut, InvalidData, "it is truncated, or describes an image and has no pixels");
        return Ok(());
    };
    let (values, none) = (&elements.values, Values::default());
    let identity = [tag::INSTANCE_UID, tag::INSTANCE_NUMBER, tag::POSITION].map(|tag| values.text(tag));
    if !identity.contains(&"") && !seen.insert(identity.join(" ")) {
        log::warn!("passing over {}, which is a copy of another file", path.display());
        return Ok(());
    }
    let offsets = values.numbers(tag::FRAME_OFFSETS);
    for index in 0..if image.fault().is_some() { 1 } else { image.frames } {
        let own = elements.frames.get(index).unwrap_or(&none);
        let numbers = |tags: &[u32], count: usize| {
            let mut found = tags.iter().flat_map(|&tag| [own, values].map(|values| values.numbers(tag)));
            found.find(|numbers| numbers.len() == count).unwrap_or_default()
        };
        let number = |tags: &[u32]| numbers(tags, 1).pop();
        let orientation = numbers(&[tag::ORIENTATION], 6);
        let position = Some(numbers(&[tag::POSITION], 3)).filter(|parts| !parts.is_empty()).map(|parts| {
            // A dose grid has one position, and each frame's distance from it.
            let (offset, normal) =
                (offsets.get(index).map_or(0.0, |offset| offset - offsets[0]), axes(&orientation)[2]);
            [0, 1, 2].map(|axis| parts[axis] + offset * normal[axis])
        });
        let slope = number(&[tag::SLOPE, tag::DOSE_SCALING]).unwrap_or(1.0);
        let scale = Scale::new(slope, number(&[tag::INTERCEPT]).unwrap_or(0.0));
        let instance = values.number(tag::INSTANCE_NUMBER).unwrap_or(0.0);
        let frame = Frame { image: image.clone(), index, instance, position, scale };
        let fits = |series: &&mut Series| {
            series.values.text(tag::SERIES_UID) == values.text(tag::SERIES_UID)
                && series.frames[0].image.form == image.form
                && series.orientation.iter().zip(&orientation).all(|(a, b)| (a - b).abs() < 1e-3)
        };
        if let Some(series) = all.iter_mut().rev().find(fits) {
            series.frames.push(frame);
            continue;
        }
        ensure!(all.len() < 10_000, InvalidData, "there are over 10,000 series; name the folder of one");
        all.push(Series {
            values: values.clone(),
            orientation,
            pixel_spacing: numbers(&[tag::PIXEL_SPACING, tag::IMAGER_SPACING], 2),
            slice_spacing: number(&[tag::SLICE_SPACING, tag::THICKNESS]),
            frames: vec![frame],
        });
    }
    Ok(())
}

/// Along a row, down a column, and square to both.
fn axes(orientation: &[f64]) -> [Vector; 3] {
    let (row, column) = (unit(vector(orientation)), unit(vector(orientation.get(3..).unwrap_or_default())));
    if length(cross(row, column)) > 0.5 { [row, column, unit(cross(row, column))] } else { UPRIGHT }
}

/// `name` is the one file, or the folder that has them all.
pub(super) fn open(name: &Path, files: &[PathBuf], options: &ReadOptions) -> Result<Input> {
    let about = |error: crate::Error, path: &Path| if path == name { error } else { error.about(path.display()) };
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    for path in files {
        add(&mut all, &mut seen, path).map_err(|error| about(error, path))?;
    }
    ensure!(!all.is_empty(), InvalidData, "it is DICOM, but holds no image; for a DICOMDIR, name its folder");
    all.sort_by_key(|series| series.values.number(tag::SERIES_NUMBER).map(|number| number as i64));
    let numbers: Vec<String> =
        all.iter().map(|one| one.values.number(tag::SERIES_NUMBER).unwrap_or(0.0).to_string()).collect();
    let choices = all.into_iter().enumerate().map(|(index, series)| {
        let (number, form) = (&numbers[index], series.frames[0].image.form);
        let alike = |numbers: &[String]| numbers.iter().filter(|&other| other == number).count();
        let name = if alike(&numbers) > 1 { format!("{number}.{}", alike(&numbers[..=index])) } else { number.clone() };
        let shape = format!("{}×{}×{}", series.frames.len(), form.rows, form.columns);
        (name, format!("{shape} {:.64}", series.values.text(tag::SERIES_DESCRIPTION)), series)
    });
    let mut series = choose("series", choices.collect(), options.dataset.as_deref())?;
    if let Some((error, frame)) = series.frames.iter().find_map(|frame| Some((frame.image.fault()?, frame))) {
        return Err(about(error, &frame.image.path));
    }
    if series.values.text(tag::IMAGE_TYPE).contains("MOSAIC") {
        log::warn!("each image is a mosaic of slices, and is taken as one picture; dcm2niix makes volumes of them");
    }

    let mut header = series.arrange()?;
    let Series { frames, .. } = series;
    let bits = frames.iter().map(|frame| frame.image.bits).max().unwrap_or(0);
    header.scale_to(Scale::dtype(frames.iter().map(|frame| frame.scale), header.dtype, bits));
    let frame_bytes = header.bytes()? / frames.len() as u64;
    let access = if frames.len() > 1 { Access::Slices } else { Access::InOrder };
    let thread_bytes = CODEC_BYTES + frames.iter().map(|frame| frame.image.frame_buffer_bytes()).max().unwrap_or(0);
    let frames = Frames { frames, dtype: header.dtype, named: files != [name], buffer_bytes: options.buffer_bytes };
    let voxels = Joined::new(frames, frame_bytes, options.threads_of(thread_bytes));
    let source = Box::new(RawVolume::new(voxels, name.display(), &header.shape, header.dtype, 0, false));
    Ok(Input { header, format: Format::Dicom, access, source, companions: Vec::new() })
}

impl Series {
    /// Sorts the frames by time and then position, and describes the volume that they make.
    fn arrange(&mut self) -> Result<Header> {
        let ([row, column, normal], count) = (axes(&self.orientation), self.frames.len());
        let height = |frame: &Frame| frame.position.map_or(0.0, |position| dot(position, normal));
        self.frames.sort_by(|a, b| a.instance.total_cmp(&b.instance));
        let mut heights: Vec<f64> = self.frames.iter().map(height).collect();
        heights.sort_by(f64::total_cmp);
        heights.dedup_by(|a, b| *a - *b < SAME_PLACE);
        let cine = self.values.number(tag::FRAME_TIME).filter(|_| self.frames[0].image.frames > 1);
        let placed = self.frames.iter().all(|frame| frame.position.is_some());
        let one_file = self.frames[0].image.frames == count;

        let depth = if placed && (heights.len() > 1 || !one_file) {
            // A frame's time point is the number of earlier frames with the same position.
            let mut visits = vec![0; heights.len()];
            let mut keyed = Vec::from_iter(self.frames.drain(..).map(|frame| {
                let slice = heights.partition_point(|&other| other <= height(&frame)).max(1) - 1;
                visits[slice] += 1;
                ((visits[slice], slice), frame)
            }));
            ensure!(
                visits.iter().all(|&times| times == visits[0]),
                InvalidData,
                "its {count} images are not spread evenly over their {} positions, so some are missing or stray",
                heights.len()
            );
            keyed.sort_by_key(|entry| entry.0);
            self.frames = keyed.into_iter().map(|entry| entry.1).collect();
            heights.len()
        } else if cine.is_some() {
            1
        } else {
            if count > 1 {
                log::warn!(
                    "the images have no positions of their own, so they are stacked in the order of their numbers"
                );
            }
            heights.clear();
            count
        };
        if depth < count && cine.is_none() {
            log::info!("each position has {} images, which are taken as time points", count / depth);
        }

        let (form, first) = (self.frames[0].image.form, self.frames[0].position);
        let all = [('T', count / depth), ('Z', depth), ('Y', form.rows), ('X', form.columns), ('C', form.samples)];
        let mut header =
            Header::labelled(all.into_iter().filter(|axis| axis.1 > 1 || "YX".contains(axis.0)), form.dtype);
        let (mut steps, mut slice_spacing) = (vec![row, column, normal], self.slice_spacing.map(f64::abs));
        if let (Some(first), Some(last), 2..) = (first, self.frames[depth - 1].position, heights.len()) {
            // With a tilted gantry the slices do not lie along their normal.
            steps[2] = unit(minus(last, first));
            slice_spacing = Some(usual_gap(&heights) / dot(steps[2], normal));
        }
        steps.truncate(if depth > 1 { 3 } else { 2 });
        header.placement = first.map(|origin| Placement::along(origin, &steps));
        let spacing = [Vec::from_iter(slice_spacing.filter(|_| depth > 1)), self.pixel_spacing.clone()].concat();
        header.spacing = Some(spacing).filter(|spacing| spacing.len() == steps.len());
        header.unit = (header.spacing.is_some() || first.is_some()).then(|| "mm".into());
        header.extras.frame_seconds = cine.map(|milliseconds| milliseconds / 1000.0);
        Ok(header)
    }
}

/// The mean of the gaps if they are even, and otherwise their median, with a warning.
fn usual_gap(heights: &[f64]) -> f64 {
    let mut gaps: Vec<(f64, usize)> = heights.windows(2).map(|pair| pair[1] - pair[0]).zip(1..).collect();
    gaps.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ((least, _), (median, _), (most, after)) = (gaps[0], gaps[(gaps.len() - 1) / 2], gaps[gaps.len() - 1]);
    // Positions are often rounded to two decimals.
    if most - least <= (0.02 * median).max(0.011f64.min(0.2 * median)) {
        return (heights[gaps.len()] - heights[0]) / gaps.len() as f64;
    }
    log::warn!(
        "the gaps between slices are uneven, from {least:.3} to {most:.3} mm (after slice {after}), so some may be \
         missing; all are taken as {median:.3} mm"
    );
    median
}

struct Frames {
    frames: Vec<Frame>,
    dtype: DType,
    named: bool,
    buffer_bytes: u64,
}

impl Pieces for Frames {
    fn open(&self, index: usize) -> Result<Piece> {
        let frame = self.frames.get(index).ok_or_else(|| err!(InvalidData, "a frame is missing"))?;
        ensure!(
            frame.image.frame_buffer_bytes() <= self.buffer_bytes.max(CODEC_BYTES),
            BudgetTooSmall,
            [host_memory],
            "a frame takes {} to decode, which is over the reader's share of memory; allow more memory",
            Size::from(frame.image.frame_buffer_bytes())
        );
        Ok(Piece::Decoded(frame.image.decode(frame.index, frame.scale, self.dtype)?, 0))
    }

    fn name(&self, index: usize) -> Option<String> {
        self.frames.get(index).filter(|_| self.named).map(|frame| frame.image.path.display().to_string())
    }
}
