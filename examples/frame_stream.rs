//! 2,407 depth frames are staged by one thread and denoised on the device by another, in flat
//! memory. `STILLVOX_DEVICE` chooses the device.

use ndarray::Array3;
use stillvox::{
    DType, Denoiser, Device, DeviceArray,
    staging::{Arrays, Field, Schema, Stager},
};

const FRAMES: usize = 2407;
const SHAPE: [usize; 3] = [1, 48, 64];

/// Millimetres to a wall, and to a box that moves across it.
fn scene(frame: usize) -> Array3<u16> {
    Array3::from_shape_fn(SHAPE, |(_, y, x)| if (12..36).contains(&y) && (x + frame) % 64 < 24 { 1500 } else { 3000 })
}

fn main() -> stillvox::Result<()> {
    let device = Device::options().open()?;
    // Frames travel as u16, and become f32 metres on the device.
    let depth = Field::dense(DType::U16, &SHAPE[1..]).normalize(0, &[0.0], &[1000.0]);
    let (mut producer, mut frames) = Stager::new(&device, Schema::new().field("depth", depth))?.channel();
    let camera = std::thread::spawn(move || {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..FRAMES).try_for_each(|frame| {
            let noisy = scene(frame).mapv(|depth| depth + rng.u16(..=100) - 50);
            producer.send(&Arrays::new(1).dense("depth", noisy.view()))
        })
    });

    let mut denoiser = Denoiser::builder().weight(0.04).iterations(20).build(&device)?;
    let mut clean = DeviceArray::zeros(&device, &SHAPE, DType::F32)?;
    let (mut worst_error, mut first_allocations) = (0.0_f32, None);
    while let Some(batch) = frames.next() {
        let batch = batch?;
        denoiser.run(&mut batch.array("depth")?, &mut clean)?;
        let frame = batch.indices()[0];
        if frame.is_multiple_of(100) {
            let error = clean.to_array::<f32>()? * 1000.0 - scene(frame).mapv(f32::from);
            worst_error = worst_error.max(error.std(0.0));
        }
        let allocations = frames.statistics().allocations;
        assert_eq!(*first_allocations.get_or_insert(allocations), allocations);
    }
    camera.join().expect("the camera's thread panicked")?;

    println!("noise fell from 29 mm to at most {worst_error:.1} mm on {}\n{}", device.info().id(), frames.statistics());
    assert!(worst_error < 15.0 && frames.statistics().batches == FRAMES as u64);
    Ok(())
}
