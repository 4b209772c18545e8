//! The `soak` probe from the command line to the report, on the CPU and on lavapipe.

use rustix::process::Signal;

use crate::rig::until;
use crate::sandbox::Sandbox;

#[test]
fn a_sound_soak_reports_its_rates_over_time_and_what_it_covered() {
    for (backend, works) in [("cpu", 1), ("wgpu", 2)] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("run soak --backend {backend} -- --size 330KiB --duration 1s")).exits(0);
        assert_eq!(sandbox.medians("covered"), [320.0 / 1048576.0]);
        assert!(sandbox.medians("passes")[0] >= 3.0 && sandbox.medians("busy")[0] <= 100.0);
        assert_eq!((sandbox.medians("sustained").len(), sandbox.medians("throughput").len()), (works, works - 1));
        assert!(sandbox.medians("sustained").iter().all(|ratio| *ratio <= 1.0));
        assert!((1..=20).contains(&sandbox.medians("bandwidth_at").len()));
    }
}

#[test]
fn one_bit_in_a_long_run_is_exit_1_with_its_address() {
    for backend in ["cpu", "wgpu"] {
        let sandbox = Sandbox::new();
        let line = "--inject soak=stray_bit -- --size 192KiB --duration 1h --stop-at-first";
        let run = sandbox.start(&format!("run soak --backend {backend} {line}"));
        run.finish().exits(1).says("In all 1 wrong word: offset 0x2fffc, bit 31 ");
        assert_eq!((sandbox.medians("wrong_words"), sandbox.medians("bandwidth")), (vec![1.0], vec![]));
    }
}

#[test]
fn without_stop_at_first_it_goes_on_and_counts() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run soak --backend cpu --inject soak=flipped_bit -- --size 64KiB --duration 200ms");
    ran.exits(1).says("offset 0xfffc, bit 31 ").says(" times)");
    assert!(sandbox.medians("wrong_words")[0] >= 2.0);
}

#[test]
fn a_soak_that_is_killed_still_reports_its_stages() {
    let sandbox = Sandbox::new();
    let run = sandbox.start("run soak --backend cpu -- --size 64KiB --duration 30s");
    let records = || std::fs::read_to_string(sandbox.path("runs/latest/probe.jsonl")).unwrap_or_default();
    until("two stages are written", || records().matches("bandwidth_at").count() >= 2);
    run.signal(Signal::KILL);
    run.finish();
    sandbox.run("report runs/latest").exits(0).says("Incomplete").says("bandwidth-at-by-at.svg");
}
