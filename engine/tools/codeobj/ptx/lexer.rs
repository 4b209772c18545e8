//! PTX text, a word or a statement at a time. The contents of comments and strings are skipped.

use memchr::{memchr, memchr3, memmem};

pub struct Lexer<'a> {
    text: &'a [u8],
    pub at: usize,
}

pub fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 } }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    /// Moves past a match at this distance from the current position, or to the end if there was none.
    fn pass(&mut self, found: Option<usize>, length: usize) {
        self.at = found.map_or(self.text.len(), |distance| self.at + distance + length);
    }

    pub fn skip_line(&mut self) {
        self.pass(memchr::memchr2(b'\n', b'\r', self.rest()), 1);
    }

    fn skip_comment(&mut self) -> bool {
        match self.rest() {
            [b'/', b'/', ..] | [b'#', ..] => self.skip_line(),
            [b'/', b'*', inside @ ..] => self.pass(memmem::find(inside, b"*/"), 4),
            _ => return false,
        }
        true
    }

    /// The first byte of the next token.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.get(self.at)?;
            if byte.is_ascii_whitespace() {
                self.at += 1;
            } else if !self.skip_comment() {
                return Some(byte);
            }
        }
    }

    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// A name, a directive with its dot, a number with its decimal point, or one other byte. Empty at the end.
    pub fn token(&mut self) -> &'a [u8] {
        let Some(first) = self.peek() else { return &[] };
        let rest = self.rest();
        let goes_on = |byte: &&u8| in_word(**byte) || first.is_ascii_digit() && **byte == b'.';
        let length = if in_word(first) || first == b'.' { 1 + rest[1..].iter().take_while(goes_on).count() } else { 1 };
        self.at += length;
        &rest[..length]
    }

    pub fn text(&mut self) -> &'a str {
        std::str::from_utf8(self.token()).unwrap_or_default()
    }

    pub fn integer(&mut self) -> Option<u64> {
        let text = self.text().trim_end_matches('U');
        match text.as_bytes() {
            [b'0', b'x' | b'X', ..] => u64::from_str_radix(&text[2..], 16).ok(),
            [b'0', b'b' | b'B', ..] => u64::from_str_radix(&text[2..], 2).ok(),
            [b'0', ..] => u64::from_str_radix(text, 8).ok(),
            _ => text.parse().ok(),
        }
    }

    /// Moves past the next `end`, and gives what came before it; `None` if the text ends first.
    pub fn through(&mut self, end: u8) -> Option<&'a [u8]> {
        let start = self.at;
        loop {
            self.pass(memchr3(end, b'/', b'"', self.rest()), 0);
            match *self.rest().first()? {
                b'/' if self.skip_comment() => {}
                b'/' => self.at += 1,
                b'"' => self.pass(memchr(b'"', &self.rest()[1..]), 2),
                _ => {
                    self.at += 1;
                    return Some(&self.text[start..self.at - 1]);
                }
            }
        }
    }
}
