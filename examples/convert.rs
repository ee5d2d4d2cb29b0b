//! Copies a volume to another format, a slice at a time. Either name may be the address of a Zarr store.
//!
//! ```sh
//! cargo run --release --example convert scan.tif s3://bucket/scan.ome.zarr
//! ```
//!
//! With no arguments, it converts a small volume of its own.

use std::path::{Path, PathBuf};

use stillvox::{DType, Samples, Sink, Source, files};

fn convert(input: &Path, output: &Path) -> stillvox::Result<()> {
    let mut reader = files::open(input)?;
    // The header carries the voxel size, the channels and the levels of any pyramid.
    let mut writer = files::create(output, reader.header())?;
    let shape = reader.shape().to_vec();
    let mut region = Vec::from_iter(shape.iter().map(|&side| 0..side));
    let mut slice = Samples::new(reader.dtype(), shape[1..].iter().product())?;
    for index in 0..shape[0] {
        region[0] = index..index + 1;
        reader.read(&region, &mut slice)?;
        writer.write(&region, &slice)?;
    }
    writer.finish()?;
    println!("wrote {shape:?} samples as {}", files::open(output)?.format());
    Ok(())
}

fn main() -> stillvox::Result<()> {
    if let [input, output] = &Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))[..] {
        return convert(input, output);
    }
    let folder = tempfile::tempdir()?;
    let [input, output] = ["blank.tif", "blank.ome.zarr"].map(|name| folder.path().join(name));
    let mut writer = files::create(&input, &files::Header::new(&[4, 8, 8], DType::U8))?;
    writer.write(&[0..4, 0..8, 0..8], &Samples::new(DType::U8, 256)?)?;
    writer.finish()?;
    convert(&input, &output)
}
