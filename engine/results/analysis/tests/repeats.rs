//! What must recur across repeats to be a warning, and what repeats must agree on.

use serde_json::json;

use super::Recording;
use crate::base::model::{Finding, Severity};

fn findings(run: &Recording) -> Vec<(String, Severity)> {
    run.summary().findings.into_iter().map(|finding| (finding.kind, finding.severity)).collect()
}

/// Three repeats, of which the first `uneven` have two modes in `metric`.
fn two_modes(metric: &str, uneven: u32) -> Vec<(String, Severity)> {
    let mut run = Recording::new(json!({}));
    for repeat in 1..=3 {
        run.step("idle", repeat, "ok");
        for rep in 0..40 {
            let value = if repeat <= uneven && rep / 5 % 2 == 0 { 60.0 } else { 90.0 };
            run.measure(metric, value, json!({"rep": rep}));
        }
        run.measure(metric, 90.0, json!({}));
    }
    findings(&run)
}

#[test]
fn two_modes_warn_only_if_they_recur_in_a_result_that_matters() {
    assert_eq!(two_modes("rate", 2), [("two_modes".into(), Severity::Warn)]);
    assert_eq!(two_modes("rate", 1), [("two_modes".into(), Severity::Note)]);
    assert_eq!(two_modes("transfer", 3), []);
}

#[test]
fn a_probe_s_warning_in_one_of_several_repeats_is_a_note() {
    let severity = |repeats: u32, warning: u32| {
        let mut run = Recording::new(json!({}));
        for repeat in 1..=repeats {
            run.step("idle", repeat, "ok").measure("rate", 90.0, json!({}));
            if repeat <= warning {
                run.record(
                    json!({"type": "finding", "kind": "odd", "severity": "warn", "message": repeat.to_string()}),
                );
            }
        }
        findings(&run).into_iter().map(|(_, severity)| severity).collect::<Vec<_>>()
    };
    assert_eq!(
        [severity(1, 1), severity(3, 1), severity(3, 2)],
        [[Severity::Warn], [Severity::Note], [Severity::Warn]]
    );
}

#[test]
fn a_useless_figure_warns_and_two_close_repeats_do_not() {
    let of = |rates: &[f64]| findings(Recording::new(json!({})).repeats("idle", rates));
    assert_eq!(of(&[13.2, 23.9]), [("imprecise".into(), Severity::Warn)]);
    assert_eq!(of(&[100.0, 120.0]), []);
}

#[test]
fn repeats_that_found_other_levels_are_not_merged() {
    let mut run = Recording::new(json!({}));
    let found: [&[(&str, f64)]; 3] = [
        &[("L1", 90.0), ("DRAM", 350.0)],
        &[("L1", 20.0), ("L2", 146.0), ("DRAM", 350.0)],
        &[("L1", 20.0), ("L2", 146.0), ("DRAM", 350.0)],
    ];
    for (levels, repeat) in found.into_iter().zip(1..) {
        run.step("idle", repeat, "ok");
        levels.iter().for_each(|(level, ns)| _ = run.measure("level", *ns, json!({"tags": {"place": level}})));
    }
    assert_eq!(run.summary().results[0].values, [20.0, 20.0]);
    assert_eq!(findings(&run), [("levels_disagree".into(), Severity::Warn)]);
}

#[test]
fn a_load_that_leaves_the_median_alone_shows_in_what_was_sustained() {
    let mut run =
        Recording::new(json!({"expect": [{"metric": "rate", "select": {}, "min": {"percent": 90}, "of": "idle"}]}));
    for (condition, sustained, p99) in [("idle", 98.0, 95.0), ("busy", 49.0, 5.0)] {
        run.step(condition, 1, "ok").measure("rate", 100.0, json!({"series": {"sustained": sustained, "p99": p99}}));
    }
    let summary = run.summary();
    let busy = &summary.results[1];
    assert_eq!(
        [busy.median, busy.sustained, busy.p99, busy.vs_idle.map(|it| it.ratio)],
        [100.0, 49.0, 5.0, 0.5].map(Some)
    );
    assert!(summary.findings[0].message.contains("sustains 49 GB/s (50% of idle)"), "{:?}", summary.findings);
}

#[test]
fn a_repeat_without_a_figure_is_named_with_its_reason() {
    let mut run = Recording::new(json!({}));
    let lost = json!({"type": "unmeasured", "name": "rate", "unit": "GB/s", "tags": {}, "verdict": "unsupported", "reason": "it was too short"});
    run.repeats("idle", &[90.0, 91.0]).step("idle", 3, "ok").record(lost);
    let found = run.summary().findings;
    assert_eq!(findings(&run), [("repeats_lost".into(), Severity::Note)]);
    assert!(found[0].message.contains("it rate in 1 of 3, as it was too short"), "{}", found[0].message);
}

#[test]
fn a_probe_s_evidence_names_its_entry_and_a_note_is_given_once() {
    let mut run = Recording::new(json!({}));
    let mut finding = json!(Finding::observed("odd", Severity::Note, "It is odd", "3 against 4", "Look."));
    finding["type"] = json!("finding");
    let note = json!({"type": "note", "message": "Short."});
    run.repeats("idle", &[90.0]).record(finding).record(note.clone()).record(note);
    let summary = run.summary();
    let parts = summary.findings[0].to_parts();
    assert_eq!(summary.findings[0].message, "It is odd: 3 against 4. Look.");
    assert_eq!((&*parts.summary, &*parts.evidence[0].subject, &*parts.remedy), ("It is odd.", "it", "Look."));
    assert_eq!(summary.about.notes.len(), 1);
}
