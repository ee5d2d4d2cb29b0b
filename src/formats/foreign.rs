//! Formats that are not read, so that a refusal can name them and say how to convert them.

use std::{fs::File, io::Read, path::Path};

use super::{
    flat::find_beside,
    format::{stem, suffix},
};
use crate::error::{Error, err};

const BIO_FORMATS: &str = "convert it to OME-TIFF, as with Bio-Formats' `bfconvert` or Fiji";
const NIBABEL: &str = "convert it to NIfTI, as with nibabel's `nib-convert`";
const PAR_REC: &str = "convert it to NIfTI, as with `dcm2niix` or nibabel's `parrec2nii`";
const ITK: &str = "convert it to NRRD, as with 3D Slicer or ITK";
const PICTURE: &str = "convert it to PNG or TIFF, as with Fiji or ImageMagick";
const UNPACK: &str = "unpack it first";

struct Foreign {
    /// Follows "it is".
    name: &'static str,
    /// Each with the byte that it starts at.
    signatures: &'static [(usize, &'static [u8])],
    /// With spaces between them.
    suffixes: &'static str,
    advice: &'static str,
}

const fn known(
    name: &'static str,
    signatures: &'static [(usize, &'static [u8])],
    suffixes: &'static str,
    advice: &'static str,
) -> Foreign {
    Foreign { name, signatures, suffixes, advice }
}

const ZIP: (usize, &[u8]) = (0, b"PK\x03\x04");
/// Microsoft's container, which several makers use.
const COMPOUND: (usize, &[u8]) = (0, b"\xd0\xcf\x11\xe0");

const ZIPPED_ZARR: Foreign = known("a zipped Zarr store", &[], "", "unzip it, and name the folder");
const PHILIPS: Foreign = known("half of a Philips PAR/REC pair", &[(0, b"# === DATA DESCRIPTION")], "par", PAR_REC);
const N5: Foreign = known("an N5 store", &[], "n5", "convert it to OME-Zarr or HDF5, as with Fiji's N5 plugins");

/// Where several have one signature, the suffix decides, and failing that the first.
const FORMATS: &[Foreign] = &[
    known("a Zeiss CZI file", &[(0, b"ZISRAWFILE")], "czi", BIO_FORMATS),
    known("a Leica LIF file", &[(0, b"\x70\0\0\0")], "lif lof xlef", BIO_FORMATS),
    known("a Nikon ND2 file", &[(0, b"\xda\xce\xbe\x0a")], "nd2", BIO_FORMATS),
    known("a compound file, such as Zeiss's TXM or Olympus's OIB", &[COMPOUND], "", BIO_FORMATS),
    known(
        "a Zeiss Xradia TXM or TXRM file",
        &[COMPOUND],
        "txm txrm xrm",
        "export it as TIFF slices from the scanner's software, or convert it to OME-TIFF",
    ),
    known("a Zeiss ZVI file", &[COMPOUND], "zvi", BIO_FORMATS),
    known("an Olympus OIB, OIF or OIR file", &[COMPOUND, (0, b"OLYMPUSRAWFORMAT")], "oib oif oir", BIO_FORMATS),
    known("a DeltaVision file", &[(96, b"\xa0\xc0")], "dv r3d", BIO_FORMATS),
    known("an ICS file", &[(2, b"ics_version")], "ics ids", BIO_FORMATS),
    known("a SlideBook file", &[], "sld sldy", BIO_FORMATS),
    known("a Hamamatsu DCIMG file", &[(0, b"DCIMG")], "dcimg", BIO_FORMATS),
    known("a Gatan DM3 or DM4 file", &[], "dm3 dm4", BIO_FORMATS),
    known("a FEI TIA (SER) file", &[(0, b"II\x97\x01")], "ser emi", "convert it to TIFF or HDF5, as with HyperSpy"),
    known("an Amira or Avizo file", &[(0, b"# AmiraMesh"), (0, b"# Avizo")], "am", BIO_FORMATS),
    known("a FITS file", &[(0, b"SIMPLE  =")], "fits fts", BIO_FORMATS),
    known(
        "a Scanco ISQ or AIM file",
        &[(0, b"CTDATA-HEADER"), (0, b"AIMDATA_V")],
        "isq aim",
        "convert it to NRRD, as with ITK's Scanco module",
    ),
    known(
        "a MATLAB file from before version 7.3",
        &[(0, b"MATLAB 5.0")],
        "mat",
        "save it again with `-v7.3`, which is HDF5, or convert it to .npy with `scipy.io.loadmat`",
    ),
    PHILIPS,
    known("a FreeSurfer MGH file", &[], "mgh mgz", NIBABEL),
    known("an AFNI BRIK or HEAD file", &[], "brik head", NIBABEL),
    known(
        "a MINC 1 or classic NetCDF file",
        &[(0, b"CDF\x01"), (0, b"CDF\x02")],
        "mnc nc",
        "convert it to NIfTI with `mnc2nii`, or to HDF5 with `nccopy -k nc4`",
    ),
    known("an ECAT file", &[(0, b"MATRIX7")], "", "convert it to NIfTI, as with `dcm2niix`"),
    known("an Interfile header", &[(0, b"!INTERFILE")], "h33 hv", "convert it to NIfTI, as with `medcon`"),
    known("an ENVI header", &[(0, b"ENVI")], "", "convert it to TIFF, as with `gdal_translate`"),
    known("a VTK file", &[(0, b"# vtk DataFile")], "vtk vti", ITK),
    known("a GIPL file", &[], "gipl", ITK),
    known("a JPEG picture", &[(0, b"\xff\xd8\xff")], "jpg jpeg", PICTURE),
    known("a JPEG 2000 picture", &[(4, b"jP  "), (0, b"\xff\x4f\xff\x51")], "jp2 j2k", PICTURE),
    known("a GIF picture", &[(0, b"GIF8")], "gif", PICTURE),
    known("a WebP picture", &[(8, b"WEBP")], "webp", PICTURE),
    known("a Netpbm picture", &[], "pgm ppm pnm", PICTURE),
    known("a video", &[(4, b"ftyp"), (8, b"AVI ")], "mp4 mov avi mkv", "convert it to PNG slices, as with `ffmpeg`"),
    known("a zip archive", &[ZIP], "zip", "unzip it first"),
    known("a NumPy .npz archive", &[ZIP], "npz", "unzip it, and name one of its .npy files"),
    known("a tar archive", &[(257, b"ustar")], "tar tgz", UNPACK),
    known("a 7z or RAR archive", &[(0, b"7z\xbc\xaf"), (0, b"Rar!")], "7z rar", UNPACK),
    known("an xz or Zstandard file", &[(0, b"\xfd7zXZ"), (0, b"\x28\xb5\x2f\xfd")], "xz zst", UNPACK),
];

impl Foreign {
    fn has_suffix(&self, path: &Path) -> bool {
        let suffix = suffix(path);
        self.suffixes.split_whitespace().any(|one| one == suffix)
    }

    fn has_signature(&self, start: &[u8]) -> bool {
        self.signatures.iter().any(|&(at, bytes)| start.get(at..).is_some_and(|rest| rest.starts_with(bytes)))
    }

    fn refusal(&self) -> Error {
        err!(InvalidData, "it is {}, which stillvox does not read; {}", self.name, self.advice)
    }
}

fn contains(bytes: &[u8], word: &str) -> bool {
    bytes.windows(word.len()).any(|window| window == word.as_bytes())
}

/// The error for a file that no reader took, if its first bytes or its name say what it is.
pub(super) fn refusal(path: &Path, start: &[u8]) -> Option<Error> {
    let names_zarr = |bytes| [".zarr", ".zgroup", ".zattrs", "zarr.json"].iter().any(|word| contains(bytes, word));
    if start.starts_with(ZIP.1) && (names_zarr(start) || names_zarr(path.file_name()?.as_encoded_bytes())) {
        return Some(ZIPPED_ZARR.refusal());
    }
    if path.ends_with("attributes.json") {
        return folder_refusal(path.parent()?);
    }
    let signed = FORMATS.iter().filter(|format| format.has_signature(start));
    let named = || FORMATS.iter().find(|format| format.has_suffix(path));
    // Bare voxels can start with any signature.
    let is_bare = matches!(suffix(path).as_str(), "raw" | "vol" | "bin");
    let found = signed.clone().find(|format| format.has_suffix(path)).or_else(named).or(signed.clone().next());
    found.filter(|_| !is_bare).map(Foreign::refusal)
}

/// The error for a file that only its suffix made out to be MRC, and that could not be read as that.
pub(super) fn instead_of_mrc(path: &Path, start: &[u8], error: Error) -> Error {
    match suffix(path).as_str() {
        "rec" if find_beside(path, &format!("{}.par", stem(path))).is_ok() => PHILIPS.refusal(),
        "rec" => error.then(format!("; if it is not MRC but Philips PAR/REC or XML/REC, {PAR_REC}")),
        _ => refusal(path, start).unwrap_or(error),
    }
}

/// The error for a folder that is a store in a format that is not read.
pub(super) fn folder_refusal(folder: &Path) -> Option<Error> {
    let mut attributes = Vec::new();
    let _ = File::open(folder.join("attributes.json")).and_then(|file| file.take(1 << 16).read_to_end(&mut attributes));
    let has_key = ["\"n5\"", "\"blockSize\""].iter().any(|key| contains(&attributes, key));
    let is_within = folder.ancestors().any(|folder| N5.has_suffix(folder));
    (has_key || (is_within && (N5.has_suffix(folder) || !attributes.is_empty()))).then(|| N5.refusal())
}

/// Whether its name is that of a picture that is not read, as a slice or a preview may be.
pub(super) fn is_picture(path: &Path) -> bool {
    FORMATS.iter().any(|format| format.advice == PICTURE && format.has_suffix(path))
}
