//! AMD's real shader compiler, in Mesa's RADV driver. With `RADV_FORCE_FAMILY` set, that driver offers
//! a device that compiles pipelines for the named card and runs nothing.
#![allow(unsafe_code, reason = "wgpu does not give a pipeline's statistics, so this calls Vulkan itself")]

use std::{collections::HashMap, ffi::CString};

use ash::{khr::pipeline_executable_properties as properties, vk};

/// It is never closed, since the process that opens it ends with its one test.
pub(super) struct Radv {
    device: ash::Device,
    properties: properties::Device,
    _library: ash::Entry,
}

pub(super) struct Compiled {
    /// By RADV's names, such as `Instructions` and `Spilled VGPRs`.
    pub statistics: HashMap<String, u64>,
    /// The assembly code, if it was asked for.
    pub listing: String,
}

impl Radv {
    /// Opens the first device, with robust buffer access on, as wgpu does.
    pub fn open() -> Result<Self, Box<dyn std::error::Error>> {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let extensions = [properties::NAME.as_ptr(), ash::ext::robustness2::NAME.as_ptr()];
        let features = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
        let mut robustness = vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
        let mut statistics =
            vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default().pipeline_executable_info(true);
        let wish = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .enabled_features(&features)
            .push_next(&mut robustness)
            .push_next(&mut statistics);
        // SAFETY: each description outlives its call, and the library outlives all that is made from it.
        unsafe {
            let library = ash::Entry::load()?;
            let instance =
                library.create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)?;
            let card = *instance.enumerate_physical_devices()?.first().ok_or("it offers no device")?;
            let device = instance.create_device(card, &wish, None)?;
            Ok(Self { properties: properties::Device::new(&instance, &device), device, _library: library })
        }
    }

    /// `spirv` must be valid, and bind this many storage buffers and then its parameters.
    pub fn compile(&self, spirv: &[u32], entry: &str, buffers: u32, with_listing: bool) -> Compiled {
        let binding = |index| {
            let kind = if index < buffers {
                vk::DescriptorType::STORAGE_BUFFER
            } else {
                vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC
            };
            let binding = vk::DescriptorSetLayoutBinding::default().binding(index).descriptor_count(1);
            binding.descriptor_type(kind).stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let (device, entry) = (&self.device, CString::new(entry).unwrap());
        let bindings: Vec<_> = (0..=buffers).map(binding).collect();
        let mut flags = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR;
        if with_listing {
            flags |= vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
        }
        // SAFETY: every object is of this device, and is destroyed after its last use.
        unsafe {
            let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [device.create_descriptor_set_layout(&set, None).unwrap()];
            let layout = device
                .create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)
                .unwrap();
            let module = device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(spirv), None).unwrap();
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
            let wish = vk::ComputePipelineCreateInfo::default()
                .flags(flags)
                .layout(layout)
                .stage(stage.module(module).name(&entry));
            let pipeline = device.create_compute_pipelines(vk::PipelineCache::null(), &[wish], None).unwrap()[0];
            let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
            let listing = if with_listing { self.listing(&executable) } else { String::new() };
            let compiled = Compiled { statistics: self.statistics(&executable), listing };
            device.destroy_pipeline(pipeline, None);
            device.destroy_shader_module(module, None);
            device.destroy_pipeline_layout(layout, None);
            device.destroy_descriptor_set_layout(sets[0], None);
            compiled
        }
    }

    fn statistics(&self, executable: &vk::PipelineExecutableInfoKHR<'_>) -> HashMap<String, u64> {
        // SAFETY: the pipeline was made to capture its statistics.
        let all = unsafe { self.properties.get_pipeline_executable_statistics(executable) }.unwrap();
        let counts =
            all.iter().filter(|statistic| statistic.format == vk::PipelineExecutableStatisticFormatKHR::UINT64);
        let name_and_count = |statistic: &vk::PipelineExecutableStatisticKHR<'_>| {
            // SAFETY: the format says which field of the union is set.
            (statistic.name_as_c_str().unwrap().to_string_lossy().into(), unsafe { statistic.value.u64 })
        };
        counts.map(name_and_count).collect()
    }

    fn listing(&self, executable: &vk::PipelineExecutableInfoKHR<'_>) -> String {
        // SAFETY: the pipeline was made to capture its forms. This call gives only their names and sizes.
        let mut forms =
            unsafe { self.properties.get_pipeline_executable_internal_representations(executable) }.unwrap();
        let wanted = forms.iter().position(|form| form.name_as_c_str() == Ok(c"Assembly")).unwrap();
        let (mut text, mut count) = (vec![0_u8; forms[wanted].data_size], forms.len() as u32);
        forms[wanted].p_data = text.as_mut_ptr().cast();
        let fill = self.properties.fp().get_pipeline_executable_internal_representations_khr;
        // SAFETY: `count` is the length of `forms`, and the one buffer has the size that the driver gave.
        unsafe { fill(self.device.handle(), executable, &mut count, forms.as_mut_ptr()) }.result().unwrap();
        String::from_utf8_lossy(&text).into()
    }
}
