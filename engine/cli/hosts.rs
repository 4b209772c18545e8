//! `plan --ssh`, `plan --slurm` and their `resume`: the flags, the progress, and the exit code.

use camino::Utf8PathBuf;

use super::exit::{Exit, Failure, OrExit, Outcome};
use super::nightly::Nightly;
use super::output;
use crate::base::model::{Plan, Work};
use crate::base::units::{counted, printable};
use crate::report::Table;
use crate::results::record::{self, Host, HostStatus};
use crate::run::notify::Ending;
use crate::run::remote::{Finished, Notice, Observer, Target};
use crate::run::runner::{Error, Stop};

/// With more hosts than this, their output is hidden and only changes of status are shown.
const MAX_HOSTS_WITH_OUTPUT: usize = 16;

#[derive(clap::Args)]
#[command(next_help_heading = "Many machines")]
pub struct HostArgs {
    /// Run on each of these hosts, side by side, with your OpenSSH config and keys
    #[arg(long, value_name = "HOST,HOST…", value_delimiter = ',', conflicts_with_all = ["slurm", "inject"])]
    ssh: Option<Vec<String>>,
    /// Use this file in the place of ~/.ssh/config, for --ssh or for the host of a service
    #[arg(long, value_name = "FILE", conflicts_with = "slurm")]
    ssh_config: Option<Utf8PathBuf>,
    /// Submit a Slurm job for each node. --out must be on a file system that they share
    #[arg(long, conflicts_with = "inject")]
    slurm: bool,
    /// The nodes, such as gpu[01-16] [default: all of the partition]
    #[arg(long, value_name = "LIST", requires = "slurm", conflicts_with = "ssh")]
    nodelist: Option<String>,
    /// The partition [default: Slurm's, or for a listed node outside it, that node's]
    #[arg(long, value_name = "NAME", requires = "slurm", conflicts_with = "ssh")]
    partition: Option<String>,
    /// One more option for sbatch, such as --account=lab; may be repeated
    #[arg(long, value_name = "OPTION", requires = "slurm", conflicts_with = "ssh", allow_hyphen_values = true)]
    sbatch_arg: Vec<String>,
}

impl HostArgs {
    /// In a run on this machine, gives `--ssh-config` to the services that run on other hosts.
    pub fn configure_services(&self, plan: &mut Plan) -> Result<(), Failure> {
        let Some(config) = self.ssh_config.as_ref().filter(|_| self.ssh.is_none()) else { return Ok(()) };
        if plan.services().next().is_none() {
            return Err(Exit::Usage.because("--ssh-config needs --ssh, or a plan with a service"));
        }
        let config = camino::absolute_utf8(config).or_exit(Exit::Usage)?;
        for point in plan.entries.iter_mut().flat_map(|entry| &mut entry.points) {
            if let Work::Service(service) = &mut point.work {
                service.ssh_config = Some(config.clone());
            }
        }
        Ok(())
    }

    /// `None` for a run on this machine.
    pub fn target(self) -> Option<Target> {
        let Self { ssh, ssh_config, slurm, nodelist, partition, sbatch_arg } = self;
        match ssh {
            Some(lists) => {
                // As in "$(cat hosts.txt)", or a list with a space after each comma.
                let names = lists.iter().flat_map(|list| list.trim_start_matches('\u{feff}').lines()).map(str::trim);
                let hosts = names.filter(|name| !name.is_empty()).map(String::from).collect();
                Some(Target::Ssh { hosts, config: ssh_config })
            }
            None => slurm.then_some(Target::Slurm { nodelist, partition, sbatch_args: sbatch_arg }),
        }
    }
}

fn status(host: &Host) -> String {
    let reason = host.reason.as_deref().map(|reason| format!(": {}", printable(reason)));
    format!("{}{}", host.status, reason.unwrap_or_default())
}

pub fn supervise(mut nightly: Nightly, run: impl FnOnce(&Stop, Observer) -> Result<Finished, Error>) -> Outcome {
    let stop = Stop::on_signals().or_exit(Exit::Unavailable)?;
    nightly.begin(&stop);
    let mut show_output = true;
    let ended = run(&stop, &mut |notice| match notice {
        Notice::Started { hosts: 0, .. } => output::progress("note: no host is left to run"),
        Notice::Started { dir, hosts } => {
            nightly.started(dir);
            show_output = hosts <= MAX_HOSTS_WITH_OUTPUT;
            output::progress(format_args!("{}, into {}", counted(hosts, "host"), printable(dir.as_str())));
        }
        Notice::Host(host) => output::progress(format_args!("{}: {}", host.name, status(host))),
        Notice::Output { host, line } if show_output => {
            output::progress(format_args!("{}: {}", host.name, printable(line)))
        }
        Notice::Output { .. } => {}
        Notice::Warning(text) => output::warning(printable(text)),
    });
    let Finished { dir, hosts } = match ended {
        Ok(finished) => finished,
        Err(error) => return Err(nightly.refuse(error)),
    };

    let table = Table::without_header(hosts.iter().map(|host| [printable(&host.name), status(host)]));
    table.text().lines().for_each(|line| _ = output::line(line));
    let left = hosts.iter().filter(|host| !host.status.is_finished()).count();
    let runs = hosts.iter().filter(|host| dir.join(&host.folder).join(record::MANIFEST_FILE).exists()).count();
    if runs > 1 {
        output::progress(printable(&format!("note: `echolock fleet {dir}` sets the hosts side by side")));
    }
    if left > 0 {
        output::warning(printable(&format!(
            "{} not finished; `echolock resume {dir}` runs the rest",
            counted(left, "host")
        )));
    }
    output::line(&dir);
    let all = |statuses: &[HostStatus]| hosts.iter().all(|host| statuses.contains(&host.status));
    let exit = match stop.signal() {
        Some(signal) if left > 0 => Exit::Signal(signal),
        _ if runs == 0 && all(&[HostStatus::Busy]) => Exit::Refused,
        _ if runs == 0 && all(&[HostStatus::Down, HostStatus::Unusable]) => Exit::Unavailable,
        _ => Exit::failed_if(!all(&[HostStatus::Ok])),
    };
    let refused = matches!(exit, Exit::Refused | Exit::Unavailable);
    nightly.end(Some(Ending::of_fleet(dir, &hosts, refused, exit.code())), exit);
    Ok(exit)
}
