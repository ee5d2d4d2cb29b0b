//! Random schemas and data against a plain collate.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ndarray::{ArrayD, ArrayViewD};

use super::Made;
use crate::{
    DType, Device, ErrorKind,
    backend::probe::Probe,
    staging::{Arrays, Batch, Field, Loader, Sample, Schema, Stager, set_budgets},
    support::on_every_backend,
    volume::{Number, with_element},
};

on_every_backend!(batches_equal_a_plain_collate_and_keep_their_budgets, every_half_converts_exactly);

#[derive(Clone, Debug)]
struct Spec {
    name: String,
    ragged: bool,
    /// The dimension of a sparse field.
    sparse: Option<usize>,
    dtype: DType,
    row: Vec<usize>,
    /// `Some(0)` pads to the longest.
    padding: Option<usize>,
    scattered: bool,
    with_values: bool,
    wide: bool,
    optional: bool,
    /// The axis, and the means, which double as deviations.
    normalized: Option<(usize, Vec<f32>)>,
}

/// One field of one sample.
#[derive(Clone)]
struct Item {
    rows: usize,
    numbers: Vec<f64>,
    values: Option<Vec<f32>>,
}

const MOST_ROWS: usize = 9;

type Expected = BTreeMap<String, (DType, Vec<usize>, Vec<f64>)>;

impl Spec {
    fn random(rng: &mut fastrand::Rng, number: usize) -> Self {
        use DType::*;
        let kind = rng.u8(..3);
        let sparse = (kind == 2).then(|| [1, 50, 65_536, 65_537][rng.usize(..4)]);
        let dtype = if kind == 2 {
            [I32, U32, I64][rng.usize(..3)]
        } else {
            [U8, I8, U16, I16, F16, F32, I32, U64, F64][rng.usize(..9)]
        };
        let row: Vec<usize> = (0..if kind == 2 { 0 } else { rng.usize(..4) }).map(|_| rng.usize(1..6)).collect();
        let axis = rng.usize(..row.len().max(1));
        let converts = kind < 2 && matches!(dtype, U8 | I8 | U16 | I16 | F16 | F32) && rng.bool();
        let channels = row.get(axis).copied().filter(|_| rng.u8(..4) > 0).unwrap_or(1);
        let scattered = kind == 2 && rng.u8(..4) == 0;
        Self {
            name: format!("field{number}"),
            ragged: kind > 0,
            padding: (kind > 0 && !scattered && rng.bool()).then(|| [0, MOST_ROWS][rng.usize(..2)]),
            normalized: converts.then(|| (axis, (0..channels).map(|_| 1.0 + 9.0 * rng.f32()).collect())),
            with_values: kind == 2 && rng.bool(),
            wide: kind == 2 && rng.bool(),
            optional: rng.u8(..3) == 0,
            sparse,
            dtype,
            row,
            scattered,
        }
    }

    fn field(&self) -> Field {
        let mut field = match self.sparse {
            Some(dimension) => Field::sparse(dimension),
            None if self.ragged => Field::ragged(self.dtype, &self.row),
            None => Field::dense(self.dtype, &self.row),
        };
        for (wanted, change) in [
            (self.padding == Some(0), Field::padded_to_longest as fn(Field) -> Field),
            (self.padding == Some(MOST_ROWS), |field| field.padded(MOST_ROWS)),
            (self.scattered, Field::scattered),
            (self.with_values, Field::with_values),
            (self.wide, Field::wide_indices),
            (self.optional, Field::optional),
        ] {
            field = if wanted { change(field) } else { field };
        }
        self.normalized.iter().fold(field, |field, (axis, by)| field.normalize(*axis, by, by))
    }

    fn row_len(&self) -> usize {
        self.row.iter().product()
    }

    fn item(&self, rng: &mut fastrand::Rng) -> Item {
        let rows = if self.ragged { rng.usize(..=MOST_ROWS) * usize::from(rng.u8(..4) > 0) } else { 1 };
        let mut number = |_| match self.sparse {
            Some(dimension) => [dimension - 1, rng.usize(..dimension)][rng.usize(..2)] as f64,
            None => {
                with_element!(self.dtype, T => T::nearest((rng.f64() - 0.3) * [200.0, 1e5][rng.usize(..2)]).widen())
            }
        };
        let numbers = (0..rows * self.row_len()).map(&mut number).collect();
        Item {
            rows,
            numbers,
            values: (self.with_values && rng.u8(..4) == 0).then(|| (0..rows).map(|_| rng.f32()).collect()),
        }
    }

    fn typed<T: Number>(&self, rows: Option<usize>, numbers: &[f64]) -> ArrayD<T> {
        let shape: Vec<usize> = rows.into_iter().chain(self.row.clone()).collect();
        ArrayD::from_shape_vec(shape, numbers.iter().map(|&number| T::nearest(number)).collect()).unwrap()
    }

    fn add_to(&self, sample: Sample, item: &Item) -> Sample {
        with_element!(self.dtype, T => {
            let array = self.typed::<T>(self.ragged.then_some(item.rows), &item.numbers);
            match self.sparse {
                Some(_) => sample.sparse(self.name.clone(), array.into_iter().collect(), item.values.clone()),
                None => sample.array(self.name.clone(), array),
            }
        })
    }

    fn collate(&self, items: &[Option<&Item>], expected: &mut Expected) {
        let (count, row_len) = (items.len(), self.row_len());
        let mut put = |suffix: &str, dtype, shape: Vec<usize>, numbers| {
            drop(expected.insert(format!("{}{suffix}", self.name), (dtype, shape, numbers)))
        };
        if self.optional {
            put(".present", DType::U8, vec![count], items.iter().map(|item| f64::from(item.is_some())).collect());
        }
        let rows = usize::from(!self.ragged);
        let absent = Item { rows, numbers: vec![0.0; rows * row_len], values: None };
        let items: Vec<&Item> = items.iter().map(|item| item.unwrap_or(&absent)).collect();
        let values = |item: &Item| item.values.clone().unwrap_or(vec![1.0; item.rows]);
        if let (Some(dimension), true) = (self.sparse, self.scattered) {
            let mut dense = vec![0f32; count * dimension];
            for (sample, item) in items.iter().enumerate() {
                item.numbers
                    .iter()
                    .zip(values(item))
                    .for_each(|(&index, value)| dense[sample * dimension + index as usize] += value);
            }
            return put("", DType::F32, vec![count, dimension], dense.into_iter().map(f64::from).collect());
        }

        let width = self.padding.map(|width| items.iter().map(|item| item.rows).fold(width, usize::max));
        let lists = width.map_or(vec![items.iter().map(|item| item.rows).sum()], |width| vec![count, width]);
        let join = |of: &dyn Fn(&Item) -> Vec<f64>, row_len: usize, fill: f64| -> Vec<f64> {
            items
                .iter()
                .flat_map(|item| {
                    of(item).into_iter().chain(std::iter::repeat(fill)).take(width.unwrap_or(item.rows) * row_len)
                })
                .collect()
        };
        let normalize = |(at, &number): (usize, &f64)| {
            self.normalized.as_ref().map_or(number, |(axis, by)| {
                let by = by[at / self.row.iter().skip(axis + 1).product::<usize>() % by.len()];
                f64::from((number as f32 - by) * (1.0 / by))
            })
        };
        let (dtype, fill) = match self.sparse {
            Some(_) => (if self.wide { DType::I64 } else { DType::I32 }, -1.0),
            None => (if self.normalized.is_some() { DType::F32 } else { self.dtype }, 0.0),
        };
        put(
            "",
            dtype,
            [&lists[..], &self.row].concat(),
            join(&|item| item.numbers.iter().enumerate().map(normalize).collect(), row_len, fill),
        );
        if self.with_values {
            put(
                ".values",
                DType::F32,
                lists.clone(),
                join(&|item| values(item).into_iter().map(f64::from).collect(), 1, 0.0),
            );
        }
        if width.is_some() && self.sparse.is_none() {
            put(".mask", DType::U8, lists, join(&|item| vec![1.0; item.rows], 1, 0.0));
        } else if width.is_none() && self.ragged {
            put(
                ".offsets",
                DType::I32,
                vec![count + 1],
                offsets(&items).into_iter().map(|offset| offset as f64).collect(),
            );
            put(
                ".batch",
                DType::I32,
                lists,
                items.iter().enumerate().flat_map(|(sample, item)| vec![sample as f64; item.rows]).collect(),
            );
        }
    }
}

fn offsets(items: &[&Item]) -> Vec<usize> {
    (0..=items.len()).map(|end| items[..end].iter().map(|item| item.rows).sum()).collect()
}

fn contents(batch: &Batch) -> Expected {
    let read = |array: &crate::DeviceArray| with_element!(array.dtype(), T => array.to_array::<T>().unwrap().iter().map(|value| value.widen()).collect());
    batch.arrays().map(|(name, array)| (name.into(), (array.dtype(), array.shape().into(), read(array)))).collect()
}

fn collate(specs: &[Spec], data: &[Vec<Option<Item>>], indices: &[usize]) -> Expected {
    let mut expected = Expected::new();
    for (field, spec) in specs.iter().enumerate() {
        spec.collate(&indices.iter().map(|&index| data[index][field].as_ref()).collect::<Vec<_>>(), &mut expected);
    }
    expected
}

/// Stages one field as a whole batch.
fn check_stager(device: &Device, spec: &Spec, items: &[Item]) {
    let items: Vec<&Item> = items.iter().collect();
    let (offsets, numbers) = (offsets(&items), items.iter().flat_map(|item| item.numbers.clone()).collect::<Vec<_>>());
    let values: Vec<f32> = items.iter().flat_map(|item| item.values.clone().unwrap_or(vec![1.0; item.rows])).collect();
    let mut stager = Stager::new(device, Schema::new().field(&spec.name, spec.field())).unwrap();
    let batch = with_element!(spec.dtype, T => {
        let (array, arrays) = (spec.typed::<T>(offsets.last().copied(), &numbers), Arrays::new(items.len()));
        stager.stage(&match spec.sparse {
            Some(_) => arrays.sparse(&spec.name, array.as_slice().unwrap(), &offsets, spec.with_values.then_some(&values)),
            None if spec.ragged => arrays.ragged(&spec.name, array.view(), &offsets),
            None => arrays.dense(&spec.name, array.view()),
        })
    });
    let mut expected = Expected::new();
    spec.collate(&items.into_iter().map(Some).collect::<Vec<_>>(), &mut expected);
    assert!(contents(&batch.unwrap()) == expected, "{spec:?}");
}

fn batches_equal_a_plain_collate_and_keep_their_budgets(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(9);
    for case in 0..if device.info().backend() == "cpu" { 300 } else { 60 } {
        let specs: Vec<Spec> = (0..rng.usize(1..5)).map(|number| Spec::random(&mut rng, number)).collect();
        let items: Vec<Item> = (0..rng.usize(1..7)).map(|_| specs[0].item(&mut rng)).collect();
        check_stager(&Probe::new(device).device(), &specs[0], &items);

        let mut sample =
            |_| specs.iter().map(|spec| (!spec.optional || rng.bool()).then(|| spec.item(&mut rng))).collect();
        let data: Arc<Vec<Vec<Option<Item>>>> = Arc::new((0..1 + case % 23).map(&mut sample).collect());
        let schema = specs
            .iter()
            .fold(Schema::new().field("name", Field::text()), |schema, spec| schema.field(&spec.name, spec.field()));
        let (batch_size, workers, prefetch, cache) =
            (rng.usize(1..6), rng.usize(1..5), rng.usize(..4), rng.u64(..20_000));

        // From budgets that hold nothing, up through those that hold just one batch.
        let mut budgets = [rng.u64(200..2000) << rng.u32(..8), rng.u64(200..2000) << rng.u32(..8)];
        loop {
            let mut probe = Probe::new(device);
            probe.fence_delay = Duration::from_micros(rng.u64(..200));
            let device = probe.device();
            set_budgets(&device, budgets[0], budgets[1]).unwrap();
            let (own_specs, own_data) = (specs.clone(), data.clone());
            let dataset = Made(data.len(), move |index: usize| {
                let present =
                    own_specs.iter().zip(&own_data[index]).filter_map(|(spec, item)| Some((spec, item.as_ref()?)));
                Ok(present.fold(Sample::new().text("name", index.to_string()), |sample, (spec, item)| {
                    spec.add_to(sample, item)
                }))
            });
            let loader = Loader::builder(dataset, schema.clone()).batch_size(batch_size).shuffle(case as u64);
            let loader = loader.workers(workers).prefetch(prefetch).cache(cache).build(&device).unwrap();

            let mut seen = 0;
            let outcome = (0..2).flat_map(|epoch| loader.epoch(epoch)).try_for_each(|batch| {
                let batch = batch?;
                assert!(contents(&batch) == collate(&specs, &data, batch.indices()), "case {case}: {specs:?}");
                assert!(
                    batch
                        .text("name")?
                        .iter()
                        .map(|name| name.parse::<usize>().unwrap())
                        .eq(batch.indices().iter().copied())
                );
                seen += batch.indices().len();
                Ok::<_, crate::Error>(())
            });
            let (counts, statistics) = (probe.counts(), loader.statistics());
            assert!(
                counts.peak_upload_bytes <= budgets[0]
                    && counts.peak_device_bytes <= budgets[1]
                    && statistics.cache_bytes <= cache
            );
            assert_eq!(
                [statistics.peak_pinned_bytes, statistics.peak_device_bytes],
                [counts.peak_upload_bytes, counts.peak_device_bytes]
            );
            let Err(error) = outcome else {
                assert_eq!(seen, 2 * data.len());
                break;
            };
            assert!(
                error.kind() == ErrorKind::BudgetTooSmall && error.to_string().contains("a batch needs"),
                "{error}"
            );
            budgets[usize::from(error.to_string().contains("device memory"))] *= 2;
        }
    }
}

fn every_half_converts_exactly(device: &Device) {
    let halves: Vec<half::f16> = (0..=u16::MAX).map(half::f16::from_bits).filter(|half| half.is_finite()).collect();
    let mut stager =
        Stager::new(&Probe::new(device).device(), Schema::new().field("x", Field::dense(DType::F16, &[]).to_f32()))
            .unwrap();
    let batch = stager
        .stage(&Arrays::new(halves.len()).dense("x", ArrayViewD::from_shape(&[halves.len()][..], &halves).unwrap()))
        .unwrap();
    assert!(
        batch.array("x").unwrap().to_array::<f32>().unwrap().into_iter().eq(halves.iter().map(|half| half.to_f32()))
    );
}

#[test]
fn asking_for_f32_after_normalising_keeps_the_normalisation() {
    let schema = Schema::new().field("x", Field::dense(DType::U8, &[]).normalize(0, &[10.0], &[2.0]).to_f32());
    let mut stager = Stager::new(&Device::open("cpu").unwrap(), schema).unwrap();
    let batch = stager.stage(&Arrays::new(1).dense("x", ndarray::arr1(&[16_u8]).view())).unwrap();
    assert_eq!(batch.array("x").unwrap().to_array::<f32>().unwrap()[0], 3.0);
}
