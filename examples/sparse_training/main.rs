//! NNUE-style batches of 16,384 chess positions train a small model. `STILLVOX_DEVICE` chooses the
//! device. On wgpu the example's own shader takes the batches where they are.
//!
//! The model has a weight for each feature in each layer stack. It adds up those of White's
//! features, takes away those of Black's, and turns the sign for the side to move.

mod on_host;
mod on_wgpu;

use stillvox::{
    DType, Device,
    staging::{Dataset, DatasetError, Field, Loader, Sample, Schema},
};

const FEATURES: usize = 41_024;
const MOST_ACTIVE: usize = 32;
const STACKS: usize = 2;
const BATCH: usize = 16_384;
const LEARNING_RATE: f32 = 0.015;
/// The target is this much of the game's outcome, and the rest is the engine's score.
const OUTCOME_SHARE: f32 = 0.1;

/// Random positions, scored by weights that the model has to find.
struct Positions;

impl Dataset for Positions {
    fn len(&self) -> usize {
        8 * BATCH
    }

    fn get(&self, index: usize) -> Result<Sample, DatasetError> {
        let mut rng = fastrand::Rng::with_seed(index as u64);
        let pieces = rng.usize(16..=MOST_ACTIVE);
        let [white, black] = [(); 2].map(|()| (0..pieces).map(|_| rng.u16(..FEATURES as u16)).collect::<Vec<_>>());
        let worth = |side: &[u16]| side.iter().map(|&feature| f32::from(feature % 7) / 30.0).sum::<f32>();
        let white_to_move = rng.bool();
        let score = (worth(&white) - worth(&black)) * if white_to_move { 1.0 } else { -1.0 };
        Ok(Sample::new()
            .sparse("white", white, Some(vec![1.0; pieces]))
            .sparse("black", black, Some(vec![1.0; pieces]))
            .scalar("white_to_move", u8::from(white_to_move))
            .scalar("outcome", score.signum() as i8)
            .scalar("score", score)
            .scalar("stack", i32::from(pieces > 24)))
    }
}

fn main() -> stillvox::Result<()> {
    let device = Device::options().open()?;
    let side = Field::sparse(FEATURES).with_values().padded(MOST_ACTIVE);
    let schema = Schema::new()
        .field("white", side.clone())
        .field("black", side)
        .field("white_to_move", Field::dense(DType::U8, &[]).to_f32())
        .field("outcome", Field::dense(DType::I8, &[]).to_f32())
        .field("score", Field::dense(DType::F32, &[]))
        .field("stack", Field::dense(DType::I32, &[]));
    let loader = Loader::builder(Positions, schema).batch_size(BATCH).shuffle(1).drop_last(true).build(&device)?;

    let (shader, mut weights) = (on_wgpu::Model::new(&device)?, vec![0.0; FEATURES * STACKS]);
    let mut losses = Vec::new();
    for epoch in 0..3 {
        for batch in loader.epoch(epoch) {
            let batch = batch?;
            losses.push(match &shader {
                Some(model) => model.step(&batch)?,
                None => on_host::step(&mut weights, &batch)?,
            });
        }
        println!("epoch {epoch}: loss {:.4} on {}", losses[losses.len() - 1], device.info().id());
    }

    let statistics = loader.statistics();
    let padded_bytes = statistics.batches * (2 * BATCH * MOST_ACTIVE * 8) as u64;
    println!(
        "{statistics}\nthat is {:.0}% of padded indices and values",
        100.0 * statistics.bytes_sent as f64 / padded_bytes as f64
    );
    assert!(losses[losses.len() - 1] < losses[0] / 4.0 && statistics.bytes_sent < padded_bytes / 3, "{losses:?}");
    Ok(())
}
