//! What the command line cannot show: drafts, shared stores, and damaged files by the thousand.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use ndarray::{ArrayD, Slice};

use crate::{
    DType, Result, Samples, Source,
    formats::{self, Header, ReadOptions, Target, WriteOptions, zarr},
    volume::{Region, region_len, slab_shape, whole},
};

fn example(shape: &[usize]) -> (Header, ArrayD<u16>) {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut header = Header::bare(shape.into(), DType::U16);
    (header.spacing, header.unit) = (Some(vec![2.0, 1.0, 1.0]), Some("mm".into()));
    (header, ArrayD::from_shape_simple_fn(shape, || rng.u16(1..50)))
}

fn read(source: &mut dyn Source, region: &Region) -> Result<Samples> {
    let mut samples = Samples::new(source.dtype(), region_len(region))?;
    source.read(region, &mut samples).map(|()| samples)
}

fn assert_holds(path: &Path, values: &ArrayD<u16>) {
    let whole = whole(values.shape());
    let samples = read(&mut *formats::open(path, &ReadOptions::default()).unwrap().source, &whole).unwrap();
    assert!(samples.as_slice::<u16>().unwrap() == values.as_slice().unwrap());
}

#[test]
fn an_hdf5_draft_keeps_its_voxels_when_it_is_created_again() {
    let (folder, (header, values)) = (tempfile::tempdir().unwrap(), example(&[4, 5, 6]));
    for name in ["draft.h5", "draft.nxs"] {
        let target = Target::for_name(name.as_ref()).unwrap();
        for slices in [2..4, 0..2] {
            let region = vec![slices, 0..5, 0..6];
            let samples = read(&mut values.view(), &region).unwrap();
            target.create(folder.path(), &header).unwrap().write(&region, &samples).unwrap();
        }
        assert_holds(&folder.path().join(name), &values);
    }
}

#[test]
fn a_store_is_written_in_parts_and_opens_only_once_it_has_its_metadata() {
    let (folder, (header, values)) = (tempfile::tempdir().unwrap(), example(&[70, 70, 129]));
    let path = folder.path().join("a.OME.zarr");
    let target = Target::for_name(&path).unwrap();
    let store = target.as_store(&header, folder.path(), false);
    let write_part = |slices: std::ops::Range<usize>| {
        let mut source = values.slice_axis(ndarray::Axis(0), Slice::from(slices.clone()));
        let encoding = WriteOptions { buffer_bytes: 8 << 20, threads: 2, tick: &mut |_| Ok(()) };
        store.write_region(&[slices, 0..70, 0..129], &mut source, encoding)
    };
    let cut = zarr::chunk_shape(&header).unwrap()[0];
    assert!(write_part(0..cut - 1).is_err());
    std::thread::scope(|scope| {
        for slices in [cut..70, 0..cut, cut..70] {
            scope.spawn(|| write_part(slices).unwrap());
        }
    });
    assert!(formats::open(&path, &ReadOptions::default()).is_err_and(|error| error.to_string().contains("unfinished")));
    store.write_metadata().unwrap();
    assert_holds(&path, &values);
    assert_eq!(files(&path).len(), 2 + 2 * 2 * 2);
}

#[test]
fn a_store_that_goes_away_is_not_read_as_its_fill_value() {
    let (folder, (header, values)) = (tempfile::tempdir().unwrap(), example(&[4, 5, 6]));
    let encoding = WriteOptions { buffer_bytes: 0, threads: 1, tick: &mut |_| Ok(()) };
    Target::for_name("a.zarr".as_ref()).unwrap().encode(folder.path(), &header, &mut values.view(), encoding).unwrap();
    let mut input = formats::open(&folder.path().join("a.zarr"), &ReadOptions::default()).unwrap();
    fs::rename(folder.path().join("a.zarr"), folder.path().join("b.zarr")).unwrap();
    assert!(read(&mut *input.source, &whole(&header.shape)).is_err_and(|error| error.kind() == crate::ErrorKind::Io));
}

fn files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.into()] };
    let mut files: Vec<_> = entries.flat_map(|entry| files(&entry.unwrap().path())).collect();
    files.sort();
    files
}

/// Without truncating it to nothing first, which makes ext4 flush the file.
fn overwrite(path: &Path, bytes: &[u8]) {
    let mut file = fs::File::options().write(true).open(path).unwrap();
    file.write_all(bytes).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut fastrand::Rng) {
    const WORDS: [&str; 9] = ["0", "1", "-1", "4294967296", "18446744073709551615", "1e308", "[]", "null", "\"F\""];
    let digits: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at].is_ascii_digit()).collect();
    if bytes.starts_with(b"{") && !digits.is_empty() && rng.u8(..4) > 0 {
        let at = digits[rng.usize(..digits.len())];
        bytes.splice(at..=at, WORDS[rng.usize(..WORDS.len())].bytes());
        return;
    }
    // Structures lie mostly at the start of a file, and a shard's index at its end.
    let reach = bytes.len().min(1 << rng.u32(5..16));
    let near = rng.usize(..reach);
    let at = if rng.u8(..8) == 0 { bytes.len() - 1 - near } else { near };
    let (value, len) = ([0, 1, 0x7f, 0xff, rng.u8(..)][rng.usize(..5)], [1, 1, 2, 8][rng.usize(..4)]);
    bytes[at..].iter_mut().take(len).for_each(|byte| *byte = value);
}

/// `STILLVOX_FUZZ_ROUNDS` lengthens it, and `STILLVOX_FUZZ_SEEDS` names a folder of more files.
#[test]
fn damaged_files_give_errors_and_never_panic() {
    let (folder, (header, values)) = (tempfile::tempdir().unwrap(), example(&[4, 5, 6]));
    let target = |name: &str| Target::for_name(name.as_ref()).unwrap();
    target("own.nxs").create(folder.path(), &header).unwrap();
    let encoding = WriteOptions { buffer_bytes: 0, threads: 2, tick: &mut |_| Ok(()) };
    target("own.ome.zarr").encode(folder.path(), &header, &mut values.view(), encoding).unwrap();
    let corpus = std::env::var_os("STILLVOX_TEST_DATA").map(|data| Path::new(&data).join("corpus"));
    let public = corpus.iter().flat_map(|corpus| ["hdf5", "zarr"].map(|format| corpus.join(format)));
    for source in public.chain(std::env::var_os("STILLVOX_FUZZ_SEEDS").map(PathBuf::from)) {
        for file in files(&source).iter().filter(|file| file.metadata().unwrap().len() < 100_000) {
            let copy = folder.path().join(file.strip_prefix(&source).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(copy, fs::read(file).unwrap()).unwrap();
        }
    }

    let rounds = std::env::var("STILLVOX_FUZZ_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap());
    for entry in fs::read_dir(folder.path()).unwrap() {
        let path = entry.unwrap().path();
        let (files, mut rng, mut refused) = (files(&path), fastrand::Rng::with_seed(9), 0);
        let dataset = path.ends_with("compressed.hdf5").then(|| "dataset2".into());
        let try_reading = || {
            let options = ReadOptions { dataset: dataset.clone(), buffer_bytes: 1 << 20, ..ReadOptions::default() };
            let mut input = formats::open(&path, &options)?;
            let (shape, corner) = (&input.header.shape, slab_shape(&input.header.shape, 512));
            read(&mut *input.source, &whole(&corner))?;
            read(&mut *input.source, &shape.iter().zip(&corner).map(|(&side, corner)| side - corner..side).collect())
        };
        try_reading().unwrap();
        for _ in 0..rounds {
            let file = &files[rng.usize(..files.len())];
            let (intact, mut bytes) = (fs::read(file).unwrap(), fs::read(file).unwrap());
            (0..rng.usize(1..4)).for_each(|_| mutate(&mut bytes, &mut rng));
            overwrite(file, &bytes);
            refused += usize::from(try_reading().is_err());
            overwrite(file, &intact);
        }
        assert!(refused > 0, "{path:?}");
    }
}
