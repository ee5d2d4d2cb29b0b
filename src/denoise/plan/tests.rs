use super::*;
use crate::{
    DType, DeviceKind,
    backend::{Limits, cpu},
    kernel::{BusType, Carry, Field, Fields, Flags, GpuKernel, InOut, voxels},
    support::offered_budget,
};

const GIB: u64 = 1 << 30;

fn workload(size: [usize; 3], iterations: usize) -> Workload {
    Workload {
        size,
        images: 1,
        iterations,
        fields: Fields::tv(size[1] > 1, true),
        options: Flags::NONE,
        dtypes: InOut::both(DType::F32),
        bus_types: InOut::both(BusType::F32),
        carry: Carry::Nothing,
        held: HeldBytes::default(),
        has_scratch: true,
    }
}

fn card(budget_bytes: u64) -> DeviceCapacity {
    DeviceCapacity { limits: Limits::gpu(DeviceKind::Discrete, u64::MAX).with_copy_engines(), budget_bytes }
}

fn assert_within_limits(plan: &Plan, targets: &[DeviceCapacity], host_budget: u64) {
    assert!(plan.host_bytes() <= host_budget);
    for (device_plan, target) in plan.device_plans.iter().zip(targets) {
        assert!(
            device_plan.device_bytes() <= target.budget_bytes
                && device_plan.largest_buffer_bytes() <= target.limits.max_buffer_bytes
        );
    }
}

#[test]
fn a_2000_cube_repeats_little_work_in_little_memory() {
    for limits in [card(0).limits, cpu::limits(8), Limits::gpu(DeviceKind::Discrete, 128 << 20)] {
        for (budget_bytes, most) in [(4 * GIB, 1.15), (GIB, 1.4)] {
            let targets = [DeviceCapacity { limits, budget_bytes }];
            let plan = plan(&workload([2000; 3], 50), &targets, 16 * GIB).unwrap();
            assert_within_limits(&plan, &targets, 16 * GIB);
            assert!(plan.work_ratio() <= most && plan.scratch_bytes() == 0, "{plan:?}");
        }
    }
}

#[test]
fn tgv_on_a_2000_cube_fits_8_gib_with_at_most_twice_the_work() {
    let workload = Workload { fields: Fields::tgv(true), ..workload([2000; 3], 201) };
    for limits in [card(0).limits, cpu::limits(8), Limits::gpu(DeviceKind::Discrete, u64::MAX)] {
        for host_budget in [12 * GIB, 2000 * GIB] {
            let targets = [DeviceCapacity { limits: limits.for_fields(workload.fields), budget_bytes: 8 * GIB }];
            let plan = plan(&workload, &targets, host_budget).unwrap();
            assert_within_limits(&plan, &targets, host_budget);
            assert!(plan.work_ratio() <= 2.0, "{}: {plan:?}", plan.work_ratio());
        }
    }
}

#[test]
fn a_blocked_kernel_gets_steps_deep_enough_to_repay_its_warm_up() {
    for (budget_bytes, most) in [(64 * GIB, 1.05), (4 * GIB, 1.2)] {
        let targets = [DeviceCapacity { limits: card(0).limits.with(GpuKernel::BlockedLarge, true), budget_bytes }];
        let plan = plan(&workload([2000; 3], 50), &targets, 16 * GIB).unwrap();
        assert_within_limits(&plan, &targets, 16 * GIB);
        assert!(plan.work_ratio() <= most && plan.passes() == 1 && plan.device_plans[0].depth >= 24, "{plan:?}");
    }
}

#[test]
fn a_card_pins_little_however_deep_its_steps_are() {
    for side in [500, 2000, 4000] {
        let targets =
            [DeviceCapacity { limits: card(0).limits.with(GpuKernel::BlockedLarge, true), budget_bytes: 64 * GIB }];
        let device_plan = plan(&workload([side; 3], 50), &targets, 64 * GIB).unwrap().device_plans[0];
        assert!(device_plan.depth >= 24 && device_plan.pinned_bytes() <= GIB / 2, "{device_plan:?}");
    }
}

#[test]
fn large_volumes_fit_every_card_with_no_copy_on_the_host() {
    let big = card(80_000_000_000);
    for side in (1000..=2000).step_by(100) {
        for targets in [&[big][..], &[big; 2], &[big; 3], &[card(4_000_000_000)]] {
            let plan = plan(&workload([side; 3], 50), targets, 512 * GIB).unwrap();
            assert_within_limits(&plan, targets, 512 * GIB);
            assert!(plan.host_bytes() < 4 * (side as u64).pow(3) / 2, "{side}: {plan:?}");
            assert!(plan.tiles() >= targets.len() as u64 && plan.work_ratio() < 1.2, "{side}: {plan:?}");
        }
    }
}

#[test]
fn random_plans_keep_their_limits_cover_the_image_and_count_their_work() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let workload = workload([0; 3].map(|_| rng.usize(1..1 << rng.clone().u32(1..9))), rng.usize(1..120));
        let limits = if rng.bool() { cpu::limits(2) } else { Limits::gpu(DeviceKind::Discrete, 1 << rng.u32(17..28)) };
        let limits = limits.with(GpuKernel::ALL[rng.usize(..GpuKernel::ALL.len())], workload.size[1] > 1);
        let mut targets = vec![DeviceCapacity { limits, budget_bytes: 1 << rng.u32(10..26) }; rng.usize(1..4)];
        let mut host_budget = 1 << rng.u32(10..28);
        // Each refusal must offer a figure that lifts it.
        let mut refusals = 0;
        let plan = loop {
            match plan(&workload, &targets, host_budget) {
                Ok(plan) => break plan,
                Err(error) if error.setting() == Some("host_memory") => {
                    host_budget = offered_budget(&error).bytes(|| 0)
                }
                Err(error) => {
                    targets.iter_mut().for_each(|target| target.budget_bytes = offered_budget(&error).bytes(|| 0))
                }
            }
            refusals += 1;
            assert!(refusals <= 2);
        };
        assert_within_limits(&plan, &targets, host_budget);

        let (cut, image) = (plan.cut, workload.size.iter().product::<usize>());
        let mut work = 0;
        for pass in 0..cut.passes {
            let tiles: Vec<Tile> = (0..cut.tile_count())
                .map(|index| cut.tile(index, pass, &cut.size.map(|side| 0..side)).unwrap())
                .collect();
            assert_eq!(tiles.iter().map(|tile| voxels(&tile.core)).sum::<usize>(), image);
            for tile in tiles {
                assert!((0..3).all(|axis| tile.size[axis] <= cut.largest_tile()[axis]));
                let along = |axis: usize, margin: usize| {
                    (tile.core[axis].end + margin).min(tile.size[axis]) - tile.core[axis].start.saturating_sub(margin)
                };
                work += (1..=cut.pass(pass).len())
                    .map(|margin| (0..3).map(|axis| along(axis, margin)).product::<usize>())
                    .sum::<usize>();
            }
        }
        assert!((plan.work_ratio() * (image * workload.iterations) as f64 / work as f64 - 1.0).abs() < 1e-9);
    }
}

#[test]
fn with_no_scratch_the_state_stays_in_memory_or_the_job_is_refused() {
    let targets = [DeviceCapacity { limits: Limits::gpu(DeviceKind::Integrated, 128 << 20), budget_bytes: 512 << 20 }];
    let usual = workload([512; 3], 2000);
    assert!(plan(&usual, &targets, 2 * GIB).unwrap().scratch_bytes() > 0);

    let workload = Workload { has_scratch: false, ..usual };
    let enough = offered_budget(&plan(&workload, &targets, 2 * GIB).unwrap_err()).bytes(|| 0);
    assert_eq!(plan(&workload, &targets, enough).unwrap().scratch_bytes(), 0);
    assert_eq!(plan(&Workload { iterations: 150, ..workload }, &targets, 2 * GIB).unwrap().scratch_bytes(), 0);
}

#[test]
fn extreme_shapes_plan_without_overflow() {
    for size in [[1 << 46, 4, 4], [1, 1, 1 << 50], [2, 1 << 24, 1 << 25], [1 << 25, 1, 1 << 25], [2, 1 << 48, 2]] {
        for limits in [card(0).limits, cpu::limits(2)] {
            let targets = [DeviceCapacity { limits, budget_bytes: GIB }];
            let plan = plan(&workload(size, 50), &targets, GIB).unwrap();
            assert_within_limits(&plan, &targets, GIB);
            assert!(plan.work_ratio() < 2.0);
        }
    }
}

/// The table has the shape of second-order total generalised variation, with fields that share buffers.
#[test]
fn a_model_of_eighteen_fields_is_planned_from_its_table() {
    const fn field(name: &'static str, components: usize, buffer: usize, carried_with: Option<Carry>) -> Field {
        let (image_components, volume_components) = (components, components);
        Field {
            name,
            image_components,
            volume_components,
            is_extrapolation: false,
            buffer,
            carried_with,
            is_double_buffered: false,
        }
    }
    const TABLE: &[Field] = &[
        field("f", 1, 0, None),
        field("p", 3, 1, Some(Carry::Dual)),
        field("q", 6, 2, Some(Carry::Dual)),
        field("u", 1, 3, Some(Carry::State)),
        field("v", 3, 3, Some(Carry::State)),
        field("u_ahead", 1, 4, Some(Carry::State)),
        field("v_ahead", 3, 4, Some(Carry::State)),
    ];
    let fields = Fields { table: TABLE, ..Fields::tv(true, true) };
    let of_v: Vec<_> = fields.rings(false).filter(|ring| ring.field.name == "v").map(|ring| ring.position).collect();
    assert_eq!((of_v, fields.carried(Carry::Dual), fields.carried(Carry::State)), (vec![1, 2, 3], 9, 17));

    let mut target = card(GIB);
    target.limits.max_buffer_bytes = 128 << 20;
    let plan = plan(&Workload { fields, ..workload([1000; 3], 300) }, &[target], 1000 * GIB).unwrap();
    assert_within_limits(&plan, &[target], 1000 * GIB);
    let device_plan = plan.device_plans[0];
    let ring_bytes = (4 * device_plan.layout.ring_slices * device_plan.layout.slice) as u64;
    assert_eq!(
        device_plan.field_bytes(),
        [ring_bytes, 3 * ring_bytes, 6 * ring_bytes, 4 * ring_bytes, 4 * ring_bytes, 4]
    );
    assert!(6 * ring_bytes <= 128 << 20 && plan.passes() > 2);
    assert_eq!(plan.spill_bytes, 2 * 17 * 4 * 1000_u64.pow(3));
}
