//! One line of a kernel log, in any of the forms that people have it, taken apart into its message and the rest.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Line {
    pub message: String,
    /// Whether a program wrote it, and not the kernel. `message` then starts with that program's name, if the log has it.
    pub is_user_space: bool,
    pub priority: Option<u8>,
    pub seq: Option<u64>,
    /// Since boot, by the clock of whatever wrote the log.
    pub t_ns: Option<u64>,
    /// A calendar time, as the log spells it.
    pub logged_at: Option<String>,
}

const LEVELS: [&str; 8] = ["emerg", "alert", "crit", "err", "warn", "notice", "info", "debug"];

/// What `grep` or `pdsh` puts before each line: a file or a host, and perhaps a line's number.
static LABEL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[\w./@+-]+:(?:[0-9]+:)? ?").expect("a constant pattern"));

/// Everything that `dmesg`, `journalctl` and syslog daemons put before a message, in the order that they do.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x)^
        (?: <(?<code>[0-9]+)> | (?<facility>[a-z0-9]+)\ *:(?<level>emerg|alert|crit|err|warn|notice|info|debug)\ *:\ )?
        (?:
          (?: \[\ *(?<received>[0-9]+\.[0-9]+)\]
            | (?<date>(?:[^\[:]{0,24}?[\ T])?[0-9]{2}:[0-9]{2}:[0-9]{2}[^\ ]*(?:\ [A-Z]{3,5})?|[0-9]{9,}\.[0-9]+) )
          \ (?:[^\ :\[]+\ )?? kernel(?:\[[0-9]+\])?:(?:\ |$)
        | (?<stamp>(?:[^\[:]{0,24}?[\ T])?[0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.,:Z+-]*|[0-9]{9,}\.[0-9]+)
          \ (?<host>[A-Za-z0-9._-]+\ (?<tag>[^\ :]+:)\ )?
        )?
        (?: \[\ *(?<uptime>[0-9]+\.[0-9]+)(?:\ *<[\ 0-9.]+>)?\] | \[(?<human>[^\]:]*\ [0-9]{2}:[0-9]{2}[^\]]*)\] | \[\ *\+[0-9.]+\] )?
        (?: \ ?\[\ *[TC][0-9]+\] )?\ *",
    )
    .expect("a constant pattern")
});

pub(super) fn parse(text: &str) -> Line {
    let plain = text.contains('\x1b').then(|| strip_ansi_escapes::strip_str(text));
    // A log pasted through a web page or a chat comes back with spaces that are not ASCII.
    let text = plain.as_deref().unwrap_or(text).replace(['\u{a0}', '\u{2007}', '\u{202f}'], " ");
    let text = text.trim_start_matches('\u{feff}');
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    let timed = |text| raw(text).or_else(|| journal(text)).or_else(|| Some(printed(text)).filter(Line::has_time));
    // A driver's name looks like a label too, but no time follows it.
    timed(text).or_else(|| timed(&text[LABEL.find(text)?.end()..])).unwrap_or_else(|| printed(text))
}

impl Line {
    pub fn has_time(&self) -> bool {
        self.t_ns.is_some() || self.logged_at.is_some()
    }
}

/// A `/dev/kmsg` record: `prio,seq,usec,flag[,more];text`.
fn raw(text: &str) -> Option<Line> {
    let (header, message) = text.split_once(';')?;
    let mut numbers = header.split(',').map(|field| field.parse::<u64>().ok());
    let (code, seq, microseconds) = (numbers.next()??, numbers.next()??, numbers.next()??);
    Some(Line {
        message: unescape(message),
        // User space can write to the log, but never as facility 0.
        is_user_space: code >> 3 != 0,
        priority: Some((code & 7) as u8),
        seq: Some(seq),
        t_ns: microseconds.checked_mul(1000),
        logged_at: None,
    })
}

fn unescape(text: &str) -> String {
    let mut pieces = text.split("\\x");
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(b"\\x".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).trim_end().to_owned()
}

/// An entry of `journalctl -o json`, in which a message that is not plain text is an array of bytes.
fn journal(text: &str) -> Option<Line> {
    let entry: Value = serde_json::from_str(text.starts_with('{').then_some(text)?).ok()?;
    let word = |key: &str| entry.get(key)?.as_str();
    let message = match entry.get("MESSAGE")? {
        Value::String(message) => message.clone(),
        bytes => String::from_utf8_lossy(&serde_json::from_value::<Vec<u8>>(bytes.clone()).ok()?).into_owned(),
    };
    let kernels =
        word("_TRANSPORT").is_none_or(|by| by == "kernel") && word("SYSLOG_FACILITY").is_none_or(|of| of == "0");
    Some(Line {
        message: match word("SYSLOG_IDENTIFIER").filter(|_| !kernels) {
            Some(program) => format!("{program}: {message}"),
            None => message,
        },
        is_user_space: !kernels,
        priority: word("PRIORITY").and_then(|level| level.parse().ok()),
        t_ns: word("__MONOTONIC_TIMESTAMP")
            .and_then(|microseconds| microseconds.parse::<u64>().ok()?.checked_mul(1000)),
        logged_at: word("__REALTIME_TIMESTAMP").and_then(|microseconds| {
            Some(format!("{:.0}", jiff::Timestamp::from_microsecond(microseconds.parse().ok()?).ok()?))
        }),
        seq: None,
    })
}

fn printed(text: &str) -> Line {
    let Some(prefix) = PREFIX.captures(text) else { return Line { message: text.into(), ..Line::default() } };
    let part = |name| prefix.name(name).map(|found| found.as_str());
    let code = part("code").and_then(|code| code.parse::<u64>().ok());
    // `dmesg --time-format iso` has no host and no tag, so `amdgpu 0000:03:00.0:` must not pass for them. It is
    // recognised by the comma in its timestamp.
    let (start, tagged) = match prefix.name("host") {
        Some(host) if part("stamp").is_some_and(|stamp| stamp.contains(',')) => (host.start(), false),
        _ => prefix.name("tag").map_or((prefix[0].len(), false), |tag| (tag.start(), true)),
    };
    let kernels = !tagged && code.is_none_or(|code| code >> 3 == 0) && part("facility").is_none_or(|of| of == "kern");
    let level = part("level").and_then(|level| LEVELS.iter().position(|known| *known == level));
    let seconds = part("uptime").or(part("received")).and_then(|seconds| seconds.parse::<f64>().ok());
    Line {
        // rsyslog spells a line break within a message so.
        message: text[start..].replace("#012", "\n"),
        is_user_space: !kernels,
        priority: code.map(|code| (code & 7) as u8).or(level.map(|level| level as u8)),
        seq: None,
        t_ns: seconds.map(|seconds| ((seconds * 1e6).round() as u64).saturating_mul(1000)),
        logged_at: part("date").or(part("stamp")).or(part("human")).map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_the_bare_message() {
        for message in [
            "NVRM: Xid (PCI:0000:06:00): 79, pid=1; fallen",
            "[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring sdma0 timeout",
            "amdgpu 0000:03:00.0: amdgpu: GPU reset begin!",
            "pcieport 0000:00:01.0: AER: Corrected error received: 0000:02:00.0",
            "EDAC MC0: 1 CE memory read error",
            "{1}[Hardware Error]: event severity: corrected",
        ] {
            for prefix in [
                "",
                "\u{feff}",
                "4,812,5140900,-;",
                "4,812,5140900,-,caller=T12;",
                "[    5.140900] ",
                "[    5.140900][  T123] ",
                "[    5.140900 <    0.000012>] ",
                "<4>[    5.140900] ",
                "kern  :warn  : [    5.140900] ",
                "\x1b[32m[    5.140900] \x1b[0m",
                "[Mon Sep  1 10:00:00 2025] ",
                "[Sep 1 10:00] ",
                "[  +0.000012] ",
                "2025-09-01T10:00:00,140900+02:00 ",
                "Sep 01 10:00:00 spark kernel: ",
                "sept. 01 10:00:00.140900 spark kernel: ",
                "Sep  1 10:00:00 spark kernel: [    5.140900] ",
                "2025-09-01T10:00:00+0200 spark.lan kernel: ",
                "Mon 2025-09-01 10:00:00 CEST spark kernel: ",
                "Sep 01 10:00:00 kernel: ",
                "[    5.140900] spark kernel: ",
                "22:39:31 kernel: ",
                "1772511011.000000 spark kernel: ",
                "Jul 01 16:00:00 orin kernel[700]: [    5.140900] ",
                "kern.log.1:Mar 21 21:42:01 spark kernel: [    5.140900] ",
                "/var/log/kern.log:812:Mar 21 21:42:01 spark kernel: ",
                "node1: [    5.140900] ",
                "node1: 4,812,5140900,-;",
            ] {
                let line = parse(&format!("{prefix}{message}\r\n"));
                assert_eq!((&*line.message, line.is_user_space), (message, false), "after {prefix:?}");
                assert!(!prefix.contains("5.140900") || line.t_ns == Some(5_140_900_000), "{prefix:?}");
            }
        }
    }

    #[test]
    fn what_user_space_wrote_is_not_the_kernels() {
        for line in [
            "12,5,100,-;NVRM: Xid (PCI:0000:06:00): 79",
            "<12>[ 1.000000] NVRM: Xid (PCI:0000:06:00): 79",
            "user  :warn  : [ 1.000000] NVRM: Xid (PCI:0000:06:00): 79",
            "Sep 01 10:00:00 spark monitor[77]: saw NVRM: Xid (PCI:0000:06:00): 79",
            r#"{"MESSAGE":"NVRM: Xid (PCI:0000:06:00): 79","_TRANSPORT":"stdout"}"#,
        ] {
            assert!(parse(line).is_user_space, "{line}");
        }
    }

    #[test]
    fn escapes_and_byte_arrays_are_decoded() {
        assert_eq!(parse(r"3,1,1,-;caf\xc3\xa9\x0anext \x5cx41 \xé").message, "café\nnext \\x41 \\xé");
        let entry = parse(r#"{"MESSAGE":[104,105],"PRIORITY":"3","__MONOTONIC_TIMESTAMP":"7"}"#);
        assert_eq!((entry.message.as_str(), entry.priority, entry.t_ns), ("hi", Some(3), Some(7000)));
    }
}
