//! TIFF and BigTIFF stacks.
//!
//! Each dialect's reader puts the pages in order and says what their axes are. `stack` then reads them as one volume.
//!
//! The `tiff` crate is not used, because it decodes only whole strips, which may be larger than the
//! memory budget, and refuses or alters pixels that scientific files hold: packed 12-bit samples,
//! palette indices and white-is-zero values.

mod calibration;
mod coding;
mod colours;
mod decode;
mod description;
mod directory;
mod entry;
mod folder;
mod imagej;
mod kept;
mod layout;
mod lsm;
mod metaseries;
mod ome;
mod output;
mod page;
mod pictures;
mod place;
mod resolution;
mod scanimage;
mod series;
mod shaped;
mod signs;
mod stack;
mod stk;
mod volume;
mod write;

use std::path::{Path, PathBuf};

use self::{
    directory::tag,
    layout::{Volume, warn_of_ignored_choice},
    place::{Place, full_size},
};
use super::{Input, ReadOptions, names};
use crate::error::Result;

pub(super) use decode::{PackBits, unpack};
pub(super) use output::page_rank;
pub(super) use write::{check, create, samples};

/// The TIFF files of a folder, in any order.
pub(super) fn open_folder(files: &[PathBuf], options: &ReadOptions) -> Result<Input> {
    let wanted = options.dataset.as_deref();
    // A pattern of names asks for those files as slices, whatever OME's XML says.
    if !wanted.is_some_and(|wanted| wanted.contains('#'))
        && let Some((volume, xml_file)) = ome::read_folder(files, wanted)?
    {
        return Ok(with_companion(volume::into_input(volume, None, options)?, xml_file));
    }
    volume::into_input(folder::read(&names::sort(files, wanted)?)?, None, options)
}

/// A TIFF file, or the XML file that describes a set of OME-TIFF files.
pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let wanted = options.dataset.as_deref();
    match ome::read_file(path, wanted)? {
        Some((volume, xml_file)) if xml_file == path => volume::into_input(volume, Some(path), options),
        Some((volume, xml_file)) => Ok(with_companion(volume::into_input(volume, Some(path), options)?, xml_file)),
        None => volume::into_input(read_other(path, wanted)?, Some(path), options),
    }
}

fn with_companion(mut input: Input, file: PathBuf) -> Input {
    if !input.companions.contains(&file) {
        input.companions.push(file);
    }
    input
}

/// The dialects that keep a volume in one file.
fn read_other(path: &Path, wanted: Option<&str>) -> Result<Volume> {
    let places = full_size(&Place::all_in(path)?);
    let first = places[0].page()?;
    let description = first.directory.text(tag::DESCRIPTION);
    let volume = if first.directory.file.is_lsm {
        return lsm::read(&places, &first, wanted);
    } else if stk::recognises(&first.directory) {
        stk::read(&places, &first)
    } else if metaseries::recognises(&description) {
        metaseries::read(&places, first.form, &description)
    } else if let Some(settings) = scanimage::Settings::read(&first.directory, &description) {
        scanimage::read(&settings, &places, first.form)
    } else {
        return series::read(&places, wanted);
    };
    warn_of_ignored_choice(wanted);
    volume
}
