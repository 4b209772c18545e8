//! Adapts the paths of a plan that was resolved on the controller to this host, and checks that its programs exist.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{Access, access};

use crate::base::model::{Kind, Plan, Program, Value};
use crate::probes;

pub fn home() -> Option<Utf8PathBuf> {
    std::env::home_dir()?.try_into().ok()
}

/// The error names every program that is missing.
pub fn localise(plan: &mut Plan, controller_home: Option<&Utf8Path>, home: &Utf8Path) -> Result<(), String> {
    // Boards come with a user of their own, so the home folder is the one part of a path that often differs.
    let moved = |path: &Utf8Path| {
        let below = controller_home.and_then(|old_home| path.strip_prefix(old_home).ok()).filter(|_| !path.exists());
        below.map_or(path.to_owned(), |below| home.join(below))
    };
    let mut missing = BTreeSet::new();
    let mut localise_program = |program: &mut Program| {
        program.dir = moved(&program.dir);
        missing.extend(find(program).err());
        if !program.dir.is_dir() {
            program.dir = if home.is_dir() { home.into() } else { "/".into() };
        }
    };
    probes::registry().restore(plan);
    for entry in &mut plan.entries {
        entry.settings.scratch_dir = entry.settings.scratch_dir.as_deref().map(moved);
        let params = entry.spec.params.iter();
        let paths: Vec<_> = params.filter(|param| param.kind == Kind::Path).map(|param| param.name).collect();
        for point in &mut entry.points {
            point.work.program_mut().into_iter().for_each(&mut localise_program);
            for name in &paths {
                if let Some(Value::Text(path)) = point.params.0.get_mut(*name) {
                    *path = moved(Utf8Path::new(path)).into();
                }
            }
        }
    }
    let loads = plan.conditions.values_mut().flat_map(|condition| &mut condition.loads);
    loads.filter_map(|load| load.kind.program_mut()).for_each(localise_program);
    match Vec::from_iter(missing).join(", ") {
        none if none.is_empty() => Ok(()),
        names => {
            Err(format!("the plan names programs that it lacks: {names}; programs do not travel, so put them there"))
        }
    }
}

/// Checks that the program exists, searching for it as `exec` would.
fn find(program: &Program) -> Result<(), String> {
    let name = program.run.first().map_or("", String::as_str);
    let runs = |path: &Utf8Path| path.is_file() && access(path.as_str(), Access::EXEC_OK).is_ok();
    if name.contains('/') {
        let path: Utf8PathBuf = program.dir.join(name).components().collect();
        return if runs(&path) { Ok(()) } else { Err(path.into()) };
    }
    let search = program.env.get("PATH").cloned().or_else(|| std::env::var("PATH").ok());
    let search = search.unwrap_or("/bin:/usr/bin".into());
    match search.split(':').any(|folder| runs(&program.dir.join(folder).join(name))) {
        true => Ok(()),
        false => Err(format!("{name} (not in {search})")),
    }
}
