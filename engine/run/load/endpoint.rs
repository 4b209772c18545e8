//! The `endpoint` load: requests to an OpenAI-compatible server, each stream sending its next as its last ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::anyhow;

use super::{Counts, LoadMonitor, LoadReport, LoadThreads};
use crate::base::model::Params;
use crate::base::sys::now_ns;
use crate::base::units::{counted, format_number, format_seconds};
use crate::measure::endpoint::{Client, calibrate};

/// The server has stalled once it has sent nothing for this long, beyond twice its longest pause so far.
const STALL_NS: u64 = 3_000_000_000;

const TRIAL_TOKENS: u64 = 32;

#[derive(Default)]
struct Counters {
    chunks: AtomicU64,
    last_chunk_ns: AtomicU64,
    longest_pause_ns: AtomicU64,
    /// Of the answers that have ended. Only those have a count of their tokens.
    ended_chunks: AtomicU64,
    ended_tokens: AtomicU64,
}

pub struct Requests {
    streams: u64,
    counters: Arc<Counters>,
}

pub fn start(params: &Params, threads: &LoadThreads) -> anyhow::Result<Requests> {
    let count = |key| params.count(key).unwrap_or(1);
    let client = Arc::new(Client::new(params).map_err(|why| anyhow!(why))?);
    let prompts = calibrate(&client, count("prompt_tokens")).map_err(|why| anyhow!(why))?;
    let (streams, tokens, counters) = (count("concurrency"), count("output_tokens"), Arc::<Counters>::default());
    // A short answer shows how many tokens a chunk holds, long before the first whole one ends.
    let trial = client.ask("Write a long story.", tokens.min(TRIAL_TOKENS), || ()).map_err(|why| anyhow!(why))?;
    counters.ended_chunks.store(trial.chunks.len() as u64, Relaxed);
    counters.ended_tokens.store(trial.output_tokens, Relaxed);
    counters.last_chunk_ns.store(now_ns(), Relaxed);
    for _ in 0..streams {
        let (client, counters) = (client.clone(), counters.clone());
        threads.spawn(move || {
            loop {
                let mut chunks = 0;
                let on_chunk = || {
                    let now = now_ns();
                    counters
                        .longest_pause_ns
                        .fetch_max(now.saturating_sub(counters.last_chunk_ns.swap(now, Relaxed)), Relaxed);
                    chunks += 1;
                    counters.chunks.fetch_add(1, Relaxed);
                };
                let reply = client.ask(&prompts.next(), tokens, on_chunk).map_err(|why| anyhow!(why))?;
                counters.ended_chunks.fetch_add(chunks, Relaxed);
                counters.ended_tokens.fetch_add(reply.output_tokens, Relaxed);
            }
        })?;
    }
    Ok(Requests { streams, counters })
}

impl LoadMonitor for Requests {
    fn counts(&self) -> Counts {
        [self.counters.chunks.load(Relaxed) as f64, 0.0, 0.0]
    }

    fn report(&self, [chunks, ..]: Counts, seconds: f64) -> LoadReport {
        let Counters { last_chunk_ns, longest_pause_ns, ended_chunks, ended_tokens, .. } = &*self.counters;
        let tokens_per_chunk = match ended_chunks.load(Relaxed) {
            0 => 1.0,
            ended => ended_tokens.load(Relaxed) as f64 / ended as f64,
        };
        let (achieved, silent_ns) =
            (chunks * tokens_per_chunk / seconds, now_ns().saturating_sub(last_chunk_ns.load(Relaxed)));
        let on_target = chunks > 0.0 && silent_ns < STALL_NS + 2 * longest_pause_ns.load(Relaxed);
        let detail = match on_target {
            true => format!("{} tok/s over {}", format_number(achieved), counted(self.streams, "stream")),
            false => format!("the server has sent no token for {}", format_seconds(silent_ns as f64 / 1e9)),
        };
        LoadReport { achieved, target: None, unit: "tok/s".into(), on_target, detail }
    }
}
