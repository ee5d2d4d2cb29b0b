//! Tests that need to reach behind a device. The rest are in `tests/suite`.

mod chunking;
mod faults;
mod kernels;
mod legs;
mod pipeline;
mod raw_pointers;
mod warm;
