// The twin of tgv_fields.wgsl, tgv_iterate.wgsl and tgv_load_emit.wgsl.

struct TgvRing {
    Global<float> scalars, p, q_diagonal, q_mixed, v, v_ahead;
    Global<u32> inbox, outbox;
};

#define RING_F 0u
#define RING_U 1u
#define RING_AHEAD 2u
#define TGV_SUMS 5u

INLINE Index3 thrice(u32 index) {
    return {index, index, index};
}

// Reads and writes the fields. Those that read a vector take an index for each component.
struct TgvFields {
    const TgvRing& ring;
    const Params& params;

    INLINE u32 in_ring(u32 position, u32 index) const {
        return position * ring_floats(params) + index;
    }

    INLINE float scalar(u32 position, u32 index) const {
        return ring.scalars[in_ring(position, index)];
    }

    INLINE Vec3 scalars(u32 position, Index3 index) const {
        return {scalar(position, index.x), scalar(position, index.y), scalar(position, index.z)};
    }

    INLINE Vec3 vector(Global<float> field, Index3 index, float without_y = 0.0f) const {
        return {field[index.x], params.has_y ? float(field[in_ring(2, index.y)]) : without_y, field[in_ring(1, index.z)]};
    }

    INLINE Vec3 q_mixed(Index3 index) const {
        float zx = ring.q_mixed[index.z];
        if (!params.has_y) {
            return {0.0f, 0.0f, zx};
        }
        return {ring.q_mixed[in_ring(1, index.x)], ring.q_mixed[in_ring(2, index.y)], zx};
    }

    INLINE Symmetric q(Index3 index) const {
        return {vector(ring.q_diagonal, index), q_mixed(index)};
    }

    INLINE Stencil around(Global<float> field, const Site& site, float without_y) const {
        auto at = [&](Index3 index) { return vector(field, index, without_y); };
        return {at(thrice(site.here)), at(site.next), at(yzx(site.next)), at(zxy(site.next))};
    }

    INLINE void set_vector(Global<float> field, u32 index, Vec3 value) const {
        field[index] = value.x;
        field[in_ring(1, index)] = value.z;
        if (params.has_y) {
            field[in_ring(2, index)] = value.y;
        }
    }

    INLINE void set_q(u32 index, Symmetric q) const {
        set_vector(ring.q_diagonal, index, q.diagonal);
        ring.q_mixed[index] = q.mixed.z;
        if (params.has_y) {
            ring.q_mixed[in_ring(1, index)] = q.mixed.x;
            ring.q_mixed[in_ring(2, index)] = q.mixed.y;
        }
    }

    // Calls `visit` with each carried field's buffer, the voxel's index there, and the least carry that includes it.
    template <class Visit>
    INLINE void each_carried(u32 here, Visit visit) const {
        auto rings = [&](Global<float> field, u32 first, u32 count, u32 carry) {
            for (u32 position = first; position < first + count; position++) {
                visit(field, in_ring(position, here), carry);
            }
        };
        u32 axes = 2 + params.has_y;
        rings(ring.p, 0, axes, DUAL);
        rings(ring.q_diagonal, 0, axes, DUAL);
        rings(ring.q_mixed, 0, 1 + 2 * params.has_y, DUAL);
        rings(ring.v, 0, axes, DUAL);
        rings(ring.scalars, RING_U, 2, STATE);
        rings(ring.v_ahead, 0, axes, STATE);
    }
};

// MISSING for each neighbour that lies across a face, and otherwise zero.
INLINE Vec3 face_marks(const Site& site, Index3 neighbours) {
    auto mark = [&](u32 index) { return index == site.here ? MISSING : 0.0f; };
    return {mark(neighbours.x), mark(neighbours.y), mark(neighbours.z)};
}

INLINE Vec3 rise_from(const Site& site, Index3 previous, Vec3 here, Vec3 before) {
    return here - if_missing(0.0f, before, face_marks(site, previous));
}

INLINE Vec3 q_divergence(const TgvFields& fields, const Site& site) {
    Index3 previous = site.previous;
    Symmetric q = fields.q(thrice(site.here)), before = fields.q(previous);
    Symmetric rise = {rise_from(site, previous, q.diagonal, before.diagonal), rise_from(site, previous, q.mixed, before.mixed)};
    Vec3 mixed_rise = rise_from(site, yzx(previous), q.mixed, fields.q_mixed(yzx(previous)));
    return strain_divergence(fields.params.pointwise.inverse_spacing, rise, mixed_rise);
}

KERNEL_OF_FEW_BLOCKS(4) tgv_dual(TgvRing ring, Params params) {
    Site site;
    if (!find_site(params, site)) {
        return;
    }
    TgvFields fields = {ring, params};
    Stencil around = fields.around(ring.v_ahead, site, MISSING);
    Symmetric q = q_step(params, fields.q(thrice(site.here)), around);
    Vec3 old = fields.vector(ring.p, thrice(site.here)), next = fields.scalars(RING_AHEAD, site.next);
    fields.set_vector(ring.p, site.here, p_step(params, old, fields.scalar(RING_AHEAD, site.here), next, around.here));
    fields.set_q(site.here, q);
}

KERNEL_OF_FEW_BLOCKS(4) tgv_primal(TgvRing ring, Params params) {
    Site site;
    if (!find_site(params, site)) {
        return;
    }
    TgvFields fields = {ring, params};
    u32 flags = params.pointwise.flags;
    Vec3 p = fields.vector(ring.p, thrice(site.here));
    Vec3 rise = rise_from(site, site.previous, p, fields.vector(ring.p, site.previous));
    float data = fields.scalar(RING_F, site.here), old = fields.scalar(RING_U, site.here), theta = params.thetas[0];
    float moved = primal_step(params.pointwise, flags, old, data, rise, params.phases[0].b);

    Vec3 marks = face_marks(site, site.next);
    if (flags & MASKED) {
        marks = greater(marks, greater(fields.scalars(RING_F, site.next), splat(data)));
    }
    Vec3 v_change = (p + q_divergence(fields, site)) * params.v_step;
    Vec3 v_moved = if_missing(0.0f, fields.vector(ring.v, thrice(site.here)) + v_change, marks);

    ring.scalars[fields.in_ring(RING_U, site.here)] = moved;
    ring.scalars[fields.in_ring(RING_AHEAD, site.here)] = extrapolate(flags, moved, old, theta);
    fields.set_vector(ring.v, site.here, v_moved);
    fields.set_vector(ring.v_ahead, site.here, if_missing(MISSING, v_moved + v_change * theta, marks));
}

KERNEL_OF_FEW_BLOCKS(4) tgv_settle(TgvRing ring, Params params) {
    Site site;
    if (find_site(params, site)) {
        TgvFields fields = {ring, params};
        Vec3 marks = fields.vector(ring.v_ahead, thrice(site.here));
        fields.set_vector(ring.v_ahead, site.here, if_missing(MISSING, q_divergence(fields, site) * -1.0f, marks));
    }
}

KERNEL_OF_FEW_BLOCKS(2) tgv_load(TgvRing ring, Params params) {
    TgvFields fields = {ring, params};
    u32 n = window_voxels(params);
    for (u32 i = blockIdx.x * WORKGROUP + threadIdx.x; i < n; i += params.groups * WORKGROUP) {
        u32 here = site_at(params, unpack(params, i)).here, word = i;
        float data = __uint_as_float(ring.inbox[i]) * params.scale;
        ring.scalars[here] = data;
        fields.each_carried(here, [&](Global<float> field, u32 index, u32 carry) {
            // The fields before v are the dual ones.
            float gain = word < i + (params.has_y ? 9 : 5) * n ? params.sigma : params.v_step;
            field[index] = params.carry >= carry ? warmed(params, __uint_as_float(ring.inbox[word += n]), gain) : 0.0f;
        });
        if (params.carry != STATE) {
            float start = starting_value(params.pointwise, params.pointwise.flags, data);
            ring.scalars[fields.in_ring(RING_U, here)] = start;
            ring.scalars[fields.in_ring(RING_AHEAD, here)] = start;
        }
    }
}

struct TgvSums {
    float twice_gap, squared_change, slope, curvature, longest;

    INLINE void add(const TgvSums& other) {
        twice_gap += other.twice_gap;
        squared_change += other.squared_change;
        slope += other.slope;
        curvature += other.curvature;
        longest = fmaxf(longest, other.longest);
    }
};

INLINE TgvSums tgv_certify(const TgvFields& fields, const Site& site) {
    const Pointwise& pointwise = fields.params.pointwise;
    float value = fields.scalar(RING_U, site.here);
    Stencil marked = fields.around(fields.ring.v_ahead, site, MISSING), v = fields.around(fields.ring.v, site, 0.0f);
    Alignment alignment = alignment_terms(pointwise, value, fields.scalars(RING_U, site.next), v, marked, fields.q(thrice(site.here)));
    Vec3 settled = if_missing(0.0f, marked.here, marked.here), before = fields.vector(fields.ring.v_ahead, site.previous);
    Vec3 rise = rise_from(site, site.previous, settled, if_missing(0.0f, before, before));
    Fit fit = fit_terms(pointwise, value, fields.scalar(RING_F, site.here), rise);
    auto raised = [](float term) { return term + SUM_ROUNDING * fabsf(term); };
    float longest = sqrtf(dot(settled, settled)) / pointwise.weight;
    return {raised(alignment.twice_gap + fit.fit), fit.squared_change, raised(alignment.slope + fit.slope), fit.curvature, longest};
}

KERNEL_OF_FEW_BLOCKS(2) tgv_emit(TgvRing ring, Params params) {
    __shared__ TgvSums sums[WORKGROUP];
    TgvFields fields = {ring, params};
    u32 n = window_voxels(params), invocation = threadIdx.x;
    TgvSums sum = {};
    for (u32 i = blockIdx.x * WORKGROUP + invocation; i < n; i += params.groups * WORKGROUP) {
        Site site = site_at(params, unpack(params, i));
        u32 word = i + (params.carry == STATE ? 0 : n + TGV_SUMS * params.groups);
        fields.each_carried(site.here, [&](Global<float> field, u32 index, u32 carry) {
            if (params.carry >= carry) {
                ring.outbox[word] = __float_as_uint(field[index]);
                word += n;
            }
        });
        if (params.carry != STATE) {
            ring.outbox[i] = __float_as_uint(result_for(ring.scalars[site.here], fields.scalar(RING_U, site.here) * params.scale));
            sum.add(tgv_certify(fields, site));
        }
    }
    if (params.carry == STATE) {
        return;
    }

    sums[invocation] = sum;
    for (u32 stride = WORKGROUP / 2; stride > 0; stride /= 2) {
        __syncthreads();
        if (invocation < stride) {
            sums[invocation].add(sums[invocation + stride]);
        }
    }
    if (invocation == 0) {
        const float all[TGV_SUMS] = {sums[0].twice_gap, sums[0].squared_change, sums[0].slope, sums[0].curvature, sums[0].longest};
        UNROLL for (u32 index = 0; index < TGV_SUMS; index++) {
            ring.outbox[n + TGV_SUMS * blockIdx.x + index] = __float_as_uint(all[index]);
        }
    }
}
