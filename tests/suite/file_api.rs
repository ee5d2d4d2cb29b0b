//! `stillvox::files`, as a Rust program uses it.

use std::{fs, ops::Range, path::Path};

use ndarray::{ArrayD, Slice};
use serde_json::Value;
use stillvox::{
    DType, Denoiser, DenoiserBuilder, Device, Element, ErrorKind, Norm, Samples, Sink, Source,
    files::{self, Header, Job, Options},
};

use crate::support::{assert_same_bits, noise, run};

fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

fn part_of<T: Element>(array: &ArrayD<T>, region: &[Range<usize>]) -> Samples {
    let mut samples = Samples::new(T::DTYPE, region.iter().map(Range::len).product()).unwrap();
    array.view().read(region, &mut samples).unwrap();
    samples
}

fn whole(shape: &[usize]) -> Vec<Range<usize>> {
    shape.iter().map(|&side| 0..side).collect()
}

fn save<T: Element>(path: &Path, header: &Header, array: &ArrayD<T>) {
    let mut writer = files::create(path, header).unwrap();
    writer.write(&whole(array.shape()), &part_of(array, &whole(array.shape()))).unwrap();
    writer.finish().unwrap();
}

fn load<T: Element>(path: &Path) -> ArrayD<T> {
    let mut reader = files::open(path).unwrap();
    let shape = reader.shape().to_vec();
    let mut samples = Samples::new(T::DTYPE, shape.iter().product()).unwrap();
    reader.read(&whole(&shape), &mut samples).unwrap();
    ArrayD::from_shape_vec(shape, samples.as_slice::<T>().unwrap().to_vec()).unwrap()
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn every_format_gives_back_what_was_written_in_any_order() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let volume = noise(&[5, 12, 14], 1).mapv(|value| (value * 60_000.0) as u16);
    let header = Header::new(volume.shape(), DType::U16).with_spacing(&[2.0, 0.5, 0.5], Some("mm")).unwrap();
    let suffixes = "tif ome.tif npy npy.gz nii nii.gz nrrd nhdr mha mhd mrc h5 nxs zarr ome.zarr png/ slices/";
    for suffix in suffixes.split(' ') {
        let path = folder.path().join(format!("{}.{suffix}", suffix.replace(['.', '/'], "-")));
        let mut boxes: Vec<_> = (0..5).flat_map(|z| [[z..z + 1, 0..12, 0..9], [z..z + 1, 0..12, 9..14]]).collect();
        rng.shuffle(&mut boxes);
        let mut writer = files::create(&path, &header).unwrap();
        boxes.iter().for_each(|region| writer.write(region, &part_of(&volume, region)).unwrap());
        assert!(!path.exists(), "{suffix}");
        writer.finish().unwrap();

        assert_eq!(load::<u16>(&path), volume, "{suffix}");
        let reader = files::open(&path).unwrap();
        if !suffix.starts_with("npy") && suffix != "png/" {
            let ratio = reader.header().spacing().map(|spacing| (100.0 * spacing[0] / spacing[2]).round());
            assert_eq!(ratio, Some(400.0), "{suffix}");
        }
    }
    assert!(!names_in(folder.path()).iter().any(|name| name.ends_with(".partial")));
    assert_eq!(crate::read_npy::<u16>(&folder.path().join("npy.npy")), volume);
}

#[test]
fn a_file_that_is_incomplete_or_abandoned_never_appears() {
    let (folder, volume) = (tempfile::tempdir().unwrap(), noise(&[4, 5], 1));
    for name in ["out.tif", "out.zarr"] {
        let start = || {
            let mut writer = files::create(folder.path().join(name), &Header::new(&[4, 5], DType::F32)).unwrap();
            // Twenty samples in all, but two of the rows twice.
            (0..2).for_each(|_| writer.write(&[0..2, 0..5], &part_of(&volume, &[0..2, 0..5])).unwrap());
            writer
        };
        drop(start());
        let error = start().finish().unwrap_err();
        assert!(error.to_string().contains("[2..4, 0..5] was never written"), "{error}");
        assert_eq!(names_in(folder.path()), [""; 0]);
    }
}

#[test]
fn a_file_is_replaced_only_when_forced_and_only_by_a_finished_one() {
    let folder = tempfile::tempdir().unwrap();
    let (path, header) = (folder.path().join("out.npy"), Header::new(&[4, 5], DType::F32));
    let [old, new] = [1, 2].map(|seed| noise(&[4, 5], seed));
    save(&path, &header, &old);
    assert_eq!(files::create(&path, &header).unwrap_err().setting(), Some("force"));

    let mut writer = Options::new().force(true).create(&path, &header).unwrap();
    writer.write(&whole(&[4, 5]), &part_of(&new, &whole(&[4, 5]))).unwrap();
    assert_same_bits(&load(&path), &old);
    writer.finish().unwrap();
    assert_same_bits(&load(&path), &new);
}

#[test]
fn wrong_headers_regions_and_types_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let header = || Header::new(&[4, 5], DType::F32);
    assert!(header().with_axes("ZYX").is_err() && header().with_axes("YY").is_err());
    for spacing in [&[1.0][..], &[1.0, 0.0], &[f64::NAN, 1.0]] {
        assert_eq!(header().with_spacing(spacing, None).unwrap_err().setting(), Some("spacing"));
    }
    assert!(header().with_spacing(&[1.0, 1.0], Some("mm\nElementDataFile = other")).is_err());
    assert_eq!(header().with_spacing(&[1.0, 2.0], None).unwrap().with_axes("CX").unwrap().spacing(), None);
    for shape in [&[0, 5][..], &[usize::MAX, 9], &[2; 4], &[2; 6], &[]] {
        assert!(files::create(folder.path().join("bad.tif"), &Header::new(shape, DType::U8)).is_err(), "{shape:?}");
    }

    for name in ["in.tif", "in.zarr", "in.nii.gz"] {
        let path = folder.path().join(name);
        save(&path, &header(), &noise(&[4, 5], 1));
        let mut reader = files::open(&path).unwrap();
        let mut writer = Options::new().force(true).create(&path, &header()).unwrap();
        for (region, dtype, len) in [
            (&[0..5, 0..5][..], DType::F32, 25),
            (&[0..4, 0..5, 0..1], DType::F32, 20),
            (&[0..4, 0..5], DType::F32, 19),
            (&[0..4, 0..5], DType::U32, 20),
        ] {
            let mut samples = Samples::new(dtype, len).unwrap();
            assert_eq!(reader.read(region, &mut samples).unwrap_err().kind(), ErrorKind::InvalidArgument);
            assert_eq!(writer.write(region, &samples).unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
        reader.read(&[2..2, 0..5], &mut Samples::new(DType::F32, 0).unwrap()).unwrap();
    }
}

#[test]
fn a_job_takes_the_files_axes_and_spacing_and_gives_what_an_array_gets() {
    let (folder, volume) = (tempfile::tempdir().unwrap(), noise(&[9, 2, 10, 11], 1));
    let [input, output] = ["in.ome.tif", "out.npy"].map(|name| folder.path().join(name));
    let header = Header::new(volume.shape(), DType::F32).with_axes("ZCYX").unwrap();
    save(&input, &header.with_spacing(&[3.0, 1.0, 1.0], Some("µm")).unwrap(), &volume);
    let settings = Denoiser::builder().weight(0.1).iterations(7);
    let (expected, _) = run(&settings.clone().axes("ZCYX").spacing(&[3.0, 1.0, 1.0]), &cpu(), &volume);

    let job = Job::new(&input, &output).force(true);
    let summary = job.run(&settings, &[cpu()]).unwrap();
    assert_same_bits(&load(&output), &expected);
    assert!(summary.certified && summary.parts.is_none() && summary.header.axes() == Some("ZCYX"));

    let region = [2..5, 0..2, 0..10, 4..11];
    let crop = expected.slice_each_axis(|axis| Slice::from(region[axis.axis.0].clone())).to_owned();
    for (job, settings) in [(job.clone().region("2:5,:,4:"), settings.clone()), (job.clone(), settings.region(&region))]
    {
        assert!(!job.run(&settings, &[cpu()]).unwrap().certified);
        assert_same_bits(&load(&output), &crop);
    }
    assert_eq!(job.part(2, 2).run(&Denoiser::builder(), &[cpu()]).unwrap_err().setting(), Some("part"));
}

#[test]
fn the_host_budget_that_a_jobs_error_offers_is_enough() {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("in.npy");
    save(&input, &Header::new(&[30; 3], DType::F32), &noise(&[30; 3], 1));
    let job = Job::new(&input, folder.path().join("out.npy"));
    let within = |bytes: u64| job.run(&Denoiser::builder().weight(0.1).iterations(5).host_memory(bytes), &[cpu()]);
    let error = within(1000).unwrap_err();
    assert_eq!((error.kind(), error.setting()), (ErrorKind::BudgetTooSmall, Some("host_memory")));
    within(error.needed_bytes().unwrap()).unwrap();
}

#[test]
fn a_key_that_a_record_lacks_is_that_settings_default() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.nrrd", "out.zarr"].map(|name| folder.path().join(name));
    let header = Header::new(&[6; 3], DType::F32).with_spacing(&[2.0, 1.0, 1.0], None).unwrap();
    save(&input, &header, &noise(&[6; 3], 1));
    let (job, defaults) = (Job::new(&input, &output).part(0, 2), Denoiser::builder());
    let rerun =
        |job: &Job, settings: DenoiserBuilder| job.run(&settings, &[cpu()]).map(|summary| summary.parts.unwrap());
    assert_eq!(rerun(&job, defaults.clone()).unwrap().missing, [1]);
    assert_eq!(files::open(&output).unwrap_err().kind(), ErrorKind::InvalidData);

    let path = output.join("stillvox-parts/run.json");
    let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    record["identity"].as_object_mut().unwrap().retain(|key, _| key == "input");
    fs::write(&path, record.to_string()).unwrap();
    rerun(&job, defaults.clone()).unwrap();
    for (setting, job, settings) in [
        ("norm", job.clone(), defaults.clone().norm(Norm::Anisotropic)),
        ("iterations", job.clone(), defaults.clone().iterations(9)),
        ("fill", job.clone(), defaults.clone().fill(0.0)),
        ("keep_nan", job.clone(), defaults.clone().keep_nan(true)),
        ("spacing", job.clone(), defaults.clone().spacing(&[1.0; 3])),
        ("dtype", job.clone().dtype(DType::I32), defaults.clone()),
        ("region", job.clone().region("1:,:,:"), defaults.clone()),
    ] {
        assert_eq!(rerun(&job, settings).unwrap_err().setting(), Some(setting));
    }

    record["identity"]["--deconvolve"] = "yes".into();
    fs::write(&path, record.to_string()).unwrap();
    assert!(rerun(&job, defaults).unwrap_err().to_string().contains("newer stillvox"));
}

#[test]
fn a_header_that_is_given_another_unit_stays_where_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.nrrd", "out.nrrd"].map(|name| folder.path().join(name));
    let text = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1 1 1\nencoding: raw\nspace: LPS\nspace origin: (1,2,3)\n\
                space directions: (2,0,0) (0,2,0) (0,0,2)\nspace units: \"m\" \"m\" \"m\"\n\nx";
    fs::write(&input, text).unwrap();
    let header = files::open(&input).unwrap().header().clone().with_spacing(&[2000.0; 3], Some("mm")).unwrap();
    save(&output, &header, &load::<u8>(&input));
    let written = fs::read_to_string(&output).unwrap();
    assert!(written.contains("space origin: (1000,2000,3000)"), "{written}");
}
