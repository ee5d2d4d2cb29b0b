//! Total-variation denoising of volumes of any size, on any vendor's GPU or on the CPU.
//!
//! [`denoise`] takes an array and returns one:
//!
//! ```
//! let noisy = ndarray::Array3::from_shape_fn((16, 64, 64), |(z, y, x)| ((z + y + x) % 3) as f32);
//! let clean = stillvox::denoise(noisy.view(), 0.5)?;
//! assert!(clean.std(0.0) < noisy.std(0.0) / 2.0);
//! # Ok::<(), stillvox::Error>(())
//! ```
//!
//! A [`Denoiser`] has all the settings, among them other [`Model`]s and shot [`Noise`]. It streams from a [`Source`] to a [`Sink`] on a [`Device`]
//! within fixed memory budgets, and its [`Report`] bounds the distance to the exact solution.
//!
//! The `files` module reads and writes TIFF, Zarr, HDF5 and other formats, and denoises from file to file.
//! [`staging`] moves training batches to the same devices, through a bounded pool.
//!
//! The library logs through [`log`] and never prints. It has three features, all on by default: `files`, `cli`
//! (the `stillvox` command, which implies `files`) and `cuda`.
//!
//! Unoptimised, the CPU kernels are far too slow to use. So that your debug builds are not, add this to your
//! `Cargo.toml`:
//!
//! ```toml
//! [profile.dev.package.stillvox]
//! opt-level = 3
//! debug-assertions = false
//! ```
//!
//! # Stability
//!
//! What these pages show follows semantic versioning. Hidden items, the wording of messages, and
//! the last bits of a result may change in any release.
//!
//! Signatures name types of three other crates: [`ndarray`], [`half`] and, in [`interop`] alone,
//! wgpu. Each is re-exported, and moves to an incompatible version only when this crate does.

#![cfg_attr(
    target_family = "wasm",
    allow(dead_code, unused_imports, reason = "staging needs threads, so it is left out")
)]

#[cfg(all(target_family = "wasm", any(feature = "files", feature = "cuda")))]
compile_error!("a browser has no files and no CUDA; depend on stillvox with `default-features = false`");

// Each module imports only from those before it.
mod error;
mod number;
mod size;

pub mod memory;

mod kernel;

mod backend;
mod cache;

mod device;

mod transfer;

mod volume;

mod denoise;

#[cfg(not(target_family = "wasm"))]
pub mod staging;

pub mod interop;

#[cfg(feature = "files")]
mod formats;

// The tests' reference, which `stillvox selftest` also checks against.
#[cfg(feature = "cli")]
#[path = "../tests/support/reference.rs"]
mod reference;

#[cfg(feature = "files")]
pub mod files;

#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod __private;

pub use backend::{DeviceInfo, DeviceKind};
pub use denoise::{
    Denoiser, DenoiserBuilder, Method, Model, Noise, Norm, Plan, Progress, Report, StageSeconds, denoise,
};
pub use device::{Device, DeviceOptions};
pub use error::{Error, ErrorKind, Result};
pub use half;
pub use ndarray;
pub use size::Size;
pub use volume::{DType, DeviceArray, Element, Samples, Sink, Source};

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
#[cfg(doctest)]
#[doc = include_str!("../docs/staging.md")]
struct StagingPage;
#[cfg(all(doctest, feature = "files"))]
#[doc = include_str!("../docs/rust.md")]
struct RustPage;

#[cfg(test)]
extern crate self as stillvox;
#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;
