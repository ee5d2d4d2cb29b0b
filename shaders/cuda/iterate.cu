// The twin of iterate.wgsl.

KERNEL dual(Ring ring, Params params) {
    Site site;
    if (!find_site(params, site)) {
        return;
    }
    Global<float> ahead = params.pointwise.flags & NO_AHEAD ? ring.u : ring.ahead;
    Vec3 old = dual_at(ring, params.has_y, site.here), next = neighbours(ahead, site);
    Vec3 p = dual_step(params.pointwise, params.pointwise.flags, old, ahead[site.here], next, params.phases[0].sigma);
    set_dual(ring, params.has_y, site.here, p);
}

KERNEL_OF_FEW_BLOCKS(4) coupled_dual(Ring ring, Params params) {
    Site site;
    if (!find_site(params, site)) {
        return;
    }
    Global<float> ahead = params.pointwise.flags & NO_AHEAD ? ring.u : ring.ahead;
    Vec3 risen[MOST_COUPLED] = {};
    float squared = 0.0f;
    UNROLL for (u32 channel = 0; channel < MOST_COUPLED; channel++) {
        if (channel < params.channels) {
            Site own = in_channel(params, site, channel);
            Vec3 old = dual_at(ring, params.has_y, own.here), next = neighbours(ahead, own);
            risen[channel] = ascend(params.pointwise.flags, old, ahead[own.here], next, params.phases[0].sigma);
            squared += dot(risen[channel], risen[channel]);
        }
    }
    float shrink = shrink_factor(squared, params.pointwise.weight);
    UNROLL for (u32 channel = 0; channel < MOST_COUPLED; channel++) {
        if (channel < params.channels) {
            set_dual(ring, params.has_y, in_channel(params, site, channel).here, risen[channel] * shrink);
        }
    }
}

INLINE void primal_at(const Ring& ring, const Params& params, const Site& site) {
    Vec3 rise = rise_at(ring, site, dual_at(ring, params.has_y, site.here));
    float old = ring.u[site.here];
    u32 flags = params.pointwise.flags;
    float moved = primal_step(params.pointwise, flags, old, ring.f[site.single], rise, params.phases[0].b);
    ring.u[site.here] = moved;
    if (!(flags & NO_AHEAD)) {
        ring.ahead[site.single] = extrapolate(flags, moved, old, params.thetas[0]);
    }
}

KERNEL primal(Ring ring, Params params) {
    Site site;
    if (find_site(params, site)) {
        primal_at(ring, params, site);
    }
}

KERNEL_OF_FEW_BLOCKS(4) coupled_primal(Ring ring, Params params) {
    Site site;
    if (find_site(params, site)) {
        ROLLED for (u32 channel = 0; channel < params.channels; channel++) {
            primal_at(ring, params, in_channel(params, site, channel));
        }
    }
}
