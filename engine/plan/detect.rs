//! Tells plans from the other KDL and TOML files of a repository.

use camino::Utf8Path;

use super::diagnostic::Problems;
use super::source::{self, MAX_BYTES, Source};
use super::{grammar, kdl, toml};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Other,
    /// It has entries or includes. It counts as a plan unless another plan includes it.
    Entries,
    /// It has a `plan` node.
    Named,
}

pub fn role(path: &Utf8Path, bytes: &[u8]) -> Role {
    let source = Source::new(path.to_owned(), source::decode(bytes).unwrap_or_else(|valid| valid));
    let parse = if source.is_toml() { toml::parse } else { kdl::parse };
    let nodes = (source.text.len() <= MAX_BYTES).then(|| parse(&source.text, 0, &mut Problems::default())).flatten();
    let keys: Vec<_> = match &nodes {
        Some(nodes) => nodes.iter().map(|node| node.name.as_str()).collect(),
        // A plan that does not parse must not pass for something else.
        None => {
            source.text.lines().filter_map(|line| line.trim_start_matches('[').split([' ', '\t', ']']).next()).collect()
        }
    };
    let all_known = keys.iter().all(|key| grammar::FILE.keys().any(|known| known.name == *key));
    let is_misspelt = |key: &&str| !source.is_toml() && strsim::osa_distance(key, "probe") == 1;
    match keys.contains(&"probe")
        || keys.iter().any(is_misspelt)
        || keys.contains(&"amend")
        || keys.contains(&"plan") && !source.is_toml()
        || (keys.contains(&"include") && (all_known || keys.contains(&"plan")))
    {
        true if keys.contains(&"plan") => Role::Named,
        true => Role::Entries,
        false => Role::Other,
    }
}
