//! Compiles the shaders, once each and on first use, and records their launches.

use std::{collections::HashMap, num::NonZero};

use super::{bounds, held::Held, pipeline_key::PipelineKey, shaders, submission::send, watch::Watch};
use crate::{
    error::{Result, ensure, lock},
    kernel::{Launch, SWEEP_BUFFERS},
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
pub(crate) struct PipelineCounts {
    pub pipelines: usize,
    pub bind_groups: usize,
    pub copies: usize,
}

pub(super) struct Pipelines {
    params: wgpu::Buffer,
    /// By the number of storage buffers, which the parameters follow.
    bindings: HashMap<usize, wgpu::BindGroupLayout>,
    compiled: HashMap<PipelineKey, wgpu::ComputePipeline>,
    pub pipeline_counts: PipelineCounts,
    /// The entry whose source is given a mistake, so that it does not compile.
    #[cfg(test)]
    pub broken: Option<crate::kernel::Entry>,
}

impl Pipelines {
    pub fn new(device: &wgpu::Device) -> Self {
        let params = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("stillvox parameters"),
            size: (PARAM_SLOTS * PARAM_STRIDE) as u64,
            usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        Self {
            params,
            bindings: HashMap::new(),
            compiled: HashMap::new(),
            pipeline_counts: PipelineCounts::default(),
            #[cfg(test)]
            broken: None,
        }
    }

    pub fn recorder<'a>(&'a mut self, device: &'a wgpu::Device, queue: &'a wgpu::Queue) -> Recorder<'a> {
        let encoder = device.create_command_encoder(&Default::default());
        Recorder { pipelines: self, device, queue, encoder, params: Vec::new() }
    }

    /// Makes the pipelines that these launches need, ahead of their submission. One that does not
    /// compile is an error each time that it is asked for, and leaves the device and the others usable.
    pub fn compile(&mut self, device: &wgpu::Device, watch: &Watch, launches: &[Launch], buffers: usize) -> Result<()> {
        for key in launches.iter().map(PipelineKey::of) {
            watch.compile_errors.check(key)?;
            if !self.compiled.contains_key(&key) {
                let bindings = watch.scoped(|| Ok(self.bindings(device, buffers)))?;
                self.pipeline_counts.pipelines += 1;
                let pipeline = watch.compile(key, || self.create(device, key, &bindings))?;
                self.compiled.insert(key, pipeline);
            }
        }
        Ok(())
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

    fn create(
        &self,
        device: &wgpu::Device,
        key: PipelineKey,
        bindings: &wgpu::BindGroupLayout,
    ) -> wgpu::ComputePipeline {
        let (label, source) = (Some(key.entry.name()), shaders::source(key.entry));
        #[cfg(test)]
        let source = if self.broken == Some(key.entry) { &source[..source.len() - 2] } else { source };
        let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
        #[expect(unsafe_code, reason = "only an unsafe call leaves out a shader's run-time checks")]
        // SAFETY: only the blocked shader goes unchecked. The comment at its head shows that its loop
        // ends, and that its indices are in bounds in any launch that passes `bounds::check`. Nothing
        // but `Recorder::run` launches a pipeline, and it makes that check first.
        let module = unsafe { device.create_shader_module_trusted(descriptor, shaders::runtime_checks(key.entry)) };
        let layout = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(bindings)], immediate_size: 0 };
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&layout)),
            module: &module,
            entry_point: label,
            // No result depends on workgroup memory that was not written, and zeroing is slow on GL.
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &key.variant.constants(key.invocations),
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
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
        self.pipelines.pipeline_counts.copies += 1;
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
        self.pipelines.pipeline_counts.bind_groups += 1;
        groups.push((buffers, group.clone()));
        group
    }

    /// The launches must have been [compiled](Pipelines::compile).
    pub fn run(&mut self, launches: &[Launch], buffers: &[&Held]) -> Result<()> {
        let buffer_bytes: Vec<_> = buffers.iter().map(|held| held.buffer.size()).collect();
        launches.iter().try_for_each(|launch| bounds::check(launch, &buffer_bytes))?;
        let layout = &self.pipelines.bindings(self.device, buffers.len());
        let group = self.bind(layout, buffers);
        for launches in launches.chunks(PARAM_SLOTS) {
            if self.params.len() / PARAM_STRIDE + launches.len() > PARAM_SLOTS {
                self.flush()?;
            }
            self.record(launches, &group);
        }
        Ok(())
    }

    fn record(&mut self, launches: &[Launch], group: &wgpu::BindGroup) {
        let mut pass = self.encoder.begin_compute_pass(&Default::default());
        for launch @ Launch { params, grid: [x, y, z], .. } in launches {
            let offset = self.params.len();
            self.params.extend_from_slice(bytemuck::bytes_of(params));
            self.params.resize(offset + PARAM_STRIDE, 0);
            pass.set_pipeline(&self.pipelines.compiled[&PipelineKey::of(launch)]);
            pass.set_bind_group(0, group, &[offset as u32]);
            pass.dispatch_workgroups(*x, *y, *z);
        }
    }

    /// Submits what is recorded so far, to free the parameter slots.
    fn flush(&mut self) -> Result<()> {
        self.send_params();
        let full = std::mem::replace(&mut self.encoder, self.device.create_command_encoder(&Default::default()));
        send(self.queue, full).map(drop)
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
