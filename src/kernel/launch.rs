//! Turns a [`Step`] into the launches that a GPU runs in order, whatever its API.

use bytemuck::{Pod, Zeroable};

use super::{Carry, Step, Window, Wire, sum_pairs, voxels};

/// Invocations in a workgroup: the most that WebGPU guarantees.
pub(crate) const WORKGROUP: usize = 256;

/// The entry points of the shaders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    Load,
    Dual,
    Primal,
    Emit,
    Unpack,
}

impl Entry {
    #[cfg(any(test, feature = "cuda"))]
    pub const ALL: [Self; 5] = [Self::Load, Self::Dual, Self::Primal, Self::Emit, Self::Unpack];

    pub fn name(self) -> &'static str {
        ["load", "dual", "primal", "emit", "unpack"][self as usize]
    }
}

/// `Params` in the shaders, which documents the fields. Vectors are in the order x, y, z.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SweepParams {
    pub origin: [u32; 3],
    pub pitch: u32,
    pub extent: [u32; 3],
    pub slice: u32,
    pub size: [u32; 3],
    pub ring_slices: u32,
    pub group_log2: [u32; 3],
    pub slot: u32,
    pub inverse_spacing: [f32; 3],
    pub weight: f32,
    pub lower: f32,
    pub upper: f32,
    pub sigma: f32,
    pub b: f32,
    pub theta: f32,
    pub has_y: u32,
    pub carry: u32,
    pub groups: u32,
    pub scale: f32,
    pub rule: u32,
    pub sample_bits: u32,
    pub sample_min: i32,
}

/// What a shader is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    has_y: u32,
    carry: u32,
    rule: u32,
    sample_bits: u32,
}

impl Variant {
    /// The values of the shaders' pipeline constants.
    pub fn constants(self) -> Vec<(&'static str, f64)> {
        let values = [self.has_y, self.carry, self.rule & 1, self.rule >> 1, self.sample_bits].map(f64::from);
        ["HAS_Y", "CARRY", "ANISOTROPIC", "MASKED", "SAMPLE_BITS"].into_iter().zip(values).collect()
    }
}

pub(crate) struct Launch {
    pub entry: Entry,
    /// The entry's parameter struct, and zeros behind it.
    pub params: [u32; Self::PARAM_WORDS],
    pub variant: Option<Variant>,
    pub grid: [u32; 3],
}

impl Launch {
    pub const PARAM_WORDS: usize = 32;

    pub(super) fn new<P: Pod>(entry: Entry, params: &P, grid: [u32; 3]) -> Self {
        let mut launch = Self { entry, params: [0; Self::PARAM_WORDS], variant: None, grid };
        bytemuck::bytes_of_mut(&mut launch.params)[..size_of::<P>()].copy_from_slice(bytemuck::bytes_of(params));
        launch
    }

    fn of_sweep(entry: Entry, params: SweepParams, grid: [u32; 3]) -> Self {
        let SweepParams { has_y, carry, rule, sample_bits, .. } = params;
        Self { variant: Some(Variant { has_y, carry, rule, sample_bits }), ..Self::new(entry, &params, grid) }
    }
}

impl Step {
    pub(super) fn launches(&self, max_groups: u32) -> Vec<Launch> {
        let mut launches = Vec::new();
        for level in self.levels.clone() {
            let window = self.window(level);
            if voxels(&window) == 0 {
                continue;
            }
            if level == 0 || level == self.emit_level() {
                // These stride over the window with a grid of bounded size.
                let entry = if level == 0 { Entry::Load } else { Entry::Emit };
                let groups = sum_pairs(voxels(&window)) as u32;
                let params = SweepParams { groups, ..self.params(level, &window) };
                launches.push(Launch::of_sweep(entry, params, [groups, 1, 1]));
                continue;
            }
            let group = group_shape(&window);
            let pieces = split(&window, group.map(|side| side * max_groups as usize));
            for entry in [Entry::Dual, Entry::Primal] {
                launches.extend(pieces.iter().map(|piece| {
                    let group_log2 = xyz(group.map(|side| side.ilog2() as usize));
                    let grid = xyz([0, 1, 2].map(|axis| piece[axis].len().div_ceil(group[axis])));
                    Launch::of_sweep(entry, SweepParams { group_log2, ..self.params(level, piece) }, grid)
                }));
            }
        }
        launches
    }

    fn params(&self, level: usize, [z, y, x]: &Window) -> SweepParams {
        // A shader only asks whether there is a slice before or after, so z is counted from the
        // slice before the window. That keeps it within 32 bits in a volume of any depth.
        let z_origin = z.start.min(1);
        let z_size = z_origin + (self.size[0] - z.start).min(z.len() + 1);
        let [hz, hy, hx] = self.model.inverse_spacing;
        let rates = self.rates(level);
        let (carry, wire) = match level {
            0 => (self.restores, self.model.wires[0]),
            _ if level == self.emit_level() => (self.saves, self.model.wires[1]),
            _ => (Carry::Nothing, Wire::F32),
        };
        SweepParams {
            origin: xyz([z_origin, y.start, x.start]),
            pitch: self.layout.pitch as u32,
            extent: xyz([z.len(), y.len(), x.len()]),
            slice: self.layout.slice as u32,
            size: xyz([z_size, self.size[1], self.size[2]]),
            ring_slices: self.layout.ring_slices as u32,
            group_log2: [0; 3],
            slot: (z.start % self.layout.ring_slices) as u32,
            inverse_spacing: [hx, hy, hz],
            weight: self.model.weight,
            lower: self.model.lower,
            upper: self.model.upper,
            sigma: rates.sigma,
            b: rates.b,
            theta: rates.theta,
            has_y: self.model.has_y.into(),
            carry: carry as u32,
            groups: 0,
            scale: if level == 0 { self.model.scale_in } else { self.model.scale_out },
            rule: u32::from(self.model.anisotropic) | u32::from(self.model.masked) << 1,
            sample_bits: wire.bits() as u32,
            sample_min: wire.min(),
        }
    }
}

fn xyz([z, y, x]: [usize; 3]) -> [u32; 3] {
    [x as u32, y as u32, z as u32]
}

/// A workgroup's sides along z, y and x: 64 along a row for coalescing, and then along whichever
/// axes have room, so that narrow volumes still fill it.
fn group_shape([z, y, x]: &Window) -> [usize; 3] {
    let gx = x.len().next_power_of_two().min(64);
    let gy = y.len().next_power_of_two().min(WORKGROUP / gx);
    let gz = z.len().next_power_of_two().min(WORKGROUP / gx / gy);
    [gz, gy, WORKGROUP / gy / gz]
}

fn split(window: &Window, most: [usize; 3]) -> Vec<Window> {
    let along = |axis: usize| {
        let end = window[axis].end;
        window[axis].clone().step_by(most[axis]).map(move |at| at..end.min(at + most[axis]))
    };
    let mut pieces = Vec::new();
    for z in along(0) {
        for y in along(1) {
            pieces.extend(along(2).map(|x| [z.clone(), y.clone(), x]));
        }
    }
    pieces
}
