//! `check` and `--dry-run`, on the shipped plans, on those that the docs show, and on files past the limits.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::sandbox::{Ran, Sandbox};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files_in(folder: &str) -> Vec<PathBuf> {
    fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_built_in_plans_are_listed_and_run_by_name_in_an_empty_folder() {
    let sandbox = Sandbox::new();
    let listed = sandbox.run("check").exits(0).stdout;
    let names: Vec<_> = listed.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert!(
        ["gb10-nightly", "jetson-orin", "rtx5090", "strix-halo", "h100", "quick", "smoke"]
            .iter()
            .all(|name| names.contains(name)),
        "{listed}"
    );
    for name in names {
        let schedule = sandbox.run(&format!("plan {name} --dry-run --format json")).exits(0).json();
        assert!(schedule["plan"] == name && !schedule["notes"].to_string().contains("deadline"), "{name}");
    }
    for command in ["plan", "check"] {
        sandbox.run(&format!("{command} gb10-nighty")).exits(2).says("did you mean \"gb10-nightly\"?");
    }
    sandbox.run("plan gb10-nightly --backend cpu").exits(4).says("--any-board");
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn the_tour_is_one_plan_in_both_syntaxes() {
    let sandbox = Sandbox::new();
    for file in files_in("tests/fixtures/plans") {
        fs::copy(&file, sandbox.path(file.file_name().unwrap())).unwrap();
    }
    sandbox.run("diff tour.kdl tour.toml --exit-code").exits(0);
    let [kdl, toml] = ["kdl", "toml"].map(|end| sandbox.run(&format!("plan tour.{end} --dry-run --format json")));
    let schedule = kdl.exits(0).json();
    assert_eq!((&schedule, schedule["steps"].as_array().unwrap().len()), (&toml.json(), 83));
}

/// A page's blocks share a folder. One that opens with a comment holding only a file name is saved under that name.
#[test]
fn every_plan_that_the_docs_show_is_valid() {
    let specs = files_in("probes").into_iter().map(|folder| folder.join("spec.md"));
    let pages = files_in("").into_iter().chain(files_in("docs")).chain(specs);
    let mut checked = 0;
    for page in pages.filter(|page| page.is_file() && page.extension().is_some_and(|end| end == "md")) {
        let (sandbox, mut plans) = (Sandbox::new(), Vec::new());
        let text = fs::read_to_string(&page).unwrap();
        for (number, block) in text.split("\n```").skip(1).step_by(2).enumerate() {
            let (language, body) = block.split_once('\n').unwrap_or_default();
            let title = body.lines().next().unwrap_or("").trim_matches(['/', '#', '{', '}', ' ']);
            let is_name = title.contains('.') && !title.contains([' ', ':']);
            let name = if is_name { title.to_owned() } else { format!("block-{number}.{language}") };
            let is_plan = ["[[probe]]", "[[amend]]", "[defaults]"].iter().any(|table| body.contains(table));
            if language == "kdl" || (language == "toml" && is_plan) {
                plans.push(name.clone());
            } else if language != "jinja" {
                continue;
            }
            sandbox.write(&name, body);
        }
        // A `.cu` file is only read, and not compiled.
        let sources = text.split('"').filter(|word| word.ends_with(".cu") && !word.contains(char::is_whitespace));
        sources.for_each(|name| _ = sandbox.write(name, ""));
        for plan in &plans {
            let ran = sandbox.run(&format!("check {plan}"));
            assert_eq!(ran.code, Some(0), "{}\n{}", page.display(), ran.stderr);
        }
        if page.ends_with("docs/plans.md") {
            sandbox.run("diff lab.kdl lab.toml --exit-code").exits(0);
        }
        checked += plans.len();
    }
    assert!(checked >= 8, "only {checked} plans were found");
}

#[test]
fn check_reports_every_fault_of_every_file_in_its_place() {
    let sandbox = Sandbox::new();
    sandbox.write("a.kdl", "include \"parts/b.toml\"\nprobe \"memroy\"\nreport \"r.md\" template=\"t.j2\"\n");
    sandbox.write("parts/b.toml", "[[probe]]\nname = 'memory'\nexpect = [{ metric = 'read', min = '5 ms' }]\n");
    sandbox.write("t.j2", "fine\n{% if %}\n");
    sandbox.write("c.kdl", "probe \"memory\" {");
    let found = sandbox.run("check a.kdl c.kdl gone.kdl --format json").exits(2).json();
    let place = |fault: &serde_json::Value| json!([fault["code"], fault["file"], fault["line"], fault["column"]]);
    assert_eq!(
        found["diagnostics"].as_array().unwrap().iter().map(place).collect::<Vec<_>>(),
        [
            json!(["unknown_probe", "a.kdl", 2, 7]),
            json!(["value", "parts/b.toml", 3, 36]),
            json!(["template", "t.j2", 2, 1]),
            json!(["syntax", "c.kdl", 1, 16]),
            json!(["unreadable", "gone.kdl", null, null]),
        ]
    );
    sandbox.run("plan a.kdl").exits(2).says("a.kdl:2:7").says("did you mean \"memory\"?");
    assert!(!sandbox.path("runs").exists());

    sandbox.write("empty.kdl", "");
    sandbox.write("part.kdl", "defaults repeats=7");
    sandbox.run("check empty.kdl part.kdl").exits(2).says("empty.kdl:1:1").says("part.kdl: ok");
}

#[test]
fn a_dry_run_runs_nothing_and_draws_awkward_ids_as_text() {
    let body = r#"probe "command" id="a \"b\" <c>" { run "touch" "ran"; needs-memory "3GiB"; under "cpu5"; }
        probe "memory" { params gib=2 metrics="read"; after "a \"b\" <c>"; }"#;
    let sandbox = Sandbox::with_plan("", body);
    let dry_run = |format: &str| sandbox.run(&format!("plan plan.kdl --dry-run --format {format}")).exits(0);
    dry_run("text").says("4 steps, estimated time").says("3 GiB on the host");
    dry_run("mermaid").says("s1[\"a #34;b#34; #60;c#62;/cpu5/r1\"]").says("s2 --> s3");
    let steps = dry_run("json").json()["steps"].take();
    let kinds: Vec<_> = steps.as_array().unwrap().iter().map(|step| step["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["load-warmup", "probe", "load-stop", "probe"]);
    assert_eq!((&steps[3]["after"][0], &steps[3]["params"]["size"]), (&steps[2]["id"], &json!(2u64 << 30)));

    let graph = sandbox.write("plan.dot", dry_run("dot").stdout);
    let drawn = Ran::of(Command::new("dot").arg("-Tsvg").arg(graph)).exits(0).stdout;
    assert!(drawn.contains("a &quot;b&quot; &lt;c&gt;/cpu5/r1") && drawn.matches("class=\"edge\"").count() == 3);
    assert!(!sandbox.path("ran").exists() && !sandbox.path("runs").exists());
}

#[test]
fn past_a_limit_the_refusal_fits_in_a_gibibyte() {
    let sandbox = Sandbox::new();
    let sweeps: String = (0..12).map(|key| format!("sweep \"k{key}\" 0 1 2 3 4 5 6 7 8 9\n")).collect();
    for level in 0..40 {
        sandbox.write(&format!("{level}.kdl"), format!("include \"{0}.kdl\" \"./{0}.kdl\"", level + 1));
    }
    let plans = [
        "a {".repeat(10_000) + &"}".repeat(10_000),
        "/*".repeat(10_000) + &"*/".repeat(10_000),
        "a /-{".repeat(24) + &"}".repeat(24),
        format!("/* {} */", "* ".repeat(600_000)),
        format!("probe \"command\" run=\"x\" {{\n{sweeps}}}"),
        "include \"0.kdl\"".into(),
        "include \"/dev/zero\"".into(),
    ];
    for plan in plans {
        sandbox.write("p.kdl", plan);
        for command in ["check p.kdl", "plan p.kdl --dry-run", "diff p.kdl smoke"] {
            Ran::of(&mut sandbox.shell(&format!("ulimit -v 1048576; exec \"$0\" {command}"))).exits(2).says("limit");
        }
    }
    sandbox.write("p.kdl", format!("/* {} */ probe memory", "* ".repeat(100_000)));
    sandbox.run("check p.kdl").exits(0);
}

#[test]
fn a_validator_accepts_the_toml_plans_by_the_schema_and_rejects_slips() {
    let sandbox = Sandbox::new();
    sandbox.write("full.json", sandbox.run("check --schema").exits(0).stdout);
    sandbox.run("init --backend cpu new.toml").exits(0);
    let tools = crate::sandbox::tools();
    let validate = |schema: &str, plans: &[&str]| {
        let mut validator = Command::new(tools.join("python/bin/check-jsonschema"));
        Ran::of(validator.current_dir(sandbox.path("")).args(["--schemafile", schema]).args(plans))
    };
    let [committed, tour, halo] = ["docs/plan.schema.json", "tests/fixtures/plans/tour.toml", "plans/strix-halo.toml"]
        .map(|file| format!("{ROOT}/{file}"));
    for schema in ["full.json", &committed] {
        validate(schema, &[&tour, &halo, "new.toml"]).exits(0);
    }
    sandbox.write("key.toml", "[[probe]]\nname = 'memory'\nrepeets = 3");
    sandbox.write("choice.toml", "[defaults]\norder = 'random'");
    validate(&committed, &["key.toml", "choice.toml"]).exits(1).says("repeets").says("random");
    sandbox.write("param.toml", "[[probe]]\nname = 'memory'\nparams = { secnds = 1 }");
    validate("full.json", &["param.toml"]).exits(1).says("secnds");
}
