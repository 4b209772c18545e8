//! The keys of a user's kernel, with every number worked out.

use camino::Utf8Path;

use super::{path, program, table};
use crate::base::model::{ArgKind, Fill, KernelArg, KernelCode, LaunchShape, Reference, Tolerance, UserKernel};
use crate::plan::tree::Node;

fn one(key: &str, value: impl ToString) -> Node {
    Node::literal(key, [value])
}

fn dimensions<T: ToString>(key: &str, sides: &[T]) -> Node {
    one(key, Vec::from_iter(sides.iter().map(T::to_string)).join(", "))
}

fn code(file_key: &str, KernelCode { file, entry, build }: &KernelCode, folder: &Utf8Path) -> Vec<Node> {
    vec![
        one(file_key, path(file, folder)),
        one("entry", entry),
        Node::literal("compiler", build.compiler),
        Node::literal("flags", &build.flags),
        Node::literal("include-dirs", build.include_dirs.iter().map(|dir| path(dir, folder))),
    ]
}

fn launch(LaunchShape { grid, block, shared_bytes }: &LaunchShape) -> Vec<Node> {
    let shared = Node::literal("shared", (*shared_bytes > 0).then_some(shared_bytes));
    [dimensions("grid", grid)]
        .into_iter()
        .chain(block.map(|block| dimensions("block", &block)))
        .chain([shared])
        .collect()
}

/// All but its name.
pub(in crate::plan) fn arg_keys(KernelArg { name: _, data_type, kind }: &KernelArg, folder: &Utf8Path) -> Vec<Node> {
    let value = |bits: &u64| one("value", data_type.show(*bits));
    let mut keys = vec![one("type", data_type)];
    match kind {
        ArgKind::Scalar(bits) => keys.push(value(bits)),
        ArgKind::Buffer(buffer) => {
            keys.extend([dimensions("count", &buffer.shape), one("use", buffer.usage)]);
            keys.extend(match &buffer.fill {
                None => Vec::new(),
                Some(Fill::Uniform { min, max }) => vec![one("fill", "uniform"), one("min", min), one("max", max)],
                Some(Fill::Normal { mean, sd }) => vec![one("fill", "normal"), one("mean", mean), one("sd", sd)],
                Some(Fill::Constant(bits)) => vec![value(bits)],
                Some(Fill::File(file)) => vec![one("file", path(file, folder))],
            });
            keys.extend(buffer.fixed.then(|| one("fixed", true)));
        }
    }
    keys
}

pub(super) fn nodes(kernel: &UserKernel, folder: &Utf8Path) -> Vec<Node> {
    let mut nodes = vec![
        table("source", code("file", &kernel.code, folder)),
        table("define", kernel.defines.iter().map(|(name, value)| one(name, value))),
        table("launch", launch(&kernel.launch)),
    ];
    let arg = |arg: &KernelArg| table("arg", [one("name", &arg.name)].into_iter().chain(arg_keys(arg, folder)));
    nodes.extend(kernel.args.iter().map(arg));
    nodes.extend(kernel.reference.iter().map(|reference| match reference {
        Reference::Kernel { code: own, shares_launch: true, .. } => table("reference", code("source", own, folder)),
        Reference::Kernel { code: own, launch: shape, .. } => {
            table("reference", [code("source", own, folder), launch(shape)].concat())
        }
        Reference::Program(own) => table("reference", program(own, folder)),
    }));
    for (arg, buffer) in kernel.buffers().filter(|(_, buffer)| buffer.is_output() && kernel.reference.is_some()) {
        let Tolerance { rel, abs } = buffer.tolerance;
        let [rel, abs] = [rel, abs].map(|part| format!("{part:?}"));
        nodes.push(table("tolerance", [one("arg", &arg.name), one("rel", rel), one("abs", abs)]));
    }
    nodes.push(Node::literal("bytes", kernel.bytes));
    nodes.extend(kernel.flops.iter().map(|it| table("flops", [one("count", it.count), one("format", &it.format)])));
    nodes
}
