//! A tree as text, laid out by the grammar, whose help becomes the comments.

use std::collections::HashSet;

use crate::plan::grammar::{self, Key, Shape, Table};
use crate::plan::tree::{Node, Scalar};

#[derive(Default)]
struct Page {
    text: String,
    explained: HashSet<&'static str>,
}

impl Page {
    fn line(&mut self, text: impl AsRef<str>) {
        self.text += text.as_ref();
        self.text.push('\n');
    }

    fn explain(&mut self, start: &str, key: &Key) {
        if self.explained.insert(key.help) {
            self.line(format!("{start} {}.", key.help));
        }
    }
}

/// Each field of `node` that the table names, with its key.
fn keyed<'a>(node: &'a Node, table: &'a Table) -> impl Iterator<Item = (&'a Node, &'static Key)> {
    node.fields.iter().filter_map(|field| Some((field, table.keys().find(|key| key.name == field.name)?)))
}

fn inner(key: &Key) -> Option<&'static Table> {
    if let Shape::Table(table) | Shape::Tables(table) = key.shape { Some(table) } else { None }
}

fn quoted(text: &str, as_toml: bool) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if crate::base::units::printable(&character.to_string()).len() == character.len_utf8()
            && !"\u{2028}\u{2029}\u{feff}\u{200e}\u{200f}".contains(character) =>
        {
            character.to_string()
        }
        _ if as_toml => format!("\\u{:04x}", u32::from(character)),
        _ => format!("\\u{{{:x}}}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn name(text: &str, as_toml: bool) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if plain && !["true", "false", "null", "inf", "nan"].contains(&text) {
        text.to_owned()
    } else {
        quoted(text, as_toml)
    }
}

/// KDL's two versions spell a boolean differently, so there it is quoted.
fn value(value: &Scalar, as_toml: bool) -> String {
    let is_number = value.text.parse::<i32>().is_ok_and(|number| number.to_string() == value.text);
    if is_number || (as_toml && value.text == "true") { value.text.clone() } else { quoted(&value.text, as_toml) }
}

fn kdl_values(node: &Node) -> String {
    node.values.iter().map(|one| format!(" {}", value(one, false))).collect()
}

pub(super) fn kdl(file: &Node) -> String {
    let mut page = Page::default();
    for (node, key) in keyed(file, &grammar::FILE) {
        page.line("");
        kdl_node(node, key, "", &mut page);
    }
    page.text
}

fn kdl_node(node: &Node, key: &Key, indent: &str, page: &mut Page) {
    page.explain(&format!("{indent}//"), key);
    let property = |field: &Node| format!(" {}={}", name(&field.name, false), kdl_values(field).trim_start());
    let mut line = format!("{indent}{}", node.name);
    match inner(key) {
        _ if matches!(key.shape, Shape::Flag) => page.line(line),
        _ if node.fields.is_empty() => page.line(line + &kdl_values(node)),
        None if node.name == "params" => page.line(line + &node.fields.iter().map(property).collect::<String>()),
        None => node
            .fields
            .iter()
            .for_each(|pair| page.line(format!("{line} {}{}", quoted(&pair.name, false), kdl_values(pair)))),
        Some(table) => {
            let has_block = ["defaults", "condition", "service", "probe"].contains(&key.name);
            let in_block = |field: &Node| {
                let is_head = table.positional.contains(&field.name.as_str()) || field.name == "id";
                !is_head && (has_block || ["run", "dir", "env", "flags", "include-dirs"].contains(&field.name.as_str()))
            };
            for field in node.fields.iter().filter(|field| !in_block(field)) {
                line +=
                    &if table.positional.contains(&field.name.as_str()) { kdl_values(field) } else { property(field) };
            }
            if !node.fields.iter().any(in_block) {
                return page.line(line);
            }
            page.line(line + " {");
            for (field, key) in keyed(node, table).filter(|(field, _)| in_block(field)) {
                kdl_node(field, key, &format!("{indent}    "), page);
            }
            page.line(format!("{indent}}}"));
        }
    }
}

pub(super) fn toml(file: &Node) -> String {
    let mut page = Page::default();
    let (tables, plain): (Vec<_>, Vec<_>) = keyed(file, &grammar::FILE).partition(|(_, key)| inner(key).is_some());
    for (node, key) in plain.into_iter().chain(tables) {
        page.line("");
        page.explain("#", key);
        let Some(table) = inner(key) else {
            page.line(format!("{} = {}", node.name, inline(node, false)));
            continue;
        };
        page.line(if matches!(key.shape, Shape::Tables(_)) {
            format!("[[{}]]", node.name)
        } else {
            format!("[{}]", node.name)
        });
        let mut listed = HashSet::new();
        for (field, key) in keyed(node, table).filter(|(_, key)| listed.insert(key.name)) {
            page.explain("#", key);
            if matches!(key.shape, Shape::Tables(_)) {
                let rows: String = node.all(key.name).map(|row| format!("    {},\n", inline(row, false))).collect();
                page.line(format!("{} = [\n{rows}]", key.name));
            } else {
                page.line(format!("{} = {}", key.name, inline(field, matches!(key.shape, Shape::List))));
            }
        }
    }
    page.text
}

fn inline(node: &Node, is_list: bool) -> String {
    let pair = |field: &Node| format!("{} = {}", name(&field.name, true), inline(field, node.name == "sweep"));
    match &node.values[..] {
        [] => format!("{{ {} }}", node.fields.iter().map(pair).collect::<Vec<_>>().join(", ")),
        [one] if !is_list => value(one, true),
        all => format!("[{}]", all.iter().map(|one| value(one, true)).collect::<Vec<_>>().join(", ")),
    }
}
