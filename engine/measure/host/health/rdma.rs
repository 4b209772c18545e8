//! RDMA ports, from `/sys/class/infiniband` (Linux, `sysfs-class-infiniband`) and the routing table.

use std::net::Ipv4Addr;
use std::path::Path;

use crate::measure::host::root::{Root, entries, integer, numbered, text};
use crate::results::record::RdmaPort;

/// How a GID that holds an IPv4 address begins.
const IPV4_GID: &str = "0000:0000:0000:0000:0000:ffff:";

/// The subnets that `interface` reaches without a gateway. The table has each address as a number in the host's byte order.
fn subnets(routes: &str, interface: &str) -> Vec<String> {
    let subnet = |line: &str| {
        let columns = Vec::from_iter(line.split_whitespace());
        let number = |at: usize| u32::from_str_radix(columns.get(at)?, 16).ok();
        let (network, gateway, mask) = (number(1)?, number(2)?, number(7)?);
        (columns[0] == interface && gateway == 0 && mask != 0)
            .then(|| format!("{}/{}", Ipv4Addr::from(network.to_le_bytes()), mask.count_ones()))
    };
    routes.lines().filter_map(subnet).collect()
}

fn gid_index(port: &Path) -> Option<u32> {
    let is_wanted = |(index, gid): &(u32, std::path::PathBuf)| {
        text(gid).is_some_and(|gid| gid.starts_with(IPV4_GID))
            && text(port.join(format!("gid_attrs/types/{index}"))).as_deref() == Some("RoCE v2")
    };
    numbered(port.join("gids"), "").into_iter().find(is_wanted).map(|(index, _)| index)
}

pub(super) fn ports(root: &Root) -> Vec<RdmaPort> {
    let (routes, mut all) = (root.text("proc/net/route").unwrap_or_default(), Vec::new());
    for (device, dir) in entries(root.join("sys/class/infiniband")) {
        let interfaces = entries(dir.join("device/net"));
        for (at, (_, port)) in numbered(dir.join("ports"), "").into_iter().enumerate() {
            // `4: ACTIVE`, and `200 Gb/sec (4X HDR)`.
            let active = text(port.join("state")).is_some_and(|state| state.contains("ACTIVE"));
            let interface = text(port.join("gid_attrs/ndevs/0")).or_else(|| Some(interfaces.get(at)?.0.clone()));
            let mtu = |name: &String| {
                integer(root.join(format!("sys/class/net/{name}/mtu")))
                    .or_else(|| integer(dir.join(format!("device/net/{name}/mtu"))))
            };
            all.push(RdmaPort {
                device: device.clone(),
                active,
                rate_gbit: text(port.join("rate")).and_then(|rate| rate.split(' ').next()?.parse().ok()),
                mtu: interface.as_ref().and_then(mtu),
                subnets: interface.iter().flat_map(|name| subnets(&routes, name)).collect(),
                gid_index: active.then(|| gid_index(&port)).flatten(),
                interface,
            });
        }
    }
    all
}
