//! The keys with which an entry defines its work, for each kind of work.

use strum::VariantArray;

use super::command::{CommandNodes, Patterns};
use super::kernel::{KernelNodes, SourceReader};
use super::reader::Reader;
use crate::base::model::{ProbeSpec, Work, WorkKind};
use crate::plan::diagnostic::Code;
use crate::plan::grammar;
use crate::plan::tree::Node;

/// The keys that only one kind of work has, and the probe that takes them.
fn own_keys(kind: WorkKind) -> Option<(&'static [grammar::Key], &'static str)> {
    match kind {
        WorkKind::BuiltIn | WorkKind::Service => None,
        WorkKind::Command => Some((grammar::COMMAND, "command")),
        WorkKind::Kernel | WorkKind::BuiltInOrKernel => Some((grammar::KERNEL, "kernel")),
    }
}

/// The nodes that define an entry's work. They are read again at each point, since a swept key may stand in them.
pub(super) enum WorkNodes<'a> {
    BuiltIn,
    Command(CommandNodes<'a>),
    Kernel(KernelNodes<'a>),
}

impl<'a> WorkNodes<'a> {
    pub fn of(spec: &ProbeSpec, layers: &[&'a Node], reader: &mut Reader) -> Self {
        let own = own_keys(spec.work).map(|(_, owner)| owner);
        let mut others = Vec::from_iter(WorkKind::VARIANTS.iter().filter_map(|kind| own_keys(*kind)));
        others.dedup_by_key(|(_, owner)| *owner);
        for (keys, owner) in others.into_iter().filter(|(_, owner)| Some(*owner) != own) {
            let fields = layers.iter().flat_map(|layer| &layer.fields);
            for field in fields.filter(|field| keys.iter().any(|key| key.name == field.name)) {
                let message = format!("\"{}\" is for probe \"{owner}\" alone; {} takes params", field.name, spec.name);
                reader.problems.add(field.at, Code::UnknownKey, message);
            }
        }
        let is_given = |key: &grammar::Key| layers.iter().any(|layer| layer.get(key.name).is_some());
        match spec.work {
            // A `probe` node cannot name a service's spec: see `services`.
            WorkKind::BuiltIn | WorkKind::Service => Self::BuiltIn,
            WorkKind::Command => Self::Command(CommandNodes::of(layers, reader)),
            WorkKind::BuiltInOrKernel if !grammar::KERNEL.iter().any(is_given) => Self::BuiltIn,
            WorkKind::Kernel | WorkKind::BuiltInOrKernel => Self::Kernel(KernelNodes::of(layers)),
        }
    }

    /// Whether the point that the reader is on meets the entry's constraints.
    pub fn is_allowed(&self, reader: &mut Reader) -> bool {
        if let Self::Kernel(nodes) = self { nodes.is_allowed(reader) } else { true }
    }

    /// The work at the point that the reader is on.
    pub fn read(&self, patterns: &mut Patterns, files: &mut SourceReader, reader: &mut Reader) -> Option<Work> {
        match self {
            Self::BuiltIn => Some(Work::BuiltIn),
            Self::Command(nodes) => nodes.read(patterns, reader).map(Work::Command),
            Self::Kernel(nodes) => nodes.read(files, reader).map(|kernel| Work::Kernel(Box::new(kernel))),
        }
    }
}
