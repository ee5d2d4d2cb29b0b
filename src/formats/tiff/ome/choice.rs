//! Which of the images in the XML is read.

use std::path::Path;

use super::{planes::Files, set::Image};
use crate::{
    error::{Result, advise},
    formats::tiff::layout::choose_series,
    volume::show_shape,
};

/// With no choice, it is the only image in the opened file that is no thumbnail.
pub(super) fn choose_image<'a>(
    images: &[&'a Image],
    opened: &Path,
    wanted: Option<&str>,
    files: &mut Files<'a>,
) -> Result<usize> {
    let only = |matches: Vec<usize>| matches.first().copied().filter(|_| matches.len() == 1);
    let found = match wanted {
        _ if images.len() == 1 => None,
        Some(wanted) if wanted.trim().parse::<usize>().is_ok() => None,
        Some(wanted) => {
            only((0..images.len()).filter(|&index| images[index].name.as_deref() == Some(wanted)).collect())
        }
        None => {
            let is_in_opened = |index: &usize| images[*index].files().any(|file| file == opened);
            let own: Vec<usize> = (0..images.len()).filter(is_in_opened).collect();
            let mut candidates = if own.is_empty() { Vec::from_iter(0..images.len()) } else { own };
            let widest = images.iter().filter_map(|image| image.size[1]).max().unwrap_or(0);
            candidates.retain(|&index| !is_thumbnail(images[index], widest, files));
            only(candidates).inspect(|index| {
                advise!(Warn, [dataset], "the OME-XML has {} series, and series {index} is read", images.len());
            })
        }
    };
    let numbered = || images.iter().enumerate().map(|(index, image)| (about(image), index)).collect();
    found.map_or_else(|| choose_series(numbered(), wanted), Ok)
}

fn is_thumbnail<'a>(image: &'a Image, widest: usize, files: &mut Files<'a>) -> bool {
    let name = image.name.as_deref().unwrap_or_default().to_lowercase();
    let is_one_picture = image.axes.iter().all(|&(letter, side)| side == 1 || (letter == 'C' && side <= 4));
    let is_named = ["thumbnail", "preview", "macro image", "label image"].iter().any(|word| name.contains(word));
    is_one_picture
        && (is_named
            || image.size[1].is_some_and(|width| width <= widest / 2)
            || files.first_page(image).is_ok_and(|first| first.is_some_and(|first| first.is_reduced)))
}

fn about(image: &Image) -> String {
    let page = "YX".chars().zip(image.size).filter_map(|(letter, side)| Some((letter, side?)));
    let (letters, shape): (String, Vec<usize>) =
        image.axes.iter().copied().filter(|axis| axis.1 > 1).chain(page).unzip();
    format!("{} ({letters})  {}", show_shape(&shape), image.name.as_deref().unwrap_or_default().escape_debug())
}
