//! The lab: a page on loopback with an occupancy explorer, the workload's knobs, and the run folder.
//!
//! A request gets past `auth` only with the token. It can then name numbers and choices, and a run in the folder, and
//! nothing else: no code, command or path.

mod auth;
mod explorer;
mod folder;
mod jobs;

use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use oxhttp::Server;
use oxhttp::model::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use oxhttp::model::{Body, HeaderValue, Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;

use auth::Auth;
use explorer::Explorer;
pub use explorer::saved_machines;
use folder::RunFolder;
pub use jobs::JobSettings;
use jobs::Jobs;

use crate::base::assets;
use crate::base::model::DeviceInfo;

const MAX_BODY_BYTES: u64 = 4096;
/// A browser keeps six open for each page.
const MAX_CONNECTIONS: usize = 256;

const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                           frame-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// A report holds users' text. That is escaped, and this policy also keeps any script in it from running.
const REPORT_POLICY: &str = "sandbox; default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'";

pub struct Settings {
    /// 0 for any that is free.
    pub port: u16,
    /// The CUDA devices of this machine.
    pub devices: Vec<DeviceInfo>,
    /// Those of saved machines, each with the name of its file.
    pub saved: Vec<(String, DeviceInfo)>,
    pub jobs: JobSettings,
}

pub struct Lab {
    auth: Auth,
    explorer: Explorer,
    folder: RunFolder,
    jobs: Arc<Jobs>,
    port: u16,
}

/// A status, and a message for the page to show.
#[derive(Debug)]
struct HttpError(StatusCode, String);

type HttpResult<T> = Result<T, HttpError>;

fn invalid(why: impl ToString) -> HttpError {
    HttpError(StatusCode::BAD_REQUEST, why.to_string())
}

fn not_found(what: &str) -> HttpError {
    HttpError(StatusCode::NOT_FOUND, format!("there is no such {what}"))
}

fn respond(kind: &'static str, policy: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    let headers = [
        (CONTENT_TYPE.as_str(), kind),
        (CONTENT_SECURITY_POLICY.as_str(), policy),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn json(value: &impl Serialize) -> HttpResult<Response<Body>> {
    Ok(respond("application/json", PAGE_POLICY, serde_json::to_vec(value).map_err(invalid)?))
}

fn report(html: String) -> Response<Body> {
    respond("text/html; charset=utf-8", REPORT_POLICY, html)
}

fn asset(name: &str) -> HttpResult<Response<Body>> {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => return Err(not_found("page")),
    };
    let text = assets::template(&format!("lab/{name}")).ok_or_else(|| not_found("page"))?;
    Ok(respond(kind, PAGE_POLICY, text))
}

fn json_body<T: DeserializeOwned>(request: &mut Request<Body>) -> HttpResult<T> {
    let mut body = Vec::new();
    request.body_mut().take(MAX_BODY_BYTES + 1).read_to_end(&mut body).map_err(invalid)?;
    if body.len() as u64 > MAX_BODY_BYTES {
        return Err(HttpError(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a request holds at most {MAX_BODY_BYTES} bytes"),
        ));
    }
    serde_json::from_slice(&body).map_err(invalid)
}

impl Lab {
    /// Listens on 127.0.0.1, and answers on threads of its own for as long as the process lives.
    pub fn open(settings: Settings) -> io::Result<Arc<Self>> {
        // The server does not tell which port it was given, so a free one is found first.
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.port))?.local_addr()?;
        let folder = RunFolder(settings.jobs.out.clone());
        let lab = Arc::new(Self {
            auth: Auth::new()?,
            explorer: Explorer { devices: settings.devices, saved: settings.saved },
            jobs: Arc::new(Jobs::new(settings.jobs, &folder)),
            folder,
            port: address.port(),
        });
        let serving = lab.clone();
        let answer = move |request: &mut Request<Body>| {
            serving.answer(request).unwrap_or_else(|HttpError(status, why)| {
                // With a report's policy, it may stand in the page's frame in the place of one.
                let mut response = respond("text/plain; charset=utf-8", REPORT_POLICY, why);
                *response.status_mut() = status;
                response
            })
        };
        Server::new(answer).bind(address).with_max_concurrent_connections(MAX_CONNECTIONS).spawn()?;
        Ok(lab)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// It holds the token, so show it only to the user.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.auth.token())
    }

    pub fn is_running_a_job(&self) -> bool {
        self.jobs.is_running()
    }

    /// The directory of the run that a signal cut short, if one did.
    pub fn interrupted_run(&self) -> Option<camino::Utf8PathBuf> {
        self.jobs.interrupted_run()
    }

    fn answer(&self, request: &mut Request<Body>) -> HttpResult<Response<Body>> {
        let path = self.auth.authorize(request)?;
        let parts: Vec<_> = path.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        match (request.method().clone(), &parts[..]) {
            (Method::GET, [""]) => asset("index.html"),
            (Method::GET, ["machines"]) => json(&self.explorer.machines(&self.folder)),
            (Method::POST, ["occupancy"]) => json(&self.explorer.explore(&json_body(request)?, &self.folder)?),
            (Method::GET, ["jobs"]) => json(&self.jobs.state()),
            (Method::POST, ["jobs"]) => json(&self.jobs.start(json_body(request)?)?),
            (Method::GET, ["runs"]) => json(&self.folder.list()),
            (Method::GET, ["runs", name]) => self.folder.report(name).map(report),
            (Method::GET, ["compare", bases @ .., new]) if !bases.is_empty() => {
                self.folder.comparison(bases, new).map(report)
            }
            (Method::GET, [name]) => asset(name),
            _ => Err(not_found("page")),
        }
    }
}
