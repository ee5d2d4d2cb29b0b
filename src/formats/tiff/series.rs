//! Files that are plain, or have ImageJ's or tifffile's descriptions. A file that was appended to has several parts,
//! each with a description on its first page.

use std::sync::Arc;

use super::{
    directory::tag,
    imagej,
    layout::{Axis, Layout, Volume, choose_series, count},
    page::{Form, Page},
    place::Place,
    shaped,
};
use crate::{
    error::{Result, advise, err},
    volume::show_shape,
};

/// What the description of a page says.
pub(super) struct Described {
    pub layout: Layout,
    /// The page's own, with its calibration.
    pub place: Place,
    /// Whether the description says that the pages after this one have no directories.
    has_one_directory: bool,
}

/// `pages` is how many directories there are from this one on.
pub(super) fn describe(place: &Place, page: &Page, pages: usize) -> Option<Described> {
    let (text, mut place) = (page.directory.text(tag::DESCRIPTION), place.clone());
    let (layout, has_one_directory) = match imagej::read::Description::new(&text, page) {
        Some(description) => {
            place.calibration = description.calibration().map(Arc::new);
            (description.layout(pages, place.calibration.as_deref()), false)
        }
        None => shaped::read(&text, page)?,
    };
    Some(Described { layout, place, has_one_directory })
}

/// Whether the file has room for this many plain pages from this one on.
pub(super) fn has_room_for(pages: usize, first: &Page) -> bool {
    let bytes = first.form.bytes().saturating_mul(pages as u64);
    first.contiguous_start().is_some_and(|start| start.saturating_add(bytes) <= first.directory.file.len())
}

/// The pages of one description, or a run of like pages that have none.
struct Part {
    form: Form,
    places: Vec<Place>,
    layout: Option<Layout>,
}

pub(super) fn read(places: &[Place], wanted: Option<&str>) -> Result<Volume> {
    let mut groups: Vec<Vec<Part>> = Vec::new();
    for part in parts(places)? {
        match groups.last_mut() {
            Some(group) if part.continues(&group[0]) => group.push(part),
            _ => groups.push(vec![part]),
        }
    }
    // A choice among stacks that would be joined takes one of them.
    if wanted.is_some() && groups.len() == 1 && has_several_stacks(&groups[0]) {
        groups = groups.remove(0).into_iter().map(|part| vec![part]).collect();
    }
    let difference = match &groups[..] {
        [first, second, ..] if first[0].form != second[0].form && wanted.is_none() => {
            Some(format!("page {} is {}, unlike those before it", pages_in(first) + 1, second[0].form))
        }
        _ => None,
    };
    let about = |group: &[Part]| match pages_in(group) {
        1 => format!("1 page of {}", group[0].form),
        pages => format!("{pages} pages of {}", group[0].form),
    };
    let chosen = choose_series(groups.into_iter().map(|group| (about(&group), group)).collect(), wanted);
    chosen.map(join).map_err(|error| difference.into_iter().fold(error, crate::Error::about))
}

fn pages_in(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.places.len()).sum()
}

/// A writer that appends page by page makes one stack.
fn has_several_stacks(parts: &[Part]) -> bool {
    parts.len() > 1 && parts.iter().any(|part| part.layout.is_some() && part.places.len() > 1)
}

fn parts(all: &[Place]) -> Result<Vec<Part>> {
    let (mut parts, mut rest) = (Vec::<Part>::new(), all);
    while let Some(next) = rest.first() {
        let page = next.page()?;
        let form = page.form;
        let Some(Described { layout, place, has_one_directory }) = describe(next, &page, rest.len()) else {
            // Pages with no description are calibrated as those before them are.
            let before = parts.last().filter(|last| last.form == form);
            let place = next.calibrated_like(before.map(|last| &last.places[0]));
            match parts.last_mut().filter(|last| last.form == form && last.layout.is_none()) {
                Some(last) => last.places.push(place),
                None => parts.push(Part { form, places: vec![place], layout: None }),
            }
            rest = &rest[1..];
            continue;
        };
        let claimed = layout.pages(form);
        // An ImageJ stack over 4 GB has one directory, and all its slices in a row behind the first.
        let runs_on = (has_one_directory || all.len() == 1) && claimed > 0 && has_room_for(claimed, &page);
        let (places, used) = match rest.get(..claimed) {
            _ if runs_on => (place.repeated(claimed, form.bytes()), 1),
            Some(own @ [_, ..]) => (own.iter().map(|one| one.calibrated_like(Some(&place))).collect(), claimed),
            _ => {
                let shape = show_shape(&Vec::from_iter(layout.axes.iter().map(|axis| axis.1)));
                return Err(err!(
                    InvalidData,
                    "its description calls for {claimed} pages ({shape}) and it has {}, so it is truncated or is one \
                     part of a stack; copy it again, or name the folder that has all the slices",
                    rest.len()
                ));
            }
        };
        parts.push(Part { form, places, layout: Some(layout) });
        rest = &rest[used..];
    }
    Ok(parts)
}

impl Part {
    /// The letter of the axis that grows when it is appended to, and the other axes that are longer than 1.
    fn split_axes(&self) -> (char, Vec<Axis>) {
        let page = self.form.axes();
        let (letter, mut inner) = match self.layout.as_ref().map(|layout| &layout.axes[..]) {
            _ if self.places.len() == 1 => {
                let first = self.layout.as_ref().and_then(|layout| layout.axes.first());
                return (if first == Some(&('T', 1)) { 'T' } else { 'Z' }, page);
            }
            Some([(letter @ ('T' | 'Z' | '?'), _), inner @ ..]) => (*letter, inner.to_vec()),
            Some(axes) => (if axes.iter().any(|axis| axis.0 == 'Z') { 'T' } else { 'Z' }, axes.to_vec()),
            None => return ('Z', page),
        };
        inner.retain(|axis| axis.1 > 1 || "YX".contains(axis.0));
        (letter, inner)
    }

    /// Whether it lengthens the volume that `first` starts.
    fn continues(&self, first: &Self) -> bool {
        let (inner, page) = (first.split_axes().1, count(&first.form.axes()).max(1));
        let step = (count(&inner) / page).max(1);
        let sides = |axes: &[Axis]| Vec::from_iter(axes.iter().map(|axis| axis.1).filter(|&side| side > 1));
        let has_same_axes = self
            .layout
            .as_ref()
            .is_none_or(|layout| sides(&self.split_axes().1) == sides(&inner) || sides(&layout.axes) == sides(&inner));
        self.form == first.form && has_same_axes && self.places.len().is_multiple_of(step)
    }
}

fn join(mut parts: Vec<Part>) -> Volume {
    let (form, pages, is_whole) = (parts[0].form, pages_in(&parts), parts.len() == 1);
    let (letter, inner) = parts[0].split_axes();
    if has_several_stacks(&parts) {
        advise!(
            Warn,
            [dataset = "0"],
            "the TIFF was appended to, and its {} stacks are joined end to end; if they are separate, choose one",
            parts.len()
        );
    }
    let mut layout = parts[0].layout.take().unwrap_or_else(|| Layout::plain(form, pages));
    if !is_whole {
        let step = (count(&inner) / count(&form.axes()).max(1)).max(1);
        layout.axes = [(letter, pages / step)].into_iter().chain(inner).collect();
        // These describe the pages of the first part only.
        layout.drop_page_fields();
    }
    Volume { places: parts.into_iter().flat_map(|part| part.places).collect(), layout }
}
