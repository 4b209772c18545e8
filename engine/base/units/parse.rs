//! Text to quantities.

/// Why a quantity was not read. The text names the cause and the spelling to use.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct UnitError(pub String);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Dimension {
    Size,
    Time,
    Bandwidth,
    Operations,
    Frequency,
    Temperature,
    Power,
    Share,
}

impl Dimension {
    fn name_and_example(self) -> (&'static str, &'static str) {
        match self {
            Self::Size => ("a size", "2GiB"),
            Self::Time => ("a duration", "500ms"),
            Self::Bandwidth => ("a bandwidth", "230 GB/s"),
            Self::Operations => ("a rate of operations", "400 TFLOPS"),
            Self::Frequency => ("a frequency", "2400 MHz"),
            Self::Temperature => ("a temperature", "55C"),
            Self::Power => ("a power", "90 W"),
            Self::Share => ("a percentage", "25%"),
        }
    }
}

fn decimal_prefix(prefix: &str) -> Option<f64> {
    ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix).map(|power| 1000f64.powi(power as i32))
}

fn size_scale(unit: &str) -> Option<f64> {
    let prefix = unit.strip_suffix('b').or_else(|| unit.strip_suffix("bytes"))?;
    let binary = ["ki", "mi", "gi", "ti", "pi"].iter().position(|known| *known == prefix);
    binary.map(|power| 1024f64.powi(power as i32 + 1)).or_else(|| decimal_prefix(prefix))
}

/// A unit's dimension, and how many of the dimension's smallest unit it is.
fn lookup(unit: &str) -> Option<(Dimension, f64)> {
    let unit = unit.to_lowercase();
    let time = |nanoseconds| Some((Dimension::Time, nanoseconds));
    match unit.as_str() {
        "ns" => time(1.0),
        "us" | "µs" | "μs" => time(1e3),
        "ms" => time(1e6),
        "s" | "sec" | "secs" | "second" | "seconds" => time(1e9),
        "m" | "min" | "mins" | "minute" | "minutes" => time(60e9),
        "h" | "hr" | "hour" | "hours" => time(3600e9),
        "d" | "day" | "days" => time(86400e9),
        "%" => Some((Dimension::Share, 1.0)),
        "c" | "°c" => Some((Dimension::Temperature, 1.0)),
        "w" => Some((Dimension::Power, 1.0)),
        _ => {
            let operations = ["flops", "flop/s", "ops", "op/s"].iter().find_map(|suffix| unit.strip_suffix(suffix));
            let scaled = |dimension, scale: Option<f64>| scale.map(|scale| (dimension, scale));
            scaled(Dimension::Size, size_scale(&unit))
                .or_else(|| scaled(Dimension::Bandwidth, unit.strip_suffix("/s").and_then(size_scale)))
                .or_else(|| scaled(Dimension::Operations, operations.and_then(decimal_prefix)))
                .or_else(|| scaled(Dimension::Frequency, unit.strip_suffix("hz").and_then(decimal_prefix)))
        }
    }
}

fn split(text: &str) -> Result<(f64, &str), UnitError> {
    let text = text.trim();
    let is_exponent = |rest: &str| rest.trim_start_matches(['+', '-']).starts_with(|c: char| c.is_ascii_digit());
    let in_number = |(at, c): &(usize, char)| match c {
        'e' | 'E' => is_exponent(&text[at + 1..]),
        _ => c.is_ascii_digit() || "._,+-".contains(*c),
    };
    let end = text.char_indices().find(|next| !in_number(next)).map_or(text.len(), |(at, _)| at);
    let (digits, unit) = text.split_at(end);
    if digits.contains(',') {
        return Err(UnitError(format!(
            "the comma in \"{text}\" could be a decimal mark or a separator: write \"{}\" or \"{}\"",
            text.replace(',', "."),
            text.replace(',', "")
        )));
    }
    match digits.replace('_', "").parse::<f64>() {
        Ok(number) if number < 0.0 => Err(UnitError(format!("\"{text}\" is negative"))),
        Ok(number) if number.is_finite() => Ok((number, unit.trim())),
        _ => Err(UnitError(format!("\"{text}\" does not start with a number"))),
    }
}

/// Whether `unit` is one that converts to others, and not a user's own.
pub fn is_known(unit: &str) -> bool {
    lookup(unit).is_some()
}

/// `value`, given in `from`, in the unit `to`; `None` where they measure different things.
pub fn convert(value: f64, from: &str, to: &str) -> Option<f64> {
    if from.eq_ignore_ascii_case(to) {
        return Some(value);
    }
    let ((from_dimension, from_scale), (to_dimension, to_scale)) = (lookup(from)?, lookup(to)?);
    (from_dimension == to_dimension).then(|| rounded(value * from_scale / to_scale, from_scale == to_scale))
}

/// Scaling leaves noise in the last bits, which would make `1100ms` differ from `1.1s`.
fn rounded(value: f64, unscaled: bool) -> f64 {
    if unscaled || value.fract() == 0.0 { value } else { format!("{value:.14e}").parse().unwrap_or(value) }
}

/// `Gb` and `Gb/s` are how bits are written. In any other letter case they are taken for bytes.
fn is_bits(unit: &str) -> bool {
    ["Kb", "Mb", "Gb", "Tb"].contains(&unit.trim_end_matches("/s"))
}

/// [`parse_in`] for a quantity that must be more than zero.
pub fn parse_positive(text: &str, unit: &str) -> Result<f64, String> {
    let value = parse_in(text, unit).map_err(|error| error.0)?;
    if value > 0.0 { Ok(value) } else { Err(format!("\"{text}\" must be more than zero")) }
}

/// The quantity in `text`, expressed in `unit`. A unit that we do not know matches only itself.
pub fn parse_in(text: &str, unit: &str) -> Result<f64, UnitError> {
    let (number, given) = split(text)?;
    if (is_bits(given) && unit.contains('B')) || (is_bits(unit) && given.contains('B')) {
        let meant = if is_bits(unit) { given.replace('B', "b") } else { given.replace('b', "B") };
        return Err(UnitError(format!(
            "\"{text}\" may mean bits or bytes: write \"{number} {meant}\" if that is meant"
        )));
    }
    let wanted = lookup(unit).map(|(dimension, _)| dimension);
    let unitless = given.is_empty() && wanted.is_none();
    if let Some(value) = convert(number, given, unit).or(unitless.then_some(number)) {
        return if value.is_finite() { Ok(value) } else { Err(UnitError(format!("\"{text}\" is too large"))) };
    }
    let Some(wanted) = wanted else {
        return Err(UnitError(format!("\"{text}\" is not in {unit}: write \"{number} {unit}\"")));
    };
    let (name, example) = wanted.name_and_example();
    let prefix = given.to_uppercase();
    Err(UnitError(match lookup(given) {
        _ if wanted == Dimension::Size && ["K", "M", "G", "T"].contains(&prefix.as_str()) => {
            format!("\"{text}\" could be decimal or binary: write \"{number}{prefix}B\" or \"{number}{prefix}iB\"")
        }
        _ if given.is_empty() => {
            format!("{text} has no unit: write {name} such as \"{number}{unit}\" or \"{example}\"")
        }
        Some((other, _)) => format!("\"{text}\" is {}, not {name} such as \"{example}\"", other.name_and_example().0),
        None if given.contains(|c: char| c.is_ascii_digit()) => {
            format!("\"{text}\" has more than one number: write {name} with one, such as \"{example}\"")
        }
        None => format!("\"{given}\" is not a unit: write {name} such as \"{example}\""),
    }))
}

pub fn parse_bytes(text: &str) -> Result<u64, UnitError> {
    let bytes = parse_in(text, "B")?.round();
    // Up to here a float holds every whole number, so that byte counts stay exact.
    if bytes > (1u64 << 53) as f64 {
        return Err(UnitError(format!("\"{text}\" is over the limit of 8 PiB")));
    }
    Ok(bytes as u64)
}

/// A size where bytes are the custom, so that a bare whole number is that many.
pub fn parse_byte_count(text: &str) -> Result<u64, UnitError> {
    text.trim().parse().or_else(|_| parse_bytes(text))
}

pub fn parse_seconds(text: &str) -> Result<f64, UnitError> {
    if text.trim() == "0" {
        return Ok(0.0);
    }
    let seconds = parse_in(text, "s")?;
    if seconds > 366.0 * 86400.0 {
        return Err(UnitError(format!("\"{text}\" is over the limit of a year")));
    }
    Ok(seconds)
}

/// How old something is, in seconds. Unlike a duration it may be years long.
pub fn parse_age(text: &str) -> Result<f64, UnitError> {
    // An age decides what is deleted, so `6m` must not mean minutes to us and months to its writer.
    if text.trim().strip_suffix(['m', 'M']).is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        return Err(UnitError(format!(
            "\"{text}\" could be months or minutes: write days, as in \"180d\", or \"min\""
        )));
    }
    let unread = |_| UnitError(format!("\"{text}\" is not an age: write days or hours, as in \"30d\" or \"12h\""));
    match parse_in(text, "s").map_err(unread)? {
        0.0 => Err(UnitError(format!("\"{text}\" must be more than zero"))),
        seconds if seconds > 36_600.0 * 86_400.0 => {
            Err(UnitError(format!("\"{text}\" is over the limit of 100 years")))
        }
        seconds => Ok(seconds),
    }
}

/// `"25%"` is 25.
pub fn parse_percent(text: &str) -> Result<f64, UnitError> {
    parse_in(text, "%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_in_months_is_never_read_as_minutes() {
        assert_eq!(["30d", "6min"].map(parse_age), [Ok(30.0 * 86_400.0), Ok(360.0)]);
        for text in ["6m", "6 M", "2y", "4w", "30"] {
            assert!(parse_age(text).unwrap_err().0.contains("write days"), "{text}");
        }
    }

    #[test]
    fn spellings_of_one_quantity_agree() {
        for text in ["2GiB", "2 GiB", "2gib", "2048MiB", " 2_097_152 KiB "] {
            assert_eq!(parse_bytes(text), Ok(2 << 30), "{text}");
        }
        assert_eq!(parse_bytes("2 GB"), Ok(2_000_000_000));
        assert_eq!(parse_seconds("500ms"), Ok(0.5));
        assert_eq!(parse_in("3.352 TB/s", "GB/s"), Ok(3352.0));
    }

    #[test]
    fn ambiguity_names_the_spelling_to_use() {
        assert!(parse_bytes("2G").unwrap_err().0.contains("\"2GiB\""));
        assert!(parse_seconds("1,5s").unwrap_err().0.contains("\"1.5s\""));
        assert!(parse_in("200 Gb/s", "GB/s").unwrap_err().0.contains("\"200 GB/s\""));
        assert!(parse_seconds("5").unwrap_err().0.contains("\"5s\""));
        assert!(parse_in("5 ms", "GB/s").unwrap_err().0.contains("a duration, not a bandwidth"));
    }
}
