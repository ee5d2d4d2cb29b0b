//! The formats, and what a file's name says of its format.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Npy,
    Tiff,
    /// A folder with a TIFF for each slice.
    Slices,
    Png,
    PngSlices,
    Bmp,
    BmpSlices,
    Nrrd,
    MetaImage,
    Mrc,
    Nifti,
    Dicom,
    /// VGStudio's header, with its voxels beside it.
    Vgi,
    Raw,
    Hdf5,
    Nexus,
    Zarr,
    OmeZarr,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Tiff => "tiff",
            Self::Slices => "tiff-slices",
            Self::Png => "png",
            Self::PngSlices => "png-slices",
            Self::Bmp => "bmp",
            Self::BmpSlices => "bmp-slices",
            Self::Nrrd => "nrrd",
            Self::MetaImage => "metaimage",
            Self::Mrc => "mrc",
            Self::Nifti => "nifti",
            Self::Dicom => "dicom",
            Self::Vgi => "vgi",
            Self::Raw => "raw",
            Self::Hdf5 => "hdf5",
            Self::Nexus => "nexus",
            Self::Zarr => "zarr",
            Self::OmeZarr => "ome-zarr",
        }
    }

    pub fn is_store(self) -> bool {
        matches!(self, Self::Zarr | Self::OmeZarr)
    }

    pub fn from_suffix(path: &Path) -> Option<Self> {
        match suffix(path).as_str() {
            "npy" => Some(Self::Npy),
            "tif" | "tiff" | "btf" | "tf8" | "tf2" => Some(Self::Tiff),
            "png" => Some(Self::Png),
            "nrrd" | "nhdr" => Some(Self::Nrrd),
            "mha" | "mhd" => Some(Self::MetaImage),
            "mrc" | "mrcs" | "map" | "ccp4" | "rec" | "st" | "ali" => Some(Self::Mrc),
            "nii" | "hdr" | "img" => Some(Self::Nifti),
            "dcm" | "dicom" | "ima" => Some(Self::Dicom),
            "raw" => Some(Self::Raw),
            "h5" | "hdf5" | "hdf" | "he5" => Some(Self::Hdf5),
            "nxs" | "nx" | "nx5" => Some(Self::Nexus),
            "zarr" if suffix(stem(path).as_ref()) == "ome" => Some(Self::OmeZarr),
            "zarr" => Some(Self::Zarr),
            _ => None,
        }
    }
}

/// Whether its name says that the whole file is compressed.
pub(super) fn is_packed(path: &Path) -> bool {
    path.extension().is_some_and(|last| last.eq_ignore_ascii_case("gz") || last.eq_ignore_ascii_case("bz2"))
}

/// A file's name, less any `.gz`.
fn unpacked(path: &Path) -> &Path {
    Path::new(if is_packed(path) { path.file_stem() } else { path.file_name() }.unwrap_or_default())
}

/// In lower case: `nii` for `scan.NII.gz`.
pub(super) fn suffix(path: &Path) -> String {
    unpacked(path).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(super) fn stem(path: &Path) -> String {
    unpacked(path).file_stem().unwrap_or_default().to_string_lossy().into()
}

/// The last part of an output's name. A folder of slices may be named without one, as `..` is.
pub(super) fn output_file_name(name: &Path) -> PathBuf {
    name.file_name().map_or("slices".into(), PathBuf::from)
}
