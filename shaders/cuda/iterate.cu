// The twin of iterate.wgsl.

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

KERNEL dual(Ring ring, Params params) {
    Site site;
    if (!find_site(params, site)) {
        return;
    }
    Global<float> ahead = params.pointwise.flags & NO_AHEAD ? ring.u : ring.ahead;
    Vec3 old = dual_at(ring, params.has_y, site.here), next = neighbours(ahead, site);
    Vec3 p = dual_step(params.pointwise, params.pointwise.flags, old, ahead[site.here], next, params.phases[0].sigma);
    set_dual(ring, params.has_y, site.here, p);
}

KERNEL primal(Ring ring, Params params) {
    Site site;
    if (!find_site(params, site)) {
        return;
    }
    Vec3 rise = rise_at(ring, site, dual_at(ring, params.has_y, site.here));
    float old = ring.u[site.here];
    u32 flags = params.pointwise.flags;
    float moved = primal_step(params.pointwise, flags, old, ring.f[site.single], rise, params.phases[0].b);
    ring.u[site.here] = moved;
    if (!(flags & NO_AHEAD)) {
        ring.ahead[site.single] = extrapolate(flags, moved, old, params.thetas[0]);
    }
}
