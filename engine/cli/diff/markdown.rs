//! Changes as a comment for a pull request's reviewer. Whatever a plan's author wrote stays text.

use std::collections::BTreeMap;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::render::{UNCHANGED, summary};
use crate::base::lists::{grouped, unique};
use crate::base::units::{counted, printable};
use crate::plan::{Change, ChangeKind, Effect};
use crate::report::Table;
use crate::tools::diff::PlanChanges;

/// A GitHub comment holds 65,536 characters.
const MARKDOWN_BYTES: usize = 60_000;
const CELL_CHARS: usize = 400;
/// A value up to this long is shown whole, unless it is a command.
const SHORT_CHARS: usize = 48;
/// Matching words takes time with the square of their number.
const MAX_MATCHED_WORDS: usize = 500;
const MAX_NAMES: usize = 12;

/// A code span in a table's cell, in which neither markup nor a mention takes effect.
fn code(text: &str) -> String {
    let cut = text.char_indices().nth(CELL_CHARS).map_or(text.len(), |(offset, _)| offset);
    let shown = printable(&text[..cut]) + if cut < text.len() { "…" } else { "" };
    // Renderers disagree on a backslash before the one that a table needs before a bar.
    if shown.contains("\\|") {
        let entity = |c: char| if c.is_ascii_punctuation() { format!("&#{};", u32::from(c)) } else { c.to_string() };
        return format!("<code>{}</code>", shown.chars().map(entity).collect::<String>());
    }
    let fence = "`".repeat(shown.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let pad = if fence.len() > 1 { " " } else { "" };
    if shown.is_empty() { shown } else { format!("{fence}{pad}{}{pad}{fence}", shown.replace('|', "\\|")) }
}

fn names(names: &[&str]) -> String {
    let more = names.len().checked_sub(MAX_NAMES + 1).map(|more| format!("and {} more", more + 1));
    Vec::from_iter(names.iter().take(MAX_NAMES).map(|name| code(name)).chain(more)).join(", ")
}

/// The two values, with what they share cut down to the word on each side of a difference.
fn changed_words(old: &str, new: &str) -> [String; 2] {
    if old.is_empty() || new.is_empty() || old.len().max(new.len()) <= SHORT_CHARS && !old.starts_with('"') {
        return [old.into(), new.into()];
    }
    let [before, after] = [old, new].map(|text| Vec::from_iter(text.split_inclusive(char::is_whitespace)));
    let head = before.iter().zip(&after).take_while(|(one, other)| one == other).count();
    // The word before the first difference stays, and so may a last one that the matching cuts.
    let skipped = head.saturating_sub(1);
    let [before, after] = [&before, &after].map(|words| &words[skipped..words.len().min(skipped + MAX_MATCHED_WORDS)]);
    let mut shown = [0, 1].map(|_| if skipped > 0 { "… ".to_owned() } else { String::new() });
    let parts = capture_diff_slices(Algorithm::Myers, before, after);
    for (at, (tag, in_old, in_new)) in parts.iter().map(|part| part.as_tag_tuple()).enumerate() {
        let texts = match (tag, &before[in_old.clone()]) {
            (DiffTag::Equal, [first, _, ..]) if at + 1 == parts.len() => [0, 1].map(|_| format!("{first}…")),
            (DiffTag::Equal, [first, _, _, .., last]) => [0, 1].map(|_| format!("{first}… {last}")),
            _ => [before[in_old].concat(), after[in_new].concat()],
        };
        shown.iter_mut().zip(texts).for_each(|(side, text)| *side += &text);
    }
    // Within one long word, such as a path, the difference must stay in view too.
    let shared = shown[0].bytes().zip(shown[1].bytes()).take_while(|(one, other)| one == other).count();
    let skip = if shared > CELL_CHARS / 2 { shown[0].floor_char_boundary(shared - CELL_CHARS / 8) } else { 0 };
    shown.map(|text| format!("{}{}", if skip > 0 { "…" } else { "" }, &text[skip..]))
}

/// One change, with every entry and plan that it reaches.
struct Row<'a> {
    change: &'a Change,
    /// The old and the new one, as they are shown.
    values: [String; 2],
    entries: Vec<&'a str>,
    plans: Vec<usize>,
}

fn rows(compared: &[PlanChanges]) -> Vec<Row<'_>> {
    let all = compared.iter().enumerate().flat_map(|(plan, one)| one.changes.iter().map(move |change| (plan, change)));
    // The same word may have changed at each point of a sweep.
    let values = |it: &Change| changed_words(it.old.as_deref().unwrap_or(""), it.new.as_deref().unwrap_or(""));
    let alike = grouped(all.map(|(plan, it)| ((values(it), it.kind, &it.what, it.effect), (plan, it))));
    let row = |((values, ..), all): ((_, _, _, _), Vec<(usize, _)>)| {
        let changes: Vec<&Change> = all.iter().map(|(_, change)| *change).collect();
        let entries = unique(changes.iter().filter_map(|change| change.entry.as_deref()));
        Row { change: changes[0], values, entries, plans: unique(all.iter().map(|(plan, _)| *plan)) }
    };
    alike.into_iter().map(row).collect()
}

fn line(Row { change, values: [old, new], entries, .. }: &Row) -> String {
    let kind = match (change.effect, change.kind) {
        (Some(Effect::Loosened), ChangeKind::Removed) => "**loosened**: removed",
        (Some(Effect::Replaces), ChangeKind::Removed) => "**loosened**: deleted",
        (Some(Effect::Replaces), _) => "**runs**, and **may loosen**",
        (Some(Effect::Loosened), _) => "**loosened**",
        (Some(Effect::Tightened), _) => "tightened",
        (Some(Effect::Executes), ChangeKind::Removed) => "**deleted**",
        (Some(Effect::Executes), _) => "**runs**",
        (_, ChangeKind::Added) => "added",
        (_, ChangeKind::Removed) => "removed",
        (_, ChangeKind::Changed) => "changed",
    };
    let what = [" loosened", " tightened"].iter().find_map(|end| change.what.strip_suffix(end)).unwrap_or(&change.what);
    Table::markdown_row([kind.into(), names(entries), code(what), code(old), code(new)])
}

pub fn page(compared: &[PlanChanges]) -> String {
    if compared.is_empty() {
        return UNCHANGED.to_owned();
    }
    let plan_names = |plans: &[usize]| names(&Vec::from_iter(plans.iter().map(|plan| compared[*plan].plan.as_str())));
    let warned =
        compared.iter().enumerate().flat_map(|(plan, one)| one.warnings.iter().map(move |it| (&it.message, plan)));
    let warnings = grouped(warned).into_iter().take(MAX_NAMES);
    let warnings: String = warnings
        .map(|(text, plans)| format!("\n**Warning** in {}: {}\n", plan_names(&plans), code(&text.replace('`', ""))))
        .collect();

    // The most important changes of all the plans get their rows first, so the size limit cuts only lesser ones.
    let mut rows = rows(compared);
    rows.sort_by_key(|Row { change, .. }| (change.effect.is_none(), change.effect, change.what == "cell"));
    let header = Table::new(["Change", "Entry", "What", "Old", "New"], [""; 0]).markdown_header();
    let (mut sections, mut bytes, mut shown) = (BTreeMap::<_, String>::new(), warnings.len(), 0);
    for row in &rows {
        let key = (std::cmp::Reverse(row.plans.len()), &row.plans);
        let head = match (sections.contains_key(&key), row.plans.len()) {
            (true, _) => String::new(),
            (false, 1) => format!("\n### {}\n\n{header}", plan_names(&row.plans)),
            (false, count) => format!("\n### In {count} plans: {}\n\n{header}", plan_names(&row.plans)),
        };
        let text = head + &line(row);
        bytes += text.len();
        if bytes > MARKDOWN_BYTES {
            break;
        }
        *sections.entry(key).or_default() += &text;
        shown += 1;
    }
    let rest = match rows.len() - shown {
        0 => String::new(),
        count => format!("\n{} did not fit here: `echolock diff` lists them all.", counted(count, "more change")),
    };
    let (summary, tables) =
        (summary(rows.iter().map(|row| row.change), compared), String::from_iter(sections.into_values()));
    format!("## Plan changes\n\n{summary}\n{warnings}{tables}{rest}").trim_end().to_owned()
}
