//! Job arrays: runs that each write a share of one Zarr store, in any order or at once.
//!
//! They meet only in the store's `stillvox-parts` folder. The first leaves `run.json` there, which
//! the others must agree with, and each leaves `I.json` when its chunks are on the disk. Whichever
//! then sees them all writes the metadata, so an unfinished store is not one that any reader opens.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use super::{
    PartStatus,
    identity::Identity,
    part_status::{MAX_PARTS, PartRecord, RUN, RunRecord},
    record::{self, Record},
    work_folder::WorkFolder,
};
use crate::{
    Source,
    denoise::Certificate,
    error::{Error, Result, ensure, err},
    formats::{
        Header, Target, WriteOptions,
        disk::{UNFINISHED, entries},
        zarr::write as zarr,
    },
    volume::{Axes, Region, show_shape, whole},
};

/// `I/N`, with `I` from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Part {
    pub index: usize,
    pub count: usize,
}

impl FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let part = |(index, count): (&str, &str)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        };
        text.split_once('/').and_then(part).ok_or_else(|| not_a_part(text))?.checked()
    }
}

fn not_a_part(text: impl fmt::Display) -> Error {
    err!(
        InvalidArgument,
        setting = part,
        "`{text}` is not a part; give I/N, with I from 0 to N-1 and N at most {MAX_PARTS}"
    )
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl Part {
    pub(super) fn checked(self) -> Result<Self> {
        if self.index < self.count && self.count <= MAX_PARTS { Ok(self) } else { Err(not_a_part(self)) }
    }

    /// This part's box of a grid of chunks, found by halving. It is empty if the chunks run out.
    /// Stores that are under way depend on this rule, so a change needs a new format version.
    fn chunks(mut self, counts: &[usize], spatial: &[bool]) -> Region {
        let mut region = whole(counts);
        while self.count > 1 {
            // Cuts between images need no halo, and cuts across the slowest axes keep slices whole.
            let even =
                |axis: &usize| region[*axis].len().is_multiple_of(self.count) || region[*axis].len() >= 4 * self.count;
            let axis = (0..counts.len()).filter(even).min_by_key(|&axis| spatial[axis]);
            let axis = axis.or((0..counts.len()).rev().max_by_key(|&axis| region[axis].len())).unwrap_or(0);
            let (range, half) = (&mut region[axis], self.count / 2);
            let taken = ((range.len() * half + self.count / 2) / self.count).max(range.len().min(1));
            // The parts are shared out as the chunks were, so that none is idle while another has two.
            let first = ((self.count * taken + range.len() / 2) / range.len().max(1)).clamp(1, self.count - 1);
            if self.index < first {
                (range.end, self.count) = (range.start + taken, first);
            } else {
                (range.start, self.index, self.count) = (range.start + taken, self.index - first, self.count - first);
            }
        }
        region
    }
}

/// One part's place in a store.
pub(super) struct StorePart<'a> {
    part: Part,
    target: &'a Target,
    /// The whole store's.
    header: Header,
    pub region: Region,
    records: PathBuf,
    pub work: WorkFolder,
}

impl<'a> StorePart<'a> {
    pub fn new(part: Part, target: &'a Target, header: &Header, axes: &Axes) -> Result<Self> {
        let (store, shown) = (&target.name, target.name.display());
        ensure!(target.is_store(), InvalidArgument, [part], "parts can share only a Zarr store; end {shown} in .zarr");
        let (records, unwritable) = (store.join(zarr::PARTS), |cause| Error::file("write", store, cause));
        // The folder comes before all else in a store of parts, so it is looked for last.
        let vacant = !entries(store).is_ok_and(|found| !found.is_empty()) || records.is_dir();
        ensure!(vacant, Io, "{shown} exists, and was not made by parts, which never replace anything; delete it first");
        fs::create_dir_all(&records).map_err(unwritable)?;

        let chunk = zarr::chunk_shape(header)?;
        let counts: Vec<usize> = header.shape.iter().zip(&chunk).map(|(side, chunk)| side.div_ceil(*chunk)).collect();
        let mut region = part.chunks(&counts, &axes.spatial().collect::<Vec<_>>());
        for ((range, chunk), &side) in region.iter_mut().zip(chunk).zip(&header.shape) {
            *range = side.min(range.start * chunk)..side.min(range.end * chunk);
        }
        let work = WorkFolder::claim(
            records.join(format!("{}{UNFINISHED}", part.index)),
            &store.join(format!("part {part}")),
        )?;
        Ok(Self { part, target, header: header.clone(), region, records, work })
    }

    /// Checks that this part is of the store's run, and returns that run's weight.
    pub fn join(&self, identity: &Identity, choose_weight: impl FnOnce() -> Result<f64>) -> Result<f64> {
        let (path, header) = (self.records.join(RUN), &self.header);
        let chunk_shape = zarr::chunk_shape(header)?;
        if !path.exists() {
            let run = RunRecord {
                parts: self.part.count,
                weight: choose_weight()?,
                shape: header.shape.clone(),
                chunk_shape: chunk_shape.clone(),
                dtype: header.dtype.to_string(),
                axes: header.axes.as_ref().map(Axes::to_string),
                spacing: header.spacing.clone(),
                unit: header.unit.clone(),
            };
            Record::new(identity, run).write_if_absent(&path)?;
        }
        let run = Record::<RunRecord>::read(&path)?.filter(|run| run.body.weight >= 0.0);
        let run = run.ok_or_else(|| record::damaged(&path))?;
        let compare = || {
            ensure!(run.body.parts == self.part.count, InvalidData, "it has {} parts", run.body.parts);
            identity.check(&run.identity)?;
            // Another version may cut the same volume in another way.
            ensure!(
                run.body.chunk_shape == chunk_shape,
                InvalidData,
                "it has chunks of {}",
                show_shape(&run.body.chunk_shape)
            );
            Ok(run.body.weight)
        };
        compare().map_err(|difference: Error| {
            let error = difference.about(format_args!("{} belongs to another run", self.target.name.display()));
            error.then("; delete it, or name another output")
        })
    }

    /// `results` has the shape of the part's region.
    pub fn write(&self, results: &mut dyn Source, encoding: WriteOptions<'_>) -> Result<()> {
        zarr::write_chunks(
            self.target.as_store(),
            self.folder(),
            &self.work.path,
            &self.header,
            &self.region,
            results,
            encoding,
        )
    }

    fn folder(&self) -> &Path {
        self.target.name.parent().unwrap_or(Path::new(""))
    }

    /// Records the part as done, and completes the store if it is the last.
    pub fn finish(mut self, identity: &Identity, kernels: &str, sums: &Certificate) -> Result<PartStatus> {
        let done = Record::new(identity, PartRecord { kernels: kernels.into(), sums: (*sums).into() });
        done.write(&self.records.join(format!("{}.json", self.part.index)))?;
        self.work.kept = false;
        let status =
            PartStatus::of_records(&self.target.name)?.ok_or_else(|| record::damaged(&self.records.join(RUN)))?;
        if status.missing.is_empty() {
            zarr::write_metadata(self.target.as_store(), self.folder(), &self.header)?;
        }
        if status.kernels.len() > 1 {
            log::warn!(
                "the parts ran on {}; they agree to 1e-5, but not in every bit",
                status.kernels.join(" and on ")
            );
        }
        Ok(status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{files::boxes::Boxes, volume::volume_len};

    #[test]
    fn parts_cover_the_chunks_once_and_about_evenly() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let counts: Vec<usize> = (0..rng.usize(1..5)).map(|_| rng.usize(1..20)).collect();
            let spatial: Vec<bool> = counts.iter().map(|_| rng.bool()).collect();
            let (count, total) = (rng.usize(1..40), counts.iter().product::<usize>() as u64);
            let mut covered = Boxes::default();
            for region in (0..count).map(|index| Part { index, count }.chunks(&counts, &spatial)) {
                let chunks = volume_len(&region);
                assert!(chunks == 0 || covered.insert(&region) == chunks);
                assert!(chunks <= 2 * total.div_ceil(count as u64), "{counts:?} in {count}: {region:?}");
            }
            assert_eq!(covered.samples(), total);
        }
    }
}
