//! Samples that are meant to differ from one epoch to the next.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use super::Made;
use crate::{
    DType, Device,
    staging::{Field, Loader, LoaderBuilder, Sample, Schema},
};

/// Of 100 samples, each of which is what `value` makes of its index and of the count of calls so far.
fn counting(value: fn(u32, u32) -> u32) -> (LoaderBuilder, Arc<AtomicU32>) {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let get = move |index| Ok(Sample::new().scalar("x", value(index as u32, counted.fetch_add(1, Ordering::Relaxed))));
    let schema = Schema::new().field("x", Field::dense(DType::U32, &[]));
    (Loader::builder(Made(100, get), schema).batch_size(10).workers(1), calls)
}

fn epochs(builder: LoaderBuilder) -> ([Vec<u32>; 3], Loader) {
    let loader = builder.build(&Device::open("cpu").unwrap()).unwrap();
    let values = |epoch| {
        loader.epoch(epoch).flat_map(|batch| batch.unwrap().array("x").unwrap().to_array::<u32>().unwrap()).collect()
    };
    ([0, 1, 2].map(values), loader)
}

#[test]
fn the_default_cache_gives_way_to_a_dataset_that_changes_even_now_and_then() {
    let sometimes = |index, call| if index % 20 == 19 { call } else { index };
    let (found, loader) = epochs(counting(sometimes).0);
    assert_eq!(found, epochs(counting(sometimes).0.cache(0)).0);
    assert_eq!(loader.statistics().cache_bytes, 0);

    let ([first, _, last], _) = epochs(counting(sometimes).0.cache(1 << 20));
    assert_eq!(first, last, "a cache that was asked for is trusted");
}

#[test]
fn a_transform_runs_after_the_cache_every_time() {
    let (builder, calls) = counting(|index, _| index);
    let (found, loader) = epochs(builder.transform(|sample, index, epoch| {
        let cached = sample.view::<u32>("x")?[[]];
        assert!(sample.view::<f32>("x").is_err() && sample.view::<u32>("y").is_err() && cached == index as u32);
        Ok(sample.scalar("x", cached + 1000 * epoch as u32))
    }));
    assert_eq!(found, [0, 1000, 2000].map(|start| Vec::from_iter(start..start + 100)));
    assert_eq!((calls.load(Ordering::Relaxed), loader.statistics().cache_hits), (132, 200));
}

#[test]
fn what_a_transform_gives_is_checked_against_the_schema() {
    let builder = counting(|index, _| index)
        .0
        .transform(|sample, index, _| Ok(sample.without(if index == 13 { "x" } else { "" })));
    let loader = builder.build(&Device::open("cpu").unwrap()).unwrap();
    let error = loader.epoch(0).nth(1).unwrap().unwrap_err();
    assert!(error.to_string().contains("sample 13, field `x`"), "{error}");
}
