//! A repository's files as they were at one revision. Git is only read from: nothing is checked out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::process::{Command, Stdio};

use camino::{Utf8Component, Utf8Path, Utf8PathBuf};

use super::Error;
use crate::plan::{self, Disk, Loader};

const LINK_MODE: &str = "120000";
const SUBMODULE_MODE: &str = "160000";
/// The most symbolic links that are followed in one path, as on Linux.
const MAX_LINKS: usize = 40;

pub struct Revision {
    pub root: Utf8PathBuf,
    tree: String,
    /// The mode and object of each file, by its absolute path.
    files: BTreeMap<Utf8PathBuf, (String, String)>,
}

fn git(folder: &Utf8Path, args: &[&str]) -> Result<String, Error> {
    let ran =
        Command::new("git").current_dir(folder).arg("--no-optional-locks").args(args).stdin(Stdio::null()).output();
    let ran = ran.map_err(Error::NoGit)?;
    if !ran.status.success() {
        return Err(Error::BadInput(format!("git: {}", String::from_utf8_lossy(&ran.stderr).trim())));
    }
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}

impl Revision {
    /// The two sides of `A..B` or `A...B`, as `git diff` takes them; or of `A`, with `None` for the working tree.
    pub fn open_range(folder: &Utf8Path, range: &str) -> Result<(Self, Option<Self>), Error> {
        let Some((from, to)) = range.split_once("..") else { return Ok((Self::open(folder, range)?, None)) };
        let after_dots = to.strip_prefix('.');
        let [from, to] = [from, after_dots.unwrap_or(to)].map(|name| if name.is_empty() { "HEAD" } else { name });
        let (mut old, new) = (Self::open(folder, from)?, Self::open(folder, to)?);
        if after_dots.is_some() {
            let base = git(folder, &["merge-base", "--end-of-options", from, to]).map_err(|_| {
                Error::BadInput(format!(
                    "{from} and {to} have no commit in common: in a shallow clone, fetch more history"
                ))
            })?;
            old = Self::open(folder, base.trim())?;
        }
        Ok((old, Some(new)))
    }

    /// The revision `name` of the repository that holds `folder`.
    fn open(folder: &Utf8Path, name: &str) -> Result<Self, Error> {
        let root = Disk.identity(git(folder, &["rev-parse", "--show-toplevel"])?.trim_end_matches('\n').into());
        let tree =
            git(&root, &["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{tree}}")]).map_err(|_| {
                Error::BadInput(format!(
                    "{name:?} is not a revision in {root}: check its spelling, and in a shallow clone fetch it"
                ))
            })?;
        let listing = git(&root, &["ls-tree", "-r", "-z", tree.trim()])?;
        let file = |line: &str| {
            let (about, path) = line.split_once('\t')?;
            let mut words = about.split(' ');
            Some((root.join(path), (words.next()?.to_owned(), words.nth(1)?.to_owned())))
        };
        Ok(Self { files: listing.split('\0').filter_map(file).collect(), root, tree: tree.trim().to_owned() })
    }

    pub fn files(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.files.keys()
    }

    fn paths(&self, args: &[&str]) -> Result<BTreeSet<Utf8PathBuf>, Error> {
        Ok(git(&self.root, args)?.split_terminator('\0').map(|path| self.root.join(path)).collect())
    }

    /// The files that differ in `new`, or else in the working tree, where a new one counts unless it is ignored.
    pub fn changed_files(&self, new: Option<&Self>) -> Result<BTreeSet<Utf8PathBuf>, Error> {
        let trees = [Some(self), new].into_iter().flatten().map(|revision| revision.tree.as_str());
        let diff =
            ["diff", "--name-only", "-z", "--no-renames", "--no-relative"].into_iter().chain(trees).chain(["--"]);
        let mut changed = self.paths(&Vec::from_iter(diff))?;
        if new.is_none() {
            changed.append(&mut self.paths(&["ls-files", "-z", "--others", "--exclude-standard"])?);
        }
        Ok(changed)
    }

    fn blob(&self, object: &str) -> io::Result<Vec<u8>> {
        let mut command = Command::new("git");
        command.current_dir(&self.root).args(["cat-file", "blob", object]);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut bytes = Vec::new();
        let read = child.stdout.take().map(|pipe| pipe.take(plan::MAX_READ_BYTES).read_to_end(&mut bytes));
        let whole = child.wait()?.success() || bytes.len() as u64 == plan::MAX_READ_BYTES;
        read.transpose()?
            .filter(|_| whole)
            .map(|_| bytes)
            .ok_or_else(|| io::Error::other(format!("git cannot read the object {object}")))
    }

    /// Follows symbolic links as they were at the revision, which may differ from the working tree's.
    fn resolve(&self, path: &Utf8Path, links: &mut usize) -> Utf8PathBuf {
        let mut resolved = Utf8PathBuf::new();
        for part in path.components() {
            if part == Utf8Component::ParentDir {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            match self.files.get(&resolved) {
                Some((mode, object)) if mode == LINK_MODE && *links < MAX_LINKS => {
                    *links += 1;
                    let target = String::from_utf8_lossy(&self.blob(object).unwrap_or_default()).into_owned();
                    resolved = self.resolve(&resolved.with_file_name(target), links);
                }
                _ if !resolved.starts_with(&self.root) => resolved = Disk.identity(&resolved),
                _ => {}
            }
        }
        resolved
    }
}

impl Loader for Revision {
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>> {
        let path = self.identity(path);
        let in_submodule =
            path.ancestors().any(|above| self.files.get(above).is_some_and(|(mode, _)| mode == SUBMODULE_MODE));
        match self.files.get(&path) {
            // The repository has no history for these, so they are read as they are now.
            _ if in_submodule || !path.starts_with(&self.root) => Disk.read(&path),
            Some((_, object)) => self.blob(object),
            None => Err(io::Error::new(io::ErrorKind::NotFound, "it is not in that revision")),
        }
    }

    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        self.resolve(&Disk.identity(".".into()).join(path), &mut 0)
    }
}
