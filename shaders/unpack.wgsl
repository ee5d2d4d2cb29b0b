// Expands one array of a batch from its compact form. src/kernel/unpack.rs documents the fields.

struct Params {
    operation: u32,
    encoding: u32,
    source: u32,
    output: u32,
    count: u32,
    constant: u32,
    offsets: u32,
    lists: u32,
    row_len: u32,
    padded_len: u32,
    fill: u32,
    table: u32,
    channels: u32,
    channel_stride: u32,
    values: u32,
    groups: u32,
}

const WORKGROUP = 256u;
const NONE = 0xffffffffu;

const U8 = 0u;
const I8 = 1u;
const U16 = 2u;
const I16 = 3u;
const F16 = 4u;
const WORD = 5u;

const NORMALIZE = 0u;
const WIDEN_32 = 1u;
const WIDEN_64 = 2u;
const BYTES = 3u;
const LIST_NUMBERS = 4u;
const SCATTER = 5u;

// The first two parameters again, fixed when a pipeline is built. Microsoft's FXC fails with an
// internal error on a shader that chooses among the operations as it runs.
override OPERATION: u32;
override ENCODING: u32;

@group(0) @binding(0) var<storage, read_write> batch: array<u32>;
@group(0) @binding(1) var<uniform> params: Params;

// A sample's bits, zero-extended.
fn fetch(index: u32) -> u32 {
    switch ENCODING {
        case U8, I8: { return (batch[params.source + index / 4u] >> (index % 4u * 8u)) & 0xffu; }
        case U16, I16, F16: { return (batch[params.source + index / 2u] >> (index % 2u * 16u)) & 0xffffu; }
        case WORD: { return batch[params.source + index]; }
        default: { return params.constant; }
    }
}

// By hand, because unpack2x16float may flush the smallest values to zero.
fn from_half(bits: u32) -> f32 {
    let magnitude = bits & 0x7fffu;
    var wide = (magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
    if magnitude < 0x400u {
        wide = bitcast<u32>(f32(magnitude) / 16777216.0);
    }
    return bitcast<f32>(wide | ((bits & 0x8000u) << 16u));
}

fn to_float(bits: u32) -> f32 {
    switch ENCODING {
        case U8, U16: { return f32(bits); }
        case I8: { return f32(bitcast<i32>(bits << 24u) >> 24u); }
        case I16: { return f32(bitcast<i32>(bits << 16u) >> 16u); }
        case F16: { return from_half(bits); }
        default: { return bitcast<f32>(bits); }
    }
}

// The sample that an element of the output comes from, or NONE in the padding.
fn locate(element: u32) -> u32 {
    if params.padded_len == 0u {
        return element;
    }
    let list = params.offsets + element / params.padded_len;
    let index = batch[list] * params.row_len + element % params.padded_len;
    return select(NONE, index, index < batch[list + 1u] * params.row_len);
}

fn gather(element: u32) -> u32 {
    let index = locate(element);
    if index == NONE {
        return params.fill;
    }
    if OPERATION != NORMALIZE {
        return fetch(index);
    }
    let entry = params.table + 2u * (index / params.channel_stride % params.channels);
    return bitcast<u32>((to_float(fetch(index)) - bitcast<f32>(batch[entry])) * bitcast<f32>(batch[entry + 1u]));
}

fn four_bytes(word: u32) -> u32 {
    var packed = 0u;
    for (var byte = 0u; byte < 4u && 4u * word + byte < params.count; byte++) {
        packed |= gather(4u * word + byte) << (8u * byte);
    }
    return packed;
}

// The last list that starts at or before the row.
fn list_of(row: u32) -> u32 {
    var low = 0u;
    var high = params.lists;
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if batch[params.offsets + middle] <= row {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

// One invocation takes a whole list, so repeated indices add up in a fixed order.
fn scatter(list: u32) {
    for (var index = batch[params.offsets + list]; index < batch[params.offsets + list + 1u]; index++) {
        var value = 1.0;
        if params.values != NONE {
            value = bitcast<f32>(batch[params.values + index]);
        }
        let place = params.output + list * params.count + fetch(index);
        batch[place] = bitcast<u32>(bitcast<f32>(batch[place]) + value);
    }
}

@compute @workgroup_size(WORKGROUP)
fn unpack(@builtin(global_invocation_id) id: vec3<u32>) {
    let words = select(params.count, (params.count + 3u) / 4u, OPERATION == BYTES);
    let end = select(words, params.lists, OPERATION == SCATTER);
    for (var i = id.x; i < end; i += params.groups * WORKGROUP) {
        switch OPERATION {
            case WIDEN_64: {
                let low = gather(i);
                batch[params.output + 2u * i] = low;
                batch[params.output + 2u * i + 1u] = bitcast<u32>(bitcast<i32>(low) >> 31u);
            }
            case BYTES: { batch[params.output + i] = four_bytes(i); }
            case LIST_NUMBERS: { batch[params.output + i] = list_of(i); }
            case SCATTER: { scatter(i); }
            default: { batch[params.output + i] = gather(i); }
        }
    }
}
