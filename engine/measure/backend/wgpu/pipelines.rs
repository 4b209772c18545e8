//! Shaders as pipelines, each built when it is first launched.

use std::borrow::Cow;

use super::Wgpu;
use super::memory::raw;
use crate::measure::backend::{Error, Kernel, Launch, Result, Shader};

/// The most that every Vulkan device allows is 65,535.
const BLOCKS_PER_ROW: u32 = 1 << 15;

pub(super) fn shader(kernel: &Kernel) -> Result<&Shader> {
    kernel.shader.as_ref().ok_or_else(|| Error::Unsupported("Vulkan has no such instruction".into()))
}

impl Wgpu {
    pub(super) fn module(&self, kernel: &'static Kernel) -> Result<wgpu::ShaderModule> {
        if let Some(module) = self.modules.borrow().get(kernel.name) {
            return Ok(module.clone());
        }
        let label = Some(kernel.name);
        let module = match shader(kernel)? {
            Shader::Wgsl { parts, .. } => {
                let descriptor =
                    wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(parts.concat().into()) };
                // SAFETY: our shaders check their own bounds and end their loops. naga's checks would be timed.
                unsafe { self.device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) }
            }
            Shader::Spirv { bytes, needs } => {
                needs.iter().try_for_each(|needs| self.extensions.require(*needs))?;
                // The workgroup size is for Metal alone.
                let main = wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (0, 0, 0) };
                let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                    label,
                    entry_points: Cow::Owned(vec![main]),
                    spirv: Some(wgpu::util::make_spirv_raw(bytes)),
                    ..Default::default()
                };
                // SAFETY: glslang made it from our source, and the device has what it needs.
                unsafe { self.device.create_shader_module_passthrough(descriptor) }
            }
        };
        self.errors()?;
        self.modules.borrow_mut().insert(kernel.name, module.clone());
        Ok(module)
    }

    fn pipeline(&self, launch: &Launch) -> Result<wgpu::ComputePipeline> {
        let key = (launch.kernel.name, launch.threads);
        if let Some(pipeline) = self.pipelines.borrow().get(&key) {
            return Ok(pipeline.clone());
        }
        let limits = self.device.limits();
        let most = limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
        if launch.threads > most {
            return Err(Error::Unsupported(format!("a workgroup holds at most {most} threads here")));
        }
        // Every buffer is bound as writable, so that the entry points of one source can share their bindings.
        let binding = |binding| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: false },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..launch.buffers.len() as u32).map(binding).collect();
        let group =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&group)],
            immediate_size: 4 * launch.args.len() as u32,
        });
        let (entry, constants) = match shader(launch.kernel)? {
            Shader::Wgsl { entry, constants, .. } => {
                (*entry, [constants, &[("threads", f64::from(launch.threads))][..]].concat())
            }
            Shader::Spirv { .. } => ("main", Vec::new()),
        };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(launch.kernel.name),
            layout: Some(&layout),
            module: &self.module(launch.kernel)?,
            entry_point: Some(entry),
            compilation_options: wgpu::PipelineCompilationOptions { constants: &constants, ..Default::default() },
            cache: None,
        });
        self.errors()?;
        self.pipelines.borrow_mut().insert(key, pipeline.clone());
        Ok(pipeline)
    }

    /// One pass, in which each launch sees what those before it wrote.
    pub(super) fn dispatch(&self, encoder: &mut wgpu::CommandEncoder, launches: &[&Launch]) -> Result<()> {
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
        launches.iter().try_for_each(|launch| self.add_to(&mut pass, launch))
    }

    fn add_to(&self, pass: &mut wgpu::ComputePass, launch: &Launch) -> Result<()> {
        let pipeline = self.pipeline(launch)?;
        let mut entries = Vec::new();
        for (binding, (_, slice)) in (0..).zip(&launch.buffers) {
            let range = wgpu::BufferBinding {
                buffer: raw(slice)?,
                offset: slice.offset(),
                size: slice.bytes().try_into().ok(),
            };
            entries.push(wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) });
        }
        let layout = pipeline.get_bind_group_layout(0);
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries: &entries,
        });
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.set_immediates(0, bytemuck::cast_slice(&launch.args));
        pass.dispatch_workgroups(launch.blocks.min(BLOCKS_PER_ROW), launch.blocks.div_ceil(BLOCKS_PER_ROW), 1);
        Ok(())
    }
}
