//! What every reader and writer must do, on small files of each kind.

mod fuzz;
mod samples;
mod tiff_samples;

use std::{fs, ops::Range, path::Path};

use ndarray::ArrayD;

use super::*;
use crate::{
    DType, Result, Samples, Source,
    volume::{Region, region_len, whole},
};

fn random_region(rng: &mut fastrand::Rng, shape: &[usize]) -> Region {
    let range = |&side: &usize| {
        let start = rng.usize(..side);
        if rng.bool() { 0..side } else { start..rng.usize(start + 1..=side) }
    };
    shape.iter().map(range).collect()
}

fn read(source: &mut dyn Source, region: &[Range<usize>]) -> Result<Samples> {
    let mut samples = Samples::new(source.dtype(), region_len(region))?;
    source.read(region, &mut samples).map(|()| samples)
}

#[test]
fn every_source_gives_any_region_in_any_order() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let (volume, names) = samples::write_all(folder.path());
    for (name, buffer_bytes) in names.iter().flat_map(|name| [(name, 0), (name, 64 << 20)]) {
        println!("{name}");
        let mut input =
            open(&folder.path().join(name), &ReadOptions { buffer_bytes, ..ReadOptions::default() }).unwrap();
        assert_eq!(input.header.shape, volume.shape());
        for _ in 0..30 {
            let region = random_region(&mut rng, volume.shape());
            let (ours, model) =
                (read(&mut *input.source, &region).unwrap(), read(&mut volume.view(), &region).unwrap());
            assert_eq!(ours.as_bytes(), model.as_bytes());
        }
    }
}

#[test]
fn creating_a_draft_again_keeps_its_voxels() {
    let folder = tempfile::tempdir().unwrap();
    let volume = ArrayD::from_shape_fn(&[4, 5, 6][..], |at| (1 + 30 * at[0] + 6 * at[1] + at[2]) as u8);
    let header = Header::labelled("ZYX".chars().zip([4, 5, 6]), DType::U8);
    for name in "a.npy a.tif a.ome.tif slices/ a.nrrd b.nhdr a.mha c.mhd a.mrc a.nii d.hdr e.img".split(' ') {
        let target = Target::for_name(name.as_ref()).unwrap();
        for columns in [0..2, 2..6] {
            let region = [0..4, 0..5, columns];
            let samples = read(&mut volume.view(), &region).unwrap();
            target.create(folder.path(), &header).unwrap().write(&region, &samples).unwrap();
        }
        let mut input = open(&folder.path().join(name), &ReadOptions::default()).unwrap();
        let (found, mut bytes) = (read(&mut *input.source, &whole(&header.shape)).unwrap(), [0; 120]);
        convert::convert(found.as_bytes(), found.dtype(), &mut bytes, DType::U8, convert::Scale::NONE);
        assert_eq!(bytes, volume.as_slice().unwrap(), "{name}");
        assert!(target.companions().iter().all(|name| folder.path().join(name).is_file()));
    }
}

#[test]
fn gzip_has_the_same_bytes_for_every_budget() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let volume = ArrayD::from_shape_simple_fn(&[9, 300, 500][..], || rng.u8(..));
    let (target, header) = (Target::for_name("a.raw.gz".as_ref()).unwrap(), Header::bare(vec![9, 300, 500], DType::U8));
    let [small, large] = [0, 1 << 30].map(|buffer_bytes| {
        let encoding = WriteOptions { buffer_bytes, threads: 2, tick: &mut |_| Ok(()) };
        target.encode(folder.path(), &header, &mut volume.view(), encoding).unwrap();
        fs::read(folder.path().join("a.raw.gz")).unwrap()
    });
    let mut unpacked = Vec::new();
    std::io::Read::read_to_end(&mut flate2::read::GzDecoder::new(&small[..]), &mut unpacked).unwrap();
    assert!(small == large && unpacked == volume.as_slice().unwrap());
}

#[test]
#[cfg_attr(not(unix), ignore = "it needs sparse files")]
fn a_stack_over_4_gb_is_laid_out_as_imagej_does_it() {
    let folder = tempfile::tempdir().unwrap();
    let header = Header::labelled("ZYX".chars().zip([4200, 1024, 1024]), DType::U8);
    let last = [4199..4200, 1023..1024, 1020..1024];
    let samples = read(&mut ndarray::array![1u8, 2, 3, 4].view(), &whole(&[4])).unwrap();
    Target::for_name("a.tif".as_ref()).unwrap().create(folder.path(), &header).unwrap().write(&last, &samples).unwrap();

    let path = folder.path().join("a.tif");
    let mut theirs = ::tiff::decoder::Decoder::new(fs::File::open(&path).unwrap()).unwrap();
    assert!(theirs.get_tag_ascii_string(::tiff::tags::Tag::ImageDescription).unwrap().contains("images=4200"));
    assert!(!theirs.more_images());
    let mut input = open(&path, &ReadOptions::default()).unwrap();
    assert_eq!(input.header, header);
    assert_eq!(read(&mut *input.source, &last).unwrap().as_bytes(), [1, 2, 3, 4]);
}

#[test]
fn slices_sort_by_their_numbers() {
    for names in [
        "z1 z1.5 z2 z2.5 z10",
        "z0.25 z0.5 z0.75",
        "s1.8 s1.9 s1.10 s1.11",
        "v2_9 v2_10 v2_11",
        "1.2.840.9 1.2.840.10 1.2.840.11",
        "a1_t900 a2_t1017 a3_t1200",
    ] {
        let sorted: Vec<_> = names.split(' ').map(|name| Path::new(&format!("{name}.tif")).into()).collect();
        assert_eq!(names::sort(&Vec::from_iter(sorted.iter().rev().cloned()), None).unwrap(), sorted);
    }
}
