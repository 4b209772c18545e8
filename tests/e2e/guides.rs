//! Follows each page of docs/guides as its reader would.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::lan::{PATH, on_own_network};
use crate::llama;
use crate::sandbox::{Ran, Sandbox};

/// Figures differ from one machine to the next, and so do the widths of columns.
fn words(text: &str) -> String {
    let text = text.replace(|c: char| c.is_ascii_digit() || ".,".contains(c), " ");
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// A `sh` block is run, and must succeed. A `text` block is part of what that printed, where `…` stands for anything. Any
/// other block is saved under the last name in backticks before it. `smaller` cuts the work down for this machine.
fn follow(sandbox: &Sandbox, guide: &str, smaller: &[(&str, &str)]) {
    let mut page = std::fs::read_to_string(format!("{}/docs/guides/{guide}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    for (from, to) in smaller {
        assert!(page.contains(from), "{from}");
        page = page.replace(from, to);
    }
    sandbox.program("bin/echolock", &format!("exec '{}' \"$@\"", env!("CARGO_BIN_EXE_echolock")));
    let (mut events, mut name, mut printed) = (Parser::new(&page), String::new(), String::new());
    while let Some(event) = events.next() {
        let language = match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => language,
            Event::Code(code) => {
                name = code.to_string();
                continue;
            }
            _ => continue,
        };
        let Some(Event::Text(block)) = events.next() else { panic!("an empty block") };
        match &*language {
            "sh" => {
                let mut shell = sandbox.shell(&format!("set -e; exec 2>&1\n{block}"));
                shell.env("PATH", format!("{}:{PATH}", sandbox.path("bin").display()));
                let people = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
                shell.envs(people.map(|name| (name, "test"))).env("GIT_CONFIG_GLOBAL", "/dev/null");
                printed = Ran::of(&mut shell).exits(0).stdout;
            }
            "text" => {
                for part in block.split(['\n', '…']) {
                    assert!(words(&printed).contains(&words(part)), "no {part:?} in:\n{printed}");
                }
            }
            _ => _ = sandbox.write(&name, &*block),
        }
    }
    assert!(!printed.is_empty());
}

#[test]
fn a_nightly_with_a_gate() {
    // With one repeat, this machine's noise cannot fail the gate.
    let small = "params size=\"1MiB\" seconds=\"1ms\" metrics=\"read\"; repeats 1; backend \"cpu\"";
    follow(&Sandbox::new(), "nightly", &[("params metrics=\"read,copy\"", small)]);
}

#[test]
fn reviewing_plans_in_pull_requests() {
    follow(&Sandbox::new(), "pull-requests", &[]);
}

#[test]
fn benchmarking_llama_cpp_or_vllm() {
    on_own_network(|| {
        let sandbox = Sandbox::new();
        llama::install(&sandbox);
        let (plan, model) = (format!("--backend cpu {}", llama::SMALL), "model model.gguf --bandwidth 1TB/s");
        follow(&sandbox, "llm-engine", &[("--set memory=8GiB", &plan), ("model model.gguf", model)]);
    });
}

#[test]
fn tuning_a_kernel() {
    let small = "backend \"wgpu\"; repeats 1; params seconds=\"1ms\" peak-size=\"1MiB\" evict-size=\"1MiB\"";
    follow(&Sandbox::new(), "kernel", &[("2 ** 23", "2 ** 12"), ("backend \"wgpu\"", small)]);
}
