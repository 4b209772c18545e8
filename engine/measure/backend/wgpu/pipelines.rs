//! Turns a launch into a dispatch. Each pipeline is built when it is first needed.

use super::Wgpu;
use super::memory::{device_address, raw};
use super::shaders::Module;
use super::timer::Timer;
use crate::measure::backend::{Error, Grid, Kernel, Launch, Result, Role, Scalar, Shader, ShaderFeature};

/// The length of each row of a linear grid. Every Vulkan device allows 65,535.
const BLOCKS_PER_ROW: u32 = 1 << 15;

/// All of a launch that its pipeline depends on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    kernel: Kernel,
    block: [u32; 3],
    shared_bytes: u32,
    buffers: u32,
    immediate_bytes: u32,
}

/// The scalars, laid out as the members of a WGSL struct. Immediates have no type under 32 bits, so those are widened.
fn immediates(launch: &Launch) -> Result<Vec<u8>> {
    let (mut packed, mut scalars) = (Vec::new(), Vec::from_iter(launch.scalars()));
    if matches!(&launch.kernel.shader, Some(Shader::Spirv { needs, .. }) if needs.contains(&ShaderFeature::BufferAddress))
    {
        for (_, slice) in launch.buffers().filter(|(role, _)| *role == Role::Input) {
            scalars.push(device_address(slice)?.into());
        }
    }
    for scalar in &scalars {
        let widened = match *scalar {
            Scalar::U8(value) => Scalar::U32(value.into()),
            Scalar::U16(value) => Scalar::U32(value.into()),
            Scalar::I8(value) => Scalar::I32(value.into()),
            Scalar::I16(value) => Scalar::I32(value.into()),
            Scalar::F16(value) => Scalar::F32(value.into()),
            Scalar::Bf16(value) => Scalar::F32(value.into()),
            wide => wide,
        };
        let (bytes, size) = widened.to_bytes();
        packed.resize(packed.len().next_multiple_of(size), 0);
        packed.extend(&bytes[..size]);
    }
    // A struct's size is a multiple of its widest member's.
    let widest = scalars.iter().map(|scalar| scalar.to_bytes().1).max().unwrap_or(4);
    packed.resize(packed.len().next_multiple_of(widest), 0);
    Ok(packed)
}

/// The values of a shader's overrides: the kernel's own, and the block and the shared memory of this launch.
fn constants<'a>(module: &'a Module, key: &Key) -> Result<Vec<(&'a str, f64)>> {
    let mut constants: Vec<_> = module.constants.iter().map(|(name, value)| (name.as_str(), *value)).collect();
    let declares = |name: &str| module.overrides.contains(&name);
    let ([x, y, z], takes_block) = (key.block, declares("threads"));
    for (name, value, is_needed) in [
        ("threads", x, false),
        ("threads_y", y, takes_block && y != 1),
        ("threads_z", z, takes_block && z != 1),
        ("shared_bytes", key.shared_bytes, key.shared_bytes > 0),
    ] {
        if declares(name) {
            constants.push((name, value.into()));
        } else if is_needed {
            let kernel = &key.kernel.name;
            return Err(Error::Failed(format!("the launch sets {name}, and {kernel} declares no `override {name}`")));
        }
    }
    Ok(constants)
}

impl Wgpu {
    fn check_limits(&self, key: &Key) -> Result<()> {
        let limits = self.device.limits();
        let sides = [
            limits.max_compute_workgroup_size_x,
            limits.max_compute_workgroup_size_y,
            limits.max_compute_workgroup_size_z,
        ];
        let (threads, shared) =
            (limits.max_compute_invocations_per_workgroup, limits.max_compute_workgroup_storage_size);
        let reason = if key.block.into_iter().fold(1, u32::saturating_mul) > threads {
            format!("a workgroup holds at most {threads} threads here")
        } else if key.block.iter().zip(sides).any(|(side, most)| *side > most) {
            format!("a workgroup is at most {} × {} × {} threads here", sides[0], sides[1], sides[2])
        } else if key.shared_bytes > shared {
            format!("a workgroup has at most {shared} bytes of shared memory here")
        } else {
            return Ok(());
        };
        Err(Error::Unsupported(reason))
    }

    fn workgroups(&self, grid: Grid) -> Result<[u32; 3]> {
        match grid {
            Grid::Linear(blocks) => Ok([blocks.min(BLOCKS_PER_ROW), blocks.div_ceil(BLOCKS_PER_ROW), 1]),
            Grid::Exact(sides) => match self.device.limits().max_compute_workgroups_per_dimension {
                most if sides.iter().all(|side| *side <= most) => Ok(sides),
                most => Err(Error::Unsupported(format!("a grid has at most {most} workgroups along each side here"))),
            },
        }
    }

    fn pipeline(&self, key: Key) -> Result<wgpu::ComputePipeline> {
        if let Some(pipeline) = self.pipelines.borrow().get(&key) {
            return Ok(pipeline.clone());
        }
        self.check_limits(&key)?;
        let module = self.module(&key.kernel)?;
        let binding = |binding| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: *module.bindings.get(&binding).unwrap_or(&wgpu::BufferBindingType::Storage { read_only: false }),
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let entries: Vec<_> = (0..key.buffers).map(binding).collect();
        let group =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&group)],
            immediate_size: key.immediate_bytes,
        });
        let constants = constants(&module, &key)?;
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(&key.kernel.name),
            layout: Some(&layout),
            module: &module.compiled,
            entry_point: Some(&module.entry),
            compilation_options: wgpu::PipelineCompilationOptions { constants: &constants, ..Default::default() },
            cache: None,
        });
        self.errors()?;
        self.pipelines.borrow_mut().insert(key, pipeline.clone());
        Ok(pipeline)
    }

    /// One pass, in which each launch sees what those before it wrote.
    pub(super) fn dispatch(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        launches: &[&Launch],
        timer: Option<&Timer>,
    ) -> Result<()> {
        let timestamp_writes = timer.map(Timer::inside_pass);
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        launches.iter().try_for_each(|launch| self.add_to(&mut pass, launch))
    }

    fn add_to(&self, pass: &mut wgpu::ComputePass, launch: &Launch) -> Result<()> {
        let (immediates, [x, y, z]) = (immediates(launch)?, self.workgroups(launch.grid)?);
        let pipeline = self.pipeline(Key {
            kernel: launch.kernel.clone(),
            block: launch.block,
            shared_bytes: launch.shared_bytes,
            buffers: launch.buffers().count() as u32,
            immediate_bytes: immediates.len() as u32,
        })?;
        let mut entries = Vec::new();
        for (binding, (_, slice)) in (0..).zip(launch.buffers()) {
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
        pass.set_immediates(0, &immediates);
        pass.dispatch_workgroups(x, y, z);
        Ok(())
    }
}
