//! What a dialect says of its pages, in the form that all dialects share.

use super::{kept::Kept, page::Form, place::Place};
use crate::{
    error::{Result, advise},
    formats::{Channel, Header, Placement, Provenance, input::choose, units},
    number,
    volume::checked_len,
};

/// A letter and a length. A `?` stands for an axis with no label.
pub(super) type Axis = (char, usize);

pub(super) struct Volume {
    /// In the C order of the layout's axes. There is at least one.
    pub places: Vec<Place>,
    pub layout: Layout,
}

#[derive(Default)]
pub(super) struct Layout {
    /// All of them, slowest first.
    pub axes: Vec<Axis>,
    /// Along Z, Y and X.
    pub spacing: [Option<f64>; 3],
    pub unit: Option<String>,
    pub origin: Option<[f64; 3]>,
    pub frame_seconds: Option<f64>,
    pub channels: Vec<Channel>,
    pub provenance: Option<Provenance>,
    pub kept: Kept,
    pub unkept: Vec<String>,
    /// Whether it comes from a dialect that is understood, and not from the bare pages.
    pub is_described: bool,
}

/// The product of the lengths, or zero if that is absurd.
pub(super) fn count(axes: &[Axis]) -> usize {
    let len = checked_len(&Vec::from_iter(axes.iter().map(|axis| axis.1)));
    len.and_then(|len| len.try_into().ok()).unwrap_or(0)
}

impl Layout {
    /// Pages as slices along Z.
    pub fn plain(form: Form, pages: usize) -> Self {
        Self { is_described: false, ..Self::of_pages(form, [('Z', pages)]) }
    }

    /// Pages numbered along `outer`, with nothing known of their spacing.
    pub fn of_pages(form: Form, outer: impl IntoIterator<Item = Axis>) -> Self {
        let axes = outer.into_iter().filter(|axis| axis.1 != 1).chain(form.axes()).collect();
        Self { axes, is_described: true, ..Self::default() }
    }

    /// How many pages of this form the axes call for.
    pub fn pages(&self, form: Form) -> usize {
        count(&self.axes) / count(&form.axes()).max(1)
    }

    /// Sets the spacing from sizes in µm, of which zero means unknown.
    pub fn in_micrometres(self, sizes: [Option<f64>; 3]) -> Self {
        let spacing = sizes.map(|size| size.map(f64::abs).filter(|size| size.is_normal()).map(rounded));
        Self { spacing, unit: Some("µm".into()), ..self }
    }

    /// For a volume whose pages are not all those that were described.
    pub fn drop_page_fields(&mut self) {
        self.unkept.extend(std::mem::take(&mut self.kept.of_pages).names());
    }

    pub fn into_header(mut self, form: Form) -> Header {
        let (letters, shape): (String, Vec<usize>) = self.axes.iter().copied().unzip();
        // One axis with no label is Z.
        let letters = if letters.matches('?').count() == 1 { letters.replace('?', "Z") } else { letters };
        let axes = letters.parse().ok();
        let sizes = self.spacing.map(|size| size.filter(|&size| size > 0.0 && size.is_finite()));
        let along = |letter: char| "ZYX".find(letter).map(|axis| sizes[axis]);
        let spacing: Option<Vec<f64>> = axes.as_ref().and_then(|_| letters.chars().filter_map(along).collect());
        if spacing.is_none() {
            self.keep_pixel_size(sizes);
        }
        let unit = self.unit.filter(|unit| spacing.is_some() && !unit.starts_with("pixel"));
        let placement = self.origin.map(|origin| Placement::upright(origin, letters.matches(['Z', 'Y', 'X']).count()));
        let mut header = Header { axes, unit, spacing, placement, ..Header::bare(shape, form.dtype) };
        if self.channels.len() == header.channel_count() && self.channels.iter().any(|one| *one != Channel::default()) {
            header.extras.channels = self.channels;
        }
        header.extras.frame_seconds = self.frame_seconds;
        header.extras.provenance = self.provenance;
        header.extras.unkept = self.unkept;
        self.kept.add_to(&mut header);
        header
    }

    /// A pixel size with no slice spacing does not shape the smoothing, since any guess at the latter would.
    fn keep_pixel_size(&mut self, sizes: [Option<f64>; 3]) {
        let in_micrometres = |size: Option<f64>| units::convert(size?, self.unit.as_deref()?, "µm").map(rounded);
        if let [None, Some(height), Some(width)] = sizes.map(in_micrometres) {
            self.kept.pixel_size = Some([height, width]);
            self.origin = self.origin.map(|origin| origin.map(|at| in_micrometres(Some(at)).unwrap_or(at)));
            let shown = number::sides(&[height, width]);
            advise!(
                Warn,
                [spacing],
                "the TIFF gives a pixel size of {shown} µm and no slice spacing, so voxels are taken as cubes"
            );
        } else if self.spacing.iter().any(Option::is_some) {
            advise!(
                Warn,
                [spacing],
                "the TIFF's spacing is incomplete or makes no sense, so voxels are taken as cubes"
            );
        }
    }
}

/// Removes the error in the last digits that a change of unit leaves.
fn rounded(size: f64) -> f64 {
    format!("{size:.11e}").parse().unwrap_or(size)
}

/// With no unit, a time is in seconds.
pub(super) fn seconds(time: f64, unit: Option<&str>) -> Option<f64> {
    match unit.unwrap_or("s") {
        "s" | "sec" | "second" | "seconds" => Some(time),
        "ms" | "msec" => Some(time / 1e3),
        "µs" | "us" => Some(time / 1e6),
        "min" => Some(time * 60.0),
        "h" | "hr" | "hour" => Some(time * 3600.0),
        _ => None,
    }
}

/// The series that is `wanted`, by its number from 0. Each comes with its description.
pub(super) fn choose_series<T>(mut series: Vec<(String, T)>, wanted: Option<&str>) -> Result<T> {
    if series.len() == 1 {
        warn_of_ignored_choice(wanted);
        return Ok(series.remove(0).1);
    }
    let numbered = series.into_iter().enumerate().map(|(index, (about, one))| (index.to_string(), about, one));
    choose("series", numbered.collect(), wanted)
}

/// For a file that holds one volume.
pub(super) fn warn_of_ignored_choice(wanted: Option<&str>) {
    if wanted.is_some_and(|wanted| wanted.trim() != "0") {
        advise!(Warn, [dataset], "the TIFF holds one volume, so the choice of one is ignored");
    }
}
