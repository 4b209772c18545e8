//! The one sentence on an engine: its share of the ceiling, and whether tuning can still pay.

use super::{EngineRate, Reached};
use crate::base::model::DECODE;
use crate::base::units::format_number;

/// llama.cpp's best published results are at 80% to 90% of the ceiling.
const NEAR_SHARE: f64 = 0.8;
/// Under this share, half as much again is there to gain.
const FAR_SHARE: f64 = 0.65;
/// A deeper context is mentioned if it keeps less than this much of the share.
const FALLS_TO: f64 = 0.85;

fn percent(share: f64) -> String {
    if share < 0.01 { "under 1%".into() } else { format!("{:.0}%", 100.0 * share) }
}

/// Of the rates for which `rank` is least, the one with the highest share.
fn best<'a>(
    rates: &[(&'a EngineRate, f64)],
    rank: impl Fn(&EngineRate) -> (u64, i128),
) -> Option<(&'a EngineRate, f64)> {
    rates.iter().copied().min_by(|a, b| rank(a.0).cmp(&rank(b.0)).then(b.1.total_cmp(&a.1)))
}

/// Gives the sentence, and the share that it speaks of: that of the best `decode` with the fewest streams, at the least
/// depth.
pub fn of(rates: &[EngineRate], other_model: Option<&str>, reached: &[Reached]) -> (Option<f64>, String) {
    let decodes = || rates.iter().filter(|rate| rate.metric == DECODE);
    let shares: Vec<_> = decodes().filter_map(|rate| Some((rate, rate.share_of_ceiling?))).collect();
    if let Some(other) = other_model {
        return (
            None,
            format!(
                "These results are of another model, {other}, so their share of this one's ceiling says nothing of tuning."
            ),
        );
    }
    let Some((rate, share)) = best(&shares, |rate| (rate.streams, rate.depth.into())) else {
        return (None, match decodes().next() {
            Some(_) => "Without a bandwidth there is no ceiling to set the engine against.".into(),
            None => "These results have no decode rate, which is what tells whether tuning can pay: run llama-bench with -n 128.".into(),
        });
    };
    let at = |rate: &EngineRate| match rate.depth {
        0 => String::new(),
        depth => format!(" at a depth of {}", format_number(depth as f64)),
    };
    let deepest =
        best(&shares, |rate| (rate.streams, -i128::from(rate.depth))).filter(|deep| deep.1 < FALLS_TO * share);
    let deeper = deepest.map(|(rate, share)| format!(" ({}{})", percent(share), at(rate))).unwrap_or_default();
    // What the hardware has been seen to reach is a nearer limit than the ceiling.
    let probe = reached.iter().find(|it| it.depth == rate.depth && rate.streams == 1);
    let (of_limit, of_probe) = match probe.map(|probe| rate.tokens_per_s / probe.tokens_per_s) {
        Some(of_probe) => {
            (of_probe.max(share), format!(" and {} of what this hardware really reaches", percent(of_probe)))
        }
        None => (share, String::new()),
    };
    let gain = format!("at most {:.1} times the rate", 1.0 / of_limit);
    let advice = match of_limit {
        _ if share > 1.005 => {
            ": does it decode speculatively, keep a smaller cache, or run on other hardware than the ceiling is for?"
                .into()
        }
        NEAR_SHARE.. if deepest.is_some() => ", so tuning can still pay only in long contexts.".into(),
        NEAR_SHARE.. => {
            ", so tuning has little left to gain: more speed takes fewer bytes, batches or speculative decoding.".into()
        }
        FAR_SHARE.. => format!(", so tuning can still pay a little, with {gain}."),
        _ => format!(", so tuning can still pay, with {gain}."),
    };
    let speed = format_number(rate.tokens_per_s);
    let share_text = percent(share);
    (
        Some(share),
        format!("The engine decodes {speed} tok/s{}, {share_text} of the ceiling{deeper}{of_probe}{advice}", at(rate)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of an engine with these rates at these depths, under a ceiling of 100.
    fn sentence(rates: &[(u64, f64)], reached: Option<f64>) -> String {
        let rate = |&(depth, tokens_per_s): &(u64, f64)| EngineRate {
            metric: DECODE.into(),
            depth,
            streams: 1,
            settings: String::new(),
            tokens_per_s,
            ceiling_tokens_per_s: Some(100.0),
            share_of_ceiling: Some(tokens_per_s / 100.0),
        };
        let reached = reached.map(|tokens_per_s| Reached { depth: 0, tokens_per_s, share_of_ceiling: None });
        of(&Vec::from_iter(rates.iter().map(rate)), None, reached.as_slice()).1
    }

    #[test]
    fn the_sentence_follows_the_share() {
        for (rates, reached, words) in [
            (
                &[(0, 20.0), (0, 25.0)][..],
                None,
                "25 tok/s, 25% of the ceiling, so tuning can still pay, with at most 4.0",
            ),
            (&[(4096, 70.0)], None, "at a depth of 4,096, 70% of the ceiling, so tuning can still pay a little"),
            (&[(0, 90.0), (8192, 84.0)], None, "90% of the ceiling, so tuning has little left"),
            (&[(0, 90.0), (8192, 50.0)], None, "(50% at a depth of 8,192), so tuning can still pay only in long"),
            (
                &[(0, 54.0)],
                Some(60.0),
                "54% of the ceiling and 90% of what this hardware really reaches, so tuning has",
            ),
            (&[(0, 130.0)], None, "130% of the ceiling: does it decode speculatively"),
        ] {
            assert!(sentence(rates, reached).contains(words), "{}", sentence(rates, reached));
        }
    }
}
