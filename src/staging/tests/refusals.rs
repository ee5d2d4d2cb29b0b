//! Everything that must be an error, and not a hang or a wrong batch.

use std::sync::Barrier;

use ndarray::{Array1, Array2, arr1};

use super::{Made, budgeted};
use crate::{
    DType, Device, ErrorKind,
    backend::probe::Probe,
    staging::{Arrays, Batch, Field, Loader, Sample, Schema, Stager},
    support::on_every_backend,
};

on_every_backend!(
    holding_every_slot_and_asking_for_more_is_an_error,
    a_failure_of_any_call_ends_the_epoch_with_an_error_and_leaks_nothing,
);

fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

fn pages() -> Schema {
    Schema::new().field("page", Field::dense(DType::U8, &[4096]))
}

fn page_loader(device: &Device, len: usize) -> Loader {
    let page = |index| Ok(Sample::new().array("page", Array1::from_elem(4096, index as u8)));
    Loader::builder(Made(len, page), pages()).build(device).unwrap()
}

fn holding_every_slot_and_asking_for_more_is_an_error(device: &Device) {
    let (_, device) = budgeted(device, 4096, 3 * 4096);
    let page = Array2::<u8>::zeros((1, 4096));
    let (arrays, mut stager) = (Arrays::new(1).dense("page", page.view()), Stager::new(&device, pages()).unwrap());
    let mut held: Vec<Batch> = (0..3).map(|_| stager.stage(&arrays).unwrap()).collect();
    assert!(stager.stage(&arrays).unwrap_err().to_string().contains("held by the thread that is asking"));
    held.pop();
    assert_eq!(stager.stage(&arrays).unwrap().indices(), [3]);
    held.clear();

    let hoard: Vec<_> = page_loader(&device, 10).epoch(0).collect();
    assert!(hoard.len() == 4 && hoard[3].as_ref().unwrap_err().kind() == ErrorKind::BudgetTooSmall);
    drop(hoard);

    let (mut producer, batches) = stager.channel();
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| (0..10).try_for_each(|_| producer.send(&arrays)));
        let hoard: Vec<_> = batches.collect();
        assert!(hoard.len() == 4 && hoard[3].is_err());
        assert_eq!(sending.join().unwrap().unwrap_err().kind(), ErrorKind::BudgetTooSmall);
    });
}

#[test]
fn of_two_threads_in_each_others_way_one_gets_an_error_and_the_other_goes_on() {
    let ((_, device), page, both_hold) =
        (budgeted(&cpu(), 4096, 2 * 4096), Array2::<u8>::zeros((1, 4096)), Barrier::new(2));
    let hold_one_and_ask_again = || {
        let (arrays, mut stager) = (Arrays::new(1).dense("page", page.view()), Stager::new(&device, pages()).unwrap());
        let _held = stager.stage(&arrays).unwrap();
        both_hold.wait();
        stager.stage(&arrays).is_ok()
    };
    let outcomes = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(hold_one_and_ask_again)).map(|thread| thread.join().unwrap())
    });
    assert_ne!(outcomes[0], outcomes[1]);
}

fn a_failure_of_any_call_ends_the_epoch_with_an_error_and_leaks_nothing(device: &Device) {
    let mut failures = 0;
    for call in 0..40 {
        let mut probe = Probe::new(device);
        probe.failing_call = Some(call);
        let outcome = page_loader(&probe.device(), 6).epoch(0).try_for_each(|batch| {
            let batch = batch?;
            assert!(batch.array("page")?.to_array::<u8>()?.iter().all(|&byte| byte == batch.indices()[0] as u8));
            Ok::<_, crate::Error>(())
        });
        failures += outcome
            .err()
            .inspect(|error| assert!(matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::OutOfMemory)))
            .iter()
            .count();
        assert_eq!(probe.live_bytes(), 0, "call {call}");
    }
    assert!(failures > 20);
}

#[test]
fn a_batch_that_can_never_fit_says_which_limit_it_passes() {
    let page = Array2::<u8>::zeros((2, 4096));
    for (pinned, on_device, cause) in
        [(4096, 1 << 20, "8 KiB of pinned memory"), (1 << 20, 4096, "8 KiB of device memory")]
    {
        let error = Stager::new(&budgeted(&cpu(), pinned, on_device).1, pages())
            .unwrap()
            .stage(&Arrays::new(2).dense("page", page.view()));
        assert!(error.unwrap_err().to_string().contains(cause));
    }
    let vast = Schema::new().field("x", Field::sparse(i32::MAX as usize).scattered().optional());
    for len in [3, 1 << 40, usize::MAX] {
        assert!(Stager::new(&cpu(), vast.clone()).unwrap().stage(&Arrays::new(len)).is_err());
    }
}

#[test]
fn a_sample_that_breaks_the_schema_is_named_with_its_field() {
    let schema =
        Schema::new().field("dense", Field::dense(DType::F32, &[2])).field("list", Field::sparse(10).padded(2));
    let schema = schema.field("rows", Field::ragged(DType::U8, &[3]).optional());
    type Change = fn(Sample) -> Sample;
    let cases: [(Change, &str); 10] = [
        (|_| Sample::new(), "`dense`: it is missing"),
        (|sample| sample.scalar("extra", 1_u8), "`extra`: the schema has no such field"),
        (|sample| sample.array("dense", arr1(&[1.0_f64, 2.0])), "`dense`: it is float64, and the schema says float32"),
        (|sample| sample.array("dense", arr1(&[1.0_f32])), "`dense`: its shape is [1], and the schema calls for [2]"),
        (|sample| sample.text("dense", "two"), "`dense`: it is text"),
        (|sample| sample.scalar("rows", 1_u8), "`rows`: its shape is [], and the schema calls for [any, 3]"),
        (|sample| sample.sparse("list", vec![10], None), "`list`: the index 10 is out of range"),
        (|sample| sample.sparse("list", vec![-1], None), "`list`: the index -1 is out of range"),
        (|sample| sample.sparse("list", vec![1, 2, 3], None), "`list`: it has 3 entries"),
        (|sample| sample.sparse("list", vec![1], Some(vec![2.0])), "`list`: it has values"),
    ];
    for (change, cause) in cases {
        let get = move |index| {
            let good = Sample::new().array("dense", arr1(&[1_f32, 2.0])).sparse("list", vec![9], None);
            Ok(if index == 5 { change(good) } else { good })
        };
        let error = Loader::builder(Made(8, get), schema.clone())
            .batch_size(2)
            .build(&cpu())
            .unwrap()
            .epoch(0)
            .find_map(Result::err)
            .unwrap();
        assert!(error.to_string().starts_with(&format!("sample 5, field {cause}")), "{error}");
    }
}

#[test]
fn arrays_that_do_not_divide_among_their_samples_are_refused() {
    let mut stager = Stager::new(&cpu(), Schema::new().field("list", Field::sparse(10))).unwrap();
    for offsets in [&[][..], &[0, 3], &[1, 2, 3], &[0, 4, 3], &[0, 1, 2]] {
        let error = stager.stage(&Arrays::new(2).sparse("list", &[1, 2, 3], offsets, None)).unwrap_err();
        assert!(error.to_string().contains("rise from 0 to 3"), "{error}");
    }
    let error = stager.stage(&Arrays::new(2).sparse("list", &[1, 2, 30], &[0, 2, 3], None)).unwrap_err();
    assert!(error.to_string().starts_with("sample 1, field `list`: the index 30"), "{error}");
    assert!(stager.stage(&Arrays::new(0).sparse::<u8>("list", &[], &[0], None)).is_err());
}

#[test]
fn a_senseless_schema_is_refused() {
    for (field, cause) in [
        (Field::dense(DType::U8, &[2]).padded(3), "`padded` does not apply"),
        (Field::dense(DType::U8, &[0]), "from 1 to"),
        (Field::sparse(0), "from 1 to"),
        (Field::sparse(5).padded(0), "cannot be padded"),
        (Field::dense(DType::F64, &[2]).to_f32(), "not float64"),
        (Field::dense(DType::U8, &[2]).normalize(1, &[0.0; 2], &[1.0; 2]), "do not suit axis 1"),
        (Field::dense(DType::U8, &[2]).normalize(0, &[0.0], &[0.0]), "not zero"),
    ] {
        let error = Stager::new(&cpu(), Schema::new().field("x", field)).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause), "{error}");
    }
    for schema in [Schema::new(), Schema::new().field("a.b", Field::text()), pages().field("page", Field::text())] {
        assert!(Stager::new(&cpu(), schema).is_err());
    }
}
