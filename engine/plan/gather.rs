//! Reads a plan's file and all that it includes, each file once.

use std::collections::HashSet;

use camino::{Utf8Path, Utf8PathBuf};

use super::diagnostic::{At, Code, Diagnostics, Problems};
use super::source::{self, Loader, MAX_BYTES, Source};
use super::tree::{Node, Scalar};
use super::vars::Vars;
use super::{MAX_DEPTH, grammar, kdl, shape, toml};

pub(super) struct Gathered {
    pub sources: Vec<Source>,
    /// Each file after those that it includes, so that a later one overrides an earlier. The plan's own is last.
    pub files: Vec<Node>,
    /// False if a file could not be read, so that a name which seems unknown may be in it.
    pub complete: bool,
    pub problems: Problems,
}

struct Gatherer<'a> {
    loader: &'a dyn Loader,
    /// The variables of the files that are being read, which an `include` may use.
    vars: Vars,
    seen: HashSet<Utf8PathBuf>,
    /// The identity and path of each file that is being read, outermost first.
    chain: Vec<(Utf8PathBuf, Utf8PathBuf)>,
    bytes: usize,
    gathered: Gathered,
}

pub(super) fn gather(path: &Utf8Path, set: &[(String, String)], loader: &dyn Loader) -> Result<Gathered, Diagnostics> {
    let unreadable =
        |error| Diagnostics::of_file(path.as_str(), Code::Unreadable, format!("cannot read the plan: {error}"));
    let bytes = source::read(loader, path).map_err(unreadable)?;
    let gathered = Gathered { sources: Vec::new(), files: Vec::new(), complete: true, problems: Problems::default() };
    let mut gatherer =
        Gatherer { loader, vars: Vars::new(set), seen: HashSet::new(), chain: Vec::new(), bytes: 0, gathered };
    gatherer.gathered.complete &= gatherer.file(path, &bytes).is_some();
    Ok(gatherer.gathered)
}

impl Gatherer<'_> {
    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        if source::builtin_name(path).is_some() { path.to_owned() } else { self.loader.identity(path) }
    }

    fn fail<T>(&mut self, at: At, code: Code, message: String) -> Option<T> {
        self.gathered.problems.add(at, code, message);
        None
    }

    fn file(&mut self, path: &Utf8Path, bytes: &[u8]) -> Option<()> {
        let identity = self.identity(path);
        self.seen.insert(identity.clone());
        let file = self.parse(path, bytes)?;

        self.chain.push((identity, path.to_owned()));
        let own: Vec<_> = Vars::of(&file).filter(|(name, _)| !self.vars.declared.contains_key(name)).collect();
        self.vars.declared.extend(own.iter().cloned());
        for name in file.all("include").flat_map(|include| &include.values) {
            if self.bytes <= MAX_BYTES && self.include(path, name).is_none() {
                self.gathered.complete = false;
            }
        }
        for (name, _) in &own {
            self.vars.declared.remove(name);
        }
        self.chain.pop();
        self.gathered.files.push(file);
        Some(())
    }

    fn parse(&mut self, path: &Utf8Path, bytes: &[u8]) -> Option<Node> {
        let start = At { file: self.gathered.sources.len(), offset: 0 };
        let decoded = source::decode(bytes);
        let is_text = decoded.is_ok();
        let text = decoded.unwrap_or_else(|valid| valid);
        let length = text.len();
        self.bytes += if bytes.len() as u64 >= source::MAX_READ_BYTES { bytes.len() } else { length };
        self.gathered.sources.push(Source::new(path.to_owned(), text));
        if self.bytes > MAX_BYTES {
            return self.fail(start, Code::Limit, "the plan with its includes is over the limit of 1 MiB".into());
        }
        if !is_text {
            let message = "from here on the file is not UTF-8 or UTF-16 text: save it as UTF-8";
            return self.fail(At { offset: length, ..start }, Code::Encoding, message.into());
        }
        let (source, problems) = (&self.gathered.sources[start.file], &mut self.gathered.problems);
        let parse = if source.is_toml() { toml::parse } else { kdl::parse };
        let fields = parse(&source.text, start.file, problems)?;
        shape::conform(Node { fields, ..Node::new("", start, Vec::new()) }, &grammar::FILE, problems)
    }

    fn include(&mut self, from: &Utf8Path, name: &Scalar) -> Option<()> {
        let path = source::beside(from, &self.vars.expand(name, &mut self.gathered.problems)?);
        let identity = self.identity(&path);
        if let Some(start) = self.chain.iter().position(|(open, _)| *open == identity) {
            let files: Vec<_> = self.chain[start..].iter().map(|(_, path)| path.as_str()).collect();
            let message = format!("includes form a cycle: {} -> {}; remove one", files.join(" -> "), files[0]);
            self.gathered.problems.add(name.at, Code::Cycle, message);
            return Some(());
        }
        if self.seen.contains(&identity) {
            return Some(());
        }
        if self.chain.len() > MAX_DEPTH {
            return self.fail(name.at, Code::Limit, format!("includes are nested past the limit of {MAX_DEPTH} deep"));
        }
        match source::read(self.loader, &path) {
            Ok(bytes) => self.file(&path, &bytes),
            Err(error) => {
                let message = format!("cannot read {path}: {error}; a path is relative to the file that names it");
                self.fail(name.at, Code::Unreadable, message)
            }
        }
    }
}
