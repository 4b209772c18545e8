//! Slurm's node and job states as types, and the rule for giving up on a node.

use std::time::{Duration, Instant};

use strum::{Display, EnumString};

/// How long a job waits for a node that is not responding. By default Slurm pings such a node every 100 s. It cannot
/// be relied on to mark the node as down: it never does so while a job there is completing, or if `SlurmdTimeout` is 0.
const RESPONSE_LIMIT: Duration = Duration::from_secs(120);

/// Whether a node can start a job. The text is the reason to show to the user.
#[derive(Debug, Clone, PartialEq)]
pub enum Availability {
    /// This includes a node that is powered down, since Slurm starts it when a job needs it.
    Available,
    /// Slurm is waiting to hear from it. A healthy node is in this state for a moment after `scontrol update
    /// state=undrain` or `state=resume`, until it has registered again.
    NotResponding(String),
    /// It stays so until an administrator acts, or it is restarted.
    OutOfService(String),
}

impl Availability {
    /// From sinfo's `%T` and `%E`. See NODE STATE CODES in sinfo(1), where the suffix `*` means "not responding".
    pub fn parse(state: &str, reason: &str) -> Self {
        const OUT_OF_SERVICE: [&str; 5] = ["down", "drain", "fail", "inval", "future"];
        let reason = if reason == "none" { String::new() } else { format!(": {reason}") };
        let why = format!("Slurm has it as {}{reason}", state.replace('*', " and not responding"));
        if OUT_OF_SERVICE.iter().any(|prefix| state.starts_with(prefix)) {
            Self::OutOfService(why)
        } else if state.ends_with('*') {
            Self::NotResponding(why)
        } else {
            Self::Available
        }
    }
}

/// Tracks the node of a job that is waiting for it.
#[derive(Debug, Default)]
pub struct NodeWait {
    not_responding_since: Option<Instant>,
}

impl NodeWait {
    /// Takes the node's state at `now`. Returns the reason to cancel the job, or `None` to keep waiting.
    pub fn give_up<'a>(&mut self, node: &'a Availability, now: Instant) -> Option<&'a str> {
        match node {
            Availability::Available => {
                self.not_responding_since = None;
                None
            }
            Availability::NotResponding(why) => {
                (now - *self.not_responding_since.get_or_insert(now) >= RESPONSE_LIMIT).then_some(why)
            }
            Availability::OutOfService(why) => Some(why),
        }
    }
}

/// squeue's `%T`. See JOB STATE CODES in squeue(1).
#[derive(Debug, Clone, PartialEq, Display, EnumString)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum JobState {
    Pending,
    Running,
    Completing,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    Deadline,
    Preempted,
    NodeFail,
    BootFail,
    OutOfMemory,
    /// Such as `CONFIGURING` or `SUSPENDED`. The job goes on from any of these.
    #[strum(default)]
    Other(String),
}

impl JobState {
    pub fn is_over(&self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Completing | Self::Other(_))
    }

    /// Whether the job stays in this state for as long as its node is unavailable.
    pub fn waits_for_node(&self) -> bool {
        matches!(self, Self::Pending | Self::Completing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows a job its node in each state at the given second. Returns when it gave up, and why.
    fn wait(states: &[(u64, &str)]) -> Option<(u64, String)> {
        let (mut wait, start) = (NodeWait::default(), Instant::now());
        states.iter().find_map(|&(second, state)| {
            let node = Availability::parse(state, "none");
            Some((second, wait.give_up(&node, start + Duration::from_secs(second))?.to_owned()))
        })
    }

    #[test]
    fn a_node_that_was_just_undrained_is_waited_for() {
        assert_eq!(wait(&[(0, "idle*"), (119, "idle*"), (120, "idle")]), None);
        assert_eq!(wait(&[(0, "idle*"), (100, "allocated"), (200, "allocated*"), (300, "allocated*")]), None);
        assert_eq!(wait(&[(0, "idle~"), (900, "idle#"), (1800, "mixed-")]), None);
    }

    #[test]
    fn a_node_that_never_responds_is_given_up_after_the_limit() {
        let states = [(0, "idle"), (10, "idle*"), (129, "completing*"), (130, "idle*")];
        assert_eq!(wait(&states), Some((130, "Slurm has it as idle and not responding".into())));
    }

    #[test]
    fn a_node_that_is_out_of_service_is_given_up_at_once() {
        for state in ["down", "down*", "down~", "drained", "draining*", "failing", "inval", "future"] {
            assert_eq!(wait(&[(0, "idle*"), (1, state)]).map(|(second, _)| second), Some(1), "{state}");
        }
    }

    #[test]
    fn a_job_in_an_unknown_state_is_not_over() {
        for (text, over) in [("NODE_FAIL", true), ("OUT_OF_MEMORY", true), ("COMPLETING", false), ("STAGE_OUT", false)]
        {
            let state: JobState = text.parse().unwrap();
            assert_eq!((state.is_over(), state.to_string()), (over, text.into()));
        }
    }
}
