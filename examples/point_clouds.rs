//! 480 point clouds, cached in ordinary memory, go through a pinned pool a tenth of their size for
//! three epochs. `STILLVOX_DEVICE` chooses the device.

use ndarray::{Array1, Array2, Axis};
use stillvox::{
    DType, Device,
    staging::{self, Dataset, DatasetError, Field, Loader, Sample, Schema},
};

const PINNED_BYTES: u64 = 12 << 20;

/// Stands in for scans on a disk. Every point of cloud `i` has `i` as its x.
struct Scans;

fn points_in(index: usize) -> usize {
    8000 + index * 7919 % 4000
}

impl Dataset for Scans {
    fn len(&self) -> usize {
        480
    }

    fn get(&self, index: usize) -> Result<Sample, DatasetError> {
        let (points, mut rng) = (points_in(index), fastrand::Rng::with_seed(index as u64));
        let sample = Sample::new()
            .array(
                "coords",
                Array2::from_shape_fn((points, 3), |(_, axis)| if axis == 0 { index as f32 } else { rng.f32() }),
            )
            .array("feats", Array2::from_shape_simple_fn((points, 4), || rng.i16(..)))
            .array("targets", Array1::from_shape_simple_fn(points, || rng.i32(0..20)))
            .array("mask", Array1::<u8>::ones(points))
            .text("file", format!("scan_{index:03}.ply"));
        Ok(if index.is_multiple_of(2) { sample.array("rgb", Array2::from_elem((points, 3), 255_u8)) } else { sample })
    }
}

fn main() -> stillvox::Result<()> {
    let device = Device::options().open()?;
    staging::set_budgets(&device, PINNED_BYTES, 64 << 20)?;
    let schema = Schema::new()
        .field("coords", Field::ragged(DType::F32, &[3]))
        .field("feats", Field::ragged(DType::I16, &[4]).normalize(0, &[0.0], &[32768.0]))
        .field("targets", Field::ragged(DType::I32, &[]))
        .field("mask", Field::ragged(DType::U8, &[]))
        .field("rgb", Field::ragged(DType::U8, &[3]).normalize(0, &[0.0], &[255.0]).optional())
        .field("file", Field::text());
    let loader = Loader::builder(Scans, schema).batch_size(8).shuffle(1).cache(1 << 30).build(&device)?;

    for epoch in 0..3 {
        let mut points = 0;
        for batch in loader.epoch(epoch) {
            let batch = batch?;
            // A training step would take the arrays where they are. This one reads two back to check them.
            let (coords, owners) =
                (batch.array("coords")?.to_array::<f32>()?, batch.array("coords.batch")?.to_array::<i32>()?);
            assert!(
                coords
                    .index_axis(Axis(1), 0)
                    .iter()
                    .zip(&owners)
                    .all(|(&x, &owner)| x == batch.indices()[owner as usize] as f32)
            );
            assert_eq!(batch.text("file")?[0], format!("scan_{:03}.ply", batch.indices()[0]));
            points += owners.len();
        }
        assert_eq!(points, (0..480).map(points_in).sum::<usize>());
        println!("epoch {epoch}: {points} points on {}", device.info().id());
    }

    let statistics = loader.statistics();
    println!("{statistics}");
    assert!(statistics.peak_pinned_bytes <= PINNED_BYTES && statistics.cache_misses == 480);
    Ok(())
}
