//! From series to results.

use serde_json::json;

use super::Recording;
use crate::base::model::Verdict;
use crate::results::record::RunStatus;

#[test]
fn a_result_is_the_median_of_its_repeats_and_a_loaded_one_is_paired_with_idle() {
    let mut run = Recording::new(json!({}));
    let results = run.repeats("busy", &[50.0, 150.0, 100.0]).repeats("idle", &[100.0, 300.0, 200.0]).summary().results;
    let [idle, busy] = &results[..] else { panic!("{results:#?}") };
    assert_eq!((idle.median, idle.repeats, idle.vs_idle), (Some(200.0), 3, None));
    assert_eq!(idle.values, [100.0, 300.0, 200.0]);
    assert!((busy.vs_idle.unwrap().ratio - 0.5).abs() < 1e-12);
    assert_eq!(busy.key().under("idle"), idle.key());
}

#[test]
fn cases_are_told_apart_by_value_and_type_and_shown_in_their_units() {
    let mut run = Recording::new(json!({}));
    run.step("idle", 1, "ok");
    for tags in [json!({"size": 1024}), json!({"place": 1}), json!({"place": "1"}), json!({"size": 1024})] {
        run.measure("delay", 5.0, json!({"tags": tags}));
    }
    let shown: Vec<_> = run.summary().results.into_iter().map(|result| result.case_text).collect();
    assert_eq!(shown, ["size=1 KiB", "place=1", "place=1"]);
}

#[test]
fn one_rejected_launch_makes_the_whole_result_wrong_whatever_its_summary_says() {
    let mut run = Recording::new(json!({}));
    run.repeats("idle", &[100.0]).step("idle", 2, "ok");
    run.measure("rate", 900.0, json!({"rep": 0, "verified": false})).measure("rate", 100.0, json!({}));
    let result = run.only_result();
    assert_eq!((result.verdict, result.median, result.repeats), (Verdict::Wrong, None, 0));
    assert_eq!((run.summary().status, &run.finding_kinds()[0][..]), (RunStatus::Failed, "wrong_answer"));
}

#[test]
fn a_series_without_a_summary_gives_no_number_but_keeps_its_wrong_answer() {
    let mut cut = Recording::new(json!({}));
    assert!(cut.step("idle", 1, "incomplete").measure("rate", 100.0, json!({"rep": 0})).summary().results.is_empty());
    let mut wrong = Recording::new(json!({}));
    wrong.step("idle", 1, "verify_failed").measure("rate", 100.0, json!({"rep": 0, "verified": false}));
    assert_eq!(wrong.only_result().verdict, Verdict::Wrong);
}

#[test]
fn a_step_that_failed_for_another_cause_adds_no_repeat() {
    let mut run = Recording::new(json!({}));
    run.repeats("idle", &[100.0]).step("idle", 2, "error").measure("rate", 1.0, json!({}));
    assert_eq!(run.only_result().values, [100.0]);
    assert_eq!(run.finding_kinds(), ["step_failed"]);
}

#[test]
fn only_what_follows_the_last_start_of_a_step_counts() {
    let mut run = Recording::new(json!({}));
    run.repeats("idle", &[1.0]).record(json!({"type": "step_start", "src": "runner"})).measure("rate", 9.0, json!({}));
    assert_eq!(run.only_result().values, [9.0]);
}

#[test]
fn an_unsupported_step_stands_as_its_headline_metrics() {
    let mut run = Recording::new(json!({}));
    let result =
        run.step("idle", 1, "unsupported").record(json!({"type": "note", "message": "no timer"})).only_result();
    assert_eq!(
        (&*result.metric, result.verdict, result.reason.as_deref()),
        ("rate", Verdict::Unsupported, Some("no timer"))
    );
}

#[test]
fn the_peak_of_a_board_is_declared_by_role_and_not_for_the_cache() {
    let mut run = Recording::new(json!({}));
    run.step("idle", 1, "ok").measure("rate", 3000.0, json!({})).measure("transfer", 50.0, json!({}));
    run.measure("rate", 5000.0, json!({"tags": {"place": "near"}}));
    let declared: Vec<_> = run.summary().results.iter().map(|result| result.declared.map(f64::round)).collect();
    assert_eq!(declared, [Some(3352.0), None, None]);
}

#[test]
fn a_swept_list_is_not_the_case_of_a_series_that_leaves_its_key_out() {
    let mut run = Recording::new(json!({"points": [{"swept": {"sparsity": ["dense", "2:4"]}, "params": {}}]}));
    run.step("idle", 1, "ok").measure("rate", 1.0, json!({}));
    run.measure("rate", 2.0, json!({"tags": {"sparsity": "2:4"}}));
    let shown: Vec<_> = run.summary().results.into_iter().map(|result| result.case_text).collect();
    assert_eq!(shown, ["sparsity=dense", "sparsity=2:4"]);
}
