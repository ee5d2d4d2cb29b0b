// Moves new slices from the inbox into the ring, and starts or restores their state.

fn sample_at(i: u32) -> f32 {
    if SAMPLE_BITS == 32u {
        return bitcast<f32>(inbox[i]);
    }
    let per_word = 32u / SAMPLE_BITS;
    let bits = inbox[i / per_word] >> (i % per_word * SAMPLE_BITS);
    // Counting up from the least value extends the sign.
    let above_min = (bits - bitcast<u32>(params.sample_min)) & (0xffffffffu >> (32u - SAMPLE_BITS));
    return f32(i32(above_min) + params.sample_min);
}

fn restored(field: u32, i: u32) -> f32 {
    return bitcast<f32>(inbox[sample_words() + field * window_samples() + i]);
}

fn start_or_restore(i: u32, here: u32, data: f32) {
    if CARRY >= DUAL {
        // An image has no py to read, and set_dual ignores what stands in for it.
        let p = vec3(restored(0u, i), restored(1u + u32(HAS_Y), i), restored(1u, i));
        set_dual(here, warmed(p, params.sigma));
    } else {
        set_dual(here, vec3(0.0));
    }
    if CARRY == STATE {
        u[here] = restored(2u + u32(HAS_Y), i);
        if !NO_AHEAD {
            ahead[here] = restored(3u + u32(HAS_Y), i);
        }
    } else {
        u[here] = starting_value(data);
        if !NO_AHEAD {
            ahead[here] = starting_value(data);
        }
    }
}

@compute @workgroup_size(WORKGROUP)
fn load(@builtin(global_invocation_id) id: vec3<u32>) {
    for (var i = id.x; i < window_samples(); i += params.groups * WORKGROUP) {
        let here = site_of_sample(i).here;
        let data = sample_at(i) * params.scale;
        f[here] = data;
        if !OPENING {
            start_or_restore(i, here, data);
        }
    }
}
