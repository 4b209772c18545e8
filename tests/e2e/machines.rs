//! The fake machines of `tests/fixtures/machines`, unpacked as sysroots.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::sandbox::Sandbox;

/// A sandbox that holds the machine `name` in its folder `root`.
pub fn machine(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/machines").join(name);
    add(&sandbox, &fs::read_to_string(fixture.with_extension("tree")).unwrap());
    if let Ok(answers) = fs::read(fixture.with_extension("json")) {
        sandbox.write("root/nvml.json", answers);
    }
    sandbox
}

/// Adds or replaces files, given in the form of a `.tree` file.
pub fn add(sandbox: &Sandbox, tree: &str) {
    let mut folder = "";
    for line in tree.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some((name, text)) = line.split_once(" = ") {
            sandbox.write(&format!("root/{folder}/{name}"), text.replace("\\n", "\n") + "\n");
        } else if let Some((name, target)) = line.split_once(" -> ") {
            let link = sandbox.path(format!("root/{folder}/{name}"));
            let target = target.strip_prefix("~/").map_or(target.into(), |inside| sandbox.path("root").join(inside));
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(target, link).unwrap();
        } else {
            folder = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).expect(line);
        }
    }
}

/// Changes some of NVML's answers for one GPU, at a stroke, so that a running command never sees half a file.
pub fn answer(sandbox: &Sandbox, gpu: usize, answers: Value) {
    let mut all = sandbox.json("root/nvml.json");
    all["devices"][gpu].as_object_mut().unwrap().extend(answers.as_object().unwrap().clone());
    fs::rename(sandbox.write("nvml.next", all.to_string()), sandbox.path("root/nvml.json")).unwrap();
}

/// Asserts that `actual` has all that `expected` has. Lists must be equally long, and numbers are compared by value.
#[track_caller]
pub fn assert_holds(actual: &Value, expected: Value) {
    fn holds(actual: &Value, expected: &Value) -> bool {
        match (actual, expected) {
            (Value::Object(all), Value::Object(some)) => {
                some.iter().all(|(key, value)| all.get(key).is_some_and(|found| holds(found, value)))
            }
            (Value::Array(all), Value::Array(each)) => {
                all.len() == each.len() && all.iter().zip(each).all(|(found, value)| holds(found, value))
            }
            (Value::Number(found), Value::Number(number)) => found.as_f64() == number.as_f64(),
            _ => actual == expected,
        }
    }
    assert!(holds(actual, &expected), "expected {expected}\nin {actual}");
}
