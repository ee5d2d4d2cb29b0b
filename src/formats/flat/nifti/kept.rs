//! The fields that go from a NIfTI input to a NIfTI output.

use serde::{Deserialize, Serialize};

use super::{
    affine::Affine,
    fields::{TEXTS, VECTOR_INTENT, Version, seconds_in},
};
use crate::formats::{
    Format, Header,
    convert::BIG_ENDIAN,
    flat::binary::{Record, put, put_text, text_in},
    header::OwnFields,
    own_fields::{PERSONAL_FIELDS, is_personal},
    vector::Vector,
};

/// The part of the field of units that is about the fourth axis.
const TIME_UNIT: u8 = 0b11_1000;

#[derive(Serialize, Deserialize)]
struct Kept {
    qform: Option<Qform>,
    intent: f64,
    intent_parameters: [f64; 3],
    dim_info: f64,
    slices: [f64; 3],
    slice_duration: f64,
    time_offset: f64,
    time_unit: u8,
    /// The steps along the fourth to the seventh axis.
    further_steps: [f64; 4],
    display_most_and_least: [f64; 2],
    /// Those of [`TEXTS`].
    texts: [String; 3],
}

/// A qform beside an sform. It often says where the scanner had a volume that the sform has moved.
#[derive(Serialize, Deserialize)]
struct Qform {
    affine: Affine,
    sform: Affine,
    quaternion: Vector,
    pixdim: [f64; 4],
}

impl Qform {
    fn says_more_than_the_sform(&self) -> bool {
        let Self { affine, sform, .. } = self;
        affine.code != sform.code || !affine.has_steps_of(sform) || sform.voxel_at(affine.origin) != [0.0; 3]
    }
}

pub(super) fn gather(header: &mut Header, version: &Version, record: &Record<'_>) {
    let (affine, sform) = (Affine::qform(version, record), Affine::sform(version, record));
    let (quaternion, pixdim) = (record.finite(version.quaternion_and_origin), record.finite(version.pixdim));
    let [slice_duration, time_offset] = record.finite(version.slice_duration_and_time_offset);
    let mut is_private = false;
    let texts = [0, 1, 2].map(|index| {
        let (name, len) = TEXTS[index];
        let mut text = text_in(&record.bytes[version.texts_at[index]..][..len]);
        if is_personal(name, &text) {
            is_private = true;
            text.clear();
        }
        text
    });
    header.extras.unkept.extend(is_private.then(|| PERSONAL_FIELDS.into()));
    let [_, _, _, _, further_steps @ ..] = record.finite::<8>(version.pixdim);
    let kept = Kept {
        qform: (affine.is_sound() && sform.is_sound()).then_some(Qform { affine, sform, quaternion, pixdim }),
        intent: record.one(version.intent),
        intent_parameters: record.finite(version.intent_parameters),
        dim_info: record.one(version.dim_info),
        slices: version.slices.map(|field| record.one(field)),
        slice_duration,
        time_offset,
        time_unit: record.one(version.units) as u8 & TIME_UNIT,
        further_steps,
        display_most_and_least: record.finite(version.display_most_and_least),
        texts,
    };
    let names = [
        (kept.qform.as_ref().is_some_and(Qform::says_more_than_the_sform), "NIfTI qform"),
        (kept.has_intent(), "NIfTI intent"),
        (kept.dim_info != 0.0, "encoding directions"),
        (kept.has_slice_timing(), "slice timing"),
        (kept.time_offset != 0.0, "time offset"),
        (kept.display_most_and_least[0] > kept.display_most_and_least[1], "display range"),
        (kept.texts.iter().any(|text| !text.is_empty()), "NIfTI description"),
    ];
    OwnFields::set(header, Format::Nifti, names.iter().filter(|is| is.0).map(|is| is.1.into()).collect(), &kept);
}

impl Kept {
    fn has_intent(&self) -> bool {
        ![0.0, VECTOR_INTENT].contains(&self.intent)
    }

    fn has_slice_timing(&self) -> bool {
        self.slices[2] != 0.0 || self.slice_duration != 0.0
    }
}

/// Puts the input's fields that still hold in a finished header, and returns those that do not.
pub(super) fn restore(head: &mut [u8], header: &Header, version: &Version) -> Vec<&'static str> {
    let Some((own, kept)) = OwnFields::of::<Kept>(header, Format::Nifti) else { return Vec::new() };
    let made = Record { bytes: head, big_endian: BIG_ENDIAN };
    let (sform, units) = (Affine::sform(version, &made), made.one(version.units) as u8);
    let mut lost = Vec::new();
    let mut holds = |does_hold: bool, says_something: bool, name| {
        lost.extend((says_something && !does_hold).then_some(name));
        does_hold
    };

    if let Some(qform) = &kept.qform
        && holds(own.has_axes_of(header) && sform.has_steps_of(&qform.sform), qform.says_more_than_the_sform(), "qform")
    {
        // A crop has moved the sform's origin to its own first voxel.
        let origin = qform.affine.place_of(qform.sform.voxel_at(sform.origin));
        put(head, version.qform_and_sform_codes, &[qform.affine.code]);
        put(head, version.quaternion_and_origin, &[qform.quaternion, origin].concat());
        put(head, version.pixdim, &qform.pixdim);
    }
    if holds(own.is_whole_along("C", header), kept.has_intent(), "intent of the whole input") {
        put(head, version.intent, &[kept.intent]);
        put(head, version.intent_parameters, &kept.intent_parameters);
    }
    if holds(own.has_axes_of(header), kept.dim_info != 0.0, "encoding directions") {
        put(head, version.dim_info, &[kept.dim_info]);
    }

    // An output's time step is in seconds. Without one, the input's units and steps stay as they are.
    let seconds = header.extras.frame_seconds.and(seconds_in(kept.time_unit));
    if header.extras.frame_seconds.is_none() && own.has_axes_of(header) {
        let (at, dtype) = version.pixdim;
        put(head, (at + 4 * dtype.bytes(), dtype), &kept.further_steps);
        put(head, version.units, &[(units | kept.time_unit).into()]);
    }
    let slice_axis = ["Z", "X", "Y", "Z"][kept.dim_info as usize >> 4 & 3];
    let mut times = [0.0; 2];
    if holds(own.is_whole_along(slice_axis, header), kept.has_slice_timing(), "slice timing of the whole input") {
        version.slices.into_iter().zip(kept.slices).for_each(|(field, number)| put(head, field, &[number]));
        times[0] = kept.slice_duration;
    }
    if holds(own.is_whole_along("T", header), kept.time_offset != 0.0, "time offset of the whole input") {
        times[1] = kept.time_offset;
    }
    put(head, version.slice_duration_and_time_offset, &times.map(|time| time * seconds.unwrap_or(1.0)));

    put(head, version.display_most_and_least, &kept.display_most_and_least);
    for ((at, (_, len)), text) in version.texts_at.into_iter().zip(TEXTS).zip(&kept.texts) {
        put_text(&mut head[at..][..len], text);
    }
    lost
}
