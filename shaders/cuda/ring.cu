// The twin of ring.wgsl, which documents the fields.

typedef unsigned int u32;

struct Index3 {
    u32 x, y, z;
};

struct Vec3 {
    float x, y, z;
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
    float sigma;
    float b;
    float theta;
    u32 has_y;
    u32 carry;
    u32 groups;
    float scale;
    u32 rule;
    u32 sample_bits;
    int sample_min;
};

struct Ring {
    float *f, *u, *ahead, *px, *pz, *py;
    u32 *inbox, *outbox;
};

struct Site {
    u32 here;
    Index3 next, previous;
};

#define WORKGROUP 256u
#define DUAL 1u
#define STATE 2u
#define ANISOTROPIC 1u
#define MASKED 2u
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
    u32 in_slice = at.y * params.pitch + at.x;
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
    return {here, next, previous};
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

INLINE Vec3 on_edges(u32 rule, Vec3 v, float here, Vec3 next) {
    return {
        is_outside(rule, fmaxf(here, next.x)) ? 0.0f : v.x,
        is_outside(rule, fmaxf(here, next.y)) ? 0.0f : v.y,
        is_outside(rule, fmaxf(here, next.z)) ? 0.0f : v.z,
    };
}

INLINE Vec3 dual_at(const Ring& ring, const Params& params, u32 index) {
    return {ring.px[index], params.has_y ? ring.py[index] : 0.0f, ring.pz[index]};
}

INLINE void set_dual(const Ring& ring, const Params& params, u32 index, Vec3 p) {
    ring.px[index] = p.x;
    ring.pz[index] = p.z;
    if (params.has_y) {
        ring.py[index] = p.y;
    }
}

INLINE Vec3 neighbours(const float* field, const Site& site) {
    return {field[site.next.x], field[site.next.y], field[site.next.z]};
}

INLINE Vec3 gradient(const Params& params, float here, Vec3 next) {
    Vec3 h = params.inverse_spacing;
    return {(next.x - here) * h.x, (next.y - here) * h.y, (next.z - here) * h.z};
}

INLINE Vec3 divergence_terms(const Ring& ring, const Params& params, const Site& site, Vec3 p) {
    Vec3 h = params.inverse_spacing;
    return {
        (p.x - (site.previous.x != site.here ? ring.px[site.previous.x] : 0.0f)) * h.x,
        (p.y - (site.previous.y != site.here ? ring.py[site.previous.y] : 0.0f)) * h.y,
        (p.z - (site.previous.z != site.here ? ring.pz[site.previous.z] : 0.0f)) * h.z,
    };
}

// `rule` is the parameters' own, apart so that a kernel can fix it when it is compiled.
INLINE Vec3 dual_step(const Params& params, u32 rule, Vec3 old, float here, Vec3 next, float sigma) {
    Vec3 slope = gradient(params, here, next);
    Vec3 p = on_edges(rule, {old.x + sigma * slope.x, old.y + sigma * slope.y, old.z + sigma * slope.z}, here, next);
    float w = params.weight;
    if (rule & ANISOTROPIC) {
        return {clamp(p.x, -w, w), clamp(p.y, -w, w), clamp(p.z, -w, w)};
    }
    float shrink = w / fmaxf(sqrtf(dot(p, p)), w);
    return {p.x * shrink, p.y * shrink, p.z * shrink};
}

INLINE float primal_step(const Params& params, u32 rule, float old, float data, Vec3 terms, float b) {
    float pull = (data - old) + (terms.x + terms.y + terms.z);
    return is_outside(rule, data) ? data : clamp(old + b * pull, params.lower, params.upper);
}
