//! The files that a template names in `include`, `extends`, `import` and `from`, where the name is a literal.

use std::sync::LazyLock;

use regex::Regex;

pub(super) struct Reference {
    pub name: String,
    /// Where its tag starts.
    pub offset: usize,
    /// One of a list, or marked `ignore missing`.
    pub may_be_missing: bool,
}

const STRING: &str = r#"(?:"[^"\\]*"|'[^'\\]*')"#;

/// Comments, raw blocks and expressions match too, so that what looks like a tag within them is passed over.
static PATTERNS: LazyLock<Option<(Regex, Regex)>> = LazyLock::new(|| {
    let passed = r"\{#.*?#\}|\{\{.*?\}\}|\{%[-+]?\s*raw\s*[-+]?%\}.*?\{%[-+]?\s*endraw\s*[-+]?%\}";
    let names = format!(r"{STRING}|\[(?:\s*{STRING}\s*,?)+\s*\]");
    let rest = r"\s*((?:ignore|with|without|as|import)\b.*?)?[-+]?%\}";
    let tag = format!(r"(?s){passed}|\{{%[-+]?\s*(?:include|extends|import|from)\s*({names}){rest}|\{{%.*?%\}}");
    Regex::new(&tag).ok().zip(Regex::new(STRING).ok())
});

/// `text` is a template that parses.
pub(super) fn find(text: &str) -> Vec<Reference> {
    let Some((tag, string)) = &*PATTERNS else { return Vec::new() };
    let mut found = Vec::new();
    for groups in tag.captures_iter(text) {
        let [names, rest] = [1, 2].map(|index| groups.get(index).map_or("", |group| group.as_str()));
        found.extend(string.find_iter(names).map(|quoted| Reference {
            name: names[quoted.start() + 1..quoted.end() - 1].to_owned(),
            offset: groups.get_match().start(),
            may_be_missing: names.starts_with('[') || rest.contains("missing") && rest.contains("ignore"),
        }));
    }
    found
}
