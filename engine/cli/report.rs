//! `echolock report`: prints a report of one run, or of several side by side.

use std::fs;
use std::sync::Arc;

use camino::{Utf8Path, Utf8PathBuf};
use rayon::prelude::*;

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::output;
use crate::report::{self, Derived, Page, Plots, Template};
use crate::results::analysis::Run;
use crate::results::record::{self, Summary};
use crate::results::store;

#[derive(clap::Args)]
pub struct Args {
    /// Run directories, or summary.json files kept from them
    #[arg(value_name = "RUN", required_unless_present = "copy_templates")]
    runs: Vec<Utf8PathBuf>,
    /// A minijinja template, or a built-in one: nightly, pr-comment, datasheet
    #[arg(long, value_name = "FILE")]
    template: Option<Utf8PathBuf>,
    /// By default markdown, or what the extension of --out says
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the report to this file, and its plots to a folder beside it
    #[arg(long, value_name = "FILE")]
    out: Option<Utf8PathBuf>,
    /// Copy the built-in templates into this folder, to start your own from
    #[arg(long, value_name = "DIR", conflicts_with_all = ["runs", "template", "format", "out"])]
    copy_templates: Option<Utf8PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "md")]
    Markdown,
    /// One file, with its plots inside
    Html,
    /// summary.json; for several runs, a list of them
    Json,
    Csv,
    #[value(alias = "xml")]
    Junit,
    #[value(alias = "prom")]
    Prometheus,
}

impl Format {
    fn takes_template(self) -> bool {
        matches!(self, Self::Markdown | Self::Html)
    }
}

pub fn run(args: Args) -> Outcome {
    if let Some(folder) = &args.copy_templates {
        return copy_templates(folder);
    }
    let by_extension = args.out.as_deref().and_then(|out| clap::ValueEnum::from_str(out.extension()?, true).ok());
    // A template may write JSON or CSV itself.
    let by_extension = by_extension.filter(|format: &Format| args.template.is_none() || format.takes_template());
    let format = args.format.or(by_extension).unwrap_or_default();
    if args.template.is_some() && !format.takes_template() {
        return Err(Exit::Usage.because(
            "--template goes with --format markdown or html; a template's own extension says what it writes",
        ));
    }
    let template = args.template.as_deref().map_or(Ok(Template::standard()), Template::open).or_exit(Exit::Usage)?;
    let runs = match <[Run; 1]>::try_from(read_all(&report::runs_among(&args.runs))?) {
        Ok([run]) => {
            let (run, problems) = report::refresh(run);
            problems.iter().for_each(|problem| output::warning(report::plain(&problem.message)));
            vec![run]
        }
        Err(runs) => runs.into_iter().map(Arc::new).collect(),
    };
    let summaries: Vec<&Summary> = runs.iter().map(|run| &run.summary).collect();
    if runs.is_empty() && !matches!(format, Format::Junit | Format::Prometheus) {
        return Err(Exit::Usage.because("no host of that fleet has a run; `echolock fleet` says why"));
    }
    let alone = runs.first().filter(|run| runs.len() == 1 && run.plan.is_some() && args.out.is_none());
    let (run_dir, export) = (alone.and_then(|run| run.dir.as_deref()), || report::Export::new(&summaries, &args.runs));
    let plots = match run_dir {
        Some(_) if args.template.is_some() => Plots::linked(record::PLOTS_DIR).named_after(template.name()),
        Some(_) => Plots::linked(record::PLOTS_DIR),
        None => plots_beside(args.out.as_deref()),
    };
    let data = |text: String| Page { text, ..Page::default() };
    let page = match format {
        Format::Markdown => template.render(&runs, plots).or_exit(Exit::Usage)?,
        Format::Html => template.into_html().render(&runs, plots).or_exit(Exit::Usage)?,
        Format::Json if summaries.len() == 1 => data(serde_json::to_string_pretty(summaries[0]).or_exit(Exit::Usage)?),
        Format::Json => data(serde_json::to_string_pretty(&summaries).or_exit(Exit::Usage)?),
        Format::Csv => data(report::csv(&export())),
        Format::Junit => data(report::junit(&export())),
        Format::Prometheus => data(report::prometheus(&export())),
    };
    if let Some(Err(why)) =
        run_dir.filter(|_| args.template.is_some()).map(|dir| Derived::plots_of(&page).write_files(dir))
    {
        output::warning(format_args!("the report's plots are missing: {why}; use --out"));
    }
    page.warnings.iter().for_each(|warning| output::warning(report::plain(warning)));
    print_or_write(&page, args.out.as_deref())?;
    Ok(Exit::Ok)
}

fn read_all(paths: &[Utf8PathBuf]) -> Result<Vec<Run>, Failure> {
    let runs: Vec<_> = paths.par_iter().map(|path| report::read(path)).collect();
    runs.into_iter().collect::<Result<_, _>>().or_exit(Exit::Usage)
}

fn plots_folder(out: &Utf8Path) -> String {
    format!("{}-plots", out.file_stem().unwrap_or("report"))
}

/// Plots go in a folder beside `out`. A page that is printed has none.
pub(super) fn plots_beside(out: Option<&Utf8Path>) -> Plots {
    out.map(|out| Plots::linked(&plots_folder(out))).unwrap_or_default()
}

/// Prints the page, or writes it and its plots.
pub(super) fn print_or_write(page: &Page, out: Option<&Utf8Path>) -> Result<(), Failure> {
    let text = page.text.strip_suffix('\n').unwrap_or(&page.text);
    let Some(out) = out else {
        output::line(text);
        return Ok(());
    };
    let folder = out.with_file_name(plots_folder(out));
    let plots = page.plots.iter().map(|(name, svg)| (folder.join(name), svg.as_str()));
    let is_new_folder = !folder.exists();
    store::replace_all(plots.chain([(out.to_owned(), &*format!("{text}\n"))])).or_exit(Exit::Usage).inspect_err(|_| {
        if is_new_folder {
            let _ = fs::remove_dir(&folder);
        }
    })
}

fn copy_templates(folder: &Utf8Path) -> Outcome {
    for (name, source) in report::built_in_files() {
        let path = folder.join(name);
        if fs::symlink_metadata(&path).is_ok() {
            output::warning(format_args!("{path} exists, and is left as it is"));
        } else {
            store::replace_all([(path.clone(), source)]).or_exit(Exit::Usage)?;
            output::line(path);
        }
    }
    Ok(Exit::Ok)
}
