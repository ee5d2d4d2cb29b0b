// The twin of emit.wgsl.

#define ROUNDING 4.7683716e-7f
#define UNDERFLOW 1e-30f

struct Sums {
    float twice_gap, squared_change;
};

INLINE float sum_of_magnitudes(Vec3 v) {
    return fabsf(v.x) + fabsf(v.y) + fabsf(v.z);
}

INLINE Sums certify(const Ring& ring, const Params& params, const Site& site) {
    float data = ring.f[site.here];
    Vec3 p = dual_at(ring, params, site.here);

    Vec3 slope = gradient(ring.u, params, site);
    float squared = dot(slope, slope);
    float variation = params.weight * (squared < UNDERFLOW ? sum_of_magnitudes(slope) : sqrtf(squared));
    float alignment = fmaxf(variation - dot(slope, p), 0.0f) + ROUNDING * variation;

    Vec3 terms = divergence_terms(ring, params, site, p);
    float divergence = terms.x + terms.y + terms.z;
    float change = ring.u[site.here] - data;
    float residual = change - divergence;
    float clipped = clamp(0.0f, (params.lower - data) - divergence, (params.upper - data) - divergence);
    float slack = ROUNDING * (fabsf(change) + sum_of_magnitudes(terms));
    float fit = (fabsf(residual - clipped) + slack) * (fabsf(residual + clipped) + slack);

    return {2.0f * alignment + fit, change * change};
}

KERNEL emit(Ring ring, Params params) {
    __shared__ Sums sums[WORKGROUP];
    u32 n = window_voxels(params), lane = threadIdx.x;
    float* outbox = ring.outbox;
    Sums sum = {0.0f, 0.0f};
    for (u32 i = blockIdx.x * WORKGROUP + lane; i < n; i += params.groups * WORKGROUP) {
        Site site = site_at(params, unpack(params, i));
        if (params.with_state) {
            outbox[i] = ring.u[site.here];
            outbox[i + n] = ring.ahead[site.here];
            outbox[i + 2 * n] = ring.px[site.here];
            outbox[i + 3 * n] = ring.pz[site.here];
            if (params.has_y) {
                outbox[i + 4 * n] = ring.py[site.here];
            }
        } else {
            outbox[i] = ring.u[site.here] * params.scale;
            Sums own = certify(ring, params, site);
            sum = {sum.twice_gap + own.twice_gap, sum.squared_change + own.squared_change};
        }
    }
    if (params.with_state) {
        return;
    }

    sums[lane] = sum;
    for (u32 stride = WORKGROUP / 2; stride > 0; stride /= 2) {
        __syncthreads();
        if (lane < stride) {
            sums[lane].twice_gap += sums[lane + stride].twice_gap;
            sums[lane].squared_change += sums[lane + stride].squared_change;
        }
    }
    if (lane == 0) {
        outbox[n + 2 * blockIdx.x] = sums[0].twice_gap;
        outbox[n + 2 * blockIdx.x + 1] = sums[0].squared_change;
    }
}
