// The twin of load.wgsl.

KERNEL load(Ring ring, Params params) {
    u32 n = window_voxels(params);
    const float* inbox = ring.inbox;
    for (u32 i = blockIdx.x * WORKGROUP + threadIdx.x; i < n; i += params.groups * WORKGROUP) {
        u32 here = site_at(params, unpack(params, i)).here;
        float value = inbox[i] * params.scale;
        ring.f[here] = value;
        if (params.with_state) {
            ring.u[here] = inbox[i + n];
            ring.ahead[here] = inbox[i + 2 * n];
            set_dual(ring, params, here, {inbox[i + 3 * n], params.has_y ? inbox[i + 5 * n] : 0.0f, inbox[i + 4 * n]});
        } else {
            ring.u[here] = ring.ahead[here] = clamp(value, params.lower, params.upper);
            set_dual(ring, params, here, {0.0f, 0.0f, 0.0f});
        }
    }
}
