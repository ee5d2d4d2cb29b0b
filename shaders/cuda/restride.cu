// Copies an array from one layout to another. Only CUDA has it, since only there are a framework's arrays borrowed.

namespace restriding {

typedef unsigned long long u64;
enum : u32 { MOST_AXES = 6 };

// The fastest axis comes first. Strides are in bytes.
struct Params {
    u64 count;
    u64 shape[MOST_AXES];
    long long from_strides[MOST_AXES], to_strides[MOST_AXES];
    u32 axes, sample_bytes, groups;
};

struct Buffers {
    const char* from;
    char* to;
};

KERNEL restride(Buffers buffers, Params params) {
    for (u64 i = blockIdx.x * WORKGROUP + threadIdx.x; i < params.count; i += params.groups * WORKGROUP) {
        const char* from = buffers.from;
        char* to = buffers.to;
        u64 rest = i;
        UNROLL for (u32 axis = 0; axis < MOST_AXES; axis++) {
            if (axis < params.axes) {
                u64 outer = axis + 1 < params.axes ? rest / params.shape[axis] : 0;
                long long at = rest - outer * params.shape[axis];
                from += at * params.from_strides[axis];
                to += at * params.to_strides[axis];
                rest = outer;
            }
        }
        switch (params.sample_bytes) {
            case 1: *to = *from; break;
            case 2: *(short*)to = *(const short*)from; break;
            case 4: *(u32*)to = *(const u32*)from; break;
            default: *(u64*)to = *(const u64*)from;
        }
    }
}

}  // namespace restriding
