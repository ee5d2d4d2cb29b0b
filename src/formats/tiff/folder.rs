//! A folder with a TIFF for each slice.

use std::path::{Path, PathBuf};

use super::{
    directory::tag,
    layout::{Layout, Volume},
    lsm, metaseries, ome,
    place::{Place, full_size},
    series, stk,
};
use crate::error::{Result, ensure, err};

/// One page from each file, in the order given, with the spacing that the first gives.
pub(super) fn read(files: &[PathBuf]) -> Result<Volume> {
    let (mut places, mut first_layout) = (Vec::new(), None);
    for path in files {
        let (place, layout, pages) = slice(path).map_err(|error| error.about(path.display()))?;
        ensure!(
            pages == 1,
            InvalidData,
            "{} has {pages} pages, so it is no slice; name that file itself, or move it out of the folder",
            path.display()
        );
        first_layout.get_or_insert(layout);
        places.push(place);
    }
    let first = places.first().ok_or_else(|| err!(InvalidData, "there are no slices"))?.page()?;
    let (description, plain) = (first.directory.text(tag::DESCRIPTION), Layout::plain(first.form, places.len()));
    if metaseries::recognises(&description) {
        return metaseries::read(&places, first.form, &description);
    }
    let mut layout = match first_layout.flatten() {
        Some(own) => Layout { axes: plain.axes, ..own },
        None => ome::layout_of_slices(&description, first.form, places.len()).unwrap_or(plain),
    };
    // These describe the first slice only.
    layout.drop_page_fields();
    Ok(Volume { places, layout })
}

/// A file's first page, what the file says of it, and how many pages the file has.
fn slice(path: &Path) -> Result<(Place, Option<Layout>, usize)> {
    let places = full_size(&Place::all_in(path)?);
    let page = places[0].page()?;
    let volume = if let Some(described) = series::describe(&places[0], &page, places.len()) {
        // A slice that was cut from a stack may still have the description of it all.
        let claimed = described.layout.pages(page.form);
        let pages = if series::has_room_for(claimed, &page) { claimed.max(places.len()) } else { places.len() };
        return Ok((described.place, Some(described.layout), pages));
    } else if page.directory.file.is_lsm {
        lsm::read(&places, &page, None)?
    } else if stk::recognises(&page.directory) {
        stk::read(&places, &page)?
    } else {
        return Ok((places[0].clone(), None, places.len()));
    };
    Ok((volume.places[0].clone(), Some(volume.layout), volume.places.len()))
}
