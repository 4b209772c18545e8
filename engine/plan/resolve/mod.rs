//! From the files' trees to the resolved plan. Two plans that mean the same resolve to equal values: quantities are
//! in normal form, and whatever has no order of its own is sorted.

mod command;
mod conditions;
mod entries;
mod kernel;
mod limits;
mod nightly;
mod points;
mod reader;
mod references;
mod reports;
mod served;
mod services;
mod settings;
mod work;

use std::collections::HashSet;

use camino::{Utf8Path, Utf8PathBuf};

use self::conditions::Conditions;
pub(super) use self::conditions::is_builtin;
use self::entries::Entries;
use self::kernel::SourceReader;
use self::reader::Reader;
pub(super) use self::settings::DEFAULT_SETTINGS;
use super::diagnostic::{At, Code, Diagnostics};
use super::gather::Gathered;
use super::source::{self, Source};
use super::tree::{Node, snake};
use super::vars::Vars;
use super::{Context, Loaded, Options};
use crate::base::model::{Hook, Plan, Policy};

const HOOK_TIMEOUT_S: f64 = 600.0;

pub(super) fn resolve(gathered: Gathered, options: &Options, context: &Context) -> Result<Loaded, Diagnostics> {
    let Gathered { mut sources, files, complete, problems } = gathered;
    let Some(own) = files.last() else { return Err(problems.locate(&sources)) };
    let mut reader = Reader {
        problems,
        warnings: Default::default(),
        vars: Vars::new(&options.set),
        folders: folders(&sources, options, context),
        complete,
    };
    reader.vars.declared = files.iter().flat_map(Vars::of).collect();
    for (name, _) in options.set.iter().filter(|(name, _)| complete && !reader.vars.declared.contains_key(&snake(name)))
    {
        let known = reader.vars.declared.keys().map(String::as_str);
        reader.problems.unknown(At::NOWHERE, Code::UnknownVariable, "--set variable", name, known);
    }

    let (mut policy, mut defaults, mut conditions, mut board) =
        (Policy::default(), DEFAULT_SETTINGS, Conditions::default(), None);
    for file in &files {
        if let Some(node) = file.get("defaults") {
            settings::apply(&mut defaults, node, &mut reader);
            settings::apply_policy(&mut policy, node, &mut reader);
        }
        if let Some(node) = file.get("plan") {
            reader.one(node, "version", version);
        }
        board = reader.one(file, "board", board_text).or(board);
        file.all("condition").for_each(|node| conditions.define(node, &mut reader));
    }
    let header = own.get("plan");
    let stem = || sources.first().and_then(|source| stem(&source.path)).unwrap_or("plan").to_owned();
    let name = header.and_then(|node| reader.one(node, "name", reader::name));
    let name = name.unwrap_or_else(|| if options.portable { String::new() } else { stem() });
    let description = header.and_then(|node| reader.text(node, "description"));

    let entries = Entries {
        defaults,
        options,
        conditions: &mut conditions,
        reader: &mut reader,
        patterns: Default::default(),
        files: SourceReader::new(context.loader, &sources),
        steps: 0,
    };
    let entries = entries.resolve(&files, context.registry);
    let reports = reports::resolve(&files, &mut sources, context, &mut reader);
    let gate = nightly::gate(&files, &reports, &mut reader);
    let notify = nightly::notify(&files, &mut reader);
    let keep = nightly::keep(&files, &mut reader);
    let [setup, teardown] = ["setup", "teardown"].map(|key| hooks(&files, key, &mut reader));
    let is_part = options.may_be_empty && !own.fields.is_empty() && own.get("plan").is_none();
    if reader.problems.is_empty() && entries.is_empty() && !is_part && !options.portable {
        reader.problems.add(own.at, Code::Missing, "the plan measures nothing: add an entry, such as probe \"memory\"");
    }
    if !reader.problems.is_empty() {
        return Err(reader.problems.locate(&sources));
    }
    let named: HashSet<_> = entries.iter().flat_map(|entry| &entry.under).collect();
    conditions.used.retain(|name, _| named.contains(name));
    let plan = Plan {
        name,
        description,
        version: 1,
        board,
        policy,
        conditions: conditions.used,
        entries,
        setup,
        teardown,
        reports,
        gate,
        notify,
        keep,
        variables: if options.portable { Default::default() } else { reader.vars.values() },
    };
    Ok(Loaded { plan, warnings: reader.warnings.locate(&sources).0 })
}

/// The name of a plan that gives itself none.
pub fn stem(path: &Utf8Path) -> Option<&str> {
    source::builtin_name(path).map_or(path, Utf8Path::new).file_stem()
}

/// The folder that each file's paths start from. For a built-in plan, as for the command line, it is the current one.
fn folders(sources: &[Source], options: &Options, context: &Context) -> Vec<Utf8PathBuf> {
    let folder = |path: &Utf8Path| {
        let parent = path.parent().filter(|parent| *parent != "" && source::builtin_name(path).is_none());
        context.loader.identity(parent.unwrap_or(".".into()))
    };
    let folders: Vec<_> = sources.iter().map(|source| source.path.as_path()).chain(["".into()]).map(folder).collect();
    if options.portable {
        folders.iter().map(|folder| source::relative(&folders[0], folder)).collect()
    } else {
        folders
    }
}

fn version(text: &str) -> Result<(), String> {
    match text.trim() {
        "1" | "1.0" => Ok(()),
        _ => Err(format!("this echolock reads plans of version 1, not \"{text}\": upgrade it, or write version=1")),
    }
}

fn board_text(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("empty text matches every device: leave board out".into()),
        text => Ok(text.to_owned()),
    }
}

/// Every file's `setup` or `teardown` nodes, those of an included file first.
fn hooks(files: &[Node], key: &str, reader: &mut Reader) -> Vec<Hook> {
    let hook = |node: &Node| {
        let timeout_s = reader.one(node, "timeout", reader::positive_seconds).unwrap_or(HOOK_TIMEOUT_S);
        Some(Hook { program: command::own_program(node, reader)?, timeout_s })
    };
    files.iter().flat_map(|file| file.all(key)).filter_map(hook).collect()
}
