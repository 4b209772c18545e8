//! `plan --ssh`, against OpenSSH's own sshd.

use std::fs;
use std::net::TcpStream;

use rustix::process::Signal;

use crate::lan::{Node, PATH, on_own_network, three_entries, user};
use crate::rig::until;
use crate::sandbox::{Ran, Sandbox};

const HOSTS: [&str; 5] = ["one", "two", "three", "four", "five"];
const PLAN: &str = "plan plan.kdl --ssh-config config --ssh";

fn port(name: &str) -> u16 {
    2201 + HOSTS.iter().position(|host| *host == name).unwrap() as u16
}

/// A desk with keys and a config for all of [`HOSTS`], none of which is up yet.
fn desk(body: &str) -> Sandbox {
    let desk = Sandbox::with_plan("", body);
    for key in ["key", "host-key"] {
        desk.tool(&format!("ssh-keygen -q -t ed25519 -N  -f {key}")).exits(0);
    }
    desk.write("known", format!("desk {}", desk.read("host-key.pub")));
    let ports = HOSTS.map(|name| format!("Host {name}\nPort {}\n", port(name))).concat();
    let all = "Host *\nHostName 127.0.0.1\nHostKeyAlias desk\nIdentityFile key\nIdentitiesOnly yes\nIdentityAgent none\n\
               UserKnownHostsFile known\nGlobalKnownHostsFile none\nRequestTTY force\nRemoteCommand tmux\n";
    desk.write("config", ports + all);
    desk
}

/// Its home is the folder of its name, and its `bin` there is in its PATH. It cannot see into the desk's `me`.
fn boot(desk: &Sandbox, name: &str) -> Node {
    desk.write(&format!("{name}/.bashrc"), "echo Welcome; printf 'no newline'");
    let (here, port) = (desk.path("").display().to_string(), port(name));
    let config = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey \"{here}/host-key\"\nAuthorizedKeysFile \"{here}/key.pub\"\nPidFile none\n\
         StrictModes no\nPermitUserRC no\nPasswordAuthentication no\n\
         SetEnv \"HOME={here}/{name}\" \"PATH={here}/{name}/bin:{PATH}\"\n"
    );
    let config = desk.write(&format!("{name}.conf"), config);
    let start = "[ ! -d me ] || mount -t tmpfs hidden me; exec /usr/sbin/sshd -D -e -f \"$0\"";
    let node = Node::boot(desk, name, &["sh", "-c", start, config.to_str().unwrap()]);
    until(&format!("{name} is up"), || TcpStream::connect(("127.0.0.1", port)).is_ok());
    node
}

fn boot_with_echolock(desk: &Sandbox, name: &str) -> Node {
    fs::create_dir_all(desk.path(name).join(".cargo/bin")).unwrap();
    let _ = std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_echolock"), desk.path(name).join(".cargo/bin/echolock"));
    boot(desk, name)
}

fn count(desk: &Sandbox, folder: &str) -> usize {
    fs::read_dir(desk.path(folder)).map_or(0, Iterator::count)
}

#[test]
fn a_plan_its_templates_and_if_need_be_the_binary_travel_and_each_run_comes_back() {
    on_own_network(|| {
        let body = r#"var "word" ""
            probe "command" id="say" { run "sh" "-c" "printf %s \"$1\" > said-$(hostname)" "sh" "${word}"; }
            report "own.md" template="own.md.j2"
            "#;
        let desk =
            desk(&format!("{body}\nprobe \"memory\" {{ params size=\"1MiB\" seconds=\"5ms\" metrics=\"read\"; }}"));
        desk.write("own.md.j2", "{% include 'part.md.j2' %}");
        desk.write("part.md.j2", "from {{ env.host.hostname }}");
        desk.program("two/bin/echolock", "echo echolock 0.0.1");
        let _nodes = [boot_with_echolock(&desk, "one"), boot(&desk, "two")];

        let word = "it's $(touch x) `touch x`; \"é\" \\n *";
        let (hosts, set) = (format!("{}@one, two", user()), format!("word={word}"));
        let line = ["plan", "plan.kdl", "--ssh-config", "config", "--ssh", &hosts, "--set", &set];
        let ran = Ran::of(&mut desk.command(&line)).exits(0).says("two: it has no echolock").says("two: [2/2] memory");
        let dir = desk.path(ran.stdout.lines().last().unwrap());
        assert_eq!(dir.canonicalize().unwrap(), desk.path("runs/latest").canonicalize().unwrap());
        assert_eq!(desk.host_statuses(), "ok ok");
        for host in ["one", "two"] {
            assert_eq!(
                (desk.measured_on(host), desk.read(&format!("said-{host}"))),
                ("say memory".into(), word.into())
            );
            assert_eq!(desk.read(&format!("runs/latest/{host}/own.md")), format!("from {host}\n"));
            assert_eq!(count(&desk, &format!("{host}/.local/state/echolock")), 0);
        }
        assert_eq!(["one", "two"].map(|host| count(&desk, &format!("{host}/.cache/echolock"))), [0, 1]);

        assert!(!Ran::of(&mut desk.command(&line)).exits(0).stderr.contains("copied"));
        desk.run("resume runs/latest").exits(0).says("no host is left");
        desk.run("fleet runs/latest").exits(0).says("2 hosts");
    });
}

#[test]
fn a_host_that_is_down_busy_or_unusable_is_named_as_that_and_resume_finishes_it() {
    on_own_network(|| {
        let desk = desk(&(three_entries() + "probe \"command\" id=\"d\" { run \"bench\"; }"));
        desk.program("five/bin/uname", "echo Linux riscv64");
        let machine = |host: &str, resident| {
            desk.set_gpu(0, resident, 40);
            desk.set("proc/sys/kernel/hostname", host);
            let _ = fs::remove_dir_all(desk.path(host).join("machine"));
            fs::rename(desk.path("machine"), desk.path(host).join("machine")).unwrap();
        };
        let _nodes = ["one", "three", "four"].map(|host| boot_with_echolock(&desk, host));
        let _other = boot(&desk, "five");
        ["one", "two", "three", "five"].iter().for_each(|host| desk.program(&format!("{host}/bin/bench"), ""));
        HOSTS.iter().for_each(|host| machine(host, *host == "three"));

        let ran = desk.run(&format!("{PLAN} {} --sysroot machine", HOSTS.join(","))).exits(1);
        ran.says("Connection refused").says("vllm (pid 4242)").says("lacks: bench").says("is Linux riscv64");
        assert_eq!(
            (desk.host_statuses(), desk.measured_on("one")),
            ("ok down busy unusable unusable".into(), "a b c d".into())
        );
        assert!(!desk.path("ran-four").exists(), "a missing program is found before anything runs");

        let _late = boot_with_echolock(&desk, "two");
        machine("three", false);
        desk.program("four/bin/bench", "exit 1");
        desk.remove("five/bin/uname");
        desk.remove("plan.kdl");
        desk.run("resume runs/latest").exits(1);
        assert_eq!(desk.host_statuses(), "ok ok ok failed ok");
        assert_eq!(HOSTS.map(|host| desk.ran_on(host)), ["a b c"; 5]);
    });
}

#[test]
fn a_host_that_dies_mid_run_costs_no_other_and_repeats_no_finished_step() {
    on_own_network(|| {
        let desk = desk(&three_entries());
        let [_one, two] = ["one", "two"].map(|host| boot_with_echolock(&desk, host));
        ["hold-one", "hold-two"].iter().for_each(|file| _ = desk.write(file, ""));
        let run = desk.start(&format!("{PLAN} one,two"));
        ["held-one", "held-two"].iter().for_each(|file| desk.wait_for(file));
        desk.run("resume runs/latest").exits(3).says("still being written");
        drop(two);
        desk.wait_for_statuses("running cut_off");
        ["hold-one", "hold-two"].iter().for_each(|file| desk.remove(file));
        run.finish().exits(1).says("the connection was lost").says("echolock resume");
        assert_eq!(desk.measured_on("one"), "a b c");

        let _two = boot(&desk, "two");
        desk.run("resume runs/latest").exits(0);
        assert_eq!([desk.ran_on("one"), desk.ran_on("two"), desk.measured_on("two")], ["a b c", "a b b c", "a b c"]);
    });
}

#[test]
fn ctrl_c_brings_back_what_was_measured_and_kill_9_leaves_nothing_running() {
    on_own_network(|| {
        let desk = desk(&three_entries());
        // A connection that is kept for reuse outlives each command, and holds its pipes.
        desk.write("config", desk.read("config") + "ControlMaster auto\nControlPath /run/kept\nControlPersist 10m\n");
        let _one = boot_with_echolock(&desk, "one");
        desk.write("hold-one", "");
        let run = desk.start(&format!("{PLAN} one"));
        desk.wait_for("held-one");
        run.signal(Signal::INT);
        run.finish().exits(130);
        assert_eq!((desk.host_statuses(), desk.measured_on("one")), ("interrupted".into(), "a".into()));

        desk.remove("held-one");
        let run = desk.start("resume runs/latest");
        desk.wait_for("held-one");
        drop(run);
        let ours = |process: fs::DirEntry| fs::read(process.path().join("cmdline")).unwrap_or_default();
        let running = || {
            fs::read_dir("/proc").unwrap().flatten().map(ours).map(|line| String::from_utf8_lossy(&line).into_owned())
        };
        until("the run has gone", || !running().any(|line| line.contains("hold-$h") || line.contains("\0__")));

        desk.remove("hold-one");
        fs::rename(desk.path("one/.local"), desk.path("moved")).unwrap();
        desk.run("resume runs/latest").exits(1).says("its unfinished run is no longer in");
        fs::rename(desk.path("moved"), desk.path("one/.local")).unwrap();
        desk.run("resume runs/latest").exits(0);
        assert_eq!([desk.ran_on("one"), desk.measured_on("one")], ["a b b b c", "a b c"]);
    });
}

#[test]
fn a_path_under_the_home_here_is_found_under_the_home_there() {
    on_own_network(|| {
        let desk = desk("");
        desk.write(
            "me/job/plan.kdl",
            "defaults { backend \"cpu\"; repeats 1; }\nprobe \"command\" { run \"./bench\"; }",
        );
        desk.program("one/job/bench", "touch here");
        let _one = boot_with_echolock(&desk, "one");
        let line = ["plan", "me/job/plan.kdl", "--ssh-config", "config", "--ssh", "one"];
        Ran::of(desk.command(&line).env("HOME", desk.path("me"))).exits(0);
        assert!(desk.path("one/job/here").exists());
    });
}

#[test]
fn a_bad_name_or_an_unknown_key_is_refused() {
    on_own_network(|| {
        let desk = desk(&three_entries());
        for (hosts, says) in [
            ("-oPort=1", "not a host name"),
            ("one;two", "not a host name"),
            ("../one", "not a host name"),
            ("one two", "with commas between"),
            ("one,me@one", "named twice"),
            (",", "no host is named"),
        ] {
            let line = ["plan", "plan.kdl", "--ssh-config", "config", &format!("--ssh={hosts}")];
            Ran::of(&mut desk.command(&line)).exits(2).says(says);
        }
        desk.run("plan plan.kdl --ssh-config nowhere --ssh one").exits(2).says("nowhere");
        Ran::of(desk.command(&["plan", "plan.kdl", "--ssh", "one"]).env("PATH", "/none")).exits(4).says("OpenSSH");
        assert!(!desk.path("runs").exists());

        let _one = boot_with_echolock(&desk, "one");
        desk.write("known", "");
        desk.run(&format!("{PLAN} one")).exits(4).says("Host key verification failed").says("`ssh one`");
        assert_eq!(desk.read("known"), "");
    });
}
