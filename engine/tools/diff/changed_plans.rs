//! `diff --git`: finds the plans that read a changed file, at the revision or now, and compares each.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use camino::{Utf8Path, Utf8PathBuf};

use super::git::Revision;
use super::scripts::{self, Side};
use super::{Error, PlanChanges, changes, load};
use crate::plan::{self, Change, ChangeKind, Diagnostic, Diagnostics, Disk, Loader, Role};
use crate::run::plan_file::Checked;

/// Notes each file that a plan reads, with its text.
struct RecordingLoader<'a> {
    loader: &'a dyn Loader,
    read: RefCell<BTreeMap<Utf8PathBuf, Option<Vec<u8>>>>,
}

impl Loader for RecordingLoader<'_> {
    fn read(&self, path: &Utf8Path) -> io::Result<Vec<u8>> {
        let bytes = self.loader.read(path);
        self.read.borrow_mut().insert(self.loader.identity(path), bytes.as_ref().ok().cloned());
        bytes
    }

    fn identity(&self, path: &Utf8Path) -> Utf8PathBuf {
        self.loader.identity(path)
    }
}

/// One version of one plan.
struct Version {
    path: Utf8PathBuf,
    identity: Utf8PathBuf,
    plan: Result<Checked, Diagnostics>,
    read: BTreeMap<Utf8PathBuf, Option<Vec<u8>>>,
}

/// A file, at the revision and now.
pub(super) struct Candidate {
    role: Role,
    versions: [Option<Version>; 2],
}

/// The changes to each plan since `revision`, and the faults of those that are now invalid. If `paths` are given, only
/// plans that read a file under one of them count.
pub fn since_revision(revision: &str, paths: &[Utf8PathBuf]) -> Result<(Vec<PlanChanges>, Vec<Diagnostic>), Error> {
    let here = Disk.identity(".".into());
    let paths: Vec<_> = paths.iter().map(|path| Disk.identity(&plan::tidy(&here.join(path)))).collect();
    let folder = paths.first().and_then(|path| path.ancestors().find(|above| above.is_dir())).unwrap_or(&here);
    let (revision, later) = Revision::open_range(folder, revision)?;
    let (loaders, changed): ([&dyn Loader; 2], _) =
        ([&revision, later.as_ref().map_or(&Disk, |it| it as &dyn Loader)], revision.changed_files(later.as_ref())?);
    let known = || revision.files().chain(&changed);
    if let Some(path) = paths.iter().find(|path| !path.exists() && !known().any(|file| file.starts_with(path))) {
        return Err(Error::BadInput(format!("{path} is neither in the working tree nor in that revision")));
    }

    let files = known().filter(|file| has_plan_extension(file)).chain(paths.iter().filter(|path| path.is_file()));
    let files: BTreeSet<_> = files.map(|file| (file.clone(), plan::relative(&here, file))).collect();
    let mut candidates = candidates(files, loaders.map(Some));
    pair_renamed(&mut candidates);

    let (mut compared, mut faults) = (Vec::new(), BTreeSet::new());
    for (file, Candidate { versions, .. }) in candidates {
        let sides = [0, 1].map(|at| {
            let version = versions[at].as_ref()?;
            Some(Side { path: &version.path, plan: &version.plan.as_ref().ok()?.plan, loader: loaders[at] })
        });
        let named = sides
            .iter()
            .flatten()
            .flat_map(|side| scripts::named_files(side.plan).into_keys().map(|it| side.locate(&it)));
        let mut read = versions.iter().flatten().flat_map(|version| version.read.keys().cloned()).chain(named);
        if !paths.is_empty() && !read.any(|file| paths.iter().any(|path| file.starts_with(path))) {
            continue;
        }
        let of_scripts = match &sides {
            [Some(old), Some(new)] => {
                scripts::changes([old, new], &|paths| paths.iter().any(|it| changed.contains(*it)))
            }
            _ => Vec::new(),
        };
        let [before, after] = versions.each_ref().map(|version| version.as_ref().map(|version| &version.read));
        if before != after || !of_scripts.is_empty() {
            let plan = file.strip_prefix(&revision.root).unwrap_or(&file).to_string();
            let warnings = versions[1].iter().flat_map(|it| &it.plan).flat_map(|it| it.warnings.clone()).collect();
            compared.push(PlanChanges { plan, changes: compare_versions(versions, of_scripts, &mut faults), warnings });
        }
    }
    Ok((compared, faults.into_iter().collect()))
}

pub(super) fn has_plan_extension(file: &Utf8Path) -> bool {
    file.extension().is_some_and(|end| ["kdl", "toml"].contains(&&*end.to_lowercase()))
}

/// The plans among `files`, each of which is a name and the path to read it by. A side with no loader has no files.
pub(super) fn candidates(
    files: impl IntoIterator<Item = (Utf8PathBuf, Utf8PathBuf)>,
    loaders: [Option<&dyn Loader>; 2],
) -> Candidates {
    let mut all = files.into_iter().filter_map(|(file, path)| Some((file, candidate(&path, loaders)?))).collect();
    drop_included_files(&mut all);
    all
}

fn candidate(path: &Utf8Path, loaders: [Option<&dyn Loader>; 2]) -> Option<Candidate> {
    let roles = loaders.map(|loader| loader?.read(path).ok().map(|bytes| plan::role(path, &bytes)));
    let role = roles.into_iter().flatten().max().filter(|role| *role != Role::Other)?;
    let version = |loader| {
        let recorder = RecordingLoader { loader, read: RefCell::default() };
        let plan = load(path, &recorder);
        Version { path: path.to_owned(), identity: recorder.identity(path), plan, read: recorder.read.into_inner() }
    };
    Some(Candidate { role, versions: [0, 1].map(|side| roles[side].and(loaders[side]).map(version)) })
}

/// Drops each file that others include and that has no `plan` node. Its changes show in the plans that include it.
fn drop_included_files(candidates: &mut BTreeMap<Utf8PathBuf, Candidate>) {
    let included = [0, 1].map(|side| {
        let versions = || candidates.values().filter_map(|candidate| candidate.versions[side].as_ref());
        let edges: BTreeSet<_> =
            versions().flat_map(|version| version.read.keys().map(|file| (&version.identity, file))).collect();
        // Files that include each other are kept, so that their cycle is reported.
        edges
            .iter()
            .filter(|(from, to)| !edges.contains(&(*to, *from)))
            .map(|(_, to)| (*to).clone())
            .collect::<BTreeSet<_>>()
    });
    candidates.retain(|_, candidate| {
        let stands_alone = |(version, included): (&Option<Version>, &BTreeSet<_>)| {
            version.as_ref().is_some_and(|version| !included.contains(&version.identity))
        };
        candidate.role == Role::Named || candidate.versions.iter().zip(&included).any(stands_alone)
    });
}

type Candidates = BTreeMap<Utf8PathBuf, Candidate>;

/// Treats a removed file and a new one as two versions of one plan if only their extensions differ, or else if the new
/// file is the only one whose plan has the same name.
fn pair_renamed(candidates: &mut Candidates) {
    pair_by(candidates, |candidates, gone| {
        let is_new = |file: &Utf8PathBuf| candidates.get(file).is_some_and(|other| other.versions[0].is_none());
        ["kdl", "toml"].map(|end| gone.with_extension(end)).into_iter().find(is_new)
    });
    pair_by(candidates, |candidates, gone| {
        let name = plan_name(candidates.get(gone)?.versions[0].as_ref()?)?;
        let mut successors = candidates.iter().filter(|(_, other)| match &other.versions {
            [None, Some(new)] => plan_name(new) == Some(name),
            _ => false,
        });
        successors.next().filter(|_| successors.next().is_none()).map(|(file, _)| file.clone())
    });
}

fn plan_name(version: &Version) -> Option<&str> {
    let name = version.plan.as_ref().ok()?.plan.name.as_str();
    if name.is_empty() { plan::stem(&version.path) } else { Some(name) }
}

fn pair_by(candidates: &mut Candidates, successor_of: fn(&Candidates, &Utf8Path) -> Option<Utf8PathBuf>) {
    let gone: Vec<_> = candidates
        .iter()
        .filter(|(_, candidate)| candidate.versions[1].is_none())
        .map(|(file, _)| file.clone())
        .collect();
    for file in gone {
        let Some(successor) = successor_of(candidates, &file) else { continue };
        if let Some((Candidate { versions: [old, _], .. }, successor)) =
            candidates.remove(&file).zip(candidates.get_mut(&successor))
        {
            successor.versions[0] = old;
        }
    }
}

fn compare_versions(
    versions: [Option<Version>; 2],
    of_scripts: Vec<Change>,
    faults: &mut BTreeSet<Diagnostic>,
) -> Vec<Change> {
    let state = |version: &Option<Version>| {
        let first_fault = version.as_ref()?.plan.as_ref().err().and_then(|found| found.0.first());
        Some(first_fault.map_or("valid".to_owned(), |fault| format!("invalid: {}", fault.message)))
    };
    let kind = if versions[0].is_none() {
        ChangeKind::Added
    } else if versions[1].is_none() {
        ChangeKind::Removed
    } else {
        ChangeKind::Changed
    };
    let validity = Change {
        kind,
        entry: None,
        what: "plan".into(),
        old: state(&versions[0]),
        new: state(&versions[1]),
        effect: None,
    };
    let [old, new] =
        versions.map(|version| version.map(|version| version.plan.map(|it| (version.path, it.plan))).transpose());
    let was_invalid = old.is_err();
    let new = match new {
        Ok(new) => new,
        Err(found) => {
            faults.extend(found.0);
            return vec![validity];
        }
    };
    let [(old_path, old), (new_path, new)] = [old.ok().flatten(), new].map(Option::unzip);
    let mut found = changes([old_path.as_deref().zip(old), new_path.as_deref().zip(new)], of_scripts);
    if was_invalid {
        // There is nothing to compare with, so all of the plan is shown as new.
        found.splice(..found.len().min(1), [validity]);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_plan_shows_its_loosened_limit() {
        let folder = tempfile::tempdir().unwrap();
        let mut candidates = Candidates::new();
        for (file, name, min, absent) in [("old.kdl", "p", 80, 1), ("new.kdl", "p", 70, 0), ("a.kdl", "q", 80, 0)] {
            let path = Utf8Path::from_path(folder.path()).unwrap().join(file);
            let text = format!("plan \"{name}\"\nprobe \"memory\" {{ expect \"read\" min=\"{min}%\"; }}");
            std::fs::write(&path, text).unwrap();
            let mut found = candidate(&path, [Some(&Disk), Some(&Disk)]).unwrap();
            found.versions[absent] = None;
            candidates.insert(file.into(), found);
        }
        pair_renamed(&mut candidates);
        let changes = compare_versions(
            candidates.remove(Utf8Path::new("new.kdl")).unwrap().versions,
            Vec::new(),
            &mut BTreeSet::new(),
        );
        assert_eq!(changes.iter().map(|change| &change.what).collect::<Vec<_>>(), ["expect read min loosened"]);
        assert_eq!(candidates.len(), 1);
    }
}
