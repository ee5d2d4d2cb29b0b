// The fields of TGV, as src/kernel/tgv.rs lists them. A function cannot take a buffer, so each has its own two.
// Those that read take an index for each component.

// The rings of f, u and ahead.
@group(0) @binding(0) var<storage, read_write> scalars: array<f32>;
@group(0) @binding(1) var<storage, read_write> p: array<f32>;
@group(0) @binding(2) var<storage, read_write> q_diagonal: array<f32>;
@group(0) @binding(3) var<storage, read_write> q_mixed: array<f32>;
@group(0) @binding(4) var<storage, read_write> v: array<f32>;
@group(0) @binding(5) var<storage, read_write> v_ahead: array<f32>;

const F = 0u;
const U = 1u;
const AHEAD = 2u;

fn scalar_at(ring: u32, index: u32) -> f32 {
    return scalars[ring * ring_floats() + index];
}

fn scalars_at(ring: u32, index: vec3<u32>) -> vec3<f32> {
    return vec3(scalar_at(ring, index.x), scalar_at(ring, index.y), scalar_at(ring, index.z));
}

fn set_scalar(ring: u32, index: u32, value: f32) {
    scalars[ring * ring_floats() + index] = value;
}

// The ring of y comes last, since an image has none.
fn in_rings(index: vec3<u32>) -> vec3<u32> {
    return index + vec3(0u, 2u, 1u) * ring_floats();
}

fn p_at(index: vec3<u32>) -> vec3<f32> {
    let at = in_rings(index);
    var value = vec3(p[at.x], 0.0, p[at.z]);
    if HAS_Y {
        value.y = p[at.y];
    }
    return value;
}

fn set_p(index: u32, value: vec3<f32>) {
    let at = in_rings(vec3(index));
    p[at.x] = value.x;
    p[at.z] = value.z;
    if HAS_Y {
        p[at.y] = value.y;
    }
}

fn q_diagonal_at(index: vec3<u32>) -> vec3<f32> {
    let at = in_rings(index);
    var value = vec3(q_diagonal[at.x], 0.0, q_diagonal[at.z]);
    if HAS_Y {
        value.y = q_diagonal[at.y];
    }
    return value;
}

fn set_q_diagonal(index: u32, value: vec3<f32>) {
    let at = in_rings(vec3(index));
    q_diagonal[at.x] = value.x;
    q_diagonal[at.z] = value.z;
    if HAS_Y {
        q_diagonal[at.y] = value.y;
    }
}

fn v_at(index: vec3<u32>) -> vec3<f32> {
    let at = in_rings(index);
    var value = vec3(v[at.x], 0.0, v[at.z]);
    if HAS_Y {
        value.y = v[at.y];
    }
    return value;
}

fn set_v(index: u32, value: vec3<f32>) {
    let at = in_rings(vec3(index));
    v[at.x] = value.x;
    v[at.z] = value.z;
    if HAS_Y {
        v[at.y] = value.y;
    }
}

fn v_ahead_at(index: vec3<u32>) -> vec3<f32> {
    let at = in_rings(index);
    var value = vec3(v_ahead[at.x], MISSING, v_ahead[at.z]);
    if HAS_Y {
        value.y = v_ahead[at.y];
    }
    return value;
}

fn set_v_ahead(index: u32, value: vec3<f32>) {
    let at = in_rings(vec3(index));
    v_ahead[at.x] = value.x;
    v_ahead[at.z] = value.z;
    if HAS_Y {
        v_ahead[at.y] = value.y;
    }
}

// The ring of zx comes first, since an image has no other.
fn q_mixed_at(index: vec3<u32>) -> vec3<f32> {
    var value = vec3(0.0, 0.0, q_mixed[index.z]);
    if HAS_Y {
        value.x = q_mixed[index.x + ring_floats()];
        value.y = q_mixed[index.y + 2u * ring_floats()];
    }
    return value;
}

fn q_at(index: vec3<u32>) -> Symmetric {
    return Symmetric(q_diagonal_at(index), q_mixed_at(index));
}

fn set_q(index: u32, q: Symmetric) {
    set_q_diagonal(index, q.diagonal);
    q_mixed[index] = q.mixed.z;
    if HAS_Y {
        q_mixed[index + ring_floats()] = q.mixed.x;
        q_mixed[index + 2u * ring_floats()] = q.mixed.y;
    }
}

fn v_ahead_around(site: Site) -> Stencil {
    let next = site.next;
    return Stencil(v_ahead_at(vec3(site.here)), v_ahead_at(next), v_ahead_at(next.yzx), v_ahead_at(next.zxy));
}

// A field's rise from the voxels at `previous`, where it is `before`. Across a face it is zero.
fn rise_from(site: Site, previous: vec3<u32>, here: vec3<f32>, before: vec3<f32>) -> vec3<f32> {
    return here - select(before, vec3(0.0), previous == vec3(site.here));
}
