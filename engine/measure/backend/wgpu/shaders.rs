//! Compiles each kernel's shader once, and notes what its source declares.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use super::{ParsedShader, ShaderVariable, Wgpu};
use crate::measure::backend::{Error, Kernel, Result, Shader};

const SET_BY_LAUNCH: [&str; 4] = ["threads", "threads_y", "threads_z", "shared_bytes"];

pub(super) struct Module {
    pub(super) compiled: wgpu::ShaderModule,
    pub(super) entry: String,
    /// The kernel's own values for its overrides.
    pub(super) constants: Vec<(String, f64)>,
    /// Those of [`SET_BY_LAUNCH`] that it declares. wgpu refuses a value for any other.
    pub(super) overrides: Vec<&'static str>,
    /// How each binding is declared. A pipeline's layout must say the same.
    pub(super) bindings: HashMap<u32, wgpu::BufferBindingType>,
}

/// Entry points may share a binding's number, so what this one uses comes last, and replaces the others.
fn bindings(shader: &ParsedShader) -> HashMap<u32, wgpu::BufferBindingType> {
    let mut variables = shader.variables();
    variables.sort_by_key(|variable| variable.is_used);
    let kind = |variable: &ShaderVariable| match variable.is_uniform {
        true => wgpu::BufferBindingType::Uniform,
        false => wgpu::BufferBindingType::Storage { read_only: !variable.is_writable },
    };
    variables.iter().filter_map(|variable| Some((variable.binding?.1, kind(variable)))).collect()
}

impl Wgpu {
    pub(super) fn module(&self, kernel: &Kernel) -> Result<Rc<Module>> {
        if let Some(module) = self.modules.borrow().get(kernel) {
            return Ok(module.clone());
        }
        let module = Rc::new(self.compile(kernel)?);
        self.errors()?;
        self.modules.borrow_mut().insert(kernel.clone(), module.clone());
        Ok(module)
    }

    fn compile(&self, kernel: &Kernel) -> Result<Module> {
        let label = Some(kernel.name.as_str());
        match &kernel.shader {
            None => Err(Error::Unsupported("Vulkan has no such instruction".into())),
            Some(Shader::Wgsl(wgsl)) => {
                let parsed = ParsedShader::new(&wgsl.text, &kernel.name, &wgsl.entry).map_err(Error::Failed)?;
                let source = wgpu::ShaderSource::Wgsl(wgsl.text.as_str().into());
                let checks = match wgsl.trusted {
                    true => wgpu::ShaderRuntimeChecks::unchecked(),
                    false => wgpu::ShaderRuntimeChecks::checked(),
                };
                let descriptor = wgpu::ShaderModuleDescriptor { label, source };
                Ok(Module {
                    // SAFETY: the checks are left out only of a shader that checks its own bounds and ends its loops.
                    compiled: unsafe { self.device.create_shader_module_trusted(descriptor, checks) },
                    entry: wgsl.entry.clone(),
                    constants: wgsl.constants.clone(),
                    overrides: Vec::from_iter(
                        SET_BY_LAUNCH
                            .into_iter()
                            .filter(|name| wgsl.is_sized_by_launch && parsed.override_named(name).is_some()),
                    ),
                    bindings: bindings(&parsed),
                })
            }
            Some(Shader::Spirv { bytes, needs }) => {
                needs.iter().try_for_each(|feature| self.extensions.require(*feature))?;
                // Only Metal uses this workgroup size.
                let main = wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (0, 0, 0) };
                let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                    label,
                    entry_points: Cow::Owned(vec![main]),
                    spirv: Some(wgpu::util::make_spirv_raw(bytes)),
                    ..Default::default()
                };
                // SAFETY: glslang made it from our source, and the device has the features that it needs.
                let compiled = unsafe { self.device.create_shader_module_passthrough(descriptor) };
                let (constants, overrides, bindings) = Default::default();
                Ok(Module { compiled, entry: "main".into(), constants, overrides, bindings })
            }
        }
    }
}
