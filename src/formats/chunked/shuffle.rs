//! Undoes the filters that group the like bytes or bits of samples, so that they compress better.
//!
//! Both slices have one length, and `size` is that of a sample. Odd bytes at the end stay as they are.

pub(super) fn undo_bytes(from: &[u8], size: usize, to: &mut [u8]) {
    /// With a constant size, this vectorises.
    fn each<const N: usize>(from: &[u8], to: &mut [u8]) {
        let to = to.as_chunks_mut::<N>().0;
        let planes: [&[u8]; N] = std::array::from_fn(|byte| &from[byte * to.len()..][..to.len()]);
        for (index, sample) in to.iter_mut().enumerate() {
            *sample = std::array::from_fn(|byte| planes[byte][index]);
        }
    }
    let count = from.len() / size;
    match size {
        2 => each::<2>(from, to),
        4 => each::<4>(from, to),
        8 => each::<8>(from, to),
        _ => (0..count * size).for_each(|at| to[at] = from[at % size * count + at / size]),
    }
    to[count * size..].copy_from_slice(&from[count * size..]);
}

pub(super) fn undo_bits(from: &[u8], size: usize, to: &mut [u8]) {
    let plane_bytes = from.len() / size / 8;
    for (group, samples) in to.chunks_exact_mut(8 * size).enumerate() {
        for byte in 0..size {
            let mut bits = u64::from_le_bytes(std::array::from_fn(|bit| from[(8 * byte + bit) * plane_bytes + group]));
            // Transposes 8×8 bits, by swapping the corners of squares of 2, 4 and 8.
            for (shift, mask) in [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0xf0f0_f0f0)] {
                let difference = (bits ^ bits >> shift) & mask;
                bits ^= difference ^ difference << shift;
            }
            for (sample, value) in bits.to_le_bytes().into_iter().enumerate() {
                samples[sample * size + byte] = value;
            }
        }
    }
    to[8 * plane_bytes * size..].copy_from_slice(&from[8 * plane_bytes * size..]);
}
