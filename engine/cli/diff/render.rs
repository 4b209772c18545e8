//! Changes as text and JSON. Whatever a plan's author wrote stays text in each.

use serde::Serialize;

use crate::base::units::{counted, printable};
use crate::plan::{Change, ChangeKind, Effect};
use crate::run::plan_file::Warning;
use crate::tools::diff::PlanChanges;

pub const UNCHANGED: &str = "No plan changes in meaning.";

#[derive(Serialize)]
pub struct Json<'a> {
    changes: Vec<OfPlan<'a, Change>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<OfPlan<'a, Warning>>,
}

#[derive(Serialize)]
struct OfPlan<'a, T> {
    plan: &'a str,
    #[serde(flatten)]
    item: &'a T,
    /// Also of a change whose one `effect` is that it executes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    may_loosen: bool,
}

pub fn json(compared: &[PlanChanges]) -> Json<'_> {
    fn each<T>(compared: &[PlanChanges], items: fn(&PlanChanges) -> &Vec<T>) -> Vec<OfPlan<'_, T>> {
        compared
            .iter()
            .flat_map(|one| items(one).iter().map(|item| OfPlan { plan: &one.plan, item, may_loosen: false }))
            .collect()
    }
    let mut changes = each(compared, |one| &one.changes);
    changes.iter_mut().for_each(|it| it.may_loosen = it.item.effect == Some(Effect::Replaces));
    Json { changes, warnings: each(compared, |one| &one.warnings) }
}

pub fn summary<'a>(changes: impl Iterator<Item = &'a Change> + Clone, compared: &[PlanChanges]) -> String {
    let plans @ 1.. = compared.iter().filter(|one| !one.changes.is_empty()).count() else { return UNCHANGED.into() };
    let with = |effect| changes.clone().filter(move |change| change.effect.is_some_and(|it| it.includes(effect)));
    let count = |effect| with(effect).count();
    let noun = |effect| if with(effect).all(|change| change.what.starts_with("expect ")) { "limit" } else { "check" };
    let mut parts = vec![format!("{} in {}", counted(changes.clone().count(), "change"), counted(plans, "plan"))];
    for (effect, noun, verb) in [
        (Effect::Loosened, noun(Effect::Loosened), "loosened"),
        (Effect::Tightened, noun(Effect::Tightened), "tightened"),
        (Effect::Executes, "change", "to commands or templates"),
    ] {
        parts.extend((count(effect) > 0).then(|| format!("{} {verb}", counted(count(effect), noun))));
    }
    parts.join("; ") + "."
}

pub fn text(compared: &[PlanChanges]) -> String {
    let mut text = String::new();
    for one in compared {
        text += &format!("{}\n", printable(&one.plan));
        for change in &one.changes {
            let sign = match change.kind {
                ChangeKind::Added => '+',
                ChangeKind::Removed => '-',
                ChangeKind::Changed => '~',
            };
            let entry = change.entry.as_ref().map_or(String::new(), |entry| format!("{entry}: "));
            let values =
                [&change.old, &change.new].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" -> ");
            let mark = match change.effect {
                Some(Effect::Loosened) if !change.what.contains("loosened") => " (loosened)",
                Some(Effect::Replaces) => " (may be loosened)",
                _ => "",
            };
            text += &printable(&format!("  {sign} {entry}{}: {values}{mark}", change.what));
            text.push('\n');
        }
        text.extend(one.warnings.iter().map(|warning| format!("  warning: {}\n", printable(&warning.message))));
        text.push('\n');
    }
    text + &summary(compared.iter().flat_map(|one| &one.changes), compared)
}
