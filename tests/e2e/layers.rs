//! The structure that `docs/architecture.md` describes, held against the sources.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The only module that may name each of these.
const CONFINED: [(&str, &str); 6] = [
    (r"cudarc::|wgpu::|ash::", "backend"),
    (r"nvml_wrapper\w*::", "host"),
    (r"knus::|petgraph::", "plan"),
    (r"minijinja::|plotters::", "report"),
    (r"ratatui::", "dashboard"),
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
        let top = relative.strip_prefix("engine").unwrap_or(relative).iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs").to_owned();
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        (module, relative.to_owned(), code.filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n"))
    };
    let all = rust_files(&["engine", "probes"]).into_iter().map(source);
    let only_in_tests = |path: &Path| {
        let siblings = fs::read_to_string(Path::new(ROOT).join(path).with_file_name("mod.rs")).unwrap_or_default();
        siblings.contains(&format!("#[cfg(test)]\nmod {};", path.file_stem().unwrap().display()))
    };
    all.filter(|(module, path, _)| module != "lib" && module != "main" && !only_in_tests(path)).collect()
}

/// Each module's row in the table of layers.
fn layers() -> BTreeMap<String, usize> {
    let page = include_str!("../../docs/architecture.md");
    let table = page.split_once("## Layers").unwrap().1.split("\n## ").next().unwrap();
    let rows = Regex::new(r"(?m)^\| (\d+) \| `(\w+)`").unwrap();
    rows.captures_iter(table).map(|row| (row[2].to_owned(), row[1].parse().unwrap())).collect()
}

/// The first word of each path after `crate::`, inside braces too.
fn imports(code: &str) -> Vec<String> {
    let (paths, nested) = (Regex::new(r"crate::(\w+|\{[^;]*\};)").unwrap(), Regex::new(r"::(\{[^{}]*\}|\w+)").unwrap());
    let heads = |path: regex::Captures| {
        let bare = nested.replace_all(&path[1], "");
        bare.split(',').map(|head| head.trim_matches(|c: char| !c.is_alphanumeric()).to_owned()).collect::<Vec<_>>()
    };
    paths.captures_iter(code).flat_map(heads).collect()
}

#[test]
fn a_module_imports_only_from_the_layers_above_its_own() {
    assert_eq!(imports("use crate::{a::{x, y}, b::z, c};\nfn f() { crate::d::g() }"), ["a", "b", "c", "d"]);
    let (layers, mut wrong) = (layers(), Vec::new());
    for (module, path, code) in sources() {
        let own = layers.get(&module).unwrap_or_else(|| panic!("docs/architecture.md gives {module} no layer"));
        let upward = |used: &String| *used != module && layers.get(used).is_some_and(|layer| layer >= own);
        wrong.extend(imports(&code).into_iter().filter(upward).map(|used| format!("{} uses {used}", path.display())));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_library_stays_in_the_module_that_wraps_it() {
    let mut wrong = Vec::new();
    for (words, home) in CONFINED {
        let words = Regex::new(&format!(r"\b({words})")).unwrap();
        let outside = sources().into_iter().filter(|(module, ..)| module != home);
        wrong.extend(outside.filter_map(|(_, path, code)| Some((path, words.find(&code)?.as_str().to_owned()))));
    }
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
