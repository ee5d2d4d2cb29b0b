//! Which samples make up which batch. It depends on the settings and the epoch alone.

#[derive(Clone, Copy, Debug)]
pub(super) struct SampleOrder {
    pub samples: usize,
    pub batch_size: usize,
    pub seed: Option<u64>,
    pub drop_last: bool,
    pub rank: usize,
    pub ranks: usize,
}

impl SampleOrder {
    /// The same for every rank, or those with more would wait for ever on the others.
    fn samples_per_rank(&self) -> usize {
        if self.drop_last {
            self.samples / self.ranks / self.batch_size * self.batch_size
        } else {
            self.samples.div_ceil(self.ranks)
        }
    }

    pub fn batches(&self) -> usize {
        self.samples_per_rank().div_ceil(self.batch_size)
    }

    pub fn indices(&self, epoch: u64, batch: usize) -> Vec<usize> {
        let first = batch * self.batch_size;
        let key = self.seed.map(|seed| mix(mix(seed) ^ epoch));
        let index = |turn: usize| {
            let place = ((turn as u128 * self.ranks as u128 + self.rank as u128) % self.samples as u128) as u64;
            key.map_or(place, |key| permute(place, self.samples as u64, key)) as usize
        };
        (first..self.samples_per_rank().min(first.saturating_add(self.batch_size))).map(index).collect()
    }
}

/// SplitMix64's step. It is spelt out here so that no dependency's update can change an order.
fn mix(mut bits: u64) -> u64 {
    bits = bits.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// One entry of a shuffle of `0..count`, with no table: a Feistel network permutes the next power
/// of four, and is applied again until the result is in range. So a billion samples take no
/// memory, and any batch can be made without those before it.
fn permute(mut place: u64, count: u64, key: u64) -> u64 {
    // Halves of under three bits mix poorly.
    let half_bits = (u64::BITS - (count - 1).leading_zeros()).div_ceil(2).max(3);
    let mask = (1 << half_bits) - 1;
    loop {
        let (mut left, mut right) = (place >> half_bits, place & mask);
        for round in 0..8 {
            (left, right) = (right, left ^ mix(key ^ right << 3 ^ round) & mask);
        }
        place = left << half_bits | right;
        if place < count {
            return place;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epoch(order: SampleOrder, epoch: u64) -> Vec<usize> {
        (0..order.batches()).flat_map(|batch| order.indices(epoch, batch)).collect()
    }

    #[test]
    fn ranks_get_equal_shares_that_cover_the_dataset() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..300 {
            let (samples, batch_size, ranks, drop_last) =
                (rng.usize(..200), rng.usize(1..9), rng.usize(1..5), rng.bool());
            let order =
                SampleOrder { samples, batch_size, seed: rng.bool().then(|| rng.u64(..)), drop_last, rank: 0, ranks };
            let shares: Vec<Vec<usize>> = (0..ranks).map(|rank| epoch(SampleOrder { rank, ..order }, 3)).collect();
            assert!(shares.iter().all(|share| share.len() == shares[0].len()));
            let (all, distinct) = (shares.concat(), std::collections::BTreeSet::from_iter(shares.concat()));
            assert!(all.iter().all(|&index| index < samples));
            if drop_last {
                assert!(
                    distinct.len() == all.len()
                        && shares[0].len().is_multiple_of(batch_size)
                        && samples - all.len() < ranks * batch_size
                );
            } else {
                assert!(distinct.len() == samples && all.len() < samples + ranks);
            }
        }
    }

    #[test]
    fn every_order_of_a_small_dataset_is_about_as_likely() {
        let order = SampleOrder { samples: 4, batch_size: 4, seed: Some(1), drop_last: false, rank: 0, ranks: 1 };
        let mut counts = std::collections::BTreeMap::new();
        (0..24_000).for_each(|number| *counts.entry(epoch(order, number)).or_insert(0) += 1);
        assert!(counts.len() == 24 && counts.values().all(|count| (870..1130).contains(count)), "{counts:?}");
    }
}
