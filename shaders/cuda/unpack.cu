// The twin of unpack.wgsl.

namespace unpacking {

struct Params {
    u32 operation, encoding, source, output, count, constant, offsets, lists;
    u32 row_len, padded_len, fill, table, channels, channel_stride, values, groups;
};

struct Buffers {
    u32* batch;
};

enum Encoding : u32 { U8, I8, U16, I16, F16, WORD };
enum Operation : u32 { NORMALIZE, WIDEN_32, WIDEN_64, BYTES, LIST_NUMBERS, SCATTER };
enum : u32 { NONE = 0xffffffffu };

INLINE u32 fetch(const u32* batch, const Params& params, u32 index) {
    switch (params.encoding) {
        case U8: case I8: return (batch[params.source + index / 4] >> (index % 4 * 8)) & 0xffu;
        case U16: case I16: case F16: return (batch[params.source + index / 2] >> (index % 2 * 16)) & 0xffffu;
        case WORD: return batch[params.source + index];
        default: return params.constant;
    }
}

INLINE float from_half(u32 bits) {
    u32 magnitude = bits & 0x7fffu;
    u32 wide = (magnitude << 13) + (magnitude >= 0x7c00u ? 0x70000000u : 0x38000000u);
    if (magnitude < 0x400u) {
        wide = __float_as_uint(float(magnitude) / 16777216.0f);
    }
    return __uint_as_float(wide | ((bits & 0x8000u) << 16));
}

INLINE float to_float(const Params& params, u32 bits) {
    switch (params.encoding) {
        case U8: case U16: return float(bits);
        case I8: return float((signed char)bits);
        case I16: return float(short(bits));
        case F16: return from_half(bits);
        default: return __uint_as_float(bits);
    }
}

INLINE u32 locate(const u32* batch, const Params& params, u32 element) {
    if (params.padded_len == 0) {
        return element;
    }
    const u32* list = batch + params.offsets + element / params.padded_len;
    u32 index = list[0] * params.row_len + element % params.padded_len;
    return index < list[1] * params.row_len ? index : NONE;
}

INLINE u32 gather(const u32* batch, const Params& params, u32 element) {
    u32 index = locate(batch, params, element);
    if (index == NONE) {
        return params.fill;
    }
    u32 bits = fetch(batch, params, index);
    if (params.operation != NORMALIZE) {
        return bits;
    }
    const u32* entry = batch + params.table + 2 * (index / params.channel_stride % params.channels);
    return __float_as_uint((to_float(params, bits) - __uint_as_float(entry[0])) * __uint_as_float(entry[1]));
}

INLINE u32 four_bytes(const u32* batch, const Params& params, u32 word) {
    u32 packed = 0;
    for (u32 byte = 0; byte < 4 && 4 * word + byte < params.count; byte++) {
        packed |= gather(batch, params, 4 * word + byte) << (8 * byte);
    }
    return packed;
}

INLINE u32 list_of(const u32* batch, const Params& params, u32 row) {
    u32 low = 0, high = params.lists;
    while (high - low > 1) {
        u32 middle = (low + high) / 2;
        (batch[params.offsets + middle] <= row ? low : high) = middle;
    }
    return low;
}

INLINE void scatter(u32* batch, const Params& params, u32 list) {
    for (u32 index = batch[params.offsets + list]; index < batch[params.offsets + list + 1]; index++) {
        float value = params.values == NONE ? 1.0f : __uint_as_float(batch[params.values + index]);
        u32* place = batch + params.output + list * params.count + fetch(batch, params, index);
        *place = __float_as_uint(__uint_as_float(*place) + value);
    }
}

KERNEL unpack(Buffers buffers, Params params) {
    u32 *batch = buffers.batch, *output = batch + params.output;
    u32 words = params.operation == BYTES ? (params.count + 3) / 4 : params.count;
    u32 end = params.operation == SCATTER ? params.lists : words;
    for (u32 i = blockIdx.x * WORKGROUP + threadIdx.x; i < end; i += params.groups * WORKGROUP) {
        switch (params.operation) {
            case WIDEN_64: ((long long*)output)[i] = int(gather(batch, params, i)); break;
            case BYTES: output[i] = four_bytes(batch, params, i); break;
            case LIST_NUMBERS: output[i] = list_of(batch, params, i); break;
            case SCATTER: scatter(batch, params, i); break;
            default: output[i] = gather(batch, params, i);
        }
    }
}

}  // namespace unpacking
