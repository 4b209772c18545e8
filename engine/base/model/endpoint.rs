//! What a plan says of an OpenAI-compatible server. The `endpoint` probe and the `endpoint` load take the same keys.

use ureq::http::Uri;

use super::{Kind, ParamSpec, ProbeSpec};

const fn param(name: &'static str, kind: Kind, default: Option<&'static str>, help: &'static str) -> ParamSpec {
    ParamSpec { name, kind, default, help }
}

const PARAMS: [ParamSpec; 10] = [
    param("url", Kind::Url, None, "The server's base URL, such as http://127.0.0.1:8080/v1"),
    param("model", Kind::Text, None, "The model's name. By default the one that the server lists"),
    param("prompt_tokens", Kind::Count(1, 4_000_000), Some("512"), "The length of each prompt"),
    param("output_tokens", Kind::Count(1, 100_000), Some("128"), "The length of each answer"),
    param("concurrency", Kind::Count(1, 512), Some("1"), "How many requests are in flight at once"),
    param(
        "api",
        Kind::Choice(&["chat", "completions"]),
        Some("chat"),
        "completions suits a model with no chat template",
    ),
    param("ignore_eos", Kind::Flag, Some("true"), "Asks the server not to end an answer early. Some refuse this field"),
    param("request_timeout", Kind::Duration, Some("10m"), "The time limit of one request"),
    param("key_file", Kind::Path, None, "A file that holds the API key"),
    param("key_env", Kind::Variable, None, "The name of an environment variable that holds the API key"),
];

impl ProbeSpec {
    /// A spec with just the parameters that the probe and the load share.
    pub fn endpoint_client() -> Self {
        Self { params: PARAMS.to_vec(), required: &["url"], measures_server: true, ..Self::named("endpoint") }
    }
}

/// Checks an HTTP URL. A plan is stored with each run, so the URL may hold no password.
pub fn read_url(text: &str) -> Result<String, String> {
    let form = || format!("{text:?} is not a URL: write it as in \"http://127.0.0.1:8080/v1\"");
    let uri: Uri = text.trim().parse().map_err(|_| form())?;
    let authority = uri.authority().filter(|_| matches!(uri.scheme_str(), Some("http" | "https"))).ok_or_else(form)?;
    let is_secret = |pair: &str| ["key=", "token=", "secret=", "password="].iter().any(|name| pair.contains(name));
    if authority.as_str().contains('@') || uri.query().is_some_and(|query| is_secret(&query.to_lowercase())) {
        Err("a URL is stored with each run, so it may hold no password or key: use key-file or key-env".into())
    } else if authority.host().is_empty() || authority.port().is_none() && authority.host() != authority.as_str() {
        Err(form())
    } else {
        Ok(text.trim().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_needs_its_scheme_and_a_real_port() {
        for good in ["http://127.0.0.1:8080/v1", " https://example.org ", "http://[::1]:80/health?full=1"] {
            assert_eq!(read_url(good).as_deref(), Ok(good.trim()));
        }
        for bad in ["127.0.0.1:8080", "localhost", "ftp://host/", "http://host:99999", "http://host:port/", "http://"] {
            assert!(read_url(bad).unwrap_err().contains("is not a URL"), "{bad}");
        }
        assert!(!read_url("http://me:secret@host/v1").unwrap_err().contains("secret"));
        assert!(read_url("http://host/v1?api_key=abc").is_err());
    }
}
