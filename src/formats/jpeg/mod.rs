//! The decoders of the JPEG family, which DICOM and TIFF share.

pub(super) mod form;
pub(super) mod lossless;
pub(super) mod whole;
