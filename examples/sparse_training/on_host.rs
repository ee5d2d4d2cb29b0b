//! A training step on the host.

use ndarray::{CowArray, IxDyn};
use stillvox::{Element, Result, staging::Batch};

use crate::{LEARNING_RATE, MOST_ACTIVE, OUTCOME_SHARE, STACKS};

/// A view on the CPU backend, and a copy from any other.
fn array<'a, T: Element>(batch: &'a Batch, name: &str) -> Result<CowArray<'a, T, IxDyn>> {
    let array = batch.array(name)?;
    array.view().map(CowArray::from).or_else(|_| array.to_array().map(CowArray::from))
}

/// Returns the mean squared error before the step.
pub fn step(weights: &mut [f32], batch: &Batch) -> Result<f32> {
    let floats = |name| array::<f32>(batch, name);
    let sides = [
        (array::<i32>(batch, "white")?, floats("white.values")?, 1.0),
        (array(batch, "black")?, floats("black.values")?, -1.0),
    ];
    let (to_move, outcome, score, stack) =
        (floats("white_to_move")?, floats("outcome")?, floats("score")?, array::<i32>(batch, "stack")?);

    let (before, mut loss) = (weights.to_vec(), 0.0);
    for sample in 0..batch.indices().len() {
        let mut terms = Vec::with_capacity(2 * MOST_ACTIVE);
        for (indices, values, sign) in &sides {
            for slot in (0..MOST_ACTIVE).map(|slot| [sample, slot]).take_while(|&slot| indices[slot] >= 0) {
                terms.push((
                    indices[slot] as usize * STACKS + stack[sample] as usize,
                    sign * values[slot] * (2.0 * to_move[sample] - 1.0),
                ));
            }
        }
        let target = OUTCOME_SHARE * outcome[sample] + (1.0 - OUTCOME_SHARE) * score[sample];
        let error = terms.iter().map(|&(weight, factor)| before[weight] * factor).sum::<f32>() - target;
        terms.iter().for_each(|&(weight, factor)| weights[weight] -= LEARNING_RATE * error * factor);
        loss += error * error;
    }
    Ok(loss / batch.indices().len() as f32)
}
