//! The unit or multiplier that a program printed after a number. It is converted or refused, and never dropped.
//!
//! Unlike a plan's units these depend on letter case: `Mb` is bits, `MB` bytes, and `mW` a thousandth of a watt.

use std::sync::LazyLock;

use regex::Regex;

/// A number as it was printed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Printed<'a> {
    pub number: f64,
    /// The text just before it, and all that follows it.
    pub before: &'a str,
    pub after: &'a str,
    /// The pattern that found it, if that takes in its unit. A unit that the pattern spells out cannot change.
    pub fixed_by: &'a str,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Converted {
    pub value: f64,
    /// The unit that was printed, where the metric has none to convert it to.
    pub undeclared: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
enum Base {
    Bytes,
    Seconds,
    Hertz,
    Watts,
    Joules,
    Operations,
    /// In lower case, without its multiplier. Empty for a multiplier that stands alone.
    Other(String),
}

/// One side of a unit's `/`.
#[derive(Debug, Clone, PartialEq)]
struct Term {
    scale: f64,
    base: Base,
}

struct Patterns {
    /// The word after a number, with the spaces before it.
    word: Regex,
    /// What follows a word that labels the next number, as in `5 min 3 max 7`.
    label: Regex,
    /// A further part of a time, as in `1m30.5s`.
    later_part: Regex,
    /// The hours or minutes before a number that is the rest of a time.
    earlier_part: Regex,
}

static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    Some(Patterns {
        word: Regex::new(r"^([ \t\u{a0}\u{202f}]*)(\p{Alphabetic}+(?:/\p{Alphabetic}+)?)").ok()?,
        label: Regex::new(r"^(?:[=_0-9]|: *[0-9]| +=)").ok()?,
        later_part: Regex::new(r"^ ?([0-9]+(?:\.[0-9]+)?) ?(\p{Alphabetic}+)").ok()?,
        earlier_part: Regex::new(r"(?:^|[^\w.])[0-9hm:]*[1-9][0-9hm:]*(?:[hm]| ?min ?|[hm] |:)$").ok()?,
    })
});

fn multiplier(prefix: &str) -> Option<f64> {
    let power = |prefixes: &[&str]| prefixes.iter().position(|known| *known == prefix).map(|at| at as i32 + 1);
    let decimal = power(&["k", "M", "G", "T", "P"]).or(power(&["K"])).or(power(&["thousand", "million", "billion"]));
    let binary = power(&["Ki", "Mi", "Gi", "Ti", "Pi"]).or(power(&["ki"]));
    decimal.map(|power| 1000f64.powi(power)).or(binary.map(|power| 1024f64.powi(power)))
}

fn seconds(word: &str) -> Option<f64> {
    let word = word.to_lowercase();
    let word = if word.chars().count() > 2 { word.trim_end_matches('s') } else { &word };
    Some(match word {
        "ns" | "nsec" | "nanosecond" => 1e-9,
        "us" | "µs" | "μs" | "usec" | "µsec" | "microsecond" => 1e-6,
        "ms" | "msec" | "millisecond" => 1e-3,
        "s" | "sec" | "second" => 1.0,
        "min" | "minute" => 60.0,
        "h" | "hr" | "hour" => 3600.0,
        _ => return None,
    })
}

fn known_term(word: &str) -> Option<Term> {
    if let Some(scale) = seconds(word) {
        return Some(Term { scale, base: Base::Seconds });
    }
    let is_bits = |suffix: &str| suffix.starts_with("bit") || ["Kb", "Mb", "Gb", "Tb"].contains(&word) || word == "b";
    let bases = [
        (&["bytes", "byte", "bits", "bit", "b"][..], Base::Bytes),
        (&["hz"], Base::Hertz),
        (&["w"], Base::Watts),
        (&["j"], Base::Joules),
        (&["flops", "flop", "ops", "op"], Base::Operations),
    ];
    bases.into_iter().find_map(|(suffixes, base)| {
        let suffix = suffixes.iter().find(|suffix| word.to_ascii_lowercase().ends_with(**suffix))?;
        let prefix = &word[..word.len() - suffix.len()];
        let scale = match prefix {
            "" => 1.0,
            "m" if matches!(base, Base::Watts | Base::Joules) => 1e-3,
            _ => multiplier(&(prefix.get(..1)?.to_uppercase() + &prefix[1..].to_lowercase()))
                .filter(|_| prefix.len() == 1 || prefix.len() == 2 && base == Base::Bytes)?,
        };
        Some(Term { scale: if base == Base::Bytes && is_bits(suffix) { scale / 8.0 } else { scale }, base })
    })
}

fn term(word: &str) -> Term {
    // `Keys` and `Tokens` start with no multiplier, but `kIOPS` and `Mpps` do.
    const COUNTED: [&str; 7] = ["pps", "tok", "req", "msg", "it", "img", "row"];
    let prefixed = || {
        let (prefix, rest) = word.split_once(' ').or(word.split_at_checked(1))?;
        let is_unit = rest.starts_with(char::is_uppercase) || COUNTED.iter().any(|counted| rest.starts_with(counted));
        let is_prefix = word.contains(' ') || (is_unit && "kKMG".contains(prefix));
        Some((multiplier(prefix).filter(|_| is_prefix)?, rest))
    };
    known_term(word).unwrap_or_else(|| {
        let (scale, rest) = multiplier(word).map(|scale| (scale, "")).or_else(prefixed).unwrap_or((1.0, word));
        Term { scale, base: Base::Other(rest.to_lowercase()) }
    })
}

/// A unit, and what it is per.
fn terms(unit: &str) -> (Term, Option<Term>) {
    let per_second = |(size, bits): (&str, &str)| Some((known_term(&format!("{size}{bits}"))?, Some(term("s"))));
    let short = unit.strip_suffix("bps").map(|size| (size, "bit")).or(unit.strip_suffix("Bps").map(|size| (size, "B")));
    short.and_then(per_second).unwrap_or_else(|| match unit.split_once('/') {
        Some((amount, per)) => (term(amount.trim()), Some(term(per.trim()))),
        None if unit == "m" => (term("min"), None),
        None => (term(unit), None),
    })
}

/// How many of `wanted` one `printed` is. `None` where they may measure different things.
fn ratio(printed: &str, wanted: &str, attached: bool) -> Option<f64> {
    let ((from, from_per), (to, to_per)) = (terms(printed), terms(wanted));
    let amount = match (&from.base, &to.base) {
        (Base::Other(alone), base) if alone.is_empty() => match base {
            Base::Seconds => from.scale,
            // `512M` is binary to some programs and decimal to others.
            Base::Bytes if !printed.contains('i') => wanted[..1].eq_ignore_ascii_case(&printed[..1]).then_some(1.0)?,
            _ => from.scale / to.scale,
        },
        (one, other) if one == other => from.scale / to.scale,
        // Just the next word.
        (Base::Other(_), _) if !attached && from_per.is_none() => return Some(1.0),
        // Another name for the same thing: `tokens/s` for `tok/s`.
        (Base::Other(_) | Base::Operations, Base::Other(_)) if from.scale == to.scale => 1.0,
        (Base::Other(_), Base::Operations) if from.scale == to.scale => 1.0,
        _ => return None,
    };
    match from_per.zip(to_per) {
        Some((from, to)) if from.base == to.base => Some(amount * to.scale / from.scale),
        Some((Term { base: Base::Other(_), .. }, Term { base: Base::Other(_), .. })) | None => Some(amount),
        Some(_) => None,
    }
}

/// Scaling leaves noise in the last bits: 17.1 × 1000 is 17100.000000000002.
fn scaled(number: f64, ratio: f64) -> f64 {
    if ratio == 1.0 { number } else { format!("{:.14e}", number * ratio).parse().unwrap_or(number * ratio) }
}

/// The printed number in the metric's `unit`.
pub(super) fn convert(printed: Printed, unit: &str) -> Result<Converted, String> {
    let Printed { number, before, after, fixed_by } = printed;
    let plain = |value| Ok(Converted { value, undeclared: None });
    let Some(patterns) = &*PATTERNS else { return plain(number) };
    let is_time = terms(unit).0.base == Base::Seconds;
    if is_time && (patterns.earlier_part.is_match(before) || starts_with_colon_and_digit(after)) {
        return Err(format!(
            "{number} is only part of a longer time: have the program print seconds, or take all of it"
        ));
    }
    let Some((whole, [gap, word])) = patterns.word.captures(after).map(|found| found.extract()) else {
        return plain(number);
    };
    let rest = &after[whole.len()..];
    if let Some(total) = sum_of_parts(number, word, rest, patterns).filter(|_| is_time) {
        return plain(scaled(total, 1.0 / terms(unit).0.scale));
    }
    let is_own = |text: &str| !unit.is_empty() && text.starts_with(unit) && unit.len() >= word.len();
    let labels_next = patterns.label.is_match(rest) || (word == "min" && starts_with_number(rest));
    if is_own(&after[gap.len()..]) || (!gap.is_empty() && labels_next) || (!gap.is_empty() && word == "m" && !is_time) {
        return plain(number);
    }
    let is_fixed = fixed_by.contains(word.split('/').next().unwrap_or(word)) && !fixed_by.contains('|');
    let (from, _) = terms(word);
    match ratio(word, unit, gap.is_empty()) {
        _ if unit.is_empty() && !matches!(&from.base, Base::Other(name) if name.is_empty()) => {
            let can_change = !matches!(from.base, Base::Other(_)) || (from.scale != 1.0 && gap.is_empty());
            Ok(Converted { value: number, undeclared: (can_change && !is_fixed).then(|| word.to_owned()) })
        }
        Some(ratio) => plain(scaled(number, ratio)),
        None if is_fixed => plain(number),
        None => Err(format!(
            "the program printed {number}{gap}{word}, which cannot be converted to {unit}: give the metric that unit, \
             or spell {word} out in its pattern if the two are the same"
        )),
    }
}

fn starts_with_number(text: &str) -> bool {
    text.starts_with(' ') && text.trim_start_matches(' ').starts_with(|c: char| c.is_ascii_digit())
}

fn starts_with_colon_and_digit(text: &str) -> bool {
    text.strip_prefix(':').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The seconds of a time in several parts, such as `1h2m3.5s`, of which `number` and `word` are the first.
fn sum_of_parts(number: f64, word: &str, mut rest: &str, patterns: &Patterns) -> Option<f64> {
    let scale_of = |word| seconds(if word == "m" { "min" } else { word });
    let mut scale = scale_of(word).filter(|scale| *scale >= 60.0)?;
    let (mut total, mut parts) = (number * scale, 1);
    while let Some((whole, [number, word])) = patterns.later_part.captures(rest).map(|found| found.extract()) {
        let Some(smaller) = scale_of(word).filter(|next| *next < scale) else { break };
        (total, scale, rest, parts) =
            (total + number.parse::<f64>().ok()? * smaller, smaller, &rest[whole.len()..], parts + 1);
    }
    (parts > 1).then_some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number is the part of `output` in brackets.
    fn read(output: &str, unit: &str, fixed_by: &str) -> Result<Converted, String> {
        let [before, number, after] = output.split(['[', ']']).collect::<Vec<_>>()[..] else { panic!("{output}") };
        convert(Printed { number: number.parse().unwrap(), before, after, fixed_by }, unit)
    }

    #[test]
    fn units_and_multipliers_are_converted() {
        for (output, unit, value) in [
            ("[8400]KiB/s (8602kB/s)", "MiB/s", 8.203125),
            ("[17.1]k, BW", "IOPS", 17_100.0),
            ("[17.1]k", "", 17_100.0),
            ("[1.5]M", "kIOPS", 1500.0),
            ("[1.2] million rows", "rows", 1_200_000.0),
            ("[2] Mtok/s", "tok/s", 2e6),
            ("[94.1] Gbits/sec", "Gb/s", 94.1),
            ("[800] Mbps", "GB/s", 0.1),
            ("[8] Gb/s", "GB/s", 1.0),
            ("[1.5] s", "ms", 1500.0),
            ("[250] usec", "ms", 0.25),
            ("[1.2] s/token", "ms/token", 1200.0),
            ("[120] req/min", "req/s", 2.0),
            ("[500] mW", "W", 0.5),
            ("[900] GFLOP/s", "TFLOPS", 0.9),
            ("[1]m30.5s", "s", 90.5),
            ("[1] min 30 s", "s", 90.0),
            ("0m[3.5]s", "s", 3.5),
            ("[512]M", "MiB", 512.0),
            ("[2]Gi", "MiB", 2048.0),
            ("[42] tokens/s", "tok/s", 42.0),
            ("[42] ops/s", "IOPS", 42.0),
            ("[42] Tokens per second", "tok/s", 42.0),
            ("[5] min 3 max 7", "ms", 5.0),
            ("[5] k=3", "ms", 5.0),
            ("[5] average", "ms", 5.0),
            ("[3]x", "x", 3.0),
            ("[300] K", "K", 300.0),
            ("[7]\nms", "s", 7.0),
        ] {
            assert_eq!(read(output, unit, ""), Ok(Converted { value, undeclared: None }), "{output}");
        }
    }

    #[test]
    fn what_cannot_be_converted_is_refused_unless_the_pattern_spells_it() {
        for (output, unit) in [
            ("[1.2]s/it", "it/s"),
            ("[12] ms", "GB/s"),
            ("[2]G", "MiB"),
            ("[3]m", "requests"),
            ("[5]Mreq/s", "queries/s"),
            ("[7.2]B", "parameters"),
            ("[12]ks", "s"),
            ("1m[3.5]s", "s"),
            ("1:[03.5]", "s"),
            ("[1]:03.5", "s"),
        ] {
            assert!(read(output, unit, "").is_err(), "{output}");
        }
        assert_eq!(read("[12] ms", "ticks", "([0-9]+) ms").unwrap().value, 12.0);
        assert_eq!(read("[12] ms", "", "").unwrap().undeclared.as_deref(), Some("ms"));
        assert_eq!(read("[12] ms", "", "([0-9]+) ms").unwrap().undeclared, None);
    }
}
