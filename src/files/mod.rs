//! Volumes in files: TIFF, NIfTI, NRRD, MetaImage, MRC, HDF5, Zarr, DICOM, PNG, BMP, VGStudio, `.npy`, bare voxels,
//! and folders of slices. It needs the `files` feature.
//!
//! [`open`] gives a [`Source`](crate::Source), and [`create`] a [`Sink`](crate::Sink). Both go a region at a
//! time, so a file may be far larger than memory. A [`Job`] does all that `stillvox denoise` does: it takes the
//! axes and the spacing from the input, keeps a checkpoint, and can be one part of a job array.
//!
//! ```
//! use stillvox::files::{self, Header, Job};
//! use stillvox::{DType, Denoiser, Device, Source, ndarray::Array3};
//!
//! # let folder = tempfile::tempdir()?;
//! # let [scan, clean] = ["scan.tif", "clean.ome.zarr"].map(|name| folder.path().join(name));
//! let device = Device::open("auto")?;
//!
//! // A weight of zero copies, so this saves an array.
//! let noisy = Array3::from_shape_fn((16, 64, 64), |(z, y, x)| ((z + y + x) % 3 * 10) as u16);
//! let header = Header::new(noisy.shape(), DType::U16).with_spacing(&[2.0, 1.0, 1.0], Some("µm"))?;
//! let mut writer = files::create(&scan, &header)?;
//! Denoiser::builder().weight(0.0).build(&device)?.run(&mut noisy.view(), &mut writer)?;
//! writer.finish()?;
//!
//! let summary = Job::new(&scan, &clean).run(&Denoiser::builder().weight(5.0), &[device])?;
//! assert!(summary.report.rms_error_bound < 1.0);
//!
//! let reader = files::open(&clean)?;
//! assert_eq!(reader.shape(), [16, 64, 64]);
//! assert_eq!(reader.header().spacing(), Some(&[2.0, 1.0, 1.0][..]));
//! # Ok::<(), stillvox::Error>(())
//! ```

mod boxes;
mod checkpoint;
mod completed;
mod crop;
mod file_totals;
mod fingerprint;
mod identity;
mod job;
#[cfg(feature = "cli")]
pub(crate) mod json;
mod options;
mod output;
mod part;
mod parts;
mod progress;
mod publication;
mod reader;
mod receipt;
pub(crate) mod summary;
mod writer;

mod disk_space;
mod opened;
mod part_status;
pub(crate) mod picture;
mod plane;
mod prepared;
mod preview;
pub(crate) mod recipe;
mod record;
mod relayout;
mod run;
mod run_part;
mod run_whole;
mod scratch_copy;
#[cfg(feature = "cli")]
pub(crate) mod tune;
mod upload;
mod work_folder;

pub use job::Job;
pub use options::{Options, create, open};
pub use part_status::PartStatus;
pub use reader::Reader;
pub use summary::Summary;
pub use writer::Writer;
#[cfg(feature = "cli")]
pub(crate) use {crop::Crop, part::Part};

pub use crate::formats::Header;
