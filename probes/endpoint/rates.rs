//! From the times at which text arrived, and the server's counts of tokens, to the probe's figures.

use crate::base::stats;
use crate::measure::endpoint::{Chunk, Reply};

/// Chunks that follow one another within this time were read together, and count as one arrival.
const SAME_ARRIVAL_NS: u64 = 100_000;

/// An answer was held back and then sent at once if its chunks came in this small a share of the request's time, and
/// this close on average. The wider gap holds where they came faster than the prompt was read, which no decoding does.
const HELD_BACK_SHARE: f64 = 0.1;
const HELD_BACK_GAP_NS: f64 = 250_000.0;
const WIDER_GAP_NS: f64 = 1_000_000.0;

const NOT_STREAMED: &str = "an answer arrived all at once: the server or a proxy buffers the stream";
const NO_TEXT: &str = "an answer held no text, so its tokens have no times";
const ONE_TOKEN: &str = "an answer of one token has no decode phase";
const ALL_CACHED: &str = "the server took the whole prompt from its cache";

type Figure = Result<f64, &'static str>;

pub fn span_ns(replies: &[Reply]) -> (u64, u64) {
    let start_ns = replies.iter().map(|reply| reply.sent_ns).min().unwrap_or_default();
    (start_ns, replies.iter().map(|reply| reply.ended_ns).max().unwrap_or(start_ns))
}

pub fn output_tokens(replies: &[Reply]) -> f64 {
    replies.iter().map(|reply| reply.output_tokens as f64).sum()
}

/// Each metric's value, or why it has none. A request's own figures are the medians over all requests.
pub fn of(replies: &[Reply]) -> [(&'static str, Figure); 6] {
    let median = |figure: fn(&Reply) -> Figure| {
        stats::median(&replies.iter().map(figure).collect::<Result<Vec<_>, _>>()?).ok_or(NO_TEXT)
    };
    let gaps_ms: Vec<_> = replies.iter().flat_map(|reply| gaps_ms(&arrivals(reply))).collect();
    let (gaps_ms, decode) = (stats::sorted(&gaps_ms), median(decode));
    let gap = |share| decode.and_then(|_| stats::quantile(&gaps_ms, share).ok_or(NOT_STREAMED));
    let (start_ns, end_ns) = span_ns(replies);
    [
        ("ttft", median(|reply| Ok(ttft_s(reply)? * 1e3))),
        ("prefill", median(prefill)),
        ("decode", decode),
        ("throughput", Ok(output_tokens(replies) / seconds(start_ns, end_ns))),
        ("token_gap", gap(0.5)),
        ("token_gap_p99", gap(0.99)),
    ]
}

fn seconds(from_ns: u64, to_ns: u64) -> f64 {
    (to_ns - from_ns) as f64 / 1e9
}

fn arrivals(reply: &Reply) -> Vec<&[Chunk]> {
    reply.chunks.chunk_by(|one, next| next.at_ns - one.at_ns < SAME_ARRIVAL_NS).collect()
}

fn gaps_ms(arrivals: &[&[Chunk]]) -> Vec<f64> {
    arrivals.windows(2).map(|pair| seconds(pair[0][0].at_ns, pair[1][0].at_ns) * 1e3).collect()
}

fn streamed_tokens(reply: &Reply) -> u64 {
    reply.output_tokens - reply.hidden_tokens
}

/// When the first text and the last came, if they came as they were made.
fn text_span_ns(reply: &Reply) -> Result<(u64, u64), &'static str> {
    let (first, last) = reply.chunks.first().zip(reply.chunks.last()).ok_or(NO_TEXT)?;
    let span_ns = (last.at_ns - first.at_ns) as f64;
    let (gap_ns, wait_ns) = (span_ns / reply.chunks.len() as f64, (first.at_ns - reply.sent_ns) as f64);
    let beats_prefill = streamed_tokens(reply) as f64 * wait_ns > reply.prompt_tokens as f64 * span_ns;
    let is_close = gap_ns < if beats_prefill { WIDER_GAP_NS } else { HELD_BACK_GAP_NS };
    let held_back = is_close && span_ns < HELD_BACK_SHARE * (wait_ns + span_ns);
    if held_back && streamed_tokens(reply) > 1 { Err(NOT_STREAMED) } else { Ok((first.at_ns, last.at_ns)) }
}

fn ttft_s(reply: &Reply) -> Figure {
    Ok(seconds(reply.sent_ns, text_span_ns(reply)?.0))
}

fn prefill(reply: &Reply) -> Figure {
    match reply.prompt_tokens - reply.cached_tokens {
        0 => Err(ALL_CACHED),
        computed => Ok(computed as f64 / ttft_s(reply)?),
    }
}

/// The tokens of the first arrival were made before the clock starts. Where chunks hold several, their number is taken
/// from their share of the text.
fn decode(reply: &Reply) -> Figure {
    let (first_ns, last_ns) = text_span_ns(reply)?;
    let (tokens, chunks, first) = (streamed_tokens(reply) as f64, reply.chunks.len() as f64, arrivals(reply)[0]);
    if tokens <= 1.0 {
        return Err(ONE_TOKEN);
    } else if first.len() == reply.chunks.len() {
        return Err(NOT_STREAMED);
    }
    let bytes = |chunks: &[Chunk]| chunks.iter().map(|chunk| chunk.bytes).sum::<usize>() as f64;
    // Each chunk holds a token at least, unless there are more chunks than tokens.
    let least = first.len() as f64 * (tokens / chunks).min(1.0);
    let first_tokens = (tokens * bytes(first) / bytes(&reply.chunks)).clamp(least, least + (tokens - chunks).max(0.0));
    // Special tokens have no text. A pause before the answer's end shows that the last ones were such.
    let usual_gap_s = seconds(first_ns, last_ns) / (chunks - 1.0);
    let end_ns =
        reply.finished_ns.filter(|end| chunks < tokens && seconds(last_ns, *end.max(&last_ns)) > 2.0 * usual_gap_s);
    Ok((tokens - first_tokens) / seconds(first_ns, end_ns.unwrap_or(last_ns)))
}

/// Whether tokens without text seem to have come before the first text, which would make `decode` too high.
pub fn has_unseen_tokens(reply: &Reply) -> bool {
    let (tokens, bytes) = (streamed_tokens(reply), reply.chunks.iter().map(|chunk| chunk.bytes as u64).sum::<u64>());
    let own = reply.own_decode_ms.filter(|_| (reply.chunks.len() as u64) < tokens).map(|ms| tokens as f64 / ms * 1e3);
    decode(reply).is_ok_and(|rate| bytes < tokens || own.is_some_and(|own| rate > 1.1 * own))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A request sent at 0, whose chunks come at these milliseconds, each with so many tokens of 4 bytes.
    fn reply(chunks: impl IntoIterator<Item = (f64, usize)>) -> Reply {
        let chunk = |(ms, tokens): (f64, usize)| Chunk { at_ns: (ms * 1e6) as u64, bytes: 4 * tokens };
        let chunks: Vec<_> = chunks.into_iter().map(chunk).collect();
        let output_tokens = chunks.iter().map(|chunk| chunk.bytes as u64 / 4).sum();
        Reply { ended_ns: chunks.last().unwrap().at_ns, chunks, prompt_tokens: 500, output_tokens, ..Reply::default() }
    }

    fn figures(replies: &[Reply]) -> [Figure; 6] {
        of(replies).map(|(_, figure)| figure.map(|value| (value * 1e3).round() / 1e3))
    }

    #[test]
    fn a_steady_stream_gives_its_own_rates() {
        let one = Reply { cached_tokens: 100, ..reply((0..101).map(|n| (500.0 + 5.0 * f64::from(n), 1))) };
        assert_eq!(figures(&[one.clone(), one]), [500.0, 800.0, 200.0, 202.0, 5.0, 5.0].map(Ok));
    }

    #[test]
    fn the_decode_rate_is_the_same_however_the_tokens_are_packed() {
        let by_four = reply((0..8).map(|n| (100.0 + 20.0 * f64::from(n), 4)));
        let speculative = reply((0..8).map(|n| (100.0 + 20.0 * f64::from(n), if n == 0 { 1 } else { 4 })));
        let read_late = reply((0..32).map(|n| (100.0 + 5.0 * f64::from(n.max(9)), 1)));
        let mut hidden = by_four.clone();
        (hidden.output_tokens, hidden.hidden_tokens) = (1032, 1000);
        let silent_end = Reply {
            output_tokens: 128,
            finished_ns: Some(735_000_000),
            ..reply((0..32).map(|n| (100.0 + 5.0 * f64::from(n), 1)))
        };
        for reply in [by_four, speculative, read_late, hidden] {
            assert!(!has_unseen_tokens(&reply));
            assert_eq!(figures(&[reply])[2], Ok(200.0));
        }
        assert!(figures(std::slice::from_ref(&silent_end))[2].is_ok_and(|rate| (195.0..=200.0).contains(&rate)));
        let silent_start = Reply { finished_ns: None, own_decode_ms: Some(635.0), ..silent_end };
        assert!(
            has_unseen_tokens(&silent_start)
                && has_unseen_tokens(&Reply { output_tokens: 129, own_decode_ms: None, ..silent_start })
        );
    }

    #[test]
    fn a_buffered_answer_has_only_a_throughput() {
        let at_once = reply((0..100).map(|n| (1000.0 + 0.06 * f64::from(n), 1)));
        let draining = reply((0..128).map(|n| (640.0 + 0.4 * f64::from(n), 1)));
        for reply in [at_once, draining, reply([(1000.0, 100)])] {
            let figures = figures(&[reply]);
            assert!(figures[3].is_ok() && figures.iter().filter(|it| **it == Err(NOT_STREAMED)).count() == 5);
        }
        assert_eq!(figures(&[reply([(50.0, 1)])])[..3], [Ok(50.0), Ok(10_000.0), Err(ONE_TOKEN)]);
    }
}
