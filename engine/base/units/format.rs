//! Quantities as text.

const BINARY: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

fn trimmed(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$}");
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

/// A size for reading, rounded: `1.5 GiB`.
pub fn format_bytes(bytes: u64) -> String {
    let step = (bytes.max(1).ilog2() as usize / 10).min(BINARY.len() - 1);
    format!("{} {}", trimmed(bytes as f64 / (1u64 << (10 * step)) as f64, 2), BINARY[step])
}

/// A size that parses back to the same number, with no space: `1536MiB`.
pub fn exact_bytes(bytes: u64) -> String {
    let step = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(BINARY.len() - 1) };
    format!("{}{}", bytes >> (10 * step), BINARY[step])
}

/// A duration for reading, rounded: `50 µs`, `2.5 s`, `1 h 5 min`.
pub fn format_seconds(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    };
    match seconds {
        _ if whole >= 3600 => pair(whole / 3600, "h", whole % 3600 / 60, "min"),
        _ if whole >= 60 => pair(whole / 60, "min", whole % 60, "s"),
        s if s >= 1.0 || s == 0.0 => format!("{} s", trimmed(s, 2)),
        s if s >= 1e-3 => format!("{} ms", trimmed(s * 1e3, 2)),
        s if s >= 1e-6 => format!("{} µs", trimmed(s * 1e6, 2)),
        s => format!("{} ns", trimmed(s * 1e9, 2)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_naturally() {
        assert_eq!(format_bytes(3 << 29), "1.5 GiB");
        assert_eq!(exact_bytes(3 << 29), "1536MiB");
        assert_eq!(exact_bytes((1 << 32) + 16), "4294967312B");
        assert_eq!(format_seconds(5e-5), "50 µs");
        assert_eq!(format_seconds(3900.0), "1 h 5 min");
    }
}
