//! Job arrays: runs that each write a share of one Zarr store, in any order or at once.
//!
//! They meet only in the store's `stillvox-parts` folder. The first leaves `run.json` there, which
//! the others must agree with, and each leaves `I.json` when its chunks are on the disk. Whichever
//! then sees them all, and all their chunks, writes any coarser levels and the metadata. So an unfinished store is not
//! one that any reader opens.

use std::{fs, path::Path};

use super::{
    PartStatus,
    identity::Identity,
    part::Part,
    part_status::{ChunkCheck, PartRecord, RUN, RunRecord},
    record::{self, ChoiceRecord, Record},
    upload,
    work_folder::WorkFolder,
};
use crate::{
    Denoiser, Source,
    denoise::{Certificate, MAX_ITERATIONS, RunParameters},
    error::{Error, Result, ensure},
    formats::{Header, Provenance, Target, WriteOptions, disk::UNFINISHED, location::Location, zarr},
    volume::{Axes, Region, show_shape},
};

/// One part's place in a store.
pub(super) struct StorePart<'a> {
    part: Part,
    target: &'a Target,
    /// The whole store's, as it is stored.
    header: Header,
    /// With its axes in the stored order.
    region: Region,
    records: Location,
    pub work: WorkFolder,
}

impl<'a> StorePart<'a> {
    /// The work for a store on a server lies in `scratch`.
    pub fn new(
        part: Part,
        target: &'a Target,
        header: &Header,
        couples_channels: bool,
        scratch: &Path,
    ) -> Result<Self> {
        let (store, shown, header) = (&target.location, target.name.display(), &target.stored(header)?);
        ensure!(target.is_store(), InvalidArgument, [part], "parts can share only a Zarr store; end {shown} in .zarr");
        let (records, axes) = (store.join(zarr::PARTS), Axes::resolve(header.axes.as_ref(), &header.shape)?);
        let names = || match store.names() {
            Err(error) if store.is_remote() => Err(store.failed_to("write", error)),
            found => Ok(found.ok().flatten().unwrap_or_default()),
        };
        // The folder comes before all else in a store of parts, so it is looked for last.
        let vacant = names()?.is_empty() || names()?.iter().any(|name| name == zarr::PARTS);
        ensure!(vacant, Io, "{shown} exists, and was not made by parts, which never replace anything; delete it first");
        let work = match &records {
            Location::Local(records) => {
                fs::create_dir_all(records).map_err(|cause| Error::file("write", &target.name, cause))?;
                records.join(format!("{}{UNFINISHED}", part.index))
            }
            Location::Remote(..) => upload::work_path(scratch, store, Some(part.index)),
        };

        let chunk = zarr::chunk_shape(header)?;
        let counts: Vec<usize> = header.shape.iter().zip(&chunk).map(|(side, chunk)| side.div_ceil(*chunk)).collect();
        let mut region = part.share(&counts, &axes, couples_channels);
        for ((range, chunk), &side) in region.iter_mut().zip(chunk).zip(&header.shape) {
            *range = side.min(range.start * chunk)..side.min(range.end * chunk);
        }
        let work = WorkFolder::claim(work, &target.name.join(format!("part {part}")))?;
        Ok(Self { part, target, header: header.clone(), region, records, work })
    }

    /// This part's share of the job's region.
    pub fn region(&self) -> Region {
        self.target.unarranged(&self.region)
    }

    /// Checks that this part is of the store's run, and returns that run's parameters. The first part chooses them.
    pub fn join(&self, identity: &Identity, denoiser: &Denoiser, input: &mut dyn Source) -> Result<RunParameters> {
        let (path, header) = (self.records.join(RUN), &self.header);
        let chunk_shape = zarr::chunk_shape(header)?;
        if Record::<RunRecord>::read(&path)?.is_none() {
            let RunParameters { choice, offset, iterations, .. } = denoiser.choose_parameters(input)?;
            // Every other part will take these on trust.
            identity.check_input_is_unchanged()?;
            let run = RunRecord {
                parts: self.part.count,
                choice: ChoiceRecord::of(&choice),
                iterations: Some(iterations),
                couples_channels: denoiser.problem().couple_channels,
                offset,
                shape: header.shape.clone(),
                chunk_shape: chunk_shape.clone(),
                dtype: header.dtype.to_string(),
                axes: header.axes.as_ref().map(Axes::to_string),
                spacing: header.spacing.clone(),
                unit: header.unit.clone(),
                store: Some(self.target.store_kind),
            };
            Record::new(identity, run).with_offset(offset).write_if_absent(&path)?;
        }
        let has_count =
            |run: &Record<RunRecord>| run.body.iterations.is_none_or(|count| (1..=MAX_ITERATIONS).contains(&count));
        let run = Record::<RunRecord>::read(&path)?.filter(has_count).ok_or_else(|| record::damaged(&path))?;
        let choice = run.body.choice.choice().ok_or_else(|| record::damaged(&path))?;
        let compare = || {
            ensure!(run.body.parts == self.part.count, InvalidData, "it has {} parts", run.body.parts);
            run.check_is_of(identity)?;
            // Another version may cut the same volume in another way.
            ensure!(
                run.body.chunk_shape == chunk_shape,
                InvalidData,
                "it has chunks of {}",
                show_shape(&run.body.chunk_shape)
            );
            Ok(denoiser.first_parameters(choice, run.body.iterations, run.body.offset))
        };
        compare().map_err(|difference: Error| {
            let error = difference.about(format_args!("{} belongs to another run", self.target.name.display()));
            error.then("; delete it, or name another output")
        })
    }

    /// `results` has the shape of the part's region.
    pub fn write(&self, results: &mut dyn Source, encoding: WriteOptions<'_>) -> Result<()> {
        let store = self.target.as_store(&self.header, &self.work.path, false);
        store.write_region(&self.region, &mut *self.target.in_stored_order(results), encoding)
    }

    /// Records the part as done, and completes the store if it is the last.
    pub fn finish(
        mut self,
        identity: &Identity,
        (kernels, sums): (&str, &Certificate),
        provenance: Provenance,
        encoding: WriteOptions<'_>,
    ) -> Result<PartStatus> {
        let done = Record::new(identity, PartRecord { kernels: kernels.into(), sums: (*sums).into() });
        done.write(&self.records.join(&format!("{}.json", self.part.index)))?;
        self.work.kept = false;
        let status = PartStatus::of_records(&self.target.location, ChunkCheck::OnceAllAreRecorded)?
            .ok_or_else(|| record::damaged(&self.records.join(RUN)))?;
        if status.missing.is_empty() {
            self.header.extras.provenance = Some(provenance);
            let store = self.target.as_store(&self.header, &self.work.path, false);
            store.write_coarser_levels(None, encoding).and_then(|()| store.write_metadata())?;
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
