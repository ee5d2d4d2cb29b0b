//! Writing to memory that must not be read.
#![allow(unsafe_code, reason = "stores that bypass the cache have no safe interface")]

use std::ops::Range;

use bytemuck::Pod;
use wgpu::WriteOnly;

/// Write-only access to an upload buffer, which may be uncached memory that is ruinous to read.
pub(crate) struct ByteWriter<'a> {
    bytes: WriteOnly<'a, [u8]>,
    bypasses_cache: bool,
}

impl<'a> From<WriteOnly<'a, [u8]>> for ByteWriter<'a> {
    fn from(bytes: WriteOnly<'a, [u8]>) -> Self {
        Self { bytes, bypasses_cache: false }
    }
}

impl<'a> From<&'a mut [u8]> for ByteWriter<'a> {
    fn from(bytes: &'a mut [u8]) -> Self {
        WriteOnly::from_mut(bytes).into()
    }
}

impl<'a> ByteWriter<'a> {
    pub fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes.slice(offset..offset + bytes.len()).copy_from_slice(bytes);
    }

    pub fn part(&mut self, range: Range<usize>) -> ByteWriter<'_> {
        ByteWriter { bytes: self.bytes.slice(range), bypasses_cache: self.bypasses_cache }
    }

    /// The first `count` bytes, and the rest.
    pub fn split_at(self, count: usize) -> (Self, Self) {
        let Self { bytes, bypasses_cache } = self;
        let (first, rest) = bytes.split_at(count);
        (Self { bytes: first, bypasses_cache }, Self { bytes: rest, bypasses_cache })
    }

    /// An ordinary store first reads its cache line from memory. For data that is too large to stay
    /// in the cache, leaving that out makes [`copy`](Self::copy) and [`convert`](Self::convert) half
    /// as fast again. It is done on x86-64 only: Arm processors notice such writes by themselves.
    pub fn bypassing_cache(self, bypasses: bool) -> Self {
        Self { bypasses_cache: bypasses && cfg!(target_arch = "x86_64"), ..self }
    }

    pub fn copy(mut self, from: &[u8]) {
        if self.bypasses_cache { self.convert(from, |line: &[u8; 64]| *line) } else { self.put(0, from) }
    }

    /// Writes what `convert` makes of the samples, `N` at a time, which must be a multiple of 16
    /// bytes. It may be given a sample again to fill up a group.
    #[inline(always)]
    pub fn convert<A: Pod, B: Pod, const N: usize>(self, from: &[A], convert: impl FnMut(&[A; N]) -> [B; N]) {
        self.convert_padded(from, from.first().copied().unwrap_or(A::zeroed()), convert);
    }

    /// As [`convert`](Self::convert), but groups are filled up with `padding`.
    #[inline(always)]
    pub fn convert_padded<A: Pod, B: Pod, const N: usize>(
        mut self,
        from: &[A],
        padding: A,
        mut convert: impl FnMut(&[A; N]) -> [B; N],
    ) {
        let size = size_of::<B>();
        let to_aligned = self.bytes.as_raw_element_ptr().addr().get().wrapping_neg() % 16;
        let bypasses_cache = self.bypasses_cache && to_aligned.is_multiple_of(size);
        let (head, rest) = from.split_at((to_aligned / size).min(from.len()));
        let (groups, tail) = rest.as_chunks::<N>();
        for (at, samples) in [(0, head), (from.len() - tail.len(), tail)] {
            if samples.is_empty() {
                continue;
            }
            let mut group = [padding; N];
            group[..samples.len()].copy_from_slice(samples);
            self.put(at * size, bytemuck::cast_slice(&convert(&group)[..samples.len()]));
        }
        let mut body = self.bytes.slice(head.len() * size..(from.len() - tail.len()) * size);
        let start = body.as_raw_element_ptr().as_ptr().cast::<[B; N]>();
        for (index, group) in groups.iter().enumerate() {
            // SAFETY: `body` has room for every group, and is aligned to 16 bytes if the cache is bypassed.
            unsafe { store(start.add(index), convert(group), group, bypasses_cache) };
        }
        #[cfg(target_arch = "x86_64")]
        if bypasses_cache {
            // SAFETY: every x86-64 processor has SSE. The fence puts those stores before all later ones.
            unsafe { std::arch::x86_64::_mm_sfence() };
        }
    }
}

/// Stores a value that was made from `source`.
///
/// # Safety
///
/// `to` must be valid for the write. To bypass the cache it must be aligned to 16 bytes, and a store
/// fence must come before any other access to it.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
unsafe fn store<T: Copy, S>(to: *mut T, value: T, source: &S, bypasses_cache: bool) {
    const { assert!(size_of::<T>().is_multiple_of(16)) };
    #[cfg(target_arch = "x86_64")]
    if bypasses_cache {
        use std::arch::x86_64::{__m128i, _MM_HINT_T0, _mm_prefetch, _mm_stream_si128};
        let (to, from) = (to.cast::<__m128i>(), (&raw const value).cast::<__m128i>());
        // SAFETY: both hold this many vectors, the caller answers for `to`, and a prefetch never faults.
        unsafe {
            let ahead = (2 * size_of::<S>()).max(1024);
            for line in (0..size_of::<S>()).step_by(64) {
                _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(source).cast::<i8>().wrapping_add(ahead + line));
            }
            for index in 0..size_of::<T>() / 16 {
                _mm_stream_si128(to.add(index), from.add(index).read_unaligned());
            }
        }
        return;
    }
    // SAFETY: the caller answers for `to`.
    unsafe { to.write_unaligned(value) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_alignment_is_converted_and_nothing_else_is_touched() {
        let samples: Vec<u16> = (1..=150).collect();
        for (offset, count, bypasses) in
            (0..20).flat_map(|offset| (0..150).flat_map(move |count| [(offset, count, false), (offset, count, true)]))
        {
            let (mut ours, mut expected) = (vec![0xee_u8; 700], vec![0xee_u8; 700]);
            let wide: Vec<u32> = samples[..count].iter().map(|&sample| sample.into()).collect();
            expected[offset..][..4 * count].copy_from_slice(bytemuck::cast_slice(&wide));
            ByteWriter::from(&mut ours[offset..])
                .bypassing_cache(bypasses)
                .convert(&samples[..count], |group: &[u16; 16]| group.map(u32::from));
            assert_eq!(ours, expected);

            ours.fill(0xee);
            ByteWriter::from(&mut ours[offset..]).bypassing_cache(bypasses).copy(bytemuck::cast_slice(&wide));
            assert_eq!(ours, expected);
        }
    }
}
