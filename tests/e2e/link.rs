//! The `link` probe from the command line to the report, on lavapipe. Its verdicts are tested beside it, on fake trees.

use crate::sandbox::Sandbox;

#[test]
fn the_slab_comes_first_and_every_size_goes_each_way_and_both_from_both_memories() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run link --backend wgpu -- --slab 10001B --size 40KiB --seconds 1ms");
    ran.exits(0).says("no link to judge").says("Pinning");
    let summaries =
        sandbox.records("measure").into_iter().filter(|it| it["name"] == "bandwidth" && it["rep"].is_null());
    let (sizes, bytes): (Vec<_>, Vec<_>) =
        summaries.map(|it| (it["tags"]["size"].as_u64().unwrap(), it["series"]["work"].as_f64().unwrap())).unzip();
    assert_eq!(sizes, [10004, 4096, 16384, 40960].map(|size| [size; 6]).concat());
    assert_eq!(bytes[..3], [40016.0, 40016.0, 80032.0]);
    assert_eq!((sandbox.medians("slab_bandwidth").len(), sandbox.medians("peak").len()), (6, 6));
    let mut peaks = sandbox.records("measure").into_iter().filter(|it| it["name"] == "peak");
    assert!(peaks.all(|it| it["series"]["sustained"].is_f64() && it["series"]["p99"].is_f64()));
    let report = sandbox.read("runs/latest/report.md");
    assert!(report.contains("plots/link-bandwidth-by-size.svg") && report.contains("10004 bytes"), "{report}");
}

#[test]
fn a_wrong_transfer_leaves_no_figure_and_no_verdict() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("run link --backend wgpu --inject link=flipped_bit -- --slab 20KiB --size 4KiB");
    ran.exits(1).says("Wrong answer");
    assert!(sandbox.measured().is_empty() && sandbox.records("finding").iter().all(|it| it["src"] != "probe"));
}

#[test]
fn a_slab_that_cannot_fit_is_refused() {
    Sandbox::new().run("run link --backend wgpu -- --slab 4000TiB").exits(3).says("does not fit");
}
