//! Searches a program's output as it comes, in bounded memory however much there is.
//!
//! Output of up to [`WINDOW_BYTES`] is searched whole. More is searched in windows that overlap, so that a match of
//! up to [`OVERLAP_BYTES`] is found whole wherever it falls.

use regex::Regex;

use super::pattern;
use super::values::Values;
use crate::base::model::{Command, Locator, OutputStream, output_pattern};
use crate::measure::program::{Excerpt, plain_text};

const WINDOW_BYTES: usize = 4 << 20;
const OVERLAP_BYTES: usize = 64 << 10;

/// JSON and a known tool's output are read at the end, and so must be kept whole.
const WHOLE_BYTES: usize = 16 << 20;

/// One stream of a program.
pub(super) struct Capture<'a> {
    /// The metrics that have a pattern.
    pub metrics: Vec<(Regex, Values<'a>)>,
    /// Each `verify` pattern, and whether it has matched.
    pub oracles: Vec<(Regex, bool)>,
    pub excerpt: Excerpt,
    /// `None` if nothing needs it, or once it is too long.
    whole: Option<String>,
    /// Read, and not yet made text.
    raw: Vec<u8>,
    window: String,
    /// Matches that end before this place in `window` have been counted.
    searched: usize,
}

impl<'a> Capture<'a> {
    pub fn new(command: &'a Command, stream: OutputStream) -> Result<Self, String> {
        let (mut metrics, mut keeps_whole) = (Vec::new(), command.read.is_some());
        for metric in command.metrics.iter().filter(|metric| metric.stream == stream) {
            match &metric.locator {
                Locator::Pattern(pattern) => metrics.push((output_pattern(pattern)?, Values::new(metric))),
                Locator::Json(_) => keeps_whole = true,
            }
        }
        let oracles = command.verify.iter().filter(|(of, _)| *of == stream);
        let oracles =
            oracles.map(|(_, pattern)| Ok((output_pattern(pattern)?, false))).collect::<Result<_, String>>()?;
        let (excerpt, whole) = (Excerpt::default(), keeps_whole.then(String::new));
        Ok(Self { metrics, oracles, excerpt, whole, raw: Vec::new(), window: String::new(), searched: 0 })
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.raw.extend_from_slice(bytes);
        if self.raw.len() < WINDOW_BYTES {
            return;
        }
        // Cut after a line where one is near, so that no character, escape or CRLF is split.
        let near = self.raw.len() - OVERLAP_BYTES;
        self.decode(
            self.raw[near..].iter().rposition(|byte| *byte == b'\n').map_or(self.raw.len(), |end| near + end + 1),
        );
        self.search(self.window.len().saturating_sub(OVERLAP_BYTES));
        let done = self.window.floor_char_boundary(self.window.len().saturating_sub(3 * OVERLAP_BYTES));
        self.window.drain(..done);
        self.searched -= done;
    }

    /// Searches what is left, once the stream has ended.
    pub fn finish(&mut self) {
        self.decode(self.raw.len());
        self.search(self.window.len());
    }

    /// All of the stream, for a command that reads it as JSON or as a known tool's.
    pub fn whole(&self) -> Result<&str, String> {
        let whole = self.whole.as_deref().map(|text| text.trim_start_matches('\u{feff}'));
        whole.ok_or_else(|| "its output is over the limit of 16 MiB for json= and read: have it print less".into())
    }

    fn decode(&mut self, count: usize) {
        let text = plain_text(&self.raw[..count]);
        self.raw.drain(..count);
        self.excerpt.push(&text);
        self.window += &text;
        self.whole =
            self.whole.take().filter(|whole| whole.len() + text.len() <= WHOLE_BYTES).map(|whole| whole + &text);
    }

    /// Counts the matches that end by `end`, and have not been counted.
    fn search(&mut self, end: usize) {
        let ends = self.searched..=end;
        for (regex, values) in &mut self.metrics {
            for groups in regex.captures_iter(&self.window).filter(|groups| ends.contains(&groups.get_match().end())) {
                pattern::add_match(values, regex, &self.window, &groups);
            }
        }
        for (regex, matched) in &mut self.oracles {
            *matched = *matched || regex.find_iter(&self.window).any(|found| ends.contains(&found.end()));
        }
        self.searched = self.searched.max(end + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Better, CommandMetric, Pick};

    /// Each result as `CASE=VALUE`, and then the kind of each warning.
    fn read(pattern: &str, unit: &str, pick: Option<Pick>, output: &[u8]) -> Result<String, String> {
        let (locator, stream, better) = (Locator::Pattern(pattern.into()), OutputStream::Stdout, Better::Higher);
        let metrics = vec![CommandMetric { name: "m".into(), locator, pick, stream, unit: unit.into(), better }];
        let command =
            Command { program: Default::default(), metrics, read: None, verify: Vec::new(), needs_memory_bytes: None };
        let mut capture = Capture::new(&command, stream)?;
        output.chunks(4096).for_each(|chunk| capture.feed(chunk));
        capture.finish();
        let (results, warnings) = capture.metrics.remove(0).1.finish()?;
        let results = results
            .iter()
            .map(|it| it.case.values().map(|key| format!("{key}=")).collect::<String>() + &it.value.to_string());
        Ok(results.chain(warnings.into_iter().map(|warning| warning.kind)).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn colours_bad_bytes_and_carriage_returns_do_not_hide_a_number() {
        let output = b"\xff\xfe 1 tok/s\r\x1b]0;title\x07\x1b[1;32m4\x1b[0m2.5\x1b(B\ttok/s\r\n";
        assert_eq!(read(r"^([0-9.]+)\stok/s$", "", None, output).unwrap(), "42.5");
    }

    #[test]
    fn a_field_that_the_pattern_matched_is_no_part_of_the_number() {
        for (pattern, output, value) in [
            ("^batch 8 ([-0-9.,e+]+) tok/s", "batch 8 123.4 tok/s", Some("123.4")),
            ("^8,([0-9]+),", "8,41,3", Some("41")),
            ("x ([0-9]+),", "x 1,234", None),
            ("^.*,([0-9.]+) tok/s", "1,234.5 tok/s", None),
            (" ([0-9.]+) tok/s", "1 234.5 tok/s", None),
            (r"rate\D+([0-9]+)", "rate -3", None),
            (r"\w+([0-9]+)", "rate123", None),
        ] {
            assert_eq!(read(pattern, "", None, output.as_bytes()).ok().as_deref(), value, "{pattern}");
        }
    }

    #[test]
    fn groups_give_the_value_its_unit_and_its_case() {
        for (pattern, unit, output, expected) in [
            (r"size (?P<size>\d+): (?P<value>[0-9.]+)", "", "size 1: 5\nsize 16: 7.5\nsize 1: 5", "1=5 16=7.5"),
            (r"lat \((?P<unit>\w+)\): (?P<value>[0-9.]+)", "ms", "lat (usec): 250", "0.25"),
            (r"lat \((?P<unit>\w+)\): (?P<value>[0-9.]+)", "ms", "lat (usec): 12k", "12"),
            (r"(?P<value>[0-9.]+)(?P<unit>\w+/s)", "MB/s", "12kB/s", "0.012"),
            (r"BW=(\S+)", "MiB/s", "BW=2048KiB/s", "2"),
            (r"(?P<rate>\d+) of (?P<all>\d+)", "", "3 of 4", "3 several_groups"),
            (r"(\d+(\.\d+)?) (ms|s)", "ms", "1.5 s", "1500"),
            (r"gpu 1:([0-9.]+) ms", "ms", "gpu 1:4.5 ms", "4.5"),
            (r"a=(\d+)|b=(\d+)", "", "b=2", "2"),
            (r"time ([0-9.]+)", "", "time 2 ms", "2 unit_missing"),
        ] {
            assert_eq!(read(pattern, unit, None, output.as_bytes()).unwrap(), expected, "{pattern}");
        }
    }

    #[test]
    fn of_several_values_the_last_is_taken_with_a_warning_unless_the_plan_picks() {
        let picked = |pick| read(r"iops (\S+)", "", pick, b"iops 5\niops 9\niops 2\niops 3").unwrap();
        assert_eq!(picked(None), "3 values_differ");
        assert_eq!([Pick::First, Pick::Last, Pick::Min, Pick::Max].map(Some).map(picked), ["5", "3", "2", "9"]);
        assert!(read(r"iops (\S+)", "", Some(Pick::Max), b"iops nan\niops 3").is_err());
    }

    #[test]
    fn a_match_across_the_edge_of_a_window_is_whole() {
        for edge in [WINDOW_BYTES, WINDOW_BYTES - OVERLAP_BYTES, WINDOW_BYTES - 3 * OVERLAP_BYTES] {
            let mut output = vec![b'.'; WINDOW_BYTES + OVERLAP_BYTES];
            output[edge - 7..edge + 3].copy_from_slice(b"rate123456");
            assert_eq!(read("rate([0-9]+)", "", None, &output).unwrap(), "123456", "{edge}");
        }
    }
}
