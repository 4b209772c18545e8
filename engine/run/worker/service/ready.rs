//! Asks a service over the network whether it is ready.

use std::net::{TcpStream, ToSocketAddrs};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::base::model::Readiness;
use crate::measure::http;

/// The time limit of one attempt, and the pause between two.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);

/// The error is what came in the place of a yes, or `None` for a service that is known by its log.
pub fn ask(check: &Readiness) -> Result<(), Option<String>> {
    match check {
        Readiness::Http(url) => match http::agent(ATTEMPT_LIMIT).get(url).call() {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(Some(format!("{url} answered {}", response.status()))),
            Err(error) => Err(Some(format!("{url} did not answer ({error})"))),
        },
        Readiness::Tcp(address) => {
            let mut all =
                address.to_socket_addrs().map_err(|error| Some(format!("cannot find {address} ({error})")))?;
            // On loopback, a socket that is given the very port that it calls connects to itself.
            let is_other = |stream: TcpStream| stream.local_addr().ok() != stream.peer_addr().ok();
            let accepted = all.any(|one| TcpStream::connect_timeout(&one, ATTEMPT_LIMIT).is_ok_and(is_other));
            accepted.then_some(()).ok_or_else(|| Some(format!("{address} accepted no connection")))
        }
        Readiness::Log(_) => Err(None),
    }
}

/// Asks in a thread until the answer is yes, and then sends the time to `ready`. Gives the last other answer.
pub fn keep_asking(check: Readiness, ready: Sender<Instant>) -> Arc<Mutex<Option<String>>> {
    let (_, place) = check.as_written();
    let unanswered = (!matches!(check, Readiness::Log(_))).then(|| format!("{place} did not answer"));
    let last_answer = Arc::new(Mutex::new(unanswered));
    let shared = last_answer.clone();
    thread::spawn(move || {
        loop {
            match ask(&check) {
                Ok(()) => return ready.send(Instant::now()).unwrap_or(()),
                Err(None) => return,
                Err(answer) => _ = shared.lock().map(|mut last| *last = answer),
            }
            thread::sleep(PAUSE);
        }
    });
    last_answer
}
