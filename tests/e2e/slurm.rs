//! `plan --slurm`, against a real Slurm of two nodes.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::lan::{Node, SLURM_CONF, on_own_network, three_entries, user};
use crate::rig::until;
use crate::sandbox::{Ran, Sandbox};

/// Jobs of the partition `urgent` pre-empt those of `main`. `n1` has two GPUs, as far as Slurm can tell.
const CONFIG: &str = "ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
SlurmdTimeout=20
MessageTimeout=30
GresTypes=gpu
NodeName=n1 NodeHostname=n1 NodeAddr=127.0.0.1 Port=7001 CPUs=1 Gres=gpu:2
NodeName=n2 NodeHostname=n2 NodeAddr=127.0.0.1 Port=7002 CPUs=1
PartitionName=main Nodes=n[1-2] Default=YES MaxTime=90 PriorityTier=1
PartitionName=urgent Nodes=n[1-2] PriorityTier=2
PartitionName=hidden Nodes=n2 Hidden=YES PriorityTier=1
";

struct Cluster {
    head: Sandbox,
    nodes: Vec<Node>,
}

impl Cluster {
    fn start() -> Self {
        let (head, user) = (Sandbox::with_plan("", &three_entries()), user());
        for (file, text) in [
            ("slurm.conf", format!("{CONFIG}SlurmUser={user}\nSlurmdUser={user}\n")),
            ("cgroup.conf", "CgroupPlugin=cgroup/v1\n".into()),
            ("gres.conf", "NodeName=n1 Name=gpu File=/dev/null\nNodeName=n1 Name=gpu File=/dev/zero\n".into()),
        ] {
            fs::write(Path::new(SLURM_CONF).with_file_name(file), text).unwrap();
        }
        head.tool("mungekey --create --keyfile=/run/munge/key").exits(0);
        let munged = ["munged", "--foreground", "--force", "--key-file=/run/munge/key", "--seed-file=/run/munge/seed"];
        let munged = Node::boot(&head, "munge", &munged);
        until("munged is up", || head.tool("munge --no-input").code == Some(0));
        let nodes = vec![munged, Node::boot(&head, "localhost", &["slurmctld", "-D"])];
        let mut cluster = Self { head, nodes };
        ["n1", "n2"].iter().for_each(|name| cluster.boot(name));
        cluster
    }

    fn boot(&mut self, name: &str) {
        self.nodes.push(Node::boot(&self.head, name, &["slurmd", "-D", "-c", "-b", "-N", name]));
        let state = || self.head.tool(&format!("sinfo -h -p main -n {name} -o %T")).stdout;
        until(&format!("{name} is idle"), || state().trim() == "idle");
    }

    /// Submits a job that is not echolock's, and gives its id.
    fn submit(&self, options: &str) -> String {
        self.head.program("other.sh", "exec sleep 600");
        self.head.tool(&format!("sbatch --parsable -o /dev/null {options} other.sh")).exits(0).stdout.trim().into()
    }

    fn job(&self, id: impl std::fmt::Display, format: &str) -> String {
        self.head.tool(&format!("squeue -h -t all -j {id} -o {format}")).exits(0).stdout.trim().into()
    }
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn each_node_gets_a_job_with_the_gpus_and_the_time_of_the_plan() {
    on_own_network(|| {
        let cluster = Cluster::start();
        let head = &cluster.head;
        for (flags, says) in [
            ("--nodelist n[1-3]", "has no node n3"),
            ("--partition none", "the partition none"),
            ("--sbatch-arg lab", "as one word"),
            ("--sbatch-arg --wait", "--wait cannot be used"),
        ] {
            head.run(&format!("plan plan.kdl --slurm {flags}")).exits(2).says(says);
        }
        assert!(!head.path("runs").exists());

        let out = "it's 100%j $(of) \"them\"";
        let line = ["plan", "plan.kdl", "--slurm", "--backend", "auto", "--out", out, "--sbatch-arg", "--comment=a b"];
        let no_gpu = [("VK_DRIVER_FILES", "/none"), ("VK_ICD_FILENAMES", "/none"), ("SQUEUE_PARTITION", "urgent")];
        Ran::of(head.command(&line).envs(no_gpu)).exits(0).says("n2: [3/3]");
        fs::rename(head.path(out), head.path("runs")).unwrap();
        assert_eq!([head.measured_on("n1"), head.measured_on("n2")], ["a b c"; 2]);
        assert!(!head.path("runs/latest/.work").exists());
        let asked: Vec<_> = head.hosts().iter().map(|host| cluster.job(&host["job"], "%n,%l,%k,%b")).collect();
        assert!(asked[0].starts_with("n1,1:30:00,a b,") && asked[0].ends_with("gpu:1"), "{asked:?}");
        assert_eq!(asked[1], "n2,1:30:00,a b,N/A");

        head.write("short.kdl", "probe \"command\" { run \"true\"; timeout \"1m\"; repeats 2; backend \"cpu\"; }");
        head.run("plan short.kdl --slurm --nodelist n1 --partition urgent").exits(0);
        assert_eq!(cluster.job(&head.hosts()[0]["job"], "%P,%l,%b"), "urgent,4:00,N/A");
        let elsewhere = [("SBATCH_PARTITION", "none"), ("SBATCH_ARRAY_INX", "1-3"), ("SBATCH_CLUSTERS", "none")];
        Ran::of(head.command(&["plan", "short.kdl", "--slurm", "--nodelist", "n2"]).envs(elsewhere)).exits(0);
        assert_eq!(cluster.job(&head.hosts()[0]["job"], "%P,%K"), "main,N/A");
        head.run("plan short.kdl --slurm --partition hidden").exits(0).says("n2: ");
        head.run("plan short.kdl --slurm --sbatch-arg --constraint=none").exits(4).says("Invalid feature");
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_node_that_dies_mid_run_costs_no_other_and_resume_finishes_it() {
    on_own_network(|| {
        let mut cluster = Cluster::start();
        let (head, n2) = (&cluster.head, cluster.nodes.pop());
        head.write("hold-n2", "");
        let run = head.start("plan plan.kdl --slurm");
        head.wait_for("held-n2");
        drop(n2);
        run.finish().exits(1).says("echolock resume");
        assert_eq!(
            [head.host_statuses(), head.measured_on("n1"), head.measured_on("n2")],
            ["ok cut_off", "a b c", "a"]
        );
        head.run("resume runs/latest").exits(1).says("Slurm has it as down");
        assert_eq!(head.host_statuses(), "ok down");

        head.remove("hold-n2");
        cluster.boot("n2");
        let head = &cluster.head;
        head.run("resume runs/latest").exits(0);
        assert_eq!([head.ran_on("n1"), head.ran_on("n2"), head.measured_on("n2")], ["a b c", "a b b c", "a b c"]);
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn ctrl_c_cancels_our_jobs_and_only_ours() {
    on_own_network(|| {
        let cluster = Cluster::start();
        let (head, other) = (&cluster.head, cluster.submit("-w n2 -J echolock"));
        head.write("hold-n1", "");
        let run = head.start("plan plan.kdl --slurm");
        head.wait_for("held-n1");
        head.wait_for_statuses("running waiting");
        run.signal(Signal::INT);
        run.finish().exits(130).says("is queued");
        assert_eq!([head.host_statuses(), head.measured_on("n1")], ["interrupted interrupted", "a"]);
        assert_eq!(head.tool("squeue -h -o %A,%T").stdout.trim(), format!("{other},RUNNING"));
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn jobs_outlive_a_crash_here_and_one_that_is_pre_empted_or_drained_is_named_as_that() {
    on_own_network(|| {
        let cluster = Cluster::start();
        let (head, other) = (&cluster.head, cluster.submit("-w n2"));
        head.write("hold-n1", "");
        let run = head.start("plan plan.kdl --slurm");
        head.wait_for("held-n1");
        head.wait_for_statuses("running waiting");
        let jobs = || head.hosts().iter().map(|host| host["job"].clone()).collect::<Vec<_>>();
        let submitted = jobs();
        drop(run);

        let run = head.start("resume runs/latest");
        head.wait_for_stderr("is queued");
        head.tool("scontrol update nodename=n2 state=drain reason=fan").exits(0);
        let urgent = cluster.submit("-w n1 -p urgent");
        run.finish().exits(1).says("draining: fan");
        assert_eq!(
            (head.host_statuses(), head.measured_on("n1"), jobs()),
            ("preempted down".into(), "a".into(), submitted)
        );

        head.remove("hold-n1");
        head.tool(&format!("scancel {other} {urgent}")).exits(0);
        head.tool("scontrol update nodename=n2 state=undrain").exits(0);
        head.run("resume runs/latest").exits(0);
        assert_eq!([head.ran_on("n1"), head.ran_on("n2")], ["a b b c", "a b c"]);
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_regression_fails_its_node_and_is_told_once() {
    on_own_network(|| {
        let cluster = Cluster::start();
        let head = &cluster.head;
        let serve = r#"run "sh" "-c" "cat rate-$(hostname)"; metric "rate" pattern="([0-9]+)" unit="tok/s";"#;
        let top = "gate\nnotify { run \"./tell.sh\"; }\ndefaults backend=\"cpu\" repeats=2";
        head.write("plan.kdl", format!("{top}\nprobe \"command\" {{ {serve} }}"));
        head.program("tell.sh", crate::notify::TELL);
        head.write("rate-n1", "100");
        for (rate, code) in [("500", 0), ("400", 1)] {
            head.write("rate-n2", rate);
            head.run("plan plan.kdl --slurm").exits(code);
        }
        assert_eq!((head.host_statuses(), head.told()), ("ok failed".into(), "passed>failed:1".into()));
    });
}
