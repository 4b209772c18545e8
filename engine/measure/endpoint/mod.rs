//! A client of an OpenAI-compatible server, for the `endpoint` probe and the `endpoint` load.

mod key;
mod prompt;
mod reply;

use std::io::{BufRead, BufReader, Read};
use std::net::{ToSocketAddrs, UdpSocket};
use std::time::Duration;

use serde_json::{Value as Json, json};
use ureq::http::{Response, Uri};
use ureq::{Agent, Body, RequestBuilder};

pub use self::key::{Key, read_key};
pub use self::prompt::{Prompts, calibrate};
use self::reply::ReplyReader;
pub use self::reply::{Chunk, Reply};
use super::http;
use crate::base::lists::some_of;
use crate::base::model::Params;
use crate::base::sys::now_ns;
use crate::base::units::format_seconds;

/// The limits on an answer's size: this much, and so much more for each token that was asked for.
const ANSWER_BYTES: u64 = 4 << 20;
const BYTES_PER_TOKEN: u64 = 2 << 10;

/// How much of a server's error is quoted.
const QUOTED_CHARS: usize = 300;

/// A year, since a longer limit would overflow the clock.
const LONGEST_TIMEOUT_S: f64 = 3.2e7;

pub struct Client {
    agent: Agent,
    /// Where requests are posted.
    url: Uri,
    is_chat: bool,
    key: Option<Key>,
    ignore_eos: bool,
    timeout_s: f64,
    /// `None` for a server that lists no model, and was told none.
    pub model: Option<String>,
}

impl Client {
    /// `params` are those of [`crate::base::model::ProbeSpec::endpoint_client`]. Without a `model`, it asks the server.
    pub fn new(params: &Params) -> Result<Self, String> {
        let (base, query, is_chat) = split_url(params.text("url").unwrap_or_default());
        let is_chat = is_chat.unwrap_or(params.text("api") != Some("completions"));
        let at = |path: &str| format!("{base}/{path}{query}").parse::<Uri>().map_err(|error| format!("url: {error}"));
        let timeout_s = params.number("request_timeout").unwrap_or(f64::MAX).min(LONGEST_TIMEOUT_S);
        let mut client = Self {
            agent: http::agent(Duration::from_secs_f64(timeout_s)),
            url: at(if is_chat { "chat/completions" } else { "completions" })?,
            is_chat,
            key: read_key(params)?,
            ignore_eos: params.flag("ignore_eos"),
            timeout_s,
            model: params.text("model").map(str::to_owned),
        };
        if client.model.is_none() {
            client.model = client.listed_model(&at("models")?)?;
        }
        Ok(client)
    }

    /// Whether the server's address is one of this machine's.
    pub fn is_local(&self) -> bool {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        (host, 0).to_socket_addrs().is_ok_and(|mut all| all.any(|address| UdpSocket::bind(address).is_ok()))
    }

    /// Asks for `tokens` tokens, and reads the whole answer. `on_chunk` is called as each chunk of its text comes.
    pub fn ask(&self, prompt: &str, tokens: u64, mut on_chunk: impl FnMut()) -> Result<Reply, String> {
        let mut body = json!({ "max_tokens": tokens, "stream": true, "stream_options": { "include_usage": true } });
        match self.is_chat {
            true => body["messages"] = json!([{ "role": "user", "content": prompt }]),
            false => body["prompt"] = prompt.into(),
        }
        if let Some(model) = &self.model {
            body["model"] = model.as_str().into();
        }
        if self.ignore_eos {
            body["ignore_eos"] = true.into();
        }
        let (request, body) =
            (self.signed(self.agent.post(&self.url)).content_type("application/json"), body.to_string());
        let sent_ns = now_ns();
        let response = request.send(body).map_err(|error| self.failed(&self.url, error))?;
        let limit = ANSWER_BYTES + BYTES_PER_TOKEN * tokens;
        let mut answer = BufReader::new(self.accepted(&self.url, response)?.into_with_config().limit(limit).reader());
        let (mut reader, mut line) = (ReplyReader::new(sent_ns), Vec::new());
        let its_fault = |why: String| format!("{} {}", self.url, self.quoted(&why));
        while !reader.is_done
            && answer.read_until(b'\n', &mut line).map_err(|error| self.failed(&self.url, error.into()))? > 0
        {
            if reader.add(now_ns(), &line).map_err(its_fault)? {
                on_chunk();
            }
            line.clear();
        }
        reader.finish().map_err(its_fault)
    }

    /// A server that has no such list may still need no model.
    fn listed_model(&self, url: &Uri) -> Result<Option<String>, String> {
        let response = self.signed(self.agent.get(url)).call().map_err(|error| self.failed(url, error))?;
        let text = response.into_body().with_config().limit(ANSWER_BYTES).read_to_vec().unwrap_or_default();
        let list: Json = serde_json::from_slice(&text).unwrap_or_default();
        let ids = list["data"].as_array().into_iter().flatten().filter_map(|model| model["id"].as_str());
        match &ids.map(str::to_owned).collect::<Vec<_>>()[..] {
            several @ [_, _, ..] => {
                Err(format!("the server has several models: name one with model=. It lists {}", some_of(several, ", ")))
            }
            ids => Ok(ids.first().cloned()),
        }
    }

    fn signed<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.key {
            Some(key) => request.header("Authorization", key.as_header()),
            None => request,
        }
    }

    fn accepted(&self, url: &Uri, response: Response<Body>) -> Result<Body, String> {
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let mut text = Vec::new();
        // The status is the error, with or without a text.
        let _ = response.into_body().into_reader().take(ANSWER_BYTES).read_to_end(&mut text);
        let advice = match status.as_u16() {
            300..=399 => "; redirects are not followed, so name the final URL",
            401 | 403 if self.key.is_none() => "; give its key with key-file or key-env",
            401 | 403 => "; check the key",
            404 | 405 => "; check the url, which usually ends in /v1, and the model",
            _ => "",
        };
        let said = Some(self.quoted(&reply::error_text(&text))).filter(|said| !said.is_empty());
        Err(format!("{url} answered {status}{}{advice}", said.map(|said| format!(": {said}")).unwrap_or_default()))
    }

    fn failed(&self, url: &Uri, error: ureq::Error) -> String {
        match error {
            ureq::Error::Timeout(_) => {
                format!("a request to {url} took longer than the request-timeout of {}", format_seconds(self.timeout_s))
            }
            ureq::Error::BodyExceedsLimit(_) => format!("{url} sent far more than it was asked for"),
            error if error.to_string().contains("certificate") => format!(
                "the certificate of {url} is not trusted ({error}); name its authority's in SSL_CERT_FILE. A self-signed \
                 one must have CA:FALSE"
            ),
            ureq::Error::Io(error) => format!("the connection to {url} failed: {error}"),
            error => format!("a request to {url} failed: {}", self.quoted(&error.to_string())),
        }
    }

    /// A server's words as one short line. Some servers repeat the key in an error.
    fn quoted(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.key.iter().for_each(|key| key.hide_in(&mut text));
        text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(QUOTED_CHARS).collect()
    }
}

/// The base of a URL, its query with the `?`, and whether it is the chat API's, if the URL names an API.
fn split_url(url: &str) -> (String, &str, Option<bool>) {
    let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let path = path.trim_end_matches('/');
    match (path.strip_suffix("/chat/completions"), path.strip_suffix("/completions")) {
        (Some(base), _) => (base.into(), query, Some(true)),
        (_, Some(base)) => (base.into(), query, Some(false)),
        _ if path.matches('/').count() == 2 => (format!("{path}/v1"), query, None),
        _ => (path.into(), query, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_however_it_was_copied() {
        for (url, base, query, is_chat) in [
            ("http://h:1", "http://h:1/v1", "", None),
            ("http://h:1/v1/", "http://h:1/v1", "", None),
            ("http://h/v1/chat/completions", "http://h/v1", "", Some(true)),
            ("https://h/a/completions?version=2", "https://h/a", "?version=2", Some(false)),
        ] {
            assert_eq!(split_url(url), (base.to_owned(), query, is_chat));
        }
    }
}
