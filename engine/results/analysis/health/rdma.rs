//! The rules on the ConnectX-7 that joins two GB10s. One cable is two PCIe functions, and so two ports here.

use super::outcome::{Fault, Outcome};
use super::subject::Machine;
use crate::base::lists::unique;
use crate::base::model::Severity;
use crate::results::record::RdmaPort;

const JUMBO_MTU: u64 = 9000;
const LEAST_RATE_GBIT: f64 = 100.0;
/// Where a port with one address has its RoCE v2 address, and so what recipes give as `NCCL_IB_GID_INDEX`.
const USUAL_GID_INDEX: u32 = 3;

const SOURCE: &str = "NVIDIA/dgx-spark-playbooks#102, #103 and #108";
const MTU: Fault = Fault {
    code: "rdma_mtu",
    cure: "Set an MTU of 9000 on each port of both boards, in the network's configuration, so that it outlasts a reboot.",
    source: SOURCE,
};
const SUBNET: Fault =
    Fault { code: "rdma_subnet", cure: "Give each port a subnet of its own, on both boards.", source: SOURCE };
const RATE: Fault = Fault {
    code: "rdma_rate",
    cure: "Reseat the cable, and check that it and any switch are rated for 200 Gb/s.",
    source: SOURCE,
};
const GID: Fault = Fault {
    code: "rdma_gid_index",
    cure: "Leave NCCL_IB_GID_INDEX unset, so that NCCL finds the address by itself.",
    source: SOURCE,
};

fn active<'a>(machine: &Machine<'a>) -> Vec<&'a RdmaPort> {
    machine.health.rdma.iter().filter(|port| port.active && machine.has_board("gb10")).collect()
}

fn is_slow(port: &RdmaPort) -> bool {
    port.rate_gbit.is_some_and(|rate| rate < LEAST_RATE_GBIT)
}

/// Of two subnets such as `192.168.0.0/16`.
fn overlap(one: &str, other: &str) -> Option<bool> {
    let parse = |subnet: &str| {
        let (address, bits) = subnet.split_once('/')?;
        Some((address.parse::<std::net::Ipv4Addr>().ok()?.to_bits(), bits.parse::<u32>().ok()?))
    };
    let ((one, bits), (other, other_bits)) = parse(one).zip(parse(other))?;
    Some((one ^ other).leading_zeros() >= bits.min(other_bits))
}

/// `PORT has VALUE`, for each port that has one.
fn each(ports: &[&RdmaPort], value: impl Fn(&RdmaPort) -> Option<String>) -> String {
    let said =
        |port: &&RdmaPort| Some(format!("{} has {}", port.interface.as_ref().unwrap_or(&port.device), value(port)?));
    Vec::from_iter(ports.iter().filter_map(said)).join(", and ")
}

pub fn ports(machine: &Machine) -> Outcome {
    let (ports, mut found) = (active(machine), Vec::new());
    if !machine.has_board("gb10") {
        return Outcome::NotApplicable;
    } else if ports.is_empty() {
        return Outcome::Passed("none is up, as is normal with no cable".into());
    }
    let slow = each(&ports, |port| Some(format!("{} Gb/s", port.rate_gbit.filter(|_| is_slow(port))?)));
    // The two ports of one cable have one rate. So beside fast ones, a slow port is another cable's, such as a LAN's.
    let fast = Vec::from_iter(ports.iter().copied().filter(|port| !is_slow(port)));
    let (ports, severity) = if fast.is_empty() { (ports, Severity::Warn) } else { (fast, Severity::Note) };
    found.extend(
        (!slow.is_empty()).then(|| RATE.found(severity, "an RDMA port runs at a low rate", format!("{slow}."))),
    );

    // A port with no address carries no traffic, whatever its MTU.
    let used = Vec::from_iter(ports.iter().copied().filter(|port| !port.subnets.is_empty()));
    let bare = each(&ports, |port| port.subnets.is_empty().then(|| "no address".into()));
    if !used.is_empty() && !bare.is_empty() {
        found.push(SUBNET.found(
            Severity::Note,
            "an RDMA port is not in use",
            format!("{bare}, so its bandwidth is lost."),
        ));
    }
    let used = if used.is_empty() { &ports } else { &used };
    let mtus = each(used, |port| Some(format!("an MTU of {}", port.mtu?))) + ".";
    match unique(used.iter().filter_map(|port| port.mtu))[..] {
        [_, _, ..] => found.push(MTU.found(Severity::Warn, "the RDMA ports have different MTUs", mtus)),
        [..JUMBO_MTU] => found.push(MTU.found(Severity::Note, "the RDMA ports lose about 15% to a small MTU", mtus)),
        _ => {}
    }
    let pairs = ports.iter().enumerate().flat_map(|(at, one)| ports[..at].iter().map(move |other| [*other, *one]));
    // A bond shows as one interface on both ports.
    for pair @ [one, other] in pairs.filter(|[one, other]| one.interface != other.interface) {
        if one.subnets.iter().any(|own| other.subnets.iter().any(|theirs| overlap(own, theirs) == Some(true))) {
            let evidence =
                each(&pair, |port| Some(port.subnets.join(" "))) + ", so traffic may leave by the wrong one.";
            found.push(SUBNET.found(Severity::Warn, "two RDMA ports are in one subnet", evidence));
        }
    }
    let moved =
        each(&ports, |port| Some(format!("it at {}", port.gid_index.filter(|index| *index != USUAL_GID_INDEX)?)));
    let evidence = format!("Recipes expect the RoCE v2 address at index {USUAL_GID_INDEX}, and {moved}.");
    found
        .extend((!moved.is_empty()).then(|| GID.found(Severity::Note, "an RDMA port's GID index has moved", evidence)));
    let rates = each(&ports, |port| Some(format!("{} Gb/s and an MTU of {}", port.rate_gbit?, port.mtu?)));
    Outcome::of(found, if rates.is_empty() { "they are up".into() } else { rates })
}

pub fn speed(machine: &Machine) -> Outcome {
    match active(machine).is_empty() {
        true => Outcome::NotApplicable,
        false => Outcome::unchecked("that takes both boards: run \"echolock plan two-sparks\""),
    }
}
