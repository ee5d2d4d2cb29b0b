//! Tells whether some files are still what they were, without reading all of them.
//!
//! Records hold fingerprints, so a change to how they are taken needs a new format version.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::file_totals::{FileTotals, for_each_file};
use crate::{
    error::{Error, Result},
    formats::{
        disk::UNFINISHED,
        location::{Location, is_address, is_refusal},
        zarr,
    },
};

/// The sample is this many pieces, spread evenly over the files as if they were one. Up to 4 MiB, that is all.
const PIECES: u64 = 256;
const PIECE_BYTES: u64 = 16 << 10;

/// It does not depend on what the files are called, or where they are.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    /// Their count, their size and their times of change, as text.
    pub totals: String,
    /// The CRC-32 of a sample of their content, in hexadecimal.
    pub sample: String,
}

impl Fingerprint {
    /// Of the files at or under these paths, or of the objects under one address. Within a folder, it leaves out work folders and whatever `counts` refuses.
    pub fn of(paths: &[PathBuf], counts: impl Fn(&Path) -> bool) -> Result<Self> {
        if let Some(address) = paths.first().filter(|path| is_address(path)) {
            return Self::of_remote(&Location::of(address)?);
        }
        let counts = |path: &Path| counts(path) && !path.to_string_lossy().ends_with(UNFINISHED);
        let mut totals = FileTotals::default();
        for path in paths {
            for_each_file(path, &counts, &mut |_, file| totals.add(file))
                .map_err(|cause| Error::file("read", path, cause))?;
        }
        let mut sampler =
            Sampler { total_bytes: totals.bytes, passed_bytes: 0, piece: 0, checksum: flate2::Crc::new() };
        for path in paths {
            for_each_file(path, &counts, &mut |path, file| sampler.add(path, file.len()))
                .map_err(|cause| Error::file("read", path, cause))?;
        }
        Ok(Self {
            totals: format!("{} files, {} bytes, changed {}", totals.files, totals.bytes, totals.changed),
            sample: format!("{:08x}", sampler.checksum.sum()),
        })
    }

    /// A listing has a version for every object. Where there is none, an array is known by a few of its chunks.
    fn of_remote(store: &Location) -> Result<Self> {
        if let Location::Remote(server, key) = store
            && server.can_list()
        {
            let (mut objects, mut bytes, mut versions) = (0u64, 0, 0u32);
            // Not every server lists in the same order twice.
            let listed = server.list(key, &mut |object| {
                let entry = format!("{} {}", object.key.strip_prefix(key).unwrap_or_default(), object.version);
                (objects, bytes) = (objects + 1, bytes + object.bytes);
                versions = versions.wrapping_add(crc32c::crc32c(entry.as_bytes()));
            });
            match listed {
                Ok(()) => {
                    return Ok(Self {
                        totals: format!("{objects} objects, {bytes} bytes"),
                        sample: format!("{versions:08x}"),
                    });
                }
                Err(error) if is_refusal(&error) => {}
                Err(error) => return Err(store.failed_to("list", error)),
            }
        }
        Ok(Self { totals: "not listed".into(), sample: format!("{:08x}", zarr::checksum_of_sample(store)?) })
    }
}

struct Sampler {
    total_bytes: u64,
    /// The size of the files before the next one.
    passed_bytes: u64,
    /// The first piece that is not complete.
    piece: u64,
    checksum: flate2::Crc,
}

impl Sampler {
    /// The first piece starts at the first byte, and the last one ends at the last.
    fn piece_start(&self) -> u64 {
        let gaps = self.total_bytes.saturating_sub(PIECES * PIECE_BYTES);
        self.piece * PIECE_BYTES + (u128::from(gaps) * u128::from(self.piece) / u128::from(PIECES - 1)) as u64
    }

    fn add(&mut self, path: &Path, bytes: u64) -> io::Result<()> {
        let (start, end) = (self.passed_bytes, self.passed_bytes + bytes);
        self.passed_bytes = end;
        if self.piece == PIECES || self.piece_start() >= end {
            return Ok(());
        }
        let (mut file, mut found) = (File::open(path)?, Vec::with_capacity(PIECE_BYTES as usize));
        while self.piece < PIECES && self.piece_start() < end {
            let (from, to) = (self.piece_start().max(start), self.piece_start() + PIECE_BYTES);
            file.seek(SeekFrom::Start(from - start))?;
            found.clear();
            (&file).take(to.min(end) - from).read_to_end(&mut found)?;
            self.checksum.update(&found);
            if to > end {
                break;
            }
            self.piece += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_is_all_of_small_files_and_spans_large_ones_however_they_are_divided() {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let sample = |bytes: &[u8], file_bytes: usize| {
            let paths =
                Vec::from_iter((0..bytes.len().div_ceil(file_bytes)).map(|n| folder.path().join(n.to_string())));
            paths.iter().zip(bytes.chunks(file_bytes)).for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
            Fingerprint::of(&paths, |_| true).unwrap().sample
        };
        let mut bytes: Vec<u8> = (0..6_000_000).map(|_| rng.u8(..)).collect();
        let mut all = flate2::Crc::new();
        all.update(&bytes[..100_000]);
        assert_eq!(sample(&bytes[..100_000], 7000), format!("{:08x}", all.sum()));

        let whole = sample(&bytes, usize::MAX);
        assert_eq!(sample(&bytes, 500_001), whole);
        *bytes.last_mut().unwrap() ^= 1;
        assert_ne!(sample(&bytes, usize::MAX), whole);
    }
}
