//! The name of a model on the hub: `hf:OWNER/REPO`, with `@REVISION`, and `/FILE` or `:QUANT`.

use std::path::Path;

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

/// What to write for a path that does not exist, and looks like a name on the hub or in Ollama.
pub fn advice(path: &str) -> Option<String> {
    let first = path.split('/').next().filter(|first| !first.is_empty() && !Path::new(first).exists())?;
    if let Some((_, page)) = path.split_once("huggingface.co/").or(path.split_once("hf.co/")) {
        let page = page.split('?').next()?.replacen("/blob/", "@", 1).replacen("/resolve/", "@", 1);
        return Some(format!("For the model hub, write {PREFIX}{}", page.replacen("/tree/", "@", 1)));
    }
    match (Address::parse(path), path.split_once(':')) {
        (Some(Address { pick: Pick::Only | Pick::Tag(_), .. }), _)
            if !path.ends_with(".gguf") && !path.ends_with(".json") =>
        {
            Some(format!("For the model hub, write {PREFIX}{path}"))
        }
        (None, Some((name, tag))) if first == path => {
            Some(format!("Ollama keeps it as ~/.ollama/models/manifests/registry.ollama.ai/library/{name}/{tag}"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_elsewhere_is_told_its_form_here() {
        for (path, form) in [
            ("Qwen/Qwen3-8B", "write hf:Qwen/Qwen3-8B"),
            ("hf.co/o/r:Q8_0", "write hf:o/r:Q8_0"),
            ("https://huggingface.co/o/r/resolve/main/m.gguf?download=true", "write hf:o/r@main/m.gguf"),
            ("qwen3:8b", "library/qwen3/8b"),
        ] {
            assert!(advice(path).is_some_and(|advice| advice.ends_with(form)), "{path}");
        }
        assert!(["gone", "gone/m.gguf", "/gone/m", "./gone", "a/b/c"].iter().all(|path| advice(path).is_none()));
    }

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
