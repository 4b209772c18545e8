//! Measures an OpenAI-compatible server from the outside, as its users feel it. It opens no device.

mod rates;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, LazyLock};
use std::thread;

use super::{Probe, Run, ceiling, command};
use crate::base::model::{
    Backend, Finding, Job, Kind, MetricSpec, Needs, ParamSpec, ProbeSpec, Severity, StepStatus, Verdict,
};
use crate::base::stats;
use crate::base::sys::cpus;
use crate::measure::endpoint::{Client, Prompts, Reply, calibrate};
use crate::measure::harness::measure_record;
use crate::results::record::{Event, ToolVersion};

/// What an estimate counts for a step, whose time depends on the server.
const NOMINAL_S: f64 = 15.0;

/// A prompt's length may be off by this share, and by this many tokens, without a warning.
const LENGTH_SLACK: f64 = 0.1;
const LENGTH_SLACK_TOKENS: f64 = 8.0;

const ENERGY: &str = "energy";

pub static PROBE: Probe = Probe { spec: &SPEC, run: Run::Outside(run) };

static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| {
    let client = ProbeSpec::endpoint_client();
    let help = "How many requests each of the concurrent streams sends, one after another";
    let requests = ParamSpec { name: "requests", kind: Kind::Count(1, 1000), default: Some("3"), help };
    ProbeSpec {
        summary: "An OpenAI-compatible server: time to the first token, prefill and decode rates, and throughput",
        manual: include_str!("spec.md"),
        backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
        params: [&client.params[..], &[requests]].concat(),
        metrics: vec![
            MetricSpec::lower("ttft", "ms", "From sending a request to its first token").headline(),
            MetricSpec::higher("prefill", "tok/s", "A request's prompt tokens over that time").headline(),
            MetricSpec::higher("decode", "tok/s", "A request's rate from its first token to its last").headline(),
            MetricSpec::higher("throughput", "tok/s", "The output tokens of all requests over the whole time")
                .headline(),
            MetricSpec::lower("token_gap", "ms", "The median wait for more text, once an answer has begun"),
            MetricSpec::lower("token_gap_p99", "ms", "The 99th percentile of those waits"),
            MetricSpec::lower(
                ENERGY,
                "J/tok",
                "The GPU's mean power over the throughput, for a server on this machine",
            ),
        ],
        needs: |_, _| Needs { seconds: NOMINAL_S, ..Needs::default() },
        opens_device: false,
        time_is_known: false,
        ..client
    }
});

fn run(job: &Job, emit: &mut dyn FnMut(Event)) -> Result<StepStatus, String> {
    let count = |key| job.params.count(key).unwrap_or(1);
    job.cpu
        .iter()
        .try_for_each(|cpu| cpus::pin(&[*cpu]).map_err(|error| format!("CPU {cpu} cannot be used: {error}")))?;
    let client = Client::new(&job.params)?;
    let prompts = calibrate(&client, count("prompt_tokens"))?;
    let replies = ask_all(&client, prompts, count("concurrency"), count("requests"), count("output_tokens"))?;

    versions(&client, &replies).for_each(|version| emit(Event::Version(version)));
    wrong_length(&replies, count("prompt_tokens")).into_iter().for_each(|finding| emit(Event::Finding(finding)));
    if replies.iter().any(rates::has_unseen_tokens) {
        let message = "The server counted tokens that it streamed no text for, so decode may be too high, and ttft too \
                       long. They may be hidden reasoning, or special tokens past the answer's end: lower output-tokens.";
        emit(Event::Finding(Finding::new("tokens_without_text", Severity::Warn, message)));
    }
    let mut decodes = Vec::new();
    for (name, value) in rates::of(&replies) {
        let (unit, tags) = (SPEC.metric(name).map_or("", |metric| &metric.unit), job.tags());
        let event = match value {
            Ok(value) => Event::Measure(measure_record(name, unit, tags, Some(value), None)),
            Err(reason) => {
                let (name, unit, reason) = (name.into(), unit.into(), reason.into());
                Event::Unmeasured { name, unit, tags, verdict: Verdict::Unsupported, reason }
            }
        };
        decodes.extend(ceiling::decode_result(&event));
        emit(event);
    }
    ceiling::record(job, &decodes, &[], emit);
    if client.is_local() {
        let ((start_ns, end_ns), work) = (rates::span_ns(&replies), rates::output_tokens(&replies));
        emit(Event::Work { name: ENERGY.into(), tags: job.tags(), work, start_ns, end_ns });
    }
    Ok(StepStatus::Ok)
}

/// Each of `streams` sends its next request as soon as its last has ended. The first error ends them all.
fn ask_all(client: &Client, prompts: Prompts, streams: u64, requests: u64, tokens: u64) -> Result<Vec<Reply>, String> {
    let (start, failed) = (Barrier::new(streams as usize), AtomicBool::new(false));
    let stream = || {
        start.wait();
        let ask = |_| client.ask(&prompts.next(), tokens, || ()).and_then(|reply| whole(reply, tokens));
        let replies: Result<Vec<_>, _> = (0..requests).take_while(|_| !failed.load(Relaxed)).map(ask).collect();
        replies.inspect_err(|_| failed.store(true, Relaxed))
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..streams).map(|_| scope.spawn(stream)).collect();
        let ended = running.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        ended.collect::<Result<Vec<_>, _>>().map(|replies| replies.concat())
    })
}

/// A short answer is less work than the plan names, and would look fast.
fn whole(reply: Reply, tokens: u64) -> Result<Reply, String> {
    let advice = match reply.finish_reason.as_str() {
        _ if reply.output_tokens >= tokens => return Ok(reply),
        "length" => "its context or its own limit is too small: raise that, or lower prompt-tokens or output-tokens",
        _ => "the server does not honour ignore_eos, as Ollama does not: lower output-tokens",
    };
    let (count, reason) = (reply.output_tokens, &reply.finish_reason);
    Err(format!(
        "an answer stopped early, after {count} of {tokens} tokens, with the finish_reason {reason:?}; {advice}"
    ))
}

/// What `compare` needs to say that the server or its model has changed.
fn versions(client: &Client, replies: &[Reply]) -> impl Iterator<Item = ToolVersion> {
    let server = replies.iter().find_map(|reply| command::version("", reply.fingerprint.as_ref()?));
    let model = client.model.clone().map(|version| ToolVersion { tool: "the served model".into(), version });
    server.into_iter().chain(model)
}

fn wrong_length(replies: &[Reply], wanted: u64) -> Option<Finding> {
    let counted = stats::median(&replies.iter().map(|reply| reply.prompt_tokens as f64).collect::<Vec<_>>())?;
    let cause = match counted - wanted as f64 {
        off if off.abs() <= LENGTH_SLACK * wanted as f64 + LENGTH_SLACK_TOKENS => return None,
        ..0.0 => "It may cut prompts to fit its context, as Ollama does: raise that, or lower prompt-tokens",
        _ => "Its chat template may be longer than that: raise prompt-tokens, or use api=\"completions\"",
    };
    let message =
        format!("The server counted {counted} tokens in a prompt, where the plan asks for {wanted}. {cause}.");
    Some(Finding::new("prompt_length", Severity::Warn, message))
}
