//! The hub's reader against a stand-in on loopback, which serves a folder as the repository `o/r`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tempfile::tempdir;

use super::{follow, open_in};
use crate::base::llm::tests::model_files::{published, safetensors};
use crate::base::llm::tests::{counted, refused};
use crate::base::llm::{Error, Format, Model, Quant, open};

#[derive(Debug, Clone)]
struct Request {
    path: String,
    authorization: Option<String>,
    /// Its first and last bytes.
    range: Option<(u64, u64)>,
}

#[derive(Clone)]
enum Behaviour {
    Serve,
    IgnoreRanges,
    /// Sends the requests for files to this server, as the hub does to its storage.
    Redirect(String),
    Status(u16),
}

struct Hub {
    url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Hub {
    fn start(folder: &Path, behaviour: Behaviour) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (folder, requests) = (folder.to_owned(), hub.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                requests.lock().unwrap().push(request.clone());
                // The reader hangs up on an answer that is longer than it asked for.
                _ = answer(&mut stream, &request, &folder, &behaviour);
            }
        });
        hub
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn open_with(variables: &[(&str, &str)], address: &str, quant: Option<&Quant>) -> Result<Model, Error> {
    open_in(&|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into()), address, quant)
}

fn open_at(endpoint: &str, token: Option<&str>, address: &str, quant: Option<&Quant>) -> Result<Model, Error> {
    let variables = [("HF_ENDPOINT", endpoint)].into_iter().chain(token.map(|token| ("HF_TOKEN", token)));
    open_with(&Vec::from_iter(variables), address, quant)
}

fn read_request(stream: &TcpStream) -> Request {
    let lines: Vec<_> = BufReader::new(stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)).map(String::from);
    let range = header("range: bytes=").map(|range| {
        let (first, last) = range.split_once('-').unwrap();
        (first.parse().unwrap(), last.parse().unwrap())
    });
    Request { path: lines[0].split(' ').nth(1).unwrap().into(), authorization: header("authorization: "), range }
}

fn answer(stream: &mut TcpStream, request: &Request, folder: &Path, behaviour: &Behaviour) -> io::Result<()> {
    let mut head = |status: u16, length: u64, more: &str| {
        write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{more}\r\n")
    };
    let name = request.path.strip_prefix("/o/r/resolve/").map(|rest| rest.split_once('/').unwrap().1);
    let path: Option<PathBuf> =
        name.map(|name| folder.join(&*percent_encoding::percent_decode_str(name).decode_utf8_lossy()));
    match (behaviour, path.map(File::open)) {
        (Behaviour::Status(status), _) => head(*status, 0, ""),
        (_, None) if request.path.starts_with("/api/models/o/r") => {
            let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_type().is_file());
            let siblings: Vec<_> =
                files.map(|it| json!({"rfilename": it.path().strip_prefix(folder).unwrap()})).collect();
            let body = json!({"siblings": siblings}).to_string();
            head(200, body.len() as u64, "").and_then(|()| stream.write_all(body.as_bytes()))
        }
        (_, None | Some(Err(_))) => head(404, 0, ""),
        (Behaviour::Redirect(to), _) => head(302, 0, &format!("location: {to}{}\r\n", request.path)),
        (Behaviour::IgnoreRanges, Some(Ok(mut file))) => {
            head(200, file.metadata()?.len(), "").and_then(|()| io::copy(&mut file, stream)).map(drop)
        }
        (Behaviour::Serve, Some(Ok(mut file))) => {
            let (size, (first, last)) = (file.metadata()?.len(), request.range.unwrap());
            let length = (last + 1).min(size) - first;
            head(206, length, &format!("content-range: bytes {first}-{}/{size}\r\n", first + length - 1))?;
            file.seek(SeekFrom::Start(first)).and_then(|_| io::copy(&mut file.take(length), stream)).map(drop)
        }
    }
}

#[test]
fn of_a_large_gguf_only_the_header_is_fetched() {
    let folder = tempdir().unwrap();
    let path = published::gpt_oss_120b().tokenizer(200_000).write(folder.path().join("a model.gguf"));
    let hub = Hub::start(folder.path(), Behaviour::Serve);
    let model = open_at(&format!("{}/", hub.url), None, "o/r", None).unwrap();
    assert_eq!((counted(&model), model.files), (counted(&open(&path).unwrap()), vec!["hf:o/r/a model.gguf".into()]));
    let fetched: u64 = hub.requests().iter().filter_map(|it| it.range).map(|(first, last)| last + 1 - first).sum();
    assert!(fetched < 13 << 20 && hub.requests().len() <= 8, "{:#?}", hub.requests());

    let mirror = Hub::start(folder.path(), Behaviour::IgnoreRanges);
    assert_eq!(open_at(&mirror.url, None, "o/r", None).unwrap().tensor_bytes(), open(&path).unwrap().tensor_bytes());
}

#[test]
fn one_of_several_ggufs_is_chosen_by_its_quantisation_or_its_name() {
    let folder = tempdir().unwrap();
    for name in ["m-Q6_K.gguf", "m-Q6_K_L.gguf", "mmproj-Q6_K.gguf"] {
        published::small().write(folder.path().join(name));
    }
    published::small().write_shards(folder.path().join("Q8_0/m-Q8_0"), 2);
    let hub = Hub::start(folder.path(), Behaviour::Serve);
    let open = |address| open_at(&hub.url, None, address, None);
    refused(open("o/r"), "one of these:\n  Q8_0/m-Q8_0-00001-of-00002.gguf\n  m-Q6_K.gguf\n  m-Q6_K_L.gguf");
    assert_eq!(open("o/r:q6_k").unwrap().files, ["hf:o/r/m-Q6_K.gguf"]);
    assert_eq!(open("o/r/m-Q6_K_L.gguf").unwrap().files, ["hf:o/r/m-Q6_K_L.gguf"]);
    assert_eq!(open("o/r@refs/pr/3:Q8_0").unwrap().files.len(), 2);
    assert!(hub.requests().iter().any(|request| request.path == "/api/models/o/r/revision/refs%2Fpr%2F3"));
    assert!(hub.requests().last().unwrap().path.starts_with("/o/r/resolve/refs%2Fpr%2F3/Q8_0/"));
    let chosen = open_at(&hub.url, None, "o/r", Some(&"q6_k".parse().unwrap()));
    assert_eq!(chosen.unwrap().files, ["hf:o/r/m-Q6_K.gguf"]);
    refused(open("o/r:Q2_K"), "no GGUF in `Q2_K`, only Q8_0/");
    refused(open("o/r/none.gguf"), "hf:o/r/none.gguf: there is no such file");
    refused(open("o/other"), "no such repository");
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_where_it_redirects() {
    let (folder, (config, tensors)) = (tempdir().unwrap(), safetensors::small());
    let path = safetensors::write_folder(folder.path(), &config, &tensors, 3);
    let storage = Hub::start(&path, Behaviour::Serve);
    let hub = Hub::start(&path, Behaviour::Redirect(storage.url.clone()));
    assert_eq!(counted(&open_at(&hub.url, Some("hf_x"), "o/r", None).unwrap()), counted(&open(&path).unwrap()));
    assert!(hub.requests().iter().all(|request| request.authorization.as_deref() == Some("Bearer hf_x")));
    assert!(storage.requests().len() >= 5 && storage.requests().iter().all(|request| request.authorization.is_none()));
    assert_eq!(open_at(&hub.url, None, "o/r", Some(&"q4_0".parse().unwrap())).unwrap().format, Format::Config);
}

#[test]
fn a_refusal_says_what_to_try() {
    let folder = tempdir().unwrap();
    published::small().write(folder.path().join("m.gguf"));
    let open = |behaviour, token| open_at(&Hub::start(folder.path(), behaviour).url, token, "o/r", None);
    refused(open(Behaviour::Status(401), None), "for a gated or private model, set HF_TOKEN");
    refused(open(Behaviour::Status(403), Some("hf_x")), "has accepted the model's terms");
    refused(open(Behaviour::Status(429), None), "too many requests");
    refused(open(Behaviour::Status(503), None), "answers 503");
    refused(open(Behaviour::Redirect(String::new()), None), "redirects more than 5 times");
    refused(open(Behaviour::Serve, Some("hf\nx")), "HF_TOKEN has characters");
    refused(open_at("mirror", None, "o/r", None), "HF_ENDPOINT is not");
    refused(open_at("mirror", None, "gpt2", None), "write hf:OWNER/REPO");
}

#[test]
fn a_proxy_is_asked_for_a_tunnel_and_does_not_see_the_token() {
    let folder = tempdir().unwrap();
    let [hub, proxy] = [Behaviour::Serve, Behaviour::Status(407)].map(|it| Hub::start(folder.path(), it));
    let host = hub.url.trim_start_matches("http://");
    let endpoint = format!("https://{host}");
    let variables = [("HF_ENDPOINT", &*endpoint), ("HF_TOKEN", "hf_x"), ("HTTPS_PROXY", &proxy.url)];
    refused(open_with(&variables, "o/r", None), "does not answer through the proxy in HTTPS_PROXY");
    let asked = &proxy.requests()[0];
    assert_eq!((&*asked.path, &asked.authorization, hub.requests().len()), (host, &None, 0));
}

#[test]
fn a_redirect_may_be_relative() {
    let to = |location| follow("https://hub:1/o/r/f?x=/y", location).unwrap();
    let expected = ["http://cdn/f", "https://cdn/f", "https://hub:1/f", "https://hub:1/o/r/g"];
    assert_eq!(["http://cdn/f", "//cdn/f", "/f", "g"].map(to), expected);
}
