//! Runs on a remote host: executes the plan that the controller sent, and returns its records.

use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use camino::{Utf8Path, Utf8PathBuf};
use signal_hook::consts::{SIGHUP, SIGINT};

use super::localise::{Homes, home};
use super::outcome::HostOutcome;
use super::protocol::{self, AgentRequest, Control, Message, RunLocation};
use super::service;
use crate::measure::host::Root;
use crate::results::record::HostStatus;
use crate::results::store;
use crate::run::runner::{self, Error, Finished, NewRun, Observer, Options, Resume, Stop, StopReason};
use crate::run::ssh::{Greeting, wire};

/// The main function of the agent.
pub fn serve(stop: Stop, observer: Observer) -> io::Result<()> {
    let out = &mut io::stdout();
    wire::send(&Greeting::Ready, out)?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let home = home().unwrap_or("/".into());
    if let Ok(request) = serde_json::from_str(&line) {
        return service::serve(request, &home, &stop);
    }
    let request: AgentRequest = serde_json::from_str(&line)?;
    // A user with no home on a compute node can still measure it.
    let _ = std::env::set_current_dir(&home);
    let (folder, received) = match &request.location {
        RunLocation::SharedFolder(folder) => (folder.clone(), None),
        RunLocation::StateFolder(name) => {
            let state = std::env::var("XDG_STATE_HOME").ok().map(Utf8PathBuf::from).filter(|path| path.is_absolute());
            (state.unwrap_or(home.join(".local/state")).join("echolock").join(name), Some(read_controls(stop.clone())))
        }
    };
    let outcome = outcome_of(run_or_resume(request, &folder, &home, stop, observer));
    let Some(received) = received else { return wire::send(&Message::Ended(outcome), out) };

    protocol::run_in(&folder).iter().try_for_each(|run| send_files(run, out))?;
    let finished = outcome.status.is_finished();
    wire::send(&Message::Ended(outcome), out)?;
    if finished && received.recv().is_ok() { fs::remove_dir_all(folder) } else { Ok(()) }
}

/// Stops the run when the controller asks, or closes stdin. The channel gets a message once it has every file.
fn read_controls(stop: Stop) -> Receiver<()> {
    let (sender, received) = mpsc::channel();
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            match line.parse() {
                Ok(Control::Stop) => stop.request(SIGINT),
                Ok(Control::Received) => _ = sender.send(()),
                Err(_) => {}
            }
        }
        stop.request(SIGHUP);
    });
    received
}

fn run_or_resume(
    request: AgentRequest,
    folder: &Utf8Path,
    home: &Utf8Path,
    stop: Stop,
    observer: Observer,
) -> Result<Finished, Error> {
    let AgentRequest { mut plan, flags, retry, begun, .. } = request;
    let root = Root::new(flags.sysroot.as_deref().map(AsRef::as_ref)).map_err(|why| Error::Invalid(why.to_string()))?;
    let options = Options {
        root,
        kmsg: flags.kmsg,
        telemetry: !flags.no_telemetry,
        force: flags.force,
        stop,
        ..Options::default()
    };
    if let Some(run) = protocol::run_in(folder) {
        return runner::resume(&run, Resume { retry, deadline_s: plan.policy.deadline_s }, &options, observer);
    } else if begun {
        let remedy = "to start it over, remove the part that came back";
        return Err(Error::Invalid(format!("its unfinished run is no longer in {folder}; {remedy}")));
    }
    Homes { controller: request.home.as_deref(), here: home }.localise(&mut plan);
    let new = NewRun { out: folder.into(), condition: None, any_board: flags.any_board, health: None };
    runner::run(plan, &new, &options, observer)
}

fn outcome_of(result: Result<Finished, Error>) -> HostOutcome {
    match result {
        Ok(Finished { stop_reason: Some(why @ (StopReason::Busy(_) | StopReason::Disk(_))), .. }) => {
            HostOutcome::new(HostStatus::Busy, why)
        }
        Ok(Finished { stop_reason: Some(why), .. }) => HostOutcome::new(HostStatus::Interrupted, why),
        Ok(Finished { summary: Err(why), .. }) => HostOutcome::new(HostStatus::Interrupted, why),
        Ok(Finished { dir, summary: Ok(summary), .. }) => HostOutcome::of_run(&dir, &summary),
        Err(why @ (Error::Refused(_) | Error::Store(store::Error::InUse(_)))) => {
            HostOutcome::new(HostStatus::Busy, why)
        }
        Err(why @ Error::Interrupted(_)) => HostOutcome::new(HostStatus::Interrupted, why),
        Err(why) => HostOutcome::new(HostStatus::Unusable, why),
    }
}

fn send_files(run: &Utf8Path, out: &mut io::Stdout) -> io::Result<()> {
    for name in protocol::RUN_FILES.into_iter().filter(|name| run.join(name).exists()) {
        let file = File::open(run.join(name))?;
        let bytes = file.metadata()?.len();
        wire::send(&Message::File { name: name.into(), bytes }, out)?;
        io::copy(&mut file.take(bytes), out)?;
    }
    Ok(())
}
