//! Zeiss LSM: a tag on the first page has the sizes, and each page has all the channels of one plane.

use super::{
    directory::{TiffFile, tag, text_of},
    layout::{Layout, Volume, choose_series, count},
    page::{LSM_WRAP, Page},
    place::Place,
};
use crate::{
    error::{Result, ensure, err},
    formats::Channel,
};

/// Where the fields lie in the tag.
mod field {
    pub const STRUCTURE_BYTES: usize = 4;
    pub const SLICES: usize = 16;
    pub const FRAMES: usize = 24;
    /// Along X, Y and Z, in metres.
    pub const VOXEL_SIZE: usize = 40;
    pub const SCAN_TYPE: usize = 88;
    pub const CHANNELS_AT: usize = 108;
    pub const FRAME_SECONDS: usize = 112;
    pub const POSITIONS: usize = 264;
    pub const TILES: usize = 268;
    pub const END: usize = 272;
}

/// The tag's bytes. Fields that an older version lacks are zero.
struct Info<'a> {
    file: &'a TiffFile,
    bytes: Vec<u8>,
}

impl<'a> Info<'a> {
    fn read(first: &'a Page) -> Result<Self> {
        let (file, at) = (&first.directory.file, first.directory.pointer(tag::LSM_INFO).map_or(0, |tag| tag.at));
        let length = file.longs(at.saturating_add(field::STRUCTURE_BYTES as u64), 1)?[0];
        let mut bytes = file.bytes(at, length.min(field::END as u64))?;
        bytes.resize(field::END, 0);
        Ok(Self { file, bytes })
    }

    fn integer(&self, at: usize, bytes: usize) -> u64 {
        self.file.number(&self.bytes[at..at + bytes])
    }

    fn side(&self, at: usize) -> usize {
        self.integer(at, 4).max(1) as usize
    }

    fn float(&self, at: usize) -> f64 {
        f64::from_bits(self.integer(at, 8))
    }
}

pub(super) fn read(places: &[Place], first: &Page, wanted: Option<&str>) -> Result<Volume> {
    let info = Info::read(first)?;
    let (mut frames, mut slices) = (info.side(field::FRAMES), info.side(field::SLICES));
    // A scan along a line or through a vertical plane has time or depth for the rows of a page.
    let rows = match info.integer(field::SCAN_TYPE, 2) {
        1 | 4 | 8 | 9 if slices == first.form.height && slices > 1 => ('Z', std::mem::replace(&mut slices, 1)),
        2 | 5 | 10 if frames == first.form.height && frames > 1 => ('T', std::mem::replace(&mut frames, 1)),
        _ => ('Y', first.form.height),
    };
    let (outer, positions) = ([('T', frames), ('Z', slices)], info.side(field::POSITIONS));
    let series = count(&[('?', info.side(field::TILES)), ('?', positions)]);
    let (each, mut places) = (count(&outer), without_thumbnails(places, first)?);
    ensure!(
        each.checked_mul(series) == Some(places.len()),
        InvalidData,
        "it is a Zeiss LSM file whose header calls for {series} series of {frames} time points and {slices} slices, \
         but it has {} pages; convert it to OME-TIFF with Bio-Formats",
        places.len()
    );
    if first.directory.file.len() > LSM_WRAP {
        unwrap_offsets(&mut places, series, frames)?;
    }
    let about = |index: usize| format!("tile {}, position {}", index / positions + 1, index % positions + 1);
    let all = places.chunks(each).enumerate().map(|(index, places)| (about(index), places));
    let places = choose_series(all.collect(), wanted)?.to_vec();

    let sizes = [2, 1, 0].map(|axis| Some(info.float(field::VOXEL_SIZE + 8 * axis) * 1e6));
    let mut layout = Layout::of_pages(first.form, outer).in_micrometres(sizes);
    layout.axes.iter_mut().filter(|axis| axis.0 == 'Y').for_each(|axis| *axis = rows);
    layout.frame_seconds = Some(info.float(field::FRAME_SECONDS)).filter(|_| frames > 1);
    layout.channels = channels(info.file, info.integer(field::CHANNELS_AT, 4)).unwrap_or_default();
    layout.unkept.push("LSM's acquisition settings".into());
    Ok(Volume { places, layout })
}

/// A thumbnail follows each page, and not every writer flags it.
fn without_thumbnails(places: &[Place], first: &Page) -> Result<Vec<Place>> {
    let mut pages = Vec::new();
    for place in places {
        let directory = place.directory()?;
        let size = [directory.number(tag::HEIGHT)?, directory.number(tag::WIDTH)?];
        pages.extend(
            (size == [first.form.height, first.form.width].map(|side| Some(side as u64))).then(|| place.clone()),
        );
    }
    Ok(pages)
}

/// Offsets have 32 bits, whatever the file's size. The samples lie in the order in which they were recorded, which is
/// every series for one time point and then for the next, so an offset that falls has passed another 4 GiB.
fn unwrap_offsets(places: &mut [Place], series: usize, frames: usize) -> Result<()> {
    let slices = places.len() / series / frames;
    let (mut shift, mut last) = (0, 0);
    for recorded in 0..places.len() {
        let (frame, one, slice) = (recorded / slices / series, recorded / slices % series, recorded % slices);
        let place = &mut places[(one * frames + frame) * slices + slice];
        let offset = place.directory()?.number(tag::STRIP_OFFSETS)?.filter(|&offset| offset > 0);
        let offset = offset.ok_or_else(|| err!(InvalidData, "its recording stopped before page {}", recorded + 1))?;
        shift += if offset < last { LSM_WRAP } else { 0 };
        (place.shift, last) = (shift, offset);
    }
    Ok(())
}

fn channels(file: &TiffFile, at: u64) -> Option<Vec<Channel>> {
    let [length, count, _, colours_at, names_at] = file.longs(at, 5).ok().filter(|_| at > 0)?[..] else { return None };
    let block = file.bytes(at, length).ok()?;
    let colours = block.get(colours_at as usize..)?.chunks_exact(4).take(count as usize);
    // Each name follows its length, which counts the zero at its end.
    let mut names = block.get(names_at as usize..)?;
    let mut next_name = || {
        let length = file.number(names.split_off(..4)?) as usize;
        Some(text_of(names.split_off(..length)?.into())).filter(|name| !name.is_empty())
    };
    Some(
        colours.map(|rgb| Channel { name: next_name(), colour: Some([rgb[0], rgb[1], rgb[2]]), range: None }).collect(),
    )
}
