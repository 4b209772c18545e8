//! What a user's WGSL asks of a launch, read from its text with no device.

use wgpu::naga::back::pipeline_constants::{PipelineConstantError, process_overrides};
use wgpu::naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use wgpu::naga::{self, AddressSpace, ArraySize, ScalarKind, ShaderStage, StorageAccess, TypeInner};

use crate::base::model::DataType;

/// A valid shader, and one of its compute entry points.
pub struct ParsedShader {
    module: naga::Module,
    info: ModuleInfo,
    entry: usize,
    text: String,
    path: String,
}

/// A global that the host supplies.
#[derive(Debug, Clone)]
pub struct ShaderVariable {
    pub name: String,
    /// Its group and binding. An immediate has none.
    pub binding: Option<(u32, u32)>,
    pub is_uniform: bool,
    pub is_writable: bool,
    /// Whether the entry point touches it.
    pub is_used: bool,
    /// With one element of a runtime-sized array.
    pub least_bytes: u32,
    /// Its scalars in order. Of an array, those of its first element.
    pub members: Vec<ShaderMember>,
}

#[derive(Debug, Clone)]
pub struct ShaderMember {
    pub name: String,
    pub offset: u32,
    pub data_type: Option<DataType>,
}

/// An entry point once its overrides have their values.
pub struct Workgroup {
    pub size: [u32; 3],
    pub shared_bytes: u64,
}

/// `path:line:column: error: …` on the first line, as other compilers have it, and then naga's own drawing.
fn located(path: &str, place: Option<naga::SourceLocation>, message: &str, drawing: &str) -> String {
    let place = place.map(|at| format!(":{}:{}", at.line_number, at.line_position)).unwrap_or_default();
    format!("{path}{place}: error: {message}\n{}", drawing.trim_end())
}

fn invalid(error: &naga::WithSpan<naga::valid::ValidationError>, text: &str, path: &str) -> String {
    let causes = std::iter::successors(Some(error.as_inner() as &dyn std::error::Error), |error| error.source());
    // The last span is the narrowest.
    let place = error.spans().last().map(|(span, _)| span.location(text));
    let message = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    located(path, place, &message, &error.emit_to_string_with_path(text, path))
}

fn data_type(scalar: naga::Scalar) -> Option<DataType> {
    Some(match (scalar.kind, scalar.width) {
        (ScalarKind::Float, 2) => DataType::F16,
        (ScalarKind::Float, 4) => DataType::F32,
        (ScalarKind::Float, 8) => DataType::F64,
        (ScalarKind::Uint, 2) => DataType::U16,
        (ScalarKind::Uint, 4) => DataType::U32,
        (ScalarKind::Uint, 8) => DataType::U64,
        (ScalarKind::Sint, 2) => DataType::I16,
        (ScalarKind::Sint, 4) => DataType::I32,
        (ScalarKind::Sint, 8) => DataType::I64,
        _ => return None,
    })
}

/// How wgpu is told an override's value.
fn key(declared: &naga::Override) -> Option<String> {
    declared.id.map(|id| id.to_string()).or(declared.name.clone())
}

impl ParsedShader {
    pub fn new(text: &str, path: &str, entry: &str) -> Result<Self, String> {
        let module = naga::front::wgsl::parse_str(text).map_err(|error| {
            located(path, error.location(text), error.message(), &error.emit_to_string_with_path(text, path))
        })?;
        let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
        let info = info.map_err(|error| invalid(&error, text, path))?;
        let computes = || module.entry_points.iter().zip(0..).filter(|(point, _)| point.stage == ShaderStage::Compute);
        let Some((_, entry)) = computes().find(|(point, _)| point.name == entry) else {
            let known = Vec::from_iter(computes().map(|(point, _)| point.name.as_str())).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            return Err(format!("{path} has no @compute function named {entry}; it has {known}"));
        };
        Ok(Self { module, info, entry, text: text.into(), path: path.into() })
    }

    /// The key for an override's value, and its type, which is `None` for a `bool`.
    pub fn override_named(&self, name: &str) -> Option<(String, Option<DataType>)> {
        let (_, found) = self.module.overrides.iter().find(|(_, declared)| declared.name.as_deref() == Some(name))?;
        Some((key(found)?, self.module.types[found.ty].inner.scalar().and_then(data_type)))
    }

    fn add_members(&self, of: naga::Handle<naga::Type>, name: &str, offset: u32, all: &mut Vec<ShaderMember>) {
        let member = |scalar: naga::Scalar, lane: u32| ShaderMember {
            name: name.to_owned(),
            offset: offset + lane * u32::from(scalar.width),
            data_type: data_type(scalar),
        };
        match &self.module.types[of].inner {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) | TypeInner::Matrix { scalar, .. } => {
                all.push(member(*scalar, 0));
            }
            TypeInner::Vector { size, scalar } => all.extend((0..*size as u32).map(|lane| member(*scalar, lane))),
            TypeInner::Array { base, size: ArraySize::Constant(_) | ArraySize::Dynamic, .. } => {
                self.add_members(*base, name, offset, all);
            }
            TypeInner::Struct { members, .. } => members.iter().for_each(|it| {
                self.add_members(it.ty, it.name.as_deref().unwrap_or(name), offset + it.offset, all);
            }),
            _ => {}
        }
    }

    pub fn variables(&self) -> Vec<ShaderVariable> {
        let variable = |(handle, global): (naga::Handle<naga::GlobalVariable>, &naga::GlobalVariable)| {
            let (name, mut members) = (global.name.clone().unwrap_or_default(), Vec::new());
            (global.binding.is_some() || global.space == AddressSpace::Immediate).then_some(())?;
            self.add_members(global.ty, &name, 0, &mut members);
            Some(ShaderVariable {
                binding: global.binding.map(|it| (it.group, it.binding)),
                is_uniform: global.space == AddressSpace::Uniform,
                is_writable: global.space.access().contains(StorageAccess::STORE),
                is_used: !self.info.get_entry_point(self.entry)[handle].is_empty(),
                least_bytes: self.module.types[global.ty].inner.size(self.module.to_ctx()),
                name,
                members,
            })
        };
        self.module.global_variables.iter().filter_map(variable).collect()
    }

    /// `constants` are by the keys of [`Self::override_named`].
    pub fn workgroup(&self, constants: &[(String, f64)]) -> Result<Workgroup, String> {
        let (path, name) = (&self.path, self.module.entry_points[self.entry].name.as_str());
        let constants = constants.iter().cloned().collect();
        let processed = process_overrides(&self.module, &self.info, Some((ShaderStage::Compute, name)), &constants);
        let (module, info) = processed.map_err(|error| match error {
            PipelineConstantError::MissingValue(missing) => {
                let declared = self.module.overrides.iter().find(|(_, it)| key(it).as_ref() == Some(&missing));
                let missing = declared.and_then(|(_, it)| it.name.as_ref()).unwrap_or(&missing);
                format!("{path}: the override {missing} has no value: add define \"{missing}\" …")
            }
            PipelineConstantError::ValidationError(error) => invalid(&error, &self.text, path),
            error => format!("{path}: error: with these defines, {error}"),
        })?;
        let found = module.entry_points.iter().zip(0..).find(|(point, _)| point.name == name);
        let (point, index) = found.ok_or_else(|| format!("{path}: naga lost the entry point {name}"))?;
        let shared = module.global_variables.iter().filter(|(handle, global)| {
            global.space == AddressSpace::WorkGroup && !info.get_entry_point(index)[*handle].is_empty()
        });
        let bytes = shared.map(|(_, global)| u64::from(module.types[global.ty].inner.size(module.to_ctx())));
        Ok(Workgroup { size: point.workgroup_size, shared_bytes: bytes.sum() })
    }
}
