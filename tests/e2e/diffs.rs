//! `diff`, between files and since a git revision.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox};

const SHARED: &str = "defaults repeats=3\nprobe \"memory\" { params gib=1; expect \"read\" min=\"80%\"; }\n";

fn git(sandbox: &Sandbox, script: &str) {
    let git = "git() { command git -c user.name=t -c user.email=t@example.com -c commit.gpgsign=false \"$@\"; }";
    Ran::of(&mut sandbox.shell(&format!("set -e; {git}; {script}"))).exits(0);
}

/// Two boards that share a part, one that does not, and a TOML file that is no plan.
fn repository() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("plans/parts/shared ü.kdl", SHARED);
    sandbox.write("plans/a.kdl", "plan \"a\"\ninclude \"parts/shared ü.kdl\"\nreport \"r.md\" template=\"r.j2\"");
    sandbox.write("plans/b.toml", "include = ['parts/shared ü.kdl']\n[defaults]\nrepeats = 2");
    sandbox.write("plans/c.kdl", "probe \"memory\"");
    sandbox.write("plans/r.j2", "{{ run_id }}");
    sandbox.write("Cargo.toml", "[package]\nname = 'x'");
    git(&sandbox, "git init -q; git add -A; git commit -qm plans");
    sandbox
}

fn changes(ran: Ran) -> Vec<String> {
    let line = |change: &Value| ["plan", "kind", "what"].map(|key| change[key].as_str().unwrap()).join(" ");
    ran.json()["changes"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn spelling_is_no_change() {
    let sandbox = Sandbox::new();
    sandbox.write("old.kdl", SHARED);
    let toml = "# new\r\n[[probe]]\r\nexpect = [{ min = '80 %', metric = 'read' }]\r\nname = 'memory'\r\nparams.size = '1024MiB'";
    sandbox.write("elsewhere/new.TOML", toml);
    let ran = sandbox.run("diff old.kdl elsewhere/new.TOML --exit-code --format json").exits(0);
    assert_eq!(ran.json(), json!({ "changes": [] }));
    sandbox.run("diff old.kdl gone.kdl").exits(2).says("gone.kdl");
}

#[test]
fn a_changed_include_shows_in_each_plan_that_it_touches() {
    let sandbox = repository();
    sandbox.run("diff --git HEAD --exit-code").exits(0).says("No plan changes");
    sandbox.write("plans/parts/shared ü.kdl", SHARED.replace("=3", "=6").replace("80%", "70%"));
    sandbox.write("Cargo.toml", "[package]\nname = 'y'");
    let expected = [
        "plans/a.kdl changed repeats",
        "plans/a.kdl changed expect read min loosened",
        "plans/a.kdl changed steps",
        "plans/a.kdl changed estimated time",
        "plans/b.toml changed expect read min loosened",
    ];
    assert_eq!(changes(sandbox.run("diff --git HEAD --format json --exit-code").exits(1)), expected);
    assert_eq!(changes(sandbox.run("diff --git HEAD plans/b.toml --format json").exits(0)), expected[4..]);
    git(&sandbox, "git commit -qam looser");
    let below = Ran::of(&mut sandbox.shell("cd plans/parts; \"$0\" diff --git HEAD~ --format json . "));
    assert_eq!(changes(below.exits(0)), expected);
    insta::assert_snapshot!(sandbox.run("diff --git HEAD~ plans/b.toml --format markdown").exits(0).stdout, @r"
    ## Plan changes

    1 change in 1 plan; 1 limit loosened.

    ### `plans/b.toml`

    | Change | Entry | What | Old | New |
    |---|---|---|---|---|
    | **loosened** | `memory` | `expect read min` | `80%` | `70%` |
    ");
}

#[test]
fn plans_that_come_go_or_break_and_templates_that_change() {
    let sandbox = repository();
    sandbox.write("plans/r.j2", "{{ env }}");
    fs::remove_file(sandbox.path("plans/c.kdl")).unwrap();
    sandbox.write("plans/new.kdl", "probe \"command\" { run \"touch\" \"ran\"; }");
    let found = changes(sandbox.run("diff --git HEAD --format json").exits(0));
    for change in [
        "plans/a.kdl changed report r.md: template r.j2 from line 1",
        "plans/c.kdl removed entry",
        "plans/new.kdl added command",
    ] {
        assert!(found.iter().any(|line| line == change), "{change} is not in {found:?}");
    }
    sandbox.write("plans/b.toml", "include = ['parts/gone.kdl']");
    sandbox.run("diff --git HEAD").exits(2).says("plans/b.toml:1:12").says("plans/new.kdl");
    sandbox.run("diff --git no-such-branch").exits(2).says("is not a revision");
    assert!(!sandbox.path("plans/ran").exists());
}

#[test]
fn an_authors_text_stays_text_in_a_comment_and_a_flood_hides_no_loosened_limit() {
    let sandbox = Sandbox::new();
    let sizes: String = (1..3000).map(|mib| format!(" \"{mib}MiB\"")).collect();
    let command = r#"probe "command" { run "a|b\n`x` @team <img src=x> [l](u)"; }"#;
    sandbox.write("old.toml", "[[probe]]\nname = 'memory'\nexpect = [{ metric = 'read', min = '80%' }]");
    sandbox.write("new.kdl", format!("probe \"memory\" {{ sweep \"size\"{sizes}; }}\n{command}"));
    let comment = sandbox.run("diff old.toml new.kdl --format markdown").exits(0).says("did not fit").stdout;
    assert!(comment.len() < 65_536 && comment.contains("**loosened**"));
    let mut page = String::new();
    pulldown_cmark::html::push_html(
        &mut page,
        pulldown_cmark::Parser::new_ext(&comment, pulldown_cmark::Options::ENABLE_TABLES),
    );
    assert!(page.contains(r"a|b\n`x` @team &lt;img src=x&gt; [l](u)") && !page.contains("<img"), "{}", &page[..2000]);
}

#[test]
fn a_script_that_a_plan_names_is_part_of_it() {
    let sandbox = repository();
    sandbox.write("plans/d.kdl", r#"probe "command" { run "python3" "bench.py" "--key" "./secret.txt"; }"#);
    sandbox.write("plans/bench.py", "import os\nprint(1)\n");
    sandbox.write("plans/secret.txt", "old password");
    git(&sandbox, "git add -A; git commit -qm scripts");

    sandbox.write("plans/bench.py", "import os\nprint(2)\n");
    sandbox.write("plans/secret.txt", "new password");
    let ran = sandbox.run("diff --git HEAD --exit-code").exits(1).says("line 2: print(1) -> line 2: print(2)");
    assert!(ran.stdout.contains("the file secret.txt") && !ran.stdout.contains("password"), "{}", ran.stdout);
    git(&sandbox, "git checkout -q .; git rm -q plans/bench.py");
    assert_eq!(changes(sandbox.run("diff --git HEAD --format json")), ["plans/d.kdl removed the file bench.py"]);
    sandbox.run("diff --git HEAD plans/bench.py --format markdown").exits(0).says("**deleted**");
}

#[test]
fn three_dots_compare_from_the_merge_base_and_leave_the_working_tree_out() {
    let sandbox = repository();
    git(
        &sandbox,
        "git branch -M main; git checkout -qb topic; echo 'probe \"memory\" repeats=1' > plans/c.kdl; git commit -qam topic
         git checkout -q main; git rm -q plans/b.toml; git commit -qm later; git checkout -q topic; rm plans/a.kdl",
    );
    let plans = |range: &str| {
        let found = changes(sandbox.run(&format!("diff --git {range} --format json")).exits(0));
        std::collections::BTreeSet::from_iter(found.iter().map(|line| line.split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(Vec::from_iter(plans("main...HEAD")), ["plans/c.kdl"]);
    assert_eq!(Vec::from_iter(plans("main..HEAD")), ["plans/b.toml", "plans/c.kdl"]);
    sandbox.run("diff --git main...nowhere").exits(2).says("is not a revision");
}

#[test]
fn check_takes_a_folder_and_both_commands_warn() {
    let sandbox = repository();
    let ran = sandbox.run("check plans").exits(0).says("plans/a.kdl").says("plans/b.toml").says("plans/c.kdl");
    assert!(!ran.stdout.contains("shared"), "{}", ran.stdout);
    sandbox.write("plans/c.kdl", "defaults deadline=\"1s\"\nprobe \"memory\" { if 0; }");
    let warnings = sandbox.run("check . --format json").exits(0).json()["warnings"].take();
    assert_eq!([&warnings[0]["code"], &warnings[1]["code"]], ["if_is_true", "past_deadline"]);
    sandbox.run("check plans/c.kdl").exits(0).says("1 entry").says("plans/c.kdl:2");
    sandbox.run("diff --git HEAD").exits(0).says("past the deadline of 1 s");
    sandbox.run("diff --git HEAD --format markdown").exits(0).says("**Warning** in `plans/c.kdl`");

    sandbox.write("plans/parts/shared ü.kdl", "probe \"memroy\"");
    sandbox.run("check plans").exits(2).says("memroy");
    sandbox.write("empty/Cargo.toml", "[package]");
    sandbox.run("check empty").exits(2).says("holds no plan");
}

#[test]
fn a_comment_has_a_shared_change_once_and_only_the_words_that_changed() {
    let sandbox = repository();
    let part = r##"probe "command" id="serve" {
        run "llama-bench" "--model" "/models/llama-3.1-8b.gguf" "--n-gpu-layers" "99" "--batch-size" "512" "--output" "json"
        metric "rate" pattern=#"(\d+\.\d+) t/s"# unit="tok/s"
        expect "rate" min=40
    }"##;
    sandbox.write("plans/parts/shared ü.kdl", part);
    git(&sandbox, "git commit -qam serve");
    let edited = part.replace("\"99\"", "\"20\"").replace("t/s\"#", "t/s \"#").replace("serve", "llama");
    sandbox.write("plans/parts/shared ü.kdl", edited);
    insta::assert_snapshot!(sandbox.run("diff --git HEAD --format markdown").exits(0).stdout, @r#"
    ## Plan changes

    3 changes in 2 plans; 1 check loosened; 1 change to commands or templates.

    ### In 2 plans: `plans/a.kdl`, `plans/b.toml`

    | Change | Entry | What | Old | New |
    |---|---|---|---|---|
    | **loosened** | `llama` | `metric rate` | `"(\d+\.\d+) t/s" in …` | `"(\d+\.\d+) t/s " in …` |
    | **runs** | `llama` | `command` | `… "--n-gpu-layers" "99" "--batch-size" …` | `… "--n-gpu-layers" "20" "--batch-size" …` |
    | changed | `llama` | `renamed` | `serve` | `llama` |
    "#);
}

#[test]
fn a_script_is_followed_by_any_name_and_one_that_a_check_relies_on_may_loosen() {
    let sandbox = repository();
    let plan = r#"setup { run "bash" "warm"; }
        probe "command" { run "./a.sh" "--threads" "8" "--keep" "--batch" "${n}"; sweep "n" 1 2 3; }
        probe "command" id="module" { run "python3" "-m" "bench"; }"#;
    for (name, text) in [("d.kdl", plan), ("warm", "sleep 9"), ("a.sh", "echo 1\necho 2"), ("bench.py", "pass")] {
        sandbox.write(&format!("plans/{name}"), text);
    }
    git(&sandbox, "git add -A; git commit -qm scripts; cd plans; git mv a.sh b.sh; echo >warm; echo x >bench.py");
    sandbox.write("plans/b.sh", "echo 1\necho 3");
    let edited = plan.replace("a.sh", "b.sh").replace("\"8\"", "\"4\"").replace("{n}", "{m}").replace("\"n\"", "\"m\"");
    sandbox.write("plans/d.kdl", edited);
    let ran = sandbox.run("diff --git HEAD --format markdown").exits(0).says("5 changes in 1 plan");
    let ran = ran.says("**may loosen** |  | `the file warm`").says("`the file b.sh, which was a.sh`");
    ran.says("`the file bench.py`").says("`swept key renamed` | `n` | `m`");

    git(&sandbox, "git add -A; git commit -qm more");
    sandbox.write("plans/c.kdl", "probe \"memory\" { if 0; }");
    sandbox.run("diff --git HEAD --exit-code").exits(0).says("warning: ").says("No plan changes");
}
