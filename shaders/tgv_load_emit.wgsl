// As load.wgsl and emit.wgsl, for TGV. Its samples are always floats.

const SUMS = 5u;

// The sums that are added up, and the longest settled p over the weight.
var<workgroup> sums: array<vec4<f32>, WORKGROUP>;
var<workgroup> longest: array<f32, WORKGROUP>;

// Where each field starts among the carried ones. The first is p.
struct Places {
    q_diagonal: u32,
    q_mixed: u32,
    v: u32,
    u: u32,
    ahead: u32,
    v_ahead: u32,
}

fn places() -> Places {
    if HAS_Y {
        return Places(3u, 6u, 9u, 12u, 13u, 14u);
    }
    return Places(2u, 4u, 5u, 7u, 8u, 9u);
}

fn restored(field: u32, i: u32) -> f32 {
    return bitcast<f32>(inbox[(1u + field) * window_voxels() + i]);
}

// In an image, what stands in for y is ignored.
fn restored_vector(field: u32, i: u32) -> vec3<f32> {
    return vec3(restored(field, i), restored(field + 2u * u32(HAS_Y), i), restored(field + 1u, i));
}

@compute @workgroup_size(WORKGROUP)
fn tgv_load(@builtin(global_invocation_id) id: vec3<u32>) {
    let at = places();
    for (var i = id.x; i < window_voxels(); i += params.groups * WORKGROUP) {
        let here = site_at(unpack(i)).here;
        let data = bitcast<f32>(inbox[i]) * params.scale;
        set_scalar(F, here, data);
        if CARRY >= DUAL {
            let diagonal = warmed(restored_vector(at.q_diagonal, i), params.sigma);
            set_p(here, warmed(restored_vector(0u, i), params.sigma));
            set_q(here, Symmetric(diagonal, warmed(restored_vector(at.q_mixed, i), params.sigma).zyx));
            set_v(here, warmed(restored_vector(at.v, i), params.v_step));
        } else {
            set_p(here, vec3(0.0));
            set_q(here, Symmetric(vec3(0.0), vec3(0.0)));
            set_v(here, vec3(0.0));
        }
        if CARRY == STATE {
            set_scalar(U, here, restored(at.u, i));
            set_scalar(AHEAD, here, restored(at.ahead, i));
            set_v_ahead(here, restored_vector(at.v_ahead, i));
        } else {
            set_scalar(U, here, starting_value(data));
            set_scalar(AHEAD, here, starting_value(data));
            set_v_ahead(here, vec3(0.0));
        }
    }
}

fn save(field: u32, i: u32, value: f32) {
    let start = select(window_voxels() + SUMS * params.groups, 0u, CARRY == STATE);
    outbox[start + field * window_voxels() + i] = bitcast<u32>(value);
}

fn save_vector(field: u32, i: u32, value: vec3<f32>) {
    save(field, i, value.x);
    save(field + 1u, i, value.z);
    if HAS_Y {
        save(field + 2u, i, value.y);
    }
}

fn save_fields(here: u32, i: u32) {
    let at = places();
    let q = q_at(vec3(here));
    save_vector(0u, i, p_at(vec3(here)));
    save_vector(at.q_diagonal, i, q.diagonal);
    if HAS_Y {
        save_vector(at.q_mixed, i, q.mixed.zyx);
    } else {
        save(at.q_mixed, i, q.mixed.z);
    }
    save_vector(at.v, i, v_at(vec3(here)));
    if CARRY == STATE {
        save(at.u, i, scalar_at(U, here));
        save(at.ahead, i, scalar_at(AHEAD, here));
        save_vector(at.v_ahead, i, v_ahead_at(vec3(here)));
    }
}

fn settled_at(index: vec3<u32>) -> vec3<f32> {
    let marked = v_ahead_at(index);
    return unless_missing(marked, marked);
}

fn certify(site: Site) -> vec4<f32> {
    let here = vec3(site.here);
    let value = scalar_at(U, site.here);
    let around = Stencil(v_at(here), v_at(site.next), v_at(site.next.yzx), v_at(site.next.zxy));
    let alignment = alignment_terms(value, scalars_at(U, site.next), around, v_ahead_around(site), q_at(here));
    let rise = rise_from(site, site.previous, settled_at(here), settled_at(site.previous));
    let fit = fit_terms(value, scalar_at(F, site.here), rise);
    let signed_terms = alignment + fit.xz;
    let raised = signed_terms + SUM_ROUNDING * abs(signed_terms);
    return vec4(raised.x, fit.y, raised.y, fit.w);
}

@compute @workgroup_size(WORKGROUP)
fn tgv_emit(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    var sum = vec4(0.0);
    var most = 0.0;
    for (var i = group.x * WORKGROUP + invocation; i < window_voxels(); i += params.groups * WORKGROUP) {
        let site = site_at(unpack(i));
        if CARRY >= DUAL {
            save_fields(site.here, i);
        }
        if CARRY != STATE {
            outbox[i] = bitcast<u32>(scalar_at(U, site.here) * params.scale);
            sum += certify(site);
            most = max(most, length(settled_at(vec3(site.here))) / params.pointwise.weight);
        }
    }

    sums[invocation] = sum;
    longest[invocation] = most;
    for (var stride = WORKGROUP / 2u; stride > 0u; stride /= 2u) {
        workgroupBarrier();
        if invocation < stride {
            sums[invocation] += sums[invocation + stride];
            longest[invocation] = max(longest[invocation], longest[invocation + stride]);
        }
    }
    if invocation == 0u && CARRY != STATE {
        let start = window_voxels() + SUMS * group.x;
        let bits = bitcast<vec4<u32>>(sums[0]);
        outbox[start] = bits.x;
        outbox[start + 1u] = bits.y;
        outbox[start + 2u] = bits.z;
        outbox[start + 3u] = bits.w;
        outbox[start + 4u] = bitcast<u32>(longest[0]);
    }
}
