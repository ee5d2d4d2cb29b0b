// One training step, an invocation for each position. Weights are fixed-point, so that atomics can
// add to them.

override MOST_ACTIVE: u32;
override STACKS: i32;
override LEARNING_RATE: f32;
override OUTCOME_SHARE: f32;
// 1 for White's features and -1 for Black's.
override SIDE: f32;

const ONE = 16777216.0;

@group(0) @binding(0) var<storage, read_write> weights: array<atomic<i32>>;
// Each position's error, from White's point of view.
@group(0) @binding(1) var<storage, read_write> errors: array<f32>;
@group(0) @binding(2) var<storage> indices: array<i32>;
@group(0) @binding(3) var<storage> values: array<f32>;
@group(0) @binding(4) var<storage> stack: array<i32>;
@group(0) @binding(5) var<storage> white_to_move: array<f32>;
@group(0) @binding(6) var<storage> outcome: array<f32>;
@group(0) @binding(7) var<storage> score: array<f32>;

@compute @workgroup_size(64)
fn start(@builtin(global_invocation_id) id: vec3<u32>) {
    errors[id.x] = (1.0 - 2.0 * white_to_move[id.x]) * mix(score[id.x], outcome[id.x], OUTCOME_SHARE);
}

@compute @workgroup_size(64)
fn forward(@builtin(global_invocation_id) id: vec3<u32>) {
    for (var slot = id.x * MOST_ACTIVE; slot < (id.x + 1u) * MOST_ACTIVE && indices[slot] >= 0; slot++) {
        errors[id.x] += SIDE * values[slot] * f32(atomicLoad(&weights[indices[slot] * STACKS + stack[id.x]])) / ONE;
    }
}

@compute @workgroup_size(64)
fn backward(@builtin(global_invocation_id) id: vec3<u32>) {
    for (var slot = id.x * MOST_ACTIVE; slot < (id.x + 1u) * MOST_ACTIVE && indices[slot] >= 0; slot++) {
        atomicSub(&weights[indices[slot] * STACKS + stack[id.x]], i32(LEARNING_RATE * errors[id.x] * SIDE * values[slot] * ONE));
    }
}
