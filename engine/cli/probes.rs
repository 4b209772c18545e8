//! `probes [NAME]`: the probes, or one probe's manual, parameters and metrics, all from its spec.

use serde_json::json;

use super::exit::{Exit, Outcome};
use super::output::{self, Format};
use crate::base::model::{Better, Kind, ProbeSpec};
use crate::report::Table;

#[derive(clap::Args)]
pub struct Args {
    /// The probe to describe
    name: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args) -> Outcome {
    let registry = crate::probes::registry();
    let specs: Vec<&ProbeSpec> = match &args.name {
        None => registry.iter().collect(),
        Some(name) => vec![registry.find(name).ok_or_else(|| {
            Exit::Usage.because(format!("unknown probe {name:?}: {}", crate::plan::suggestion(name, registry.names())))
        })?],
    };
    match (args.format, &args.name) {
        (Format::Json, _) => output::json(&json!({ "probes": specs.into_iter().map(as_json).collect::<Vec<_>>() })),
        (Format::Text, Some(_)) => specs.into_iter().for_each(describe),
        (Format::Text, None) => {
            print_rows(specs.iter().map(|spec| [spec.name.to_owned(), backends(spec), spec.summary.to_owned()]));
            output::progress("\n`echolock probes NAME` describes one, and `echolock run NAME` runs it.");
        }
    }
    Ok(Exit::Ok)
}

fn backends(spec: &ProbeSpec) -> String {
    spec.backends.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn describe(spec: &ProbeSpec) {
    output::line(format_args!("{}\n\nBackends: {}", spec.manual.trim_end(), backends(spec)));
    if !spec.params.is_empty() {
        output::line(format_args!("\nParameters, in a plan's params or after `echolock run {} --`:", spec.name));
        let row = |param: &crate::base::model::ParamSpec| {
            let default = param.default.map_or(String::new(), |default| format!("; default {default}"));
            [
                format!("  --{}", param.name.replace('_', "-")),
                format!("{} ({}{default})", param.help, kind(&param.kind)),
            ]
        };
        print_rows(spec.params.iter().map(row));
    }
    if !spec.metrics.is_empty() {
        output::line("\nMetrics:");
        let row = |metric: &crate::base::model::MetricSpec| {
            let better = metric
                .better
                .map_or("", |better| if better == Better::Higher { "higher is better" } else { "lower is better" });
            [format!("  {}", metric.name), metric.unit.to_owned(), better.to_owned(), metric.help.to_owned()]
        };
        print_rows(spec.metrics.iter().map(row));
    }
    if !spec.case_keys.is_empty() {
        output::line("\nCase keys, by which `expect` and `declared` select results:");
        print_rows(spec.case_keys.iter().map(|(name, of)| [format!("  {name}"), kind(of)]));
    }
}

fn kind(of: &Kind) -> String {
    match of {
        Kind::Flag => "true or false".into(),
        Kind::Count(least, most) => format!("a whole number from {least} to {most}"),
        Kind::Seconds => "seconds".into(),
        Kind::Duration => "a duration".into(),
        Kind::Bytes => "a size".into(),
        Kind::Size => "a size, or a percentage of free memory".into(),
        Kind::DeviceSets => "sets of devices, each such as 0,1".into(),
        Kind::Text => "text".into(),
        Kind::Any => "a number or text".into(),
        Kind::Variable => "a variable's name".into(),
        Kind::Url => "a URL".into(),
        Kind::Path => "a path".into(),
        Kind::Choice(choices) => choices.join(" | "),
        Kind::Dimensions(words) => format!("MxNxK | {}", words.join(" | ")),
        Kind::List(item) => format!("a list, each {}", kind(item)),
    }
}

fn print_rows<const N: usize>(rows: impl Iterator<Item = [String; N]>) {
    output::line(Table::without_header(rows).text().trim_end());
}

fn as_json(spec: &ProbeSpec) -> serde_json::Value {
    let params = spec
        .params
        .iter()
        .map(|p| json!({ "name": p.name, "type": kind(&p.kind), "default": p.default, "help": p.help }));
    let metrics =
        spec.metrics.iter().map(|m| json!({ "name": m.name, "unit": m.unit, "better": m.better, "help": m.help }));
    json!({
        "name": spec.name,
        "summary": spec.summary,
        "backends": spec.backends,
        "params": params.collect::<Vec<_>>(),
        "metrics": metrics.collect::<Vec<_>>(),
        "case_keys": spec.case_keys.iter().map(|(name, _)| name).collect::<Vec<_>>(),
    })
}
