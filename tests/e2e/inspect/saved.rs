//! A saved `inspect --format json`, in the place of its binary.

use serde_json::json;

use super::*;

/// Without the one field that tells a saved report's answer from the file's own.
fn unmarked(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.remove("saved_in");
            fields.values_mut().for_each(|field| *field = unmarked(field.take()));
        }
        Value::Array(list) => list.iter_mut().for_each(|item| *item = unmarked(item.take())),
        _ => {}
    }
    value
}

fn save(sandbox: &Sandbox, arguments: &str) -> String {
    let report = sandbox.run(&format!("inspect {arguments} --format json")).stdout;
    sandbox.write("saved.json", &report);
    report
}

#[test]
fn it_answers_as_the_file_did_and_says_that_it_is_saved() {
    let (nvidia, amd) = (with_samples("nvidia"), with_samples("amd"));
    tool(&nvidia, "python3 -m zipfile -c two.whl both.a default.fatbin");
    let questions = [
        "inspect {}",
        "inspect {} --for sm_121 --driver 12.6",
        "inspect {} --for sm_90",
        "inspect {} --for gfx90a:xnack+",
        "inspect {} --kernel . --offset 2 --limit 3",
        "inspect {} --target sm_75",
        "occupancy {} --arch sm_90 --block 128",
    ];
    for (sandbox, file) in [(&nvidia, "two.whl"), (&nvidia, "hopper.cubin"), (&amd, "compressed.o")] {
        let ask = |file: &str| {
            questions.map(|question| {
                let ran = sandbox.run(&format!("{} --format json", question.replace("{}", file)));
                (ran.code, serde_json::from_str(&ran.stdout).ok().map(unmarked))
            })
        };
        let own = ask(file);
        save(sandbox, file);
        sandbox.remove(file);
        assert_eq!(ask("saved.json"), own, "{file}");
        sandbox.run("inspect saved.json").exits(0).says(&format!("{file} (as saved in saved.json)"));
    }
    nvidia.run("occupancy saved.json").exits(0).says("from the saved report saved.json");
    nvidia.run("inspect saved.json --extract out").exits(2).says("holds no code to extract");
    nvidia.write("other.json", "{\"changes\": []}");
    nvidia.run("inspect other.json").exits(2).says("is not what `inspect --format json` prints");
}

#[test]
fn one_that_was_made_with_a_selection_refuses_what_it_left_out() {
    let sandbox = with_samples("nvidia");
    save(&sandbox, "default.fatbin --target sm_75 --for sm_90");
    sandbox.run("inspect saved.json --for sm_90").exits(0).says("native code").says("made with a selection");
    sandbox.run("inspect saved.json --for sm_121").exits(2).says("does not hold whether it loads on sm_121");
    sandbox.run("inspect saved.json --target sm_90").exits(2).says("does not hold such a kernel");
    sandbox.run("occupancy saved.json --arch sm_75").exits(0);
    sandbox.run("occupancy saved.json --arch sm_90").exits(2).says("does not hold the code for sm_90a");
}

#[test]
fn one_of_the_first_release_is_read_and_its_unlinked_code_is_known() {
    let sandbox = with_samples("nvidia");
    let mut report: Value = serde_json::from_str(&save(&sandbox, "unlinked.o")).unwrap();
    assert_eq!(report["files"][0].as_object_mut().unwrap().remove("link_inputs"), Some(json!(0)));
    for object in report["objects"].as_array_mut().unwrap() {
        object.as_object_mut().unwrap().retain(|key, _| !["linkage", "member"].contains(&key.as_str()));
    }
    sandbox.write("saved.json", report.to_string());
    sandbox.run("inspect saved.json --for sm_80").exits(1).says("must be linked first");
}
