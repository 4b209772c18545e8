//! What the device can reach when it decodes: one token's matrix-vector products, at a model's own shapes.

mod cases;
mod chain;
mod cpu;
mod cpu_dot;
mod format;
mod persistent;
mod replay;
pub mod shapes;
mod stepwise;
#[cfg(test)]
mod tests;
mod weights;

use std::rc::Rc;
use std::sync::LazyLock;

use chain::{Chain, Limits};
use format::Format;
use replay::Loaded;
use strum::VariantNames;

use super::memory::pass::Pass;
use super::memory::sizes::{Sizes, level};
use super::{Probe, Run};
use crate::base::llm::Token;
use crate::base::model::{Backend, Case, CaseRole, Kind, MetricRole, MetricSpec, ParamSpec, ProbeSpec, Severity};
use crate::measure::backend::{Kernel, Memory};
use crate::measure::harness::{Conversion, Harness, Measured, Result, Series, Stop, WarmUp, tags};

pub static PROBE: Probe = Probe {
    spec: &SPEC,
    run: Run::OnDevice {
        run,
        kernels,
        selftest: &[
            ("shapes", "tiny"),
            ("formats", "f16,bf16,Q8_0,Q4_0,Q4_K,Q6_K,MXFP4"),
            ("depths", "48"),
            ("size", "64KiB"),
            ("seconds", "2ms"),
        ],
    },
};

const DEPTH: Kind = Kind::Count(0, 1 << 24);

static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Tokens a second that the device can reach at a language model's shapes, on generated weights",
    manual: include_str!("spec.md"),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    params: vec![
        ParamSpec {
            name: "model",
            kind: Kind::Path,
            default: None,
            help: "A GGUF file, a safetensors folder or a config.json. Only its headers are read",
        },
        ParamSpec {
            name: "shapes",
            kind: Kind::List(&Kind::Choice(&shapes::NAMES)),
            default: None,
            help: "Built-in models. Without this or `model`, llama-3.2-1b",
        },
        ParamSpec {
            name: "formats",
            kind: Kind::List(&Kind::Choice(Format::VARIANTS)),
            default: None,
            help: "Of the weights. By default each model's own",
        },
        ParamSpec { name: "depths", kind: Kind::List(&DEPTH), default: Some("0"), help: "Tokens in the context" },
        ParamSpec {
            name: "size",
            kind: Kind::Size,
            default: None,
            help: "Of the array that `read` reads. By default as in `memory`",
        },
        ParamSpec {
            name: "seconds",
            kind: Kind::Seconds,
            default: Some("0.5"),
            help: "The longest that a series is measured",
        },
    ],
    metrics: vec![
        MetricSpec::higher("tokens", "tok/s", "Tokens decoded, one at a time").headline().role(MetricRole::DecodeRate),
        MetricSpec::higher("bandwidth", "GB/s", "`tokens` times the bytes of weights and cache that a token reads"),
        MetricSpec::higher("share", "ratio", "`bandwidth` over `plain_read`").headline().role(MetricRole::DecodeShare),
        MetricSpec::higher("plain_read", "GB/s", "`memory`'s `read`, measured just before")
            .role(MetricRole::MemoryRead),
    ],
    case_keys: vec![
        ("shape".into(), Kind::Text),
        ("format".into(), Kind::Text),
        ("depth".into(), DEPTH),
        ("memory".into(), Kind::Choice(&["dram", "cache"])),
    ],
    case_roles: &[(CaseRole::InCache, "memory", "cache")],
    needs: cases::needs,
    ..ProbeSpec::named("decode")
});

fn kernels() -> Vec<&'static Kernel> {
    stepwise::KERNELS.iter().chain([&*persistent::KERNEL]).collect()
}

fn plain_read(harness: &Harness, bytes: u64, seconds: f64) -> Option<Measured> {
    let case = tags([("memory", level(harness.info(), bytes).into())]);
    harness.case(&["plain_read"], &case, || {
        let pass = Pass::reading(harness.device(), Memory::Device, bytes, harness.nonce())?;
        let pass = pass.tuned(harness, "plain_read", seconds / 2.0)?;
        harness.measure(&Series::new("plain_read", &case, pass.conversion(), seconds), &pass)
    })
}

/// Gives the tokens a second, and the bytes of one.
fn measure(harness: &Harness, token: &Token, depth: u64, case: &Case, busy_bytes: u64) -> Result<(Measured, u64)> {
    let seconds = harness.params().number("seconds").unwrap_or_default();
    let (device, info) = (harness.device(), harness.info());
    let is_persistent = persistent::KERNEL.is_written_in(device.language());
    let outputs = if is_persistent { persistent::most_outputs(info) } else { u32::MAX.into() };
    let chain = Chain::new(token, depth, Limits { buffer_bytes: device.max_buffer_bytes(), outputs });
    let (bytes, loaded) = (chain.bytes(), Rc::new(Loaded::new(device, harness.nonces(), chain)?));
    let candidates = match is_persistent {
        true => persistent::candidates(device, &loaded)?,
        false => stepwise::candidates(info, &loaded, busy_bytes),
    };
    if let [(_, first), _, ..] = &candidates[..] {
        // The clock may have fallen while the host made the weights, and the search must not see it rise.
        harness.warm_up(first, WarmUp::UntilSteady(seconds / 5.0))?;
    }
    let replay = harness.fastest(&format!("tokens ({})", SPEC.show_case(case)), seconds / 2.0, candidates)?;
    Ok((harness.measure(&Series::new("tokens", case, Conversion::PerSecond(1.0), seconds), &replay)?, bytes))
}

fn run(harness: &Harness) -> Result<()> {
    let (params, seconds) = (harness.params(), harness.params().number("seconds").unwrap_or_default());
    let subjects = cases::subjects(params).map_err(Stop::Failed)?;
    let read_bytes = Sizes::new(params, &harness.job.room).device;
    let read = plain_read(harness, read_bytes, seconds);
    let busy_bytes = read.as_ref().map_or(0, |read| (read.median * stepwise::LEAST_BUSY_NS) as u64);
    for subject in &subjects {
        if !subject.differences.is_empty() {
            let message = format!("decode is not quite {}: {}.", subject.shape, subject.differences.join("; "));
            harness.finding("decode_differs", Severity::Note, message);
        }
        for depth in cases::depths(params) {
            let (shape, format) = (subject.shape.as_str().into(), subject.format.as_str().into());
            let case = tags([("shape", shape), ("format", format), ("depth", depth.into())]);
            harness.case(&["tokens"], &case, || {
                let (tokens, bytes) = measure(harness, &subject.token, depth, &case, busy_bytes)?;
                let bandwidth = tokens.median * bytes as f64 / 1e9;
                harness.derive("bandwidth", &case, bandwidth, &[&tokens])?;
                harness.case(&["share"], &case, || match &read {
                    _ if [bytes, read_bytes].iter().any(|bytes| level(harness.info(), *bytes) == "cache") => {
                        Err(Stop::Unsupported("the device's cache may have served the token or the plain read".into()))
                    }
                    Some(read) => harness.derive("share", &case, bandwidth / read.median, &[&tokens, read]),
                    None => Ok(()),
                });
                Ok(())
            });
        }
    }
    Ok(())
}
