//! Where a live kernel log comes from: `/dev/kmsg`, the journal, or a file that stands in for them. No read blocks.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};

use crate::measure::host::sensor::{Sensor, SensorResult};

pub(super) const DEVICE: &str = "/dev/kmsg";
pub(super) const JOURNAL: &str = "journalctl -k";
const JOURNAL_LIMIT: Duration = Duration::from_secs(10);
/// What `-k` selects, and with it journald's own word that it has missed some of that.
const THIS_BOOT: [&str; 4] = ["--boot", "_TRANSPORT=kernel", "+", "MESSAGE_ID=e9bf28e6e834481bb6f48f548ad13606"];

pub(super) struct Source {
    pub name: String,
    pub file: File,
    journalctl: Option<Child>,
}

impl Source {
    pub fn open(path: &Path) -> SensorResult<Self> {
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = file.map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Self { name: path.display().to_string(), file, journalctl: None })
    }

    /// The journal's kernel entries from now on.
    pub fn follow_journal() -> SensorResult<Self> {
        let cursor = format!("--after-cursor={}", journal_cursor()?);
        Self::journal(&["--follow", "--no-tail", &cursor])
    }

    /// Every kernel entry of this boot. Unlike the others, this source blocks until it ends.
    pub fn whole_journal() -> SensorResult<Self> {
        journal_cursor()?;
        let source = Self::journal(&[])?;
        fcntl_setfl(&source.file, OFlags::empty()).map_err(|error| format!("{JOURNAL}: {error}"))?;
        Ok(source)
    }

    fn journal(options: &[&str]) -> SensorResult<Self> {
        let start = || -> io::Result<Self> {
            // In a group of its own, Ctrl-C does not end it before we have read its last lines. It ends by itself when
            // its pipe closes, so it does not outlive a `kill -9` of this process.
            let mut child =
                journalctl().args(options).args(THIS_BOOT).stdout(Stdio::piped()).process_group(0).spawn()?;
            let file = File::from(OwnedFd::from(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?));
            let source = Self { name: JOURNAL.into(), file, journalctl: Some(child) };
            fcntl_setfl(&source.file, OFlags::NONBLOCK)?;
            Ok(source)
        };
        start().map_err(|error| format!("{JOURNAL}: {error}"))
    }

    pub fn is_journal(&self) -> bool {
        self.journalctl.is_some()
    }

    /// Skips all but the last `keep` bytes of a regular file.
    pub fn skip_to_tail(&mut self, keep: u64) {
        if let Some(file) = self.file.metadata().ok().filter(|file| file.is_file()) {
            let _ = self.file.seek(SeekFrom::Start(file.len().saturating_sub(keep)));
        }
    }

    /// Hands `each` what can be read now, up to `most` bytes, and says whether the source is at its end.
    pub fn drain(&mut self, most: usize, each: &mut dyn FnMut(&[u8])) -> SensorResult<bool> {
        // `/dev/kmsg` returns one record for each read, and discards one that the buffer cannot hold.
        let mut buffer = [0; 16 << 10];
        let mut taken = 0;
        while taken < most {
            match self.file.read(&mut buffer) {
                Ok(0) if self.rewind_if_truncated() => {}
                Ok(0) => return Ok(true),
                Ok(count) => {
                    each(&buffer[..count]);
                    taken += count;
                }
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => break,
                    // The ring overran. The position has moved on, and the gap in `seq` tells how far.
                    io::ErrorKind::BrokenPipe | io::ErrorKind::Interrupted => taken += 1,
                    _ => return Err(format!("{}: {error}", self.name)),
                },
            }
        }
        Ok(false)
    }

    fn rewind_if_truncated(&mut self) -> bool {
        let length = self.file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        length
            .is_some_and(|length| self.file.stream_position().is_ok_and(|at| at > length) && self.file.rewind().is_ok())
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Some(child) = &mut self.journalctl {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// It prints one JSON object for each entry.
pub(super) fn journalctl() -> Command {
    let mut command = Command::new("journalctl");
    command.args(["--quiet", "--no-pager", "--all", "--output=json"]).stdin(Stdio::null()).stderr(Stdio::null());
    command
}

/// The cursor of the newest kernel entry. Without access journalctl prints nothing and succeeds, and a boot always has
/// kernel entries, so none means that we may not see them.
fn journal_cursor() -> SensorResult<String> {
    let newest = Sensor::new(|| {
        let output = journalctl().args(["-k", "--lines=1"]).output().map_err(|error| error.to_string())?;
        let entry = serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap_or_default();
        entry["__CURSOR"].as_str().map(str::to_owned).ok_or_else(|| "shows no entries".into())
    });
    newest.with_timeout(JOURNAL_LIMIT).read().map_err(|why| format!("{JOURNAL}: {why}"))
}

/// `/dev/kmsg`, or else what `journal` gives.
pub(super) fn of_this_machine(device: &Path, journal: fn() -> SensorResult<Source>) -> SensorResult<Source> {
    // Some sandboxes put `/dev/null` there, which would read as a clean log.
    let real = |source: Source| {
        use std::os::unix::fs::MetadataExt;
        let is_kmsg = source.file.metadata().is_ok_and(|file| file.rdev() == rustix::fs::makedev(1, 11));
        if is_kmsg { Ok(source) } else { Err(format!("{} is not the kernel's log", source.name)) }
    };
    Source::open(device).and_then(real).or_else(|denied| {
        journal().map_err(|why| format!("{denied}; {why}; run as root, or join the group adm or systemd-journal"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_false_device_falls_back_and_both_reasons_are_given() {
        for (device, reason) in [("/dev/no-such-kmsg", "No such file"), ("/dev/null", "is not the kernel's log")] {
            let why = of_this_machine(device.as_ref(), || Err("no journal".into())).err().unwrap();
            assert!(why.contains(reason) && why.contains("no journal"), "{why}");
            assert!(of_this_machine(device.as_ref(), || Source::open("/dev/zero".as_ref())).is_ok());
        }
    }
}
