//! Seeded damage to good files. `STILLVOX_FUZZ_CASES` makes the run longer, and `STILLVOX_FUZZ_FILES`
//! names a folder of more files to start from.

use std::{env, fs, panic, path::Path};

use super::{random_region, read, samples};
use crate::{
    Result,
    formats::{ReadOptions, Target, open},
    volume::{Axes, region_len},
};

const WORDS: &str = "0|1|-1|3|4|65536|2147483648|18446744073709551615|1e308|1e-320|nan|inf|none|(|)|()|\"|%d|\n|é|,| |";

fn mutate(bytes: &mut Vec<u8>, rng: &mut fastrand::Rng) {
    let reach = [128, 600, usize::MAX][rng.usize(..3)];
    let at = rng.usize(..bytes.len().clamp(1, reach));
    let run = |most: usize, keep: fn(&u8) -> bool| at + bytes[at..].iter().take(most).take_while(|b| keep(b)).count();
    let (range, new): (_, Vec<u8>) = match rng.u8(..16) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (at..run(200, |&byte| byte != b'\n'), Vec::new()),
        2 => (at..at, bytes[at..run(rng.usize(..80), |_| true)].into()),
        3..7 => {
            let words: Vec<&str> = WORDS.split('|').collect();
            (at..run(20, u8::is_ascii_alphanumeric), words[rng.usize(..words.len())].into())
        }
        7..11 => {
            let extreme = [0, 1, 7, u32::MAX, 0x7fff_ffff, 0x8000_0000, 0x7f80_0000, 0x7f7f_ffff][rng.usize(..8)];
            (at / 4 * 4..bytes.len().min(at / 4 * 4 + 4), extreme.to_le_bytes().into())
        }
        _ => (at..run(1, |_| true), vec![[0, 1, 255, rng.u8(..)][rng.usize(..4)]]),
    };
    bytes.splice(range, new);
}

/// Reads what it can, and lays out the header in every format.
fn exercise(path: &Path, seed: u64) -> Result<()> {
    let (mut input, mut rng) = (open(path, &ReadOptions::default())?, fastrand::Rng::with_seed(seed));
    for _ in 0..3 {
        let region = random_region(&mut rng, &input.header.shape);
        if region_len(&region) < 1 << 20 {
            read(&mut *input.source, &region)?;
        }
    }
    input.header.axes = Some(Axes::resolve(input.header.axes.as_ref(), &input.header.shape)?);
    for name in ["a.tif", "a.ome.tif", "a/", "a.png", "a.png/", "a.nrrd", "a.mha", "a.mrc", "a.nii", "a.ome.zarr"] {
        let _ = Target::for_name(name.as_ref())?.fitted_to(&input.header);
    }
    Ok(())
}

#[test]
fn no_damage_makes_a_reader_panic() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
    let names = samples::write_all(folder.path()).1.into_iter().chain(["a.png/slice_0000.png", "runs.bmp"]);
    let more = env::var_os("STILLVOX_FUZZ_FILES").into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let paths = names.map(|name| folder.path().join(name)).chain(more.map(|entry| entry.unwrap().path()));
    let seeds: Vec<_> = paths.filter_map(|path| Some((path.file_name()?.to_owned(), fs::read(path).ok()?))).collect();
    let cases = env::var("STILLVOX_FUZZ_CASES").map_or(6000, |cases| cases.parse().unwrap());
    let mut read_well = 0;
    for (case, (name, good)) in (0..cases).zip(seeds.iter().cycle()) {
        let (path, mut bytes) = (folder.path().join(name), good.clone());
        (0..rng.usize(1..4)).for_each(|_| mutate(&mut bytes, &mut rng));
        // Some file systems flush a file to the disk when it is overwritten.
        let _ = fs::remove_file(&path);
        fs::write(&path, &bytes).unwrap();
        let outcome = panic::catch_unwind(|| exercise(&path, case).is_ok());
        read_well += u64::from(outcome.unwrap_or_else(|_| panic!("case {case}, {name:?}: {}", bytes.escape_ascii())));
    }
    assert!(cases / 20 < read_well && read_well < cases, "{read_well} of {cases} were read");
}
