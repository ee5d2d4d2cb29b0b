//! A training step in a shader, which binds the batch's arrays where they lie.

use stillvox::{
    DType, Device, DeviceArray, Result,
    interop::{self, wgpu},
    staging::Batch,
};

use crate::{BATCH, FEATURES, LEARNING_RATE, MOST_ACTIVE, OUTCOME_SHARE, STACKS};

pub struct Model {
    gpu: wgpu::Device,
    queue: wgpu::Queue,
    weights: DeviceArray,
    errors: DeviceArray,
    /// Each with what it binds, by binding number: the model's own arrays, or the batch's.
    stages: Vec<(wgpu::ComputePipeline, Vec<(u32, String)>)>,
}

impl Model {
    /// `None` unless the device is a wgpu one.
    pub fn new(device: &Device) -> Result<Option<Self>> {
        let Some((gpu, queue)) = interop::wgpu_device(device) else { return Ok(None) };
        let module = gpu.create_shader_module(wgpu::include_wgsl!("model.wgsl"));
        let stage = |entry: &str, side: f64, bindings: &[(u32, &str)]| {
            let constants = [
                ("MOST_ACTIVE", MOST_ACTIVE as f64),
                ("STACKS", STACKS as f64),
                ("LEARNING_RATE", LEARNING_RATE.into()),
                ("OUTCOME_SHARE", OUTCOME_SHARE.into()),
                ("SIDE", side),
            ];
            let pipeline = gpu.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: None,
                module: &module,
                entry_point: Some(entry),
                compilation_options: wgpu::PipelineCompilationOptions { constants: &constants, ..Default::default() },
                cache: None,
            });
            (pipeline, bindings.iter().map(|&(binding, name)| (binding, name.into())).collect())
        };
        let mut stages =
            vec![stage("start", 0.0, &[(1, "errors"), (5, "white_to_move"), (6, "outcome"), (7, "score")])];
        for entry in ["forward", "backward"] {
            for (side, sign) in [("white", 1.0), ("black", -1.0)] {
                stages.push(stage(
                    entry,
                    sign,
                    &[(0, "weights"), (1, "errors"), (2, side), (3, &format!("{side}.values")), (4, "stack")],
                ));
            }
        }
        let (weights, errors) = (
            DeviceArray::zeros(device, &[FEATURES, STACKS], DType::I32)?,
            DeviceArray::zeros(device, &[BATCH], DType::F32)?,
        );
        Ok(Some(Self { gpu: gpu.clone(), queue: queue.clone(), weights, errors, stages }))
    }

    /// Returns the mean squared error before the step.
    pub fn step(&self, batch: &Batch) -> Result<f32> {
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        for (pipeline, bindings) in &self.stages {
            let mut entries = Vec::new();
            for (binding, name) in bindings {
                let array = match name.as_str() {
                    "weights" => &self.weights,
                    "errors" => &self.errors,
                    name => batch.array(name)?,
                };
                entries.extend(interop::wgpu_binding(array).map(|place| wgpu::BindGroupEntry {
                    binding: *binding,
                    resource: wgpu::BindingResource::Buffer(place),
                }));
            }
            let layout = &pipeline.get_bind_group_layout(0);
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(pipeline);
            pass.set_bind_group(
                0,
                &self.gpu.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries }),
                &[],
            );
            pass.dispatch_workgroups(BATCH as u32 / 64, 1, 1);
        }
        // Submitted while the batch is alive, so the queue runs it before the buffer is reused.
        self.queue.submit([encoder.finish()]);
        Ok(self.errors.to_array::<f32>()?.pow2().sum() / BATCH as f32)
    }
}
