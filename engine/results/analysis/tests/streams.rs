//! Samples and kernel lines, set beside the launches.

use crate::results::record::Flag;
use serde_json::json;

use super::Recording;

#[test]
fn only_the_launches_within_a_period_of_throttling_are_marked() {
    let mut run = Recording::new(json!({}));
    run.step("idle", 1, "ok");
    for rep in 0..9 {
        let reasons = if (4..6).contains(&rep) { json!(["hw_thermal_slowdown"]) } else { json!([]) };
        run.measure("rate", 100.0, json!({"rep": rep})).sample(json!({"clock_event_names": reasons}));
    }
    let run = run.measure("rate", 100.0, json!({})).run();
    let marked: Vec<_> = (0..9).filter(|rep| run.launches[0][0][*rep].throttled).collect();
    assert_eq!((marked, &run.summary.results[0].flags[..]), (vec![4, 5], &[Flag::Throttled][..]));
}

#[test]
fn a_sensor_is_unread_only_if_no_sample_had_it_and_another_gpu_s_samples_do_not_count() {
    let mut run = Recording::new(json!({}));
    run.repeats("idle", &[100.0]).sample(json!({"sm_clock_mhz": 1980, "clock_event_names": []}));
    run.sample(json!({"temp_c": 40})).sample(json!({"uuid": "0b", "power_w": 100}));
    assert_eq!(run.summary().about.not_watched, ["the power of NVIDIA H100 80GB HBM3: no reading came"]);
}

#[test]
fn kernel_lines_are_counted_by_kind_under_the_step_that_they_fell_in() {
    let mut run = Recording::new(json!({}));
    run.repeats("idle", &[100.0]);
    let (during, after) = (run.t_ns - 1, run.t_ns + 1);
    for t_ns in [during, during, after] {
        run.kernel.push(
            json!({"v": 1, "t_ns": t_ns, "src": "kernel", "type": "kernel_event", "category": "oom", "message": "m"}),
        );
    }
    let events: Vec<_> = run.summary().about.kernel_events.into_iter().map(|it| (it.step, it.count)).collect();
    assert_eq!(events, [(Some("idle/1".into()), 2), (None, 1)]);
}
