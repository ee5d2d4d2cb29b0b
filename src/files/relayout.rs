//! Carries an interrupted run's results into a draft whose header has another length, as another version's may.

use std::{fs, ops::Range, path::Path};

use super::file_totals::FileTotals;
use crate::{
    Samples, Sink, Source,
    error::{Result, ensure},
    formats::{self, ByReference, Header, Input, ReadOptions, Target},
    volume::{Axes, Number, Permuted, Region, cheap_blocks, inverse, permute, region_len, with_element},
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

/// The place, the letter and the length of each axis that is longer than 1. A format need not give the others back,
/// and may give a lone axis of channels back as time points.
fn long_axes(header: &Header) -> Result<Vec<(usize, (char, usize))>> {
    let axes = Axes::resolve(header.axes.as_ref(), &header.shape)?;
    let all = axes.as_str().chars().zip(header.shape.iter().copied()).enumerate();
    let mut long = Vec::from_iter(all.filter(|&(_, (_, side))| side > 1));
    if let [(_, (letter, _))] =
        &mut Vec::from_iter(long.iter_mut().filter(|(_, (letter, _))| !"ZYX".contains(*letter)))[..]
    {
        *letter = 'T';
    }
    Ok(long)
}

/// A draft's voxels, with its long axes in the order of the header's.
fn in_order_of(header: &Header, draft: Input) -> Result<impl Source> {
    let (own, stored) = (long_axes(header)?, long_axes(&draft.header)?);
    let place =
        |(_, axis): &(usize, (char, usize))| stored.iter().find(|stored| stored.1 == *axis).map(|stored| stored.0);
    let mut order = Vec::from_iter(own.iter().filter_map(place));
    ensure!([own.len(), stored.len()] == [order.len(); 2], InvalidData, "its format gives it back with other axes");
    let shape = &draft.header.shape;
    order.extend((0..shape.len()).filter(|&axis| shape[axis] == 1));
    Ok(Permuted::new(ByReference(draft.source), &permute(shape, &order), inverse(&order)))
}

fn copy_written(old: &Path, sink: &mut dyn Sink, header: &Header, written: &[Region], budget: u64) -> Result<()> {
    let options = ReadOptions { buffer_bytes: budget / 4, ..ReadOptions::default() };
    let mut old = in_order_of(header, formats::open(old, &options)?)?;
    let rank = old.shape().len();
    let in_old = |block: &[Range<usize>]| {
        let long = block.iter().zip(&header.shape).filter(|&(_, &side)| side > 1).map(|(range, _)| range.clone());
        Region::from_iter(long.chain(std::iter::repeat(0..1)).take(rank))
    };
    // A format that lacks the type has a wider one, through which the values come back exactly.
    let most = (BLOCK_BYTES.min(budget / 4) / 8) as usize;
    let (mut stored, mut samples) = (Samples::new(old.dtype(), most)?, Samples::new(header.dtype, most)?);
    for block in written.iter().flat_map(|region| cheap_blocks(region, None, most).1) {
        stored.set_len(region_len(&block));
        old.read(&in_old(&block), &mut stored)?;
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

#[cfg(test)]
mod tests {
    use ndarray::ArrayD;

    use super::*;
    use crate::{DType, formats::Provenance, volume::whole};

    #[test]
    fn a_draft_without_provenance_keeps_its_voxels_when_it_gets_one() {
        let values = ArrayD::from_shape_vec(vec![3, 3, 1, 4, 5], (1..=180u8).collect()).unwrap();
        let read = |source: &mut dyn Source, region: &Region| {
            let mut samples = Samples::new(source.dtype(), region_len(region)).unwrap();
            source.read(region, &mut samples).map(|()| samples).unwrap()
        };
        let halves = [0..2, 2..3].map(|slices| [vec![slices], whole(&[3, 1, 4, 5])].concat());
        for name in ["a.tif", "a.ome.tif", "a.nii", "a.hdr", "a.nrrd", "a.mha", "a.mrc", "a.h5", "a.nxs", "a.npy"] {
            let old = Header::new(values.shape(), DType::U8).with_axes("ZCTYX").unwrap();
            let mut new = old.clone();
            new.extras.provenance = Some(Provenance::new("long".repeat(2000), Vec::new()));
            let target = Target::for_name(name.as_ref()).unwrap().fitted_to(&old).unwrap();
            let folder = tempfile::tempdir().unwrap();
            let [moved, direct] = ["moved", "direct"].map(|name| folder.path().join(name));
            let write = |drafts: &Path, header: &Header, region: &Region| {
                fs::create_dir_all(drafts).unwrap();
                target.create(drafts, header).unwrap().write(region, &read(&mut values.view(), region)).unwrap();
            };
            write(&moved, &old, &halves[0]);
            relay(&target, &moved, &new, &halves[..1], 1 << 20).unwrap();
            write(&moved, &new, &halves[1]);
            halves.iter().for_each(|half| write(&direct, &new, half));
            for file in target.companions().into_iter().chain([target.file_name()]) {
                assert!(fs::read(moved.join(&file)).unwrap() == fs::read(direct.join(&file)).unwrap(), "{name}");
            }
        }
    }
}
