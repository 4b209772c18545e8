//! Puts `${KEY}` back where a resolved plan holds only each point's own text.

use crate::base::model::Point;
use crate::plan::tree::Node;

/// One node that expands to `each[n]` at `points[n]`, if there is one.
pub(super) fn fold(each: &[&Node], points: &[Point]) -> Option<Node> {
    let first = each.first()?;
    let is_alike = |node: &&Node| {
        (&node.name, node.values.len(), node.fields.len()) == (&first.name, first.values.len(), first.fields.len())
    };
    if !each.iter().all(is_alike) {
        return None;
    }
    let mut folded = (*first).clone();
    for (index, value) in folded.values.iter_mut().enumerate() {
        let texts: Vec<_> = each.iter().map(|node| node.values[index].text.as_str()).collect();
        if texts.iter().any(|text| *text != texts[0]) {
            value.text = text(texts, points)?;
        }
    }
    for (index, field) in folded.fields.iter_mut().enumerate() {
        *field = fold(&each.iter().map(|node| &node.fields[index]).collect::<Vec<_>>(), points)?;
    }
    Some(folded)
}

/// Walks all the texts together, and writes `${KEY}` wherever each continues with its own point's value of KEY.
fn text(mut rests: Vec<&str>, points: &[Point]) -> Option<String> {
    let values = |key| (key, points.iter().map(|point| point.swept[key].to_string()).collect::<Vec<_>>());
    let varies = |(_, values): &(_, Vec<String>)| values.iter().any(|value| *value != values[0]);
    let keys: Vec<_> = points.first()?.swept.keys().map(values).filter(varies).collect();
    let mut pattern = String::new();
    while rests.iter().any(|rest| !rest.is_empty()) {
        let after = |values: &[String]| -> Option<Vec<_>> {
            rests.iter().zip(values).map(|(rest, value)| rest.strip_prefix(value.as_str())).collect()
        };
        // A `$` before a variable would make it plain text.
        match keys.iter().find_map(|(key, values)| Some((key, after(values)?))).filter(|_| !pattern.ends_with('$')) {
            Some((key, later)) => {
                pattern += &format!("${{{key}}}");
                rests = later;
            }
            None => {
                let next = rests[0].chars().next()?;
                pattern.push(next);
                rests = rests.iter().map(|rest| rest.strip_prefix(next)).collect::<Option<_>>()?;
            }
        }
    }
    Some(pattern)
}
