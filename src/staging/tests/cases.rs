//! Faults that people have met in other loaders.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use ndarray::{Array1, Array2, arr1};

use super::{Made, budgeted};
use crate::{
    DType, Denoiser, Device, DeviceArray,
    backend::probe::Probe,
    staging::{Arrays, Batch, Batches, Dataset, Field, Loader, LoaderBuilder, Sample, Schema, Stager, set_budgets},
    support::{assert_same_bits, noise, on_every_backend, run},
};

on_every_backend!(
    a_cached_dataset_ten_times_the_pool_never_passes_it_and_starves_no_other_loader,
    a_batch_outlives_the_producers_buffer,
    three_batches_of_33_mib_fit_a_budget_of_100,
    a_stalled_consumer_makes_the_producer_wait,
    two_slots_with_slow_fences_keep_a_thousand_batches_intact,
    leaving_the_loop_early_leaks_nothing,
    a_failing_sample_ends_the_epoch_at_its_batch,
    the_order_depends_on_the_seed_and_the_epoch_alone,
    empty_samples_keep_their_place,
    frames_are_staged_and_denoised_with_no_allocation_after_the_first,
    sparse_ones_send_a_third_of_their_padded_form,
    a_half_full_device_stages_within_what_it_has,
);

const MIB: u64 = 1 << 20;

fn stamp_schema(words: usize) -> Schema {
    Schema::new().field("stamp", Field::dense(DType::U32, &[words]))
}

fn stamped(len: usize) -> impl Dataset {
    Made(len, |index| Ok(Sample::new().array("stamp", Array1::from_elem(1024, index as u32))))
}

fn stamp_loader(len: usize) -> LoaderBuilder {
    Loader::builder(stamped(len), stamp_schema(1024))
}

#[track_caller]
fn assert_stamped(batch: &Batch) {
    let stamps = batch.array("stamp").unwrap().to_array::<u32>().unwrap();
    assert!(
        stamps.outer_iter().zip(batch.indices()).all(|(row, &index)| row.iter().all(|&stamp| stamp == index as u32))
    );
}

fn a_cached_dataset_ten_times_the_pool_never_passes_it_and_starves_no_other_loader(device: &Device) {
    let points = |index: usize| 250 + index * 37 % 100;
    let cloud = move |index: usize| {
        let rows = |width: usize| Array2::from_elem((points(index), width), index as f32);
        let sample = Sample::new()
            .array("coords", rows(3))
            .array("feats", rows(4))
            .array("targets", Array1::<i64>::zeros(points(index)));
        let sample = sample.array("mask", Array1::<u8>::ones(points(index)));
        Ok(if index.is_multiple_of(3) { sample.array("rgb", Array2::<u8>::zeros((points(index), 3))) } else { sample })
    };
    let schema =
        Schema::new().field("coords", Field::ragged(DType::F32, &[3])).field("feats", Field::ragged(DType::F32, &[4]));
    let schema = schema.field("targets", Field::ragged(DType::I64, &[])).field("mask", Field::ragged(DType::U8, &[]));
    let schema = schema.field("rgb", Field::ragged(DType::U8, &[3]).optional());
    let pool = (0..480).map(points).sum::<usize>() as u64 * 37 / 10;
    let (probe, device) = budgeted(device, pool, pool);
    let loader = |len| {
        Loader::builder(Made(len, cloud), schema.clone())
            .batch_size(4)
            .shuffle(1)
            .workers(3)
            .prefetch(50)
            .build(&device)
            .unwrap()
    };
    let (training, validation) = (loader(480), loader(12));

    let check = |batch: &Batch| {
        let coords = batch.array("coords").unwrap().to_array::<f32>().unwrap();
        assert!(
            coords.iter().copied().eq(batch.indices().iter().flat_map(|&index| vec![index as f32; 3 * points(index)]))
        );
    };
    for epoch in 0..3 {
        for (step, batch) in training.epoch(epoch).enumerate() {
            // The training loader is paused here, with a batch in hand and all it may have ahead.
            if step % 40 == 5 {
                thread::sleep(Duration::from_millis(20));
                assert_eq!(validation.epoch(0).map(|batch| check(&batch.unwrap())).count(), 3);
            }
            check(&batch.unwrap());
        }
    }
    let (counts, statistics) = (probe.counts(), training.statistics());
    assert!(counts.peak_upload_bytes <= pool && counts.peak_device_bytes <= pool);
    assert!(
        statistics.cache_misses == 480 && statistics.cache_hits == 960 && statistics.cache_bytes >= 10 * pool,
        "{statistics}"
    );
}

fn a_batch_outlives_the_producers_buffer(device: &Device) {
    let mut stager = Stager::new(&Probe::new(device).device(), stamp_schema(5000)).unwrap();
    let stage = |stamp| {
        let mut buffer = Array2::<u32>::from_elem((1, 5000), stamp);
        let batch = stager.stage(&Arrays::new(1).dense("stamp", buffer.view())).unwrap();
        std::hint::black_box(&mut buffer).fill(u32::MAX);
        batch
    };
    let batches: Vec<Batch> = (0..8).map(stage).collect();
    drop(stager);
    batches.iter().for_each(assert_stamped);
}

fn three_batches_of_33_mib_fit_a_budget_of_100(device: &Device) {
    let (probe, device) = budgeted(device, 100 * MIB, 100 * MIB);
    let buffer = Array2::<u32>::zeros((33, 1 << 18));
    let mut stager = Stager::new(&device, stamp_schema(1 << 18)).unwrap();
    let _held = [(); 3].map(|()| stager.stage(&Arrays::new(33).dense("stamp", buffer.view())).unwrap());
    assert_eq!([probe.counts().peak_upload_bytes, probe.counts().peak_device_bytes], [99 * MIB; 2]);
}

/// Sends batches stamped 0, 1, 2 and so on from a thread, which counts those that it got rid of.
fn stamp_channel(device: &Device, count: u32) -> (Batches, Arc<AtomicUsize>, thread::JoinHandle<crate::Result<()>>) {
    let ((mut producer, batches), sent) =
        (Stager::new(device, stamp_schema(1024)).unwrap().channel(), Arc::new(AtomicUsize::new(0)));
    let counter = sent.clone();
    let send = move |stamp| {
        producer.send(&Arrays::new(1).dense("stamp", Array2::from_elem((1, 1024), stamp).view()))?;
        counter.fetch_add(1, Ordering::SeqCst);
        Ok(())
    };
    (batches, sent, thread::spawn(move || (0..count).try_for_each(send)))
}

fn a_stalled_consumer_makes_the_producer_wait(device: &Device) {
    let (probe, device) = budgeted(device, MIB, MIB);
    let (mut batches, sent, producer) = stamp_channel(&device, 100);
    let first = batches.next().unwrap().unwrap();
    while sent.load(Ordering::SeqCst) < 3 {
        thread::yield_now();
    }
    let before = probe.live_bytes();
    thread::sleep(Duration::from_millis(100));
    assert!(sent.load(Ordering::SeqCst) == 3 && probe.live_bytes() == before);
    assert_stamped(&first);

    assert_eq!(batches.by_ref().take(20).map(|batch| assert_stamped(&batch.unwrap())).count(), 20);
    assert!(batches.statistics().producer_wait > Duration::ZERO);
    drop(batches);
    assert_eq!(producer.join().unwrap().unwrap_err().kind(), crate::ErrorKind::Cancelled);
}

fn two_slots_with_slow_fences_keep_a_thousand_batches_intact(device: &Device) {
    let mut probe = Probe::new(device);
    probe.fence_delay = Duration::from_micros(100);
    let device = probe.device();
    set_budgets(&device, 8192, 8192).unwrap();
    let (batches, _, producer) = stamp_channel(&device, 1000);
    assert_eq!(batches.map(|batch| assert_stamped(&batch.unwrap())).count(), 1000);
    producer.join().unwrap().unwrap();

    // With no reading back in between, only the pool's own fences keep a slot from early reuse.
    set_budgets(&device, 8192, 4096 * 1000).unwrap();
    let held: Vec<Batch> = stamp_loader(1000).build(&device).unwrap().epoch(0).map(Result::unwrap).collect();
    held.iter().for_each(assert_stamped);
    assert_eq!(probe.counts().peak_upload_bytes, 8192);
}

fn leaving_the_loop_early_leaks_nothing(device: &Device) {
    let (probe, device) = budgeted(device, MIB, MIB);
    // Every worker keeps the dataset alive, so the dataset's end is the end of them all.
    let alive = Arc::new(());
    for _ in 0..200 {
        let (witness, inner) = (alive.clone(), stamped(1000));
        let dataset = Made(1000, move |index| std::hint::black_box((&witness, inner.get(index))).1);
        let loader = Loader::builder(dataset, stamp_schema(1024)).batch_size(2).workers(4).build(&device).unwrap();
        assert_eq!(loader.epoch(0).next().unwrap().unwrap().indices(), [0, 1]);
        drop(loader);
        assert!(Arc::strong_count(&alive) == 1 && probe.live_bytes() == 0);
    }
}

fn a_failing_sample_ends_the_epoch_at_its_batch(device: &Device) {
    for (panics, cause) in
        [(false, "sample 29: the file is gone"), (true, "sample 29: a worker panicked: the file is gone")]
    {
        let inner = stamped(100);
        let get = move |index| match index {
            29 if panics => std::panic::resume_unwind(Box::new("the file is gone")),
            29 => Err("the file is gone".into()),
            _ => inner.get(index),
        };
        let loader = Loader::builder(Made(100, get), stamp_schema(1024))
            .batch_size(4)
            .workers(4)
            .build(&Probe::new(device).device())
            .unwrap();
        let mut batches = loader.epoch(0);
        batches.by_ref().take(7).for_each(|batch| assert_stamped(&batch.unwrap()));
        assert_eq!(batches.next().unwrap().unwrap_err().to_string(), cause);
        assert!(batches.next().is_none());
    }
}

fn the_order_depends_on_the_seed_and_the_epoch_alone(device: &Device) {
    let device = Probe::new(device).device();
    let order = |seed, workers, epoch, first_batch| -> Vec<usize> {
        let loader = stamp_loader(50).batch_size(4).shuffle(seed).workers(workers).build(&device).unwrap();
        loader
            .epoch_from(epoch, first_batch)
            .map(Result::unwrap)
            .inspect(assert_stamped)
            .flat_map(|batch| batch.indices().to_vec())
            .collect()
    };
    let epochs = [0, 1, 2].map(|epoch| order(7, 1, epoch, 0));
    assert!(
        epochs[0] != epochs[1] && epochs[1] != epochs[2] && epochs[0] != epochs[2] && epochs[0] != order(8, 1, 0, 0)
    );
    for (epoch, workers) in [(0, 2), (1, 8), (2, 1)] {
        assert_eq!(order(7, workers, epoch, 0), epochs[epoch as usize]);
    }
    assert_eq!(order(7, 3, 1, 5), epochs[1][20..]);
    assert_eq!(order(7, 3, 1, 99), [0_usize; 0]);
}

fn empty_samples_keep_their_place(device: &Device) {
    let clouds =
        Made(6, |index| Ok(Sample::new().array("points", Array2::<f32>::ones((if index == 1 { 2 } else { 0 }, 3)))));
    let loader = Loader::builder(clouds, Schema::new().field("points", Field::ragged(DType::F32, &[3])));
    let offsets =
        |batch: crate::Result<Batch>| batch.unwrap().array("points.offsets").unwrap().to_array::<i32>().unwrap();
    let found: Vec<_> =
        loader.batch_size(3).build(&Probe::new(device).device()).unwrap().epoch(0).map(offsets).collect();
    assert_eq!(found, [arr1(&[0, 0, 2, 2]).into_dyn(), arr1(&[0; 4]).into_dyn()]);
}

fn frames_are_staged_and_denoised_with_no_allocation_after_the_first(device: &Device) {
    let (probe, probed) = budgeted(device, MIB, MIB);
    let mut stager =
        Stager::new(&probed, Schema::new().field("depth", Field::dense(DType::U16, &[12, 16]).to_f32())).unwrap();
    let settings = Denoiser::builder().weight(100.0).iterations(2);
    let (mut denoiser, mut clean) =
        (settings.build(&probed).unwrap(), DeviceArray::zeros(&probed, &[1, 12, 16], DType::F32).unwrap());
    let mut after_first = None;
    for seed in 0..2407 {
        let frame = noise(&[1, 12, 16], seed).mapv(|value| (value * 4000.0) as u16);
        let batch = stager.stage(&Arrays::new(1).dense("depth", frame.view())).unwrap();
        denoiser.run(&mut batch.array("depth").unwrap(), &mut clean).unwrap();
        if seed % 401 == 0 {
            assert_same_bits(&clean.to_array().unwrap(), &run(&settings, device, &frame.mapv(f32::from)).0);
        }
        assert_eq!(*after_first.get_or_insert(probe.counts().allocations), probe.counts().allocations);
    }
}

fn sparse_ones_send_a_third_of_their_padded_form(device: &Device) {
    let (probe, device) = budgeted(device, 64 * MIB, 64 * MIB);
    let position = |index: usize| {
        let features: Vec<i32> =
            (0..24 + index % 9).map(|feature| ((index * 31 + feature * 977) % 41_024) as i32).collect();
        Ok(Sample::new().sparse("white", features.clone(), Some(vec![1.0; features.len()])))
    };
    let schema = Schema::new().field("white", Field::sparse(41_024).with_values().padded(32));
    let loader = Loader::builder(Made(8 * 1024, position), schema).batch_size(1024).shuffle(1).build(&device).unwrap();
    assert_eq!(loader.epoch(0).map(Result::unwrap).count(), 8);
    let warm = probe.counts().allocations;
    assert_eq!((1..4).flat_map(|epoch| loader.epoch(epoch)).map(Result::unwrap).count(), 24);
    assert_eq!(probe.counts().allocations, warm);
    assert!(
        probe.counts().uploaded_bytes <= 32 * 1024 * 32 * 8 / 3
            && probe.counts().uploaded_bytes == loader.statistics().bytes_sent
    );
}

fn a_half_full_device_stages_within_what_it_has(device: &Device) {
    let mut probe = Probe::new(device);
    probe.device_room = 10_000;
    let loader = stamp_loader(20).build(&probe.device()).unwrap();
    assert_eq!(loader.epoch(0).map(|batch| assert_stamped(&batch.unwrap())).count(), 20);
}
