// One iteration over a window, as two launches. Each writes only its own voxel, in fields that it
// does not read at any other, so both work in place. `dual` only runs on the ring's first copy.

fn offset_of(group: vec3<u32>, invocation: u32) -> vec3<u32> {
    let log2_side = params.group_log2;
    let shift = vec3(0u, log2_side.x, log2_side.x + log2_side.y);
    return (group << log2_side) + ((vec3(invocation) >> shift) & ((vec3(1u) << log2_side) - 1u));
}

fn ahead_at(index: u32) -> f32 {
    if NO_AHEAD {
        return u[index];
    }
    return ahead[index];
}

@compute @workgroup_size(WORKGROUP)
fn dual(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let offset = offset_of(group, invocation);
    if any(offset >= params.extent) {
        return;
    }
    let site = site_at(offset);
    let next = vec3(ahead_at(site.next.x), ahead_at(site.next.y), ahead_at(site.next.z));
    set_dual(site.here, dual_step(dual_at(vec3(site.here)), ahead_at(site.here), next, params.phases[0].sigma));
}

@compute @workgroup_size(WORKGROUP)
fn primal(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let offset = offset_of(group, invocation);
    if any(offset >= params.extent) {
        return;
    }
    let site = site_at(offset);
    let rise = rise_at(site, dual_at(vec3(site.here)));
    let old = u[site.here];
    let moved = primal_step(old, f[site.single], rise, params.phases[0].b);
    u[site.here] = moved;
    if !NO_AHEAD {
        ahead[site.single] = extrapolate(moved, old, params.thetas[0]);
    }
}
