//! An OpenAI-compatible server on loopback, whose pace and faults a test chooses. Each word of a prompt is one token.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// What its chat template adds to a prompt.
const TEMPLATE_TOKENS: usize = 11;

#[derive(Clone, Copy)]
pub struct Behaviour {
    pub token_gap: Duration,
    pub tokens_per_chunk: u32,
    /// An answer ends after so many tokens, whatever was asked for.
    pub most_tokens: u32,
    /// Without this key, it answers 401 and repeats the one that it was given.
    pub key: Option<&'static str>,
    /// Sent in the place of an answer's end, if the answer is longer than a few tokens.
    pub bad_ending: Option<&'static str>,
}

pub const STEADY: Behaviour = Behaviour {
    token_gap: Duration::from_millis(5),
    tokens_per_chunk: 1,
    most_tokens: u32::MAX,
    key: None,
    bad_ending: None,
};

/// One request that was answered.
pub struct Served {
    pub path: String,
    pub prompt: String,
    pub tokens: u32,
    pub began: Instant,
    pub ended: Instant,
}

pub struct MockServer {
    pub url: String,
    pub served: Arc<Mutex<Vec<Served>>>,
}

impl MockServer {
    pub fn start(behaviour: Behaviour) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), served: Arc::default() };
        let served = server.served.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let served = served.clone();
                thread::spawn(move || answer(stream, behaviour, &served));
            }
        });
        server
    }
}

fn answer(mut stream: TcpStream, behaviour: Behaviour, served: &Mutex<Vec<Served>>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut request = BufReader::new(stream.try_clone().ok()?);
    let head: Vec<_> = request.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header =
        |name: &str| head.iter().find_map(|line| line.split_once(": ").filter(|it| it.0.eq_ignore_ascii_case(name)));
    let mut body = vec![0; header("content-length").map_or(0, |(_, length)| length.parse().unwrap())];
    request.read_exact(&mut body).ok()?;
    let (path, began) = (head.first()?.split(' ').nth(1)?.to_owned(), Instant::now());
    let mut send = |text: String| stream.write_all(text.as_bytes()).ok();
    let given = header("authorization").map(|(_, value)| value.trim_start_matches("Bearer "));
    if behaviour.key.is_some() && given != behaviour.key {
        let error = json!({"error": {"message": format!("Incorrect API key: {}", given.unwrap_or("none"))}});
        return send(format!("HTTP/1.0 401 Unauthorized\r\n\r\n{error}"));
    } else if path == "/v1/models" {
        return send(format!("HTTP/1.0 200 OK\r\n\r\n{}", json!({"data": [{"id": "mock-7b"}]})));
    } else if !path.starts_with("/v1/") {
        return send("HTTP/1.0 307 Temporary Redirect\r\nLocation: /v1/chat/completions\r\n\r\n".into());
    }

    let body: Value = serde_json::from_slice(&body).ok()?;
    let prompt = body["prompt"].as_str().or(body["messages"][0]["content"].as_str())?.to_owned();
    let asked = body["max_tokens"].as_u64()? as u32;
    let tokens = asked.min(behaviour.most_tokens);
    let data = |chunk: Value| format!("data: {chunk}\n\n");
    send("HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n".into())?;
    send(data(json!({"choices": [{"delta": {"role": "assistant", "content": ""}}]})))?;
    // The first half is reasoning.
    let text = " tok".repeat(behaviour.tokens_per_chunk as usize);
    let chunks = ["reasoning_content", "content"].map(|field| data(json!({"choices": [{"delta": {field: text}}]})));
    for sent in (0..tokens).step_by(behaviour.tokens_per_chunk as usize) {
        let due = began + behaviour.token_gap * (sent + behaviour.tokens_per_chunk);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        send(chunks[usize::from(sent >= tokens / 2)].clone())?;
    }
    let usage = json!({"prompt_tokens": prompt.split(' ').count() + TEMPLATE_TOKENS, "completion_tokens": tokens});
    served.lock().unwrap().push(Served { path, prompt, tokens, began, ended: Instant::now() });
    if let Some(ending) = behaviour.bad_ending.filter(|_| tokens > 8) {
        return send(ending.into());
    }
    send(data(json!({"choices": [{"delta": {}, "finish_reason": if tokens < asked { "stop" } else { "length" }}]})))?;
    send(data(json!({"choices": [], "usage": usage})) + "data: [DONE]\n\n")
}
