//! The fields that go from an MRC input to an MRC output.

use serde::{Deserialize, Serialize};

use super::{
    fields::{
        CELL_LENGTHS, CELL_VOXELS, EXTENDED_BYTES, EXTENDED_TYPE_AT, FIRST_VOXEL, FOUR_BITS_IN_BYTES, HEADER_BYTES,
        IMOD_STAMP, IMOD_STAMP_AND_FLAGS, SIGNED_BYTES, SPACE_GROUP, STACK_OF_VOLUMES, VERSION, imod_flags, labels,
    },
    labels::take_provenance,
};
use crate::{
    DType::{self, F32, I16},
    formats::{
        Format, Header,
        convert::BIG_ENDIAN,
        flat::{
            Start,
            binary::{Field, Record, as_bytes, as_text, put, put_text, text_in},
        },
        header::OwnFields,
        own_fields::{PERSONAL_FIELDS, mentions_a_person},
        vector::Vector,
    },
};

/// What the extended header has for each section.
const SECTION_FORM: Field = (128, I16);
/// IMOD's kind of series, its lens, its tilt axis, and its first angle and step.
const SERIES: Field = (160, I16);
const TILT_ANGLES: Field = (172, F32);
/// An output's header is held in memory, several times over.
const MAX_EXTENDED_BYTES: f64 = (8 << 20) as f64;

#[derive(Serialize, Deserialize)]
struct Kept {
    labels: Vec<String>,
    extended: Option<Extended>,
    space_group: f64,
    cell_voxels: Vector,
    cell_lengths: Vector,
    first_voxel: Vector,
    version: f64,
    imod_flags: Option<u32>,
    series: [f64; 6],
    tilt_angles: [f64; 6],
}

#[derive(Serialize, Deserialize)]
struct Extended {
    kind: String,
    section_form: [f64; 2],
    /// Whether it is a crystal's symmetry, as text. Any other has an entry for each section.
    is_symmetry: bool,
    bytes: String,
}

impl Extended {
    /// `None` if it cannot be copied as it is.
    fn read(file: &Start<'_>, record: &Record<'_>) -> Option<Self> {
        let len = Some(record.one(EXTENDED_BYTES)).filter(|&len| len <= MAX_EXTENDED_BYTES)?;
        let (bytes, kind) =
            (file.bytes_at(HEADER_BYTES as u64, len as u64), text_in(&record.bytes[EXTENDED_TYPE_AT..][..4]));
        let is_text = bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
        let is_symmetry = kind == "CCP4" || (is_text && record.one(SPACE_GROUP) > 0.0);
        // Files from before 2014 do not name the kind. IMOD then tells it from the form, but only if it stays unnamed.
        let section_form = record.get(SECTION_FORM);
        let kind = match kind.trim() {
            "" if is_symmetry => "CCP4".into(),
            "" if section_form == [0.0; 2] => "MRCO".into(),
            _ => kind,
        };
        // The output has the machine's byte order, and the places of the numbers in here are not known.
        (is_text || record.big_endian == BIG_ENDIAN).then(|| Self {
            kind,
            section_form,
            is_symmetry,
            bytes: as_text(&bytes),
        })
    }
}

/// Sets the header's own fields and its provenance.
pub(super) fn gather(
    header: &mut Header,
    file: &Start<'_>,
    record: &Record<'_>,
    [cell_voxels, cell_lengths]: [Vector; 2],
) {
    let mut labels = labels(record);
    header.extras.provenance = take_provenance(&mut labels);
    if labels.extract_if(.., |label| mentions_a_person(label)).count() > 0 {
        header.extras.unkept.push(PERSONAL_FIELDS.into());
    }
    let has_extended = record.one(EXTENDED_BYTES) > 0.0;
    let extended = has_extended.then(|| Extended::read(file, record)).flatten();
    header.extras.unkept.extend((has_extended && extended.is_none()).then(|| "MRC extended header".into()));
    let kept = Kept {
        labels,
        extended,
        space_group: record.one(SPACE_GROUP),
        cell_voxels,
        cell_lengths: cell_lengths.map(|length| if length.is_finite() { length } else { 0.0 }),
        first_voxel: record.get(FIRST_VOXEL),
        version: record.one(VERSION),
        imod_flags: imod_flags(record),
        series: record.get(SERIES),
        tilt_angles: record.finite(TILT_ANGLES),
    };
    let names = [
        (!kept.labels.is_empty(), "MRC labels"),
        (kept.extended.is_some(), "MRC extended header"),
        (kept.is_crystal(), "space group"),
        (kept.imod_flags.is_some() && kept.tilt_angles != [0.0; 6], "tilt angles"),
    ];
    OwnFields::set(header, Format::Mrc, names.iter().filter(|is| is.0).map(|is| is.1.into()).collect(), &kept);
}

impl Kept {
    fn is_crystal(&self) -> bool {
        (2.0..STACK_OF_VOLUMES).contains(&self.space_group)
    }

    /// Whether the input's cell gives the voxel size that the output's does.
    fn has_voxels_of(&self, made: &Record<'_>) -> bool {
        let (voxels, lengths) = (made.get::<3>(CELL_VOXELS), made.get::<3>(CELL_LENGTHS));
        (0..3).all(|axis| {
            let [own, size] = [self.cell_lengths[axis] / self.cell_voxels[axis], lengths[axis] / voxels[axis]];
            self.cell_voxels[axis] > 0.0 && (own - size).abs() <= 1e-6 * size
        })
    }
}

/// Puts the input's fields that still hold in a finished header, but for the labels. Returns those, and what does not
/// hold.
pub(super) fn restore(head: &mut Vec<u8>, header: &Header, stored: DType) -> (Vec<String>, Vec<&'static str>) {
    let Some((own, mut kept)) = OwnFields::of::<Kept>(header, Format::Mrc) else { return Default::default() };
    let made = Record { bytes: head, big_endian: BIG_ENDIAN };
    let is_volume = made.one(SPACE_GROUP) == 1.0 && kept.space_group < STACK_OF_VOLUMES;
    // A crop of a crystal's map still lies in the whole cell.
    let is_same_cell = own.has_grid_of(header) || (own.has_axes_of(header) && kept.is_crystal());
    let keeps_cell = is_volume && is_same_cell && kept.has_voxels_of(&made);
    let mut lost = Vec::from_iter((kept.is_crystal() && !keeps_cell).then_some("space group"));
    if keeps_cell {
        put(head, SPACE_GROUP, &[kept.space_group]);
        put(head, CELL_VOXELS, &kept.cell_voxels);
        put(head, CELL_LENGTHS, &kept.cell_lengths);
    }
    if own.has_grid_of(header) && !header.extras.origin_in_voxels {
        put(head, FIRST_VOXEL, &kept.first_voxel);
    }
    // IMOD takes the rows of FEI's files to run the other way, and knows those by their version.
    if kept.version == 20140.0 && stored != DType::F16 {
        put(head, VERSION, &[kept.version]);
    }

    let sections = |shape: &[usize]| shape.iter().rev().skip(2).product::<usize>();
    let has_sections = sections(&own.shape) == sections(&header.shape);
    if let Some(flags) = kept.imod_flags {
        let sign = if stored == DType::I8 { SIGNED_BYTES } else { 0 };
        let flags = flags & !(SIGNED_BYTES | FOUR_BITS_IN_BYTES) | sign;
        put(head, IMOD_STAMP_AND_FLAGS, &[IMOD_STAMP, f64::from(flags as i32)]);
        put(head, TILT_ANGLES, &kept.tilt_angles);
        put(head, SERIES, if has_sections { &kept.series } else { &[] });
    }
    let holds = |extended: &Extended| if extended.is_symmetry { keeps_cell } else { has_sections };
    match kept.extended.take() {
        Some(extended) if holds(&extended) => {
            head.extend(as_bytes(&extended.bytes));
            let len = head.len() - HEADER_BYTES;
            put(head, EXTENDED_BYTES, &[len as f64]);
            put(head, SECTION_FORM, &extended.section_form);
            put_text(&mut head[EXTENDED_TYPE_AT..][..4], &extended.kind);
        }
        other => lost.extend(other.map(|_| "extended header of the whole input")),
    }
    (kept.labels, lost)
}
