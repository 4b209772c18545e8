//! Reads one match of a metric's pattern: its number, its unit and its case.

use std::ops::Range;

use regex::{Captures, Regex};

use super::number;
use super::unit::{self, Converted, Printed};
use super::values::Values;
use crate::base::model::{UNIT_GROUP, VALUE_GROUP, Value, case_groups};

/// Enough to see whether a number goes on beyond its group, and what its unit is.
const BESIDE_CHARS: usize = 24;

/// Adds the match `groups` of `pattern` in `text` to `values`.
pub(super) fn add_match(values: &mut Values, pattern: &Regex, text: &str, groups: &Captures) {
    let is_named = pattern.capture_names().any(|name| name == Some(VALUE_GROUP));
    let unit = groups.name(UNIT_GROUP);
    let mut others = groups.iter().skip(1).flatten().filter(|group| Some(*group) != unit);
    let group = if is_named { groups.name(VALUE_GROUP) } else { others.next() }.map_or(0..0, |group| group.range());
    let numbers =
        others.filter(|other| !is_named && other.start() >= group.end && number::read("", other.as_str(), "").is_ok());
    values.other_groups = numbers.map(|other| other.as_str().to_owned()).collect();

    let key = |name: &str| Some((name.to_owned(), Value::untyped(groups.name(name)?.as_str().trim())));
    let value = read(
        pattern.as_str(),
        text,
        groups.get_match().range(),
        group,
        unit.map(|unit| unit.as_str()),
        &values.metric.unit,
    );
    values.add(case_groups(pattern).filter_map(key).collect(), value);
}

fn read(
    pattern: &str,
    text: &str,
    whole: Range<usize>,
    group: Range<usize>,
    unit_group: Option<&str>,
    unit: &str,
) -> Result<Converted, String> {
    let start = text[..group.start].char_indices().rev().nth(BESIDE_CHARS).map_or(0, |(offset, _)| offset);
    let end = text[group.end..].char_indices().nth(BESIDE_CHARS).map_or(text.len(), |(offset, _)| group.end + offset);
    let [field_before, field_after] = has_field_beside(pattern, text, whole.clone(), &group);
    let before = if field_before { "" } else { &text[start..group.start] };
    let after = &text[group.end..end];
    let (number, rest) = number::read(before, &text[group.clone()], if field_after { "" } else { after })?;
    let rest = if field_after { rest + after } else { rest };
    // A multiplier may stand by the number, and the unit elsewhere: `lat (usec): 12k`.
    let multiplier: String = rest.chars().take_while(|c| c.is_alphabetic()).collect();
    let after = match unit_group.map(str::trim) {
        Some(printed) if ["k", "K", "M", "G"].contains(&multiplier.as_str()) && !printed.starts_with(&multiplier) => {
            let factor = unit::convert(Printed { number, before, after: &multiplier, fixed_by: "" }, "")?;
            return unit::convert(Printed { number: factor.value, before, after: printed, fixed_by: "" }, unit);
        }
        Some(printed) if !printed.is_empty() => printed,
        _ => &rest,
    };
    // What the pattern spells out before the number, as in `gpu 1:([0-9.]+)`, is no earlier part of a time.
    let lead = text.get(whole.start..group.start).filter(|lead| !lead.is_empty());
    let before = if lead.is_some_and(|lead| pattern.contains(lead)) { "" } else { before };
    let fixed_by = if whole.end > group.end && unit_group.is_none() { pattern } else { "" };
    unit::convert(Printed { number, before, after, fixed_by }, unit)
}

/// A number that stands alone as text, with any unit: a JSON string, or a tool's field.
pub(super) fn read_text(text: &str, unit: &str) -> Result<Converted, String> {
    let (number, after) = number::read("", text, "")?;
    unit::convert(Printed { number, before: "", after: &after, fixed_by: "" }, unit)
}

/// Whether the pattern matched a separate field just before its group, and one just after it, as `(\d+)` has in
/// `\d+,(\d+),`. The digits beyond such a separator are then not part of the group's number. A wildcard may have matched
/// anything, and a single space may be a thousands separator, so neither counts.
fn has_field_beside(pattern: &str, text: &str, whole: Range<usize>, group: &Range<usize>) -> [bool; 2] {
    const SEPARATORS: [char; 3] = [',', ' ', '_'];
    if [".*", ".+", ".{"].iter().any(|wildcard| pattern.contains(wildcard)) {
        return [false; 2];
    }
    let [before, after] = [whole.start..group.start, group.end..whole.end].map(|side| text.get(side).unwrap_or(""));
    let separator = before.chars().next_back().filter(|last| before.len() > 1 && SEPARATORS.contains(last));
    // Only the separator that began the field can end it: `x ([0-9]+),` must not take 1 from `x 1,234`.
    [separator.is_some(), after != " " && separator.is_some_and(|separator| after.starts_with(separator))]
}
