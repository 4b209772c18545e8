//! The name of a model on the hub: `hf:OWNER/REPO`, with `@REVISION`, and `/FILE` or `:QUANT`.

use crate::base::llm::Pick;

pub const PREFIX: &str = "hf:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// `OWNER/REPO`.
    pub repository: String,
    pub revision: Option<String>,
    pub pick: Pick,
}

impl Address {
    /// `text` follows [`PREFIX`]. The revision comes after the repository, as the hub's own tools write it, or last.
    pub fn parse(text: &str) -> Option<Self> {
        let (owner, rest) = text.trim_start_matches('/').trim_end_matches('/').split_once('/')?;
        let (name, mut rest) = rest.split_at(rest.find(['/', ':', '@']).unwrap_or(rest.len()));
        let mut revision = None;
        if let Some(after) = rest.strip_prefix('@') {
            // A pull request is `refs/pr/N`.
            let words = if after.starts_with("refs/") { 3 } else { 1 };
            let end = after.match_indices(['/', ':']).nth(words - 1).map_or(after.len(), |(at, _)| at);
            (revision, rest) = (Some(&after[..end]), &after[end..]);
        } else if let Some((before, after)) = rest.rsplit_once('@') {
            (revision, rest) = (Some(after), before);
        }
        let is_word = |word: &str| !matches!(word, "" | "." | "..");
        let is_name =
            |name: &str| is_word(name) && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
        let pick = match rest.split_at_checked(1) {
            None => Pick::Only,
            Some((_, file)) if !file.split('/').all(is_word) => return None,
            Some((":", tag)) if !tag.ends_with(".gguf") => Pick::Tag(tag.into()),
            Some((_, file)) => Pick::File(file.into()),
        };
        let sound = is_name(owner) && is_name(name) && revision.is_none_or(is_word);
        sound.then(|| Self { repository: format!("{owner}/{name}"), revision: revision.map(String::from), pick })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_its_revision_and_its_file() {
        let (file, tag) = (|name: &str| Pick::File(name.into()), |name: &str| Pick::Tag(name.into()));
        for (text, revision, pick) in [
            ("o/r", None, Pick::Only),
            ("//o/r/", None, Pick::Only),
            ("o/r:Q4_K_M", None, tag("Q4_K_M")),
            ("o/r:m.gguf", None, file("m.gguf")),
            ("o/r/Q8_0/m.gguf", None, file("Q8_0/m.gguf")),
            ("o/r@v1", Some("v1"), Pick::Only),
            ("o/r@v1:Q8_0", Some("v1"), tag("Q8_0")),
            ("o/r:Q8_0@v1", Some("v1"), tag("Q8_0")),
            ("o/r@refs/pr/7/m.gguf", Some("refs/pr/7"), file("m.gguf")),
        ] {
            let expected = Address { repository: "o/r".into(), revision: revision.map(String::from), pick };
            assert_eq!(Address::parse(text), Some(expected), "{text}");
        }
        for text in ["", "gpt2", "o/", "o/r:", "o/r@", "o/r/../x", "../r", "o/r?x", "o/r é"] {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }
}
