//! `check`: validate plans without a device, and without running anything.

use camino::Utf8PathBuf;

use super::exit::{Exit, Outcome};
use super::output::{self, Format};
use super::{nightly, plan_args};
use crate::base::units::{counted, format_seconds, printable};
use crate::plan::{self, Code, Diagnostics};
use crate::report::Table;
use crate::run::missing_programs;
use crate::run::plan_file::{self, Checked, Warning};
use crate::tools::diff;

#[derive(clap::Args)]
pub struct Args {
    /// Plans in KDL or TOML, folders of them, or names of built-in ones. With none, the built-in plans are listed
    files: Vec<Utf8PathBuf>,
    /// Set a variable, which each of the plans must have
    #[arg(long, value_name = "NAME=VALUE", value_parser = plan_args::assignment)]
    set: Vec<(String, String)>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print a JSON Schema for TOML plans, with each probe's parameters, for an editor
    #[arg(long, conflicts_with = "files")]
    schema: bool,
}

pub fn run(args: Args) -> Outcome {
    if args.schema {
        output::json(&plan::schema(crate::probes::registry()));
        return Ok(Exit::Ok);
    }
    let builtin = || {
        crate::base::assets::plans().into_iter().map(|(name, _)| format!("{}{name}", plan::BUILTIN).into()).collect()
    };
    let listing = args.files.is_empty();
    let (mut diagnostics, mut warnings, mut rows) = (Vec::new(), Vec::new(), Vec::new());
    let mut seen = std::collections::BTreeSet::new();
    let mut files: Vec<Utf8PathBuf> = if listing { builtin() } else { Vec::new() };
    for given in args.files {
        match plan_file::locate(&given).is_ok_and(|path| path.is_dir()).then(|| diff::plans_in(&given)) {
            None => files.push(given),
            Some(Ok(found)) => files.extend(found),
            Some(Err(why)) => diagnostics.extend(Diagnostics::of_file(given.as_str(), Code::Unreadable, why).0),
        }
    }
    for file in files {
        let path = match plan_file::locate(&file) {
            Ok(path) => path,
            Err(error) => {
                diagnostics.extend(Diagnostics::of_file(file.as_str(), Code::Unreadable, error.to_string()).0);
                continue;
            }
        };
        let checked = plan_file::check(&path, &args.set, &plan::Disk);
        let all_warnings = |checked: &Checked| {
            let missing = missing_programs::warnings(&checked.plan).into_iter();
            Vec::from_iter(
                missing.map(|message| Warning { code: "missing_program", message }).chain(checked.warnings.clone()),
            )
        };
        for Warning { code, message } in checked.iter().filter(|_| !listing).flat_map(all_warnings) {
            match args.format {
                Format::Json => warnings.push(serde_json::json!({ "file": file, "code": code, "message": message })),
                _ => output::warning(printable(&format!("{file}: {message}"))),
            }
        }
        match checked {
            Ok(_) if args.format == Format::Json => {}
            Ok(checked) if listing => {
                let description = checked.plan.description.as_deref().unwrap_or_default();
                rows.push([
                    plan::stem(&path).unwrap_or_default().into(),
                    format!("{description} ({})", size(&checked)),
                ]);
            }
            Ok(checked) => {
                output::line(format_args!("{}: ok, {}", printable(file.as_str()), size(&checked)));
                for sentence in nightly::describe(&checked.plan) {
                    output::line(format_args!("  {sentence}"));
                }
            }
            // Several plans may include one faulty file.
            Err(found) => diagnostics.extend(found.0.into_iter().filter(|diagnostic| seen.insert(diagnostic.clone()))),
        }
    }
    if !rows.is_empty() {
        output::line(Table::without_header(rows).with_min_widths([15]).text().trim_end());
    }
    if args.format == Format::Json {
        output::json(&serde_json::json!({ "diagnostics": diagnostics, "warnings": warnings }));
    } else if !diagnostics.is_empty() {
        diagnostics.iter().for_each(output::progress);
        output::progress(counted(diagnostics.len(), "error"));
    }
    Ok(if diagnostics.is_empty() { Exit::Ok } else { Exit::Usage })
}

fn size(Checked { plan, steps, estimated_s, .. }: &Checked) -> String {
    if plan.entries.is_empty() {
        return "no entries: a part for other plans to include".to_owned();
    }
    format!(
        "{}, {}, about {}",
        counted(plan.probes().count(), "entry"),
        counted(*steps, "step"),
        format_seconds(estimated_s.ceil())
    )
}
