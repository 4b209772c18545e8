//! The answer of `echolock model` in words and tables. With `--against`, the verdict is its last line.

use crate::base::llm::{ContextBound, Summary};
use crate::base::units::{counted, format_bytes, format_number, format_quantity, printable};
use crate::report::Table;
use crate::tools::model::{Against, Answer, AtDepth, Figure, Hardware};

pub fn of(answer: &Answer) -> String {
    let parts = [
        model(&answer.summary),
        headline(answer),
        hardware(&answer.hardware),
        by_depth(answer),
        batches(answer),
        reached(answer),
        remarks(answer),
        answer.against.as_ref().map(against).unwrap_or_default(),
    ];
    parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn whole(count: u64) -> String {
    format_number(count as f64)
}

/// In decimal units, as a bandwidth is. Nothing for none.
fn traffic(bytes: u64) -> String {
    match bytes {
        0 => String::new(),
        1..1_000_000 => format_quantity(bytes as f64 / 1e3, "kB"),
        1_000_000..1_000_000_000 => format_quantity(bytes as f64 / 1e6, "MB"),
        _ => format_quantity(bytes as f64 / 1e9, "GB"),
    }
}

fn tokens_per_s(rate: Option<f64>) -> String {
    rate.map(|rate| format_quantity(rate, "tok/s")).unwrap_or_default()
}

/// One rate if the two are the same.
fn range(low: Option<f64>, high: Option<f64>) -> String {
    match low.filter(|low| Some(*low) != high) {
        Some(low) => format!("{} to {}", format_number(low), tokens_per_s(high)),
        None => tokens_per_s(high),
    }
}

fn percent(share: Option<f64>) -> String {
    share.map(|share| format!("{:.1}%", 100.0 * share)).unwrap_or_default()
}

fn does_not_fit(fits: Option<bool>) -> String {
    if fits == Some(false) { "does not fit".into() } else { String::new() }
}

fn model(model: &Summary) -> String {
    let parameters = |count: u64| match count {
        ..1_000_000_000 => format!("{:.1} million", count as f64 / 1e6),
        _ => format!("{:.2} billion", count as f64 / 1e9),
    };
    let name = model.name.clone().or_else(|| model.files.first().map(|file| printable(file))).unwrap_or_default();
    let main = model.encodings.iter().filter(|share| share.bytes >= model.tensor_bytes / 50);
    let mut text = format!(
        "{name} ({}): {} parameters in {}, stored as {}.\n{}",
        model.architecture,
        parameters(model.parameters),
        format_bytes(model.tensor_bytes),
        main.map(|share| share.name).collect::<Vec<_>>().join(", "),
        counted(model.layers.all, "layer")
    );
    if let Some(window) = model.layers.window {
        text += &format!(", {} with a window of {} tokens", model.layers.windowed, whole(window));
    }
    if model.layers.recurrent > 0 {
        text += &format!(", {} with a recurrent state", model.layers.recurrent);
    }
    if let Some(experts) = model.experts {
        let active = parameters(model.active_parameters);
        text += &format!(". A token uses {} of {} experts, and {active} parameters", experts.used, experts.all);
    }
    text + &format!(". The cache is counted as {}.", model.cache_type)
}

/// What was asked: how fast it can be, and whether it fits.
fn headline(answer: &Answer) -> String {
    let context = |at: &AtDepth| match at.bytes.depth {
        0 => "with an empty context".to_owned(),
        depth => format!("with {} tokens of context", whole(depth)),
    };
    let rate = |at: &AtDepth| format!("{} {}", tokens_per_s(at.ceiling_tokens_per_s), context(at));
    let mut depths = Vec::from_iter(&answer.depths);
    depths.sort_by_key(|at| at.bytes.depth);
    depths.dedup_by_key(|at| at.bytes.depth);
    let needs = depths.last().map(|at| {
        format!("It needs {} {}, plus the engine's own buffers.\n", format_bytes(at.resident_bytes), context(at))
    });
    depths.retain(|at| at.ceiling_tokens_per_s.is_some() && at.fits != Some(false));
    let speed = match depths[..] {
        [] => String::new(),
        [only] => format!("One sequence can decode at most {}.\n", rate(only)),
        [first, .., last] => format!("One sequence can decode at most {}, and {}.\n", rate(first), rate(last)),
    };
    speed + &needs.unwrap_or_default() + &fit(answer)
}

fn hardware(hardware: &Hardware) -> String {
    let row = |label: &str, figure: Option<&Figure>, lacking: &str| {
        let known = figure.map(|it| format!("{}, {}", format_quantity(it.value, it.unit), it.source));
        [label.to_owned(), known.unwrap_or(format!("not known{lacking}"))]
    };
    let rows = [
        hardware.device.clone().map(|name| ["Device".to_owned(), name]),
        Some(row("Bandwidth", hardware.bandwidth.as_ref(), "")),
        hardware.declared_bandwidth.as_ref().map(|declared| row("Declared, not used", Some(declared), "")),
        Some(row("Matrix rate", hardware.matrix_rate.as_ref(), ", so prefill has no ceiling: give --flops")),
        Some(row("Memory", hardware.memory.as_ref(), ": give --memory to see whether it fits")),
    ];
    Table::without_header(rows.into_iter().flatten()).text()
}

fn by_depth(answer: &Answer) -> String {
    let parts = ["Depth", "Weights", "Experts", "Head", "Cache", "State", "A token reads"];
    let mut table = Table::new([""; 0], parts.into_iter().chain(["Decode ceiling", "Prefill ceiling", "Note"]));
    for at @ AtDepth { bytes, .. } in &answer.depths {
        let reads = [bytes.weights_bytes, bytes.experts_bytes, bytes.head_bytes, bytes.cache_bytes, bytes.state_bytes];
        let prefill = range(at.low_prefill_ceiling_tokens_per_s, at.prefill_ceiling_tokens_per_s);
        let ceilings = [tokens_per_s(at.ceiling_tokens_per_s), prefill];
        let note = match answer.summary.trained_context {
            Some(most) if bytes.depth > most => "past its trained context".into(),
            _ => does_not_fit(at.fits),
        };
        let reads = reads.into_iter().chain([bytes.bytes_per_token]).map(traffic);
        table.row([whole(bytes.depth)].into_iter().chain(reads).chain(ceilings).chain([note]));
    }
    let mut text = table.text();
    text += "Depth is the tokens in the context. Decoding's ceiling is the bandwidth over what a token reads.\n";
    if answer.hardware.matrix_rate.is_some() {
        text += &format!(
            "Prefill is of a prompt of {} tokens at the 16-bit matrix rate, which products in 8 or 4 bits can pass.\n",
            whole(answer.prompt_tokens)
        );
    }
    if answer.depths.iter().any(|at| at.low_prefill_ceiling_tokens_per_s != at.prefill_ceiling_tokens_per_s) {
        text += "Expect the low end: a prompt reads most of the experts. A longer --prompt raises it.";
    }
    text
}

fn batches(answer: &Answer) -> String {
    let mut table = Table::new([""; 0], ["Depth", "Batch", "Decode ceiling in total", "Memory", "Note"]);
    for at in &answer.batches {
        let ceiling = range(at.low_ceiling_tokens_per_s, at.high_ceiling_tokens_per_s);
        let memory = format_bytes(at.resident_bytes);
        table.row([whole(at.bytes.depth), whole(at.bytes.batch), ceiling, memory, does_not_fit(at.fits)]);
    }
    let has_range = answer.batches.iter().any(|at| at.low_ceiling_tokens_per_s != at.high_ceiling_tokens_per_s);
    let range = "A range runs from tokens that share as few experts as they can to tokens that all choose the same.";
    table.text() + "A batch is that many sequences, decoded at once.\n" + if has_range { range } else { "" }
}

fn reached(answer: &Answer) -> String {
    let mut table = Table::new([""; 0], ["Depth", "This hardware really reaches", "Of the ceiling"]);
    for at in &answer.reached {
        table.row([whole(at.depth), tokens_per_s(Some(at.tokens_per_s)), percent(at.share_of_ceiling)]);
    }
    let source = "That is the run's decode probe: this model's products and cache, with no engine around them.";
    table.text() + if answer.reached.is_empty() { "" } else { source }
}

fn fit(answer: &Answer) -> String {
    let Some(memory) = &answer.hardware.memory else { return String::new() };
    let (memory, tensors) = (format_bytes(memory.value as u64), format_bytes(answer.summary.tensor_bytes));
    let Some(context) = answer.largest_context else {
        return format!("It does not fit in {memory}: its tensors alone take {tensors}.");
    };
    let reach = match context.bound_by {
        ContextBound::Memory => format!("but only up to a context of {} tokens", whole(context.tokens)),
        ContextBound::Training => format!("with all of its trained context of {} tokens", whole(context.tokens)),
        ContextBound::Nothing => "with a context of any length".into(),
    };
    format!("It fits in the {memory} available, {reach}.")
}

fn remarks(answer: &Answer) -> String {
    let summary = &answer.summary;
    let unread =
        summary.unread.iter().map(|it| format!("Held and never read: {}, {}.", it.name, format_bytes(it.bytes)));
    let unknown = summary.unknown.iter().map(|it| {
        let size = it.bytes.map(|bytes| format!(" ({})", format_bytes(bytes))).unwrap_or_default();
        format!("Not understood: {}{size}; {}.", it.what, it.why)
    });
    let lines = unread.chain(summary.notes.iter().chain(&answer.hardware.caveats).cloned()).chain(unknown);
    lines.map(|line| printable(&line) + "\n").collect()
}

fn against(against: &Against) -> String {
    let mut table = Table::new(["Test", "Settings"], ["Depth", "The engine", "Ceiling", "Of the ceiling"]);
    for it in &against.results {
        let rates = [Some(it.tokens_per_s), it.ceiling_tokens_per_s].map(tokens_per_s);
        let labels = [it.metric.clone(), it.settings.clone(), whole(it.depth)];
        table.row(labels.into_iter().chain(rates).chain([percent(it.share_of_ceiling)]));
    }
    let left_out = match against.left_out {
        0 => String::new(),
        count => format!("Left out: {} of other models.\n", counted(count, "result")),
    };
    format!("{}{left_out}\n{}", table.text(), against.verdict)
}
