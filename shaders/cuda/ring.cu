// The twin of ring.wgsl, which documents the fields.

typedef unsigned int u32;

// The emulator in tests/ has its own, to count traffic, to find races and to do without PTX.
#ifdef __CUDACC__
template <class T>
using Global = T*;
typedef float SharedFloat;

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// One instruction, with a relative error of at most 2^-22.9.
__device__ __forceinline__ float inverse_sqrt(float value) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}
#endif

struct Index3 {
    u32 x, y, z;
};

struct Vec3 {
    float x, y, z;
};

struct Stage {
    Vec3 sigma;
    float b;
};

struct Params {
    Index3 origin;
    u32 pitch;
    Index3 extent;
    u32 slice;
    Index3 size;
    u32 ring_slices;
    Index3 group_log2;
    u32 slot;
    Vec3 inverse_spacing;
    float weight;
    float lower;
    float upper;
    u32 side;
    u32 has_y;
    u32 carry;
    u32 groups;
    float scale;
    u32 rule;
    u32 sample_bits;
    int sample_min;
    float negative_zero;
    alignas(16) Index3 kept_from;
    u32 other_side;
    Index3 kept_to;
    u32 march;
    Stage stages[4];
    float thetas[4];
};

struct Ring {
    Global<float> f, u, ahead, px, pz, py;
    Global<u32> inbox, outbox;
};

struct Site {
    u32 single, here;
    Index3 next, previous;
};

#define WORKGROUP 256u
#define DUAL 1u
#define STATE 2u
#define ANISOTROPIC 1u
#define MASKED 2u
#define NO_AHEAD 4u
#define OPENING 8u
#define OUTSIDE_FROM 1e20f
#define KERNEL extern "C" __global__ void __launch_bounds__(WORKGROUP)
#define INLINE __device__ __forceinline__

INLINE float clamp(float value, float lower, float upper) {
    return fminf(fmaxf(value, lower), upper);
}

INLINE float dot(Vec3 a, Vec3 b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

INLINE u32 slice_start(const Params& params, u32 slot) {
    return (slot >= params.ring_slices ? slot - params.ring_slices : slot) * params.slice;
}

INLINE Site site_at(const Params& params, Index3 offset) {
    Index3 at = {params.origin.x + offset.x, params.origin.y + offset.y, params.origin.z + offset.z};
    u32 slot = params.slot + offset.z;
    u32 in_slice = params.side + at.y * params.pitch + at.x;
    u32 here = slice_start(params, slot) + in_slice;
    u32 below = (slot == 0 ? params.ring_slices : slot) - 1;
    Index3 next = {
        at.x + 1 < params.size.x ? here + 1 : here,
        at.y + 1 < params.size.y ? here + params.pitch : here,
        at.z + 1 < params.size.z ? slice_start(params, slot + 1) + in_slice : here,
    };
    Index3 previous = {
        at.x > 0 ? here - 1 : here,
        at.y > 0 ? here - params.pitch : here,
        at.z > 0 ? slice_start(params, below) + in_slice : here,
    };
    return {here - params.side, here, next, previous};
}

INLINE Index3 unpack(const Params& params, u32 index) {
    u32 row = index / params.extent.x;
    return {index % params.extent.x, row % params.extent.y, row / params.extent.y};
}

INLINE u32 window_voxels(const Params& params) {
    return params.extent.x * params.extent.y * params.extent.z;
}

INLINE u32 sample_words(const Params& params) {
    u32 per_word = 32 / params.sample_bits;
    return (window_voxels(params) + per_word - 1) / per_word;
}

INLINE bool is_outside(u32 rule, float value) {
    return (rule & MASKED) && value > OUTSIDE_FROM;
}

INLINE float starting_value(const Params& params, u32 rule, float data) {
    return is_outside(rule, data) ? data : clamp(data, params.lower, params.upper);
}

INLINE Vec3 on_edges(u32 rule, Vec3 v, float here, Vec3 next) {
    return {
        is_outside(rule, fmaxf(here, next.x)) ? 0.0f : v.x,
        is_outside(rule, fmaxf(here, next.y)) ? 0.0f : v.y,
        is_outside(rule, fmaxf(here, next.z)) ? 0.0f : v.z,
    };
}

INLINE Vec3 dual_at(const Ring& ring, bool has_y, u32 index) {
    return {ring.px[index], has_y ? ring.py[index] : 0.0f, ring.pz[index]};
}

INLINE void set_dual(const Ring& ring, bool has_y, u32 index, Vec3 p) {
    ring.px[index] = p.x;
    ring.pz[index] = p.z;
    if (has_y) {
        ring.py[index] = p.y;
    }
}

INLINE Vec3 neighbours(Global<float> field, const Site& site) {
    return {field[site.next.x], field[site.next.y], field[site.next.z]};
}

INLINE Vec3 over_spacing(const Params& params, Vec3 v) {
    Vec3 h = params.inverse_spacing;
    return {v.x * h.x, v.y * h.y, v.z * h.z};
}

INLINE Vec3 rise_at(const Ring& ring, const Site& site, Vec3 p) {
    return {
        p.x - (site.previous.x != site.here ? ring.px[site.previous.x] : 0.0f),
        p.y - (site.previous.y != site.here ? ring.py[site.previous.y] : 0.0f),
        p.z - (site.previous.z != site.here ? ring.pz[site.previous.z] : 0.0f),
    };
}

// `rule` is the parameters' own, apart so that a kernel can fix it when it is compiled.
INLINE Vec3 dual_step(const Params& params, u32 rule, Vec3 old, float here, Vec3 next, Vec3 sigma) {
    Vec3 p = {fmaf(next.x - here, sigma.x, old.x), fmaf(next.y - here, sigma.y, old.y), fmaf(next.z - here, sigma.z, old.z)};
    p = on_edges(rule, p, here, next);
    float w = params.weight;
    if (rule & ANISOTROPIC) {
        return {clamp(p.x, -w, w), clamp(p.y, -w, w), clamp(p.z, -w, w)};
    }
    // `__fmul_rn` is never fused with a sum that follows.
    float shrink = fminf(w * inverse_sqrt(fmaf(p.z, p.z, fmaf(p.y, p.y, p.x * p.x))), 1.0f);
    return {__fmul_rn(p.x, shrink), __fmul_rn(p.y, shrink), __fmul_rn(p.z, shrink)};
}

INLINE float primal_step(const Params& params, u32 rule, float old, float data, Vec3 rise, float b) {
    Vec3 h = params.inverse_spacing;
    float pull = fmaf(rise.z, h.z, fmaf(rise.y, h.y, fmaf(rise.x, h.x, data - old)));
    return is_outside(rule, data) ? data : clamp(fmaf(b, pull, old), params.lower, params.upper);
}

INLINE float extrapolate(u32 rule, float moved, float old, float theta) {
    return rule & NO_AHEAD ? moved : fmaf(theta, moved - old, moved);
}
