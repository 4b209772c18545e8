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
    /// A unit in brackets: `12 (ms)`.
    bracketed: Regex,
    /// A unit in several words: `k ops/s`, `requests per minute`.
    spaced_multiplier: Regex,
    spelt_per: Regex,
    /// What follows a word that labels the next number, as in `5 min 3 max 7`.
    label: Regex,
    /// A further part of a time, as in `1m30.5s`.
    later_part: Regex,
    /// The hours or minutes before a number that is the rest of a time.
    earlier_part: Regex,
}

static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    Some(Patterns {
        word: Regex::new(r"^([ \t\u{a0}\u{202f}]*)(\p{Alphabetic}+(?:/\p{Alphabetic}+)?|/\p{Alphabetic}+)").ok()?,
        bracketed: Regex::new(r"^ *[(\[](\p{Alphabetic}+(?:/\p{Alphabetic}+)?)[)\]]").ok()?,
        spaced_multiplier: Regex::new(r"^ *(?:[kKMG]|(?i:thousand|million|billion)) \p{Alphabetic}+/\p{Alphabetic}+")
            .ok()?,
        spelt_per: Regex::new(r"^( *(?:\p{Alphabetic}+ ){0,2})per (?i:(s|sec|second|min|minute|hour))\b").ok()?,
        label: Regex::new(r"^(?:[=_0-9]|: *[0-9]| +=)").ok()?,
        later_part: Regex::new(r"^ ?([0-9]+(?:\.[0-9]+)?) ?(\p{Alphabetic}+)").ok()?,
        earlier_part: Regex::new(r"(?:^|[^\w.])[0-9hm:]*[1-9][0-9hm:]*(?:[hm]| ?min ?|[hm] |:)$").ok()?,
    })
});

fn multiplier(prefix: &str) -> Option<f64> {
    let prefix = if prefix.len() > 2 { prefix.to_lowercase() } else { prefix.to_owned() };
    let power = |prefixes: &[&str]| prefixes.iter().position(|known| *known == prefix).map(|at| at as i32 + 1);
    let words = power(&["thousand", "million", "billion"]).or(power(&["kilo", "mega", "giga", "tera"]));
    let decimal = power(&["k", "M", "G", "T", "P"]).or(power(&["K"])).or(words);
    let binary = power(&["Ki", "Mi", "Gi", "Ti", "Pi"]).or(power(&["ki"])).or(power(&["kibi", "mebi", "gibi", "tebi"]));
    decimal.map(|power| 1000f64.powi(power)).or(binary.map(|power| 1024f64.powi(power)))
}

fn seconds(word: &str) -> Option<f64> {
    let word = word.to_lowercase();
    let word = if word.chars().count() > 2 { word.trim_end_matches('s') } else { &word };
    Some(match word {
        "ps" | "picosecond" => 1e-12,
        "ns" | "nsec" | "nanosecond" => 1e-9,
        "us" | "µs" | "μs" | "usec" | "µsec" | "microsecond" => 1e-6,
        "ms" | "msec" | "millisecond" => 1e-3,
        "s" | "sec" | "second" => 1.0,
        "min" | "minute" => 60.0,
        "h" | "hr" | "hour" => 3600.0,
        "day" => 86_400.0,
        _ => return None,
    })
}

fn known_term(word: &str) -> Option<Term> {
    if let Some(scale) = seconds(word) {
        return Some(Term { scale, base: Base::Seconds });
    }
    // `gb` and `mb` are more often bytes than bits.
    let is_bits = |suffix: &str| {
        suffix.starts_with("bit") || word == "b" || word.ends_with('b') && word.starts_with(char::is_uppercase)
    };
    let bases = [
        (&["bytes", "byte", "bits", "bit", "b"][..], Base::Bytes),
        (&["hertz", "hz"], Base::Hertz),
        (&["watts", "watt", "w"], Base::Watts),
        (&["joules", "joule", "j"], Base::Joules),
        (&["flops", "flop", "ops", "op"], Base::Operations),
    ];
    bases.into_iter().find_map(|(suffixes, base)| {
        let suffix = suffixes.iter().find(|suffix| word.to_ascii_lowercase().ends_with(**suffix))?;
        let prefix = &word[..word.len() - suffix.len()];
        let scale = match prefix {
            "" => 1.0,
            "m" if matches!(base, Base::Watts | Base::Joules) => 1e-3,
            _ => multiplier(&(prefix.get(..1)?.to_uppercase() + &prefix[1..].to_lowercase()))
                .filter(|_| matches!(prefix.len(), 1 | 4) || prefix.len() == 2 && base == Base::Bytes)?,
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
        let own = known_term(rest).filter(|_| word.contains(' '));
        own.map_or(Term { scale, base: Base::Other(rest.to_lowercase()) }, |own| Term {
            scale: scale * own.scale,
            ..own
        })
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

/// The ratio of two units that differ only in a prefix before the same name: `Mrays/s` and `rays/s`, `mV` and `V`.
fn prefix_ratio(printed: &str, wanted: &str) -> Option<f64> {
    let readings = |unit: &str| {
        let name = unit.split('/').next().unwrap_or(unit).trim();
        let split = name.split_at_checked(1).filter(|(_, rest)| !rest.is_empty()).and_then(|(prefix, rest)| {
            let milli = (prefix == "m" && rest.starts_with(char::is_uppercase)).then_some(1e-3);
            Some((multiplier(prefix).or(milli)?, rest.trim().to_lowercase()))
        });
        [
            Some((1.0, name.to_lowercase())).filter(|_| split.is_none() || !name[1..].starts_with(char::is_uppercase)),
            split,
        ]
    };
    let (from, to) = (readings(printed), readings(wanted));
    let pairs = from.iter().flatten().flat_map(|from| to.iter().flatten().map(move |to| (from, to)));
    pairs.into_iter().find(|(from, to)| from.1 == to.1).map(|(from, to)| from.0 / to.0)
}

/// `after` with its unit as one word, where that is in brackets or spelt with `per`.
fn joined(after: &str, patterns: &Patterns) -> String {
    let unbracketed = patterns.bracketed.replace(after, |found: &regex::Captures| match terms(&found[1]).0.base {
        Base::Other(_) => found[0].to_owned(),
        _ => format!(" {}", &found[1]),
    });
    let per = |found: &regex::Captures| {
        let words: Vec<_> = found[1].split_whitespace().collect();
        let amount =
            if words.len() == 2 && multiplier(words[0]).is_none() { words[0].to_owned() } else { words.join(" ") };
        format!(" {amount}/{}", &found[2])
    };
    patterns.spelt_per.replace(&unbracketed, per).into_owned()
}

/// How many of `wanted` one `printed` is. `None` where they may measure different things.
fn ratio(printed: &str, wanted: &str, attached: bool) -> Option<f64> {
    // All in lower case, `gb/s` may be bits or bytes, and is taken for the other's spelling.
    if (printed.to_lowercase() == wanted || wanted.to_lowercase() == printed) && terms(wanted).0.base == Base::Bytes {
        return Some(1.0);
    }
    let ((from, from_per), (to, to_per)) = (terms(printed), terms(wanted));
    let amount = match (&from.base, &to.base) {
        (Base::Other(_), Base::Other(_)) if let Some(ratio) = prefix_ratio(printed, wanted) => ratio,
        // A rate of whatever the metric counts: `120/min`.
        _ if printed.starts_with('/') => 1.0,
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
    let after = &joined(after, patterns);
    let Some((_, [gap, word])) = patterns.word.captures(after).map(|found| found.extract()) else {
        return plain(number);
    };
    let word = patterns.spaced_multiplier.find(after).map_or(word, |found| &found.as_str()[gap.len()..]);
    let rest = &after[gap.len() + word.len()..];
    if let Some(total) =
        sum_of_parts(number, word, rest, patterns).filter(|_| is_time && (gap.is_empty() || seconds(word) != Some(1.0)))
    {
        return plain(scaled(total, 1.0 / terms(unit).0.scale));
    }
    let is_own = |text: &str| !unit.is_empty() && text.starts_with(unit) && unit.len() >= word.len();
    // In `5 min 3 max 7` and `42 M 4096 N 4096` the word names the next number. In `12 ms: 5 runs` it does not.
    let is_unit = word != "min" && word.len() > 1 && known_term(word).is_some_and(|it| it.base == terms(unit).0.base);
    let is_name = word == "min" || multiplier(word).is_some();
    let labels_next = !is_unit && (patterns.label.is_match(rest) || is_name && starts_with_number(rest));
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
    let mut scale = scale_of(word).filter(|scale| *scale >= 1.0)?;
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
            ("[5] Mrays/s", "rays/s", 5e6),
            ("[5] Gelem/s", "Melem/s", 5000.0),
            ("[5] Keys/s", "keys/s", 5.0),
            ("[5] mV", "V", 0.005),
            ("[5] Million", "rows", 5e6),
            ("[120]/min", "req/s", 2.0),
            ("[120] requests per minute", "req/s", 2.0),
            ("[6] k ops/min", "ops/s", 100.0),
            ("[12] (ms)", "s", 0.012),
            ("[12] (best)", "s", 12.0),
            ("[12] ms: 5 runs", "s", 0.012),
            ("[2] days", "h", 48.0),
            ("[1]s 500ms", "s", 1.5),
            ("[12] gigabytes", "MB", 12_000.0),
            ("[5] ps", "ns", 0.005),
            ("[8] Gib/s", "GiB/s", 1.0),
            ("[42] M 4096 N 4096", "TFLOPS", 42.0),
            ("[94] Gb/s", "gb/s", 94.0),
            ("[94] gb/s", "Gb/s", 94.0),
            ("[94] Mb/s", "mb/s", 94.0),
            ("[42] W", "watts", 42.0),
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
