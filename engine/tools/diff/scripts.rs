//! The changes to the scripts and data that a plan names, and that are not part of the resolved plan.

use std::collections::BTreeMap;

use camino::{Utf8Path, Utf8PathBuf};

use crate::base::model::{Plan, Program, SourceFile};
use crate::base::units::decode;
use crate::plan::{self, Change, Loader};

const SCRIPT_EXTENSIONS: [&str; 8] = ["sh", "bash", "py", "pl", "rb", "js", "jl", "lua"];

pub struct Named {
    /// The first entry that names it.
    entry: Option<String>,
    /// It is a program, a script or a kernel's data. Any other argument may be a file that the program writes, or a key.
    is_input: bool,
}

/// Each word that may be a file, by its path from the plan's folder. `plan` is in its portable form.
pub fn named_files(plan: &Plan) -> BTreeMap<Utf8PathBuf, Named> {
    let mut named = BTreeMap::new();
    let mut add = |path: &Utf8Path, entry: Option<&String>, is_input| {
        named.entry(plan::tidy(path)).or_insert_with(|| Named { entry: entry.cloned(), is_input });
    };
    let hooks = plan.setup.iter().chain(&plan.teardown).map(|hook| &hook.program).chain(&plan.notify);
    let loads = plan.conditions.values().flat_map(|it| &it.loads).filter_map(|load| load.kind.program());
    let mut programs: Vec<(&Program, _)> = Vec::new();
    for (entry, point) in plan.entries.iter().flat_map(|entry| entry.points.iter().map(move |point| (entry, point))) {
        programs.extend(point.work.program().map(|program| (program, Some(&entry.id))));
        point
            .work
            .kernel()
            .into_iter()
            .flat_map(|it| it.data_files())
            .for_each(|file| add(file, Some(&entry.id), true));
    }
    for (program, entry) in programs.into_iter().chain(hooks.chain(loads).map(|program| (program, None))) {
        program.path().inspect(|path| add(path, entry, true));
        // As in `--config=job.fio`, and in `sh -c "./a.sh && ./b.sh"`.
        let parts = |word| std::iter::once(word).chain(str::split(word, [' ', '\n', '=', ';', '"', '\'']));
        for word in
            program.run.iter().skip(1).flat_map(|word| parts(word.as_str())).filter(|it| it.contains(['.', '/']))
        {
            let is_script = Utf8Path::new(word).extension().is_some_and(|end| SCRIPT_EXTENSIONS.contains(&end));
            add(&program.dir.join(word), entry, is_script);
        }
    }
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

/// The changes to the files that both versions name. `differ` says whether the files at two paths do, however large.
pub fn changes(sides: [&Side; 2], differ: &dyn Fn([&Utf8Path; 2]) -> bool) -> Vec<Change> {
    let [old, mut new] = sides.map(|side| named_files(side.plan));
    new.retain(|path, _| old.contains_key(path));
    let change = |(named, Named { entry, is_input }): (Utf8PathBuf, Named)| {
        let paths = sides.map(|side| side.locate(&named));
        differ(paths.each_ref().map(Utf8PathBuf::as_path)).then_some(())?;
        let [old, new] = [0, 1].map(|at| content(sides[at].loader, &paths[at], is_input));
        (old.is_some() || is_input).then_some(())?;
        let what = format!("the file {named}");
        plan::file_change(entry.as_deref(), &what, [old.as_ref(), new.as_ref()]).or_else(|| {
            // Only its start was read.
            let [old, new] = [("as it was", old?), ("another mode, line ends, or bytes past 2 MiB", new?)]
                .map(|it| Some(it.0.into()));
            Some(Change {
                kind: plan::ChangeKind::Changed,
                entry,
                what,
                old,
                new,
                effect: Some(plan::Effect::Executes),
            })
        })
    };
    new.into_iter().filter_map(change).collect()
}
