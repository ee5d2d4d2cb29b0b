//! Moves dense, ragged and sparse batches to a device through a bounded pool.
//!
//! A [`Schema`] names the fields. A [`Loader`] makes batches from a [`Dataset`] on worker threads,
//! and a [`Stager`] takes batches that you have made. The same code runs with or without a GPU.
//!
//! ```
//! use stillvox::staging::{Dataset, DatasetError, Field, Loader, Sample, Schema};
//! use stillvox::{DType, Device, ndarray::Array2};
//!
//! struct Clouds;
//!
//! impl Dataset for Clouds {
//!     fn len(&self) -> usize {
//!         100
//!     }
//!
//!     fn get(&self, index: usize) -> Result<Sample, DatasetError> {
//!         Ok(Sample::new().array("points", Array2::<f32>::ones((index, 3))))
//!     }
//! }
//!
//! let device = Device::open("auto")?;
//! let schema = Schema::new().field("points", Field::ragged(DType::F32, &[3]));
//! let loader = Loader::builder(Clouds, schema).batch_size(16).shuffle(7).build(&device)?;
//! for batch in loader.epoch(0) {
//!     let batch = batch?;
//!     assert_eq!(batch.array("points")?.shape(), [batch.indices().iter().sum(), 3]);
//! }
//! # Ok::<(), stillvox::Error>(())
//! ```

mod batch;
mod batches;
mod cache;
mod check;
mod collate;
mod layout;
mod lease;
mod loader;
mod order;
mod pools;
#[cfg(all(feature = "cli", feature = "cuda"))]
pub(crate) mod relay;
mod sample;
mod schema;
mod stager;
mod statistics;
mod stream;
#[cfg(test)]
mod tests;
mod uploader;

pub use batch::Batch;
#[cfg(feature = "cli")]
pub(crate) use batch::Contents;
pub use batches::Batches;
pub use loader::{Dataset, DatasetError, Loader, LoaderBuilder};
#[cfg(feature = "cli")]
pub(crate) use pools::let_batches_move;
pub use pools::set_budgets;

pub use sample::{Arrays, Sample};
pub use schema::{Field, Schema};
pub use stager::{Producer, Stager};
pub use statistics::Statistics;
