//! The user's own program as a probe. It opens no device, and its numbers count as verified only by its own oracle.

mod capture;
mod json;
mod judge;
pub mod llama_bench;
mod number;
mod pattern;
mod tools;
mod unit;
mod values;

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use self::capture::Capture;
use self::judge::Finished;
pub use self::tools::version;
use super::{Probe, Run, ceiling};
use crate::base::model::{
    Backend, Command, Defined, Job, Kind, Locator, MetricSpec, Needs, OutputStream, ProbeSpec, StepStatus, Tool, Work,
    WorkKind, case_groups, output_pattern,
};
use crate::base::sys::{cpus, now_ns};
use crate::measure::program;
use crate::results::record::Event;

/// What an estimate counts for a program, whose time cannot be known.
const NOMINAL_S: f64 = 10.0;

/// The one result of a command that names no metric.
const WALL_TIME: &str = "wall_time";

pub static PROBE: Probe = Probe { spec: &SPEC, run: Run::Outside(run) };

static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Your own benchmark, with repeats, loads, telemetry and reports",
    manual: include_str!("spec.md"),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    needs: |_, _| Needs { seconds: NOMINAL_S, ..Needs::default() },
    work: WorkKind::Command,
    defined_by: |work| if let Work::Command(command) = work { defined_by_command(command) } else { Defined::default() },
    opens_device: false,
    time_is_known: false,
    sweeps_any_key: true,
    wrong_answer_advice: "Run the program by itself, and look at its output.",
    ..ProbeSpec::named("command")
});

fn defined_by_command(command: &Command) -> Defined {
    let mut defined = command.read.map(|tool| tools::definition(tool).defined()).unwrap_or_default();
    for metric in &command.metrics {
        let spec = MetricSpec::neutral(&metric.name, &metric.unit, "Read from the program's output").headline();
        defined.metrics.retain(|of_tool| of_tool.name != metric.name);
        defined.metrics.push(MetricSpec { better: Some(metric.better), ..spec });
        // Compiling is slow, and a plan may have thousands of patterns.
        if let Locator::Pattern(pattern) = &metric.locator
            && pattern.contains("<value>")
            && let Ok(pattern) = output_pattern(pattern)
        {
            defined.case_keys.extend(case_groups(&pattern).map(|name| (name.to_owned(), Kind::Any)));
        }
    }
    if defined.metrics.is_empty() {
        defined.metrics.push(MetricSpec::lower(WALL_TIME, "s", "How long the program ran").headline());
    }
    defined
}

fn run(job: &Job, emit: &mut dyn FnMut(Event)) -> Result<StepStatus, String> {
    let Work::Command(command) = &job.work else { return Err("the job names no program".into()) };
    // The program inherits this thread's CPU.
    job.cpu
        .iter()
        .try_for_each(|cpu| cpus::pin(&[*cpu]).map_err(|error| format!("CPU {cpu} cannot be used: {error}")))?;
    emit(program::command_event(&command.program));
    let captures = [Capture::new(command, OutputStream::Stdout)?, Capture::new(command, OutputStream::Stderr)?];
    let mut finished =
        execute(command, job, captures).map_err(|error| program::cannot_start(&command.program, &error))?;

    let (stdout, stderr) = (&finished.stdout.excerpt, &finished.stderr.excerpt);
    let version = version(command.program.name(), &format!("{}\n{}", stdout.capped(), stderr.capped()));
    let outputs = [stdout.event(OutputStream::Stdout), stderr.event(OutputStream::Stderr)];
    [program::file_event(&command.program), version.map(Event::Version)]
        .into_iter()
        .chain(outputs)
        .flatten()
        .for_each(&mut *emit);

    let mut decodes = Vec::new();
    let status = finished.judge(&job.tags(), &mut |event| {
        decodes.extend(ceiling::decode_result(&event));
        emit(event);
    });
    let is_wanted = |_: &&str| job.model.is_some() && command.read == Some(Tool::LlamaBench);
    let tests = finished.stdout.whole().ok().filter(is_wanted).and_then(|output| llama_bench::tests(output).ok());
    ceiling::record(job, &decodes, &tests.unwrap_or_default(), emit);
    if status != StepStatus::Ok && !finished.stderr.excerpt.tail().is_empty() {
        // The worker's stderr is the run's log. If that is closed, the step's message still has the last lines.
        writeln!(io::stderr(), "{}", finished.stderr.excerpt.tail()).ok();
    }
    Ok(status)
}

fn execute<'a>(
    command: &'a Command,
    job: &'a Job,
    [mut stdout, mut stderr]: [Capture<'a>; 2],
) -> io::Result<Finished<'a>> {
    let mut program = command.program.command(&[
        ("ECHOLOCK_BACKEND", job.device.backend.to_string()),
        ("ECHOLOCK_DEVICE", job.device.index.to_string()),
        ("ECHOLOCK_SEED", job.seed.to_string()),
    ]);
    let start_ns = now_ns();
    let mut child = program.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let pipes = child.stdout.take().zip(child.stderr.take()).ok_or_else(|| io::Error::other("it has no pipes"))?;
    let ended = AtomicBool::new(false);
    let (status, seconds) = thread::scope(|scope| {
        let readers = [
            scope.spawn(|| read_all(pipes.0, &ended, &mut stdout)),
            scope.spawn(|| read_all(pipes.1, &ended, &mut stderr)),
        ];
        let status = child.wait();
        let seconds = (now_ns() - start_ns) as f64 / 1e9;
        ended.store(true, Ordering::Release);
        for reader in readers {
            reader.join().unwrap_or_else(|_| Err(io::Error::other("its output was lost")))?;
        }
        io::Result::Ok((status?, seconds))
    })?;
    Ok(Finished { command, swept: &job.params.0, status, seconds, stdout, stderr })
}

fn read_all(pipe: impl Read + AsFd, ended: &AtomicBool, capture: &mut Capture) -> io::Result<()> {
    program::read_until_ended(pipe, ended, |bytes| capture.feed(bytes))?;
    capture.finish();
    Ok(())
}
