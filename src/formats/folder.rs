//! Which of the files in a folder are its slices.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use super::{
    Format, dicom, disk, foreign,
    format::suffix,
    input::choose,
    names::{self, MOST_STRAYS},
};
use crate::error::{Error, Result, err};

/// An exported study has its files this far down: patient, study, series and the like.
const MAX_DICOM_DEPTH: usize = 6;
/// After this many files that are not DICOM, no more subfolders are searched.
const MAX_OTHER_FILES: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Tiff,
    Png,
    Bmp,
    Dicom,
}

impl Kind {
    fn of_picture(path: &Path) -> Option<Self> {
        match Format::from_suffix(path) {
            Some(Format::Tiff) => Some(Self::Tiff),
            Some(Format::Png) => Some(Self::Png),
            _ => (suffix(path) == "bmp").then_some(Self::Bmp),
        }
    }

    /// A dataset that ends in this is of this kind, whatever the files' own suffixes.
    fn ending(self) -> &'static str {
        match self {
            Self::Tiff => ".tif",
            Self::Png => ".png",
            Self::Bmp => ".bmp",
            Self::Dicom => ".dcm",
        }
    }
}

/// The files of one kind, of which there is at least one.
struct Group {
    kind: Kind,
    files: Vec<PathBuf>,
}

impl Group {
    fn dataset(&self) -> String {
        format!("*{}", self.kind.ending())
    }

    fn describe(&self) -> String {
        describe(&self.files, if self.kind == Kind::Dicom { "DICOM" } else { self.kind.ending() })
    }

    /// Whether its pictures look like previews or logos beside those files.
    fn is_stray_beside(&self, other: &Self) -> bool {
        let longest = |group: &Self| names::largest_series(&group.files).1;
        self.kind != Kind::Dicom
            && match longest(self) {
                1 => other.kind == Kind::Dicom || longest(other) > 1,
                count => count <= MOST_STRAYS && 2 * count <= other.files.len(),
            }
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn is_volume(path: &Path) -> bool {
    Format::from_suffix(path).is_some() || suffix(path) == "vgi"
}

fn describe(files: &[PathBuf], kind: &str) -> String {
    match files {
        [only] => file_name(only),
        _ => format!("{} {kind} files, such as {}", files.len(), file_name(&files[0])),
    }
}

/// The kind of the slices, their files, and what is left of `dataset` to choose among those.
pub(super) fn find_slices(folder: &Path, dataset: Option<&str>) -> Result<(Kind, Vec<PathBuf>, Option<String>)> {
    let entries = visible(folder)?;
    let mut groups = find_groups(folder, &entries)?;
    let unread = Vec::from_iter(entries.iter().filter(|path| foreign::is_picture(path)).cloned());
    if groups.is_empty() {
        return Err(no_slices(&entries, &unread));
    }
    let by_ending = |(index, group): (usize, &Group)| {
        let rest = dataset?.trim().to_lowercase().strip_suffix(group.kind.ending())?.to_owned();
        Some((index, Some(rest).filter(|rest| rest != "*")))
    };
    let (index, rest) = match groups.iter().enumerate().find_map(by_ending) {
        Some(chosen) => chosen,
        None => (likeliest(folder, &groups, dataset)?, dataset.map(String::from)),
    };
    let Group { kind, files } = groups.remove(index);
    if dataset.is_none() {
        for other in &groups {
            log::warn!(dataset = other.dataset().as_str(); "passing over {}, which can be chosen instead", other.describe());
        }
        if let Some(first) = unread.first() {
            let pictures = describe(&unread, &format!(".{}", suffix(first)));
            log::warn!("passing over {pictures}; slices in that format must be converted to PNG or TIFF first");
        }
        let is_rival = |path: &&PathBuf| path.is_dir() || (is_volume(path) && Kind::of_picture(path).is_none());
        if let ([only], Some(rival)) = (&files[..], entries.iter().find(is_rival).filter(|_| kind != Kind::Dicom)) {
            log::warn!(
                "only {} is read; if the volume is elsewhere, as in {}, name that",
                file_name(only),
                file_name(rival)
            );
        }
    }
    Ok((kind, files, rest))
}

/// The largest first.
fn find_groups(folder: &Path, entries: &[PathBuf]) -> Result<Vec<Group>> {
    let pictures = |kind| {
        let files = entries.iter().filter(|path| Kind::of_picture(path) == Some(kind) && !path.is_dir());
        Group { kind, files: files.cloned().collect() }
    };
    let mut groups = Vec::from([Kind::Tiff, Kind::Png, Kind::Bmp].map(pictures));
    let has_pictures = groups.iter().any(|group| !group.files.is_empty());
    if let Some(refusal) = foreign::folder_refusal(folder).filter(|_| !has_pictures) {
        return Err(refusal);
    }
    // A subfolder that cannot be read does not stand in the way of the pictures beside it.
    let files = dicom_files(entries, MAX_DICOM_DEPTH, &mut 0)
        .or_else(|error| if has_pictures { dicom_files(entries, 0, &mut 0) } else { Err(error) })?;
    groups.push(Group { kind: Kind::Dicom, files });
    groups.retain(|group| !group.files.is_empty());
    groups.sort_by_key(|group| std::cmp::Reverse(group.files.len()));
    Ok(groups)
}

/// The index of the group that has the slices, or an error that lists the groups.
fn likeliest(folder: &Path, groups: &[Group], dataset: Option<&str>) -> Result<usize> {
    let mut left = Vec::from_iter(groups.iter().enumerate());
    // Each rule narrows the choice, unless it would leave nothing.
    let mut keep = |rule: &dyn Fn(&Group) -> bool| {
        if left.len() > 1 && left.iter().any(|entry| rule(entry.1)) {
            left.retain(|entry| rule(entry.1));
        }
    };
    if let Some(pattern) = dataset {
        keep(&|group| group.kind != Kind::Dicom && names::has_series(&group.files, pattern));
    }
    let is_below = |group: &Group| group.files.iter().all(|path| path.parent() != Some(folder));
    keep(&|group| !groups.iter().any(|other| other.kind != group.kind && group.is_stray_beside(other)));
    // A stack in the folder itself comes before a study in its subfolders, unless the folder is that study's disc.
    let is_disc = folder.join("DICOMDIR").is_file();
    keep(&|group| is_below(group) == is_disc);
    // Bitmaps that are no more than the other files are their previews.
    let is_outnumbered = |group: &Group| {
        groups
            .iter()
            .any(|other| other.kind != group.kind && !is_below(other) && other.files.len() >= group.files.len())
    };
    keep(&|group| group.kind != Kind::Bmp || !is_outnumbered(group));
    match left[..] {
        [(index, _)] => Ok(index),
        // SkyScan's bitmaps are slices, and the TIFF files beside them are projections. Either may be wanted.
        [(index, first), (_, second), ..] if first.kind != Kind::Bmp && 2 * second.files.len() <= first.files.len() => {
            Ok(index)
        }
        _ => {
            let choices = left.iter().map(|&(index, group)| (group.dataset(), group.describe(), index));
            choose("kinds of slices", choices.collect(), None)
        }
    }
}

/// Says what the folder holds instead.
fn no_slices(entries: &[PathBuf], unread: &[PathBuf]) -> Error {
    let error = err!(InvalidData, "the folder holds no .tif, .png, .bmp or DICOM slices");
    let foreign =
        unread.iter().chain(entries).find_map(|path| Some(foreign::refusal(path, &[])?.about(file_name(path))));
    match (entries.iter().find(|path| is_volume(path)), foreign, entries.iter().find(|path| path.is_dir())) {
        (Some(volume), ..) => error.then(format!("; name one of its files, such as {}", file_name(volume))),
        (_, Some(refusal), _) => error.then(format!(", but has {refusal}")),
        (.., Some(inner)) => error.then(format!("; name one of its subfolders, such as {}", file_name(inner))),
        _ => error,
    }
}

fn visible(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = disk::entries(folder).map_err(|cause| Error::file("read", folder, cause))?;
    paths.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    Ok(paths)
}

/// They often have no suffix. `others` counts the files that were looked at in vain.
fn dicom_files(entries: &[PathBuf], depth: usize, others: &mut usize) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries {
        let (format, mut start) = (Format::from_suffix(path), Vec::new());
        let is_index = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("DICOMDIR"));
        if path.is_file() && format.is_none() && !is_index {
            let read = File::open(path).and_then(|file| file.take(132).read_to_end(&mut start));
            read.map_err(|cause| Error::file("read", path, cause))?;
        }
        if path.is_file() && (format == Some(Format::Dicom) || dicom::is_start(&start)) {
            files.push(path.clone());
        } else if depth > 0 && path.is_dir() && !path.is_symlink() && *others < MAX_OTHER_FILES {
            files.extend(dicom_files(&visible(path).unwrap_or_default(), depth - 1, others)?);
        } else {
            *others += 1;
        }
    }
    Ok(files)
}
