//! Reads a model's headers from the Hugging Face hub, by ranges of bytes, so that nothing large is downloaded.
//!
//! The token goes only to the hub's own scheme, host and port, wherever a redirect leads. No message holds it, nor an
//! address that a redirect gave, since those are signed.

mod address;
mod proxy;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::time::Duration;

use address::{Address, PREFIX};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proxy::Environment;
use serde::Deserialize;
use ureq::http::{HeaderValue, Response, Uri};
use ureq::{Agent, Body};

use crate::base::llm::{self, Chunk, Error, Model, Quant, Source};
use crate::measure::http;

const USUAL_ENDPOINT: &str = "https://huggingface.co";
const REQUEST_LIMIT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 5;
const SHARDS_AT_ONCE: usize = 8;
const MAX_LISTING: u64 = 32 << 20;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Opens a model as a user names it: `hf:…` on the hub that the environment gives, and anything else as a
/// path on this machine, without the network.
pub fn open(model: &str, quant: Option<&Quant>) -> Result<Model, Error> {
    let Some(address) = model.strip_prefix(PREFIX) else {
        let misnamed =
            |advice| Error::Unreadable { file: model.into(), cause: format!("there is no such file. {advice}") };
        return llm::open_as(model, quant).map_err(|error| address::advice(model).map_or(error, misnamed));
    };
    let variable =
        |name: &str| std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
    open_in(&variable, address, quant)
}

fn open_in(environment: Environment, address: &str, quant: Option<&Quant>) -> Result<Model, Error> {
    let endpoint = environment("HF_ENDPOINT").unwrap_or_else(|| USUAL_ENDPOINT.into());
    let refuse = |cause: &str| Error::Unreadable { file: format!("{PREFIX}{address}"), cause: cause.into() };
    let address = Address::parse(address)
        .ok_or_else(|| refuse("write hf:OWNER/REPO, and then perhaps @REVISION, and /FILE or :QUANT"))?;
    let origin = origin(&endpoint).ok_or_else(|| refuse("HF_ENDPOINT is not an http:// or https:// address"))?;
    let authorization =
        environment("HF_TOKEN").map(|token| HeaderValue::from_str(&format!("Bearer {token}"))).transpose();
    let authorization = authorization.map_err(|_| refuse("HF_TOKEN has characters that no token has"))?;
    let endpoint = endpoint.trim_end_matches('/').into();
    let repository =
        Repository { agent: http::agent(REQUEST_LIMIT), endpoint, origin, authorization, address, environment };
    llm::read(&repository, &repository.address.pick, quant)
}

/// `scheme://host:port`, in one spelling.
fn origin(url: &str) -> Option<String> {
    let url: Uri = url.parse().ok()?;
    let scheme = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some(format!("{scheme}://{}:{port}", url.host()?.to_ascii_lowercase()))
}

/// Where a `Location` header leads from `url`.
fn follow(url: &str, location: &str) -> Option<String> {
    let from: Uri = url.parse().ok()?;
    let (scheme, host) = (from.scheme_str()?, from.authority()?);
    Some(match location {
        _ if origin(location).is_some() => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{host}{location}"),
        _ => format!("{scheme}://{host}{}/{location}", from.path().rsplit_once('/')?.0),
    })
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn escape(word: &str) -> String {
    utf8_percent_encode(word, ESCAPED).to_string()
}

struct Repository<'a> {
    agent: Agent,
    endpoint: String,
    origin: String,
    authorization: Option<HeaderValue>,
    address: Address,
    environment: Environment<'a>,
}

#[derive(Deserialize)]
struct Listing {
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Repository<'_> {
    /// The answer at the end of any redirects, or `None` for a 404. The error is the cause alone.
    fn get(&self, path: &str, range: Option<&str>) -> Result<Option<Response<Body>>, String> {
        let mut url = format!("{}/{path}", self.endpoint);
        for _ in 0..=MAX_REDIRECTS {
            let host = origin(&url).ok_or("the hub redirects to something that is no web address")?;
            let (variable, proxy) = proxy::for_url(&url, self.environment)?.unzip();
            let mut request = self.agent.get(&url).config().proxy(proxy).build();
            if let Some(range) = range {
                request = request.header("Range", range);
            }
            if let Some(authorization) = self.authorization.as_ref().filter(|_| host == self.origin) {
                request = request.header("Authorization", authorization);
            }
            let response = request.call().map_err(|error| match variable {
                Some(variable) => format!("{host} does not answer through the proxy in {variable} ({error})"),
                None => {
                    format!("{host} does not answer ({error}). HTTPS_PROXY names a proxy, and HF_ENDPOINT a mirror")
                }
            })?;
            match (response.status().as_u16(), header(&response, "location")) {
                (200 | 206 | 416, _) => return Ok(Some(response)),
                (300..=399, Some(location)) => url = follow(&url, location).unwrap_or_default(),
                (404, _) => return Ok(None),
                (status @ (401 | 403), _) if host == self.origin => return Err(self.refusal(status)),
                (429, _) => return Err(format!("{host} has had too many requests. Wait a little, or set HF_TOKEN")),
                _ => return Err(format!("{host} answers {}. Try again later", response.status())),
            }
        }
        Err(format!("the hub redirects more than {MAX_REDIRECTS} times"))
    }

    /// The hub answers alike for a repository that is private and for one that does not exist.
    fn refusal(&self, status: u16) -> String {
        let cure = match self.authorization {
            Some(_) => "check HF_TOKEN, and that its account has accepted the model's terms",
            None => "set HF_TOKEN",
        };
        format!("the hub refuses it ({status}). Check the name; for a gated or private model, {cure}")
    }
}

/// The part of an answer that was asked for.
fn chunk(response: Response<Body>, offset: u64, length: u64) -> Result<Chunk, String> {
    let number = |text: Option<&str>| text?.trim().parse::<u64>().ok();
    let range = header(&response, "content-range").and_then(|range| range.strip_prefix("bytes ")?.split_once('/'));
    let (start, file_size) = match response.status().as_u16() {
        416 => return Ok(Chunk { bytes: Vec::new(), file_size: number(range.map(|range| range.1)).unwrap_or(0) }),
        206 => (number(range.and_then(|range| range.0.split('-').next())), number(range.map(|range| range.1))),
        // Some mirrors ignore ranges. The connection is closed once the wanted bytes have come.
        _ => (Some(0), number(header(&response, "content-length"))),
    };
    let skipped = start.and_then(|start| offset.checked_sub(start)).ok_or("the server sends another range of bytes")?;
    let (mut body, mut bytes) = (response.into_body().into_reader(), Vec::new());
    io::copy(&mut (&mut body).take(skipped), &mut io::sink())
        .and_then(|_| body.take(length).read_to_end(&mut bytes))
        .map_err(|error| format!("the answer breaks off ({error}). Try again"))?;
    let ended = ((bytes.len() as u64) < length).then_some(offset + bytes.len() as u64);
    Ok(Chunk { file_size: file_size.or(ended).ok_or("the server does not give the file's size")?, bytes })
}

impl Source for Repository<'_> {
    fn names(&self) -> Result<Vec<String>, Error> {
        let revision = self.address.revision.as_ref().map(|revision| format!("/revision/{}", escape(revision)));
        let path = format!("api/models/{}{}", self.address.repository, revision.unwrap_or_default());
        let list = || {
            let response = self.get(&path, None)?.ok_or("the hub has no such repository or revision")?;
            let body = io::BufReader::new(response.into_body().into_reader().take(MAX_LISTING));
            serde_json::from_reader(body).map_err(|error| format!("the list of its files cannot be read: {error}"))
        };
        let listing: Listing = list().map_err(|cause| Error::Unreadable { file: self.locate(""), cause })?;
        Ok(listing.siblings.into_iter().map(|sibling| sibling.rfilename).collect())
    }

    fn read(&self, name: &str, offset: u64, length: u64) -> Result<Option<Chunk>, Error> {
        let revision = escape(self.address.revision.as_deref().unwrap_or("main"));
        let file = name.split('/').map(escape).collect::<Vec<_>>().join("/");
        let range = format!("bytes={offset}-{}", offset + length.max(1) - 1);
        self.get(&format!("{}/resolve/{revision}/{file}", self.address.repository), Some(&range))
            .and_then(|response| response.map(|response| chunk(response, offset, length)).transpose())
            .map_err(|cause| Error::Unreadable { file: self.locate(name), cause })
    }

    fn readers(&self) -> usize {
        SHARDS_AT_ONCE
    }

    fn locate(&self, name: &str) -> String {
        let revision = self.address.revision.as_ref().map(|revision| format!("@{revision}")).unwrap_or_default();
        let slash = if name.is_empty() { "" } else { "/" };
        format!("{PREFIX}{}{revision}{slash}{name}", self.address.repository)
    }
}
