//! One linear pass over KDL before a parser sees it.
//!
//! Both parsers recurse on braces and comments, and `kdl` takes exponential time on nested `/-{`. So this pass bounds
//! the depth, and blanks whatever cannot matter to a plan, keeping every offset. It also explains the commonest mistakes
//! better than a grammar does. Its tokens are those that KDL v1 and v2 have in common, and each one's raw strings.

use crate::plan::MAX_DEPTH;
use crate::plan::diagnostic::{At, Code, Problems};
use crate::plan::pasted::{CURLY_ADVICE, CURLY_QUOTES};

/// A valid plan nests three blocks deep. A node in a fourth block is reported as unknown, so deeper ones are blanked.
const READ_DEPTH: usize = 4;

pub(super) const COMMA_ADVICE: &str = "values are separated by spaces, not by commas";

struct Scan<'a> {
    text: &'a str,
    file: usize,
    problems: &'a mut Problems,
    kept: Vec<u8>,
    sound: bool,
}

/// The text for the parsers, or `None` once its errors are reported.
pub(super) fn prepare(text: &str, file: usize, problems: &mut Problems) -> Option<String> {
    let mut scan = Scan { text, file, problems, kept: text.into(), sound: true };
    scan.document()?;
    String::from_utf8(scan.kept).ok().filter(|_| scan.sound)
}

fn is_newline(character: char) -> bool {
    matches!(character, '\n' | '\x0c' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_number(word: &str) -> bool {
    let digits = word.trim_start_matches(['+', '-']).replace('_', "");
    let in_radix = |(prefix, radix)| {
        digits.strip_prefix(prefix).is_some_and(|rest: &str| rest.chars().all(|digit| digit.is_digit(radix)))
    };
    digits.parse::<f64>().is_ok() || [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().any(in_radix)
}

/// The unit that follows a number after a space, as in `size=2 GiB`.
fn unit_after(rest: &str) -> Option<&str> {
    let word = rest.strip_prefix(' ')?.split(|c: char| c.is_whitespace() || ";{}".contains(c)).next()?;
    crate::base::units::is_known(word).then_some(word)
}

impl Scan<'_> {
    fn fault(&mut self, offset: usize, code: Code, message: impl Into<String>) -> Option<usize> {
        self.problems.add(At { file: self.file, offset }, code, message);
        self.sound = false;
        None
    }

    fn document(&mut self) -> Option<usize> {
        // Each open brace, and whether what it holds goes unread.
        let mut open: Vec<(usize, bool)> = Vec::new();
        let (mut node_begun, mut node_dashed, mut dashed, mut continued) = (false, false, false, false);
        let mut offset = 0;
        while let Some(next) = self.text[offset..].chars().next() {
            let rest = &self.text[offset..];
            let unread = open.last().is_some_and(|(_, unread)| *unread);
            let mut end = offset + next.len_utf8();
            match next {
                '/' if rest.starts_with("//") || rest.starts_with("/*") => {
                    end = self.comment(offset)?;
                    self.kept[offset..end].fill(b' ');
                }
                '/' if dashed && rest.starts_with("/-") => {
                    return self.fault(offset, Code::Syntax, "this /- follows another: keep one");
                }
                '/' if rest.starts_with("/-") => {
                    (end, dashed, node_dashed) = (offset + 2, true, node_dashed || !node_begun)
                }
                '{' if open.len() == MAX_DEPTH => {
                    return self.fault(
                        offset,
                        Code::Limit,
                        format!("blocks are nested past the limit of {MAX_DEPTH} deep"),
                    );
                }
                '{' => {
                    open.push((offset, unread || dashed || node_dashed || open.len() >= READ_DEPTH));
                    (node_begun, node_dashed, dashed) = (false, false, false);
                }
                '}' => {
                    match open.pop() {
                        None => {
                            return self.fault(offset, Code::Syntax, "this } closes nothing: remove it, or add its {");
                        }
                        Some((start, true)) => self.kept[start + 1..offset].fill(b' '),
                        Some(_) => {}
                    }
                    (node_begun, node_dashed, dashed) = (true, false, false);
                }
                '\\' => continued = true,
                _ if is_newline(next) && (continued || dashed) => continued = false,
                _ if is_newline(next) || next == ';' => (node_begun, node_dashed) = (false, false),
                _ if next.is_whitespace() => {}
                '=' | '(' | ')' | '/' => {}
                _ => {
                    end = self.token(offset, unread || dashed || node_dashed)?;
                    (node_begun, dashed) = (true, false);
                }
            }
            offset = end;
        }
        match open.pop() {
            Some((start, _)) => self.fault(start, Code::Syntax, "this { is never closed: add a }"),
            None => Some(offset),
        }
    }

    fn comment(&mut self, start: usize) -> Option<usize> {
        let rest = &self.text[start..];
        if rest.starts_with("//") {
            return Some(start + rest.find(is_newline).unwrap_or(rest.len()));
        }
        let (mut depth, mut offset) = (0, start);
        loop {
            match self.text.as_bytes()[offset..] {
                [b'/', b'*', ..] if depth == MAX_DEPTH => {
                    return self.fault(
                        offset,
                        Code::Limit,
                        format!("comments are nested past the limit of {MAX_DEPTH} deep"),
                    );
                }
                [b'/', b'*', ..] => (depth, offset) = (depth + 1, offset + 2),
                [b'*', b'/', ..] if depth == 1 => return Some(offset + 2),
                [b'*', b'/', ..] => (depth, offset) = (depth - 1, offset + 2),
                [] => return self.fault(start, Code::Syntax, "this comment is never closed: add */"),
                _ => offset += 1,
            }
        }
    }

    /// The end of the string or bare word at `start`.
    fn token(&mut self, start: usize, unread: bool) -> Option<usize> {
        let rest = &self.text[start..];
        let v1_raw = rest.strip_prefix('r');
        let hashed = v1_raw.unwrap_or(rest);
        let quoted = hashed.trim_start_matches('#');
        if quoted.starts_with('"') {
            let quotes = if v1_raw.is_none() && quoted.starts_with("\"\"\"") { 3 } else { 1 };
            let closing = "\"".repeat(quotes) + &hashed[..hashed.len() - quoted.len()];
            return self.string(start, self.text.len() - quoted.len() + quotes, &closing, quoted.len() == rest.len());
        }
        let word = rest.split(|c: char| c.is_whitespace() || "{}()=;/\\\"".contains(c)).next().unwrap_or(rest);
        if word.starts_with(|c: char| c.is_ascii_digit()) && !is_number(word) {
            let point = word.replace(',', ".");
            let comma = if point == word { "" } else { ", and a comma is not a decimal mark" };
            let quoting = format!("{word} needs quotes{comma}: write \"{point}\"");
            self.fault(start, Code::Syntax, if word.ends_with(',') { COMMA_ADVICE.to_owned() } else { quoting });
        } else if let Some(unit) = unit_after(&rest[word.len()..])
            && !unread
            && is_number(word)
            && self.text[..start].ends_with('=')
        {
            self.fault(start, Code::Quotes, format!("a quantity needs quotes: write \"{word} {unit}\""));
        } else if !unread && word.starts_with(CURLY_QUOTES) {
            self.fault(start, Code::Quotes, CURLY_ADVICE);
            return Some(start + rest.find(['\n', '{', '}']).unwrap_or(rest.len()));
        } else if !unread && word.starts_with('\'') {
            self.fault(
                start,
                Code::Quotes,
                "single quotes do not make a string in KDL: use double quotes, as in \"text\"",
            );
            return Some(start + rest.find('\n').unwrap_or(rest.len()));
        }
        Some(start + word.len())
    }

    fn string(&mut self, start: usize, body: usize, closing: &str, escapes: bool) -> Option<usize> {
        let bytes = self.text.as_bytes();
        let mut offset = body;
        while offset < bytes.len() {
            if bytes[offset] == b'"' && bytes[offset..].starts_with(closing.as_bytes()) {
                return Some(offset + closing.len());
            }
            if escapes && bytes[offset] == b'\\' {
                let escaped = self.text[offset + 1..].chars().next().unwrap_or(' ');
                if !escaped.is_whitespace() && !"\"\\/bfnrtsu".contains(escaped) {
                    let advice = format!("write \\\\{escaped}, or use a raw string such as #\"\\{escaped}\"#");
                    self.fault(offset, Code::Syntax, format!("\\{escaped} is not an escape in a KDL string: {advice}"));
                }
                offset += 1;
            }
            offset += 1;
        }
        // After an unclosed quote all later quotes pair up wrongly. The first string that spans lines is the likely cause.
        let unpaired = self.text[..start].split_inclusive('\n').scan(0, |line_start, line| {
            let found = line.rfind('"').filter(|_| line.ends_with('\n') && line.matches('"').count() % 2 == 1);
            let found = found.map(|column| *line_start + column).filter(|quote| self.kept[*quote] == b'"');
            *line_start += line.len();
            Some(found)
        });
        let start = unpaired.flatten().next().unwrap_or(start);
        if self.text[start..].lines().next().is_some_and(|line| line.contains(CURLY_QUOTES)) {
            return self.fault(start, Code::Quotes, CURLY_ADVICE);
        }
        self.fault(start, Code::Syntax, format!("this string is never closed: end it with {closing}"))
    }
}
