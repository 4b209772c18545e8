//! A plan's limits, held against results.

use serde_json::{Value, json};

use super::{Recording, merged};

/// Whether each result held the limit, where idle measured 200 and busy 100; and the findings' messages.
fn judged(limit: Value) -> (Vec<Option<bool>>, String) {
    let declared = json!([{"metric": "rate", "value": 250, "select": {}}]);
    let expect = merged(json!({"metric": "rate", "select": {}}), limit);
    let mut run = Recording::new(json!({"declared": declared, "expect": [expect]}));
    let summary = run.repeats("idle", &[200.0]).repeats("busy", &[100.0]).summary();
    let held = summary.results.iter().map(|result| Some(result.expect.as_ref()?.held)).collect();
    (held, summary.findings.into_iter().map(|finding| finding.message).collect())
}

#[test]
fn a_percentage_is_of_the_declared_figure_and_the_limit_itself_holds() {
    let (held, message) = judged(json!({"min": {"percent": 80}}));
    assert_eq!(held, [Some(true), Some(false)]);
    assert!(message.contains("under busy is 100 GB/s (40% of declared)"), "{message}");
}

#[test]
fn of_sets_each_other_condition_against_the_named_one() {
    assert_eq!(judged(json!({"min": {"percent": 50}, "of": "idle"})), (vec![None, Some(true)], String::new()));
    assert_eq!(judged(json!({"min": {"percent": 51}, "of": "idle"})).0, [None, Some(false)]);
}

#[test]
fn under_selects_one_condition() {
    assert_eq!(judged(json!({"max": {"value": 150}, "under": "busy"})).0, [None, Some(true)]);
}

#[test]
fn a_limit_that_selects_nothing_fails() {
    let (held, message) = judged(json!({"min": {"value": 1}, "select": {"size": 4}}));
    assert!(held == [None, None] && message.contains("selected no result"), "{message}");
}
