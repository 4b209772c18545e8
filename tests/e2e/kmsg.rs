//! `kmsg`, on logs as people save them.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::machines::assert_holds;
use crate::sandbox::{Ran, Sandbox};

const LINES: &str = include_str!("../fixtures/kernel-lines.tsv");
const XID: &str = "NVRM: Xid (PCI:000f:01:00): 79, pid=7, name=KMS thread, GPU has fallen off the bus.";

fn read(log: impl AsRef<[u8]>) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("log", log);
    sandbox.run("kmsg --file log")
}

fn events(ran: &Ran) -> Value {
    ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

#[test]
fn every_labelled_line_is_classified_in_every_form() {
    let rows: Vec<Vec<&str>> = LINES.lines().skip(1).map(|row| row.splitn(3, '\t').collect()).collect();
    let forms = ["", "4,1,1000,-;", "[   12.000001] ", "[Mon Sep  1 10:00:00 2025] ", "Sep 01 10:00:00 spark kernel: "];
    let log: String = forms.iter().flat_map(|form| rows.iter().map(move |row| format!("{form}{}\n", row[2]))).collect();
    let expected = rows.iter().filter(|row| row[0] != "none").map(|row| match row[1].parse::<u32>() {
        Ok(xid) => json!({"category": row[0], "message": row[2], "xid": xid}),
        Err(_) => json!({"category": row[0], "message": row[2]}),
    });
    let expected: Vec<_> = expected.collect();
    let found = events(&read(log).exits(0));
    for (found, expected) in found.as_array().unwrap().iter().zip(expected.iter().cycle()) {
        assert_holds(found, expected.clone());
        // NVIDIA has retired Xid 14.
        assert_eq!(found["explanation"].as_str().unwrap().contains("no entry"), found["xid"] == 14, "{found}");
    }
    assert_eq!(found.as_array().unwrap().len(), expected.len() * forms.len());
}

#[test]
fn a_raw_record_keeps_its_header_and_a_gap_is_lost_lines() {
    let ran = read(format!("6,10,5,-;fine\n SUBSYSTEM=pci\n3,15,2000,-;{XID}")).exits(0).says("4 lines lost");
    assert_holds(
        &events(&ran),
        json!([{
            "v": 1, "src": "kernel", "type": "kernel_event", "t_ns": 2_000_000, "priority": 3, "seq": 15, "line": 3,
            "xid": 79, "device": "000f:01:00.0", "pid": 7, "process": "KMS thread", "fault": true,
        }]),
    );
}

#[test]
fn encodings_and_damage_lose_no_line() {
    let text = format!("\u{feff}[ 1.000000] ok\r\n[ 2.000000] {XID}\r\n");
    let logs: [Vec<u8>; 6] = [
        text.replace(' ', "\u{a0}").into(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.replace('\n', "").into(),
        [b"caf\xe9\n", &[0; 4096][..], XID.as_bytes()].concat(),
        format!("{}\n{XID}", "x".repeat(1 << 20)).into(),
    ];
    for log in logs {
        assert_holds(&events(&read(log).exits(0)), json!([{"message": XID, "line": 2}]));
    }
}

#[test]
fn what_is_not_a_log_is_never_called_clean() {
    read(b"\x1f\x8b\x08\0").exits(2).says("zcat");
    read((0..=255).collect::<Vec<u8>>()).exits(2).says("not text");
    read("").exits(0).says("the log is empty");
    Sandbox::new().run("kmsg --file gone").exits(2).says("cannot read gone");
    Sandbox::new().run("kmsg --follow --file gone").exits(2).says("not watched");
}

#[test]
fn following_prints_only_what_is_new() {
    let sandbox = Sandbox::new();
    let log = sandbox.write("log", "NVRM: Xid (PCI:0000:01:00): 13, old\n");
    let mut command = sandbox.command(&["kmsg", "--follow", "--file", "log"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let started = BufReader::new(child.stderr.take().unwrap()).lines().next();
    writeln!(std::fs::File::options().append(true).open(log).unwrap(), "{XID}").unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(started.unwrap().unwrap(), "following log");
    assert_holds(&serde_json::from_str(&first.unwrap().unwrap()).unwrap(), json!({"xid": 79}));
}

#[test]
fn the_logs_of_public_reports_are_read_as_their_drivers_meant_them() {
    let (fault, notice) = (json!({"fault": true}), json!({"fault": false}));
    let at = |seconds: u64| json!({"fault": true, "t_ns": seconds * 1_000_000_000});
    for (name, expected) in [
        ("xid-nonfatal", json!([notice])),
        ("gpu-lost", json!([fault, fault, fault])),
        ("amd-mes-old", json!([fault, fault, fault, fault])),
        ("i915-guc", json!([fault, fault, fault])),
        ("jetson-dead", json!([fault, fault])),
        ("jetson-silent", json!([notice, notice])),
        ("heartbeat-other-gpu", json!([{"fault": true, "gpu_number": 3}])),
        ("fell-off-dmesg", json!([{"fault": true, "device": "0000:48:00.0", "t_ns": 912_400_100_000u64}])),
        ("kernel-pid-tag", json!([{"fault": true, "t_ns": 20_100_000_000u64}])),
        ("prefixes", json!([{"logged_at": "22:39:31"}, at(12), at(12), {"logged_at": "1772511011.000000"}])),
    ] {
        let log = std::fs::read(format!("{}/tests/fixtures/kernel-logs/{name}.log", env!("CARGO_MANIFEST_DIR")));
        assert_holds(&events(&read(log.unwrap()).exits(0)), expected);
    }
    read(include_str!("../fixtures/kernel-logs/lost-journald.log")).exits(0).says("3120 lines lost");
}

#[test]
fn a_line_with_no_address_fails_a_step_only_on_the_gpu_that_it_numbers() {
    for (number, code) in [(3, 0), (0, 1)] {
        let server = crate::machines::machine("server");
        let line = include_str!("../fixtures/kernel-logs/heartbeat-other-gpu.log");
        server.write("line", line.replace("GPU3", &format!("GPU{number}")));
        server.write("kmsg", "");
        server.write("plan.kdl", crate::rig::entry("a", "cat line >> kmsg; sleep 0.3", "repeats 1"));
        let ran = server.run("plan plan.kdl --backend cpu --sysroot root --force --kmsg kmsg").exits(code);
        assert_eq!(ran.stderr.contains("the kernel logged a fault of the measured GPU: NVRM: GPU0"), code == 1);
    }
}
