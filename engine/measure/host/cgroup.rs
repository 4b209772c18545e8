//! This process's cgroup limits, v1 or v2. A limit on any ancestor applies as well, so the tightest is taken.

use std::path::{Path, PathBuf};

use super::root::{Root, integer, integer_field, text};
use crate::results::record::CgroupEnv;

/// v1 spells "no limit" as a number near 2^63 that depends on the page size.
const UNLIMITED: u64 = 1 << 60;

/// The folders of our cgroup and its ancestors that may hold `controller`'s files.
///
/// A container without a cgroup namespace sees the host's path, while its own group is mounted at the top. Listing
/// every ancestor, even those that do not exist, therefore finds it.
fn folders(root: &Root, controller: &str) -> Vec<PathBuf> {
    let listed = root.text("proc/self/cgroup").unwrap_or_else(|| "0::/".into());
    let mut all = Vec::new();
    for line in listed.lines() {
        let Some((controllers, path)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(':')) else {
            continue;
        };
        let mount = match controllers {
            "" => root.join("sys/fs/cgroup"),
            _ if controllers.split(',').any(|name| name == controller) => root.join("sys/fs/cgroup").join(controller),
            _ => continue,
        };
        all.extend(Path::new(path.trim_start_matches('/')).ancestors().map(|ancestor| mount.join(ancestor)));
    }
    all
}

/// The tightest memory limit, and the least room left under any. Page cache counts as room, since it is reclaimed.
pub(super) fn memory(root: &Root) -> Option<(u64, u64)> {
    let of = |dir: PathBuf| {
        // Past `memory.high` a process is throttled almost to a halt, which is as bad as a limit.
        let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|name| integer(dir.join(name)));
        let limit = limits.into_iter().flatten().min().filter(|&limit| limit < UNLIMITED)?;
        let used = integer(dir.join("memory.current")).or_else(|| integer(dir.join("memory.usage_in_bytes")));
        let stat = text(dir.join("memory.stat")).unwrap_or_default();
        let cached = |key| integer_field(&stat, &format!("total_{key}")).or(integer_field(&stat, key)).unwrap_or(0);
        let held = used.unwrap_or(0).saturating_sub(cached("inactive_file")).saturating_sub(cached("active_file"));
        Some((limit, limit.saturating_sub(held)))
    };
    folders(root, "memory").into_iter().filter_map(of).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))
}

/// The tightest limits on this process.
pub fn limits(root: &Root) -> CgroupEnv {
    let cores = |dir: PathBuf| {
        let v1 = || Some(format!("{} {}", text(dir.join("cpu.cfs_quota_us"))?, text(dir.join("cpu.cfs_period_us"))?));
        let both = text(dir.join("cpu.max")).or_else(v1)?;
        let (quota, period) = both.split_once(' ')?;
        Some(quota.parse::<u64>().ok()? as f64 / period.parse::<u64>().ok()?.max(1) as f64)
    };
    CgroupEnv {
        memory_limit_bytes: memory(root).map(|(limit, _)| limit),
        cpu_limit_cores: folders(root, "cpu").into_iter().filter_map(cores).reduce(f64::min),
        pids_limit: folders(root, "pids").into_iter().filter_map(|dir| integer(dir.join("pids.max"))).min(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::host::root::tree;

    #[test]
    fn an_ancestors_limit_binds() {
        let (_dir, root) = tree(&[
            ("proc/self/cgroup", "0::/a/b\n"),
            ("sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("sys/fs/cgroup/a/b/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/a/cpu.max", "150000 100000\n"),
            ("sys/fs/cgroup/a/memory.max", "1000\n"),
            ("sys/fs/cgroup/a/memory.current", "900\n"),
            ("sys/fs/cgroup/a/memory.stat", "anon 600\ninactive_file 200\nactive_file 100\n"),
        ]);
        assert_eq!(memory(&root), Some((1000, 400)));
        assert_eq!(limits(&root).cpu_limit_cores, Some(1.5));
    }

    #[test]
    fn a_v1_container_finds_its_group_at_the_top() {
        let (_dir, root) = tree(&[
            ("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "300\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
        ]);
        assert_eq!(memory(&root), Some((1000, 700)));
        assert_eq!(limits(&root).cpu_limit_cores, None);
    }
}
