// Moves new slices from the inbox into the ring, and starts or restores their state.

@compute @workgroup_size(WORKGROUP)
fn load(@builtin(global_invocation_id) id: vec3<u32>) {
    let n = window_voxels();
    for (var i = id.x; i < n; i += params.groups * WORKGROUP) {
        let here = site_at(unpack(i)).here;
        let value = inbox[i] * params.scale;
        f[here] = value;
        if WITH_STATE {
            u[here] = inbox[i + n];
            ahead[here] = inbox[i + 2u * n];
            // An image has no py to read, and set_dual ignores what stands in for it.
            let y = inbox[i + (4u + u32(HAS_Y)) * n];
            set_dual(here, vec3(inbox[i + 3u * n], y, inbox[i + 4u * n]));
        } else {
            let start = clamp(value, params.lower, params.upper);
            u[here] = start;
            ahead[here] = start;
            set_dual(here, vec3(0.0));
        }
    }
}
