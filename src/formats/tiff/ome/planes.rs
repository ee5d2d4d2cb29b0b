//! Which page is which plane of an image.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::Path,
};

use super::set::{Image, Run};
use crate::{
    error::{Result, ensure, err},
    formats::tiff::{
        directory::tag,
        layout::{Axis, count},
        page::Form,
        place::Place,
    },
};

pub(super) struct Planes {
    /// In the C order of `axes`.
    pub places: Vec<Place>,
    pub form: Form,
    /// T, Z and C, slowest first.
    pub axes: Vec<Axis>,
    /// The numbers of the channels that are there.
    pub channels: Vec<usize>,
    pub is_complete: bool,
}

/// The directories of each file, which are listed once.
pub(super) struct Files<'a> {
    /// Errors need not name this one.
    opened: &'a Path,
    listed: HashMap<&'a Path, Vec<Place>>,
}

impl<'a> Files<'a> {
    pub fn new(opened: &'a Path) -> Self {
        Self { opened, listed: HashMap::new() }
    }

    pub fn directories(&mut self, path: &'a Path) -> Result<&[Place]> {
        if !self.listed.contains_key(path) {
            let named = |error: crate::Error| if path == self.opened { error } else { error.about(path.display()) };
            self.listed.insert(path, Place::all_in(path).map_err(named)?);
        }
        Ok(&self.listed[path])
    }

    /// The pages of a run, which may go on past the image's last plane.
    fn pages(&mut self, run: &'a Run, image: &Image) -> Result<impl Iterator<Item = &Place>> {
        let all = match &run.file {
            Ok(path) => self.directories(path)?,
            Err(_) => &[],
        };
        let width = image.size[1].map(|width| width as u64);
        // Some writers do not count the thumbnails that they put between the planes.
        let is_plane = move |place: &&Place| {
            !place.is_reduced || place.directory().and_then(|own| own.number(tag::WIDTH)).is_ok_and(|own| own == width)
        };
        let count = run.count.unwrap_or(if run.first_directory.is_some() { 1 } else { usize::MAX });
        Ok(all.get(run.first_directory.unwrap_or(0)..).unwrap_or_default().iter().filter(is_plane).take(count))
    }

    /// The first page that an image has.
    pub fn first_page(&mut self, image: &'a Image) -> Result<Option<Place>> {
        for run in &image.runs {
            if let Some(place) = self.pages(run, image)?.next() {
                return Ok(Some(place.clone()));
            }
        }
        Ok(None)
    }
}

/// An image's axes, with C counting pages and not samples.
pub(super) fn page_axes(axes: &[Axis], form: Form) -> Vec<Axis> {
    let pages = |&(letter, side): &Axis| (letter, if letter == 'C' { (side / form.colours()).max(1) } else { side });
    axes.iter().map(pages).collect()
}

/// Whole channels, slices or time points may be missing, with a warning. Any other hole is an error.
pub(super) fn arrange<'a>(image: &'a Image, files: &mut Files<'a>) -> Result<Planes> {
    let cause = match image.runs.iter().find_map(|run| run.file.as_ref().err()) {
        Some(name) => format!("{name:?} is missing"),
        None => "the recording may have stopped early".into(),
    };
    let first = files.first_page(image)?.ok_or_else(|| err!(InvalidData, "its OME-XML leads to no page; {cause}"))?;
    let form = first.page()?.form;
    let axes = page_axes(&image.axes, form);
    let (total, mut found) = (count(&axes), place_runs(image, &axes, files)?);
    ensure!(total > 0, InvalidData, "its header is damaged: its OME-XML gives absurd sizes");

    let present = |found: &BTreeMap<Vec<usize>, Place>, axis: usize| -> BTreeSet<usize> {
        found.keys().map(|plane| plane[axis]).collect()
    };
    let is_box = |found: &BTreeMap<_, _>| {
        (0..axes.len()).map(|axis| present(found, axis).len() as u128).product::<u128>() == found.len() as u128
    };
    let there = found.len();
    // A recording that was stopped ends within its last time point, slice or channel.
    if let Some(slowest) = (0..axes.len()).find(|&axis| present(&found, axis).len() > 1).filter(|_| !is_box(&found)) {
        let last = present(&found, slowest).pop_last();
        found.retain(|plane, _| Some(plane[slowest]) != last);
    }
    ensure!(
        !found.is_empty() && is_box(&found),
        InvalidData,
        "its OME-XML calls for {total} planes, and the {there} that are there make no whole volume; {cause}"
    );
    if found.len() < total {
        log::warn!(
            "the OME-XML calls for {total} planes and only {there} are there ({cause}), so {} are read as the whole \
             volume; check that none is missing from the middle",
            found.len()
        );
    }
    let channels =
        axes.iter().position(|axis| axis.0 == 'C').into_iter().flat_map(|axis| present(&found, axis)).collect();
    let axes = axes.iter().enumerate().map(|(index, axis)| (axis.0, present(&found, index).len())).collect();
    Ok(Planes { is_complete: found.len() == total, places: found.into_values().collect(), form, axes, channels })
}

/// Each page by its place along `axes`.
fn place_runs<'a>(image: &'a Image, axes: &[Axis], files: &mut Files<'a>) -> Result<BTreeMap<Vec<usize>, Place>> {
    let (mut found, mut used) = (BTreeMap::new(), HashSet::new());
    for run in &image.runs {
        let mut next = Some(run.first_plane.clone());
        for place in files.pages(run, image)? {
            let Some(plane) = next.take() else { break };
            let is_inside = plane.iter().zip(axes).all(|(index, axis)| *index < axis.1);
            ensure!(is_inside, InvalidData, "its OME-XML is damaged: it places a page outside the image");
            next = following(&plane, axes);
            let key = |place: &Place| (place.file.clone(), place.directory);
            let is_repeat = found.get(&plane).is_some_and(|old| key(old) == key(place));
            ensure!(
                is_repeat || (used.insert(key(place)) && found.insert(plane, place.clone()).is_none()),
                InvalidData,
                "its OME-XML is damaged: it gives one page to two planes, or two pages to one"
            );
        }
    }
    Ok(found)
}

/// The next plane in C order, unless this is the last.
fn following(plane: &[usize], axes: &[Axis]) -> Option<Vec<usize>> {
    let axis = plane.iter().zip(axes).rposition(|(index, axis)| index + 1 < axis.1)?;
    let mut next = plane.to_vec();
    next[axis] += 1;
    next[axis + 1..].fill(0);
    Some(next)
}
