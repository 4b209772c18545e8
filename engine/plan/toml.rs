//! TOML to the tree, through serde. A derived struct would stop at the first error, so serde builds a spanned tree
//! and the grammar judges it, as it does KDL.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use toml::Spanned;

use super::MAX_DEPTH;
use super::diagnostic::{At, Code, Problems};
use super::pasted::{self, CURLY_ADVICE, CURLY_QUOTES};
use super::tree::{Node, Scalar};

type Table = Vec<(Spanned<String>, Spanned<Item>)>;

enum Item {
    Text(String),
    /// Taken as written, so that a command gets 3.10 and not 3.1.
    Float,
    Array(Vec<Spanned<Item>>),
    Table(Table),
}

struct ItemVisitor;

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemVisitor)
    }
}

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number of at most 64 bits, a list or a table")
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Item, E> {
        Ok(Item::Text(flag.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Item, E> {
        Ok(Item::Text(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Item, E> {
        Ok(Item::Text(number.to_string()))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Item, E> {
        Ok(Item::Float)
    }

    fn visit_str<E>(self, text: &str) -> Result<Item, E> {
        Ok(Item::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Item, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Item::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Item, A::Error> {
        let mut table = Table::new();
        // A date arrives as a map whose one key has no span.
        while let Some(key) = entries.next_key().map_err(|_| de::Error::custom("a date or a time needs quotes"))? {
            table.push((key, entries.next_value()?));
        }
        table.sort_by_key(|(key, _)| key.span().start);
        Ok(Item::Table(table))
    }
}

/// The document's keys as nodes, or `None` if it is not TOML.
pub(super) fn parse(text: &str, file: usize, problems: &mut Problems) -> Option<Vec<Node>> {
    let mut lowering = Lowering { text, file, problems };
    let (table, errors) = toml::de::DeTable::parse_recoverable(text);
    let mut line_end = 0;
    let mut starts: Vec<_> = errors.iter().map(|error| (error.span().map_or(0, |span| span.start), error)).collect();
    starts.sort_by_key(|(start, _)| *start);
    for (start, error) in starts {
        // The first error on a line causes the others.
        if start >= line_end {
            line_end = lowering.syntax_error(text.floor_char_boundary(start), error.message());
        }
    }
    // A key that is given twice leaves the rest of the document whole.
    if errors.iter().any(|error| !error.message().contains("duplicate")) {
        return None;
    }
    match Item::deserialize(toml::de::Deserializer::from(table)) {
        Ok(Item::Table(table)) => lowering.table(table, 0),
        Ok(_) => None,
        Err(error) => {
            problems.add(At { file, offset: error.span().map_or(0, |span| span.start) }, Code::Value, error.message());
            None
        }
    }
}

struct Lowering<'a> {
    text: &'a str,
    file: usize,
    problems: &'a mut Problems,
}

impl Lowering<'_> {
    fn at(&self, offset: usize) -> At {
        At { file: self.file, offset }
    }

    /// Reports one error, and gives the start of the next line.
    fn syntax_error(&mut self, start: usize, message: &str) -> usize {
        let line_start = self.text[..start].rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[line_start..].split('\n').next().unwrap_or("");
        let word_start = self.text[..start].rfind(['=', '[', '\n']).map_or(0, |sign| sign + 1);
        let word = self.text[word_start..].split(['\n', '}', ']', '#']).next().unwrap_or("");
        let word = word.split(", ").next().unwrap_or("").trim();
        let (code, message) = if message.contains("recurs") {
            (Code::Limit, too_deep())
        } else if line.contains(CURLY_QUOTES) {
            (Code::Syntax, CURLY_ADVICE.to_owned())
        } else if message.contains("duplicate") {
            let key = self.text[start..].split(['=', ']', '\n']).next().unwrap_or("").trim();
            (Code::Duplicate, format!("\"{key}\" is given twice: keep one"))
        } else if let Some(cause) = pasted::cause(line) {
            (Code::Syntax, cause.to_owned())
        } else if message.contains("escape") {
            (Code::Syntax, format!("this is not valid TOML ({message}): put text with a \\ in 'single quotes'"))
        } else if word_start > line_start && word.starts_with(|c: char| c.is_ascii_digit()) && !word.contains('"') {
            (
                Code::Syntax,
                format!("{word} is not a TOML number and needs quotes: write \"{}\"", word.replace(',', ".")),
            )
        } else {
            (Code::Syntax, format!("this is not valid TOML: {message}"))
        };
        self.problems.add(self.at(start), code, message);
        line_start + line.len() + 1
    }

    fn table(&mut self, table: Table, depth: usize) -> Option<Vec<Node>> {
        let mut nodes = Vec::new();
        for (key, item) in table {
            let mut node = Node::new(key.get_ref(), self.at(key.span().start), Vec::new());
            if depth == MAX_DEPTH {
                self.problems.add(node.at, Code::Limit, too_deep());
                return None;
            }
            let span = item.span();
            let (items, is_array) = match item.into_inner() {
                Item::Array(items) => (items, true),
                item => (vec![Spanned::new(span, item)], false),
            };
            let nodes_before = nodes.len();
            for item in items {
                let span = item.span();
                match item.into_inner() {
                    Item::Table(table) => {
                        let at = if is_array { self.at(span.start) } else { node.at };
                        nodes.push(Node {
                            fields: self.table(table, depth + 1)?,
                            ..Node::new(&node.name, at, Vec::new())
                        });
                    }
                    item => node.values.push(Scalar { at: self.at(span.start), text: self.text_of(&item, span)? }),
                }
            }
            // An empty list is dropped. As a node without values it would switch a flag on, as a bare name does in KDL.
            let says_nothing =
                node.values.is_empty() && (nodes.len() > nodes_before || super::grammar::may_be_empty(&node.name));
            if !says_nothing {
                nodes.push(node);
            }
        }
        Some(nodes)
    }

    /// A list within a list is one value of a swept list parameter.
    fn text_of(&mut self, item: &Item, span: std::ops::Range<usize>) -> Option<String> {
        match item {
            Item::Text(text) => Some(text.clone()),
            Item::Float => Some(self.text[span].replace('_', "")),
            Item::Array(items) if items.iter().all(|item| matches!(item.get_ref(), Item::Text(_) | Item::Float)) => {
                let texts: Option<Vec<_>> =
                    items.iter().map(|item| self.text_of(item.get_ref(), item.span())).collect();
                Some(texts?.join(","))
            }
            _ => {
                self.problems.add(self.at(span.start), Code::Limit, "lists are nested past the limit of 2 deep");
                None
            }
        }
    }
}

fn too_deep() -> String {
    format!("tables and lists are nested past the limit of {MAX_DEPTH} deep")
}
