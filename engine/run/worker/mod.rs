//! The child's side of a step. All that can hang or crash in a driver happens here, and never in the supervisor.
//!
//! A task takes three processes of this binary: a reaper, below it a keeper, and below that the worker.

mod drop_caches;
mod keeper;
mod occupancy;
mod profiled;
mod protocol;
mod service;

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::base::sys;
use crate::measure::backend;
use crate::probes;
use crate::run::load;
pub use drop_caches::FEATURE as DROP_CACHES_FEATURE;
pub use keeper::STOP_LIMIT;
pub use occupancy::{DriverOccupancy, OccupancyQuery};
pub use profiled::{PROFILED_COMMAND, PROFILED_JOBS, PROFILED_LABELS, launch_for_profiler};
pub use protocol::{Message, ProcessExit, Task};
pub use service::{RemoteService, STOP_LINE, STOP_SIGNAL, ServiceTask};

/// The hidden subcommands that lead to [`keep`] and [`work`].
pub const KEEPER_COMMAND: &str = "__keeper";
pub const WORKER_COMMAND: &str = "__worker";

/// A reaper's process name and whole command line. `pkill -9 echolock` must not match it, so that it is left to clean up.
const REAPER_NAME: &CStr = c"step-reaper";

/// This very binary, even if its file has since been replaced or removed.
const OWN_BINARY: &str = "/proc/self/exe";

/// A probe's `oom_score_adj`. Descendants inherit it and the kernel logs it with an OOM kill, so the supervisor can
/// tell that a process which is already dead was a probe's.
pub const PROBE_OOM_SCORE: u32 = 901;

fn own_binary(subcommand: &str) -> Command {
    let mut command = Command::new(OWN_BINARY);
    command.arg0("echolock").arg(subcommand);
    command
}

/// The command that starts a task's processes. It takes the task on stdin.
pub fn reaper_command() -> Command {
    let mut command = Command::new(OWN_BINARY);
    command.arg0(&*REAPER_NAME.to_string_lossy());
    command
}

/// Whether this process was started by [`reaper_command`], and so must call [`reap`].
pub fn is_reaper() -> bool {
    std::env::args_os().next().is_some_and(|name| name.as_encoded_bytes() == REAPER_NAME.to_bytes())
}

/// The pipe to the supervisor.
struct SupervisorPipe(File);

impl SupervisorPipe {
    fn open(process_name: &CStr) -> io::Result<Self> {
        // Started through /proc/self/exe, the process would otherwise be listed as `exe`.
        let _ = rustix::thread::set_name(process_name);
        Ok(Self(rustix::io::fcntl_dupfd_cloexec(io::stdout(), 3)?.into()))
    }

    /// Starts with a newline, in case the last writer was killed in the middle of a line. A failed write is ignored: the
    /// supervisor has gone, and the keeper is already ending this process.
    fn send(&mut self, message: &Message) {
        let mut line = vec![b'\n'];
        if serde_json::to_writer(&mut line, message).is_ok() {
            line.push(b'\n');
            let _ = self.0.write_all(&line);
        }
    }
}

fn read_task() -> io::Result<String> {
    let mut task = String::new();
    io::stdin().read_line(&mut task)?;
    Ok(task)
}

/// The main function of a reaper process. Its keeper inherits the supervisor's pipes, and reports unless it is killed.
pub fn reap() -> io::Result<()> {
    let mut supervisor = SupervisorPipe::open(REAPER_NAME)?;
    let exit = keeper::Keeper::start(&mut own_binary(KEEPER_COMMAND))?.0.wait_for_keeper();
    if exit.code != Some(0) {
        supervisor.send(&Message::Exited(ProcessExit { of_keeper: true, ..exit }));
    }
    Ok(())
}

/// The main function of a keeper process.
pub fn keep() -> io::Result<()> {
    let mut supervisor = SupervisorPipe::open(c"echolock")?;
    let task = read_task()?;
    let (keeper, input) = keeper::Keeper::start(own_binary(WORKER_COMMAND).stdin(Stdio::piped()))?;
    // If the worker dies before it has read its task, its exit says so.
    let _ = input.map(|mut input| input.write_all(task.as_bytes()));
    supervisor.send(&Message::Exited(keeper.keep()));
    Ok(())
}

/// The main function of a worker process.
pub fn work() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut supervisor = SupervisorPipe::open(c"echolock")?;
    // From here on, what a driver prints to stdout goes to the log and cannot pass for a record.
    rustix::stdio::dup2_stdout(io::stderr())?;
    let task: Task = serde_json::from_str(&read_task()?)?;
    supervisor.send(&Message::Started { pid: std::process::id() });
    match task {
        Task::Probe(job) => {
            set_oom_score(PROBE_OOM_SCORE);
            probes::run(&job, &mut |t_ns, event| supervisor.send(&Message::Event { t_ns, event }));
        }
        Task::Probes(jobs) => {
            set_oom_score(PROBE_OOM_SCORE);
            // Keeps the driver's context alive from one job to the next.
            let _device = jobs.first().map(|job| backend::open(&job.device));
            for job in &jobs {
                probes::run(job, &mut |t_ns, event| supervisor.send(&Message::Event { t_ns, event }));
            }
        }
        Task::LoadKernels(info) => supervisor.send(&match backend::open(&info) {
            Ok(device) => Message::KernelsLoaded(probes::kernels().map(|(_, kernel)| device.prepare(kernel)).collect()),
            Err(error) => Message::Failed(error.to_string()),
        }),
        Task::QueryOccupancy(query) => supervisor.send(&match occupancy::answer(&query) {
            Ok(answers) => Message::Occupancy(answers),
            Err(error) => Message::Failed(error.to_string()),
        }),
        Task::Load(task) => {
            set_oom_score(1000);
            let Err(error) = load::run(&task, &mut |report| supervisor.send(&Message::LoadReport(report)));
            supervisor.send(&Message::Failed(format!("{error:#}")));
        }
        Task::Service(task) => {
            set_oom_score(PROBE_OOM_SCORE);
            if let Err(why) = service::run(&task, &mut |message| supervisor.send(&message)) {
                supervisor.send(&Message::Failed(why));
            }
        }
        Task::Discover(backend) => supervisor.send(&match backend::discover(backend) {
            Ok(discovery) => Message::Discovered(discovery),
            Err(error) => Message::Failed(error.to_string()),
        }),
        Task::Tool(words) => {
            let (program, args) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
            let error = Command::new(program).args(args).exec();
            supervisor.send(&Message::Failed(format!("cannot start {program}: {error}")));
        }
        Task::DropCaches { sysroot } => {
            let event = drop_caches::run(&sysroot);
            supervisor.send(&Message::Event { t_ns: sys::now_ns(), event });
        }
    }
    Ok(())
}

/// If memory runs out, the kernel should kill a load first, then a probe, and only then the user's own processes.
fn set_oom_score(score: u32) {
    if let Err(error) = fs::write("/proc/self/oom_score_adj", score.to_string()) {
        let _ = writeln!(io::stderr(), "cannot raise oom_score_adj: {error}");
    }
}
