//! Tries cuts, and keeps the cheapest that fits.

use super::{Cut, DeviceCapacity, DevicePlan, Plan, Workload};
use crate::{
    error::{Error, Result, err},
    kernel::{Carry, Regulariser, StepSizes},
    memory::MemoryKind,
};

// Finer cuts than these would save a few kilobytes, and take for ever.
const MIN_CORE: usize = 8;
const MIN_PASS: usize = 8;
pub(crate) const MIN_DEPTH: usize = 4;

/// TGV takes one more pass if that brings its work ratio down to this.
const MOST_TGV_WORK: f64 = 2.0;

/// A float that goes through a scratch file costs this many that stay in memory.
const SCRATCH_PENALTY: f64 = 5.0;
/// A row that is cut needs its own call to a file, which costs as much as this many floats.
const CUT_ROW_FLOATS: f64 = 200.0;

pub(crate) fn plan(workload: &Workload, targets: &[DeviceCapacity], host_budget: u64) -> Result<Plan> {
    let search = Search { workload, targets, host_budget };
    let mut cuts = search.cuts();
    let whole = cuts.next().and_then(|cut| search.fit(&cut));
    let at_full_depth = |plan: &Plan| {
        plan.device_plans
            .iter()
            .zip(targets)
            .all(|(device_plan, target)| device_plan.depth == search.best_depth(&plan.cut, target))
    };
    if let Some(plan) = whole.as_ref().filter(|plan| at_full_depth(plan)) {
        return Ok(plan.clone());
    }
    let fitting = whole.into_iter().chain(cuts.filter_map(|cut| search.fit(&cut)));
    let cheapest = |plans: &mut dyn Iterator<Item = Plan>| plans.min_by(|a, b| a.cost.total_cmp(&b.cost));
    let best = cheapest(&mut { fitting }).ok_or_else(|| search.what_would_do())?;
    if workload.fields.regulariser != Regulariser::Tgv || best.work_ratio() <= MOST_TGV_WORK {
        return Ok(best);
    }
    // The costs add transfers to compute, but a pass of TGV is long enough to hide much of its state's way to the disk.
    let frugal = search.cuts().filter(|cut| cut.passes == best.passes() + 1 && cut.work_ratio() <= MOST_TGV_WORK);
    Ok(cheapest(&mut frugal.filter_map(|cut| search.fit(&cut))).unwrap_or(best))
}

/// 1 to `most`: every number at first, then in growing strides, so that any range has few values to try.
fn ladder(most: usize) -> impl Iterator<Item = usize> + Clone {
    let most = most.max(1);
    let stride = move |count: usize| if count < 64 { count / 6 } else { count / 2 };
    std::iter::successors(Some(1), move |&count| (count < most).then(|| (count + stride(count).max(1)).min(most)))
}

/// The state between passes. A later pass must not overwrite what a neighbouring tile has yet to
/// read, so two copies take turns.
fn spill_bytes(workload: &Workload, cut: &Cut) -> u64 {
    let voxels: u64 = cut.size.iter().map(|&side| side as u64).product();
    (cut.passes as u64 - 1).min(2) * 4 * workload.fields.carried(Carry::State) as u64 * voxels
}

/// The share of an image's work that a break may lose. Several passes write nothing until the last. In a single
/// pass, it is the slices that each device has under way, and the halo that a resumed run computes again.
fn share_at_risk(Plan { cut, device_plans, .. }: &Plan) -> f64 {
    if cut.passes > 1 {
        return 1.0;
    }
    let of_a_tile = |device_plan: &DevicePlan| {
        ((cut.iterations + 2 * device_plan.depth) as f64 / cut.largest_tile()[0] as f64).min(1.0)
    };
    device_plans.iter().map(of_a_tile).sum::<f64>() / cut.tile_count() as f64
}

struct Search<'a> {
    workload: &'a Workload,
    targets: &'a [DeviceCapacity],
    host_budget: u64,
}

impl Search<'_> {
    /// The first is the whole image in one pass.
    fn cuts(&self) -> impl Iterator<Item = Cut> {
        let Workload { size, iterations, .. } = *self.workload;
        ladder(iterations.div_ceil(MIN_PASS)).flat_map(move |passes| {
            ladder(size[2] / MIN_CORE).flat_map(move |x| {
                ladder(size[1] / MIN_CORE).map(move |y| self.spread(Cut { size, iterations, passes, tiles: [1, y, x] }))
            })
        })
    }

    /// Cuts along z until every device has a tile, and further, to even out unequal devices, as
    /// long as the halos stay a small part of the work.
    fn spread(&self, mut cut: Cut) -> Cut {
        let devices = self.targets.len() as u64;
        if devices > 1 {
            let units = cut.tile_count() * if cut.passes == 1 { self.workload.images } else { 1 };
            let [enough, plenty] = [devices, 4 * devices].map(|wanted| wanted.div_ceil(units) as usize);
            let affordable = cut.size[0] / (8 * (cut.longest_pass() + 1));
            cut.tiles[0] = plenty.min(affordable / enough * enough).max(enough).min(cut.size[0] / MIN_CORE).max(1);
        }
        cut
    }

    fn best_depth(&self, cut: &Cut, target: &DeviceCapacity) -> usize {
        let [slices, rows, columns] = cut.largest_tile();
        (target.limits.slab_voxels / rows / columns).max(target.limits.slab_slices).max(MIN_DEPTH).min(slices)
    }

    fn leanest(&self, cut: &Cut, target: &DeviceCapacity) -> DevicePlan {
        DevicePlan::new(self.workload, cut, &target.limits, MIN_DEPTH.min(cut.largest_tile()[0]))
    }

    /// Host memory that no cut changes.
    fn fixed_bytes(&self) -> u64 {
        (self.workload.iterations * size_of::<StepSizes>()) as u64 + self.workload.held.host
    }

    /// The deepest steps that the budgets allow, if any.
    fn fit(&self, cut: &Cut) -> Option<Plan> {
        let lean: Vec<DevicePlan> = self.targets.iter().map(|target| self.leanest(cut, target)).collect();
        let needed = self.fixed_bytes() + lean.iter().map(DevicePlan::host_bytes).sum::<u64>();
        let spare = self.host_budget.checked_sub(needed)?;

        let spill_bytes = spill_bytes(self.workload, cut);
        let scratch_bytes = if spill_bytes <= spare { 0 } else { self.workload.has_scratch.then_some(spill_bytes)? };
        let spare_each = (spare - (spill_bytes - scratch_bytes)) / lean.len() as u64;

        let deepest = |(lean, target): (DevicePlan, &DeviceCapacity)| {
            let at = |depth| DevicePlan::new(self.workload, cut, &target.limits, depth);
            let fits = |device_plan: &DevicePlan| {
                device_plan.largest_buffer_bytes() <= target.limits.max_buffer_bytes
                    && device_plan.device_bytes() <= target.budget_bytes
                    && device_plan.host_bytes() <= lean.host_bytes() + spare_each
            };
            let (mut good, mut bad) = (fits(&lean).then_some(lean.depth)?, self.best_depth(cut, target) + 1);
            while good + 1 < bad {
                let middle = good.midpoint(bad);
                *if fits(&at(middle)) { &mut good } else { &mut bad } = middle;
            }
            Some(at(good))
        };
        let device_plans: Vec<DevicePlan> = lean.into_iter().zip(self.targets).map(deepest).collect::<Option<_>>()?;
        let host_bytes = self.fixed_bytes() + spill_bytes - scratch_bytes
            + device_plans.iter().map(DevicePlan::host_bytes).sum::<u64>();
        let mut plan = Plan {
            cut: *cut,
            device_plans,
            spill_bytes,
            scratch_bytes,
            host_bytes,
            held_scratch_bytes: self.workload.held.scratch,
            cost: 0.0,
            cost_at_risk: 0.0,
        };
        let image_cost = self.cost(&plan) * cut.size.iter().map(|&side| side as f64).product::<f64>();
        (plan.cost, plan.cost_at_risk) = (image_cost * self.workload.images as f64, image_cost * share_at_risk(&plan));
        Some(plan)
    }

    /// Time for each voxel, in voxel-iterations, summed over the devices.
    fn cost(&self, plan: &Plan) -> f64 {
        let cut = &plan.cut;
        let (passes, longest) = (cut.passes as f64, cut.longest_pass());
        let voxels: f64 = cut.size.iter().map(|&side| side as f64).product();
        let slices = cut.largest_tile()[0];

        let work = cut.iterations as f64 * cut.coverage(longest.div_ceil(2));
        let trips = cut.coverage(longest + 1) + 1.0;
        let cut_rows = if cut.tiles[2] > 1 { 1.0 + CUT_ROW_FLOATS / cut.largest_core()[2] as f64 } else { 1.0 };
        let spill_price = if plan.scratch_bytes > 0 { SCRATCH_PENALTY } else { 1.0 };

        let on = |(device_plan, target): (&DevicePlan, &DeviceCapacity)| {
            let costs = &target.limits.costs;
            let floats = trips * cut_rows * (passes + (passes - 1.0) * device_plan.state_fields as f64 * spill_price);
            let slabs = slices.div_ceil(device_plan.depth) as f64;
            let steps = if device_plan.depth >= slices {
                1.0
            } else {
                (slices + longest + 1).div_ceil(device_plan.depth) as f64
            };
            let sweep = steps * costs.step + slabs * (longest + 2) as f64 * costs.level;
            work * (1.0 + costs.shallow / device_plan.depth as f64)
                + floats * costs.transfer
                + sweep * passes * cut.tile_count() as f64 / voxels
        };
        plan.device_plans.iter().zip(self.targets).map(on).sum()
    }

    /// Names the budget that is too small, and a value for it that works.
    fn what_would_do(&self) -> Error {
        // For each cut that the buffer limits allow: device bytes, whether they fit, host bytes.
        let needs: Vec<(u64, bool, u64)> = self
            .cuts()
            .filter_map(|cut| {
                let held =
                    self.fixed_bytes() + if self.workload.has_scratch { 0 } else { spill_bytes(self.workload, &cut) };
                self.targets.iter().try_fold((0, true, held), |(device, fits, host), target| {
                    let device_plan = Some(self.leanest(&cut, target))
                        .filter(|device_plan| device_plan.largest_buffer_bytes() <= target.limits.max_buffer_bytes)?;
                    Some((
                        device_plan.device_bytes().max(device),
                        fits && device_plan.device_bytes() <= target.budget_bytes,
                        host + device_plan.host_bytes(),
                    ))
                })
            })
            .collect();
        if let Some(host) = needs.iter().filter(|need| need.1).map(|need| need.2).min() {
            return MemoryKind::Host.too_little(self.host_budget, host);
        }
        match needs.iter().map(|need| need.0).min() {
            Some(device) => MemoryKind::Device
                .too_little(self.targets.iter().map(|target| target.budget_bytes).min().unwrap_or(0), device),
            None => {
                err!(DeviceUnavailable, [device], "the device's buffers are too small for this job; choose another")
            }
        }
    }
}
