//! OME-TIFF: XML, in the first description or in a file of its own, says which page of which file is which plane.

mod choice;
mod metadata;
mod planes;
mod set;
pub(super) mod write;
mod xml;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use self::{
    choice::choose_image,
    planes::{Files, Planes},
    set::{Image, Run, Set},
};
use super::{
    layout::{Layout, Volume, count},
    page::Form,
    place::full_size,
};
use crate::error::{Result, advise, ensure, err};

/// Returns the volume and the file that has its XML. `None` if there is no XML that can order the pages.
pub(super) fn read_file(path: &Path, wanted: Option<&str>) -> Result<Option<(Volume, PathBuf)>> {
    let text = set::text_in(path)?;
    if set::is_companion(path) {
        return read_sets(&[Set::read(path, text)?], path, wanted).map(Some);
    }
    if !set::is_ome(&text) {
        return Ok(None);
    }
    let usable = Set::read(path, text).and_then(|set| {
        let is_listed = set.files().contains(path) || set.images.iter().all(|image| image.runs.is_empty());
        ensure!(is_listed, InvalidData, "its OME-XML does not list it");
        Ok(set)
    });
    match usable {
        Ok(mut set) => {
            complete_runs(&mut set, path)?;
            read_sets(&[set], path, wanted).map(Some)
        }
        Err(error) => {
            advise!(
                Warn,
                [axes, spacing],
                "{}: {error}, so its pages are taken as slices; mend that, or give the axes and the spacing",
                path.display()
            );
            Ok(None)
        }
    }
}

/// As [`read_file`]. `None` if no file's XML looks beyond that file.
pub(super) fn read_folder(files: &[PathBuf], wanted: Option<&str>) -> Result<Option<(Volume, PathBuf)>> {
    let (mut sets, mut listed, mut unusable) = (Vec::new(), HashSet::<PathBuf>::new(), None);
    for path in files {
        let text = if listed.contains(path) { None } else { set::text_in(path).ok() };
        let Some(text) = text.filter(|text| set::is_ome(text)) else { continue };
        match Set::read(path, text) {
            Ok(set) => {
                let looks_beyond = set.home != *path || set.files().iter().any(|file| file != path);
                // Slices that another program has saved under new names may each have the XML of their old set.
                let mut runs = set.images.iter().flat_map(|image| &image.runs);
                if !looks_beyond && sets.is_empty() && runs.any(|run| run.file.is_err()) {
                    break;
                }
                if looks_beyond && !sets.iter().any(|known: &Set| known.home == set.home) {
                    listed.extend(set.files().into_iter().map(PathBuf::from));
                    sets.push(set);
                }
            }
            Err(error) => unusable = unusable.or(Some(error.about(path.display()))),
        }
    }
    if let Some(error) = unusable {
        advise!(Warn, [axes, spacing], "{error}, so the file is taken as a plain TIFF");
    }
    if sets.is_empty() {
        return Ok(None);
    }
    if let others @ [first, ..] = &Vec::from_iter(files.iter().filter(|path| !listed.contains(*path)))[..] {
        log::warn!(
            "the OME-XML does not list {} of the TIFF files, such as {}; they are left out",
            others.len(),
            first.display()
        );
    }
    read_sets(&sets, "".as_ref(), wanted).map(Some)
}

/// The layout of a folder of slices whose XML names no other file. `None` if the first slice has no such XML.
pub(super) fn layout_of_slices(description: &str, form: Form, slices: usize) -> Option<Layout> {
    let document = set::parse(description).ok().filter(|_| set::is_ome(description))?;
    let pixels = xml::all_pixels(document.root_element()).next()?;
    let mut axes = planes::page_axes(&set::axes_of(pixels)?, form);
    axes.retain(|axis| axis.1 > 1);
    let letter = match axes[..] {
        [(letter, side)] if side == slices => letter,
        _ => 'Z',
    };
    if axes.iter().any(|axis| axis.0 != letter) {
        advise!(Warn, [axes], "the OME-XML has channels or time points, but the files are taken as slices");
    }
    let mut layout = Layout::of_pages(form, [(letter, slices)]);
    metadata::read(&mut layout, pixels, &Vec::from_iter(0..if letter == 'C' { slices } else { 1 }));
    layout.drop_page_fields();
    Some(layout)
}

/// Makes up for writers that list no pages or only the first, where the file leaves no doubt.
fn complete_runs(set: &mut Set, path: &Path) -> Result<()> {
    let lists_none = set.images.iter().all(|image| image.runs.is_empty());
    let lists_one = matches!(&set.images[..], [image] if image.runs.len() == 1 && image.files().eq([path]));
    if !lists_none && !lists_one {
        return Ok(());
    }
    let mut files = Files::new(path);
    let all = files.directories(path)?;
    let pages = full_size(all);
    let form = pages[0].page()?.form;
    let claims: Vec<usize> = set.images.iter().map(|image| count(&planes::page_axes(&image.axes, form))).collect();
    let claimed = claims.iter().fold(0usize, |sum, &claim| sum.saturating_add(claim));
    let run = |first_directory, count| Run { file: Ok(path.into()), first_directory, first_plane: vec![0; 3], count };
    let is_uniform = || pages.iter().all(|place| place.page().is_ok_and(|page| page.form == form));
    let starts_at_first = set.images[0].runs.iter().all(|run| run.first_directory.unwrap_or(0) == 0);
    if claims == [1] && pages.len() > 1 && starts_at_first && is_uniform() {
        // A writer that appends page by page describes only the first.
        set.images[0].axes.iter_mut().filter(|axis| axis.0 == 'Z').for_each(|axis| axis.1 = pages.len());
        set.images[0].runs = vec![run(None, None)];
    } else if lists_none {
        ensure!(
            claimed == pages.len() || pages.len() == 1,
            InvalidData,
            "its OME-XML calls for {claimed} pages and it has {}, and does not say which is which, so it holds several \
             series or part of one; save the series that you want as a file of its own",
            pages.len()
        );
        let mut numbers = (0..all.len()).filter(|&number| !all[number].is_reduced || pages[0].is_reduced);
        for (image, claim) in set.images.iter_mut().zip(claims) {
            image.runs =
                numbers.by_ref().take(claim).min().map(|first| run(Some(first), Some(claim))).into_iter().collect();
        }
    } else if claimed == pages.len() && starts_at_first && set.images[0].runs[0].first_plane == [0; 3] {
        set.images[0].runs = vec![run(None, None)];
    }
    Ok(())
}

/// `opened` is the file that the user named.
fn read_sets(sets: &[Set], opened: &Path, wanted: Option<&str>) -> Result<(Volume, PathBuf)> {
    let all: Vec<(&Set, usize)> =
        sets.iter().flat_map(|set| (0..set.images.len()).map(move |index| (set, index))).collect();
    let images: Vec<&Image> = all.iter().map(|&(set, index)| &set.images[index]).collect();
    let mut files = Files::new(opened);
    let (set, index) = all[choose_image(&images, opened, wanted, &mut files)?];
    let image = &set.images[index];
    let Planes { places, form, axes, channels, is_complete } = planes::arrange(image, &mut files)?;
    if image.size.iter().zip([form.height, form.width]).any(|(given, side)| given.is_some_and(|given| given != side)) {
        advise!(Warn, [spacing], "the pages are {form}, which is not the size in the OME-XML; check its pixel size");
    }
    if images.len() == 1 && places.iter().all(|place| *place.file == *opened) {
        let others = full_size(files.directories(opened)?).len().saturating_sub(places.len());
        if others > 0 && is_complete {
            log::warn!("the OME-XML does not list {others} of the file's pages, which are left out");
        }
    }

    let document = set::parse(&set.xml)?;
    let pixels = xml::all_pixels(document.root_element()).nth(index);
    let mut layout = Layout::of_pages(form, axes);
    metadata::read(&mut layout, pixels.ok_or_else(|| err!(InvalidData, "its OME-XML describes no image"))?, &channels);
    if !is_complete {
        layout.drop_page_fields();
    }
    Ok((Volume { places, layout }, set.home.clone()))
}
