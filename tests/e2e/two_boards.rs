//! A service on another machine, services in a fleet, and the plan for two Sparks.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::lan::{Node, PATH, on_own_network};
use crate::rig::{HELD, entry, until};
use crate::sandbox::{Ran, Sandbox};
use crate::ssh::{boot, boot_with_echolock, client_with_plan};

const PLAN: &str = "plan plan.kdl --ssh-config config";

/// A service on the host `one`, which notes itself in `ran`, and holds the file `lock` for as long as any of it lives.
fn remote(script: &str, more: &str) -> String {
    format!(
        r#"service "s" {{
            host "one"
            run "sh" "-c" "exec 9>lock; flock 9; hostname >> ran; setsid sleep 600 & echo \"$0\" is up; {script}" "it's $HOME;"
            ready log="it's .HOME; is up"
            {more}
        }}
        "#
    )
}

fn is_gone(client: &Sandbox) -> bool {
    client.tool("flock -n lock true").code == Some(0)
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_service_runs_on_its_host_and_ends_with_echolock_however_that_ends() {
    on_own_network(|| {
        let client = client_with_plan(&(remote("sleep 600", "") + &entry("a", HELD, "with \"s\"")));
        // It has no echolock, and so gets a copy.
        let _one = boot(&client, "one");
        let run = client.start_held(PLAN);
        assert!(!is_gone(&client));
        run.signal(Signal::KILL);
        until("the service has ended", || is_gone(&client));
        client.write("release", "");
        client.run("resume runs/latest").exits(0);
        assert!(is_gone(&client) && client.medians("ready")[0] > 0.0);
        assert_eq!(client.ran(), "one a one a");
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn a_host_that_is_down_small_or_lost_fails_the_service_s_entries_and_the_plan_goes_on() {
    on_own_network(|| {
        let entries = entry("a", HELD, "with \"s\"") + &entry("b", "true", "");
        let body = remote("[ ! -e crash ] || { echo no device; exit 7; }; sleep 600", "needs-memory \"${memory}\"");
        let client = client_with_plan(&format!("var \"memory\" \"1MiB\"\n{body}{entries}"));
        let fails = |ran: Ran, why: &str| {
            ran.exits(1).says(why);
            assert!(client.measured().starts_with('b'), "{why}");
        };
        fails(client.run(PLAN), "Connection refused");
        let one = boot_with_echolock(&client, "one");
        fails(client.run(&format!("{PLAN} --set memory=900TiB")), "the service s on one does not fit");
        client.write("crash", "");
        fails(client.run(PLAN), "no device");
        client.remove("crash");
        let _ = fs::remove_file(client.path("held"));
        let run = client.start_held(PLAN);
        drop(one);
        fails(run.finish(), "was lost with the connection to one");
    });
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn each_host_of_a_fleet_runs_its_own_setup_and_services() {
    on_own_network(|| {
        let note = |what| format!("run \"sh\" \"-c\" \"echo {what} >> ran-$(hostname); echo up; $0\"");
        let body = format!(
            "setup {{ {} \":\"; }}\nteardown {{ {} \":\"; }}\nservice \"s\" {{ {} \"sleep 600\"; ready log=\"up\"; }}\n\
             probe \"command\" id=\"a\" {{ with \"s\"; {} \":\"; }}",
            note("setup"),
            note("teardown"),
            note("s"),
            note("a")
        );
        let client = client_with_plan(&body);
        let _hosts = ["one", "two"].map(|name| boot_with_echolock(&client, name));
        client.run(&format!("{PLAN} --ssh one,two")).exits(0);
        for host in ["one", "two"] {
            assert_eq!([client.ran_on(host), client.measured_on(host)], ["setup s a teardown", "a s"]);
        }
        client.run("fleet runs/latest").says("ready");
    });
}

/// The other Spark: sshd in a network namespace of its own, at the far end of a virtual cable with both rails' subnets.
fn second_spark(client: &Sandbox) -> Node {
    let cable = "ip netns add far && ip link add near type veth peer name far netns far \
        && for rail in 100 101; do ip addr add 192.168.$rail.10/24 dev near; ip -n far addr add 192.168.$rail.11/24 dev far; done \
        && ip link set near up && ip -n far link set far up && ip -n far link set lo up";
    Ran::of(Command::new("sh").args(["-ec", cable])).exits(0);
    let (here, binary) = (client.path("").display().to_string(), env!("CARGO_BIN_EXE_echolock"));
    client.program("bin/echolock", &format!("exec '{binary}' \"$@\""));
    let config = format!(
        "ListenAddress 192.168.100.11\nHostKey \"{here}/host-key\"\nAuthorizedKeysFile \"{here}/key.pub\"\nPidFile none\n\
         StrictModes no\nSetEnv \"HOME={here}\" \"PATH={here}/bin:{PATH}\"\n"
    );
    client.write("config", client.read("config").replace("HostName 127.0.0.1\n", ""));
    let config = client.write("sshd.conf", config);
    let node = Node::boot(
        client,
        "far",
        &["nsenter", "--net=/run/netns/far", "/usr/sbin/sshd", "-D", "-e", "-f", config.to_str().unwrap()],
    );
    until("the other Spark is up", || TcpStream::connect("192.168.100.11:22").is_ok());
    node
}

#[test]
#[ignore = "needs sshd or Slurm: tests/run --with-daemons"]
fn the_plan_for_two_sparks_runs_tcp_for_real_and_judges_replayed_rdma() {
    on_own_network(|| {
        let client = client_with_plan("");
        let _far = second_spark(&client);
        let [rail, nccl] =
            [include_str!("../fixtures/output/ib_write_bw.txt"), include_str!("../fixtures/output/nccl-tests.txt")];
        client.program(
            "bin/ib_write_bw",
            "case \"$*\" in *192.168.*) cat \"$2\";; *) echo '* Waiting for client to connect... *'; sleep 600;; esac",
        );
        client.program("bin/mpirun", "cat nccl");
        let run = |more: &str| {
            let line =
                format!("plan two-sparks --backend cpu --ssh-config config --set seconds=1 --memory-floor 1MiB {more}");
            let mut command = client.command(&line.split_whitespace().collect::<Vec<_>>());
            Ran::of(command.env("PATH", format!("{}:{PATH}", client.path("bin").display())))
        };
        for (file, text) in [("rocep1s0f0", rail), ("roceP2p1s0f0", rail), ("nccl", nccl)] {
            client.write(file, text);
        }
        run("").exits(0);
        let tcp = client.result("bandwidth", json!({}));
        assert!(tcp["entry"] == "tcp" && tcp["repeats"] == 3 && tcp["median"].as_f64() > Some(0.0), "{tcp}");
        assert_eq!(client.verified("latency", json!({"size": 65536, "place": "out"})), 66.1);

        client.write("roceP2p1s0f0", rail.replace("95.24", "13.02"));
        client.write("nccl", nccl.replace("66.10", "105.0").replace("23.70", " 3.00"));
        run("--out sick --only rail2 --only nccl").exits(1);
        let findings = client.json("sick/latest/summary.json")["findings"].as_array().unwrap().clone();
        assert_eq!(findings.iter().filter(|it| it["kind"] == "expectation_missed").count(), 3, "{findings:?}");
    });
}
