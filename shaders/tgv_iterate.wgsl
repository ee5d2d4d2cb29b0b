// One iteration of TGV over a window, as two launches that work in place, like those of iterate.wgsl.

fn q_divergence(site: Site) -> vec3<f32> {
    let q = q_at(vec3(site.here));
    let previous = site.previous;
    let before = q_at(previous);
    let diagonal = rise_from(site, previous, q.diagonal, before.diagonal);
    let rise = Symmetric(diagonal, rise_from(site, previous, q.mixed, before.mixed));
    return strain_divergence(rise, rise_from(site, previous.yzx, q.mixed, q_mixed_at(previous.yzx)));
}

@compute @workgroup_size(WORKGROUP)
fn tgv_dual(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let offset = offset_of(group, invocation);
    if any(offset >= params.extent) {
        return;
    }
    let site = site_at(offset);
    let around = v_ahead_around(site);
    let q = q_step(q_at(vec3(site.here)), around);
    let next = scalars_at(AHEAD, site.next);
    set_p(site.here, p_step(p_at(vec3(site.here)), scalar_at(AHEAD, site.here), next, around.here));
    set_q(site.here, q);
}

@compute @workgroup_size(WORKGROUP)
fn tgv_primal(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let offset = offset_of(group, invocation);
    if any(offset >= params.extent) {
        return;
    }
    let site = site_at(offset);
    let dual = p_at(vec3(site.here));
    let data = scalar_at(F, site.here);
    let old = scalar_at(U, site.here);
    let moved = primal_step(old, data, rise_from(site, site.previous, dual, p_at(site.previous)), params.phases[0].b);

    var marks = or_missing(vec3(0.0), site.next == vec3(site.here));
    if MASKED {
        marks = max(marks, max(scalars_at(F, site.next), vec3(data)));
    }
    let v_change = params.v_step * (dual + q_divergence(site));
    let v_moved = unless_missing(v_at(vec3(site.here)) + v_change, marks);

    set_scalar(U, site.here, moved);
    set_scalar(AHEAD, site.here, extrapolate(moved, old, params.thetas[0]));
    set_v(site.here, v_moved);
    set_v_ahead(site.here, or_missing(v_moved + params.thetas[0] * v_change, marks > vec3(OUTSIDE_FROM)));
}

// The certificate needs a dual point whose p is minus the divergence of q, and then the divergence of that, which
// reaches two voxels. So this takes the first of them as a level of its own. It leaves the result in v_ahead,
// which no iteration will read again.
@compute @workgroup_size(WORKGROUP)
fn tgv_settle(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let offset = offset_of(group, invocation);
    if any(offset >= params.extent) {
        return;
    }
    let site = site_at(offset);
    set_v_ahead(site.here, or_missing(-q_divergence(site), v_ahead_at(vec3(site.here)) > vec3(OUTSIDE_FROM)));
}
