//! What a job asks of Slurm: one whole node, and the GPUs and the time that its plan needs.

use super::cluster::Node;
use crate::base::model::{Backend, DeviceSelector, Entry, Plan, Room, Settings, Step, WhenBusy};
use crate::plan::{self, Estimator};
use crate::run::runner::Error;

/// Extra time for starting, for the report, and for the margin that Slurm takes off a time limit.
const MARGIN_S: f64 = 120.0;

/// Options that would make something other than one job on one node, or keep sbatch from returning.
const FORBIDDEN: [&str; 10] =
    ["--wait", "-W", "--array", "-a", "--wrap", "--clusters", "-M", "--nodelist", "-w", "--test-only"];

/// With any of these, the user has said how much of a node to take.
const SIZING: [&str; 7] = ["--exclusive", "--oversubscribe", "-s", "--mem", "--cpus-per-", "-c", "--mincpus"];

pub fn check_args(args: &[String]) -> Result<(), Error> {
    for arg in args {
        let option = if arg.starts_with("--") { arg.split('=').next() } else { arg.get(..2) }.unwrap_or(arg);
        if !arg.starts_with('-') || option.len() < 2 || option == "--" || option.contains(' ') {
            let form = "give each as one word, as in --sbatch-arg=--account=lab";
            return Err(Error::Invalid(format!("{arg:?} is not an option of sbatch; {form}")));
        } else if FORBIDDEN.contains(&option) {
            return Err(Error::Invalid(format!("sbatch's {option} cannot be used, as each node gets one plain job")));
        }
    }
    Ok(())
}

pub struct Request {
    /// `None` for all of a node's: a UUID may be any of them, and a probe of sets may use each.
    gpus: Option<usize>,
    minutes: u64,
}

impl Request {
    pub fn of(plan: &Plan) -> Self {
        let up_to = |device: &DeviceSelector| match device {
            DeviceSelector::Index(index) => Some(index.saturating_add(1)),
            _ => None,
        };
        let needed = |entry: &Entry| match &entry.settings {
            Settings { backend: Backend::Cpu, .. } => Some(0),
            _ if entry.spec.sets_param().is_some() => None,
            Settings { devices, .. } => devices.iter().try_fold(1, |most, device| Some(up_to(device)?.max(most))),
        };
        let gpus = plan.entries.iter().try_fold(0, |most, entry| Some(needed(entry)?.max(most)));

        let estimator = Estimator::new(plan);
        // Nothing is known of a user's program but its timeout.
        let allowance = |step: &Step| match estimator.entry(step) {
            Some(entry) if !entry.spec.time_is_known && step.kind.measures() => {
                estimator.timeout_s(step, &Room::NOMINAL)
            }
            _ => 3.0 * estimator.step(step, &Room::NOMINAL).seconds + 5.0,
        };
        let work_s: f64 = plan::schedule(plan).iter().map(allowance).sum();
        let policy = &plan.policy;
        let wait_s =
            if matches!(policy.when_busy, WhenBusy::Wait | WhenBusy::Quiet) { policy.wait_limit_s } else { 0.0 };
        let hooks_s: f64 = plan.setup.iter().chain(&plan.teardown).map(|hook| hook.timeout_s).sum();
        let seconds = work_s.min(policy.deadline_s.unwrap_or(f64::MAX)) + wait_s + hooks_s + MARGIN_S;
        Self { gpus, minutes: (seconds / 60.0).ceil() as u64 }
    }

    /// sbatch takes the last of two equal options, so `users` come after the options that they may override, and
    /// before those that they may not.
    pub fn options(&self, name: &str, node: &Node, partition_named: bool, users: &[String]) -> Vec<String> {
        let given = |starts: &[&str]| users.iter().any(|arg| starts.iter().any(|start| arg.starts_with(start)));
        // A job that asks for more than the partition's limit is queued for ever. One that the limit stops can be
        // resumed.
        let mut options = vec![format!("--time={}", self.minutes.min(node.limit_minutes.unwrap_or(365 * 24 * 60)))];
        let gpus = self.gpus.unwrap_or(node.gpus).min(node.gpus);
        options.extend((gpus > 0 && !given(&["--gres=", "--gpus", "-G"])).then(|| format!("--gres=gpu:{gpus}")));
        options.extend((partition_named || !node.in_default).then(|| format!("--partition={}", node.partition)));
        options.extend(["--exclusive", "--mem=0"].map(String::from).into_iter().filter(|_| !given(&SIZING)));
        options.push("--output=/dev/null".into());
        options.extend_from_slice(users);
        options.extend(["--parsable", "--no-requeue", "--nodes=1"].map(String::from));
        options.extend([format!("--nodelist={}", node.name), format!("--job-name={name}")]);
        options
    }
}
