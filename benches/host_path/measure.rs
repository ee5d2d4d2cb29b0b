//! The measurements. Each takes turns with the copy that it is set beside, and keeps the best of both.

use std::{hint::black_box, ops::Range, thread, time::Instant};

use stillvox::{
    DType, Denoiser, DenoiserBuilder, Device, Report, Result, Samples, Sink, Source,
    ndarray::{Array3, ArrayView3, ArrayViewMut3},
};

use crate::system::{CardFigures, CpuSeconds, repeating_array};

type Part = fn(&mut Targets) -> Result<()>;

pub const PARTS: [(&str, Part); 4] = [("stream", stream), ("array", array), ("cpu", cpu), ("narrow", narrow)];

#[derive(Default)]
pub struct Targets {
    pub missed: usize,
}

impl Targets {
    fn check(&mut self, what: &str, figure: f64, most: f64) {
        let is_met = figure <= most;
        println!(
            "  {what}: {figure:.2}; the target is at most {most}{}",
            if is_met { "" } else { ", which is MISSED" }
        );
        self.missed += usize::from(!is_met);
    }
}

fn settings() -> DenoiserBuilder {
    Denoiser::builder().weight(0.1)
}

fn noise(shape: [usize; 3]) -> Array3<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    Array3::from_shape_simple_fn(shape, || rng.f32())
}

/// An array behind only the public traits, as a user's own source or sink is. It goes through slabs.
struct OwnType<V>(V);

impl<V: Source> Source for OwnType<V> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        self.0.read(region, out)
    }
}

impl<V: Sink> Sink for OwnType<V> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        self.0.write(region, samples)
    }
}

/// 2000³ with 50 iterations, by a new denoiser, so that allocating and pinning count.
///
/// A virtual machine may hand idle memory back to its host, and be slow to get it again. The first case
/// pays for that. The same case follows it at once, to show how much of its time that is.
fn stream(targets: &mut Targets) -> Result<()> {
    const SHAPE: [usize; 3] = [2000; 3];
    const PERIOD: usize = 32 * 2000 * 2000;
    let device = Device::open("cuda")?;
    println!("2000³ f32 with 50 iterations on {}", device.info().name());
    let [input, output] = [(); 2].map(|()| repeating_array(SHAPE.iter().product(), PERIOD));
    input[..PERIOD].fill(0.5);
    // These start on a page, as the volumes do. A copy between other alignments can be three times slower.
    let [incoming, outgoing] = [(); 2].map(|()| repeating_array(PERIOD, PERIOD));

    let (mut copy_seconds, mut best) = (f64::INFINITY, [const { None::<(Report, CardFigures)> }; 4]);
    for _ in 0..3 {
        let started = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| {
                input.chunks(PERIOD).for_each(|part| black_box(&mut *incoming)[..part.len()].copy_from_slice(part))
            });
            output.chunks_mut(PERIOD).for_each(|part| part.copy_from_slice(&black_box(&*outgoing)[..part.len()]));
        });
        copy_seconds = copy_seconds.min(started.elapsed().as_secs_f64());

        for (case, best) in best.iter_mut().enumerate() {
            let mut source = ArrayView3::from_shape(SHAPE, input).expect("the length is the shape's");
            let mut sink = ArrayViewMut3::from_shape(SHAPE, output).expect("the length is the shape's");
            let settings = if case == 2 { settings().device_memory(4 << 30) } else { settings() };
            CardFigures::take();
            let report = match case {
                3 => settings.build(&device)?.run(&mut OwnType(source), &mut OwnType(sink))?,
                _ => settings.build(&device)?.run(&mut source, &mut sink)?,
            };
            if best.as_ref().is_none_or(|(best, _)| report.elapsed < best.elapsed) {
                *best = Some((report, CardFigures::take()));
            }
        }
    }
    println!("  a bare two-thread copy in and out: {copy_seconds:.2} s");
    let names =
        ["arrays", "the same, straight after", "arrays, in 4 GiB of the card", "a source and a sink of the user's own"];
    for (case, (report, card)) in best.into_iter().flatten().enumerate() {
        let (seconds, stages) = (report.elapsed.as_secs_f64(), report.stage_seconds);
        let ratio = seconds / card.kernel_seconds.max(copy_seconds);
        println!("  {}: {seconds:.2} s, {ratio:.2} times the slower of its kernels and the copy", names[case]);
        println!(
            "    modelled: {} kernels {:.2} s, uploads {:.2} s, downloads {:.2} s; reported: {stages:.2?}",
            report.kernels[0], card.kernel_seconds, card.upload_seconds, card.download_seconds
        );
        if case == 0 {
            targets.check("  that ratio", ratio, 1.3);
            targets.check("  GiB pinned", card.peak_pinned_bytes / f64::from(1 << 30), 1.0);
        }
    }
    Ok(())
}

/// The least CPU seconds of one copy, of a denoiser's first call, and of its later ones.
struct Costs {
    copy: f64,
    first_call: f64,
    repeated_call: CpuSeconds,
}

fn costs(settings: &DenoiserBuilder, device: &Device, shape: [usize; 3]) -> Result<Costs> {
    let (input, never) = (noise(shape), f64::INFINITY);
    let mut output = input.clone();
    let mut least =
        Costs { copy: never, first_call: never, repeated_call: CpuSeconds { process: never, thread: never } };
    for _ in 0..4 {
        let mut denoiser = settings.build(device)?;
        for call in 0..3 {
            let (from, to) = (input.as_slice().unwrap_or_default(), output.as_slice_mut().unwrap_or_default());
            least.copy = least.copy.min(CpuSeconds::of(|| black_box(to).copy_from_slice(from)).process);
            let mut outcome = Ok(());
            let cost = CpuSeconds::of(|| outcome = denoiser.run(&mut input.view(), &mut output.view_mut()).map(drop));
            outcome?;
            if call == 0 {
                least.first_call = least.first_call.min(cost.process);
            } else if cost.process < least.repeated_call.process {
                least.repeated_call = cost;
            }
        }
    }
    println!("  one copy takes {:.3} s of CPU time", least.copy);
    println!("  a first call, which allocates, ÷ one copy: {:.2}", least.first_call / least.copy);
    Ok(least)
}

fn array(targets: &mut Targets) -> Result<()> {
    let device = Device::open("cuda")?;
    println!("1 GiB from an array into one whose pages are touched, on {}", device.info().name());
    let Costs { copy, repeated_call, .. } = costs(&settings(), &device, [256, 1024, 1024])?;
    targets.check("a repeated call ÷ one copy", repeated_call.process / copy, 2.6);
    targets.check("the submitting thread's share", repeated_call.thread / repeated_call.process, 0.1);
    Ok(())
}

fn cpu(targets: &mut Targets) -> Result<()> {
    println!("one iteration on 512³, on the CPU backend");
    let Costs { copy, repeated_call, .. } = costs(&settings().iterations(1), &Device::open("cpu")?, [512; 3])?;
    targets.check("a repeated call ÷ one copy", repeated_call.process / copy, 10.0);
    Ok(())
}

fn narrow(targets: &mut Targets) -> Result<()> {
    println!("a million voxels in short rows beside 100³, on the CPU backend");
    let shapes = [[100; 3], [250_000, 2, 2], [2, 250_000, 2], [250_000, 1, 4], [400, 250, 10]];
    let (device, mut least) = (Device::open("cpu")?, [(f64::INFINITY, 0.0); 5]);
    for _ in 0..10 {
        for (shape, least) in shapes.into_iter().zip(&mut least) {
            let input = noise(shape);
            let report = settings().build(&device)?.run(&mut input.view(), &mut input.clone().view_mut())?;
            *least = (least.0.min(report.elapsed.as_secs_f64()), report.plan.host_bytes() as f64);
        }
    }
    for (shape, (seconds, bytes)) in shapes.into_iter().zip(least).skip(1) {
        targets.check(&format!("{shape:?}, time"), seconds / least[0].0, 3.0);
        targets.check(&format!("{shape:?}, memory"), bytes / least[0].1, 3.0);
    }
    Ok(())
}
