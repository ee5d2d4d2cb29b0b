//! Random numbers that are the same in every run, from SplitMix64.

#[derive(Default)]
pub(super) struct Random(u64);

impl Random {
    /// One of many sequences that are independent of each other.
    pub fn sequence(number: usize) -> Self {
        Self((number as u64) << 40)
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// From 0 up to 1.
    pub fn uniform(&mut self) -> f32 {
        f32::from(self.bits() as u16) / 65536.0
    }

    /// Near enough: the sum of four uniform numbers.
    pub fn normal(&mut self) -> f32 {
        let bits = self.bits();
        let sum: f32 = [0, 16, 32, 48].map(|shift| f32::from((bits >> shift) as u16)).iter().sum();
        (sum / 65536.0 - 2.0) * 3f32.sqrt()
    }
}
