//! `stillvox info`

use std::path::PathBuf;

use serde_json::json;

use super::{
    console,
    options::InputFlags,
    outcome::{Outcome, printable, table},
};
use crate::{
    Result, Size,
    files::{self, PartStatus},
    formats::{Format, location::shown},
    number,
    volume::{Axes, show_shape},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A file or folder in any format that denoise reads
    file: PathBuf,

    #[command(flatten)]
    reading: InputFlags,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let status = PartStatus::of(&args.file)?;
    let (header, format) = match status.as_ref().filter(|status| !status.missing.is_empty()) {
        Some(unfinished) => {
            let format = Format::from_suffix(shown(&args.file).as_ref()).unwrap_or(Format::Zarr);
            (unfinished.header.clone(), format.name().to_owned())
        }
        None => args.reading.open(&args.file).map(|reader| (reader.header().clone(), reader.format().to_owned()))?,
    };
    let axes = Axes::resolve(header.axes.as_ref(), &header.shape).ok();
    let axes_text = match (&axes, &header.axes) {
        (Some(axes), Some(_)) => axes.to_string(),
        (Some(axes), None) => format!("{axes} (assumed)"),
        (None, _) => "unknown; denoise needs --axes".into(),
    };
    let spacing_text = header.spacing.as_ref().map_or("unknown".into(), |spacing| {
        format!("{} {}", number::sides(spacing), header.unit.as_deref().unwrap_or_default())
    });
    let provenance = header.extras.provenance.as_ref();
    let read_as = header.dtype;
    let mut rows = vec![
        ("format", format.clone()),
        ("shape", format!("{} ({})", show_shape(&header.shape), Size::from(header.bytes()?))),
        ("axes", axes_text),
        (
            "type",
            header.extras.stored_dtype.map_or(read_as.to_string(), |stored| format!("{stored}, scaled to {read_as}")),
        ),
        ("spacing", spacing_text.trim_end().into()),
    ];
    if let Some(made) = provenance {
        let is_plain =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:=/+".contains(c));
        let words = made.arguments.iter().map(|word| if is_plain(word) { word.clone() } else { console::quoted(word) });
        rows.push(("made by", printable(&format!("stillvox {}, from {}", made.version, made.input))));
        rows.push(("with", printable(&Vec::from_iter(words).join(" "))));
    }

    // An entry for every axis, so that it lines up with the shape.
    let spacing = header.spacing.as_ref().zip(axes.as_ref()).map(|(spacing, axes)| {
        let mut sizes = spacing.iter();
        axes.spatial().map(|spatial| if spatial { sizes.next() } else { None }).collect::<Vec<_>>()
    });
    let json = json!({
        "format": format,
        "shape": header.shape,
        "axes": axes.map(|axes| axes.to_string()),
        "dtype": header.extras.stored_dtype.unwrap_or(read_as).to_string(),
        "scaled_dtype": header.extras.stored_dtype.map(|_| read_as.to_string()),
        "spacing": spacing,
        "unit": header.unit,
        "provenance": provenance.map(|made| {
            json!({"version": made.version, "input": made.input, "arguments": made.arguments})
        }),
    });
    let mut outcome = Outcome::new(table(&rows), json);
    if let Some(status) = &status {
        outcome.text += &describe_parts(status);
        outcome.json["parts"] = files::json::of_parts(status);
    }
    Ok(outcome)
}

/// Says how far the parts of a job array have come.
pub(super) fn describe_parts(status: &PartStatus) -> String {
    match status.rms_output_error_bound.map(number::rounded_up) {
        Some(bound) => format!("\nAll {} parts are done, within {bound} RMS of the exact solution.\n", status.count),
        None => format!("\nUnfinished: of {} parts, these are missing: {}\n", status.count, status.missing_ranges()),
    }
}
