// One iteration over a window, as two launches. Each writes only its own voxel, in fields that it
// does not read at any other, so both work in place. `dual` only runs on the ring's first copy.

fn ahead_at(index: u32) -> f32 {
    if NO_AHEAD {
        return u[index];
    }
    return ahead[index];
}

fn ahead_beyond(site: Site) -> vec3<f32> {
    return vec3(ahead_at(site.next.x), ahead_at(site.next.y), ahead_at(site.next.z));
}

fn ascend_at(site: Site) -> vec3<f32> {
    return ascend(dual_at(vec3(site.here)), ahead_at(site.here), ahead_beyond(site), params.phases[0].sigma);
}

// The channels' p are projected together, as one long vector. Each is worked out twice, from the cache, since an
// array of them would end up in slow memory on some drivers.
fn coupled_dual(site: Site) {
    var squared = 0.0;
    for (var channel = 0u; channel < CHANNELS; channel++) {
        let p = ascend_at(in_channel(site, channel));
        squared += dot(p, p);
    }
    let shrink = shrink_factor(squared, params.pointwise.weight);
    for (var channel = 0u; channel < CHANNELS; channel++) {
        let own = in_channel(site, channel);
        set_dual(own.here, ascend_at(own) * shrink);
    }
}

fn primal_at(site: Site) {
    let rise = rise_at(site, dual_at(vec3(site.here)));
    let old = u[site.here];
    let moved = primal_step(old, f[site.single], rise, params.phases[0].b);
    u[site.here] = moved;
    if !NO_AHEAD {
        ahead[site.single] = extrapolate(moved, old, params.thetas[0]);
    }
}

@compute @workgroup_size(WORKGROUP)
fn dual(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let offset = offset_of(group, invocation);
    if any(offset >= params.extent) {
        return;
    }
    let site = site_at(offset);
    if CHANNELS > 1u {
        coupled_dual(site);
        return;
    }
    let next = ahead_beyond(site);
    set_dual(site.here, dual_step(dual_at(vec3(site.here)), ahead_at(site.here), next, params.phases[0].sigma));
}

@compute @workgroup_size(WORKGROUP)
fn primal(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let offset = offset_of(group, invocation);
    if any(offset >= params.extent) {
        return;
    }
    let site = site_at(offset);
    for (var channel = 0u; channel < CHANNELS; channel++) {
        primal_at(in_channel(site, channel));
    }
}
