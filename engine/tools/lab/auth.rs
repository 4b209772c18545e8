//! Who may use the lab: whoever has its token, from a page that the lab itself served.
//!
//! The token is the first part of every path. A cookie would also go to every other server on loopback.

use std::fs::File;
use std::io::{self, Read};

use oxhttp::model::header::{HOST, ORIGIN};
use oxhttp::model::uri::Authority;
use oxhttp::model::{Body, Request, StatusCode};

use super::{HttpError, HttpResult};

pub struct Auth {
    token: String,
}

/// Any port is allowed, since an ssh tunnel may listen on another. Any other host name could be a web site's whose DNS
/// points here (DNS rebinding).
fn is_loopback(host: &str) -> bool {
    let names = |authority: Authority| ["127.0.0.1", "localhost", "[::1]"].contains(&&*authority.host().to_lowercase());
    !host.contains('@') && host.parse().is_ok_and(names)
}

/// Takes the same time wherever the two differ, so that timing does not give the token away.
fn constant_time_eq(given: &str, token: &str) -> bool {
    let differences = given.bytes().zip(token.bytes()).fold(0, |sum, (a, b)| sum | std::hint::black_box(a ^ b));
    given.len() == token.len() && differences == 0
}

impl Auth {
    pub fn new() -> io::Result<Self> {
        let mut bytes = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        Ok(Self { token: format!("{:032x}", u128::from_ne_bytes(bytes)) })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Checks the host, the origin and the token. Returns the request's path after the token and its slash.
    pub fn authorize(&self, request: &Request<Body>) -> HttpResult<String> {
        let forbidden = |why: &str| HttpError(StatusCode::FORBIDDEN, why.into());
        let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).filter(|host| is_loopback(host));
        let host =
            host.ok_or_else(|| forbidden("the lab answers only as 127.0.0.1 or localhost; use an ssh tunnel"))?;
        if request.headers().get_all(ORIGIN).iter().any(|origin| *origin != format!("http://{host}")) {
            return Err(forbidden("the lab answers only its own page"));
        }
        match request.uri().path().strip_prefix('/').and_then(|path| path.split_once('/')) {
            Some((token, rest)) if constant_time_eq(token, &self.token) => Ok(rest.to_owned()),
            _ => {
                Err(forbidden("open the whole address that `echolock lab` printed, with its token and its last slash"))
            }
        }
    }
}
