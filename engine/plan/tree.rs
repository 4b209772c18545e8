//! What both syntaxes are read into. A KDL property, a KDL child and a TOML key are all fields, and every value is
//! text, so that nothing after this point can tell how a plan was written.

use super::diagnostic::At;

#[derive(Debug, Clone)]
pub(super) struct Scalar {
    pub text: String,
    pub at: At,
}

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub name: String,
    pub at: At,
    pub values: Vec<Scalar>,
    pub fields: Vec<Node>,
}

impl Node {
    pub fn new(name: impl Into<String>, at: At, values: Vec<Scalar>) -> Self {
        Self { name: name.into(), at, values, fields: Vec::new() }
    }

    /// A field that no file holds, and whose values have no variables in them.
    pub fn literal<T: ToString>(name: &str, values: impl IntoIterator<Item = T>) -> Self {
        let literal = |value: T| Scalar { text: value.to_string().replace("${", "$${"), at: At::NOWHERE };
        Self::new(name, At::NOWHERE, values.into_iter().map(literal).collect())
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl DoubleEndedIterator<Item = &'a Node> {
        self.fields.iter().filter(move |field| field.name == name)
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The fields of the field `name`.
    pub fn within(&self, name: &str) -> &[Node] {
        self.get(name).map_or(&[], |field| &field.fields)
    }

    /// Where its first value stands.
    pub fn value_at(&self) -> At {
        self.values.first().map_or(self.at, |value| value.at)
    }
}

/// The one spelling of a key in which `-` and `_` are the same.
pub(super) fn snake(key: &str) -> String {
    key.replace('-', "_")
}
