// Moves finished slices from the ring to the outbox. After the last pass, each workgroup appends
// its share of the certificate; src/denoise/certificate.rs derives the terms.

const ROUNDING = 4.7683716e-7;
const UNDERFLOW = 1e-30;

var<workgroup> sums: array<vec2<f32>, WORKGROUP>;

// Twice this voxel's share of the duality gap, and its squared change.
fn certify(site: Site) -> vec2<f32> {
    let value = u[site.here];
    let data = f[site.here];
    let p = dual_at(vec3(site.here));

    let slope = (vec3(u[site.next.x], u[site.next.y], u[site.next.z]) - value) * params.inverse_spacing;
    let squared = dot(slope, slope);
    let variation = params.weight * select(sqrt(squared), dot(abs(slope), vec3(1.0)), squared < UNDERFLOW);
    let alignment = max(variation - dot(slope, p), 0.0) + ROUNDING * variation;

    let terms = divergence_terms(site, p);
    let divergence = terms.x + terms.y + terms.z;
    let change = value - data;
    let residual = change - divergence;
    let clipped = clamp(0.0, (params.lower - data) - divergence, (params.upper - data) - divergence);
    let slack = ROUNDING * (abs(change) + dot(abs(terms), vec3(1.0)));
    let fit = (abs(residual - clipped) + slack) * (abs(residual + clipped) + slack);

    return vec2(2.0 * alignment + fit, change * change);
}

@compute @workgroup_size(WORKGROUP)
fn emit(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    let n = window_voxels();
    var sum = vec2(0.0);
    for (var i = group.x * WORKGROUP + lane; i < n; i += params.groups * WORKGROUP) {
        let site = site_at(unpack(i));
        if WITH_STATE {
            outbox[i] = u[site.here];
            outbox[i + n] = ahead[site.here];
            outbox[i + 2u * n] = px[site.here];
            outbox[i + 3u * n] = pz[site.here];
            if HAS_Y {
                outbox[i + 4u * n] = py[site.here];
            }
        } else {
            outbox[i] = u[site.here] * params.scale;
            sum += certify(site);
        }
    }

    sums[lane] = sum;
    for (var stride = WORKGROUP / 2u; stride > 0u; stride /= 2u) {
        workgroupBarrier();
        if lane < stride {
            sums[lane] += sums[lane + stride];
        }
    }
    if lane == 0u && !WITH_STATE {
        outbox[n + 2u * group.x] = sums[0].x;
        outbox[n + 2u * group.x + 1u] = sums[0].y;
    }
}
