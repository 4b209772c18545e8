//! Reads a streamed answer: server-sent events, each a chunk in JSON. An answer that is not whole is an error.

use serde_json::Value as Json;

/// A part of an answer that holds generated text: one token or several.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Chunk {
    pub at_ns: u64,
    pub bytes: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    pub sent_ns: u64,
    pub ended_ns: u64,
    pub chunks: Vec<Chunk>,
    /// These four are the server's own counts. The cached tokens are among the prompt's, and the hidden ones, which
    /// are reasoning that it did not stream, among the output's.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub hidden_tokens: u64,
    pub finish_reason: String,
    /// When that came.
    pub finished_ns: Option<u64>,
    /// How long llama-server says that it decoded.
    pub own_decode_ms: Option<f64>,
    /// llama-server and vLLM name their version in it.
    pub fingerprint: Option<String>,
}

/// The message in a server's error, which may be JSON or plain text.
pub fn error_text(body: &[u8]) -> String {
    let json: Json = serde_json::from_slice(body).unwrap_or_default();
    let message = ["/error/message", "/error", "/message", "/detail"].iter().find_map(|at| json.pointer(at)?.as_str());
    message.map_or_else(|| String::from_utf8_lossy(body).into_owned(), str::to_owned)
}

/// Takes an answer line by line. Each error continues a sentence that begins with the server's URL.
#[derive(Default)]
pub(super) struct ReplyReader {
    reply: Reply,
    usage: Json,
    has_reasoning: bool,
    /// The lines so far, until one is an event.
    before_events: Option<Vec<u8>>,
    pub is_done: bool,
}

impl ReplyReader {
    pub fn new(sent_ns: u64) -> Self {
        let reply = Reply { sent_ns, ended_ns: sent_ns, ..Reply::default() };
        Self { reply, before_events: Some(Vec::new()), ..Self::default() }
    }

    /// Says whether the line held generated text.
    pub fn add(&mut self, at_ns: u64, line: &[u8]) -> Result<bool, String> {
        // Older builds of llama-server give an error as a field of its own.
        if let Some(error) = line.strip_prefix(b"error:") {
            return Err(format!("reported an error: {}", error_text(error)));
        }
        let Some(text) = line.strip_prefix(b"data:").map(<[u8]>::trim_ascii).filter(|text| !text.is_empty()) else {
            self.before_events.iter_mut().for_each(|body| body.extend_from_slice(line));
            return Ok(false);
        };
        (self.before_events, self.is_done) = (None, text == b"[DONE]");
        if self.is_done {
            return Ok(false);
        }
        let chunk: Json = serde_json::from_slice(text)
            .map_err(|_| format!("sent a chunk that is not JSON: {}", String::from_utf8_lossy(text)))?;
        if !chunk["error"].is_null() || chunk["object"] == "error" {
            return Err(format!("reported an error: {}", error_text(text)));
        }
        let (reply, choice) = (&mut self.reply, &chunk["choices"][0]);
        let (delta, length) = (&choice["delta"], |text: &Json| text.as_str().map_or(0, str::len));
        // It is `reasoning_content` to llama-server and SGLang, and `reasoning` to vLLM and Ollama.
        let reasoning = length(&delta["reasoning_content"]).max(length(&delta["reasoning"]));
        let calls = delta["tool_calls"].as_array().map_or(0, Vec::len);
        let bytes = length(&choice["text"]) + length(&delta["content"]) + reasoning + calls;
        self.has_reasoning |= reasoning > 0;
        reply.chunks.extend((bytes > 0).then_some(Chunk { at_ns, bytes }));
        if let Some(reason) = choice["finish_reason"].as_str() {
            (reply.finish_reason, reply.finished_ns) = (reason.to_owned(), reply.finished_ns.or(Some(at_ns)));
        }
        reply.own_decode_ms = chunk["timings"]["predicted_ms"].as_f64().or(reply.own_decode_ms);
        reply.fingerprint =
            reply.fingerprint.take().or_else(|| chunk["system_fingerprint"].as_str().map(str::to_owned));
        reply.ended_ns = at_ns;
        // Ollama gives other chunks a usage of zero, and some servers give each a running one.
        if let Some(usage) =
            [&chunk["usage"], &choice["usage"]].into_iter().find(|it| it["prompt_tokens"].as_u64() > Some(0))
        {
            self.usage = usage.clone();
        }
        Ok(bytes > 0)
    }

    pub fn finish(self) -> Result<Reply, String> {
        let mut reply = self.reply;
        match (self.before_events, reply.finish_reason.as_str()) {
            (Some(body), _) => return Err(format!("did not stream its answer, but sent: {}", error_text(&body))),
            (_, "") if !self.is_done => return Err("ended its stream before the answer was complete".into()),
            (_, reason @ ("abort" | "error")) => {
                return Err(format!("ended its answer with the finish_reason {reason}"));
            }
            _ => {}
        }
        let count = |at: &str| self.usage.pointer(at).and_then(Json::as_u64);
        let Some(counts) = count("/prompt_tokens").zip(count("/completion_tokens")) else {
            return Err(
                "sent no usage, so its tokens cannot be counted: it must support stream_options.include_usage".into()
            );
        };
        (reply.prompt_tokens, reply.output_tokens) = counts;
        reply.cached_tokens = count("/prompt_tokens_details/cached_tokens").unwrap_or(0).min(reply.prompt_tokens);
        let reasoning = count("/completion_tokens_details/reasoning_tokens").filter(|_| !self.has_reasoning);
        reply.hidden_tokens = reasoning.unwrap_or(0).min(reply.output_tokens);
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USAGE: &str = r#"data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":3}}"#;
    const TOKEN: &str = r#"data: {"choices":[{"delta":{"content":"ab"},"finish_reason":null}],"usage":null}"#;
    const FINISH: &str = r#"data: {"choices":[{"delta":{},"finish_reason":"length"}]}"#;
    const DONE: &str = "data: [DONE]\r\n";

    fn read(lines: &[&str]) -> Result<Reply, String> {
        let mut reader = ReplyReader::new(0);
        (1..).zip(lines).try_for_each(|(at_ns, line)| reader.add(at_ns, line.as_bytes()).map(drop))?;
        reader.finish()
    }

    #[test]
    fn only_generated_text_counts_as_a_chunk_and_the_last_usage_holds() {
        let lines = [
            ": keep-alive",
            r#"data: {"choices":[{"delta":{"role":"assistant","content":""}}],"system_fingerprint":"b1-abc"}"#,
            r#"data:{"choices":[{"delta":{"content":null,"reasoning_content":"hm"}}]}"#,
            r#"data: {"choices":[{"delta":{"reasoning":"so"}}]}"#,
            r#"data: {"choices":[{"text":"yes"}],"usage":{"prompt_tokens":0,"completion_tokens":0}}"#,
            FINISH,
            USAGE,
            DONE,
        ];
        let reply = read(&lines).unwrap();
        assert_eq!(reply.chunks, [(3, 2), (4, 2), (5, 3)].map(|(at_ns, bytes)| Chunk { at_ns, bytes }));
        assert_eq!((reply.prompt_tokens, reply.output_tokens, reply.ended_ns), (9, 3, 7));
        assert_eq!((reply.finish_reason.as_str(), reply.fingerprint.as_deref()), ("length", Some("b1-abc")));
    }

    #[test]
    fn cached_and_unstreamed_tokens_are_told_apart() {
        let usage = r#"data: {"usage":{"prompt_tokens":9,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":4},
                       "completion_tokens_details":{"reasoning_tokens":2}}}"#;
        let reply = read(&[TOKEN, usage, DONE]).unwrap();
        assert_eq!((reply.cached_tokens, reply.hidden_tokens), (4, 2));
        let reasoning = r#"data: {"choices":[{"delta":{"reasoning":"so"}}]}"#;
        assert_eq!(read(&[reasoning, usage, DONE]).unwrap().hidden_tokens, 0);
    }

    #[test]
    fn each_server_s_way_to_fail_is_an_error() {
        for (lines, why) in [
            (&[TOKEN, r#"data: {"error":{"message":"out of memory"}}"#, USAGE, DONE][..], "an error: out of memory"),
            (&[TOKEN, r#"data: {"object":"error","message":"too long"}"#, DONE], "an error: too long"),
            (&[r#"error: {"message":"no slot"}"#], "an error: no slot"),
            (&[TOKEN, USAGE], "before the answer was complete"),
            (&[TOKEN, r#"data: {"choices":[{"finish_reason":"abort"}]}"#, USAGE, DONE], "abort"),
            (&[TOKEN, FINISH, DONE], "sent no usage"),
            (&[TOKEN, r#"data: {"choi"#], "not JSON"),
            (&["<html>", "sign in"], "did not stream"),
            (&[], "did not stream"),
        ] {
            assert!(read(lines).unwrap_err().contains(why), "{lines:?}");
        }
    }
}
