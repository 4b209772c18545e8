//! `file_load` from the command line to the report, on the CPU and on lavapipe.

use std::fs::{self, File, FileTimes};
use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::sandbox::Sandbox;

const SMALL: &str = "--window 256KiB --piece 64KiB --threads 3 --loads 2";
const WAYS: [&str; 3] = ["direct", "pinned", "mapped"];

fn random(bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect()
}

/// The bytes that each load was counted as.
fn counted_bytes(sandbox: &Sandbox) -> f64 {
    sandbox.records("measure").iter().find_map(|record| record["series"]["work"].as_f64()).unwrap()
}

#[test]
fn a_file_of_any_length_is_loaded_every_way_and_left_as_it_was() {
    for (backend, bytes) in [("cpu", 1), ("cpu", 512 << 10), ("cpu", 700_003), ("wgpu", 4097), ("wgpu", 700_003)] {
        let (sandbox, content) = (Sandbox::new(), random(bytes));
        let path = sandbox.write("weights", &content);
        // An access time that is older than the last change is one that any read would update.
        let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000);
        File::open(&path).unwrap().set_times(FileTimes::new().set_accessed(long_ago)).unwrap();
        let modified = fs::metadata(&path).unwrap().modified().unwrap();
        let line = format!("run file_load --backend {backend} -- --model weights {SMALL}");
        sandbox.run(&line).exits(0).says("loads fastest from the page cache").says("and from the disk");
        for cache in ["cached", "cold"] {
            let rates = WAYS.map(|way| {
                let figure = |metric| sandbox.verified(metric, json!({"cache": cache, "way": way}));
                assert!((figure("bandwidth") * figure("duration") * 1e9 / bytes as f64 - 1.0).abs() < 1e-6);
                let cached_bytes = (figure("host_memory") - figure("host_buffers")) * f64::from(1 << 20);
                assert_eq!(cached_bytes.round(), if way == "direct" { 0.0 } else { bytes as f64 }, "{cache} {way}");
                figure("bandwidth")
            });
            assert_eq!(sandbox.verified("best", json!({"cache": cache})), rates.into_iter().fold(0.0, f64::max));
        }
        let after = fs::metadata(&path).unwrap();
        assert_eq!((after.accessed().unwrap(), after.modified().unwrap()), (long_ago, modified));
        assert!(fs::read(&path).unwrap() == content);
    }
}

#[test]
fn a_folder_or_a_shard_stands_for_all_of_the_weights() {
    let sandbox = Sandbox::new();
    for (name, bytes) in [("m/a-00001-of-00002.gguf", 300_000), ("m/a-00002-of-00002.gguf", 70_001), ("m/README", 9)] {
        sandbox.write(name, random(bytes));
    }
    for model in ["m", "m/a-00002-of-00002.gguf"] {
        sandbox.run(&format!("run file_load --backend cpu -- --model {model} {SMALL}")).exits(0);
        assert_eq!(counted_bytes(&sandbox), 370_001.0);
    }
}

#[test]
fn what_cannot_be_loaded_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("empty", "");
    sandbox.write("folder/config.json", "{}");
    for (model, cause) in [
        ("gone", "gone cannot be read"),
        ("empty", "is empty"),
        ("folder", "no weights"),
        ("/dev/zero", "not a regular"),
    ] {
        sandbox.run(&format!("run file_load --backend cpu -- --model {model}")).exits(1).says(cause);
    }
}

#[test]
fn a_file_that_cannot_be_made_cold_gives_only_cached_figures() {
    let (sandbox, memory) = (Sandbox::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    let in_memory = memory.path().join("weights");
    fs::write(&in_memory, random(300_000)).unwrap();
    let served = sandbox.write("served", random(300_000));
    let holds = "import mmap, os, sys; pages = mmap.mmap(os.open(sys.argv[1], 0), 0, prot=mmap.PROT_READ); pages.read(); \
                 print(flush=True); sys.stdin.read()";
    let mut server = Command::new("python3");
    let mut server =
        server.args(["-c", holds]).arg(&served).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    server.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    for (path, reason) in [(in_memory, "tmpfs"), (served, "a server may have it mapped")] {
        sandbox.run(&format!("run file_load --backend cpu -- --model {} {SMALL}", path.display())).exits(0);
        let cold = sandbox.result("bandwidth", json!({"cache": "cold", "way": "pinned"}));
        assert!(cold["median"].is_null() && cold.to_string().contains(reason), "{cold}");
        sandbox.verified("best", json!({"cache": "cached"}));
    }
    assert!(server.wait().unwrap().success());
}

#[test]
fn selftest_catches_every_fault_in_every_way() {
    for backend in ["cpu", "wgpu"] {
        let line = format!("selftest file_load --backend {backend} --scratch-dir . --format json");
        let found = Sandbox::new().run(&line).exits(0).json();
        let cases = found["cases"].as_array().unwrap().iter().filter(|case| case["metric"] == "bandwidth");
        assert_eq!(cases.filter(|case| case["caught"] == true).count(), 2 * WAYS.len() * 4, "{found}");
    }
}
