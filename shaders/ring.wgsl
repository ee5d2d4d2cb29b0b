// What the sweep's shaders share: their parameters, and the ring of slices.
// This file and tv.wgsl go in front of each of the others.

// The step sizes of a primal step and of a dual one, whose sigma is over the spacing.
struct Phase {
    sigma: vec3<f32>,
    b: f32,
}

struct Params {
    // The window's first voxel within the tile.
    origin: vec3<u32>,
    // Floats from one row to the next.
    pitch: u32,
    // The window's size.
    extent: vec3<u32>,
    // Floats from one slice to the next.
    slice: u32,
    // The tile's size.
    size: vec3<u32>,
    ring_slices: u32,
    // The workgroup's shape, as powers of two.
    group_log2: vec3<u32>,
    // Where the window's first slice lies in the ring.
    slot: u32,
    // Where the copy of the ring that is read starts, in u and p.
    copy_start: u32,
    // Zero for an image, which has no py.
    has_y: u32,
    // Which fields travel beside the samples: none, DUAL or STATE.
    carry: u32,
    // Workgroups in a launch that strides over the window.
    groups: u32,
    // What the data is multiplied by as it is loaded, or the result as it is emitted.
    scale: f32,
    // The width of a sample in the inbox or outbox. Below 32 it is an integer, with this least value.
    sample_bits: u32,
    sample_min: i32,
    // Adding it changes no number. It is here so that the compiler cannot know that.
    negative_zero: f32,
    // For a blocked launch: the part of the window that it keeps, the copy that it writes, and the
    // slices that each workgroup keeps.
    kept_from: vec3<u32>,
    other_copy_start: u32,
    kept_to: vec3<u32>,
    march: u32,
    // The plain kernel has only the first.
    phases: array<Phase, 4>,
    thetas: vec4<f32>,
    pointwise: Pointwise,
    // For TGV: the dual step, which is not over the spacing, and the step of v. For loading a warm start: what
    // the dual fields are multiplied by, and what v is.
    sigma: f32,
    v_step: f32,
    // The channels that share one norm.
    channels: u32,
}

const WORKGROUP = 256u;
const DUAL = 1u;
const STATE = 2u;

// Some of the parameters again, fixed when a pipeline is built. Some drivers compile a shader afresh at each
// launch if it branches on a uniform.
override HAS_Y: bool;
override CARRY: u32;
override SAMPLE_BITS: u32;
override CHANNELS: u32;

// The six buffers before these hold the model's fields.
@group(0) @binding(6) var<storage, read_write> inbox: array<u32>;
@group(0) @binding(7) var<storage, read_write> outbox: array<u32>;
@group(0) @binding(8) var<uniform> params: Params;

// A voxel's index in u and p, and its neighbours'. Across a face the neighbour is the voxel itself.
struct Site {
    // Its index in f and ahead, which have one copy.
    single: u32,
    here: u32,
    next: vec3<u32>,
    previous: vec3<u32>,
}

fn ring_floats() -> u32 {
    return params.ring_slices * params.slice;
}

fn slice_start(slot: u32) -> u32 {
    return select(slot, slot - params.ring_slices, slot >= params.ring_slices) * params.slice;
}

// An invocation's place in the window, in a launch that has one for each voxel.
fn offset_of(group: vec3<u32>, invocation: u32) -> vec3<u32> {
    let log2_side = params.group_log2;
    let shift = vec3(0u, log2_side.x, log2_side.x + log2_side.y);
    return (group << log2_side) + ((vec3(invocation) >> shift) & ((vec3(1u) << log2_side) - 1u));
}

// `offset` is the voxel's place in the window.
fn site_at(offset: vec3<u32>) -> Site {
    let at = params.origin + offset;
    let slot = params.slot + offset.z;
    let in_slice = params.copy_start + at.y * params.pitch + at.x;
    let here = slice_start(slot) + in_slice;
    let below = select(slot, params.ring_slices, slot == 0u) - 1u;
    let next = vec3(here + 1u, here + params.pitch, slice_start(slot + 1u) + in_slice);
    let previous = vec3(here - 1u, here - params.pitch, slice_start(below) + in_slice);
    return Site(
        here - params.copy_start,
        here,
        select(vec3(here), next, at + 1u < params.size),
        select(vec3(here), previous, at > vec3(0u)),
    );
}

// The place in the window of the voxel with this index in the inbox or outbox.
fn unpack(index: u32) -> vec3<u32> {
    let row = index / params.extent.x;
    return vec3(index % params.extent.x, row % params.extent.y, row / params.extent.y);
}

fn window_voxels() -> u32 {
    return params.extent.x * params.extent.y * params.extent.z;
}

fn window_samples() -> u32 {
    return window_voxels() * CHANNELS;
}

// Words that the window's samples take in the inbox or outbox.
fn sample_words() -> u32 {
    let per_word = 32u / SAMPLE_BITS;
    return (window_samples() + per_word - 1u) / per_word;
}

// A restored field. That of a warm start is multiplied by its gain.
fn warmed(field: vec3<f32>, gain: f32) -> vec3<f32> {
    return select(field, field * gain, CARRY == DUAL);
}
