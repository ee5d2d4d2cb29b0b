//! Stagers and loaders of different sizes in one tight budget.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use ndarray::{Array1, Array2};

use super::{Made, budgeted};
use crate::{
    DType, Device, ErrorKind,
    backend::probe::Probe,
    staging::{Arrays, Batch, Field, Loader, Sample, Schema, Stager, set_budgets},
};

const KIB: usize = 1024;

fn cpu(budget_kib: u64) -> (Probe, Device) {
    budgeted(&Device::open("cpu").unwrap(), budget_kib << 10, budget_kib << 10)
}

fn schema(kib: usize) -> Schema {
    Schema::new().field("x", Field::dense(DType::U8, &[kib * KIB]))
}

fn loader(device: &Device, len: usize, kib: usize) -> Loader {
    let get = move |index| Ok(Sample::new().array("x", Array1::from_elem(kib * KIB, index as u8)));
    Loader::builder(Made(len, get), schema(kib)).workers(2).prefetch(3).build(device).unwrap()
}

fn check((index, batch): (usize, crate::Result<Batch>)) {
    let batch = batch.unwrap();
    assert!(
        batch.indices() == [index]
            && batch.array("x").unwrap().view::<u8>().unwrap().iter().all(|&byte| byte == index as u8)
    );
}

fn stage(stager: &mut Stager, kib: usize) -> crate::Result<Batch> {
    stager.stage(&Arrays::new(1).dense("x", Array2::<u8>::zeros((1, kib * KIB)).view()))
}

#[test]
fn a_paused_loader_gives_way_to_batches_of_most_of_the_budget() {
    let (probe, device) = cpu(100);
    let (training, validation) = (loader(&device, 12, 24), loader(&device, 3, 90));
    for (step, batch) in training.epoch(0).enumerate() {
        check((step, batch));
        thread::sleep(Duration::from_millis(5));
        let validate = || assert_eq!(validation.epoch(0).enumerate().map(check).count(), 3);
        if step % 2 == 0 { validate() } else { thread::scope(|scope| scope.spawn(validate).join().unwrap()) }
    }
    drop((training, validation));
    assert!(probe.live_bytes() == 0 && probe.counts().peak_device_bytes <= 100 << 10);
}

#[test]
fn loaders_of_random_sizes_on_their_own_threads_all_finish() {
    let mut rng = fastrand::Rng::with_seed(10);
    for _ in 0..60 {
        let (probe, device) = cpu(100);
        let loaders = [(); 3].map(|()| loader(&device, 25, rng.usize(1..=100)));
        thread::scope(|scope| {
            for loader in &loaders {
                scope.spawn(|| assert_eq!(loader.epoch(0).enumerate().map(check).count(), 25));
            }
        });
        drop(loaders);
        assert!(probe.live_bytes() == 0 && probe.counts().peak_device_bytes <= 100 << 10);
    }
}

#[test]
fn batches_of_about_half_the_budget_settle_on_their_slots() {
    let (probe, device) = cpu(100);
    let get = |index| Ok(Sample::new().array("x", Array2::<u8>::zeros((40 + index * 7 % 21, KIB))));
    let loader = Loader::builder(Made(21, get), Schema::new().field("x", Field::ragged(DType::U8, &[KIB])))
        .build(&device)
        .unwrap();
    let allocations_after =
        |epoch| loader.epoch(epoch).try_for_each(|batch| batch.map(drop)).map(|()| probe.counts().allocations).unwrap();
    let warm = allocations_after(0);
    // Each pool may yet put one small slot in the room beside its large one.
    assert!((1..30).map(allocations_after).all(|allocations| allocations <= warm + 2));
}

#[test]
fn small_batches_do_not_tie_up_large_slots() {
    let (_, device) = cpu(100);
    let [mut large, mut small] = [45, 1].map(|kib| Stager::new(&device, schema(kib)).unwrap());
    stage(&mut large, 45).unwrap();
    let _held: Vec<Batch> = (0..20).map(|_| stage(&mut small, 1).unwrap()).collect();
    assert_eq!(stage(&mut large, 45).unwrap().indices(), [1]);
}

#[test]
fn idle_slots_make_way_when_the_device_refuses_more() {
    let mut probe = Probe::new(&Device::open("cpu").unwrap());
    (probe.device_room, probe.staging_room) = (120 << 10, 120 << 10);
    let device = probe.device();
    let [mut small, mut large] = [30, 80].map(|kib| Stager::new(&device, schema(kib)).unwrap());
    stage(&mut small, 30).unwrap();
    assert_eq!(stage(&mut large, 80).unwrap().indices(), [0]);
}

#[test]
fn a_producer_that_holds_the_budget_itself_gets_an_error() {
    let (_, device) = cpu(100);
    let (mut producer, mut batches) = Stager::new(&device, schema(60)).unwrap().channel();
    let data = Array2::<u8>::zeros((1, 60 * KIB));
    let arrays = Arrays::new(1).dense("x", data.view());
    producer.send(&arrays).unwrap();
    batches.next().unwrap().unwrap();

    let _held = stage(&mut Stager::new(&device, schema(60)).unwrap(), 60).unwrap();
    let consumer = thread::spawn(move || batches.next().unwrap().unwrap_err().kind());
    assert_eq!([producer.send(&arrays).unwrap_err().kind(), consumer.join().unwrap()], [ErrorKind::BudgetTooSmall; 2]);
}

/// Another thread asks for the statistics, which take the pools' lock, in the middle of every slow call.
#[test]
fn the_pools_are_not_locked_while_the_device_allocates_or_is_waited_for() {
    let (ask, asked) = mpsc::channel::<mpsc::Sender<()>>();
    let mut probe = Probe::new(&Device::open("cpu").unwrap());
    probe.on_slow_call = Some(Arc::new(move || {
        let (answer, answered) = mpsc::channel();
        ask.send(answer).unwrap();
        answered.recv_timeout(Duration::from_secs(20)).expect("the pools are locked");
    }));
    let device = probe.device();
    set_budgets(&device, 100 << 10, 100 << 10).unwrap();
    let onlooker = Stager::new(&device, schema(1)).unwrap();
    let answers = Arc::new(AtomicUsize::new(0));
    let counted = answers.clone();
    thread::spawn(move || {
        for answer in asked {
            onlooker.statistics();
            counted.fetch_add(1, Ordering::SeqCst);
            answer.send(()).unwrap();
        }
    });

    // The large batch needs the room of the small ones' slots, which are busy, and each stager frees its own.
    let [mut small, mut large] = [20, 90].map(|kib| Stager::new(&device, schema(kib)).unwrap());
    for _ in 0..3 {
        stage(&mut small, 20).unwrap();
        stage(&mut large, 90).unwrap();
    }
    drop((small, large));
    assert!(answers.load(Ordering::SeqCst) > probe.counts().allocations && probe.live_bytes() == 0);
}
