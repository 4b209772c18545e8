//! Changes as text, Markdown and JSON. Whatever a plan's author wrote stays text in each.

use serde::Serialize;

use crate::base::units::{counted, printable};
use crate::plan::{Change, ChangeKind, Effect};
use crate::report::Table;
use crate::tools::diff::PlanChanges;

/// A GitHub comment holds 65,536 characters.
const MARKDOWN_BYTES: usize = 60_000;
const CELL_CHARS: usize = 400;
const UNCHANGED: &str = "No plan changes in meaning.";

#[derive(Serialize)]
pub struct Json<'a> {
    changes: Vec<JsonChange<'a>>,
}

#[derive(Serialize)]
struct JsonChange<'a> {
    plan: &'a str,
    #[serde(flatten)]
    change: &'a Change,
}

pub fn json(compared: &[PlanChanges]) -> Json<'_> {
    Json {
        changes: compared
            .iter()
            .flat_map(|one| one.changes.iter().map(|change| JsonChange { plan: &one.plan, change }))
            .collect(),
    }
}

fn summary(compared: &[PlanChanges]) -> String {
    let all = || compared.iter().flat_map(|one| &one.changes);
    let count = |effect| all().filter(|change| change.effect == Some(effect)).count();
    let mut parts = vec![format!("{} in {}", counted(all().count(), "change"), counted(compared.len(), "plan"))];
    for (effect, noun, verb) in [
        (Effect::Loosened, "limit", "loosened"),
        (Effect::Tightened, "limit", "tightened"),
        (Effect::Executes, "change", "to commands or templates"),
    ] {
        parts.extend((count(effect) > 0).then(|| format!("{} {verb}", counted(count(effect), noun))));
    }
    parts.join("; ") + "."
}

pub fn text(compared: &[PlanChanges]) -> String {
    if compared.is_empty() {
        return UNCHANGED.to_owned();
    }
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
            text += &printable(&format!("  {sign} {entry}{}: {values}", change.what));
            text.push('\n');
        }
        text.push('\n');
    }
    text + &summary(compared)
}

/// A code span, in which neither markup nor a mention takes effect.
fn code(text: &str) -> String {
    let cut = text.char_indices().nth(CELL_CHARS).map_or(text.len(), |(offset, _)| offset);
    let shown = printable(&text[..cut]).replace("\\|", "\\\u{200b}|").replace('|', "\\|")
        + if cut < text.len() { "…" } else { "" };
    let fence = "`".repeat(shown.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let pad = if fence.len() > 1 { " " } else { "" };
    if shown.is_empty() { String::new() } else { format!("{fence}{pad}{shown}{pad}{fence}") }
}

fn row(change: &Change) -> String {
    let (old, new) = (change.old.as_deref().unwrap_or(""), change.new.as_deref().unwrap_or(""));
    // If the two values are long and begin alike, most of that beginning is cut, so the difference stays in view.
    let shared = old.bytes().zip(new.bytes()).take_while(|(one, other)| one == other).count();
    let skip = if shared > CELL_CHARS / 2 { old.floor_char_boundary(shared - CELL_CHARS / 8) } else { 0 };
    let [old, new] = [old, new].map(|text| code(&format!("{}{}", if skip > 0 { "…" } else { "" }, &text[skip..])));
    let kind = match (change.effect, change.kind) {
        (Some(Effect::Loosened), _) => "**loosened**",
        (Some(Effect::Tightened), _) => "tightened",
        (Some(Effect::Executes), _) => "**runs**",
        (_, ChangeKind::Added) => "added",
        (_, ChangeKind::Removed) => "removed",
        (_, ChangeKind::Changed) => "changed",
    };
    Table::markdown_row([kind.into(), code(change.entry.as_deref().unwrap_or("")), code(&change.what), old, new])
}

pub fn markdown(compared: &[PlanChanges]) -> String {
    let header = Table::new(["Change", "Entry", "What", "Old", "New"], [""; 0]).markdown_header();
    if compared.is_empty() {
        return UNCHANGED.to_owned();
    }
    // The most important changes of all the plans get their rows first, so the size limit cuts only lesser ones.
    let mut ranked: Vec<_> = compared
        .iter()
        .enumerate()
        .flat_map(|(index, one)| one.changes.iter().map(move |change| (index, change)))
        .collect();
    ranked.sort_by_key(|(_, change)| (change.effect.is_none(), change.effect, change.what == "cell"));
    let (mut sections, mut bytes, mut shown) = (vec![String::new(); compared.len()], 0, 0);
    for (index, change) in &ranked {
        let head = if sections[*index].is_empty() {
            format!("\n### {}\n\n{header}", code(&compared[*index].plan))
        } else {
            String::new()
        };
        let text = head + &row(change);
        bytes += text.len();
        if bytes > MARKDOWN_BYTES {
            break;
        }
        sections[*index] += &text;
        shown += 1;
    }
    let rest = match ranked.len() - shown {
        0 => String::new(),
        count => format!("\n{} did not fit here: `echolock diff` lists them all.", counted(count, "more change")),
    };
    format!("## Plan changes\n\n{}\n{}{rest}", summary(compared), sections.concat()).trim_end().to_owned()
}
