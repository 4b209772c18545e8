//! The keys that describe a user's kernel: its source, its launch, its reference and the work that it does.

mod args;
mod numbers;
mod sources;

use std::collections::BTreeMap;

pub(super) use self::sources::SourceReader;
use super::command;
use super::points::Space;
use super::reader::{self, Reader, choice};
use crate::base::model::{
    Backend, BuildOptions, DataType, Entry, FLOP_FORMATS, Flops, KernelArg, KernelCode, Kind, LaunchShape, MetricRole,
    Reference, SourceKind, UserKernel, Value, WorkKind, contests,
};
use crate::plan::diagnostic::Code;
use crate::plan::tree::Node;

/// The parameter by which a probe with kernels of its own chooses its work, and its value for the user's kernel.
const WORK: &str = "work";
const KERNEL_WORK: &str = "kernel";

/// An entry's layers. An amendment replaces each key that it has, and each `define`, `arg` and `tolerance` of one name.
pub(super) struct KernelNodes<'a> {
    layers: Vec<&'a Node>,
}

impl<'a> KernelNodes<'a> {
    pub fn of(layers: &[&'a Node]) -> Self {
        Self { layers: layers.into() }
    }

    fn last(&self, key: &str) -> Option<&'a Node> {
        self.layers.iter().rev().find_map(|layer| layer.get(key))
    }

    pub fn is_allowed(&self, reader: &mut Reader) -> bool {
        let conditions = self.layers.iter().flat_map(|layer| layer.all("constraint")).flat_map(|node| &node.values);
        // Every one is read, so that each swept key in them counts as used.
        let held = Vec::from_iter(conditions.map(|value| numbers::holds(value, reader)));
        !held.contains(&Some(false))
    }

    /// The kernel at the point that the reader is on. Every key is read before any error ends it.
    pub fn read(&self, files: &mut SourceReader, reader: &mut Reader) -> Option<UserKernel> {
        let missing = |reader: &mut Reader, example: &str| {
            reader.problems.add(self.layers[0].at, Code::Missing, format!("a kernel needs {example}"));
        };
        let (source, launch) = (self.last("source"), self.last("launch"));
        let code = source.and_then(|node| code(node, "file", None, files, reader));
        let launch = launch.and_then(|node| launch_shape(node, code.as_ref().map(KernelCode::kind), reader));
        if source.is_none() {
            missing(reader, "its code: add source \"kernel.cu\" entry=\"NAME\"");
        } else if self.last("launch").is_none() {
            missing(reader, "a grid: add launch grid=…, and for CUDA block=…");
        }
        let (defines, args) = (self.defines(reader), args::read(&self.layers, reader));
        let reference = self.last("reference").map(|node| reference(node, code.as_ref(), launch, files, reader));
        let bytes = self.last("bytes").and_then(|node| numbers::whole(node, 1, 1 << 60, reader));
        let flops = self.last("flops").and_then(|node| flops(node, args.as_deref().unwrap_or_default(), reader));
        let reference = if let Some(read) = reference { Some(read?) } else { None };
        let kernel = UserKernel { code: code?, launch: launch?, defines, args: args?, reference, bytes, flops };
        self.check(&kernel, reader);
        Some(kernel)
    }

    fn defines(&self, reader: &mut Reader) -> BTreeMap<String, String> {
        let one_line = |text: &str| match text.contains(char::is_control) || text.ends_with('\\') {
            true => Err("a value must be one line, with no \\ at its end".into()),
            false => Ok(text.trim().to_owned()),
        };
        let mut defines = BTreeMap::new();
        for node in self.layers.iter().flat_map(|layer| layer.within("define")) {
            if let Err(why) = args::identifier(&node.name) {
                reader.problems.add(node.at, Code::Value, format!("define: {why}"));
            }
            let value = node.values.first().and_then(|value| reader.parse("define", value, one_line));
            defines.extend(value.map(|value| (node.name.clone(), value)));
        }
        defines
    }

    /// Refuses a key that would do nothing.
    fn check(&self, kernel: &UserKernel, reader: &mut Reader) {
        let is_compiled = |code: &KernelCode| matches!(code.kind(), SourceKind::Ptx | SourceKind::Cubin);
        let has_output = kernel.buffers().any(|(_, buffer)| buffer.is_output());
        for (key, is_useless, why) in [
            ("define", kernel.codes().all(is_compiled), "PTX and a CUBIN are compiled already, and take no define"),
            ("tolerance", kernel.reference.is_none(), "a tolerance needs a reference to hold the outputs against"),
            ("reference", !has_output, "the reference has nothing to check: give an arg use=\"out\" or use=\"both\""),
        ] {
            if let Some(node) = self.last(key).filter(|_| is_useless) {
                reader.problems.add(node.at, Code::Value, why);
            }
        }
    }
}

/// A reference that names no file has that of `own`, the kernel's code, and its options.
fn code(
    node: &Node,
    file_key: &str,
    own: Option<&KernelCode>,
    files: &mut SourceReader,
    reader: &mut Reader,
) -> Option<KernelCode> {
    let entry = reader.one(node, "entry", |text| match text.trim() {
        name if name.is_empty() || name.contains(char::is_control) => Err(format!("{name:?} is not a kernel's name")),
        name => Ok(name.to_owned()),
    });
    let compiler = reader.one(node, "compiler", choice);
    let flags = reader.list(node, "flags", |text| Ok(text.to_owned()));
    let flags = flags.map(|flags| Vec::from_iter(flags.into_iter().filter(|flag| !flag.is_empty())));
    let folders = reader.list(node, "include-dirs", reader::path_text);
    let name = reader.one(node, file_key, |text| match SourceKind::of(reader::path_text(text)?.as_str().into()) {
        Some(_) => Ok(text.to_owned()),
        None => Err(format!("{text} is not a .cu, .ptx, .cubin or .wgsl file")),
    });
    if node.get("entry").is_none() {
        return reader.fail(node.at, Code::Missing, format!("this {} names no kernel: add entry=\"NAME\"", node.name));
    }
    let file = match (node.get(file_key), own) {
        (Some(field), _) => files.add(&name?, folders.as_deref().unwrap_or_default(), field.value_at(), reader)?,
        (None, Some(own)) => own.file.clone(),
        (None, None) if node.name == "reference" => return None,
        (None, None) => return reader.fail(node.at, Code::Missing, "this source names no file"),
    };
    let usual = own.filter(|own| own.file == file).map(|own| own.build.clone()).unwrap_or_default();
    let folders = folders.map(|folders| Vec::from_iter(folders.iter().map(|folder| reader.path(node.at, folder))));
    let build = BuildOptions {
        compiler: compiler.or(usual.compiler),
        flags: flags.unwrap_or(usual.flags),
        include_dirs: folders.unwrap_or(usual.include_dirs),
    };
    let code = KernelCode { file, entry: entry?, build };
    if code.kind() != SourceKind::Cuda && code.build != BuildOptions::default() {
        return reader.fail(node.at, Code::Value, "compiler, flags and include-dirs are for a .cu file alone");
    }
    Some(code)
}

/// `kind` is `None` where the source has an error.
fn launch_shape(node: &Node, kind: Option<SourceKind>, reader: &mut Reader) -> Option<LaunchShape> {
    let [grid, block] = ["grid", "block"].map(|key| numbers::sides(node.get(key)?, reader));
    let shared = node.get("shared").map(|field| numbers::whole(field, 0, 1 << 30, reader));
    match (kind? == SourceKind::Wgsl, node.get("block").or(node.get("shared"))) {
        _ if node.get("grid").is_none() => {
            reader.fail(node.at, Code::Missing, format!("this {} has no grid: add grid=…", node.name))
        }
        (true, Some(field)) => {
            let advice = "a shader sets that itself, from an `override` to which `define` gives a value";
            reader.fail(field.at, Code::Value, format!("{} is for CUDA alone: {advice}", field.name))
        }
        (false, _) if node.get("block").is_none() => {
            reader.fail(node.at, Code::Missing, format!("this {} has no block: add block=256, say", node.name))
        }
        (is_shader, _) => Some(LaunchShape {
            grid: grid?,
            block: if is_shader { None } else { Some(block?) },
            shared_bytes: shared.unwrap_or(Some(0))? as u32,
        }),
    }
}

fn reference(
    node: &Node,
    own: Option<&KernelCode>,
    own_launch: Option<LaunchShape>,
    files: &mut SourceReader,
    reader: &mut Reader,
) -> Option<Reference> {
    let is_for_program = |field: &&Node| ["run", "env", "dir"].contains(&field.name.as_str());
    match (node.fields.iter().find(is_for_program), node.fields.iter().find(|field| !is_for_program(field))) {
        (Some(_), None) => return command::own_program(node, reader).map(Reference::Program),
        (Some(_), Some(stray)) => {
            return reader.fail(stray.at, Code::Value, "a reference is a kernel or a program to run, and not both");
        }
        (None, _) => {}
    }
    let code = code(node, "source", own, files, reader);
    let has_launch = ["grid", "block", "shared"].iter().any(|key| node.get(key).is_some());
    let launch = if has_launch { launch_shape(node, code.as_ref().map(KernelCode::kind), reader) } else { own_launch };
    match (code?, own?) {
        (code, own) if code.kind().backend() != own.kind().backend() => reader.fail(
            node.at,
            Code::Value,
            "the reference runs on the same device, so both must be CUDA, or both WGSL",
        ),
        (code, own) if code == *own => {
            reader.fail(node.at, Code::Value, "this would check the kernel against itself: name another entry")
        }
        (code, _) => Some(Reference::Kernel { code, launch: launch?, shares_launch: !has_launch }),
    }
}

fn flops(node: &Node, args: &[KernelArg], reader: &mut Reader) -> Option<Flops> {
    let count = node.get("count").and_then(|field| numbers::real(field, |count| count > 0.0, "above zero", reader));
    let format = reader.one(node, "format", |text| Kind::Choice(&FLOP_FORMATS).read(&text.into()));
    let first_input = args.iter().find(|arg| args::is_input(arg)).or(args.first());
    let usual = match first_input.map(|arg| arg.data_type) {
        Some(DataType::F16) => "fp16",
        Some(DataType::Bf16) => "bf16",
        Some(DataType::F64) => "fp64",
        Some(DataType::I8 | DataType::U8) => "int8",
        _ => "fp32",
    };
    Some(Flops { count: count?, format: format.map_or(usual.into(), |format| format.to_string()) })
}

/// Settles what follows from an entry's kernel once its points are known, and refuses what cannot be run.
pub(super) fn complete(entry: &mut Entry, space: &Space, layers: &[&Node], reader: &mut Reader) {
    let nodes = KernelNodes::of(layers);
    if let Some(constraint) = nodes.last("constraint").filter(|_| entry.points.is_empty()) {
        reader.problems.add(constraint.at, Code::Value, "the constraints rule out every point, so nothing is measured");
    }
    let mut refuse = |key, why: &str| reader.problems.add(nodes.last(key).unwrap_or(layers[0]).at, Code::Value, why);
    let mut backends = entry.points.iter().filter_map(|point| Some(point.work.kernel()?.code.kind().backend()));
    let first = backends.next();
    if backends.any(|backend| Some(backend) != first) {
        refuse("source", "one entry runs on one backend: give the CUDA and the WGSL source an entry each");
    }
    if let (Backend::Auto, Some(backend)) = (entry.settings.backend, first) {
        entry.settings.backend = backend;
    }
    if entry.spec.sweeps_in_one_step && entry.points.iter().any(|point| point.with != entry.points[0].with) {
        refuse("with", "one step measures all of a kernel's sweep, so its service cannot have a sweep too");
    }
    for point in entry.points.iter_mut().filter(|_| entry.spec.work == WorkKind::BuiltInOrKernel) {
        if point.work.kernel().is_some() && !space.is_given(WORK) {
            point.params.0.insert(WORK.into(), Value::List(vec![KERNEL_WORK.into()]));
        }
        match (point.work.kernel(), point.params.selects(WORK, KERNEL_WORK)) {
            (None, true) if nodes.last("source").is_none() => {
                refuse("params", "work=\"kernel\" needs the keys of a kernel: see `echolock probes kernel`");
            }
            (Some(kernel), true) if kernel.bytes.is_none() && kernel.flops.is_none() => {
                refuse("source", "the rate of a set is counted in bytes or flops: add one of them");
            }
            (Some(_), false) if !space.sweeps.contains_key(WORK) => refuse("source", "add kernel to the list in work"),
            _ => {}
        }
    }
}

/// Refuses a limit on the winner of an entry in which no configurations compete.
pub(super) fn check_limits(entry: &Entry, layers: &[&Node], reader: &mut Reader) {
    let Some(best) = entry.spec.metric_with(MetricRole::Best) else { return };
    if entry.expect.iter().any(|expect| expect.metric == best.name) && contests(&entry.points).is_empty() {
        let why = format!("no two configurations do the same work, so there is no {}: expect duration", best.name);
        reader.problems.add(KernelNodes::of(layers).last("expect").unwrap_or(layers[0]).at, Code::UnknownMetric, why);
    }
}
