//! Each error is named, with its place and what to try.

use super::*;

/// Checks that the plan has exactly one error, at `place`, whose message holds `said`.
#[track_caller]
fn check(files: &[(impl AsRef<str>, impl AsRef<[u8]>)], place: &str, code: Code, said: &str) {
    let faults = load_with(files, &Options::default()).expect_err("the plan is invalid");
    let [fault] = &faults.0[..] else { panic!("{faults}") };
    assert!(
        fault.to_string().starts_with(place) && fault.code == code && fault.message.contains(said),
        "{:?} {fault}",
        fault.code
    );
}

#[test]
fn faults_in_an_entry() {
    let rows = [
        ("repeets 3", 1, Code::UnknownKey, "did you mean \"repeats\"?"),
        ("deadline \"1h\"", 1, Code::UnknownKey, "put it in defaults"),
        ("params secnds=1", 8, Code::UnknownParameter, "\"seconds\"?"),
        ("sweep \"sise\" 1 2", 7, Code::UnknownParameter, "\"size\"?"),
        ("under \"idel\"", 7, Code::UnknownCondition, "\"idle\"?"),
        ("under \"cpu150\"", 7, Code::Value, "over 100%"),
        ("after \"memroy\"", 7, Code::UnknownEntry, "\"memory\"?"),
        ("after \"memory\"", 7, Code::Cycle, "memory -> memory"),
        ("expect \"raed\" min=\"1 GB/s\"", 8, Code::UnknownMetric, "\"read\"?"),
        ("expect \"read\" min=\"5 ms\"", 19, Code::Value, "a duration, not a bandwidth"),
        ("expect read min=\"5 ms\"", 17, Code::Value, "a duration, not a bandwidth"),
        ("expect \"read\" min=\"1%\" min=\"2%\"", 24, Code::Duplicate, "\"min\" is given twice"),
        ("expect read min=\"1%\" min=\"2%\"", 22, Code::Duplicate, "\"min\" is given twice"),
        ("expect \"read\" min=\"9%\" max=\"2%\"", 1, Code::Value, "min is above max"),
        ("expect \"read\" min=\"9%\" under=\"io\"", 30, Code::UnknownCondition, "not measured under"),
        ("expect \"read\"", 1, Code::Missing, "no limit"),
        ("pin-cpus 0; pin_cpus 1", 13, Code::Duplicate, "twice"),
        ("sweep \"size\" \"1GiB\" \"1024MiB\"", 21, Code::Duplicate, "twice"),
        ("params size=\"2G\"", 13, Code::Value, "\"2GiB\""),
        ("params size=2GiB", 13, Code::Syntax, "write \"2GiB\""),
        ("timeout 5 min", 11, Code::Value, "write \"5 min\""),
        ("timeout \"1,5s\"", 9, Code::Value, "\"1.5s\""),
        ("timeout 5", 9, Code::Value, "\"5s\""),
        ("timeout “5m”", 9, Code::Quotes, "curly quotes"),
        ("timeout \"5m", 9, Code::Syntax, "never closed"),
        ("timeout \"${t}\"", 9, Code::UnknownVariable, "\"t\""),
        ("repeats = 3", 9, Code::Syntax, "takes no ="),
        ("repeats 0", 9, Code::Value, "1 or more"),
        ("run \"x\"", 1, Code::UnknownKey, "\"command\" alone"),
        ("pin-cpus 0 2; expect \"read\" cpu=1 min=\"1%\"", 33, Code::Value, "not measured on cpu 1"),
        ("params size=2 GiB", 13, Code::Quotes, "write \"2 GiB\""),
        ("size \"2GiB\"", 1, Code::UnknownKey, "go in params"),
        ("under \"idle\", \"io\"", 13, Code::Syntax, "not by commas"),
        ("expect \"read\" min=\"9%\" of=\"idle\"", 27, Code::Value, "with itself"),
        ("settle below=\"50C\"", 1, Code::Value, "within"),
    ];
    for (line, column, code, said) in rows {
        check(&[("p.kdl", format!("probe \"memory\" {{\n{line}\n}}\n"))], &format!("p.kdl:2:{column}:"), code, said);
    }
}

#[test]
fn faults_in_toml() {
    let rows = [
        ("repeets = 3", 1, Code::UnknownKey, "\"repeats\"?"),
        ("expect = [{ metric = 'read', min = '5 ms' }]", 36, Code::Value, "not a bandwidth"),
        ("expect = [{ min = '5%' }]", 11, Code::Missing, "no metric"),
        ("name = 'mma'", 1, Code::Duplicate, "\"name\" is given twice"),
        ("params = { size = 2GiB }", 19, Code::Syntax, "write \"2GiB\""),
        ("timeout = “5m”", 11, Code::Syntax, "curly quotes"),
        ("repeats =\u{a0}3", 10, Code::Syntax, "no-break"),
        ("```", 1, Code::Syntax, "Markdown"),
        ("timeout = 00:05:00", 11, Code::Value, "needs quotes"),
        ("board = 'GB10'", 1, Code::UnknownKey, "above the first [table]"),
    ];
    for (line, column, code, said) in rows {
        check(
            &[("p.toml", format!("[[probe]]\nname = 'memory'\n{line}\n"))],
            &format!("p.toml:3:{column}:"),
            code,
            said,
        );
    }
}

#[test]
fn faults_across_nodes_and_files() {
    let one = |text: &str, place, code, said| check(&[("p.kdl", text), ("t", "fine\n{% broken")], place, code, said);
    one("probe \"mmemory\"", "p.kdl:1:7:", Code::UnknownProbe, "\"memory\"?");
    one("probe \"mma\"\nprobe \"mma\"", "p.kdl:2:7:", Code::Duplicate, "used twice");
    one(
        "probe \"mma\" id=\"a\" after=\"b\"\nprobe \"mma\" id=\"b\" after=\"a\"",
        "p.kdl:1:",
        Code::Cycle,
        "a -> b -> a",
    );
    one("probe \"mma\"\nreport \"x\" template=\"t\"", "t:2:1:", Code::Template, "unclosed");
    one("probe \"command\" run=\"x\" { metric \"m\" pattern=\"[0-9]+\"; }", "p.kdl:1:46:", Code::Value, "no group");
    one("probe \"command\" run=\"x\" { metric \"m\" pattern=\"(\\d+)\"; }", "p.kdl:1:48:", Code::Syntax, "write \\\\d");
    one("plan \"p\" version=2\nprobe \"mma\"", "p.kdl:1:18:", Code::Value, "version 1");
    one("include \"gone.kdl\"\namend \"x\"", "p.kdl:1:9:", Code::Unreadable, "gone.kdl");
    one("// nothing", "p.kdl:1:1:", Code::Missing, "measures nothing");
    for file in ["../x", "/x", "summary.json", "plots/a.svg", "a/../report.md"] {
        check(
            &[("p.kdl", format!("probe \"mma\"\nreport \"{file}\" template=\"t\"")), ("t", String::new())],
            "p.kdl:2:8:",
            Code::Value,
            "run",
        );
    }
    check(
        &[("p.kdl", "include \"d/q.toml\""), ("d/q.toml", "\ninclude = '../p.kdl'")],
        "d/q.toml:2:11:",
        Code::Cycle,
        "p.kdl -> d/q.toml -> p.kdl",
    );
    check(&[("p.kdl", b"// ok\n// f\xfcr")], "p.kdl:2:5:", Code::Encoding, "save it as UTF-8");
}

#[test]
fn one_pass_finds_every_fault() {
    let files = [
        (
            "p.kdl",
            "include \"q.toml\"\ndefaults bakend=\"cpu\" timeout=5\nprobe \"nope\" under=\"x\"\nprobe \"memory\" { params a=1 size=\"2G\"; }",
        ),
        ("q.toml", "bord = 'x'"),
    ];
    let faults = load_with(&files, &Options::default()).unwrap_err();
    let places: Vec<_> =
        faults.0.iter().map(|fault| format!("{}:{}", fault.file.as_ref().unwrap(), fault.line.unwrap())).collect();
    assert_eq!(places, ["p.kdl:2", "p.kdl:2", "p.kdl:3", "p.kdl:3", "p.kdl:4", "p.kdl:4", "q.toml:1"]);
}

#[test]
fn past_a_limit_the_refusal_names_it() {
    let limit = |name, text: String, said| check(&[(name, text)], name, Code::Limit, said);
    limit("p.kdl", "a {".repeat(10_000), "16 deep");
    limit("p.kdl", "/*".repeat(10_000) + &"*/".repeat(10_000), "16 deep");
    limit("p.kdl", "a /-{".repeat(24) + &"}".repeat(24), "16 deep");
    limit("p.toml", format!("a = {}{}", "[".repeat(10_000), "]".repeat(10_000)), "16 deep");
    limit("p.kdl", " ".repeat(1 << 20) + "\n", "1 MiB");
    let sweeps: String = (0..12).map(|key| format!("sweep \"k{key}\" 0 1 2 3 4 5 6 7 8 9\n")).collect();
    limit("p.kdl", format!("probe \"command\" run=\"x\" {{\n{sweeps}}}"), "100,000");
    limit("p.kdl", "probe \"mma\" repeats=50001 settle=\"1s\"".into(), "100002 steps");
    let vars: String =
        (0..12).map(|n| format!("var \"v{n}\" \"{}\"\n", format!("${{v{}}}", n + 1).repeat(10))).collect();
    limit("p.kdl", format!("{vars}var \"v12\" \"{}\"\nprobe \"command\" run=\"${{v0}}\"", "x".repeat(9999)), "64 MiB");

    let doubling = |depth: usize| -> Vec<_> {
        let level = |n| (format!("{n}.kdl"), format!("include \"{0}.kdl\" \"./{0}.kdl\"", n + 1));
        (0..depth).map(level).chain([(format!("{depth}.kdl"), "probe \"mma\"".into())]).collect()
    };
    assert_eq!(valid(&doubling(16)).entries.len(), 1);
    assert!(load_with(&doubling(40), &Options::default()).unwrap_err().to_string().contains("16 deep"));
}

#[test]
fn what_the_parsers_would_choke_on_is_read_below_the_limits() {
    let comment = format!("/* {} */", "* ".repeat(20_000));
    let dashed = "/-{ a ".repeat(16) + &"}".repeat(16);
    assert_eq!(kdl(&format!("{comment}\nprobe mma {dashed}")), kdl("probe \"mma\""));
}

#[test]
fn a_slashdash_cannot_follow_another() {
    check(&[("p.kdl", "/- ".repeat(10_000))], "p.kdl:1:4:", Code::Syntax, "follows another");
}

#[test]
fn a_duplicate_toml_key_hides_no_other_fault() {
    let text = "[[probe]]\nname = 'memory'\nrepeats = 1\nrepeats = 2\nunder = 'idel'";
    let faults = load_with(&[("p.toml", text)], &Options::default()).unwrap_err();
    assert_eq!(faults.0.iter().map(|fault| fault.code).collect::<Vec<_>>(), [Code::Duplicate, Code::UnknownCondition]);
}

#[test]
fn a_limit_on_a_metric_that_is_left_out_is_refused() {
    let plan = |space: &str| format!("probe \"memory\" {{ {space}\nexpect \"copy\" min=\"1 GB/s\"; }}");
    check(&[("p.kdl", plan("params metrics=\"read\""))], "p.kdl:2:8:", Code::UnknownMetric, "does not measure");
    kdl(&plan("sweep \"metrics\" \"read\" \"copy\""));
}

#[test]
fn what_a_template_names_is_checked_too() {
    let files = |text: &str| {
        let plan = "probe \"mma\"\nreport \"r\" template=\"d/t\"";
        [("p.kdl", plan), ("d/t", text), ("d/bad", "\n{% broken"), ("d/loop", "{% include 'loop' %}")]
            .map(|(name, text)| (name, text.to_owned()))
    };
    check(&files("{%- import 'bad' as b -%}"), "d/bad:2:1:", Code::Template, "unclosed");
    check(&files("\n{% from \"gone\" import x %}"), "d/t:2:1:", Code::Unreadable, "d/gone");
    check(&files("{% include '../p.kdl' %}"), "d/t:1:1:", Code::Unreadable, "only its own folder");
    check(&files(&"{% include 'x' ignore missing %}".repeat(300)), "p.kdl:2:", Code::Limit, "over 256");
    let fine = "{% extends 'report.md.j2' %}{# {% include 'a' %} #}{% raw %}{% include 'b' %}{% endraw %}\
                {% include 'c' ~ x %}{% include ['d', 'loop'] %}{% include 'builtin/nightly' %}";
    assert_eq!(valid(&files(fine)).reports[0].parts.keys().collect::<Vec<_>>(), ["loop"]);
}
