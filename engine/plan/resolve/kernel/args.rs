//! `arg` and `tolerance`.

use indexmap::IndexMap;

use super::numbers;
use crate::base::model::{ArgKind, BufferArg, DataType, Fill, KernelArg, Tolerance, Usage};
use crate::base::units::arithmetic::Number;
use crate::plan::diagnostic::Code;
use crate::plan::resolve::reader::{self, Reader, choice};
use crate::plan::tree::Node;

const MAX_ARGS: usize = 64;
/// The check counts a buffer's elements, and those around it, in 32 bits.
const MAX_ELEMENTS: u64 = 4_000_000_000;
const FILLS: [&str; 5] = ["uniform", "normal", "zeros", "ones", "constant"];
/// The keys that shape what a buffer holds, each with the fill that it is for.
const FILL_KEYS: [(&str, &str); 6] = [
    ("file", "file"),
    ("value", "constant"),
    ("min", "uniform"),
    ("max", "uniform"),
    ("mean", "normal"),
    ("sd", "normal"),
];

pub fn identifier(text: &str) -> Result<String, String> {
    let is_word = text.len() <= 128 && text.chars().all(|c| c.is_alphanumeric() || c == '_');
    match is_word && text.starts_with(|c: char| !c.is_numeric()) {
        true => Ok(text.to_owned()),
        false => Err(format!("{text:?} is not a name: use letters, digits and _")),
    }
}

pub fn is_input(arg: &KernelArg) -> bool {
    matches!(arg.kind, ArgKind::Buffer(BufferArg { usage: Usage::In | Usage::Both, .. }))
}

/// In the order in which their names first come.
pub fn read(layers: &[&Node], reader: &mut Reader) -> Option<Vec<KernelArg>> {
    let mut named = IndexMap::new();
    for (index, layer) in layers.iter().enumerate() {
        for node in layer.all("arg") {
            let Some(name) = reader.one(node, "name", identifier) else { continue };
            if named.insert(name.clone(), (index, node)).is_some_and(|(earlier, _)| earlier == index) {
                reader.problems.add(node.at, Code::Duplicate, format!("the arg \"{name}\" is given twice: rename one"));
            }
        }
    }
    if let Some((_, (_, node))) = named.get_index(MAX_ARGS) {
        return reader.fail(node.at, Code::Limit, format!("a kernel may have {MAX_ARGS} args at most"));
    }
    let tried = Vec::from_iter(named.into_iter().map(|(name, (_, node))| arg(name, node, reader)));
    let mut args = tried.into_iter().collect::<Option<Vec<_>>>();
    let mut tolerances = Vec::from_iter(layers.iter().flat_map(|layer| layer.all("tolerance")));
    tolerances.sort_by_key(|node| node.get("arg").is_some());
    tolerances.into_iter().for_each(|node| _ = apply_tolerance(node, args.as_deref_mut(), reader));
    args
}

fn arg(name: String, node: &Node, reader: &mut Reader) -> Option<KernelArg> {
    let data_type = reader.one(node, "type", choice)?;
    let for_buffer = node.fields.iter().find(|field| !["name", "type", "value"].contains(&field.name.as_str()));
    let kind = match (node.get("count"), node.get("value"), for_buffer) {
        (Some(count), ..) => ArgKind::Buffer(buffer(node, count, data_type, reader)?),
        (None, Some(value), None) => ArgKind::Scalar(bits(value, data_type, reader)?),
        _ => {
            let message = format!("\"{name}\" needs count= if it is a buffer, or only value= if it is a scalar");
            return reader.fail(node.at, Code::Missing, message);
        }
    };
    Some(KernelArg { name, data_type, kind })
}

fn bits(field: &Node, data_type: DataType, reader: &mut Reader) -> Option<u64> {
    match reader.expand(field.values.first()?)?.trim().parse::<f64>() {
        Ok(infinite) if infinite.is_infinite() && data_type.is_float() => {
            Some(data_type.encode(Number::Float(infinite)))
        }
        _ => numbers::number(field, reader, |number| data_type.checked_encode(number)),
    }
}

fn buffer(node: &Node, count: &Node, data_type: DataType, reader: &mut Reader) -> Option<BufferArg> {
    let shape = numbers::dimensions(count, MAX_ELEMENTS, reader);
    let usage = reader.one(node, "use", |text| if text == "inout" { Ok(Usage::Both) } else { choice(text) });
    let fixed = reader.one(node, "fixed", reader::flag).unwrap_or(false);
    let filled_by = node.get("fill").or(FILL_KEYS.iter().find_map(|(key, _)| node.get(key)));
    let fill = match (usage, filled_by) {
        _ if node.get("use").is_none() => {
            return reader.fail(node.at, Code::Missing, "a buffer needs use=\"in\", \"out\", \"both\" or \"scratch\"");
        }
        (Some(Usage::Out), Some(field)) => {
            let why = "an output is poisoned before each launch; one that must start with a value is use=\"both\"";
            return reader.fail(field.at, Code::Value, why);
        }
        (Some(Usage::Out | Usage::Scratch), None) => None,
        _ => Some(fill(node, data_type, reader)?),
    };
    let shape = shape?;
    if shape.iter().fold(1u64, |count, side| count.saturating_mul(*side)) > MAX_ELEMENTS {
        return reader.fail(count.value_at(), Code::Limit, "a buffer is over the limit of 4,000,000,000 elements");
    }
    Some(BufferArg { shape, usage: usage?, fill, fixed, tolerance: usual_tolerance(data_type) })
}

fn fill(node: &Node, data_type: DataType, reader: &mut Reader) -> Option<Fill> {
    let implied = FILL_KEYS.iter().find(|(key, _)| node.get(key).is_some()).map_or("uniform", |(_, fill)| fill);
    let written = if node.get("fill").is_some() { reader.text(node, "fill")? } else { implied.to_owned() };
    let name = written.trim().to_lowercase();
    if let Some((stray, _)) = FILL_KEYS.iter().find(|(key, fill)| node.get(key).is_some() && *fill != name) {
        return reader.fail(
            node.get(stray)?.at,
            Code::Value,
            format!("{stray} does not go with the fill \"{written}\""),
        );
    }
    let mut bound = |key, usual: f64| match node.get(key) {
        Some(field) => numbers::number(field, reader, |it| data_type.checked_encode(it).map(|_| it.as_f64())),
        None => Some(usual),
    };
    let (min, max) = (bound("min", 0.0), bound("max", if data_type.is_float() { 1.0 } else { 100.0 }));
    let mean = bound("mean", 0.0);
    let sd = node.get("sd").map_or(Some(1.0), |field| numbers::real(field, |sd| sd > 0.0, "above zero", reader));
    let path = |key, reader: &mut Reader| {
        let text = reader.one(node, key, reader::path_text)?;
        Some(Fill::File(reader.path(node.at, &text)))
    };
    match name.as_str() {
        "uniform" if min? >= max? => {
            reader.fail(node.at, Code::Value, format!("min must be less than max, and they are {} and {}", min?, max?))
        }
        "uniform" => Some(Fill::Uniform { min: min?, max: max? }),
        "normal" if !data_type.is_float() => reader.fail(node.at, Code::Value, "normal is for floats: use uniform"),
        "normal" => Some(Fill::Normal { mean: mean?, sd: sd? }),
        "zeros" | "zero" => Some(Fill::Constant(0)),
        "ones" => Some(Fill::Constant(data_type.encode(Number::Int(1)))),
        "constant" if node.get("value").is_some() => bits(node.get("value")?, data_type, reader).map(Fill::Constant),
        "constant" => reader.fail(node.at, Code::Missing, "a constant fill needs value="),
        "file" if node.get("file").is_some() => path("file", reader),
        _ if name.ends_with(".npy") => path("fill", reader),
        _ => {
            let near = crate::plan::suggestion(&written, FILLS);
            reader.fail(node.get("fill")?.value_at(), Code::Value, format!("fill: {near}, or name a .npy file"))
        }
    }
}

/// A few roundings of the type. An f16 also gets its smallest step, since small values have few digits there.
fn usual_tolerance(data_type: DataType) -> Tolerance {
    match data_type {
        DataType::F16 => Tolerance { rel: 2e-3, abs: 6e-8 },
        DataType::Bf16 => Tolerance { rel: 1.6e-2, abs: 0.0 },
        DataType::F32 => Tolerance { rel: 1e-5, abs: 0.0 },
        DataType::F64 => Tolerance { rel: 1e-12, abs: 0.0 },
        _ => Tolerance::default(),
    }
}

/// `args` is `None` where one of them has an error.
fn apply_tolerance(node: &Node, args: Option<&mut [KernelArg]>, reader: &mut Reader) -> Option<()> {
    let mut part = |key, is_valid, wanted| {
        node.get(key).map_or(Some(None), |it| numbers::real(it, is_valid, wanted, reader).map(Some))
    };
    let rel = part("rel", |rel| (0.0..1.0).contains(&rel), "from 0 to under 1, or an output of zeros would pass");
    let abs = part("abs", |abs| abs >= 0.0, "zero or more");
    if node.get("rel").or(node.get("abs")).is_none() {
        return reader.fail(node.at, Code::Missing, "this tolerance has no limit: add rel= or abs=");
    }
    let (name, rel, abs, mut is_used) = (reader.text(node, "arg"), rel?, abs?, false);
    for arg in args? {
        let is_meant = name.as_ref().map_or(arg.data_type.is_float(), |name| *name == arg.name);
        if let ArgKind::Buffer(buffer) = &mut arg.kind
            && is_meant
            && buffer.is_output()
        {
            let usual = usual_tolerance(arg.data_type);
            buffer.tolerance = Tolerance { rel: rel.unwrap_or(usual.rel), abs: abs.unwrap_or(usual.abs) };
            is_used = true;
        }
    }
    match name {
        _ if is_used || [rel, abs].iter().flatten().all(|part| *part == 0.0) => Some(()),
        Some(name) => reader.fail(node.at, Code::Value, format!("\"{name}\" is not an output of this kernel")),
        None => {
            let why = "no output holds floats, and integers are compared exactly; to allow otherwise, name the output, \
                       as in tolerance \"y\" abs=1";
            reader.fail(node.at, Code::Value, why)
        }
    }
}
