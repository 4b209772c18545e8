//! Holds a plan's arguments and defines against what a WGSL shader declares.
//!
//! The buffers are bindings 0, 1, … of group 0. A scalar sets the `override` of its name. The other scalars are the
//! members of the uniforms that follow the buffers, and then of the immediates: by name if all names match, or else in order.

use super::{Refusal, Routine, Slot};
use crate::base::model::{DataType, Failure, KernelArg, KernelCode, LaunchShape, SourceFile, UserKernel};
use crate::base::units::arithmetic::{self, Number};
use crate::base::units::{counted, format_bytes};
use crate::measure::backend::{Kernel, ParsedShader, Shader, ShaderVariable, Wgsl};

/// For the kernel, and then for its reference. `texts` are their sources.
pub fn routines(
    planned: &[(&KernelCode, &LaunchShape)],
    texts: &[&SourceFile],
    kernel: &UserKernel,
) -> Result<Vec<Routine>, Refusal> {
    let (mut routines, mut unused) = (Vec::new(), Vec::from_iter(kernel.defines.keys()));
    for (index, ((code, launch), text)) in planned.iter().zip(texts).enumerate() {
        let text = String::from_utf8_lossy(&text.bytes()).into_owned();
        let shader = ParsedShader::new(&text, code.file.as_str(), &code.entry)
            .map_err(|log| Failure::NotCompiled.because(log))?;
        unused.retain(|name| shader.override_named(name).is_none());
        let misfit =
            |code: &KernelCode, why| Failure::Refused.because(format!("the plan does not fit {}: {why}", code.title()));
        if let Some(name) = unused.first().filter(|_| index + 1 == planned.len()) {
            return Err(misfit(&kernel.code, format!("it declares no `override {name}` for that define to set")));
        }
        let unfit = |why| misfit(code, why);
        let (constants, slots) =
            (constants(&shader, kernel).map_err(unfit)?, slots(&shader, kernel, index > 0).map_err(unfit)?);
        let workgroup = shader.workgroup(&constants).map_err(|log| Failure::NotCompiled.because(log))?;
        let identity = format!("{} {} {constants:?}", code.file, code.entry);
        let wgsl = Wgsl { text, entry: code.entry.clone(), is_sized_by_launch: false, constants, trusted: false };
        routines.push(Routine {
            kernel: Kernel::of_shader(code.file.as_str(), Shader::Wgsl(wgsl)),
            grid: launch.grid,
            block: workgroup.size,
            dynamic_shared_bytes: 0,
            static_shared_bytes: Some(workgroup.shared_bytes),
            slots,
            identity,
        });
    }
    Ok(routines)
}

/// The values of the shader's overrides, from the defines and from the scalars of their names.
fn constants(shader: &ParsedShader, kernel: &UserKernel) -> Result<Vec<(String, f64)>, String> {
    let defined = kernel.defines.iter().map(|(name, text)| (name, arithmetic::evaluate(text)));
    let given = kernel.scalars().map(|(arg, bits)| (&arg.name, Ok(arg.data_type.decode(bits))));
    let constant = |(name, value): (&String, Result<Number, String>)| {
        let (key, data_type) = shader.override_named(name)?;
        let value = value.and_then(|value| data_type.map_or(Ok(0), |own| own.checked_encode(value)).map(|_| value));
        Some(value.map(|value| (key, value.as_f64())).map_err(|why| format!("the override {name}: {why}")))
    };
    defined.chain(given).filter_map(constant).collect()
}

fn check_buffer(declared: &ShaderVariable, arg: &KernelArg, bytes: u64, is_output: bool) -> Result<(), String> {
    let (own, name) = (arg.data_type, &declared.name);
    // WGSL has no type for bytes or bf16, so those are packed in words. A struct of several types cannot be told.
    let holds = |real: DataType| {
        real == own
            || !real.is_float() && (own.bytes() < real.bytes() || !own.is_float() && own.bytes() == real.bytes())
    };
    let mut types = Vec::from_iter(declared.members.iter().filter_map(|member| member.data_type));
    types.dedup();
    match types[..] {
        [real] if !holds(real) => Err(format!("{name} holds {real}, and \"{}\" is a buffer of {own}", arg.name)),
        _ if is_output && !declared.is_writable => {
            Err(format!("{name} is read-only, and \"{}\" is an output", arg.name))
        }
        _ if bytes.next_multiple_of(4) < declared.least_bytes.into() => {
            let [least, own] = [declared.least_bytes.into(), bytes].map(format_bytes);
            Err(format!("{name} takes at least {least}, and \"{}\" has {own}", arg.name))
        }
        _ => Ok(()),
    }
}

/// A reference need not use every argument.
fn slots(shader: &ParsedShader, kernel: &UserKernel, is_reference: bool) -> Result<Vec<Slot>, String> {
    let (mut variables, mut slots) = (shader.variables(), Vec::new());
    variables.sort_by_key(|it| (it.binding.is_none(), it.binding, !it.is_used));
    for (binding, ((arg, buffer), bytes)) in (0..).zip(kernel.buffers().zip(kernel.buffer_bytes())) {
        let elsewhere = |it: &&ShaderVariable| it.is_used && it.name == arg.name && it.binding != Some((0, binding));
        if let Some((group, own)) = variables.iter().find(elsewhere).and_then(|it| it.binding) {
            return Err(format!(
                "{} is at @group({group}) @binding({own}), and is buffer {binding} of the plan: put the args in order",
                arg.name
            ));
        }
        match variables.iter().find(|it| it.binding == Some((0, binding))) {
            Some(declared) if declared.is_uniform && declared.name != arg.name && kernel.scalars().next().is_some() => {
                let name = &declared.name;
                return Err(format!("the uniform {name} is at @binding({binding}): bind the buffers first, from 0"));
            }
            Some(declared) => check_buffer(declared, arg, bytes, buffer.is_output())?,
            None if is_reference => {}
            None => return Err(format!("it has no @group(0) @binding({binding}) for the buffer \"{}\"", arg.name)),
        }
        slots.push(Slot::Buffer(binding as usize));
    }
    let buffers = slots.len() as u32;
    variables.retain(|it| it.is_used && it.binding.is_none_or(|(group, binding)| group > 0 || binding >= buffers));
    for (next, variable) in (buffers..).zip(&variables) {
        if let Some((group, binding)) = variable.binding.filter(|own| *own != (0, next) || !variable.is_uniform) {
            let (name, buffers) = (&variable.name, counted(buffers, "buffer"));
            return Err(format!("it uses {name} at @group({group}) @binding({binding}), and the plan has {buffers}"));
        }
    }
    let scalars = Vec::from_iter(kernel.scalars().filter(|(arg, _)| shader.override_named(&arg.name).is_none()));
    if !(is_reference && variables.is_empty()) {
        slots.extend(scalar_slots(&variables, scalars)?);
    }
    Ok(slots)
}

fn scalar_slots(variables: &[ShaderVariable], mut scalars: Vec<(&KernelArg, u64)>) -> Result<Vec<Slot>, String> {
    let is_padding = |name: &str| name.starts_with('_') || name.starts_with("pad");
    let members = variables.iter().zip(0..).flat_map(|(it, at)| it.members.iter().map(move |member| (at, member)));
    let mut members = Vec::from_iter(members);
    members.retain(|(_, member)| !is_padding(&member.name) || scalars.iter().any(|(arg, _)| arg.name == member.name));
    if members.len() != scalars.len() {
        let names = Vec::from_iter(members.iter().map(|(_, member)| member.name.as_str())).join(", ");
        let names = if names.is_empty() { "give it an override of each one's name, or a uniform" } else { &names };
        return Err(format!(
            "it takes {} ({names}), and the plan has {}",
            counted(members.len(), "scalar"),
            scalars.len()
        ));
    }
    let place = |arg: &KernelArg| members.iter().position(|(_, member)| member.name == arg.name);
    if scalars.iter().all(|(arg, _)| place(arg).is_some()) {
        scalars.sort_by_key(|(arg, _)| place(arg));
    } else if scalars.iter().zip(0..).any(|((arg, _), at)| place(arg).is_some_and(|own| own != at)) {
        let names = Vec::from_iter(members.iter().map(|(_, member)| member.name.as_str())).join(", ");
        return Err(format!("its scalars are {names}: give the plan's those names, or that order"));
    }
    let size = |it: &ShaderVariable| it.least_bytes.next_multiple_of(if it.is_uniform { 16 } else { 4 }) as usize;
    let mut blocks = Vec::from_iter(variables.iter().map(|it| vec![0u8; size(it)]));
    for ((at, member), (arg, bits)) in members.into_iter().zip(scalars) {
        let (own, value) = (arg.data_type, arg.data_type.decode(bits));
        let is_same = |real: &DataType| {
            real.bytes() == own.bytes() && (*real == own || !own.is_float() && real.decode(bits) == value)
        };
        let Some(real) = member.data_type.filter(is_same) else {
            let real = member.data_type.map_or("of another type".into(), |real| real.to_string());
            return Err(format!("{} is {real}, and \"{}\" is the {own} scalar {value}", member.name, arg.name));
        };
        let block: &mut Vec<u8> = &mut blocks[at];
        block[member.offset as usize..][..real.bytes()].copy_from_slice(&bits.to_le_bytes()[..real.bytes()]);
    }
    let slots = |(variable, block): (&ShaderVariable, Vec<u8>)| match variable.is_uniform {
        true => vec![Slot::Uniform(block)],
        false => block.as_chunks().0.iter().map(|word| Slot::Scalar(u32::from_le_bytes(*word).into())).collect(),
    };
    Ok(variables.iter().zip(blocks).flat_map(slots).collect())
}
