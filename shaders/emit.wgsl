// Moves finished slices from the ring to the outbox. After the last pass, each workgroup appends
// its share of the certificate.

var<workgroup> sums: array<vec2<f32>, WORKGROUP>;

// The channels share one alignment, which is counted with the first.
fn certify(site: Site, is_first_channel: bool) -> vec2<f32> {
    var alignment = 0.0;
    if CHANNELS == 1u || is_first_channel {
        var sizes = vec3(0.0);
        for (var channel = 0u; channel < CHANNELS; channel++) {
            let own = in_channel(site, channel);
            let next = vec3(u[own.next.x], u[own.next.y], u[own.next.z]);
            sizes += slope_sizes(u[own.here], next, dual_at(vec3(own.here)));
        }
        alignment = alignment_term(sizes);
    }
    let terms = fit_terms(u[site.here], f[site.single], rise_at(site, dual_at(vec3(site.here))));
    return vec2(2.0 * alignment + terms.x, terms.y);
}

// A result's bits as it lies in the outbox. An integer is rounded to nearest, and saturates.
fn encode(value: f32) -> u32 {
    if SAMPLE_BITS == 32u {
        return bitcast<u32>(value);
    }
    let all_set = 0xffffffffu >> (32u - SAMPLE_BITS);
    let least = f32(params.sample_min);
    return bitcast<u32>(i32(round(clamp(value, least, least + f32(all_set))))) & all_set;
}

fn save(field: u32, i: u32, value: f32) {
    let start = select(sample_words() + 2u * params.groups, 0u, CARRY == STATE);
    outbox[start + field * window_samples() + i] = bitcast<u32>(value);
}

@compute @workgroup_size(WORKGROUP)
fn emit(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let per_word = 32u / SAMPLE_BITS;
    var sum = vec2(0.0);
    for (var word = group.x * WORKGROUP + invocation; word < sample_words(); word += params.groups * WORKGROUP) {
        var packed_samples = 0u;
        for (var i = word * per_word; i < min((word + 1u) * per_word, window_samples()); i++) {
            let site = site_of_sample(i);
            if CARRY >= DUAL {
                save(0u, i, px[site.here]);
                save(1u, i, pz[site.here]);
                if HAS_Y {
                    save(2u, i, py[site.here]);
                }
            }
            if CARRY == STATE {
                save(2u + u32(HAS_Y), i, u[site.here]);
                if !NO_AHEAD {
                    save(3u + u32(HAS_Y), i, ahead[site.single]);
                }
            } else {
                packed_samples |= encode(u[site.here] * params.scale) << (i % per_word * SAMPLE_BITS);
                sum += certify(site, i < window_voxels());
            }
        }
        if CARRY != STATE {
            outbox[word] = packed_samples;
        }
    }

    sums[invocation] = sum;
    for (var stride = WORKGROUP / 2u; stride > 0u; stride /= 2u) {
        workgroupBarrier();
        if invocation < stride {
            sums[invocation] += sums[invocation + stride];
        }
    }
    if invocation == 0u && CARRY != STATE {
        outbox[sample_words() + 2u * group.x] = bitcast<u32>(sums[0].x);
        outbox[sample_words() + 2u * group.x + 1u] = bitcast<u32>(sums[0].y);
    }
}
