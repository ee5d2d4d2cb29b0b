//! Units of length, as files spell them.

/// The usual symbol, its size in metres, and other spellings in the singular and in lower case.
const UNITS: [(&str, f64, &[&str]); 8] = [
    ("m", 1.0, &["meter", "metre"]),
    ("in", 0.0254, &["inch", "inche"]),
    ("cm", 1e-2, &["centimeter", "centimetre"]),
    ("mm", 1e-3, &["millimeter", "millimetre"]),
    ("µm", 1e-6, &["μm", "um", "micron", "micrometer", "micrometre"]),
    ("nm", 1e-9, &["nanometer", "nanometre"]),
    ("Å", 1e-10, &["å", "a", "angstrom", "ångström"]),
    ("pm", 1e-12, &["picometer", "picometre"]),
];

fn find(unit: &str) -> Option<(&'static str, f64)> {
    let lower = unit.trim().to_lowercase();
    let found = UNITS.iter().find(|known| known.0 == lower || known.2.contains(&lower.trim_end_matches('s')));
    found.map(|known| (known.0, known.1))
}

pub(super) fn symbol(unit: &str) -> Option<&'static str> {
    find(unit).map(|found| found.0)
}

/// For a text header: in ASCII where the unit is known, and with nothing that could end a field.
pub(super) fn plain(unit: &str) -> String {
    match symbol(unit) {
        Some("µm") => "um".into(),
        Some("Å") => "angstrom".into(),
        known => known.unwrap_or(unit).replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"),
    }
}

/// A length in one unit, in another. `None` if they differ and either is unknown.
pub(super) fn convert(length: f64, from: &str, to: &str) -> Option<f64> {
    Some(if from == to { length } else { length * (find(from)?.1 / find(to)?.1) })
}
