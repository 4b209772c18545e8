//! The keys with which an entry defines its work, for each kind of work.

use strum::VariantArray;

use super::command::{CommandNodes, Patterns};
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
    }
}

/// The nodes that define an entry's work. They are read again at each point, since a swept key may stand in them.
pub(super) enum WorkNodes<'a> {
    BuiltIn,
    Command(CommandNodes<'a>),
}

impl<'a> WorkNodes<'a> {
    pub fn of(spec: &ProbeSpec, layers: &[&'a Node], reader: &mut Reader) -> Self {
        for (keys, owner) in
            WorkKind::VARIANTS.iter().filter(|kind| **kind != spec.work).filter_map(|kind| own_keys(*kind))
        {
            let fields = layers.iter().flat_map(|layer| &layer.fields);
            for field in fields.filter(|field| keys.iter().any(|key| key.name == field.name)) {
                let message = format!("\"{}\" is for probe \"{owner}\" alone; {} takes params", field.name, spec.name);
                reader.problems.add(field.at, Code::UnknownKey, message);
            }
        }
        match spec.work {
            // A `probe` node cannot name a service's spec: see `services`.
            WorkKind::BuiltIn | WorkKind::Service => Self::BuiltIn,
            WorkKind::Command => Self::Command(CommandNodes::of(layers, reader)),
        }
    }

    /// The work at the point that the reader is on.
    pub fn read(&self, patterns: &mut Patterns, reader: &mut Reader) -> Option<Work> {
        match self {
            Self::BuiltIn => Some(Work::BuiltIn),
            Self::Command(nodes) => nodes.read(patterns, reader).map(Work::Command),
        }
    }
}
