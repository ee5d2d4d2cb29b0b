//! `stillvox._native`. The public classes, the defaults and all that concerns NumPy are in the Python
//! package, and `_native.pyi` has the signatures.
//!
//! Whatever may wait lets go of the GIL first, and no thread takes the GIL while it holds a lock
//! that the library shares between calls.

mod arrays;
mod batches;
mod card;
mod denoise;
mod device;
mod dlpack;
mod files;
mod process;
mod report;
mod runtime;
mod samples;
mod schema;
mod shared;
mod staging;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        batches::Batches,
        card::{Mark, Relay, card_stream},
        denoise::{Denoiser, problem_settings},
        device::{Devices, host_budget, items_that_fit, list_devices},
        dlpack::{Array, describe_capsule},
        files::{File, denoise_file},
        runtime::run_command,
        shared::compare_exchange,
        staging::{Loader, Producer, Stager, channel, set_budgets},
    };

    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use crate::shared::memory_file;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
