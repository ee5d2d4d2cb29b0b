//! Makes an input of the pages that a dialect has put in order, with what TIFF's own tags say of them.

use std::path::Path;

use super::{
    colours,
    directory::tag,
    kept::TEXT_TAGS,
    layout::{Layout, Volume},
    page::Page,
    resolution, signs,
    stack::Stack,
};
use crate::{
    error::Result,
    formats::{Format, Input, ReadOptions, own_fields::mentions_a_person},
};

/// A longer text is some program's settings, which would not suit the output.
const MAX_TAG_BYTES: usize = 256;
const MAX_LEVELS: usize = 32;

/// `named` is the file that the user named, if it was not a folder.
pub(super) fn into_input(volume: Volume, named: Option<&Path>, options: &ReadOptions) -> Result<Input> {
    let Volume { places, mut layout } = volume;
    let first = places[0].page()?;
    read_tags(&mut layout, &first);
    let mut companions: Vec<_> = places.iter().map(|place| &*place.file).filter(|&file| Some(file) != named).collect();
    companions.sort_unstable();
    companions.dedup();
    let companions = companions.into_iter().map(Path::to_path_buf).collect();

    let stack = Stack::new(places, &first, named, options)?;
    let mut header = layout.into_header(first.form);
    header.extras.is_inverted = first.is_inverted() && first.form.colours() == 1;
    header.extras.levels = levels(&first);
    let format = if named.is_some() { Format::Tiff } else { Format::Slices };
    Ok(Input { companions, ..stack.into_input(header, &first, format, options)? })
}

fn read_tags(layout: &mut Layout, first: &Page) {
    let (directory, description) = (&first.directory, first.directory.text(tag::DESCRIPTION));
    let trusts_resolution = signs::report(directory, &description, layout.is_described);
    if let (true, [depth, None, None], Some([height, width])) =
        (trusts_resolution, layout.spacing, resolution::pixel_size(directory))
        && (depth.is_none() && layout.origin.is_none() || layout.unit.as_deref() == Some("µm"))
    {
        *layout = std::mem::take(layout).in_micrometres([depth, Some(height), Some(width)]);
    }
    colours::adopt_palette(layout, first);
    let texts = TEXT_TAGS.iter().map(|known| (known.0, directory.text(known.0)));
    let is_kept = |text: &str| !text.trim().is_empty() && text.len() <= MAX_TAG_BYTES && !mentions_a_person(text);
    layout.kept.tags = texts.filter(|tag| is_kept(&tag.1)).collect();
    if !layout.is_described && !description.trim().is_empty() {
        layout.unkept.push("TIFF's description".into());
    }
}

/// The levels of a pyramid whose smaller pages hang from the first, as a list or as a chain.
fn levels(first: &Page) -> Option<usize> {
    let mut places = first.directory.numbers(tag::SUB_DIRECTORIES).ok()?;
    let (mut width, mut levels) = (first.form.width as u64, 1);
    while let Some(directory) = places.get(levels - 1).and_then(|&at| first.directory.file.directory(at).ok()) {
        match directory.number(tag::WIDTH) {
            Ok(Some(smaller)) if smaller < width && levels < MAX_LEVELS => (width, levels) = (smaller, levels + 1),
            _ => break,
        }
        places.extend((places.len() < levels && directory.next > 0).then_some(directory.next));
    }
    (levels > 1).then_some(levels)
}
