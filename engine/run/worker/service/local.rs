//! A service on this machine.

use std::io::{self, Write};
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

use rustix::process::{Signal, getpid, getppid, kill_process};

use super::output::{self, Output};
use super::{Message, POLL, ServiceTask, StopSignals, ready};
use crate::base::model::{Case, OutputStream, READY_METRIC, Readiness, Service, output_pattern};
use crate::base::sys::now_ns;
use crate::base::sys::process::descendants_of;
use crate::base::units::format_seconds;
use crate::measure::harness::measure_record;
use crate::measure::program::{self, Excerpt};
use crate::probes::command::version;
use crate::results::record::Event;

fn event(event: Event) -> Message {
    Message::Event { t_ns: now_ns(), event }
}

pub fn run(task: &ServiceTask, stop: &StopSignals, send: &mut dyn FnMut(Message)) -> Result<(), String> {
    let Service { program, ready: check, .. } = &task.service;
    send(event(program::command_event(program)));
    if ready::ask(check).is_ok() {
        let (_, place) = check.as_written();
        return Err(format!(
            "was not started, as another server already answers at {place}: stop that, or use another port"
        ));
    }
    let pattern = if let Readiness::Log(pattern) = check { Some(output_pattern(pattern)?) } else { None };
    let (ready_sender, ready_at) = mpsc::channel();
    let (began, has_ended) = (Instant::now(), AtomicBool::new(false));
    let (child, stream) = output::spawn(program.command(&[]), pattern.is_some())
        .map_err(|error| format!("did not start: {}", program::cannot_start(program, &error)))?;
    let last_answer = ready::keep_asking(check.clone(), ready_sender.clone());
    let output = Output::new(pattern, ready_sender);
    let mut running = Running { task, child, began, output: &output, is_ready: false };
    let ended = thread::scope(|scope| {
        scope.spawn(|| output.read(stream, &has_ended));
        let ended = running.watch(&ready_at, stop, send);
        has_ended.store(true, SeqCst);
        ended
    });

    let excerpt = output.excerpt();
    if !running.is_ready {
        running.identify(send);
    }
    excerpt.event(OutputStream::Stdout).into_iter().for_each(|output| send(event(output)));
    let why = match ended {
        End::Stopped => return Ok(()),
        End::Exited(how) if running.is_ready => format!("died: it {how}"),
        End::Exited(how) => format!("{how} before it was ready"),
        End::NotReady => {
            let answer = last_answer.lock().ok().and_then(|answer| answer.clone());
            let answer = answer.unwrap_or_else(|| format!("nothing that it printed matches {check}"));
            format!("was not ready within {}: {answer}", format_seconds(task.service.within_s))
        }
    };
    // The worker's stderr is the run's log. If that is closed, the message still has the last lines.
    writeln!(io::stderr(), "{}", excerpt.tail()).ok();
    Err(why + &Excerpt::quote(&[("output", &excerpt)]))
}

enum End {
    Stopped,
    Exited(String),
    NotReady,
}

struct Running<'a> {
    task: &'a ServiceTask,
    child: Child,
    began: Instant,
    output: &'a Output,
    is_ready: bool,
}

impl Running<'_> {
    fn watch(&mut self, ready_at: &Receiver<Instant>, stop: &StopSignals, send: &mut dyn FnMut(Message)) -> End {
        loop {
            let ready_at = ready_at.recv_timeout(POLL);
            if stop.is_stopping() {
                self.stop(stop.is_asked());
                return End::Stopped;
            }
            match (self.child.try_wait().transpose(), ready_at) {
                (Some(Ok(status)), _) if status.success() => {
                    return End::Exited("exited with 0 (a service must stay in the foreground)".into());
                }
                (Some(Ok(status)), _) => return End::Exited(format!("ended with {status}")),
                (Some(Err(error)), _) => return End::Exited(format!("could not be waited for ({error})")),
                _ if self.is_ready => {}
                (None, Ok(ready_at)) => {
                    let seconds = (ready_at - self.began).as_secs_f64();
                    send(event(Event::Measure(measure_record(READY_METRIC, "s", Case::new(), Some(seconds), None))));
                    self.identify(send);
                    send(Message::ServiceReady);
                    self.is_ready = true;
                }
                _ if self.began.elapsed().as_secs_f64() > self.task.service.within_s => return End::NotReady,
                _ => {}
            }
        }
    }

    /// Signals all of its processes and waits for all, as a wrapper script seldom passes a signal on or waits. The
    /// supervisor bounds the wait.
    fn stop(&mut self, must_signal: bool) {
        // A process that has lost its parent descends from the keeper, and no longer from this worker.
        let others = || getppid().map(descendants_of).into_iter().flatten().filter(|process| process.pid != getpid());
        others().filter(|_| must_signal).for_each(|process| _ = kill_process(process.pid, Signal::TERM));
        let _ = self.child.wait();
        while others().next().is_some() {
            thread::sleep(POLL);
        }
    }

    /// Not before the start, so that reading a model's samples does not shorten its time to ready.
    fn identify(&self, send: &mut dyn FnMut(Message)) {
        let own = &self.task.service.program;
        let tracked = self.task.track.iter().map(|path| Event::File(program::identify(path, false)));
        let version = version(own.name(), &self.output.excerpt().capped()).map(Event::Version);
        program::file_event(own).into_iter().chain(tracked).chain(version).for_each(|found| send(event(found)));
    }
}
