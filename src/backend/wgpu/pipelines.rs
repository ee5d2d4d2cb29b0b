//! Compiles the shaders, once each and on first use, and records their launches.

use std::{collections::HashMap, num::NonZero};

use super::{Held, shaders::source};
use crate::{
    error::{Result, ensure, lock},
    kernel::{Entry, Kernel, Launch, SWEEP_BUFFERS, Variant},
};

/// Launches in one submission. Their parameters share a buffer.
const PARAM_SLOTS: usize = 1024;
/// The largest offset alignment that a device may demand.
const PARAM_STRIDE: usize = 256;

/// Everything that the shaders need is within WebGPU's default limits, but old GL drivers offer less.
pub(super) fn check_limits(limits: &wgpu::Limits) -> Result<()> {
    for (what, offered, needed) in [
        ("storage buffers in a shader", limits.max_storage_buffers_per_shader_stage, SWEEP_BUFFERS as u32),
        ("invocations in a workgroup", limits.max_compute_invocations_per_workgroup, 256),
        ("invocations along a workgroup's x", limits.max_compute_workgroup_size_x, 256),
        ("workgroups along a dimension", limits.max_compute_workgroups_per_dimension, 1024),
    ] {
        ensure!(offered >= needed, DeviceUnavailable, "it allows {offered} {what}, and stillvox needs {needed}");
    }
    Ok(())
}

/// What has been made, and copied on the way to or from the host.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub pipelines: usize,
    pub bind_groups: usize,
    pub copies: usize,
}

pub(super) struct Pipelines {
    params: wgpu::Buffer,
    /// By the number of storage buffers, which the parameters follow.
    bindings: HashMap<usize, wgpu::BindGroupLayout>,
    compiled: HashMap<(Entry, Option<Variant>, u32), wgpu::ComputePipeline>,
    pub tally: Tally,
}

impl Pipelines {
    pub fn new(device: &wgpu::Device) -> Self {
        let params = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("stillvox parameters"),
            size: (PARAM_SLOTS * PARAM_STRIDE) as u64,
            usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        Self { params, bindings: HashMap::new(), compiled: HashMap::new(), tally: Tally::default() }
    }

    pub fn recorder<'a>(&'a mut self, device: &'a wgpu::Device, queue: &'a wgpu::Queue) -> Recorder<'a> {
        let encoder = device.create_command_encoder(&Default::default());
        Recorder { pipelines: self, device, queue, encoder, params: Vec::new() }
    }

    /// Makes the pipelines that a kernel needs, ahead of its submission.
    pub fn compile(&mut self, device: &wgpu::Device, kernel: &Kernel, buffers: usize) -> Result<()> {
        let layout = self.bindings(device, buffers);
        for launch in kernel.launches(device.limits().max_compute_workgroups_per_dimension) {
            self.get(device, &launch, &layout);
        }
        Ok(())
    }

    /// Drops every pipeline, since one is invalid.
    pub fn forget(&mut self) {
        self.compiled.clear();
    }

    fn bindings(&mut self, device: &wgpu::Device, buffers: usize) -> wgpu::BindGroupLayout {
        let entry = |binding: usize| {
            let (uniform, storage) = (binding == buffers, wgpu::BufferBindingType::Storage { read_only: false });
            let ty = if uniform { wgpu::BufferBindingType::Uniform } else { storage };
            wgpu::BindGroupLayoutEntry {
                binding: binding as u32,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: uniform, min_binding_size: None },
                count: None,
            }
        };
        let create = || {
            let entries: Vec<_> = (0..=buffers).map(entry).collect();
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        };
        self.bindings.entry(buffers).or_insert_with(create).clone()
    }

    fn get(
        &mut self,
        device: &wgpu::Device,
        launch: &Launch,
        bindings: &wgpu::BindGroupLayout,
    ) -> &wgpu::ComputePipeline {
        self.compiled.entry((launch.entry, launch.variant, launch.lanes)).or_insert_with(|| {
            self.tally.pipelines += 1;
            let label = Some(launch.entry.name());
            let source = wgpu::ShaderSource::Wgsl(source(launch.entry).into());
            let layout =
                wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(bindings)], immediate_size: 0 };
            let constants = launch.variant.map(|variant| variant.constants(launch.lanes)).unwrap_or_default();
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&device.create_pipeline_layout(&layout)),
                module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
                entry_point: label,
                // No shader reads workgroup memory before writing it, and zeroing is slow on GL.
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &constants,
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            })
        })
    }
}

/// A submission being recorded.
pub(super) struct Recorder<'a> {
    pipelines: &'a mut Pipelines,
    device: &'a wgpu::Device,
    queue: &'a wgpu::Queue,
    pub encoder: wgpu::CommandEncoder,
    params: Vec<u8>,
}

impl Recorder<'_> {
    pub fn transfer(&mut self, (from, start): (&wgpu::Buffer, u64), (to, offset): (&wgpu::Buffer, u64), bytes: u64) {
        self.pipelines.tally.copies += 1;
        self.encoder.copy_buffer_to_buffer(from, start, to, offset, bytes);
    }

    fn bind(&mut self, layout: &wgpu::BindGroupLayout, held: &[&Held]) -> wgpu::BindGroup {
        let buffers: Vec<_> = held.iter().map(|held| held.buffer.clone()).collect();
        let groups = &mut *lock(&held[0].groups);
        if let Some((_, group)) = groups.iter().find(|(known, _)| *known == buffers) {
            return group.clone();
        }
        let size = NonZero::new(4 * Launch::PARAM_WORDS as u64);
        let params =
            wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.pipelines.params, offset: 0, size });
        let resources = buffers.iter().map(|buffer| buffer.as_entire_binding()).chain([params]);
        let entries: Vec<_> =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        let group =
            self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        self.pipelines.tally.bind_groups += 1;
        groups.push((buffers, group.clone()));
        group
    }

    pub fn run(&mut self, kernel: &Kernel, buffers: &[&Held]) -> Result<()> {
        let launches = kernel.launches(self.device.limits().max_compute_workgroups_per_dimension);
        let layout = &self.pipelines.bindings(self.device, buffers.len());
        let group = self.bind(layout, buffers);
        for launches in launches.chunks(PARAM_SLOTS) {
            if self.params.len() / PARAM_STRIDE + launches.len() > PARAM_SLOTS {
                self.flush()?;
            }
            self.record(launches, layout, &group);
        }
        Ok(())
    }

    fn record(&mut self, launches: &[Launch], layout: &wgpu::BindGroupLayout, group: &wgpu::BindGroup) {
        let mut pass = self.encoder.begin_compute_pass(&Default::default());
        for launch @ Launch { params, grid: [x, y, z], .. } in launches {
            let offset = self.params.len();
            self.params.extend_from_slice(bytemuck::bytes_of(params));
            self.params.resize(offset + PARAM_STRIDE, 0);
            pass.set_pipeline(self.pipelines.get(self.device, launch, layout));
            pass.set_bind_group(0, group, &[offset as u32]);
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }

    /// Submits what is recorded so far, to free the parameter slots.
    fn flush(&mut self) -> Result<()> {
        self.send_params();
        let full = std::mem::replace(&mut self.encoder, self.device.create_command_encoder(&Default::default()));
        super::send(self.queue, full).map(drop)
    }

    /// The write takes effect at the next submission, after all earlier ones have read theirs.
    fn send_params(&mut self) {
        if !self.params.is_empty() {
            self.queue.write_buffer(&self.pipelines.params, 0, &self.params);
            self.params.clear();
        }
    }

    pub fn into_encoder(mut self) -> wgpu::CommandEncoder {
        self.send_params();
        self.encoder
    }
}
