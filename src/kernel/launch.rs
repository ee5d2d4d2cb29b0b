//! Turns a [`Step`] into the launches that a GPU runs in order, whatever its API.

use bytemuck::Pod;

use super::{
    BlockShape, Carry, Regulariser, Step, Window,
    entry::{Entry, TgvEntry},
    params::{SweepParams, Variant, xyz},
    sum_groups,
    tv::Flags,
    voxels,
};

/// Invocations in a workgroup: the most that WebGPU guarantees.
pub(crate) const WORKGROUP: usize = 256;

pub(crate) struct Launch {
    pub entry: Entry,
    /// The entry's parameter struct, and zeros behind it.
    pub params: [u32; Self::PARAM_WORDS],
    pub variant: Variant,
    pub grid: [u32; 3],
    /// Invocations in each workgroup.
    pub invocations: u32,
    /// What it moves to and from memory, if it iterates the total variation of one channel.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only `stillvox bench` reports it"))]
    pub modelled_bytes: usize,
}

impl Launch {
    pub const PARAM_WORDS: usize = 64;

    pub(super) fn new<P: Pod>(entry: Entry, variant: Variant, params: &P, grid: [u32; 3]) -> Self {
        let mut words = [0; Self::PARAM_WORDS];
        bytemuck::bytes_of_mut(&mut words)[..size_of::<P>()].copy_from_slice(bytemuck::bytes_of(params));
        Self { entry, params: words, variant, grid, invocations: WORKGROUP as u32, modelled_bytes: 0 }
    }

    fn of_sweep(entry: Entry, params: &SweepParams, grid: [u32; 3], block: Option<BlockShape>) -> Self {
        Self::new(entry, Variant::of(params, block), params, grid)
    }
}

impl Step {
    /// A blocked launch belongs to the last of its levels, so the levels can be cut anywhere.
    pub fn launches(&self, max_groups: u32) -> Vec<Launch> {
        let (last, max_groups) = (self.iterations.len(), max_groups as usize);
        let block =
            self.layout.blocking.gpu_kernel.block(self.constants.fields.has_y).filter(|block| last > block.phases);
        let phases = block.map_or(1, |block| block.phases);
        // The levels before the first full launch. After a cold start they are one opening launch,
        // and otherwise they are the plain kernel's.
        let leading = if block.is_some() { 1 + (last - 1) % phases } else { last };
        let opening = block.filter(|_| self.restores == Carry::Nothing);
        let copy = |level: usize| level.min(last).saturating_sub(leading) / phases % 2;

        let is_tgv = self.constants.fields.regulariser == Regulariser::Tgv;

        let mut launches = Vec::new();
        for level in self.levels.clone() {
            let window = self.window(level);
            if voxels(&window) == 0 {
                continue;
            }
            if level == 0 || level == self.emit_level() {
                // These stride over the window with a grid of bounded size.
                let entry = match (is_tgv, level) {
                    (false, 0) => Entry::Load,
                    (false, _) => Entry::Emit,
                    (true, 0) => Entry::Tgv(TgvEntry::Load),
                    (true, _) => Entry::Tgv(TgvEntry::Emit),
                };
                let mut params = self.params(level, &window, copy(level));
                params.groups = sum_groups(voxels(&window)) as u32;
                params.pointwise.flags = params.pointwise.flags.with(Flags::OPENING, level == 0 && opening.is_some());
                launches.push(Launch::of_sweep(entry, &params, [params.groups, 1, 1], None));
                continue;
            }
            if is_tgv {
                let entries: &[_] =
                    if self.settles(level) { &[TgvEntry::Settle] } else { &[TgvEntry::Dual, TgvEntry::Primal] };
                launches.extend(entries.iter().flat_map(|&entry| self.plain(Entry::Tgv(entry), level, 0, max_groups)));
                continue;
            }
            let is_plain = level <= leading && opening.is_none();
            if is_plain {
                launches.extend(self.plain(Entry::Dual, level, 0, max_groups));
            } else if let Some(block) = block.filter(|_| level >= leading && (level - leading).is_multiple_of(phases)) {
                launches.extend(self.blocked(block, level, 1 - copy(level), max_groups));
            }
            if (is_plain && level < leading) || level == last {
                launches.extend(self.plain(Entry::Primal, level, copy(level), max_groups));
            }
        }
        launches
    }

    /// Components of `p`.
    fn duals(&self) -> usize {
        self.constants.fields.carried(Carry::Dual)
    }

    fn plain(&self, entry: Entry, level: usize, copy: usize, max_groups: usize) -> impl Iterator<Item = Launch> {
        let window = self.window(level);
        let group = group_shape(&window);
        let others =
            if entry == Entry::Dual { self.duals() + 1 } else { 3 + usize::from(self.constants.fields.extrapolates) };
        let floats = self.duals() + others;
        split(&window, group.map(|length| length * max_groups)).into_iter().map(move |piece| {
            let mut params = self.params(level, &piece, copy);
            params.group_log2 = xyz(group.map(|length| length.ilog2() as usize));
            let grid = xyz([0, 1, 2].map(|axis| piece[axis].len().div_ceil(group[axis])));
            Launch { modelled_bytes: 4 * floats * voxels(&piece), ..Launch::of_sweep(entry, &params, grid, None) }
        })
    }

    /// The launches that read `copy` and end with the dual step of `level`. Where that is within the
    /// first `phases` levels they open the pass, and the phases before level 1 are idle.
    fn blocked(&self, block: BlockShape, level: usize, copy: usize, max_groups: usize) -> impl Iterator<Item = Launch> {
        let (window, opens) = (self.window(level), level <= block.phases);
        // Wherever there are several tiles along an axis, each keeps at least four voxels of it.
        let grid_limit = [usize::MAX, 4 * max_groups, 4 * max_groups];
        let mut most = [0, 1, 2].map(|axis| window[axis].len().min(grid_limit[axis]));
        while most.iter().product::<usize>() > (self.layout.blocking.launch_work / block.phases).max(1) {
            let longest = (0..3).max_by_key(|&axis| most[axis]).unwrap_or_default();
            most[longest] = most[longest].div_ceil(2);
        }
        split(&window, most).into_iter().map(move |kept| {
            let reach = grown(&kept, level.min(block.phases), self.size);
            let tiling = block.tiling([reach[1].len(), reach[2].len()], [self.size[1], self.size[2]]);
            let march = block.march(kept[0].len(), tiling, self.layout.blocking.resident_invocations, max_groups);
            let (grid, [height, width]) =
                ([kept[0].len().div_ceil(march), tiling.tiles[0], tiling.tiles[1]], tiling.invocations);

            let mut params = self.params(level, &reach, copy);
            params.group_log2 = [width.ilog2(), height.ilog2(), 0];
            params.kept_from = xyz([0, 1, 2].map(|axis| kept[axis].start - reach[axis].start));
            params.kept_to = xyz([0, 1, 2].map(|axis| kept[axis].end - reach[axis].start));
            params.march = march as u32;
            params.pointwise.flags = params.pointwise.flags.with(Flags::OPENING, opens);
            for phase in 0..block.phases {
                let dual_level = (level + 1 + phase).saturating_sub(block.phases);
                params.set_phase(phase, self.step_sizes(dual_level.saturating_sub(1)), self.step_sizes(dual_level));
            }
            let fields_read = if opens { 1 } else { self.duals() + 2 };
            let read: usize = (0..3).map(|axis| reach[axis].len() + 2 * block.phases * (grid[axis] - 1)).product();
            Launch {
                invocations: (height * width) as u32,
                modelled_bytes: 4 * (fields_read * read + (self.duals() + 1) * voxels(&kept)),
                ..Launch::of_sweep(Entry::Blocked, &params, xyz(grid), Some(block))
            }
        })
    }
}

/// A workgroup's sides along z, y and x: 64 along a row for coalescing, and then along whichever
/// axes have room, so that narrow volumes still fill it.
fn group_shape([z, y, x]: &Window) -> [usize; 3] {
    let gx = x.len().next_power_of_two().min(64);
    let gy = y.len().next_power_of_two().min(WORKGROUP / gx);
    let gz = z.len().next_power_of_two().min(WORKGROUP / gx / gy);
    [gz, gy, WORKGROUP / gy / gz]
}

/// The window and a halo, within a tile of this size.
fn grown(window: &Window, halo: usize, size: [usize; 3]) -> Window {
    [0, 1, 2].map(|axis| window[axis].start.saturating_sub(halo)..(window[axis].end + halo).min(size[axis]))
}

fn split(window: &Window, most: [usize; 3]) -> Vec<Window> {
    let along = |axis: usize| {
        let end = window[axis].end;
        window[axis].clone().step_by(most[axis]).map(move |at| at..end.min(at.saturating_add(most[axis])))
    };
    let mut pieces = Vec::new();
    for z in along(0) {
        for y in along(1) {
            pieces.extend(along(2).map(|x| [z.clone(), y.clone(), x]));
        }
    }
    pieces
}
