//! What Python lacks for memory that processes share.
#![expect(unsafe_code, reason = "an atomic word is made from a buffer's address")]

use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::{buffer::PyBuffer, exceptions::PyIndexError, prelude::*};

/// The descriptor of a new file that lies in RAM and has no name. Conda's builds of Python have no `os.memfd_create`.
#[cfg(target_os = "linux")]
#[pyfunction]
pub fn memory_file() -> std::io::Result<i32> {
    use std::os::fd::IntoRawFd;

    Ok(rustix::fs::memfd_create("stillvox", rustix::fs::MemfdFlags::CLOEXEC)?.into_raw_fd())
}

/// Sets a word of 64 bits to `new` if it is `old`, in one step for all processes that share it. Returns what it was.
#[pyfunction]
pub fn compare_exchange(words: PyBuffer<u8>, index: usize, old: u64, new: u64) -> PyResult<u64> {
    let start = words.buf_ptr().cast::<u64>();
    if index >= words.len_bytes() / 8 || !start.is_aligned() || words.readonly() || !words.is_c_contiguous() {
        return Err(PyIndexError::new_err("there is no such word to write to"));
    }
    // SAFETY: the word lies aligned within the buffer, and the package reaches it through this function alone.
    let word = unsafe { AtomicU64::from_ptr(start.add(index)) };
    Ok(word.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire).unwrap_or_else(|found| found))
}
