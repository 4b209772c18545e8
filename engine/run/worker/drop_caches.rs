//! Empties the page cache, as root or through `sudo -n`, and measures whether that did anything.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::process::{Command, Stdio};

use camino::Utf8Path;

use crate::base::units::{MIB, format_bytes};
use crate::results::record::Event;

/// The `feature` of the record that a `drop-caches` step leaves.
pub const FEATURE: &str = "drop_caches";

/// A cache this small counts as empty, since programs that start meanwhile read that much back in.
const EMPTY_BYTES: u64 = 64 * MIB;

pub fn run(sysroot: &Utf8Path) -> Event {
    // Only clean pages are dropped.
    if sysroot == "/" {
        rustix::fs::sync();
    }
    let before = droppable_bytes(sysroot);
    let asked = request_drop(&sysroot.join("proc/sys/vm/drop_caches"));
    let (effect_observed, evidence) = match (&asked, before.zip(droppable_bytes(sysroot))) {
        (Err(refusal), _) => (None, refusal.clone()),
        (Ok(how), None) => (None, format!("asked {how}, but /proc/meminfo does not show the page cache")),
        (Ok(how), Some((before, after))) => (
            Some(after <= (before / 2).max(EMPTY_BYTES)),
            format!("asked {how}; unmapped page cache went from {} to {}", format_bytes(before), format_bytes(after)),
        ),
    };
    Event::Feature { feature: FEATURE.into(), requested: true, granted: asked.is_ok(), effect_observed, evidence }
}

fn request_drop(control: &Utf8Path) -> Result<&'static str, String> {
    let Err(direct) = OpenOptions::new().write(true).open(control).and_then(|mut file| file.write_all(b"3\n")) else {
        return Ok("directly");
    };
    let through_sudo = || {
        let mut sudo = Command::new("sudo");
        sudo.args(["-n", "tee", control.as_str()]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut sudo = sudo.spawn()?;
        // A sudo that refuses reads nothing, and says why on stderr.
        let _ = sudo.stdin.take().map(|mut input| input.write_all(b"3\n"));
        sudo.wait_with_output()
    };
    let refusal = match through_sudo() {
        Ok(output) if output.status.success() => return Ok("through sudo"),
        Ok(output) => String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it failed").to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!(
        "cannot write {control} ({direct}), nor through sudo -n ({refusal}); \
         run as root, or let sudo run `tee {control}` without a password"
    ))
}

/// The page cache less what no drop can take: tmpfs, and pages that a process has mapped.
fn droppable_bytes(sysroot: &Utf8Path) -> Option<u64> {
    let meminfo = fs::read_to_string(sysroot.join("proc/meminfo")).ok()?;
    let kib = |key| meminfo.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
    let kept: u64 = ["Shmem:", "Mapped:"].into_iter().filter_map(kib).sum();
    Some(u64::saturating_sub(kib("Cached:")?, kept) * 1024)
}
