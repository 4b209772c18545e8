//! Renders a template over runs. It is bounded by fuel and recursion limits, an unknown name in it is an error, and it
//! can read only its own folder and the built-in templates.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::sync::{Arc, Mutex};

use camino::{Utf8Path, Utf8PathBuf};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

use super::names::Names;
use super::{Plots, context, escape, filters, html};
use crate::base::assets;
use crate::base::model::ReportFile;
use crate::probes;
use crate::results::analysis::Run;

const STANDARD: &str = "report.md.j2";
/// Names a built-in template even where the template's own folder has one of that name.
const BUILT_IN: &str = "builtin/";
const SIZE_LIMIT: u64 = 1 << 20;
const FUEL: u64 = 2_000_000;
const FUEL_PER_RESULT: u64 = 5000;

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("cannot read the template {0}: {1}")]
    Unreadable(Utf8PathBuf, String),
    #[error("{file}:{line}: {why}")]
    Failed { file: String, line: usize, why: String },
}

#[derive(Debug, Clone)]
pub struct Template {
    name: String,
    source: String,
    folder: Option<Utf8PathBuf>,
    /// The files that were read with its plan, which stand in for those of the folder.
    parts: BTreeMap<String, String>,
    /// The extension of what it writes, which says how values are escaped.
    writes: String,
    /// Its Markdown is to become one HTML page.
    as_html: bool,
}

#[derive(Default)]
pub struct Page {
    pub text: String,
    /// The SVG files that it links to, by name.
    pub plots: Vec<(String, String)>,
    /// What its template probably did not mean.
    pub warnings: Vec<String>,
}

/// Every built-in template by name, the probes' sections too.
pub fn built_in_files() -> Vec<(String, &'static str)> {
    let own = assets::report_templates().into_iter();
    let sections =
        probes::registry().iter().filter_map(|spec| Some((format!("probes/{}.md.j2", spec.name), spec.section?)));
    own.map(|(name, text)| (name.to_owned(), text)).chain(sections).collect()
}

fn built_in(name: &str) -> Option<(String, &'static str)> {
    let name = name.strip_prefix(BUILT_IN).unwrap_or(name);
    built_in_files()
        .into_iter()
        .find(|(own, _)| [Some(&**own), own.strip_suffix(".j2"), own.strip_suffix(".md.j2")].contains(&Some(name)))
}

fn read(path: &Utf8Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
        .map_err(|it| it.to_string())?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err("it is over the limit of 1 MiB".into());
    }
    let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8; save it as that")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The extension that says what a file holds: `md` for `nightly.md.j2`.
fn extension(name: &str) -> Option<String> {
    let name = [".j2", ".jinja", ".jinja2"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
    Utf8Path::new(name).extension().map(str::to_lowercase)
}

fn escaping(extension: &str) -> AutoEscape {
    match extension {
        "html" | "htm" | "xml" | "svg" => AutoEscape::Html,
        "json" | "yaml" | "yml" => AutoEscape::Json,
        "csv" => AutoEscape::Custom("csv".into()),
        "md" | "markdown" => AutoEscape::Custom("markdown".into()),
        _ => AutoEscape::Custom("text".into()),
    }
}

/// Checks a template's syntax. The error is a line, from 1, and what is wrong there.
pub fn check_template(source: &str) -> Result<(), (usize, String)> {
    let env = Environment::new();
    let fault = |error: Error| {
        (error.line().unwrap_or(1), error.detail().map_or_else(|| error.kind().to_string(), str::to_owned))
    };
    env.template_from_str(source).map(drop).map_err(fault)
}

impl Template {
    pub fn standard() -> Self {
        let source = built_in(STANDARD).map(|(_, source)| source).unwrap_or_default();
        Self::new(Utf8Path::new(STANDARD), source.into(), false, None)
    }

    /// A file, or where there is none of that name, a built-in template such as `nightly`.
    pub fn open(path: &Utf8Path) -> Result<Self, TemplateError> {
        let hint = if path.exists() { "" } else { "; the built-in ones are report, nightly, pr-comment and datasheet" };
        match built_in(path.as_str()).filter(|_| !path.is_file()) {
            Some((name, source)) => Ok(Self::new(Utf8Path::new(&name), source.into(), false, None)),
            None => read(path)
                .map(|source| Self::new(path, source, true, None))
                .map_err(|why| TemplateError::Unreadable(path.to_owned(), why + hint)),
        }
    }

    pub fn of_plan(report: &ReportFile) -> Self {
        let own = extension(report.template.as_str());
        let wanted = extension(report.file.as_str());
        let template = Self::new(&report.template, report.source.clone(), report.template.is_file(), wanted.clone());
        let template = Self { parts: report.parts.clone(), ..template };
        match (own.as_deref(), wanted.as_deref()) {
            (Some("md"), Some("html" | "htm")) => Self { writes: "md".into(), ..template }.into_html(),
            _ => template,
        }
    }

    fn new(path: &Utf8Path, source: String, on_disk: bool, writes: Option<String>) -> Self {
        let folder = path.parent().map(|folder| Utf8Path::new(".").join(folder)).filter(|_| on_disk);
        let name = path.file_name().unwrap_or(STANDARD).to_owned();
        let writes = writes.or_else(|| extension(&name)).unwrap_or("md".into());
        Self { name, source, folder, parts: BTreeMap::new(), writes, as_html: false }
    }

    /// Makes a Markdown template's output one self-contained page. Any other template is left as it is.
    pub fn into_html(self) -> Self {
        Self { as_html: matches!(&*self.writes, "md" | "markdown"), ..self }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn render(&self, runs: &[Arc<Run>], plots: Plots) -> Result<Page, TemplateError> {
        let plots = Arc::new(Mutex::new(if self.as_html { Plots::linked("") } else { plots }));
        let mut env = self.environment();
        let size = |run: &Arc<Run>| {
            run.summary.results.len() + run.summary.findings.len() + run.summary.about.kernel_events.len()
        };
        env.set_fuel(Some(FUEL + FUEL_PER_RESULT * runs.iter().map(size).sum::<usize>() as u64));
        let names = Names::of(runs);
        filters::add(&mut env, runs, names.clone(), &plots);
        let text = env.render_named_str(&self.name, &self.source, context::of(runs)).map_err(|it| self.failure(&it))?;
        let plots = plots.lock().map(|mut plots| plots.take()).unwrap_or_default();
        let title = runs.last().map(|run| run.summary.run_id.as_str()).unwrap_or_default();
        let (text, plots) = match &*self.writes {
            _ if self.as_html => (html::page(title, &text, &plots), Vec::new()),
            "md" | "markdown" => (tidy(&text), plots),
            _ => (text, plots),
        };
        Ok(Page { text, plots, warnings: names.warnings() })
    }

    fn environment(&self) -> Environment<'static> {
        let mut env = Environment::new();
        env.set_debug(true);
        env.set_recursion_limit(100);
        env.set_undefined_behavior(UndefinedBehavior::Strict);
        env.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
        let escaping = escaping(&self.writes);
        env.set_auto_escape_callback(move |_| escaping.clone());
        env.set_formatter(|out, state, value| {
            let AutoEscape::Custom(format) = state.auto_escape() else {
                return minijinja::escape_formatter(out, state, value);
            };
            let text = if value.is_none() { "–".to_owned() } else { value.to_string() };
            let text = match &**format {
                _ if value.is_safe() || value.kind() == ValueKind::Number => text,
                "markdown" => escape::markdown(&text),
                "csv" if value.is_none() => String::new(),
                "csv" if text.contains([',', '"']) => format!("\"{}\"", escape::cell(&text).replace('"', "\"\"")),
                "csv" => escape::cell(&text),
                _ => escape::plain(&text),
            };
            out.write_str(&text).map_err(Error::from)
        });
        let (folder, own_name, parts) = (self.folder.clone(), self.name.clone(), self.parts.clone());
        // A template that extends its own name means the built-in one.
        env.set_loader(move |name| match parts.get(name) {
            Some(text) => Ok(Some(text.clone())),
            None => load(folder.as_deref().filter(|_| name != own_name), name),
        });
        env
    }

    /// The innermost error, which has the line at fault.
    fn failure(&self, error: &Error) -> TemplateError {
        let chain =
            std::iter::successors(Some(error), |error| std::error::Error::source(*error)?.downcast_ref::<Error>());
        let error = chain.filter(|error| error.name().is_some()).last().unwrap_or(error);
        let name = error.name().unwrap_or(&self.name);
        let path = self.folder.as_ref().map(|folder| folder.join(name)).filter(|path| path.is_file());
        let file = path.map_or(name.to_owned(), |path| path.as_str().trim_start_matches("./").to_owned());
        let line = error.line().unwrap_or(1);
        let text = error.template_source().and_then(|source| source.lines().nth(line.saturating_sub(1)));
        let text =
            text.map(|text| format!(", in: {}", escape::plain(text.trim()).chars().take(100).collect::<String>()));
        let why = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => "the template passed its limit of fuel; look for a loop without end".into(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        TemplateError::Failed { file, line, why: why + &text.unwrap_or_default() }
    }
}

fn load(folder: Option<&Utf8Path>, name: &str) -> Result<Option<String>, Error> {
    let refused = |why: String| Error::new(ErrorKind::InvalidOperation, format!("cannot read {name}: {why}"));
    let outside = || refused("a template can read only its own folder and the built-in templates".into());
    if name.starts_with('/') || name.split('/').any(|part| part == "..") {
        return Err(outside());
    }
    let own = folder.filter(|_| !name.starts_with(BUILT_IN)).and_then(|folder| {
        Some((folder.canonicalize_utf8().ok()?, folder.join(name).canonicalize_utf8().ok().filter(|it| it.is_file())?))
    });
    match own {
        Some((folder, path)) if path.starts_with(&folder) => read(&path).map(Some).map_err(refused),
        Some(_) => Err(outside()),
        None => Ok(built_in(name).map(|(_, source)| source.to_owned())),
    }
}

/// Leaves one blank line where tags have left several, outside fenced code.
fn tidy(markdown: &str) -> String {
    let (mut text, mut fenced, mut blank) = (String::with_capacity(markdown.len()), false, false);
    for line in markdown.lines() {
        if line.trim().is_empty() && !fenced {
            blank = !text.is_empty();
            continue;
        }
        text.extend(std::mem::take(&mut blank).then_some('\n'));
        fenced ^= line.starts_with("```");
        text += line;
        text.push('\n');
    }
    text
}
