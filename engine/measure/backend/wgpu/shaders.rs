//! Compiles each kernel's shader once, and notes what its source declares.

use std::borrow::Cow;
use std::rc::Rc;

use wgpu::naga;

use super::Wgpu;
use crate::measure::backend::{Error, Kernel, Result, Shader};

pub(super) struct Module {
    pub(super) compiled: wgpu::ShaderModule,
    pub(super) entry: String,
    /// The kernel's own values for its overrides.
    pub(super) constants: Vec<(String, f64)>,
    /// The names of all overrides. wgpu refuses a value for any other.
    pub(super) overrides: Vec<String>,
    /// The bindings that are declared `var<storage, read>`. A pipeline's layout must say the same.
    pub(super) read_only: Vec<u32>,
}

fn read_only_bindings(parsed: &naga::Module) -> Vec<u32> {
    let read_only = naga::AddressSpace::Storage { access: naga::StorageAccess::LOAD };
    let variables = parsed.global_variables.iter().filter(|(_, variable)| variable.space == read_only);
    variables.filter_map(|(_, variable)| Some(variable.binding?.binding)).collect()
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
                let parsed = naga::front::wgsl::parse_str(&wgsl.text)
                    .map_err(|error| Error::Failed(error.emit_to_string_with_path(&wgsl.text, &kernel.name)))?;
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
                    overrides: parsed.overrides.iter().filter_map(|(_, declared)| declared.name.clone()).collect(),
                    read_only: read_only_bindings(&parsed),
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
                let (constants, overrides, read_only) = Default::default();
                Ok(Module { compiled, entry: "main".into(), constants, overrides, read_only })
            }
        }
    }
}
