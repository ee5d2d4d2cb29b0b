// The fields of total variation. Coupled channels have a ring each in every buffer.

@group(0) @binding(0) var<storage, read_write> f: array<f32>;
@group(0) @binding(1) var<storage, read_write> u: array<f32>;
@group(0) @binding(2) var<storage, read_write> ahead: array<f32>;
@group(0) @binding(3) var<storage, read_write> px: array<f32>;
@group(0) @binding(4) var<storage, read_write> pz: array<f32>;
@group(0) @binding(5) var<storage, read_write> py: array<f32>;

fn dual_at(index: vec3<u32>) -> vec3<f32> {
    var p = vec3(px[index.x], 0.0, pz[index.z]);
    if HAS_Y {
        p.y = py[index.y];
    }
    return p;
}

fn set_dual(index: u32, p: vec3<f32>) {
    px[index] = p.x;
    pz[index] = p.z;
    if HAS_Y {
        py[index] = p.y;
    }
}

// Over the spacing, these sum to the divergence of the dual field.
fn rise_at(site: Site, p: vec3<f32>) -> vec3<f32> {
    return p - select(dual_at(site.previous), vec3(0.0), site.previous == vec3(site.here));
}

// The same voxel in a later channel.
fn in_channel(site: Site, channel: u32) -> Site {
    let shift = channel * ring_floats();
    return Site(site.single + shift, site.here + shift, site.next + shift, site.previous + shift);
}

// The voxel whose sample has this index in the inbox or outbox.
fn site_of_sample(index: u32) -> Site {
    if CHANNELS == 1u {
        return site_at(unpack(index));
    }
    return in_channel(site_at(unpack(index % window_voxels())), index / window_voxels());
}
