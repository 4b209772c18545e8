//! Who may use the lab: whoever has its token, from a page that the lab itself served.
//!
//! The token is the first part of every path. A cookie would also go to every other server on loopback.

use std::fs::File;
use std::io::{self, Read};

use oxhttp::model::header::{HOST, ORIGIN};
use oxhttp::model::uri::Authority;
use oxhttp::model::{Body, Request, StatusCode};

use super::{Answer, Refusal};

pub struct Door {
    token: String,
}

/// On any port, since an ssh tunnel may begin on another. Any other name is a site's, pointed here by its DNS.
fn is_loopback(host: &str) -> bool {
    let names = |authority: Authority| ["127.0.0.1", "localhost", "[::1]"].contains(&&*authority.host().to_lowercase());
    !host.contains('@') && host.parse().is_ok_and(names)
}

/// Takes as long wherever the two differ.
fn is_same(given: &str, token: &str) -> bool {
    let differences = given.bytes().zip(token.bytes()).fold(0, |sum, (a, b)| sum | std::hint::black_box(a ^ b));
    given.len() == token.len() && differences == 0
}

impl Door {
    pub fn new() -> io::Result<Self> {
        let mut bytes = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        Ok(Self { token: format!("{:032x}", u128::from_ne_bytes(bytes)) })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// The request's path after the token and its slash.
    pub fn admit(&self, request: &Request<Body>) -> Answer<String> {
        let forbidden = |why: &str| Refusal(StatusCode::FORBIDDEN, why.into());
        let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).filter(|host| is_loopback(host));
        let host =
            host.ok_or_else(|| forbidden("the lab answers only as 127.0.0.1 or localhost; use an ssh tunnel"))?;
        if request.headers().get_all(ORIGIN).iter().any(|origin| *origin != format!("http://{host}")) {
            return Err(forbidden("the lab answers only its own page"));
        }
        match request.uri().path().strip_prefix('/').and_then(|path| path.split_once('/')) {
            Some((token, rest)) if is_same(token, &self.token) => Ok(rest.to_owned()),
            _ => {
                Err(forbidden("open the whole address that `echolock lab` printed, with its token and its last slash"))
            }
        }
    }
}
