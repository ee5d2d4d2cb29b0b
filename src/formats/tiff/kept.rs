//! The fields that pass from a TIFF input to a TIFF output, and to no other.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::formats::{
    Format, Header,
    header::OwnFields,
    own_fields::{is_personal, listed},
};

/// The tags of text that are kept, with their names.
pub(super) const TEXT_TAGS: [(u16, &str); 6] =
    [(269, "DocumentName"), (271, "Make"), (272, "Model"), (306, "DateTime"), (315, "Artist"), (33432, "Copyright")];

/// The keys of ImageJ's and tifffile's descriptions that say how to read the pages, and so are written anew.
const STRUCTURAL_KEYS: &str = "ImageJ images channels slices frames hyperstack order unit yunit zunit tunit spacing \
                               finterval xorigin yorigin zorigin min max cf c0 c1 c2 c3 c4 zeroclip 8bitcolor loop \
                               shape axes origin frame_seconds truncated";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Kept {
    /// The height and width of a pixel in µm, where no slice spacing makes them a whole spacing.
    pub pixel_size: Option<[f64; 2]>,
    pub tags: Vec<(u16, String)>,
    /// The other keys of ImageJ's or tifffile's description.
    pub notes: Map<String, Value>,
    /// ImageJ's way to show the channels, where it does not follow from their colours.
    pub mode: Option<String>,
    /// A colour table for each channel, where one of them is more than a ramp from black.
    pub tables: Vec<Vec<u8>>,
    pub ome: OmeFields,
    /// An output gets these only if it has the same pages. They may be large, and are not unpacked for any other.
    #[serde(skip_deserializing)]
    pub of_pages: PageFields,
    /// What warnings call the input's `of_pages`.
    pub of_pages_names: Vec<String>,
}

/// What is said of each page, or of places on a page.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PageFields {
    pub blocks: Vec<Block>,
    /// OME's `Plane` elements, as XML.
    pub planes: String,
}

impl PageFields {
    pub fn block_names(&self) -> impl Iterator<Item = String> {
        self.blocks.iter().map(|block| block.name.clone())
    }

    pub fn planes_name(&self) -> Option<String> {
        (!self.planes.is_empty()).then(|| "times and positions of the planes".into())
    }

    pub fn names(&self) -> Vec<String> {
        self.block_names().chain(self.planes_name()).collect()
    }
}

/// Entries of one kind among ImageJ's own tags. One that is not text has a character for each byte.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Block {
    pub kind: String,
    /// What warnings call it.
    pub name: String,
    pub entries: Vec<String>,
}

/// Pieces of OME's XML, ready to be written.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OmeFields {
    /// What warnings call them.
    pub names: Vec<String>,
    pub instruments: String,
    pub image: Element,
    pub channels: Vec<Element>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Element {
    pub attributes: Vec<(String, String)>,
    pub children: String,
}

pub(super) const TABLES: &str = "colour tables";

impl Kept {
    /// Those of an output's input, if that was a TIFF.
    pub fn of(header: &Header) -> Self {
        let Some((own, mut kept)) = OwnFields::of::<Self>(header, Format::Tiff) else { return Self::default() };
        if own.has_grid_of(header) {
            kept.of_pages = PageFields::deserialize(&own.values["of_pages"]).unwrap_or_default();
        }
        kept
    }

    /// Keeps a key of a description, unless it is written anew. Returns false if it has to be dropped.
    pub fn note(&mut self, key: &str, value: Value) -> bool {
        if key.starts_with("stillvox_") || STRUCTURAL_KEYS.split(' ').any(|known| known == key) {
            return true;
        }
        let is_word = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let can_keep = is_word && !is_personal(key, &value.to_string());
        if can_keep {
            self.notes.insert(key.into(), value);
        }
        can_keep
    }

    pub fn notes_name(&self) -> Option<String> {
        listed("description's entries", self.notes.keys())
    }

    pub fn add_to(mut self, header: &mut Header) {
        self.of_pages_names = self.of_pages.names();
        let mut names = Vec::from_iter(self.pixel_size.map(|_| "pixel size".to_string()));
        let tags = TEXT_TAGS.iter().filter(|known| self.tags.iter().any(|tag| tag.0 == known.0));
        names.extend(listed("TIFF tags", &Vec::from_iter(tags.map(|known| known.1.to_string()))));
        names.extend(self.notes_name());
        names.extend((!self.tables.is_empty()).then(|| TABLES.into()));
        names.extend(self.ome.names.iter().cloned());
        names.extend(self.of_pages.names());
        if self != Self::default() {
            OwnFields::set(header, Format::Tiff, names, &self);
        }
    }
}
