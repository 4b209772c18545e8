//! Finds the programs that a plan names and this machine lacks, without running anything.

use std::collections::{HashMap, HashSet};
use std::fmt;

use crate::base::model::{Entry, Hook, Plan, Program};
use crate::measure::program;

#[derive(Debug, Clone, PartialEq)]
pub struct MissingProgram {
    /// Its path, or its name and where that was looked for.
    pub name: String,
    /// What runs it: `the entry bench`.
    pub user: String,
    pub advice: &'static str,
    /// An earlier step runs a program of the user's, which may build this one.
    pub may_be_made: bool,
}

impl fmt::Display for MissingProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, user, advice, may_be_made } = self;
        match may_be_made {
            true => write!(f, "{user} runs {name}, which this machine lacks unless an earlier step makes it"),
            false => write!(f, "{user} runs {name}, which this machine lacks; {advice}"),
        }
    }
}

#[derive(Default)]
struct Search<'a> {
    seen: HashSet<(&'a str, &'a str, Option<&'a String>)>,
    missing: Vec<MissingProgram>,
}

impl<'a> Search<'a> {
    fn look_for(&mut self, own: &'a Program, user: impl FnOnce() -> String, may_be_made: bool) {
        if !self.seen.insert((own.name(), own.dir.as_str(), own.env.get("PATH"))) || program::find(own).is_some() {
            return;
        }
        let folders = own.env.get("PATH").cloned().or_else(|| std::env::var("PATH").ok()).unwrap_or_default();
        let name = match own.path() {
            Some(path) => path.components().collect::<camino::Utf8PathBuf>().into(),
            None => format!("{} (not in {folders})", own.name()),
        };
        self.missing.push(MissingProgram { name, user: user(), advice: program::how_to_name(own), may_be_made });
    }
}

/// Those of `setup` or `teardown`, which is `what`.
pub fn of_hooks(what: &str, hooks: &[Hook]) -> Vec<MissingProgram> {
    let mut search = Search::default();
    hooks.iter().for_each(|hook| search.look_for(&hook.program, || what.to_owned(), false));
    search.missing
}

/// Those of the entries, and of their loads and services. A service's on another host are not looked for.
///
/// An earlier step may make a program if its entry comes `after` one that runs a program. For a program that is named by
/// its path, it is enough that such an entry stands earlier in the plan.
pub fn of_steps(plan: &Plan) -> Vec<MissingProgram> {
    let by_id: HashMap<_, _> = plan.entries.iter().map(|entry| (&entry.id, entry)).collect();
    let runs_program = |entry: &Entry| entry.points.iter().any(|point| point.work.program().is_some());
    let mut followers: HashMap<_, Vec<_>> = HashMap::new();
    plan.probes().for_each(|entry| entry.after.iter().for_each(|id| followers.entry(id).or_default().push(&entry.id)));
    let mut to_visit: Vec<_> = plan.probes().filter(|entry| runs_program(entry)).map(|entry| &entry.id).collect();
    let mut after_program = HashSet::new();
    while let Some(id) = to_visit.pop() {
        to_visit.extend(followers.remove(id).into_iter().flatten().filter(|id| after_program.insert(*id)));
    }

    let (mut search, mut any_earlier, mut seen_services) = (Search::default(), false, HashSet::new());
    for entry in plan.probes() {
        let may_be_made = |own: &Program| after_program.contains(&entry.id) || any_earlier && own.path().is_some();
        let services = entry.points.iter().flat_map(|point| &point.with).map(|it| &it.id);
        let services = services.filter(|id| seen_services.insert(*id)).filter_map(|id| by_id.get(id));
        for service in
            services.flat_map(|it| &it.points).filter_map(|it| it.work.service()).filter(|it| it.host.is_none())
        {
            search.look_for(
                &service.program,
                || format!("the service {}", service.name),
                may_be_made(&service.program),
            );
        }
        for (name, condition) in entry.under.iter().filter_map(|name| plan.conditions.get_key_value(name)) {
            for own in condition.loads.iter().filter_map(|load| load.kind.program()) {
                search.look_for(own, || format!("the condition {name}"), may_be_made(own));
            }
        }
        for own in entry.points.iter().filter_map(|point| point.work.program()) {
            search.look_for(own, || format!("the entry {}", entry.id), may_be_made(own));
        }
        any_earlier |= runs_program(entry);
    }
    search.missing
}

/// A sentence for each missing program of the whole plan, for `check`.
pub fn warnings(plan: &Plan) -> Vec<String> {
    let mut steps = of_steps(plan);
    steps.iter_mut().for_each(|it| it.may_be_made |= !plan.setup.is_empty());
    let notify = plan.notify.clone().map(|program| Hook { program, timeout_s: 0.0 });
    let all = [
        of_hooks("setup", &plan.setup),
        steps,
        of_hooks("teardown", &plan.teardown),
        of_hooks("notify", notify.as_slice()),
    ];
    all.iter().flatten().map(ToString::to_string).collect()
}

/// Fails, with a message that names them all, if any of `missing` cannot be made by an earlier step.
pub fn refuse(mut missing: Vec<MissingProgram>) -> Result<(), String> {
    missing.retain(|it| !it.may_be_made);
    let Some(first) = missing.first() else { return Ok(()) };
    let names: Vec<_> = missing.iter().map(|it| format!("{} for {}", it.name, it.user)).collect();
    Err(format!("the plan names programs that this machine lacks: {}; {}", names.join(", "), first.advice))
}
