//! Staging beside the alternatives, on each device named: `cargo bench --bench staging -- cpu vulkan`.
//! With no name it takes `STILLVOX_DEVICE`. It fails if a ratio misses its target.

use std::{
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use ndarray::{Array2, ArrayView2};
use stillvox::{
    DType, Device, DeviceArray, Result,
    interop::{self, wgpu, wgpu::util::DeviceExt},
    staging::{Arrays, Field, Schema, Stager},
};

/// 16 MiB.
const SHAPE: (usize, usize) = (64, 1 << 16);
const BATCHES: usize = 40;
const PAUSE: Duration = Duration::from_millis(10);

fn stager(device: &Device, width: usize) -> Result<Stager> {
    Stager::new(device, Schema::new().field("x", Field::dense(DType::F32, &[width])))
}

/// Waits for all that has been queued, by sending a word there and back behind it.
fn drain(device: &Device) -> Result<()> {
    DeviceArray::upload(device, ndarray::arr1(&[0_u32]).view())?.to_array::<u32>().map(drop)
}

/// GB/s, as the best of five rounds. `send` moves one batch.
fn rate(device: &Device, mut send: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut best = f64::INFINITY;
    for _ in 0..5 {
        let started = Instant::now();
        (0..BATCHES).try_for_each(|_| send())?;
        drain(device)?;
        best = best.min(started.elapsed().as_secs_f64());
    }
    Ok((BATCHES * 4 * SHAPE.0 * SHAPE.1) as f64 / best / 1e9)
}

/// The least that the backend can do to move the bytes into a buffer that is already there.
fn bare_copy(device: &Device, data: ArrayView2<'_, f32>) -> Result<Option<f64>> {
    let bytes: &[u8] = bytemuck::cast_slice(data.to_slice().unwrap_or_default());
    let Some((gpu, queue)) = interop::wgpu_device(device) else {
        // As many as a stager rotates through, so that neither has the cache to itself.
        let (mut targets, mut turn) = (vec![bytes.to_vec(); 3], 0);
        let copy = || {
            turn += 1;
            std::hint::black_box(&mut targets[turn % 3]).copy_from_slice(bytes);
            Ok(())
        };
        return (device.info().backend() == "cpu").then(|| rate(device, copy)).transpose();
    };
    let buffer = |usage| {
        gpu.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes.len() as u64,
            usage,
            mapped_at_creation: false,
        })
    };
    let (mapped, target) =
        (buffer(wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC), buffer(wgpu::BufferUsages::COPY_DST));
    let copy = || {
        mapped.map_async(wgpu::MapMode::Write, .., |result| result.expect("mapping failed"));
        gpu.poll(wgpu::PollType::wait_indefinitely()).expect("polling failed");
        mapped.get_mapped_range_mut(..).expect("not mapped").copy_from_slice(bytes);
        mapped.unmap();
        let mut encoder = gpu.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&mapped, 0, &target, 0, None);
        queue.submit([encoder.finish()]);
        Ok(())
    };
    rate(device, copy).map(Some)
}

fn fresh_buffers(device: &Device, data: ArrayView2<'_, f32>) -> Result<Option<f64>> {
    let Some((gpu, queue)) = interop::wgpu_device(device) else { return Ok(None) };
    let contents = bytemuck::cast_slice(data.to_slice().unwrap_or_default());
    let create = || {
        let _buffer = gpu.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents,
            usage: wgpu::BufferUsages::STORAGE,
        });
        queue.submit([]);
        Ok(())
    };
    rate(device, create).map(Some)
}

/// Milliseconds a step, where the producer and the consumer each take 10 over a batch of 1 MiB.
fn overlapped_step(device: &Device) -> Result<f64> {
    const STEPS: usize = 200;
    let ((mut producer, mut batches), data) = (stager(device, 1 << 18)?.channel(), Array2::<f32>::ones((1, 1 << 18)));
    thread::scope(|scope| {
        scope.spawn(move || {
            (0..=STEPS).try_for_each(|_| {
                thread::sleep(PAUSE);
                producer.send(&Arrays::new(1).dense("x", data.view()))
            })
        });
        batches.next().transpose()?;
        let started = Instant::now();
        batches.try_for_each(|batch| batch.map(|_held| thread::sleep(PAUSE)))?;
        Ok(started.elapsed().as_secs_f64() * 1e3 / STEPS as f64)
    })
}

fn main() -> Result<ExitCode> {
    let names: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let options = if names.is_empty() { Device::options() } else { Device::options().name(&names.join(",")) };
    let (data, mut met) = (Array2::<f32>::ones(SHAPE), true);
    for device in options.open_all()? {
        println!("{}", device.info());
        let mut stager = stager(&device, SHAPE.1)?;
        let ours = rate(&device, || stager.stage(&Arrays::new(SHAPE.0).dense("x", data.view())).map(drop))?;
        println!("  staging 16 MiB batches     {ours:6.2} GB/s");
        if let Some(bare) = bare_copy(&device, data.view())? {
            println!(
                "  a bare copy                {bare:6.2} GB/s; staging is {:.2} of that (target 0.7)",
                ours / bare
            );
            met &= ours >= 0.7 * bare;
        } else {
            println!("  a bare copy                not measured on this backend");
        }
        if let Some(fresh) = fresh_buffers(&device, data.view())? {
            println!("  create_buffer_init each    {fresh:6.2} GB/s; staging is {:.2} times that", ours / fresh);
        }
        let step = overlapped_step(&device)?;
        println!("  10 ms producer and consumer {step:5.2} ms a step (target 11.5)");
        met &= step <= 11.5;
    }
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
