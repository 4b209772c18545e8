//! Checks a file's tree against the grammar.
//!
//! What comes out has only known keys in their one spelling, each with as many values as it takes, and with values
//! given by position turned into named fields. What does not fit is reported and dropped.

use std::collections::{HashMap, HashSet};

use super::diagnostic::{Code, Problems, nearest};
use super::grammar::{self, Shape, Table};
use super::tree::{Node, Scalar, snake};

pub(super) fn conform(mut node: Node, table: &Table, problems: &mut Problems) -> Option<Node> {
    let mut values = std::mem::take(&mut node.values).into_iter();
    let named = |(name, value): (&&str, Scalar)| Node::new(*name, value.at, vec![value]);
    let mut given: Vec<_> = table.positional.iter().zip(values.by_ref()).map(named).collect();
    if let Some(extra) = values.next() {
        let before = given.last().and_then(|field| field.values.first());
        problems.add(extra.at, Code::Value, surplus(&node.name, before, &extra));
    }
    given.append(&mut node.fields);

    // Where the first of each name stands.
    let mut seen = HashMap::new();
    for mut field in given {
        let name = field.name.replace('_', "-");
        let shape = match table.keys().find(|key| key.name == name) {
            Some(key) => &key.shape,
            None if table.open => &Shape::One,
            None => {
                unknown_key(&node, &field, table, problems);
                continue;
            }
        };
        let first = *seen.entry(name.clone()).or_insert(node.fields.len());
        field.name = name;
        match shape {
            Shape::Tables(inner) => node.fields.extend(conform(field, inner, problems)),
            _ if first == node.fields.len() => node.fields.push(field),
            Shape::List if ["include", "constraint"].contains(&&*field.name) => node.fields.push(field),
            Shape::Map { .. } => node.fields[first].fields.append(&mut pairs(field).fields),
            Shape::Table(inner) if inner.positional.is_empty() && field.values.is_empty() => {
                node.fields[first].fields.append(&mut field.fields)
            }
            Shape::List => problems.add(field.at, Code::Duplicate, twice(&field.name) + ", with all of the values"),
            _ => problems.add(field.at, Code::Duplicate, twice(&field.name)),
        }
    }
    let check =
        |field: Node| match table.keys().find(|key| key.name == field.name).map_or(&Shape::One, |key| &key.shape) {
            Shape::Tables(_) => Some(field),
            Shape::Table(inner) => conform(field, inner, problems),
            Shape::Map { lists } => Some(map(pairs(field), *lists, problems)),
            Shape::Flag if field.values.is_empty() && field.fields.is_empty() => {
                Some(Node::new(field.name, field.at, vec![Scalar { text: "true".into(), at: field.at }]))
            }
            shape => leaf(field, matches!(shape, Shape::List), problems),
        };
    node.fields = std::mem::take(&mut node.fields).into_iter().filter_map(check).collect();

    for missing in table.required.iter().filter(|name| !seen.contains_key(**name)) {
        let help = table.keys().find(|key| key.name == *missing).map_or("", |key| key.help);
        problems.add(node.at, Code::Missing, format!("this {} has no {missing}. {help}", node.name));
    }
    table.required.iter().all(|name| node.get(name).is_some()).then_some(node)
}

fn twice(name: &str) -> String {
    format!("\"{name}\" is given twice: keep one")
}

fn surplus(name: &str, before: Option<&Scalar>, extra: &Scalar) -> String {
    match before {
        Some(number) if number.text.parse::<f64>().is_ok() && extra.text.starts_with(char::is_alphabetic) => {
            format!("a quantity needs quotes: write \"{} {}\"", number.text, extra.text)
        }
        Some(_) => format!("\"{}\" is one value too many for {name}: put text with spaces in quotes", extra.text),
        None => format!("{name} takes keys with values, not the bare value \"{}\"", extra.text),
    }
}

fn unknown_key(parent: &Node, field: &Node, table: &Table, problems: &mut Problems) {
    let name = field.name.replace('_', "-");
    let is_setting = |key: &grammar::Key| match key.shape {
        Shape::Table(defaults) if key.name == "defaults" => defaults.keys().any(|key| key.name == name),
        _ => false,
    };
    let is_entry = ["probe", "amend"].contains(&parent.name.as_str());
    if field.name.starts_with('#') {
        problems.add(field.at, Code::UnknownKey, "# does not start a comment in KDL: use //");
    } else if (is_entry || parent.name.is_empty()) && grammar::FILE.keys().any(is_setting) {
        problems.add(field.at, Code::UnknownKey, format!("\"{}\" cannot stand here: put it in defaults", field.name));
    } else if !parent.name.is_empty() && ["include", "board"].contains(&name.as_str()) {
        let advice = "it belongs at the top level, which in TOML is above the first [table]";
        problems.add(field.at, Code::UnknownKey, format!("\"{name}\" cannot stand in {}: {advice}", parent.name));
    } else if is_entry && nearest(&name, table.keys().map(|key| key.name)).is_none() {
        let advice = "a probe's own parameters go in params; its other keys are";
        let known = table.keys().map(|key| key.name).collect::<Vec<_>>().join(", ");
        problems.add(
            field.at,
            Code::UnknownKey,
            format!("unknown {} key \"{}\": {advice} {known}", parent.name, field.name),
        );
    } else {
        let what = if parent.name.is_empty() { "key".to_owned() } else { format!("{} key", parent.name) };
        problems.unknown(field.at, Code::UnknownKey, &what, &field.name, table.keys().map(|key| key.name));
    }
}

/// Turns `sweep "size" 1 2` into `sweep { size 1 2 }`.
fn pairs(mut node: Node) -> Node {
    let mut values = std::mem::take(&mut node.values).into_iter();
    if let Some(key) = values.next() {
        node.fields.insert(0, Node::new(key.text, key.at, values.collect()));
    }
    node
}

fn map(mut node: Node, lists: bool, problems: &mut Problems) -> Node {
    let mut seen = HashSet::new();
    for field in std::mem::take(&mut node.fields) {
        // Names of environment variables and macros are kept exactly as written.
        if seen.insert(if ["env", "define"].contains(&&*node.name) { field.name.clone() } else { snake(&field.name) }) {
            node.fields.extend(leaf(field, lists, problems));
        } else {
            problems.add(field.at, Code::Duplicate, twice(&field.name));
        }
    }
    node
}

fn leaf(mut node: Node, list: bool, problems: &mut Problems) -> Option<Node> {
    if let Some(inner) = std::mem::take(&mut node.fields).first() {
        let message =
            format!("{} takes only values, not the key \"{}\": put text with a = in quotes", node.name, inner.name);
        problems.add(inner.at, Code::UnknownKey, message);
        return None;
    }
    match &node.values[..] {
        [] => problems.add(
            node.at,
            Code::Missing,
            format!("\"{}\" has no value: give it one, or leave it out", node.name),
        ),
        [first, extra, ..] if !list => problems.add(extra.at, Code::Value, surplus(&node.name, Some(first), extra)),
        _ => return Some(node),
    }
    None
}
