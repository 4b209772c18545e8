//! Measured numbers as text.

/// Four significant digits, or all the whole ones, with thousands marked: `3,233`, `55.31`, `0.0123`.
pub fn format_number(value: f64) -> String {
    let size = value.abs();
    if size != 0.0 && !(1e-6..1e15).contains(&size) {
        return format!("{value:.3e}");
    }
    let decimals = if size == 0.0 { 0 } else { (3 - size.log10().floor() as i32).max(0) as usize };
    let text = format!("{size:.decimals$}");
    let (whole, fraction) =
        text.split_once('.').map_or((&*text, ""), |(whole, rest)| (whole, rest.trim_end_matches('0')));
    let mut shown = String::from(if value < 0.0 { "-" } else { "" });
    for (at, digit) in whole.chars().enumerate() {
        shown.extend((at > 0 && (whole.len() - at).is_multiple_of(3)).then_some(','));
        shown.push(digit);
    }
    if fraction.is_empty() { shown } else { format!("{shown}.{fraction}") }
}

/// A number in the unit that it has, but for bytes: `3,233 GB/s`, `48 MiB`.
pub fn with_unit(value: f64, unit: &str) -> String {
    match unit {
        "" | "ratio" => format_number(value),
        "B" | "bytes" if value >= 0.0 => super::format_bytes(value as u64),
        "%" | "×" => format!("{}{unit}", format_number(value)),
        _ => format!("{} {unit}", format_number(value)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_four_digits() {
        let shown = [3233.4, 55.312, 0.012_3, -1_234_567.8, 0.0, 999.96, 2e20].map(format_number);
        assert_eq!(shown, ["3,233", "55.31", "0.0123", "-1,234,568", "0", "1,000", "2.000e20"]);
        assert_eq!(with_unit(50_331_648.0, "B"), "48 MiB");
    }
}
