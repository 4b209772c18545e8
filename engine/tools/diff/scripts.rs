//! The changes to the scripts and data that a plan names, and that are not part of the resolved plan.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::lists::grouped;
use crate::base::model::{Plan, Program, SourceFile};
use crate::base::units::decode;
use crate::plan::{self, Change, Effect, Loader};

const SCRIPT_EXTENSIONS: [&str; 8] = ["sh", "bash", "py", "pl", "rb", "js", "jl", "lua"];
/// The first argument of one of these is a script, whatever its name.
const INTERPRETERS: [&str; 9] = ["sh", "bash", "zsh", "python", "python3", "perl", "ruby", "node", "julia"];

#[derive(Clone)]
pub struct Named {
    /// The first entry that names it.
    entry: Option<String>,
    /// It is a program, a script or a kernel's data. Any other argument may be a file that the program writes, or a key.
    is_input: bool,
    /// `Replaces` where a check relies on what it does: in a kernel's reference, a load or a hook.
    effect: Effect,
}

fn has_script_extension(word: &str) -> bool {
    Utf8Path::new(word).extension().is_some_and(|end| SCRIPT_EXTENSIONS.contains(&end))
}

/// Each of a program's words that may be a file, and whether that is surely an input.
fn files_of(program: &Program) -> Vec<(Utf8PathBuf, bool)> {
    let mut files = Vec::from_iter(program.path().map(|path| (path.to_path_buf(), true)));
    let mut previous = "";
    for (at, whole) in program.run.iter().enumerate() {
        // As in `--config=job.fio`, and in `sh -c "./a.sh && bash b"`.
        for word in whole.split([' ', '\n', '=', ';', '"', '\'']).filter(|word| !word.is_empty()) {
            let is_script = has_script_extension(word)
                || Utf8Path::new(previous).file_name().is_some_and(|name| INTERPRETERS.contains(&name));
            files.extend((at > 0).then(|| (program.dir.join(word), is_script)));
            // Python's module.
            files.extend((previous == "-m").then(|| (program.dir.join(word.replace('.', "/") + ".py"), true)));
            previous = word;
        }
        // A name with a space in it.
        files.extend((at > 0).then(|| (program.dir.join(whole), has_script_extension(whole))));
    }
    files
}

/// Each word that may be a file, by its path from the plan's folder. `plan` is in its portable form.
pub fn named_files(plan: &Plan) -> BTreeMap<Utf8PathBuf, Named> {
    let mut named = BTreeMap::new();
    let mut add = |(path, is_input): (Utf8PathBuf, bool), entry: Option<&String>, effect| {
        named.entry(plan::tidy(&path)).or_insert_with(|| Named { entry: entry.cloned(), is_input, effect });
    };
    for (entry, point) in plan.entries.iter().flat_map(|entry| entry.points.iter().map(move |point| (entry, point))) {
        let effect = if point.work.kernel().is_some() { Effect::Replaces } else { Effect::Executes };
        let data =
            point.work.kernel().into_iter().flat_map(|it| it.data_files()).map(|file| (file.to_path_buf(), true));
        data.chain(point.work.program().into_iter().flat_map(files_of)).for_each(|it| add(it, Some(&entry.id), effect));
    }
    let hooks = plan.setup.iter().chain(&plan.teardown).map(|hook| &hook.program).chain(&plan.notify);
    let loads = plan.conditions.values().flat_map(|it| &it.loads).filter_map(|load| load.kind.program());
    hooks.chain(loads).flat_map(files_of).for_each(|file| add(file, None, Effect::Replaces));
    named
}

/// Its lines may be shown only if it is a script.
fn content(loader: &dyn Loader, path: &Utf8Path, is_input: bool) -> Option<SourceFile> {
    let bytes = loader.read(path).ok()?;
    let text = decode(&bytes).ok().filter(|text| !text.contains('\0') && (is_input || text.starts_with("#!")));
    Some(text.map_or_else(|| SourceFile::binary(&bytes), SourceFile::Text))
}

/// One version of a plan, and where its files are read from.
pub struct Side<'a> {
    pub path: &'a Utf8Path,
    pub plan: &'a Plan,
    pub loader: &'a dyn Loader,
}

impl Side<'_> {
    pub fn locate(&self, named: &Utf8Path) -> Utf8PathBuf {
        self.loader.identity(&self.loader.identity(self.path).with_file_name("").join(named))
    }
}

/// The changes within each script that takes the place of just one other in its entry.
fn renamed(sides: [&Side; 2], named: [&BTreeMap<Utf8PathBuf, Named>; 2]) -> Vec<Change> {
    let unmatched = [0, 1].into_iter().flat_map(|at| {
        let own = named[at].iter().filter(move |(path, it)| it.is_input && !named[1 - at].contains_key(*path));
        own.filter_map(move |(path, it)| {
            Some(((&it.entry, it.effect), (at, path, content(sides[at].loader, &sides[at].locate(path), true)?)))
        })
    });
    let change = |((entry, effect), files): ((&Option<String>, _), Vec<_>)| {
        let [(0, before, old), (1, after, new)] = &files[..] else { return None };
        plan::file_change(
            entry.as_deref(),
            &format!("the file {after}, which was {before}"),
            [Some(old), Some(new)],
            effect,
        )
    };
    grouped(unmatched).into_iter().filter_map(change).collect()
}

/// The changes to the files that both versions name. `differ` says whether the files at two paths do, however large.
pub fn changes(sides: [&Side; 2], differ: &dyn Fn([&Utf8Path; 2]) -> bool) -> Vec<Change> {
    let [old, new] = sides.map(|side| named_files(side.plan));
    let change = |(named, about): (&Utf8PathBuf, &Named)| {
        let Named { entry, is_input, effect } = about.clone();
        let paths = sides.map(|side| side.locate(named));
        differ(paths.each_ref().map(Utf8PathBuf::as_path)).then_some(())?;
        let [old, new] = [0, 1].map(|at| content(sides[at].loader, &paths[at], is_input));
        (old.is_some() || is_input).then_some(())?;
        let what = format!("the file {named}");
        plan::file_change(entry.as_deref(), &what, [old.as_ref(), new.as_ref()], effect).or_else(|| {
            // Only its start was read.
            let [old, new] = [("as it was", old?), ("another mode, line ends, or bytes past 2 MiB", new?)]
                .map(|it| Some(it.0.into()));
            Some(Change { kind: plan::ChangeKind::Changed, entry, what, old, new, effect: Some(effect) })
        })
    };
    let in_both = new.iter().filter(|(path, _)| old.contains_key(*path));
    in_both.filter_map(change).chain(renamed(sides, [&old, &new])).collect()
}
