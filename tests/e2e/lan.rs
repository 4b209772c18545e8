//! Hosts for the tests of many machines. They are real daemons, on a network that holds nothing but its own loopback.

use std::fs::File;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::rig::{entry, until};
use crate::sandbox::{CPU_LOCK_DIR, Ran, Sandbox};

const INSIDE: &str = "ECHOLOCK_TEST_LAN";
/// In the test's own `/run`, so that no cluster of this machine's is ever asked.
pub const SLURM_CONF: &str = "/run/slurm.conf";
pub const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// Slurm resolves no address unless the machine has one other than 127.0.0.1.
const SET_UP: &str = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost \
                      && mount -t tmpfs -o mode=755 run /run && mkdir /run/sshd /run/munge /run/lock && \"$@\"; exit $?";

fn unshare() -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args(["--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]).env("PATH", PATH);
    unshare
}

/// Runs the calling test again in namespaces of its own, where it runs `body`. Nothing that it starts outlives it.
pub fn on_own_network(body: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    let mut again = unshare();
    if !rustix::process::geteuid().is_root() {
        again.args(["--user", "--map-current-user", "--keep-caps"]);
    }
    again.args(["--net", "sh", "-c", SET_UP, "sh"]).arg(std::env::current_exe().unwrap());
    again.args(["--include-ignored", "--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1");
    for (key, _) in std::env::vars().filter(|(key, _)| ["SLURM", "SBATCH", "SSH_"].iter().any(|of| key.starts_with(of)))
    {
        again.env_remove(key);
    }
    Ran::of(again.env("SLURM_CONF", SLURM_CONF)).exits(0).says("1 passed");
}

/// A machine with its own name, processes and CPU locks. Dropping it cuts its power.
pub struct Node(Child);

impl Node {
    pub fn boot(sandbox: &Sandbox, name: &str, daemon: &[&str]) -> Self {
        let log = File::options().create(true).append(true).open(sandbox.path(format!("{name}.log"))).unwrap();
        let mut node = unshare();
        let start = format!("hostname \"$0\" && mount -t tmpfs locks \"${CPU_LOCK_DIR}\" && \"$@\"; exit $?");
        node.args(["sh", "-c", &start, name]).args(daemon).current_dir(sandbox.path(""));
        node.env(CPU_LOCK_DIR, sandbox.cpu_locks());
        Self(node.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn user() -> String {
    Ran::of(Command::new("id").arg("-un")).exits(0).stdout.trim().to_owned()
}

/// Entries `a`, `b` and `c`, which note themselves in `ran-HOST`. `b` waits while there is a file `hold-HOST`.
pub fn three_entries() -> String {
    let noted = |id, more| entry(id, &format!("h=$(hostname); echo {id} >> ran-$h; {more}"), "");
    [noted("a", ":"), noted("b", "while [ -e hold-$h ]; do touch held-$h; sleep 0.1; done"), noted("c", ":")].concat()
}

impl Sandbox {
    /// Runs a tool, such as one of Slurm's, in this folder. No argument holds a space.
    pub fn tool(&self, line: &str) -> Ran {
        let mut words = line.split(' ');
        Ran::of(Command::new(words.next().unwrap()).args(words).current_dir(self.path("")))
    }

    pub fn hosts(&self) -> Vec<Value> {
        self.json("runs/latest/hosts.json")["hosts"].as_array().unwrap().clone()
    }

    pub fn host_statuses(&self) -> String {
        self.hosts().iter().map(|host| host["status"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn wait_for_statuses(&self, statuses: &str) {
        let written = || self.path("runs/latest/hosts.json").exists();
        until(&format!("the hosts are {statuses}"), || written() && self.host_statuses() == statuses);
    }

    pub fn ran_on(&self, host: &str) -> String {
        self.read(&format!("ran-{host}")).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The entries that have a number in the summary that came back from `host`.
    pub fn measured_on(&self, host: &str) -> String {
        let summary = self.json(&format!("runs/latest/{host}/summary.json"));
        assert_eq!(summary["env"]["host"]["hostname"], host);
        let results = summary["results"].as_array().unwrap().iter().filter(|result| result["median"].is_number());
        results.map(|result| result["entry"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    pub fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    pub fn program(&self, name: &str, script: &str) {
        self.write(name, format!("#!/bin/sh\n{script}\n"));
        let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(self.path(name), executable).unwrap();
    }
}
