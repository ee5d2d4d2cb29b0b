//! Carries an interrupted run's results into a draft whose header has another length, as another version's may.

use std::{fs, ops::Range, path::Path};

use super::file_totals::FileTotals;
use crate::{
    Samples, Sink,
    error::{Result, ensure},
    formats::{self, Header, ReadOptions, Target},
    volume::{Axes, Number, Region, cheap_blocks, region_len, with_element},
};

const BLOCK_BYTES: u64 = 4 << 20;

/// Gives the draft in `drafts` this version's layout, if it has another, and keeps the voxels in `written`. Returns
/// whether it did. If it is stopped, the draft is the old one or has another size than the checkpoint says.
pub(super) fn relay(target: &Target, drafts: &Path, header: &Header, written: &[Region], budget: u64) -> Result<bool> {
    let fresh = tempfile::tempdir_in(formats::disk::folder_of(drafts))?;
    let mut sink = target.create(fresh.path(), header)?;
    if FileTotals::of(fresh.path())?.bytes == FileTotals::of(drafts)?.bytes {
        return Ok(false);
    }
    copy_written(&drafts.join(target.file_name()), &mut *sink, header, written, budget)?;
    drop(sink);
    formats::disk::flush_all(fresh.path())?;
    fs::remove_dir_all(drafts).and_then(|()| fs::rename(fresh.path(), drafts))?;
    Ok(true)
}

/// The letter and the length of each axis that is longer than 1. A format need not give the others back.
fn long_axes(header: &Header) -> Result<Vec<(char, usize)>> {
    let axes = Axes::resolve(header.axes.as_ref(), &header.shape)?;
    Ok(axes.as_str().chars().zip(header.shape.iter().copied()).filter(|&(_, side)| side > 1).collect())
}

fn copy_written(old: &Path, sink: &mut dyn Sink, header: &Header, written: &[Region], budget: u64) -> Result<()> {
    let mut old = formats::open(old, &ReadOptions { buffer_bytes: budget / 4, ..ReadOptions::default() })?;
    ensure!(long_axes(header)? == long_axes(&old.header)?, InvalidData, "its format gives it back with other axes");
    let in_old = |block: &[Range<usize>]| {
        let mut long = block.iter().zip(&header.shape).filter(|&(_, &side)| side > 1).map(|(range, _)| range.clone());
        Region::from_iter(
            old.header.shape.iter().map(|&side| if side > 1 { long.next() } else { None }.unwrap_or(0..1)),
        )
    };
    // A format that lacks the type has a wider one, through which the values come back exactly.
    let most = (BLOCK_BYTES.min(budget / 4) / 8) as usize;
    let (mut stored, mut samples) = (Samples::new(old.header.dtype, most)?, Samples::new(header.dtype, most)?);
    for block in written.iter().flat_map(|region| cheap_blocks(region, None, most).1) {
        stored.set_len(region_len(&block));
        old.source.read(&in_old(&block), &mut stored)?;
        if stored.dtype() == header.dtype {
            sink.write(&block, &stored)?;
            continue;
        }
        samples.set_len(stored.len());
        let values: Vec<f64> =
            with_element!(stored.dtype(), T => stored.as_slice::<T>()?.iter().map(|value| value.widen()).collect());
        with_element!(header.dtype, T => samples.as_mut_slice::<T>()?.iter_mut().zip(values).for_each(|(to, value)| *to = T::nearest(value)));
        sink.write(&block, &samples)?;
    }
    Ok(())
}
