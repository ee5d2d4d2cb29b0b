//! What the sweep's shaders are told.

use bytemuck::{Pod, Zeroable};

use super::{
    BlockShape, BusType, Carry, Step, StepSizes, Window,
    blocking::MAX_PHASES,
    step::Constants,
    tv::{Flags, Pointwise},
};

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

    pub copy_start: u32,
    pub has_y: u32,
    pub carry: u32,
    pub groups: u32,
    pub scale: f32,
    pub sample_bits: u32,
    pub sample_min: i32,
    pub negative_zero: f32,

    pub kept_from: [u32; 3],
    pub other_copy_start: u32,
    pub kept_to: [u32; 3],
    pub march: u32,
    /// Sigma over the spacing, and then b.
    pub phases: [[f32; 4]; MAX_PHASES],
    pub thetas: [f32; MAX_PHASES],
    pub pointwise: Pointwise,

    pub sigma: f32,
    pub v_step: f32,
    pub channels: u32,
}

impl SweepParams {
    pub(super) fn set_phase(&mut self, phase: usize, primal: StepSizes, dual: StepSizes) {
        let [x, y, z] = self.pointwise.inverse_spacing.map(|inverse| dual.sigma * inverse);
        (self.phases[phase], self.thetas[phase]) = ([x, y, z, primal.b], primal.theta);
    }
}

/// What a shader is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Variant {
    Sweep(SweepVariant),
    /// As the fields of [`Unpack`](super::Unpack) that have these names.
    Unpack {
        operation: u32,
        encoding: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SweepVariant {
    has_y: u32,
    carry: u32,
    pub flags: Flags,
    sample_bits: u32,
    pub channels: u32,
    pub block: Option<BlockShape>,
}

impl Variant {
    pub(super) fn of(params: &SweepParams, block: Option<BlockShape>) -> Self {
        let &SweepParams { has_y, carry, sample_bits, channels, .. } = params;
        Self::Sweep(SweepVariant { has_y, carry, flags: params.pointwise.flags, sample_bits, channels, block })
    }

    #[cfg(any(test, feature = "cuda"))]
    pub fn sweep(self) -> Option<SweepVariant> {
        match self {
            Self::Sweep(variant) => Some(variant),
            Self::Unpack { .. } => None,
        }
    }

    /// The values of the shaders' pipeline constants.
    pub fn constants(self, invocations: u32) -> Vec<(&'static str, f64)> {
        match self {
            Self::Sweep(variant) => variant.constants(invocations),
            Self::Unpack { operation, encoding } => {
                vec![("OPERATION", operation.into()), ("ENCODING", encoding.into())]
            }
        }
    }

    /// Each set of [`constants`](Self::constants) that an entry can be launched with.
    #[cfg(test)]
    pub fn every(entry: super::Entry) -> Vec<Vec<(&'static str, f64)>> {
        use super::{Encoding, Entry, MOST_COUPLED, Operation, TgvEntry, blocking::FEW_INVOCATIONS};

        let mut all = Vec::new();
        for (has_y, flags) in (0..2 << Flags::named().count()).map(|bits| (bits & 1, Flags(bits >> 1))) {
            let plain = SweepVariant { has_y, carry: 0, flags, sample_bits: 32, channels: 1, block: None };
            let opening = flags.has(Flags::OPENING);
            let is_isotropic_and_plain = !opening && !flags.has(Flags::ANISOTROPIC);
            let moves = matches!(entry, Entry::Load | Entry::Emit | Entry::Tgv(TgvEntry::Load | TgvEntry::Emit));
            let with_each_carry = move |variant: SweepVariant| {
                (0..if moves { 3 } else { 1 }).map(move |carry| SweepVariant { carry, ..variant }.constants(0))
            };
            if is_isotropic_and_plain && matches!(entry, Entry::Load | Entry::Dual | Entry::Primal | Entry::Emit) {
                let coupled = (2..=MOST_COUPLED as u32).map(|channels| SweepVariant { channels, ..plain });
                all.extend(coupled.flat_map(with_each_carry));
            }
            match entry {
                Entry::Tgv(_) if !is_isotropic_and_plain || flags.has(Flags::NO_AHEAD) => {}
                Entry::Tgv(_) => all.extend(with_each_carry(plain)),
                Entry::Unpack => {
                    let with_each_encoding = |operation| {
                        (0..=Encoding::Constant as u32)
                            .map(move |encoding| Self::Unpack { operation, encoding }.constants(0))
                    };
                    return (0..=Operation::Scatter as u32).flat_map(with_each_encoding).collect();
                }
                Entry::Dual | Entry::Primal | Entry::Emit if opening => {}
                Entry::Dual | Entry::Primal => all.push(plain.constants(0)),
                Entry::Load | Entry::Emit => {
                    for sample_bits in [8, 16, 32] {
                        let carries = if opening { 0..1 } else { 0..3 };
                        all.extend(carries.map(|carry| SweepVariant { carry, sample_bits, ..plain }.constants(0)));
                    }
                }
                Entry::Blocked => {
                    for block in BlockShape::ALL.into_iter().filter(|block| (block.rows > 1) == (has_y == 1)) {
                        let variant = SweepVariant { block: Some(block), ..plain };
                        all.extend(
                            [FEW_INVOCATIONS, block.invocations]
                                .map(|invocations| variant.constants(invocations as u32)),
                        );
                    }
                }
            }
        }
        all
    }
}

impl SweepVariant {
    fn constants(self, invocations: u32) -> Vec<(&'static str, f64)> {
        let values = [
            ("HAS_Y", self.has_y),
            ("CARRY", self.carry),
            ("SAMPLE_BITS", self.sample_bits),
            ("CHANNELS", self.channels),
        ];
        let flags = Flags::named().map(|(name, flag)| (name, self.flags.has(flag).into()));
        let shape =
            self.block.into_iter().flat_map(|block| [("INVOCATIONS", invocations), ("PHASES", block.phases as u32)]);
        values.into_iter().chain(flags).chain(shape).map(|(name, value)| (name, value.into())).collect()
    }
}

pub(super) fn xyz([z, y, x]: [usize; 3]) -> [u32; 3] {
    [x as u32, y as u32, z as u32]
}

impl Step {
    /// For a launch that reads the given copy of the ring.
    pub(super) fn params(&self, level: usize, [z, y, x]: &Window, copy: usize) -> SweepParams {
        // A shader only asks whether there is a slice before or after, so z is counted from the
        // slice before the window. That keeps it within 32 bits in a volume of any depth.
        let z_origin = z.start.min(1);
        let z_size = z_origin + (self.size[0] - z.start).min(z.len() + 1);
        let Constants { fields, mut pointwise, .. } = self.constants;
        pointwise.flags = pointwise.flags.with(Flags::NO_AHEAD, !fields.extrapolates);
        let (carry, bus_type) = match level {
            0 => (self.restores, self.constants.bus_types.input),
            _ if level == self.emit_level() => (self.saves, self.constants.bus_types.output),
            _ => (Carry::Nothing, BusType::F32),
        };
        let [copy_start, other_copy_start] =
            [copy, 1 - copy].map(|copy| (copy * self.layout.ring_slices * self.layout.slice) as u32);

        // Loading takes no step, so its gains go where TGV's step sizes otherwise do.
        let StepSizes { sigma, v_step, .. } = self.step_sizes(level);
        let [sigma, v_step] = if level == 0 { [self.gains.dual, self.gains.slope] } else { [sigma, v_step] };

        let mut params = SweepParams {
            origin: xyz([z_origin, y.start, x.start]),
            pitch: self.layout.pitch as u32,
            extent: xyz([z.len(), y.len(), x.len()]),
            slice: self.layout.slice as u32,
            size: xyz([z_size, self.size[1], self.size[2]]),
            ring_slices: self.layout.ring_slices as u32,
            slot: (z.start % self.layout.ring_slices) as u32,

            copy_start,
            other_copy_start,
            has_y: self.constants.fields.has_y.into(),
            carry: carry as u32,
            scale: if level == 0 { self.constants.scales.input } else { self.constants.scales.output },
            pointwise,
            sigma,
            v_step,
            channels: fields.channels as u32,
            negative_zero: -0.0,
            sample_bits: bus_type.bits() as u32,
            sample_min: bus_type.min(),
            ..SweepParams::zeroed()
        };
        params.set_phase(0, self.step_sizes(level), self.step_sizes(level));
        params
    }
}
