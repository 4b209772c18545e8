//! How a host's messages travel on its stdout: each is a marked line of JSON.

use std::io::{self, BufRead, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Begins each message, to tell it from whatever a login script prints.
const MARK: &str = "@echolock ";

/// A longer line is read in pieces. The longest message holds a service's recorded output.
const LINE_LIMIT: u64 = 256 << 10;

pub fn send(message: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    out.write_all(format!("\n{MARK}{}\n", serde_json::to_string(message)?).as_bytes())?;
    out.flush()
}

pub fn parse<T: DeserializeOwned>(line: &str) -> Option<T> {
    serde_json::from_str(line.strip_prefix(MARK)?).ok()
}

/// The next line with its newline, if it has one, and its length in bytes. `None` at the end.
pub fn read_line(from: &mut impl BufRead) -> Option<(String, u64)> {
    let mut line = Vec::new();
    let count = from.take(LINE_LIMIT).read_until(b'\n', &mut line).ok().filter(|&count| count > 0)?;
    Some((String::from_utf8_lossy(&line).into_owned(), count as u64))
}
