//! The server's input. rmcp passes over a line that is not JSON, and its client would wait for an answer for ever.

use std::io::{self, BufRead, Read, Write};

use rmcp::model::ErrorCode;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::runtime::Handle;

/// A longer line is not kept, and is answered as one that does not parse.
const MAX_LINE_BYTES: u64 = 4 << 20;
const BUFFER_BYTES: usize = 64 << 10;

fn refuse(why: impl std::fmt::Display) -> io::Result<()> {
    let error = json!({"code": ErrorCode::PARSE_ERROR, "message": format!("Parse error: {why}")});
    let mut stdout = io::stdout().lock();
    writeln!(stdout, "{}", json!({"jsonrpc": "2.0", "id": null, "error": error})).and_then(|()| stdout.flush())
}

/// The lines of stdin that are JSON. Any other gets JSON-RPC's parse error.
pub fn json_lines(runtime: Handle) -> impl AsyncRead {
    let (mut sender, lines) = tokio::io::duplex(BUFFER_BYTES);
    std::thread::spawn(move || -> io::Result<()> {
        let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
        while stdin.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
                stdin.skip_until(b'\n')?;
                refuse("the line is over the limit of 4 MiB")?;
            } else if !text.is_empty() {
                let parsed = str::from_utf8(text).map_err(|error| error.to_string());
                match parsed
                    .and_then(|text| serde_json::from_str::<IgnoredAny>(text).map_err(|error| error.to_string()))
                {
                    Ok(_) => runtime.block_on(sender.write_all(&[text, b"\n"].concat()))?,
                    Err(why) => refuse(why)?,
                }
            }
            line.clear();
        }
        Ok(())
    });
    lines
}
