//! What the kernels ask of the processor itself: the size of its cache, a prefetch, and a rounding mode.
#![allow(unsafe_code, reason = "the floating-point control register has no safe interface")]

use std::sync::LazyLock;

/// How many bytes a thread can go over again and again at nearly full speed. More than the
/// deepest boxes need would gain nothing.
pub(super) static WORKING_SET_BYTES: LazyLock<usize> =
    LazyLock::new(|| working_set_bytes().unwrap_or(1 << 20).clamp(192 << 10, DEEP_FROM_BYTES));

#[cfg(target_arch = "x86_64")]
fn working_set_bytes() -> Option<usize> {
    let caches = std::arch::x86_64::__cpuid(0x8000_0006);
    let l2_bytes = Some((caches.ecx as usize >> 16) << 10).filter(|&bytes| bytes > 0)?;
    // Only AMD reports an L3 here. Its L3 is nearly as fast as its small L2, and Intel's is not.
    Some(if caches.edx >> 18 > 0 { 4 * l2_bytes } else { l2_bytes / 4 * 3 })
}

#[cfg(not(target_arch = "x86_64"))]
fn working_set_bytes() -> Option<usize> {
    let size = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").ok()?;
    Some(size.trim().strip_suffix('K')?.parse::<usize>().ok()? * 768)
}

/// Asks for a cache line that will be needed soon. The address need not be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
}

/// Runs `work` with results below 1e-38 rounded to zero, as GPUs do.
///
/// The fringe of a change that spreads through a blank region is that small, and some processors
/// take a hundred cycles over each such number. Arm's take none, and are left as they are.
#[inline(always)]
pub(super) fn flushing_denormals<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    let _mode = Flushing::start();
    work()
}

/// Holds the control register as it was.
#[cfg(target_arch = "x86_64")]
struct Flushing(u32);

#[cfg(target_arch = "x86_64")]
impl Flushing {
    fn start() -> Self {
        let mut control = 0_u32;
        // SAFETY: it stores four bytes to `control`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut control, options(nostack)) };
        Self::set(control | 0x8000);
        Self(control)
    }

    fn set(control: u32) {
        // SAFETY: only the flush bit changes, and with it only results that would be denormal. The
        // compiler takes it as clear when it folds constants, and the kernels have no denormal ones.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const control, options(nostack)) };
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for Flushing {
    fn drop(&mut self) {
        Self::set(self.0);
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::hint::black_box;

    #[test]
    fn denormals_are_flushed_only_for_a_while() {
        let tiny = || black_box(black_box(1e-20_f32) * black_box(1e-20_f32)).to_bits();
        assert!(super::flushing_denormals(tiny) == 0 && tiny() > 0);
    }
}

/// A box of twice the levels makes half the trips to memory. In a smaller cache it would be left with too few rows.
pub(super) const DEEP_FROM_BYTES: usize = 4 << 20;
