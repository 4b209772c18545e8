//! KDL to the tree: v1 through knus, and v2, which knus does not read, through `kdl`.

mod scan;

use knus::ast::{Literal, Radix, SpannedNode, Value};
use knus::span::Span;
use miette::Diagnostic as _;

use super::diagnostic::{At, Code, Problems};
use super::tree::{Node, Scalar};

struct Lowering<'a> {
    text: &'a str,
    file: usize,
    problems: &'a mut Problems,
}

/// The document's nodes, or `None` if it is not KDL.
pub(super) fn parse(text: &str, file: usize, problems: &mut Problems) -> Option<Vec<Node>> {
    let text = &scan::prepare(text, file, problems)?;
    let mut lowering = Lowering { text, file, problems };
    let v1_error = match knus::parse_ast::<Span>("", text) {
        Ok(document) => return Some(document.nodes.iter().map(|node| lowering.v1_node(node)).collect()),
        Err(error) => error,
    };
    let v2_error = match kdl::KdlDocument::parse_v2(text) {
        Ok(document) => return Some(document.nodes().iter().map(|node| lowering.v2_node(node)).collect()),
        Err(error) => error,
    };
    let place = |fault: &dyn miette::Diagnostic| fault.labels().into_iter().flatten().map(|label| label.offset()).max();
    let v1 = v1_error.related().into_iter().flatten().map(|fault| (place(fault).unwrap_or(0), fault.to_string()));
    let v2 = v2_error.diagnostics.iter().map(|fault| (fault.span.offset(), fault.to_string()));
    // The version that read further is the one that the author meant.
    let (offset, message) =
        [v2.min(), v1.min()].into_iter().flatten().max_by_key(|(offset, _)| *offset).unwrap_or_default();
    let advice = advice(text, text.floor_char_boundary(offset));
    problems.add(At { file, offset }, Code::Syntax, format!("this is not valid KDL ({message}): {advice}"));
    None
}

fn advice(text: &str, offset: usize) -> &'static str {
    let line = text[text[..offset].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or("").trim();
    let has_word = |word| line.split([' ', '=', ';']).any(|found| found == word);
    if let Some(cause) = super::pasted::cause(line) {
        cause
    } else if text[offset..].starts_with(',') {
        scan::COMMA_ADVICE
    } else if line.starts_with('#') {
        "a comment starts with //"
    } else if line.starts_with('[') {
        "if this is TOML, end the file's name with .toml"
    } else if line.starts_with('{') {
        "a { stands on the same line as its node"
    } else if line.split_once('=').is_some_and(|(name, _)| !name.trim().contains(' ')) {
        "a setting takes no =, as in: repeats 3"
    } else if has_word("true") || has_word("false") || text.contains("#true") || text.contains("#false") {
        "use one version of KDL throughout; v1 has true and a ; before a } on its line, v2 has #true"
    } else {
        "a node is a name, then \"values\" and key=\"value\" pairs with spaces between, then an optional { block }"
    }
}

impl Lowering<'_> {
    fn at(&self, offset: usize) -> At {
        At { file: self.file, offset }
    }

    fn scalar(&mut self, text: Option<String>, typed: bool, offset: usize) -> Scalar {
        self.refuse_type(typed, offset);
        if text.is_none() {
            self.problems.add(self.at(offset), Code::Value, "null is not a value in a plan: leave the setting out");
        }
        Scalar { text: text.unwrap_or_default(), at: self.at(offset) }
    }

    fn refuse_type(&mut self, typed: bool, offset: usize) {
        if typed {
            let message = "a (type) has no meaning in a plan: a unit goes with its number, as in \"2GiB\"";
            self.problems.add(self.at(offset), Code::Value, message);
        }
    }

    fn v1_node(&mut self, node: &SpannedNode<Span>) -> Node {
        let start = node.node_name.span().0;
        self.refuse_type(node.type_name.is_some(), start);
        let values = node.arguments.iter().map(|value| self.v1_value(value)).collect();
        let mut lowered = Node::new(&**node.node_name, self.at(start), values);
        for (key, value) in &node.properties {
            // For a property given twice, knus keeps the first key and the last value. A gap between their spans shows that.
            let value_start = value.type_name.as_ref().map_or(value.literal.span().0, |name| name.span().0);
            if value_start != key.span().1 + 1 {
                let at = self.at(value_start.saturating_sub(key.len() + 1));
                self.problems.add(at, Code::Duplicate, format!("\"{}\" is given twice: keep one", &***key));
            }
            lowered.fields.push(Node::new(&***key, self.at(key.span().0), vec![self.v1_value(value)]));
        }
        lowered.fields.sort_by_key(|field| field.at);
        lowered.fields.extend(node.children().map(|child| self.v1_node(child)));
        lowered
    }

    fn v1_value(&mut self, value: &Value<Span>) -> Scalar {
        let text = match &*value.literal {
            Literal::Null => None,
            Literal::Bool(flag) => Some(flag.to_string()),
            Literal::String(text) => Some(text.to_string()),
            Literal::Decimal(number) => Some(number.0.to_string()),
            Literal::Int(number) => {
                let radix = match number.0 {
                    Radix::Dec => None,
                    Radix::Bin => Some(2),
                    Radix::Oct => Some(8),
                    Radix::Hex => Some(16),
                };
                let converted = radix.and_then(|radix| i128::from_str_radix(&number.1, radix).ok());
                Some(converted.map_or_else(|| number.1.to_string(), |number| number.to_string()))
            }
        };
        self.scalar(text, value.type_name.is_some(), value.literal.span().0)
    }

    fn v2_node(&mut self, node: &kdl::KdlNode) -> Node {
        let start = node.name().span().offset();
        self.refuse_type(node.ty().is_some(), start);
        let mut lowered = Node::new(node.name().value(), self.at(start), Vec::new());
        for entry in node.entries() {
            let written = entry.format().map_or("", |format| format.value_repr.trim());
            let text = match entry.value() {
                kdl::KdlValue::Null => None,
                kdl::KdlValue::Bool(flag) => Some(flag.to_string()),
                kdl::KdlValue::String(text) => Some(text.clone()),
                kdl::KdlValue::Integer(number) if written.contains(['x', 'o', 'b']) => Some(number.to_string()),
                // As written, so that a command gets 3.10 and not 3.1.
                kdl::KdlValue::Integer(_) | kdl::KdlValue::Float(_) => Some(written.replace('_', "")),
            };
            let span = entry.span().offset()..entry.span().offset() + entry.span().len();
            let within = self.text.get(span.clone()).and_then(|whole| whole.rfind(written)).unwrap_or(0);
            let value = self.scalar(text, entry.ty().is_some(), span.start + within);
            match entry.name() {
                Some(key) => lowered.fields.push(Node::new(key.value(), self.at(key.span().offset()), vec![value])),
                None => lowered.values.push(value),
            }
        }
        lowered.fields.extend(node.iter_children().map(|child| self.v2_node(child)));
        lowered
    }
}
