// The twin of ring.wgsl, which documents the fields, and of tv_fields.wgsl.

struct Phase {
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
    u32 copy_start;
    u32 has_y;
    u32 carry;
    u32 groups;
    float scale;
    u32 sample_bits;
    int sample_min;
    float negative_zero;
    alignas(16) Index3 kept_from;
    u32 other_copy_start;
    Index3 kept_to;
    u32 march;
    Phase phases[4];
    float thetas[4];
    Pointwise pointwise;
    float sigma;
    float v_step;
    u32 channels;
};

struct Ring {
    Global<float> f, u, ahead, px, pz, py;
    Global<u32> inbox, outbox;
};

struct Site {
    u32 single, here;
    Index3 next, previous;
};

#define DUAL 1u
#define STATE 2u

INLINE u32 ring_floats(const Params& params) {
    return params.ring_slices * params.slice;
}

INLINE u32 slice_start(const Params& params, u32 slot) {
    return (slot >= params.ring_slices ? slot - params.ring_slices : slot) * params.slice;
}

INLINE Site site_at(const Params& params, Index3 offset) {
    Index3 at = {params.origin.x + offset.x, params.origin.y + offset.y, params.origin.z + offset.z};
    u32 slot = params.slot + offset.z;
    u32 in_slice = params.copy_start + at.y * params.pitch + at.x;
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
    return {here - params.copy_start, here, next, previous};
}

// Returns false for a thread that lies outside the window.
INLINE bool find_site(const Params& params, Site& site) {
    Index3 log2_side = params.group_log2;
    u32 invocation = threadIdx.x;
    Index3 offset = {
        (blockIdx.x << log2_side.x) + (invocation & ((1u << log2_side.x) - 1)),
        (blockIdx.y << log2_side.y) + ((invocation >> log2_side.x) & ((1u << log2_side.y) - 1)),
        (blockIdx.z << log2_side.z) + (invocation >> (log2_side.x + log2_side.y)),
    };
    site = site_at(params, offset);
    return offset.x < params.extent.x && offset.y < params.extent.y && offset.z < params.extent.z;
}

INLINE Index3 unpack(const Params& params, u32 index) {
    u32 row = index / params.extent.x;
    return {index % params.extent.x, row % params.extent.y, row / params.extent.y};
}

INLINE u32 window_voxels(const Params& params) {
    return params.extent.x * params.extent.y * params.extent.z;
}

INLINE u32 sample_words(const Params& params, u32 samples) {
    u32 per_word = 32 / params.sample_bits;
    return (samples + per_word - 1) / per_word;
}

INLINE Site in_channel(const Params& params, const Site& site, u32 channel) {
    u32 shift = channel * ring_floats(params);
    auto shifted = [&](Index3 index) { return Index3{index.x + shift, index.y + shift, index.z + shift}; };
    return {site.single + shift, site.here + shift, shifted(site.next), shifted(site.previous)};
}

// The kernels for a single channel pass a constant 1, so that they pay nothing for the others.
INLINE Site site_of_sample(const Params& params, u32 channels, u32 index) {
    if (channels == 1) {
        return site_at(params, unpack(params, index));
    }
    u32 voxels = window_voxels(params);
    return in_channel(params, site_at(params, unpack(params, index % voxels)), index / voxels);
}

// A run that is only queued cannot refuse an input that is not finite. So its result is NaN there, and what it
// leaves in the fields does not spoil the next run.
INLINE bool is_finite(float value) {
    return fabsf(value) <= 3.4028235e38f;
}

INLINE float result_for(float data, float result) {
    return is_finite(data) ? result : __uint_as_float(0x7fc00000u);
}

INLINE float warmed(const Params& params, float field, float gain) {
    return params.carry != DUAL ? field : is_finite(field) ? field * gain : 0.0f;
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

INLINE Vec3 rise_at(const Ring& ring, const Site& site, Vec3 p) {
    return {
        p.x - (site.previous.x != site.here ? ring.px[site.previous.x] : 0.0f),
        p.y - (site.previous.y != site.here ? ring.py[site.previous.y] : 0.0f),
        p.z - (site.previous.z != site.here ? ring.pz[site.previous.z] : 0.0f),
    };
}
