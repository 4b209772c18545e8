//! `plan --ssh`, against OpenSSH's own sshd.

use std::fs;
use std::net::TcpStream;

use rustix::process::Signal;

use crate::lan::{Node, PATH, on_own_network, three_entries, user};
use crate::notify::TELL;
use crate::rig::until;
use crate::sandbox::{CPU_LOCK_DIR, Ran, Sandbox};

const HOSTS: [&str; 5] = ["one", "two", "three", "four", "five"];
const PLAN: &str = "plan plan.kdl --ssh-config config --ssh";

fn port(name: &str) -> u16 {
    2201 + HOSTS.iter().position(|host| *host == name).unwrap() as u16
}

/// An ssh client with keys and a config for all of [`HOSTS`], none of which is up yet.
pub fn client_with_plan(body: &str) -> Sandbox {
    let client = Sandbox::with_plan("", body);
    for key in ["key", "host-key"] {
        client.tool(&format!("ssh-keygen -q -t ed25519 -N  -f {key}")).exits(0);
    }
    client.write("known", format!("client {}", client.read("host-key.pub")));
    let ports = HOSTS.map(|name| format!("Host {name}\nPort {}\n", port(name))).concat();
    let all = "Host *\nHostName 127.0.0.1\nHostKeyAlias client\nIdentityFile key\nIdentitiesOnly yes\nIdentityAgent none\n\
               UserKnownHostsFile known\nGlobalKnownHostsFile none\nRequestTTY force\nRemoteCommand tmux\n";
    client.write("config", ports + all);
    client
}

/// Its home is the folder of its name, and its `bin` there is in its PATH. It cannot see into the client's `me`.
pub fn boot(client: &Sandbox, name: &str) -> Node {
    client.write(&format!("{name}/.bashrc"), "echo Welcome; printf 'no newline'");
    let (here, port) = (client.path("").display().to_string(), port(name));
    let config = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey \"{here}/host-key\"\nAuthorizedKeysFile \"{here}/key.pub\"\nPidFile none\n\
         StrictModes no\nPermitUserRC no\nPasswordAuthentication no\n\
         SetEnv \"HOME={here}/{name}\" \"PATH={here}/{name}/bin:{PATH}\" \"{CPU_LOCK_DIR}={}\" \
         \"VK_DRIVER_FILES={}\"\n",
        client.cpu_locks().display(),
        std::env::var("VK_DRIVER_FILES").unwrap_or_default(),
    );
    let config = client.write(&format!("{name}.conf"), config);
    let start = "[ ! -d me ] || mount -t tmpfs hidden me; exec /usr/sbin/sshd -D -e -f \"$0\"";
    let node = Node::boot(client, name, &["sh", "-c", start, config.to_str().unwrap()]);
    until(&format!("{name} is up"), || TcpStream::connect(("127.0.0.1", port)).is_ok());
    node
}

pub fn boot_with_echolock(client: &Sandbox, name: &str) -> Node {
    fs::create_dir_all(client.path(name).join(".cargo/bin")).unwrap();
    let _ = std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_echolock"), client.path(name).join(".cargo/bin/echolock"));
    boot(client, name)
}

fn count(client: &Sandbox, folder: &str) -> usize {
    fs::read_dir(client.path(folder)).map_or(0, Iterator::count)
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_plan_its_templates_and_if_need_be_the_binary_travel_and_each_run_comes_back() {
    on_own_network(|| {
        let body = r#"var "word" ""
            probe "command" id="say" { run "sh" "-c" "printf %s \"$1\" > said-$(hostname)" "sh" "${word}"; }
            report "own.md" template="own.md.j2"
            "#;
        let client = client_with_plan(&format!(
            "{body}\nprobe \"memory\" {{ params size=\"1MiB\" seconds=\"5ms\" metrics=\"read\"; }}"
        ));
        client.write("own.md.j2", "{% include 'part.md.j2' %}");
        client.write("part.md.j2", "from {{ env.host.hostname }}");
        client.program("two/bin/echolock", "echo echolock 0.0.1");
        let _nodes = [boot_with_echolock(&client, "one"), boot(&client, "two")];

        let word = "it's $(touch x) `touch x`; \"é\" \\n *";
        let (hosts, set) = (format!("{}@one, two", user()), format!("word={word}"));
        let line = ["plan", "plan.kdl", "--ssh-config", "config", "--ssh", &hosts, "--set", &set];
        let ran =
            Ran::of(&mut client.command(&line)).exits(0).says("two: it has no echolock").says("two: [2/2] memory");
        let dir = client.path(ran.stdout.lines().last().unwrap());
        assert_eq!(dir.canonicalize().unwrap(), client.path("runs/latest").canonicalize().unwrap());
        assert_eq!(client.host_statuses(), "ok ok");
        for host in ["one", "two"] {
            assert_eq!(
                (client.measured_on(host), client.read(&format!("said-{host}"))),
                ("say memory".into(), word.into())
            );
            assert_eq!(client.read(&format!("runs/latest/{host}/own.md")), format!("from {host}\n"));
            assert_eq!(count(&client, &format!("{host}/.local/state/echolock")), 0);
        }
        assert_eq!(["one", "two"].map(|host| count(&client, &format!("{host}/.cache/echolock"))), [0, 1]);

        assert!(!Ran::of(&mut client.command(&line)).exits(0).stderr.contains("copied"));
        client.run("resume runs/latest").exits(0).says("no host is left");
        client.run("fleet runs/latest").exits(0).says("2 hosts");
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_host_that_is_down_busy_or_unusable_is_named_as_that_and_resume_finishes_it() {
    on_own_network(|| {
        let client = client_with_plan(&(three_entries() + "probe \"command\" id=\"d\" { run \"bench\"; }"));
        client.program("five/bin/uname", "echo Linux riscv64");
        let machine = |host: &str, resident| {
            client.set_gpu(0, resident, 40);
            client.set("proc/sys/kernel/hostname", host);
            let _ = fs::remove_dir_all(client.path(host).join("machine"));
            fs::rename(client.path("machine"), client.path(host).join("machine")).unwrap();
        };
        let _nodes = ["one", "three", "four"].map(|host| boot_with_echolock(&client, host));
        let _other = boot(&client, "five");
        ["one", "two", "three", "five"].iter().for_each(|host| client.program(&format!("{host}/bin/bench"), ""));
        HOSTS.iter().for_each(|host| machine(host, *host == "three"));

        let ran = client.run(&format!("{PLAN} {} --sysroot machine", HOSTS.join(","))).exits(1);
        ran.says("Connection refused").says("vllm (pid 4242)").says("lacks: bench").says("is Linux riscv64");
        assert_eq!(
            (client.host_statuses(), client.measured_on("one")),
            ("ok down busy unusable unusable".into(), "a b c d".into())
        );
        assert!(!client.path("ran-four").exists(), "a missing program is found before anything runs");

        let _late = boot_with_echolock(&client, "two");
        machine("three", false);
        client.program("four/bin/bench", "exit 1");
        client.remove("five/bin/uname");
        client.remove("plan.kdl");
        client.run("resume runs/latest").exits(1);
        assert_eq!(client.host_statuses(), "ok ok ok failed ok");
        assert_eq!(HOSTS.map(|host| client.ran_on(host)), ["a b c"; 5]);
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_host_that_dies_mid_run_costs_no_other_and_repeats_no_finished_step() {
    on_own_network(|| {
        let client = client_with_plan(&three_entries());
        let [_one, two] = ["one", "two"].map(|host| boot_with_echolock(&client, host));
        ["hold-one", "hold-two"].iter().for_each(|file| _ = client.write(file, ""));
        let run = client.start(&format!("{PLAN} one,two"));
        ["held-one", "held-two"].iter().for_each(|file| client.wait_for(file));
        client.run("resume runs/latest").exits(3).says("still being written");
        drop(two);
        client.wait_for_statuses("running cut_off");
        ["hold-one", "hold-two"].iter().for_each(|file| client.remove(file));
        run.finish().exits(1).says("the connection was lost").says("echolock resume");
        assert_eq!(client.measured_on("one"), "a b c");

        let _two = boot(&client, "two");
        client.run("resume runs/latest").exits(0);
        assert_eq!(
            [client.ran_on("one"), client.ran_on("two"), client.measured_on("two")],
            ["a b c", "a b b c", "a b c"]
        );
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn ctrl_c_brings_back_what_was_measured_and_kill_9_leaves_nothing_running() {
    on_own_network(|| {
        let client = client_with_plan(&three_entries());
        // A connection that is kept for reuse outlives each command, and holds its pipes.
        client
            .write("config", client.read("config") + "ControlMaster auto\nControlPath /run/kept\nControlPersist 10m\n");
        let _one = boot_with_echolock(&client, "one");
        client.write("hold-one", "");
        let run = client.start(&format!("{PLAN} one"));
        client.wait_for("held-one");
        run.signal(Signal::INT);
        run.finish().exits(130);
        assert_eq!((client.host_statuses(), client.measured_on("one")), ("interrupted".into(), "a".into()));

        client.remove("held-one");
        let run = client.start("resume runs/latest");
        client.wait_for("held-one");
        drop(run);
        let ours = |process: fs::DirEntry| fs::read(process.path().join("cmdline")).unwrap_or_default();
        let running = || {
            fs::read_dir("/proc").unwrap().flatten().map(ours).map(|line| String::from_utf8_lossy(&line).into_owned())
        };
        until("the run has gone", || !running().any(|line| line.contains("hold-$h") || line.contains("\0__")));

        client.remove("hold-one");
        fs::rename(client.path("one/.local"), client.path("moved")).unwrap();
        client.run("resume runs/latest").exits(1).says("its unfinished run is no longer in");
        fs::rename(client.path("moved"), client.path("one/.local")).unwrap();
        client.run("resume runs/latest").exits(0);
        assert_eq!([client.ran_on("one"), client.measured_on("one")], ["a b b b c", "a b c"]);
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_path_under_the_home_here_is_found_under_the_home_there() {
    on_own_network(|| {
        let client = client_with_plan("");
        client.write(
            "me/job/plan.kdl",
            "defaults { backend \"cpu\"; repeats 1; }\nprobe \"command\" { run \"./bench\"; }",
        );
        client.program("one/job/bench", "touch here");
        let _one = boot_with_echolock(&client, "one");
        let line = ["plan", "me/job/plan.kdl", "--ssh-config", "config", "--ssh", "one"];
        Ran::of(client.command(&line).env("HOME", client.path("me"))).exits(0);
        assert!(client.path("one/job/here").exists());
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_bad_name_or_an_unknown_key_is_refused() {
    on_own_network(|| {
        let client = client_with_plan(&three_entries());
        for (hosts, says) in [
            ("-oPort=1", "not a host name"),
            ("one;two", "not a host name"),
            ("../one", "not a host name"),
            ("one two", "with commas between"),
            ("one,me@one", "named twice"),
            (",", "no host is named"),
        ] {
            let line = ["plan", "plan.kdl", "--ssh-config", "config", &format!("--ssh={hosts}")];
            Ran::of(&mut client.command(&line)).exits(2).says(says);
        }
        client.run("plan plan.kdl --ssh-config nowhere --ssh one").exits(2).says("nowhere");
        Ran::of(client.command(&["plan", "plan.kdl", "--ssh", "one"]).env("PATH", "/none")).exits(4).says("OpenSSH");
        assert!(!client.path("runs").exists());

        let _one = boot_with_echolock(&client, "one");
        client.write("known", "");
        client.run(&format!("{PLAN} one")).exits(4).says("Host key verification failed").says("`ssh one`");
        assert_eq!(client.read("known"), "");
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_jump_host_with_an_unknown_key_asks_nobody() {
    on_own_network(|| {
        let client = client_with_plan(&three_entries());
        client.write(
            "config",
            "Host one\nProxyJump two\nHost two\nHostKeyAlias new\n".to_owned() + &client.read("config"),
        );
        let _nodes = ["one", "two"].map(|host| boot_with_echolock(&client, host));
        // A prompt needs a terminal, which `script` gives.
        let ran = Ran::of(&mut client.shell(&format!("script -qec \"'$0' {PLAN} one\" /dev/null")));
        let ran = ran.exits(4).says("Host key verification failed").says("any jump host's");
        assert!(!ran.stdout.contains("yes/no"), "{}", ran.stdout);
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_dead_host_is_noticed_as_soon_under_batch_mode() {
    on_own_network(|| {
        let client = client_with_plan(&three_entries());
        client.program("bin/ssh", "echo \"$@\" >> calls; exec /usr/bin/ssh \"$@\"");
        let asked = |setting: &str| {
            client.write("own", client.read("config") + setting);
            client.write("calls", "");
            let mut plan = client.command(&["plan", "plan.kdl", "--ssh-config", "own", "--ssh", "one"]);
            Ran::of(plan.env("PATH", format!("{}:{PATH}", client.path("bin").display()))).exits(4);
            client.read("calls").contains("ServerAliveInterval=20")
        };
        assert!(asked("BatchMode yes\n") && !asked("BatchMode yes\nServerAliveInterval 45\n"));
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn each_host_is_gated_by_its_own_runs_and_only_the_controller_notifies_and_prunes() {
    on_own_network(|| {
        let body = r#"gate
            notify { run "./tell.sh"; }
            probe "command" id="serve" {
                run "sh" "-c" "cat rate-$(hostname)"
                repeats 2
                metric "rate" pattern="([0-9]+)" unit="tok/s"
            }"#;
        let client = client_with_plan(body);
        client.program("tell.sh", TELL);
        let night = |one: &str, two: &str, code| {
            client.write("rate-one", one);
            client.write("rate-two", two);
            client.run(&format!("{PLAN} one,two")).exits(code).stdout.lines().last().unwrap().to_owned()
        };
        let _one = boot_with_echolock(&client, "one");
        let two = boot_with_echolock(&client, "two");
        let first = night("100", "500", 0);
        let second = night("100", "400", 1);
        assert_eq!((client.host_statuses(), client.told()), ("ok failed".into(), "passed>failed:1".into()));
        assert!(client.read("text").contains("two: failed: Gate: regression in serve rate (-20.0%)"));
        assert_eq!(client.json("runs/latest/two/manifest.json")["status"], "failed");

        drop(two);
        let third = night("100", "400", 1);
        client.run("prune runs --records 1us").exits(0);
        let states =
            |dir: &str| String::from_iter(["one", "two"].map(|host| client.state_of(&format!("{dir}/{host}"))));
        assert_eq!([&first, &second, &third].map(|dir| states(dir)), ["WW", "Wt", "W-"]);
        let _two = boot_with_echolock(&client, "two");
        client.run("resume runs/latest").exits(1).says("two: failed: Gate: regression");
        assert_eq!(client.told(), "");
        night("50", "400", 1);
        assert!(client.told() == "failed>failed:1" && client.read("env").contains("FAILED_HOSTS=one,two\n"));

        client.run("accept runs/latest").exits(0);
        client.write("plan.kdl", client.read("plan.kdl") + "\nkeep runs=\"1us\"");
        night("50", "400", 0);
        assert_eq!(client.told(), "failed>passed:0");
        assert_eq!([first, second, third].map(|dir| client.path(dir).exists()), [false; 3]);
        client.run("history runs").exits(0);
    });
}
