//! Siemens mosaics, in which the slices of a volume are the tiles of one picture.

use super::{
    image::{Image, Window},
    tag,
    values::Values,
};
use crate::formats::vector::{Vector, vector};

const MAX_SLICES: f64 = 4096.0;
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub(super) struct Mosaic {
    /// In the order of their slices.
    pub tiles: Vec<Window>,
    /// The way that the slices go, if the file says.
    pub normal: Option<Vector>,
}

impl Mosaic {
    /// `None` if the image is no mosaic, or does not say how many slices it has.
    pub fn new(values: &Values, image: &Image) -> Option<Self> {
        if !values.has_word(tag::IMAGE_TYPE, "MOSAIC") || image.frames > 1 {
            return None;
        }
        let places = [tag::SIEMENS_HEADER, tag::MOVED_SIEMENS_HEADER].into_iter().filter_map(|tag| values.place(tag));
        let headers = places.filter(|place| place.end - place.start <= MAX_HEADER_BYTES);
        let headers = Vec::from_iter(headers.filter_map(|place| image.read(place).ok()));
        let field = |name, count| headers.iter().find_map(|header| header_field(header, name, count));

        let count = field("NumberOfImagesInMosaic", 1).map(|numbers| numbers[0]);
        let count = count.or(values.number(tag::MOSAIC_SLICES)).filter(|count| (1.0..=MAX_SLICES).contains(count))?;
        // The tiles fill a square grid by rows, and those left over are blank.
        let (side, form) = (count.sqrt().ceil() as usize, image.form);
        let (rows, columns) = (form.rows / side, form.columns / side);
        let tile = |slice| Window { top: slice / side * rows, left: slice % side * columns, rows, columns };
        (form.rows.is_multiple_of(side) && form.columns.is_multiple_of(side)).then(|| Self {
            tiles: (0..count as usize).map(tile).collect(),
            normal: field("SliceNormalVector", 3).as_deref().map(vector),
        })
    }
}

/// The first `count` numbers of a field in Siemens's own header, which is called CSA.
fn header_field(header: &[u8], name: &str, count: usize) -> Option<Vec<f64>> {
    // A field has 64 bytes for its name and 20 about its items. An item has 16 bytes, of which the second word is the
    // length of its text, and then that text, padded to whole words.
    let word = |at: usize| Some(u32::from_le_bytes(*header.get(at..)?.first_chunk()?) as usize);
    let items = |start: usize| {
        let mut at = start + 84;
        let item = |_| {
            let text = header.get(at + 16..)?.get(..word(at + 4).filter(|&length| length <= 64)?)?;
            at += 16 + text.len().next_multiple_of(4);
            let text = str::from_utf8(text.split(|&byte| byte == 0).next()?).ok()?;
            text.trim().parse().ok().filter(|number: &f64| number.is_finite())
        };
        word(start + 76).filter(|&items| items >= count).and_then(|_| (0..count).map(item).collect())
    };
    // What follows a name is stale memory, which may hold other names.
    let name = [name.as_bytes(), &[0]].concat();
    header.windows(name.len()).enumerate().filter(|window| window.1 == name).find_map(|window| items(window.0))
}
