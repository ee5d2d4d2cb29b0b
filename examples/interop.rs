//! An application with its own wgpu device denoises one of its buffers into another, with no trip
//! through the host.

use stillvox::{
    DType, Denoiser,
    interop::{self, wgpu, wgpu::util::DeviceExt},
};

const SHAPE: &[usize] = &[32, 64, 64];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let adapter = pollster::block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (gpu, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;

    // In a real program, a shader of its own would fill the first and use the second.
    let mut rng = fastrand::Rng::with_seed(1);
    let voxels: Vec<f32> = (0..SHAPE.iter().product()).map(|_: usize| rng.f32()).collect();
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    let noisy = gpu.create_buffer_init(&wgpu::util::BufferInitDescriptor {
        label: None,
        contents: bytemuck::cast_slice(&voxels),
        usage,
    });
    let clean = gpu.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: noisy.size(),
        usage,
        mapped_at_creation: false,
    });

    let device = interop::device_from_wgpu(&gpu, &queue)?;
    let noisy = interop::array_from_wgpu(&device, &noisy, SHAPE, DType::F32)?;
    let mut clean = interop::array_from_wgpu(&device, &clean, SHAPE, DType::F32)?;
    let report = Denoiser::builder().weight(0.2).build(&device)?.run(&mut &noisy, &mut clean)?;

    let [before, after] = [noisy.to_array::<f32>()?.std(0.0), clean.to_array::<f32>()?.std(0.0)];
    println!("on {}, the spread fell from {before:.3} to {after:.3} in {:.1?}", device.info().name(), report.elapsed);
    assert!(after < before / 4.0);
    Ok(())
}
