//! A CUDA kernel's real parameters, and whether the plan's arguments fit them. A launch with others could make the
//! driver read past the arguments, or the kernel take a number for an address.

use regex::Regex;

use super::{Refusal, Slot};
use crate::base::lists::some_of;
use crate::base::model::{ArgKind, DataType, Failure, KernelArg, KernelCode, SourceKind};
use crate::base::units::counted;
use crate::measure::backend::Scalar;
use crate::tools::codeobj::{self, demangle};

pub struct Signature {
    pub symbol: String,
    params: Vec<Parameter>,
}

struct Parameter {
    bytes: Option<u32>,
    /// Its type in C++, where the code tells it.
    declared: Option<String>,
}

/// The types of a demangled function's parameters: what commas part inside its last brackets.
fn parameter_types(function: &str) -> Option<Vec<String>> {
    let inside = &function[..function.rfind(')')?];
    let (mut depth, mut end, mut types) = (0, inside.len(), Vec::new());
    for (at, character) in inside.char_indices().rev() {
        match (character, depth) {
            (',' | '(', 0) => {
                types.insert(0, inside[at + 1..std::mem::replace(&mut end, at)].trim().to_owned());
                if character == '(' {
                    types.retain(|it| !it.is_empty() && it != "void");
                    return Some(types);
                }
            }
            (')' | '>' | ']', _) => depth += 1,
            ('(' | '<' | '[', _) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// PTX tells a float from an integer, except where it declares plain bits. A 64-bit integer may be an address.
fn types_in_ptx(ptx: &str, symbol: &str) -> Option<Vec<Option<String>>> {
    let list = Regex::new(&format!(r"\.entry\s+{}\s*\(([^)]*)\)", regex::escape(symbol))).ok()?.captures(ptx)?;
    let in_cpp = |param: &str| {
        let known =
            [(".f32", "float"), (".f64", "double"), (".u32", "unsigned int"), (".s32", "int"), (".ptr", "void*")];
        known.into_iter().find(|(word, _)| param.contains(word)).map(|(_, name)| name.to_owned())
    };
    Some(list[1].split(',').map(in_cpp).collect())
}

/// `None` for a type of which only the size is known, such as a struct or a vector.
fn data_type(declared: &str) -> Option<DataType> {
    let words =
        Vec::from_iter(declared.split([' ', '*']).filter(|word| !["", "const", "volatile", "restrict"].contains(word)));
    Some(match words.join(" ").as_str() {
        "float" => DataType::F32,
        "double" => DataType::F64,
        "__half" | "_Float16" => DataType::F16,
        "__nv_bfloat16" => DataType::Bf16,
        "bool" | "unsigned char" => DataType::U8,
        "char" | "signed char" => DataType::I8,
        "unsigned short" => DataType::U16,
        "short" => DataType::I16,
        "unsigned int" => DataType::U32,
        "int" => DataType::I32,
        "unsigned long" | "unsigned long long" => DataType::U64,
        "long" | "long long" => DataType::I64,
        _ => return None,
    })
}

/// What the elements are of a pointer to one of CUDA's vectors of floats. One of integers often stands for plain bytes.
fn vector_element(declared: &str) -> Option<DataType> {
    match declared.split([' ', '*']).next()? {
        "float2" | "float3" | "float4" => Some(DataType::F32),
        "double2" | "double3" | "double4" => Some(DataType::F64),
        "__half2" => Some(DataType::F16),
        "__nv_bfloat162" => Some(DataType::Bf16),
        _ => None,
    }
}

impl Signature {
    fn new(kernel: &codeobj::Kernel, types: Option<Vec<Option<String>>>) -> Self {
        let mut types = types.filter(|types| types.len() == kernel.params.len()).into_iter().flatten();
        let params =
            kernel.params.iter().map(|param| Parameter { bytes: param.size, declared: types.next().flatten() });
        Self { symbol: kernel.name.clone(), params: params.collect() }
    }

    /// Of a kernel that we compiled. `typed` is the symbol of the template that was given its type.
    pub fn of_symbol(cubin: &[u8], symbol: &str, typed: &str) -> Result<Self, String> {
        let objects = codeobj::read(cubin, &codeobj::Options::default()).unwrap_or_default().objects;
        let kernel = objects.iter().flat_map(|object| &object.kernels).find(|kernel| kernel.name == symbol);
        let kernel = kernel.ok_or_else(|| format!("{} is not a __global__ function", demangle(symbol)))?;
        let types = demangle(typed).strip_suffix("()").and_then(parameter_types);
        Ok(Self::new(kernel, types.map(|types| types.into_iter().map(Some).collect())))
    }

    /// Of a kernel in the user's PTX or CUBIN, which is named by its symbol or as it is in C++.
    pub fn in_module(bytes: &[u8], code: &KernelCode) -> Result<Self, Refusal> {
        let (file, is_ptx) = (&code.file, code.kind() == SourceKind::Ptx);
        let kind = if is_ptx { codeobj::Kind::Ptx } else { codeobj::Kind::Cubin };
        let contents = codeobj::read(bytes, &codeobj::Options::default()).unwrap_or_default();
        let object = match &contents.objects[..] {
            [object] if object.kind == kind && object.offset == 0 => object,
            _ => {
                return Err(
                    Failure::NotCompiled.because(format!("{file} is not {}", if is_ptx { "PTX" } else { "a CUBIN" }))
                );
            }
        };
        let bare = |name: &str| name.replace(' ', "");
        let is_named = |kernel: &&codeobj::Kernel| {
            let whole = bare(&demangle(&kernel.name));
            kernel.name == code.entry || whole == bare(&code.entry) || whole.starts_with(&(bare(&code.entry) + "("))
        };
        let listed = |kernels: Vec<&codeobj::Kernel>| {
            some_of(&Vec::from_iter(kernels.iter().map(|it| demangle(&it.name).into())), ", ")
        };
        let damage = contents.warnings().next().map(|why| Failure::NotCompiled.because(format!("{file}: {why}")));
        let kernel = match (&Vec::from_iter(object.kernels.iter().filter(is_named))[..], damage) {
            // The driver reads PTX to its end, and says at which line it is wrong. It trusts a CUBIN's offsets.
            ([_], Some(damage)) if !is_ptx => return Err(damage),
            ([kernel], _) => *kernel,
            ([], Some(damage)) => return Err(damage),
            ([], None) => {
                let known = listed(object.kernels.iter().collect());
                return Err(
                    Failure::Refused.because(format!("{file} has no kernel named {}; it has {known}", code.entry))
                );
            }
            (several, _) => {
                return Err(Failure::Refused.because(format!(
                    "{} fits several kernels: {}",
                    code.title(),
                    listed(several.into())
                )));
            }
        };
        let from_name = parameter_types(&demangle(&kernel.name)).map(|types| types.into_iter().map(Some).collect());
        let from_ptx = || types_in_ptx(&String::from_utf8_lossy(bytes), &kernel.name);
        Ok(Self::new(kernel, from_name.or_else(|| is_ptx.then(from_ptx).flatten())))
    }

    /// The error says where they differ.
    pub fn slots(&self, args: &[KernelArg]) -> Result<Vec<Slot>, String> {
        if args.len() != self.params.len() {
            let types = self
                .params
                .iter()
                .map(|param| param.declared.clone().or(param.bytes.map(|bytes| format!("{bytes} bytes"))));
            let types = Vec::from_iter(types.flatten()).join(", ");
            return Err(format!(
                "it takes {} ({types}), and the plan has {}",
                counted(self.params.len(), "parameter"),
                counted(args.len(), "arg")
            ));
        }
        let mut buffers = 0..;
        let slot = |(number, (arg, param)): (usize, (&KernelArg, &Parameter))| {
            let (own, slot) = match &arg.kind {
                ArgKind::Scalar(bits) => (
                    format!("the {} scalar {}", arg.data_type, arg.data_type.show(*bits)),
                    Slot::Scalar(Scalar::of_bits(arg.data_type, *bits)),
                ),
                ArgKind::Buffer(buffer) => (
                    format!("a buffer of {} with use=\"{}\"", arg.data_type, buffer.usage),
                    Slot::Buffer(buffers.next().unwrap_or_default()),
                ),
            };
            let real =
                param.declared.clone().unwrap_or_else(|| format!("of {} bytes", param.bytes.unwrap_or_default()));
            param
                .takes(arg)
                .then_some(slot)
                .ok_or_else(|| format!("its parameter {} is {real}, and \"{}\" is {own}", number + 1, arg.name))
        };
        args.iter().zip(&self.params).enumerate().map(slot).collect()
    }
}

impl Parameter {
    fn takes(&self, arg: &KernelArg) -> bool {
        let (own, declared) = (arg.data_type, self.declared.as_deref());
        let is_pointer = declared.map(|declared| declared.contains('*'));
        let is_alike =
            |real: DataType| real == own || !real.is_float() && !own.is_float() && real.bytes() == own.bytes();
        match &arg.kind {
            ArgKind::Scalar(bits) => {
                let means_the_same =
                    |real: DataType| real == own || is_alike(real) && real.decode(*bits) == own.decode(*bits);
                self.bytes.is_none_or(|bytes| bytes as usize == own.bytes())
                    && is_pointer != Some(true)
                    && declared.and_then(data_type).is_none_or(means_the_same)
            }
            ArgKind::Buffer(buffer) => {
                let is_read_only = declared.is_some_and(|declared| declared.contains(" const*"));
                // A pointer to bytes may stand for anything, and one to 16-bit integers for the bits of a float.
                let is_raw = |real: DataType| real.bytes() == 1 || real == DataType::U16 && own.bytes() == 2;
                let element = declared.and_then(|declared| data_type(declared).or(vector_element(declared)));
                self.bytes.is_none_or(|bytes| bytes == 8)
                    && is_pointer != Some(false)
                    && !(is_read_only && buffer.is_output())
                    && element.is_none_or(|real| is_alike(real) || is_raw(real))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_a_type_do_not_part_parameters() {
        let types = parameter_types("ns::f<int, 3>(Pair<int, float> const*, void (*)(int, int), unsigned int)");
        assert_eq!(types.unwrap(), ["Pair<int, float> const*", "void (*)(int, int)", "unsigned int"]);
        assert_eq!((parameter_types("f()"), parameter_types("plain")), (Some(Vec::new()), None));
    }
}
