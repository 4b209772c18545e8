//! The filters that templates get beside Jinja's own: for units, for choosing results, and for tables and plots.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use minijinja::value::{Kwargs, Serde, StringInput};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

use super::context::{Shown, list, run_label};
use super::names::Names;
use super::plot::{self, Figure, Plots};
use super::table::Table;
use super::{escape, grid, headline, html};
use crate::base::model::split_output;
use crate::base::units;
use crate::results::analysis::Run;
use crate::results::record::RunResult;

/// What a plot costs of a template's fuel, beside its results.
const PLOT_FUEL: u64 = 2000;
/// In a run of this many results, tables are folded from this many rows.
const CROWDED_FROM: usize = 150;
const FOLDED_IN_A_CROWD: usize = 8;
/// What `only` and `without` take beside case keys.
const FIELDS: [&str; 9] = ["entry", "probe", "metric", "condition", "backend", "unit", "run", "verdict", "headline"];

fn invalid(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}

/// A misspelt name must not pass for a missing reading.
fn defined(value: &Value) -> Result<&Value, Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

/// Jinja's own would leave a blank for an undefined item.
fn join(
    state: &mut State,
    value: &Value,
    joiner: Option<StringInput<'_>>,
    attribute: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    let joined = minijinja::filters::join(state, value, joiner, attribute, options)?;
    value.try_iter()?.try_for_each(|item| defined(&item).map(drop))?;
    Ok(joined)
}

/// Shows a number, and a missing one as a dash.
fn shown(value: &Value, show: impl Fn(f64) -> String) -> Result<String, Error> {
    if defined(value)?.is_none() { Ok("–".into()) } else { f64::try_from(value.clone()).map(show) }
}

fn results(state: &State, value: &Value) -> Result<Vec<Shown>, Error> {
    let one = |item: &Value| item.downcast_object_ref::<Shown>().cloned();
    let results = match one(defined(value)?) {
        Some(result) => vec![result],
        None => (value.try_iter()?.map(|item| one(&item)).collect::<Option<Vec<_>>>())
            .ok_or_else(|| invalid("this filter takes results, such as `results` or `section.results`"))?,
    };
    state.consume_fuel(results.len() as u64)?;
    Ok(results)
}

/// Whether every argument names the result's field or case key, or one of a list of them does.
fn matches(result: &Shown, wanted: &Kwargs) -> Result<bool, Error> {
    for key in wanted.args() {
        let wanted: Value = wanted.get(key)?;
        let own = match key {
            "entry" => vec![result.entry.clone()],
            "probe" => vec![result.spec.name.clone()],
            "metric" => vec![result.metric.clone()],
            "condition" => vec![result.condition.clone()],
            "backend" => vec![result.backend.clone()],
            "unit" => vec![result.unit.clone()],
            "run" => vec![run_label(result.run_index)],
            "verdict" => vec![Value::from(Serde(result.verdict)).to_string()],
            "headline" => vec![Value::from(result.headline).to_string()],
            _ => result
                .case
                .get(key)
                .map(|value| vec![Value::from(Serde(value)).to_string(), result.show(key)])
                .unwrap_or_else(|| Vec::from_iter(result.spec.implied_value(&result.case, key))),
        };
        let choices = match defined(&wanted)?.as_object() {
            Some(_) => wanted.try_iter()?.collect(),
            None => vec![wanted],
        };
        if !choices.iter().any(|choice| own.contains(&choice.to_string())) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Arguments that choose among a probe's cases imply the keys of `implied_case`, as an expectation's do.
fn is_of_unnamed_kind(result: &Shown, wanted: &Kwargs) -> bool {
    let is_unnamed = |(key, usual): &(&str, &str)| !wanted.has(key) && result.show(key) != *usual;
    result.spec.implied_case.iter().any(is_unnamed) && result.spec.case_keys.iter().any(|(key, _)| wanted.has(key))
}

fn select(state: &State, value: &Value, wanted: &Kwargs, keys: &Names, keep: bool) -> Result<Value, Error> {
    wanted.args().try_for_each(|key| keys.check(state, key, &FIELDS))?;
    let results = results(state, value)?;
    // An entry that was left out of the run may have any metric.
    let is_in_run = |entry: Value| results.iter().any(|it| entry.as_str().is_none_or(|entry| it.entry == entry));
    if wanted.has("metric") && is_in_run(wanted.get::<Option<Value>>("entry")?.unwrap_or_default()) {
        let named: Value = wanted.get("metric")?;
        let all = if named.as_object().is_some() { named.try_iter()?.collect() } else { vec![named] };
        all.iter().for_each(|metric| keys.check_metric(state, &metric.to_string()));
    }
    let mut kept = Vec::new();
    for result in results {
        if matches(&result, wanted)? == keep && !(keep && is_of_unnamed_kind(&result, wanted)) {
            kept.push(result);
        }
    }
    Ok(list(kept))
}

/// Each run's headline results, and the matching results of the other runs.
fn headlines(results: Vec<Shown>) -> Vec<Shown> {
    let of_run = |run: &[Shown]| {
        let plain: Vec<&RunResult> = run.iter().map(|result| &**result).collect();
        headline::choose(&plain).into_iter().map(|at| plain[at].key()).collect::<Vec<_>>()
    };
    let chosen: HashSet<_> = results.chunk_by(|a, b| a.run_index == b.run_index).flat_map(of_run).collect();
    results.into_iter().filter(|result| chosen.contains(&result.key())).collect()
}

/// Markdown that is already escaped, in the form that the template writes.
fn block(state: &State, markdown: String) -> Value {
    Value::from_safe_string(match state.auto_escape() {
        AutoEscape::Html => html::fragment(&markdown, &[]),
        _ => markdown,
    })
}

/// A finding's message, with the program's output that it quotes as a code block under it.
fn with_output(state: &State, message: &str) -> Value {
    let (sentence, output) = split_output(message);
    match state.auto_escape() {
        _ if output.is_empty() => sentence.into(),
        AutoEscape::Html => {
            Value::from_safe_string(escape::xml(sentence) + &html::fragment(&escape::code_block(output), &[]))
        }
        AutoEscape::Custom(format) if format == "markdown" => {
            Value::from_safe_string(format!("{}\n\n{}\n", escape::markdown(sentence), escape::code_block(output)))
        }
        _ => message.into(),
    }
}

fn add_units(env: &mut Environment) {
    env.add_filter("number", |value: &Value| shown(value, units::format_number));
    env.add_filter("quantity", |value: &Value, unit: &str| shown(value, |it| units::with_unit(it, unit)));
    env.add_filter("scaled", |value: &Value, unit: &str| shown(value, |it| units::format_quantity(it, unit)));
    env.add_filter("command_line", |words: Vec<String>| {
        shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str)).unwrap_or_default()
    });
    env.add_filter("bytes", |value: &Value| shown(value, |bytes| units::format_bytes(bytes as u64)));
    env.add_filter("duration", |value: &Value| shown(value, |seconds| units::format_seconds(seconds.max(0.0))));
    env.add_filter("percent", |value: &Value| shown(value, |share| format!("{:.1}%", share * 100.0)));
    env.add_filter("interval", |value: &Value| match defined(value)?.is_none() {
        true => Ok::<_, Error>("–".to_owned()),
        false => {
            let end = |at| f64::try_from(value.get_item_by_index(at)?);
            Ok(headline::range(units::Scaled::to_fit(1.0, ""), [end(0)?, end(1)?]))
        }
    });
    env.add_filter("convert", |value: &Value, from: &str, to: &str| match defined(value)?.is_none() {
        true => Ok(value.clone()),
        false => (units::convert(f64::try_from(value.clone())?, from, to).map(Value::from))
            .ok_or_else(|| invalid(format!("{from} cannot be converted to {to}"))),
    });
}

fn add_tables(env: &mut Environment, runs: &[Arc<Run>], keys: Names) {
    // In a large run the long tables are folded away, so that the report can be read in two minutes.
    let crowded = runs.iter().any(|run| run.summary.results.len() >= CROWDED_FROM);
    let usual = if crowded { FOLDED_IN_A_CROWD } else { Table::FOLDED_FROM };
    for (name, keep) in [("only", true), ("without", false)] {
        let keys = keys.clone();
        env.add_filter(name, move |state: &State, value: &Value, wanted: Kwargs| {
            select(state, value, &wanted, &keys, keep)
        });
    }
    env.add_filter("headlines", |state: &State, value: &Value| results(state, value).map(headlines).map(list));
    env.add_filter("headline_table", |state: &State, value: &Value| {
        let results = results(state, value)?;
        let table = headline::table(&results.iter().map(|result| &**result).collect::<Vec<_>>(), false);
        Ok::<_, Error>(block(state, table.markdown()))
    });
    env.add_filter("case_table", |state: &State, value: &Value| {
        Ok::<_, Error>(block(state, grid::by_case(&results(state, value)?)))
    });
    env.add_filter("table", move |state: &State, value: &Value, options: Kwargs| {
        let (across, fold): (Option<&str>, Option<bool>) = (options.get("across")?, options.get("fold")?);
        options.assert_all_used()?;
        across.map_or(Ok(()), |key| keys.check(state, key, &[]))?;
        let folded_from = if fold == Some(false) { usize::MAX } else { usual };
        Ok::<_, Error>(block(state, grid::markdown(&results(state, value)?, across, folded_from)))
    });
}

pub fn add(env: &mut Environment, runs: &[Arc<Run>], keys: Names, plots: &Arc<Mutex<Plots>>) {
    add_units(env);
    add_tables(env, runs, keys.clone());
    env.add_filter("join", join);
    env.add_filter("with_output", with_output);
    let placer = || {
        let plots = plots.clone();
        move |state: &State, figures: Vec<Figure>| {
            state.consume_fuel(PLOT_FUEL * figures.len() as u64)?;
            let mut plots = plots.lock().map_err(|_| invalid("an earlier plot failed"))?;
            let place = |figure: Figure| match state.auto_escape() {
                AutoEscape::Html => figure.svg,
                _ => plots.image(figure).unwrap_or_default(),
            };
            Ok::<_, Error>(Value::from_safe_string(figures.into_iter().map(place).collect::<Vec<_>>().join("\n\n")))
        }
    };
    let (place, known) = (placer(), keys.clone());
    env.add_filter("bar_plot", move |state: &State, value: &Value, key: &str, options: Kwargs| {
        let title = options.get("title")?;
        options.assert_all_used()?;
        known.check(state, key, &plot::BAR_FIELDS)?;
        place(state, plot::bars(&results(state, value)?, key, title))
    });
    let place = placer();
    env.add_filter("conditions_plot", move |state: &State, value: &Value| {
        place(state, plot::conditions(&results(state, value)?))
    });
    let place = placer();
    env.add_filter("line_plot", move |state: &State, value: &Value, key: &str, options: Kwargs| {
        let style = plot::LineStyle {
            title: options.get("title")?,
            log_x: options.get("log_x")?,
            log_y: options.get("log_y")?,
        };
        options.assert_all_used()?;
        keys.check(state, key, &[])?;
        place(state, plot::lines(&results(state, value)?, key, &style))
    });
    let place = placer();
    env.add_filter("launch_plot", move |state: &State, value: &Value, options: Kwargs| {
        let most: Option<usize> = options.get("most")?;
        options.assert_all_used()?;
        place(state, plot::launches(&results(state, value)?, most.unwrap_or(1)))
    });
    let place = placer();
    env.add_filter("roofline_plot", move |state: &State, value: &Value| {
        place(state, plot::rooflines(&results(state, value)?))
    });
    let place = placer();
    env.add_filter("sweep_plot", move |state: &State, value: &Value| {
        place(state, plot::sweeps(&results(state, value)?))
    });
    let place = placer();
    env.add_filter("ceiling_plot", move |state: &State, value: &Value| {
        place(state, plot::ceilings(&results(state, value)?))
    });
    let (place, runs) = (placer(), runs.to_vec());
    env.add_filter("timeline_plot", move |state: &State, value: &Value| {
        let label = defined(value)?.get_attr("label")?;
        let run = (0..runs.len()).find(|index| label.as_str() == Some(&run_label(*index)));
        let run = run.ok_or_else(|| invalid("this filter takes a run, such as `runs[-1]`"))?;
        place(state, plot::timelines(&runs[run]))
    });
}
