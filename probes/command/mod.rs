//! The user's own program as a probe. It opens no device, and its numbers count as verified only by its own oracle.

mod capture;
mod number;

use std::io::{self, Write};
use std::process::{self, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use self::capture::{Captured, Search};
use super::{Probe, Run};
use crate::base::model::{
    Backend, Case, Command, CommandMetric, Job, Needs, OutputStream, ProbeSpec, Program, StepStatus, Verdict, Work,
    WorkKind,
};
use crate::base::sys::{cpus, now_ns};
use crate::measure::harness::{compare, measure_record};
use crate::results::record::{Event, Sink};

/// What an estimate counts for a program, whose time cannot be known.
const NOMINAL_S: f64 = 10.0;

pub static PROBE: Probe = Probe { spec: &SPEC, run: Run::Outside(run) };

static SPEC: LazyLock<ProbeSpec> = LazyLock::new(|| ProbeSpec {
    summary: "Your own benchmark, with repeats, loads, telemetry and reports",
    manual: include_str!("spec.md"),
    backends: &[Backend::Cuda, Backend::Wgpu, Backend::Cpu],
    needs: |_, _| Needs { seconds: NOMINAL_S, ..Needs::default() },
    work: WorkKind::Command,
    opens_device: false,
    time_is_known: false,
    sweeps_any_key: true,
    wrong_answer_advice: "Run the program by itself, and look at its output.",
    ..ProbeSpec::named("command")
});

struct Finished {
    status: ExitStatus,
    seconds: f64,
    stdout: Captured,
    stderr: Captured,
}

impl Finished {
    fn stream(&self, stream: OutputStream) -> &Captured {
        if stream == OutputStream::Stdout { &self.stdout } else { &self.stderr }
    }

    fn last_lines(&self) -> String {
        let tails =
            [("stdout", &self.stdout), ("stderr", &self.stderr)].map(|(name, captured)| (name, captured.last_lines()));
        let shown: String = tails
            .iter()
            .filter(|(_, tail)| !tail.is_empty())
            .map(|(name, tail)| format!("\nits {name} ended:\n{tail}"))
            .collect();
        if shown.is_empty() { "; it printed nothing".to_owned() } else { shown }
    }
}

fn run(job: &Job, sink: Sink) -> StepStatus {
    sink(now_ns(), Event::ProbeStart { params: job.params.clone() });
    let mut failed_checks = 0;
    let status = measure(job, &mut |event| {
        failed_checks += u64::from(matches!(event, Event::Check { pass: false, .. }));
        sink(now_ns(), event);
    });
    sink(now_ns(), Event::ProbeEnd { status, failed_checks });
    status
}

fn measure(job: &Job, emit: &mut dyn FnMut(Event)) -> StepStatus {
    let Work::Command(command) = &job.work else { return fail("the job names no program".into(), emit) };
    // The program inherits this thread's CPU.
    if let Some((cpu, Err(error))) = job.cpu.map(|cpu| (cpu, cpus::pin(&[cpu]))) {
        return fail(format!("CPU {cpu} cannot be used: {error}"), emit);
    }
    let name = command.program.run.first().map_or("", String::as_str);
    let finished = match execute(command, job) {
        Ok(finished) => finished,
        Err(error) => {
            let remedy = remedy(&command.program, &error);
            return fail(format!("cannot run {name:?} in {}: {error}{remedy}", command.program.dir), emit);
        }
    };
    let status = if finished.status.success() {
        let tags = job.cpu.map(|cpu| ("cpu".to_owned(), (cpu as u64).into())).into_iter().collect();
        judge(command, &finished, &tags, emit)
    } else {
        fail(format!("{name:?} ended with {}{}", finished.status, finished.last_lines()), emit)
    };
    if status != StepStatus::Ok && !finished.stderr.tail().is_empty() {
        // The worker's stderr is the run's log. If that is closed, the step's message still has the last lines.
        writeln!(io::stderr(), "{}", finished.stderr.tail()).ok();
    }
    status
}

fn fail(message: String, emit: &mut dyn FnMut(Event)) -> StepStatus {
    emit(Event::Error { message });
    StepStatus::Error
}

fn remedy(program: &Program, error: &io::Error) -> &'static str {
    let name = program.run.first().map_or("", String::as_str);
    match error.kind() {
        io::ErrorKind::PermissionDenied => "; make it executable with chmod +x",
        io::ErrorKind::NotFound if !program.dir.join(name).is_file() && name.contains(' ') => {
            "; no shell splits it, so give each argument as a string of its own"
        }
        io::ErrorKind::NotFound if !program.dir.join(name).is_file() => {
            "; a path is relative to the plan's folder, and a bare name is looked for in PATH"
        }
        io::ErrorKind::NotFound if name.contains('/') => {
            "; the file is there, so check its #! line, and that its lines do not end in CRLF"
        }
        io::ErrorKind::NotFound => "; write ./ before a program in the plan's folder",
        _ => "",
    }
}

fn execute(command: &Command, job: &Job) -> io::Result<Finished> {
    let search = |stream| {
        let metrics =
            command.metrics.iter().filter(|metric| metric.stream == stream).map(|metric| metric.pattern.as_str());
        let oracles = command.verify.iter().filter(|(of, _)| *of == stream).map(|(_, pattern)| pattern.as_str());
        Search::new(metrics.chain(oracles)).map_err(io::Error::other)
    };
    let (for_stdout, for_stderr) = (search(OutputStream::Stdout)?, search(OutputStream::Stderr)?);
    let Program { run, env, dir } = &command.program;
    let (name, arguments) = run.split_first().ok_or_else(|| io::Error::other("the argument list is empty"))?;
    let mut program = process::Command::new(if name.contains('/') { dir.join(name) } else { name.into() });
    program.args(arguments).current_dir(dir).env("PWD", dir);
    program
        .env("ECHOLOCK_BACKEND", job.device.backend.to_string())
        .env("ECHOLOCK_DEVICE", job.device.index.to_string());
    program.env("ECHOLOCK_SEED", job.seed.to_string()).envs(env);

    let start_ns = now_ns();
    let mut child = program.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (stdout, stderr) =
        child.stdout.take().zip(child.stderr.take()).ok_or_else(|| io::Error::other("it has no pipes"))?;
    let ended = AtomicBool::new(false);
    thread::scope(|scope| {
        let readers =
            [scope.spawn(|| for_stdout.read(stdout, &ended)), scope.spawn(|| for_stderr.read(stderr, &ended))];
        let status = child.wait();
        let seconds = (now_ns() - start_ns) as f64 / 1e9;
        ended.store(true, Ordering::Release);
        let [stdout, stderr] =
            readers.map(|reader| reader.join().unwrap_or_else(|_| Err(io::Error::other("its output was lost"))));
        Ok(Finished { status: status?, seconds, stdout: stdout?, stderr: stderr? })
    })
}

fn judge(command: &Command, finished: &Finished, tags: &Case, emit: &mut dyn FnMut(Event)) -> StepStatus {
    let (mut proof, mut wrong) = (None, None);
    for (stream, pattern) in &command.verify {
        let matches = finished.stream(*stream).last_match(pattern).is_some();
        let says = |verb: &str| format!("its {stream} {verb} the verify pattern {pattern:?}");
        let detail = match compare([true], [matches], |_| says("does not match") + &finished.last_lines()) {
            Ok(verified) => {
                proof = Some(verified);
                says("matches")
            }
            Err(stop) => {
                wrong.get_or_insert(stop.to_string());
                stop.to_string()
            }
        };
        emit(Event::Check { name: format!("verify {stream}"), pass: matches, detail });
    }

    let read = |metric: &CommandMetric| match finished.stream(metric.stream).last_match(&metric.pattern) {
        Some(found) => number::read(&found.before, &found.group, &found.after),
        None => Err(format!(
            "the pattern {:?} matches nothing in its {}{}",
            metric.pattern,
            metric.stream,
            finished.last_lines()
        )),
    };
    let own = command.metrics.iter().map(|metric| (metric.name.as_str(), metric.unit.as_str(), read(metric)));
    let wall_time = command.metrics.is_empty().then_some((Command::WALL_TIME, "s", Ok(finished.seconds)));
    let mut status = if wrong.is_some() { StepStatus::VerifyFailed } else { StepStatus::Ok };
    for (name, unit, value) in own.chain(wall_time) {
        let (name, unit, tags) = (name.to_owned(), unit.to_owned(), tags.clone());
        match (&wrong, value) {
            (Some(reason), _) => {
                emit(Event::Unmeasured { name, unit, tags, verdict: Verdict::Wrong, reason: reason.clone() })
            }
            (None, Err(why)) => status = fail(format!("{name}: {why}"), emit),
            (None, Ok(value)) => emit(Event::Measure(measure_record(&name, &unit, tags, Some(value), proof))),
        }
    }
    status
}
