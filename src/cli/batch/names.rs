//! The name of each input's output.

use std::{
    collections::HashMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use crate::{
    error::{Result, ensure, err},
    formats::{
        Format, Target,
        disk::resolved,
        location::{is_address, shown},
    },
};

/// An input's name, as what comes before its extension and that extension. `.ome` and `.gz` belong to the extension.
fn split_name(input: &Path) -> (OsString, String) {
    let whole = match input.file_name() {
        _ if is_address(input) => shown(input).into(),
        Some(_) => input.into(),
        None => resolved(input),
    };
    let (mut stem, mut extension) = (PathBuf::from(whole.file_name().unwrap_or_default()), String::new());
    // A folder of slices may have a dot anywhere in its name.
    if input.is_dir() && !Format::from_suffix(&stem).is_some_and(Format::is_store) {
        return (stem.into(), extension);
    }
    for allowed in [&["gz", "bz2"][..], &[], &["ome"]] {
        let last = stem.extension().and_then(|last| last.to_str()).map(str::to_owned);
        if let Some(last) = last.filter(|last| allowed.is_empty() || allowed.contains(&&*last.to_lowercase())) {
            extension = format!(".{last}{extension}");
            stem = stem.file_stem().unwrap_or_default().into();
        }
    }
    (stem.into(), extension)
}

/// The input's own extension if that can be written, or else that of the nearest format.
fn own_extension(extension: &str, format: Option<Format>) -> &str {
    let writes =
        |extension: &str| Target::for_name(format!("out{extension}").as_ref()).ok().map(|target| target.format);
    match (format, writes(extension)) {
        (Some(Format::Dicom), _) => ".nii.gz",
        (Some(Format::OmeZarr), Some(Format::OmeZarr)) | (Some(Format::Zarr), Some(Format::Zarr)) => extension,
        (Some(Format::OmeZarr), _) => ".ome.zarr",
        (Some(Format::Zarr), _) => ".zarr",
        (Some(Format::Nifti), Some(Format::Slices) | None) => ".nii.gz",
        (Some(Format::Mrc), Some(Format::Slices) | None) => ".mrc",
        (Some(Format::Hdf5), Some(Format::Slices) | None) => ".h5",
        (Some(Format::Slices | Format::PngSlices | Format::BmpSlices), _) => "/",
        (_, Some(Format::Slices) | None) => ".ome.tif",
        (_, Some(_)) => extension,
    }
}

/// `suffix` is an extension, or text to go before the input's own extension, or both, as in `_clean.tif`. `format`
/// opens the input, and is `None` if that fails.
pub(super) fn output_of(input: &Path, into: &Path, suffix: &str, format: impl FnOnce() -> Option<Format>) -> PathBuf {
    let (mut name, extension) = split_name(input);
    let names_format = |text: &str| Format::from_suffix(format!("out{text}").as_ref()).is_some();
    // `tif` and `nii.gz` are extensions that lack their dot.
    let is_bare_extension =
        suffix.split('.').next().is_some_and(|first| first == "ome" || names_format(&format!(".{first}")));
    if is_bare_extension {
        name.push(".");
    }
    name.push(suffix);
    if !(is_bare_extension || suffix.ends_with('/') || suffix.starts_with('.') || names_format(suffix)) {
        name.push(own_extension(&extension, format()));
    }
    match is_address(into) {
        true => format!("{}/{}", into.to_string_lossy().trim_end_matches('/'), name.display()).into(),
        false => into.join(name),
    }
}

/// Refuses a suffix that would lead out of the folder.
pub(super) fn check_suffix(suffix: &str) -> Result<()> {
    ensure!(
        !suffix.strip_suffix('/').unwrap_or(suffix).contains(std::path::is_separator),
        InvalidArgument,
        "the suffix `{suffix}` can have a / only at its end, where it asks for a folder of slices"
    );
    Ok(())
}

/// Refuses two inputs with one output, and an output that is another input.
pub(super) fn check_distinct(inputs: &[PathBuf], outputs: &[PathBuf]) -> Result<()> {
    // Many file systems ignore letter case.
    let key = |name: &Path| {
        let place = if is_address(name) { shown(name).into() } else { resolved(name) };
        place.to_string_lossy().trim_end_matches('/').to_lowercase()
    };
    let all_inputs: HashMap<String, &PathBuf> = inputs.iter().map(|input| (key(input), input)).collect();
    let mut taken = HashMap::new();
    // A detached header has its voxels beside it.
    let with_companions = |output: &PathBuf| {
        let companions = Target::for_name(output).map(|target| target.companions()).unwrap_or_default();
        Vec::from_iter(companions.into_iter().map(|name| output.with_file_name(name)).chain([output.clone()]))
    };
    let all_outputs = inputs
        .iter()
        .zip(outputs)
        .flat_map(|(input, output)| with_companions(output).into_iter().map(move |file| (input, file)));
    for (input, ref output) in all_outputs {
        let (own, wanted) = (shown(input), shown(output));
        if let Some(other) = all_inputs.get(&key(output)) {
            let other = shown(other);
            return Err(err!(
                InvalidArgument,
                [into, suffix],
                "the output of {own} would replace the input {other}; name it otherwise"
            ));
        }
        if let Some(other) = taken.insert(key(output), own.clone()) {
            return Err(err!(
                InvalidArgument,
                "{other} and {own} would both write {wanted}; run them into different folders"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_keeps_its_inputs_name_and_by_default_its_format() {
        for (input, format, suffix, expected) in [
            ("in/a.b.nii.gz", Some(Format::Nifti), "", "a.b.nii.gz"),
            ("a.ome.tif", Some(Format::Tiff), "_clean", "a_clean.ome.tif"),
            ("a.ome.tif", None, ".zarr", "a.zarr"),
            ("a.tif", None, "nii.gz", "a.nii.gz"),
            ("a.tif", None, "_w1.5.ome.zarr", "a_w1.5.ome.zarr"),
            ("a.tif", Some(Format::Tiff), "_w1.5", "a_w1.5.tif"),
            ("a.tif", None, "/", "a/"),
            ("a.dcm", Some(Format::Dicom), "", "a.nii.gz"),
            ("a.ims", Some(Format::Hdf5), "", "a.h5"),
            ("a.lsm", Some(Format::Tiff), "", "a.ome.tif"),
            ("https://me:secret@host/a.zarr/?token=secret", Some(Format::OmeZarr), "", "a.ome.zarr"),
        ] {
            let output = output_of(input.as_ref(), "s3://bucket/out/".as_ref(), suffix, || format);
            assert_eq!(output.to_str().unwrap(), format!("s3://bucket/out/{expected}"));
        }
    }
}
