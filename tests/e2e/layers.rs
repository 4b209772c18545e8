//! The structure that `docs/architecture.md` describes, held against the sources.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The folders of `engine/` that only gather modules, each of which has a layer of its own.
const GROUPS: [&str; 5] = ["base", "measure", "results", "run", "tools"];

/// The only modules that may name each of these.
const CONFINED: [(&str, &str); 8] = [
    (r"cudarc::|wgpu::|ash::", "measure::backend"),
    (r"nvml_wrapper\w*::", "measure::host"),
    (r"Guard::new", "run::runner"),
    (r"knus::|petgraph::", "plan"),
    (r"minijinja::", "report base::units"),
    (r"plotters::", "report"),
    (r"ratatui::", "tools::top"),
    (r"clap::|e?println!|ExitCode|process::exit", "cli"),
];

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn rust_files(folders: &[&str]) -> Vec<PathBuf> {
    let all = folders.iter().flat_map(|folder| files(&Path::new(ROOT).join(folder)));
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Each file's module, path and code, without its comments and tests.
fn sources() -> Vec<(String, PathBuf, String)> {
    let source = |path: PathBuf| {
        let relative = path.strip_prefix(ROOT).unwrap();
        let module = module_of(&relative.with_extension("").to_str().unwrap().replace('/', "::"));
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        (module, relative.to_owned(), code.filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n"))
    };
    let all = rust_files(&["engine", "probes"]).into_iter().map(source);
    let only_in_tests = |path: &Path| {
        if path.iter().any(|folder| folder == "tests") {
            return true;
        }
        let siblings = fs::read_to_string(Path::new(ROOT).join(path).with_file_name("mod.rs")).unwrap_or_default();
        siblings.contains(&format!("#[cfg(test)]\nmod {};", path.file_stem().unwrap().display()))
    };
    let only_lists_modules = |module: &str| module == "lib" || module == "main" || module.ends_with("::mod");
    all.filter(|(module, path, _)| !only_lists_modules(module) && !only_in_tests(path)).collect()
}

/// Each module's row in the table of layers.
fn layers() -> BTreeMap<String, usize> {
    let page = include_str!("../../docs/architecture.md");
    let table = page.split_once("## Layers").unwrap().1.split("\n## ").next().unwrap();
    let rows = Regex::new(r"(?m)^\| (\d+) \| `([\w:]+)`").unwrap();
    rows.captures_iter(table).map(|row| (row[2].to_owned(), row[1].parse().unwrap())).collect()
}

/// The module with a row in the table that holds a path: `run::runner` for `engine::run::runner::child`.
fn module_of(path: &str) -> String {
    let words: Vec<_> = path.trim_start_matches("engine::").split("::").collect();
    words[..if GROUPS.contains(&words[0]) { words.len().min(2) } else { 1 }].join("::")
}

/// The module of each path after `crate::`, inside braces too. `crate::ptx` is an exported macro, and no module.
fn imports(code: &str) -> Vec<String> {
    let paths = Regex::new(r"crate::((?:\w+::)*)(\w+|\{[^;]*\};)").unwrap();
    let nested = Regex::new(r"::(\{[^{}]*\})").unwrap();
    let modules = |path: regex::Captures| {
        let bare = nested.replace_all(&path[2], "");
        let ends = bare.split(',').map(|end| end.trim_matches(|c: char| !c.is_alphanumeric()));
        ends.filter(|end| !end.is_empty()).map(|end| module_of(&format!("{}{end}", &path[1]))).collect::<Vec<_>>()
    };
    paths.captures_iter(code).filter(|path| &path[2] != "ptx").flat_map(modules).collect()
}

#[test]
fn a_module_imports_only_from_the_layers_above_its_own() {
    let sample = "use crate::{plan::{x, y}, run::load::z, cli};\nuse crate::base::{sys, units};\ncrate::probes::g()";
    assert_eq!(imports(sample), ["plan", "run::load", "cli", "base::sys", "base::units", "probes"]);
    let (layers, mut wrong) = (layers(), Vec::new());
    let layer = |module: &str| *layers.get(module).unwrap_or_else(|| panic!("docs/architecture.md omits {module}"));
    for (module, path, code) in sources() {
        let upward = |used: &String| *used != module && layer(used) >= layer(&module);
        wrong.extend(imports(&code).into_iter().filter(upward).map(|used| format!("{} uses {used}", path.display())));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_engine_has_ten_entries_at_most_and_uses_no_side_tool() {
    assert!(Path::new(ROOT).join("engine").read_dir().unwrap().count() <= 10);
    let mut engine = sources();
    engine.retain(|(module, _, code)| {
        !["cli", "tools", "probes"].iter().any(|top| module.starts_with(top)) && code.contains("crate::tools")
    });
    assert!(engine.is_empty(), "{:#?}", engine.iter().map(|(_, path, _)| path).collect::<Vec<_>>());
}

#[test]
fn a_file_of_analysis_imports_only_those_listed_before_it() {
    let list = include_str!("../../engine/results/analysis/mod.rs");
    let place = |module: &str| list.find(&format!("mod {module};"));
    let siblings = Regex::new(r"(?:super::|analysis::)+(\w+|\{[^;]*\})").unwrap();
    let mut wrong = Vec::new();
    for (_, path, code) in sources() {
        let Ok(within) = path.strip_prefix("engine/results/analysis") else { continue };
        let Some(own) = place(Path::new(within.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap()) else {
            continue;
        };
        for used in siblings.captures_iter(&code) {
            let later = used[1].split(['{', '}', ',', ' ']).filter(|name| place(name).is_some_and(|at| at > own));
            wrong.extend(later.map(|name| format!("{} uses {name}", path.display())));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_library_stays_in_the_module_that_wraps_it() {
    let mut wrong = Vec::new();
    for (words, home) in CONFINED {
        let words = Regex::new(&format!(r"\b({words})")).unwrap();
        let outside = sources().into_iter().filter(|(module, ..)| !home.split(' ').any(|it| it == module));
        wrong.extend(outside.filter_map(|(_, path, code)| Some((path, words.find(&code)?.as_str().to_owned()))));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn only_code_that_runs_in_a_worker_opens_a_driver() {
    let opens =
        Regex::new(r"\bbackend::(\{[^;]*\b)?(open|discover|Calculator)\b|\b(harness|load)::run\(|\bprobes::run\(&?job")
            .unwrap();
    assert!(opens.is_match("use crate::measure::backend::{self, Calculator};") && opens.is_match("backend::open(&a)"));
    let in_worker = ["measure::backend", "measure::harness", "probes", "run::load", "run::worker"];
    let outside = sources().into_iter().filter(|(module, ..)| !in_worker.contains(&module.as_str()));
    let wrong: Vec<_> = outside.filter(|(.., code)| opens.is_match(code)).map(|(_, path, _)| path).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_file_opens_with_its_purpose_and_is_under_500_lines() {
    let unfit = |path: &PathBuf| {
        let text = fs::read_to_string(path).unwrap();
        text.lines().count() >= 500 || !text.starts_with("//!") && !path.ends_with("main.rs")
    };
    let wrong: Vec<_> = rust_files(&["engine", "probes", "tests"]).into_iter().filter(unfit).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_manual_has_no_broken_link_and_no_page_that_the_readme_omits() {
    let (link, readme) = (Regex::new(r"\]\(([^):#]+)[)#]").unwrap(), Path::new(ROOT).join("README.md"));
    let targets = |page: &Path| {
        let text = fs::read_to_string(page).unwrap();
        let prose: String = text.split("```").step_by(2).collect();
        link.captures_iter(&prose).map(|link| page.with_file_name(&link[1])).collect::<Vec<_>>()
    };
    let mut pages = files(&Path::new(ROOT).join("docs"));
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    let broken: Vec<_> =
        pages.iter().chain([&readme]).flat_map(|page| targets(page)).filter(|to| !to.exists()).collect();
    let omitted: Vec<_> = pages.iter().filter(|page| !targets(&readme).contains(page)).collect();
    assert!(broken.is_empty() && omitted.is_empty(), "broken: {broken:#?}\nomitted: {omitted:#?}");
}
