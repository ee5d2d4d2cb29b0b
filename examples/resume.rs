//! Denoises a TIFF into a Zarr store, stops halfway as a cluster's time limit would, and resumes.
//!
//! It needs only the `files` feature: `stillvox = { version = "0.1", default-features = false, features = ["files"] }`.

use std::{
    error::Error,
    fs,
    ops::ControlFlow,
    path::Path,
    time::{Duration, Instant},
};

use stillvox::{
    DType, Denoiser, Device, ErrorKind, Method, Samples, Sink, Source,
    files::{self, Header, Job},
};

const SIDE: usize = 160;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::temp_dir().join(format!("stillvox-resume-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let [scan, resumed, unbroken] = ["scan.tif", "resumed.zarr", "unbroken.zarr"].map(|name| folder.join(name));
    write_scan(&scan)?;

    let devices = [Device::options().open()?];
    let settings = Denoiser::builder().weight(60.0).method(Method::Ramp).device_memory(32 << 20);
    // With no checkpoint to find, a job that may resume starts from the beginning.
    let job = Job::new(&scan, &resumed).resume(true);

    let started = Instant::now();
    let stopped = job.run_with_progress(&settings, &devices, |stage, fraction| {
        if stage != "denoising" || fraction < 0.6 {
            return ControlFlow::Continue(());
        }
        // A job that ran for less than a second keeps no checkpoint, and this one is small.
        std::thread::sleep(Duration::from_secs(2).saturating_sub(started.elapsed()));
        ControlFlow::Break(())
    });
    assert_eq!(stopped.map(drop).map_err(|error| error.kind()), Err(ErrorKind::Cancelled));
    assert!(!resumed.exists() && folder.join("resumed.zarr.partial/checkpoint.json").exists());
    println!("stopped, with a checkpoint and no output");

    let summary = job.run(&settings, &devices)?;
    println!("resumed; the result is within {:.2} RMS of the exact solution", summary.report.rms_error_bound);

    Job::new(&scan, &unbroken).run(&settings, &devices)?;
    assert!(read_all(&resumed)?.as_bytes() == read_all(&unbroken)?.as_bytes());
    println!("it is identical to the result of a job that was never stopped");
    Ok(fs::remove_dir_all(folder)?)
}

/// A bright ball in noise, written a slice at a time.
fn write_scan(path: &Path) -> stillvox::Result<()> {
    let header = Header::new(&[SIDE; 3], DType::U16).with_spacing(&[0.5; 3], Some("µm"))?;
    let (mut writer, mut slice) = (files::create(path, &header)?, Samples::new(DType::U16, SIDE * SIDE)?);
    let mut seed = 1_u32;
    for z in 0..SIDE {
        for (index, voxel) in slice.as_mut_slice::<u16>()?.iter_mut().enumerate() {
            let squared_radius: usize =
                [z, index / SIDE, index % SIDE].map(|at| at.abs_diff(SIDE / 2).pow(2)).iter().sum();
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            *voxel = if squared_radius < 50 * 50 { 2000 } else { 1000 } + (seed >> 24) as u16;
        }
        writer.write(&[z..z + 1, 0..SIDE, 0..SIDE], &slice)?;
    }
    writer.finish()
}

fn read_all(path: &Path) -> stillvox::Result<Samples> {
    let mut reader = files::open(path)?;
    let mut samples = Samples::new(reader.dtype(), reader.shape().iter().product())?;
    reader.read(&[0..SIDE, 0..SIDE, 0..SIDE], &mut samples).map(|()| samples)
}
