//! What the measurements ask of Linux and of the emulated driver.
#![expect(unsafe_code, reason = "these are C interfaces")]

use std::{ptr, slice};

/// The CPU seconds that the process, and the calling thread, have used.
#[derive(Clone, Copy)]
pub struct CpuSeconds {
    pub process: f64,
    pub thread: f64,
}

impl CpuSeconds {
    pub fn of(work: impl FnOnce()) -> Self {
        let now = |clock| {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: it writes only `time`.
            unsafe { libc::clock_gettime(clock, &mut time) };
            time.tv_sec as f64 + 1e-9 * time.tv_nsec as f64
        };
        let (process, thread) = (now(libc::CLOCK_PROCESS_CPUTIME_ID), now(libc::CLOCK_THREAD_CPUTIME_ID));
        work();
        Self {
            process: now(libc::CLOCK_PROCESS_CPUTIME_ID) - process,
            thread: now(libc::CLOCK_THREAD_CPUTIME_ID) - thread,
        }
    }
}

/// What the modelled card has done since the last call.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct CardFigures {
    pub upload_seconds: f64,
    pub kernel_seconds: f64,
    pub download_seconds: f64,
    pub peak_pinned_bytes: f64,
}

impl CardFigures {
    pub fn take() -> Self {
        let mut figures = Self::default();
        // SAFETY: the emulated driver has this function, which writes four doubles.
        unsafe {
            let take =
                libc::dlsym(libc::dlopen(c"libcuda.so".as_ptr(), libc::RTLD_NOW), c"emulatorTakeFigures".as_ptr());
            assert!(!take.is_null(), "libcuda.so is not the emulated driver");
            std::mem::transmute::<*mut libc::c_void, extern "C" fn(*mut Self)>(take)(&mut figures);
        }
        figures
    }
}

/// An array that is larger than RAM and still costs as much to copy as a real one: the same `period`
/// floats, far more than any cache holds, are mapped again and again. It is never freed.
pub fn repeating_array(len: usize, period: usize) -> &'static mut [f32] {
    let (bytes, period_bytes) = (4 * len.next_multiple_of(period), 4 * period);
    // SAFETY: the mappings replace only the range that was reserved for them, and cover it.
    unsafe {
        let file = libc::memfd_create(c"volume".as_ptr(), 0);
        assert_eq!(libc::ftruncate(file, period_bytes as libc::off_t), 0);
        let start = libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        for offset in (0..bytes).step_by(period_bytes) {
            let (place, flags) = (start.byte_add(offset), libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE);
            assert_eq!(libc::mmap(place, period_bytes, libc::PROT_READ | libc::PROT_WRITE, flags, file, 0), place);
        }
        slice::from_raw_parts_mut(start.cast(), len)
    }
}
