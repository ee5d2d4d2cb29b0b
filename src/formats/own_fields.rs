//! Which of a format's own header fields an output may have.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    format::Format,
    header::{Header, OwnFields},
};
use crate::volume::Axes;

/// A name or a text with one of these in it may be about a person.
const PERSONAL: &str = "patient subject participant birth physician doctor operator institution hospital accession \
                        surname firstname lastname fullname";
/// So may a field with one of these as a word of its name.
const PERSONAL_WORDS: &str = "age sex gender dob mrn ssn uid uids dicom study address phone email ethnicity date";
/// A field with one of these as a word of its name holds whatever its writer chose to type.
const FREE_TEXT_WORDS: &str = "descrip description comment comments content note notes title aux";
/// A field with one of these in its name may not hold for an output that is cropped or relabelled.
const OF_THE_GRID: &str = "num_ _num center centre offset origin dim axis shape transform interlace extent seq_frame";
/// A field with one of these in its name holds for a crop, but not for other axes.
const OF_THE_AXES: &str = "size resolution spacing orientation";
const MOST_LISTED: usize = 5;

/// For `unkept`.
pub(super) const PERSONAL_FIELDS: &str = "fields that may identify a person";

impl OwnFields {
    /// Gives the header of a file of this format its own fields.
    pub(super) fn set(header: &mut Header, format: Format, names: Vec<String>, values: &impl Serialize) {
        let (values, shape, axes) = (serde_json::json!(values), header.shape.clone(), header.axes.clone());
        header.extras.own_fields = Some(Self { format, names, values, shape, axes });
    }

    /// Those of an output's input, if that had this format, and their values.
    pub(super) fn of<T: DeserializeOwned>(header: &Header, format: Format) -> Option<(&Self, T)> {
        let own = header.extras.own_fields.as_ref().filter(|own| own.format == format)?;
        Some((own, T::deserialize(&own.values).ok()?))
    }

    /// Whether a field that its writer named freely is still true of an output with this header.
    pub(super) fn holds_for(&self, name: &str, header: &Header) -> bool {
        let name = name.to_lowercase();
        let has = |signs: &str| signs.split(' ').any(|sign| name.contains(sign));
        // A diffusion series has a gradient for each of its volumes.
        if name.starts_with("dwmri_") {
            return self.is_whole_along("TC", header);
        }
        self.has_grid_of(header) || (!has(OF_THE_GRID) && (self.has_axes_of(header) || !has(OF_THE_AXES)))
    }

    pub(super) fn has_axes_of(&self, header: &Header) -> bool {
        Axes::resolve(self.axes.as_ref(), &self.shape).ok() == Axes::resolve(header.axes.as_ref(), &header.shape).ok()
    }

    /// Whether the output is neither cropped nor relabelled.
    pub(super) fn has_grid_of(&self, header: &Header) -> bool {
        self.has_axes_of(header) && self.shape == header.shape
    }

    /// Whether the output has the same axes, and the whole of those that have these letters.
    pub(super) fn is_whole_along(&self, letters: &str, header: &Header) -> bool {
        let Ok(axes) = Axes::resolve(self.axes.as_ref(), &self.shape) else { return false };
        let mut sides = axes.as_str().chars().zip(self.shape.iter().zip(&header.shape));
        self.has_axes_of(header) && sides.all(|(letter, (own, side))| own == side || !letters.contains(letter))
    }
}

/// Whether free text may be about a person.
pub(super) fn mentions_a_person(text: &str) -> bool {
    let letters: String = text.to_lowercase().chars().filter(char::is_ascii_alphabetic).collect();
    // DICOM writes a name as `Doe^Jane`.
    let is_dicom_name =
        |three: &[u8]| three[1] == b'^' && three[0].is_ascii_alphabetic() && three[2].is_ascii_alphabetic();
    PERSONAL.split(' ').any(|sign| letters.contains(sign)) || text.as_bytes().windows(3).any(is_dicom_name)
}

/// Whether the text has two words in a row that could be someone's name, as `Jane Doe` and `DOE, Jane` do.
fn has_a_name(text: &str) -> bool {
    let words: Vec<&str> = text.split([' ', ',', '_', '"', ';', ':', '=']).filter(|word| !word.is_empty()).collect();
    let is_capitalised = |word: &&str| {
        word.starts_with(char::is_uppercase)
            && word.chars().all(|letter| letter.is_alphabetic() || ".-'".contains(letter))
    };
    words.windows(2).any(|pair| pair.iter().all(is_capitalised))
}

/// Whether a field that its writer named freely may identify a person. Converters copy DICOM's tags into such fields,
/// under their names or their numbers.
pub(super) fn is_personal(name: &str, text: &str) -> bool {
    let words = words(name);
    let is_hex = |word: &str, len| word.len() == len && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let parts: Vec<&str> = name.split(|letter: char| !letter.is_ascii_alphanumeric()).collect();
    let is_tag = parts.windows(2).any(|pair| pair.iter().all(|part| is_hex(part, 4)))
        || parts.iter().any(|part| is_hex(part, 8));
    let has_word = |signs: &str| words.iter().any(|word| signs.split(' ').any(|sign| sign == word));
    is_tag
        || mentions_a_person(name)
        || mentions_a_person(text)
        || matches!(&words[..], [only] if only == "name" || only == "id")
        || has_word(PERSONAL_WORDS)
        || (has_word(FREE_TEXT_WORDS) && has_a_name(text))
}

/// In lower case: `study`, `date` for `StudyDate` and for `study_date`.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut last) = (String::new(), ' ');
    for letter in name.chars() {
        spaced.extend((last.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
        last = letter;
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

/// A kind of thing and the first few of its names, such as `attributes (units, energy)`. `None` if there are none.
pub(super) fn listed<'a>(kind: &str, names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let shown = |name: &String| format!("{:.60}", name.replace(char::is_control, " "));
    let mut names: Vec<String> = names.into_iter().take(MOST_LISTED + 1).map(shown).collect();
    if let Some(last) = names.get_mut(MOST_LISTED) {
        *last = "and more".into();
    }
    (!names.is_empty()).then(|| format!("{kind} ({})", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_about_people_are_told_from_others() {
        for name in ["PatientName", "0010|0010", "DICOM_0008_0020", "(0010,0030)", "x 00100020", "Age", "Name", "DOB"] {
            assert!(is_personal(name, ""), "{name}");
        }
        for name in ["long_name", "DWMRI_gradient_0001", "Segment0_ID", "voltage", "ImageType", "modality"] {
            assert!(!is_personal(name, "3 T"), "{name}");
        }
        for text in ["patient 12", "J. Doe", "scan of DOE, Jane", "doe^jane"] {
            assert!(is_personal("descrip", text), "{text}");
        }
        for text in ["TE=30;Time=1200.5;phase=1", "FSL5.0", "spm - 3D normalized", "mm^2"] {
            assert!(!is_personal("descrip", text), "{text}");
        }
    }
}
