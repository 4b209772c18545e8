//! The keys of the `command` probe and of the `command` load.

use std::collections::{BTreeMap, HashMap};

use super::reader::{self, Reader, choice};
use crate::base::model::{Better, Command, CommandMetric, Locator, OutputStream, Program};
use crate::base::units;
use crate::plan::diagnostic::Code;
use crate::plan::tree::{Node, snake};

/// Each regex counts as this many bytes of the plan's size limit, since compiling one is slow.
const PATTERN_COST_BYTES: usize = 8 << 10;

/// How many groups each pattern has, or why it does not compile.
#[derive(Default)]
pub(super) struct Patterns(HashMap<String, Result<usize, String>>);

impl Patterns {
    pub fn read(&mut self, node: &Node, key: &str, needs_group: bool, reader: &mut Reader) -> Option<String> {
        let (pattern, at) = (reader.text(node, key)?, node.get(key)?.value_at());
        if !self.0.contains_key(&pattern) {
            reader.vars.spend(PATTERN_COST_BYTES, at, &mut reader.problems)?;
            let compiled = crate::base::model::output_pattern(&pattern).map(|regex| regex.captures_len() - 1);
            self.0.insert(pattern.clone(), compiled);
        }
        match &self.0[&pattern] {
            Err(why) => reader.fail(at, Code::Value, format!("{key}: this is not a regular expression: {why}")),
            Ok(0) if needs_group => {
                reader.fail(at, Code::Value, "pattern: it has no group; put the number in one, as in \"([0-9.]+) ms\"")
            }
            Ok(_) => Some(pattern),
        }
    }
}

/// The program that `node` runs. Its working directory is the `dir` of `placed`, or else the folder of `node`'s file.
fn program(node: &Node, env: &[&Node], placed: &Node, reader: &mut Reader) -> Option<Program> {
    let no_nul =
        |text: &str| if text.contains('\0') { Err("a NUL cannot be passed on".into()) } else { Ok(text.to_owned()) };
    let mut variables = BTreeMap::new();
    for variable in env {
        if variable.name.is_empty() || variable.name.contains(['=', '\0']) {
            reader.problems.add(
                variable.at,
                Code::Value,
                format!("{:?} cannot name an environment variable", variable.name),
            );
        }
        reader.vars.spend(variable.name.len(), variable.at, &mut reader.problems)?;
        let value = variable.values.first().and_then(|value| reader.parse("env", value, no_nul));
        variables.extend(value.map(|value| (variable.name.clone(), value)));
    }
    let dir = reader.one(placed, "dir", reader::path_text).map(|dir| reader.path(placed.at, &dir));
    let Some(field) = node.get("run") else {
        let what = if ["probe", "amend", "load"].contains(&node.name.as_str()) { "command" } else { &node.name };
        let message = format!("a {what} needs a program: add run \"./program\" \"argument\"");
        return reader.fail(node.at, Code::Missing, message);
    };
    let run = reader.list(node, "run", no_nul)?;
    if run[0].trim().is_empty() {
        return reader.fail(field.value_at(), Code::Value, "run: the program's name is empty");
    }
    Some(Program { run, env: variables, dir: dir.unwrap_or_else(|| reader.folder(node.at).to_owned()) })
}

/// The program of a node that has no amendments.
pub(super) fn own_program(node: &Node, reader: &mut Reader) -> Option<Program> {
    program(node, &node.within("env").iter().collect::<Vec<_>>(), node, reader)
}

/// The nodes that make up an entry's command, once its amendments have overridden what they name.
pub(super) struct CommandNodes<'a> {
    run: &'a Node,
    dir: &'a Node,
    env: Vec<&'a Node>,
    /// Each metric's node, and the metric without its locator. That is read at each point, as a swept key may change it.
    metrics: Vec<(&'a Node, CommandMetric)>,
    tool: Option<&'a Node>,
    verify: Vec<&'a Node>,
    memory: Option<&'a Node>,
}

impl<'a> CommandNodes<'a> {
    pub fn of(layers: &[&'a Node], reader: &mut Reader) -> Self {
        let last = |key| layers.iter().rev().copied().find(|layer| layer.get(key).is_some());
        let mut metrics = BTreeMap::new();
        for (index, node) in
            layers.iter().enumerate().flat_map(|(index, layer)| layer.all("metric").map(move |node| (index, node)))
        {
            let Some(metric) = metric(node, reader) else { continue };
            let name = metric.name.clone();
            if metrics.insert(snake(&name), (index, (node, metric))).is_some_and(|(earlier, _)| earlier == index) {
                reader.problems.add(
                    node.at,
                    Code::Duplicate,
                    format!("the metric \"{name}\" is given twice: rename one"),
                );
            }
        }
        Self {
            run: last("run").unwrap_or(layers[0]),
            dir: last("dir").unwrap_or(layers[0]),
            env: layers.iter().flat_map(|layer| layer.within("env")).collect(),
            metrics: metrics.into_values().map(|(_, metric)| metric).collect(),
            tool: last("read"),
            verify: last("verify").map(|layer| layer.all("verify").collect()).unwrap_or_default(),
            memory: last("needs-memory"),
        }
    }

    /// The command at the point that the reader is on. What has an error is left empty, so that its metrics are known.
    pub fn read(&self, patterns: &mut Patterns, reader: &mut Reader) -> Option<Command> {
        let program = program(self.run, &self.env, self.dir, reader);
        let mut metrics = Vec::new();
        for (node, metric) in &self.metrics {
            reader.vars.spend(metric.name.len() + metric.unit.len(), node.at, &mut reader.problems)?;
            let locator = locator(node, patterns, reader).unwrap_or(Locator::Json(String::new()));
            metrics.push(CommandMetric { locator, ..metric.clone() });
        }
        let mut verify = Vec::new();
        for (key, stream) in [("stdout", OutputStream::Stdout), ("stderr", OutputStream::Stderr)] {
            let mut found: Vec<_> =
                self.verify.iter().filter_map(|node| patterns.read(node, key, false, reader)).collect();
            found.sort();
            verify.extend(found.into_iter().map(|pattern| (stream, pattern)));
        }
        if let Some(empty) = self.verify.iter().find(|node| node.fields.is_empty()) {
            reader.problems.add(
                empty.at,
                Code::Missing,
                "verify has no pattern: add stdout=\"REGEX\" or stderr=\"REGEX\"",
            );
        }
        let needs_memory_bytes = self.memory.and_then(|layer| reader.one(layer, "needs-memory", reader::bytes));
        let read = self.tool.and_then(|layer| reader.one(layer, "read", choice));
        Some(Command { program: program.unwrap_or_default(), metrics, read, verify, needs_memory_bytes })
    }
}

fn locator(metric: &Node, patterns: &mut Patterns, reader: &mut Reader) -> Option<Locator> {
    match (metric.get("pattern"), metric.get("json")) {
        (Some(_), None) => patterns.read(metric, "pattern", true, reader).map(Locator::Pattern),
        (None, Some(_)) => reader.one(metric, "json", json_pointer).map(Locator::Json),
        (Some(_), Some(json)) => reader.fail(json.at, Code::Value, "a metric has pattern= or json=, not both"),
        (None, None) => {
            reader.fail(metric.at, Code::Missing, "this metric needs pattern=\"REGEX\" or json=\"/POINTER\"")
        }
    }
}

fn json_pointer(text: &str) -> Result<String, String> {
    if !text.starts_with('/') {
        let parts: Vec<_> = text.split(['$', '.', '[', ']', '/']).filter(|part| !part.is_empty()).collect();
        Err(format!("a JSON Pointer has a / before each key or index, as in \"/{}\"", parts.join("/")))
    } else if text.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
        Err("in a JSON Pointer, write ~0 for a key's ~, and ~1 for its /".into())
    } else {
        Ok(text.to_owned())
    }
}

fn metric(node: &Node, reader: &mut Reader) -> Option<CommandMetric> {
    let unit = reader.text(node, "unit").unwrap_or_default().trim().to_owned();
    let better = reader.one(node, "better", choice);
    let stream = reader.one(node, "stream", choice);
    let usual = if units::convert(1.0, &unit, "s").is_some() { Better::Lower } else { Better::Higher };
    Some(CommandMetric {
        name: reader.one(node, "name", reader::name)?,
        locator: Locator::Json(String::new()),
        pick: reader.one(node, "pick", choice),
        stream: stream.unwrap_or(OutputStream::Stdout),
        unit,
        better: better.unwrap_or(usual),
    })
}
