//! What the log says of the time before a run: the faults of this boot, and how the boots before it ended.

use std::fs::File;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::line::Line;
use super::saved::{scan_live, scan_saved};
use super::{event, source};
use crate::measure::host::Root;
use crate::measure::host::sensor::{Sensor, SensorResult};
use crate::results::record::{BootEnd, CountedEvent, KernelEvent, LogHistory};

const EARLIER_BOOTS: usize = 5;
/// How many of a boot's last lines are searched for its shutdown.
const LAST_LINES: u64 = 300;
const MAX_KINDS: usize = 50;
const READ_LIMIT: Duration = Duration::from_secs(5);

/// What systemd, journald or the kernel says on the way down. A user's own systemd says some of it at each logout, so
/// the target that both reach does not count.
static SHUTDOWN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x) systemd-shutdown | Journal\ stopped | System\ is\ (powering\ down|rebooting|halting)
        | Reached\ target\ .*(System\ (Shutdown|Reboot|Power\ Off|Halt)|(reboot|poweroff|final)\.target|Power-Off|Reboot)
        | reboot:\ (Power\ down|Restarting\ system|System\ halted) | rsyslogd.*exiting\ on\ signal",
    )
    .expect("a constant pattern")
});

/// What is kept of one boot's lines.
#[derive(Default)]
struct Boot {
    lines: u64,
    events: Vec<CountedEvent>,
    last_time: Option<String>,
    /// The kernel's own lines alone, as in `kern.log`, end before a shutdown shows.
    has_user_space: bool,
    /// Each with the count of lines at which it last came.
    shutdown: Option<u64>,
    suspend: Option<u64>,
    no_memory: Option<(u64, String)>,
    last_fault: Option<(u64, String)>,
    notices: u64,
}

impl Boot {
    fn add(&mut self, line: Line) {
        self.lines += 1;
        self.has_user_space |= line.is_user_space;
        if SHUTDOWN.is_match(&line.message) {
            self.shutdown = Some(self.lines);
        }
        if line.message.starts_with("PM: suspend e") {
            self.suspend = line.message.contains("entry").then_some(self.lines);
        }
        let event = event(&line);
        self.last_time = line.logged_at.or(self.last_time.take());
        let Some(event) = event else { return };
        if event.is_no_memory() {
            self.no_memory = Some((self.lines, event.message.clone()));
        }
        if event.fault && event.driver().is_some() && !event.blames_program() {
            self.last_fault = Some((self.lines, event.message.clone()));
        }
        if !event.fault && !event.is_version_mismatch() && !event.is_no_memory() && !event.is_memory_wear() {
            self.notices += u64::from(event.driver().is_some());
            return;
        }
        let kind = |it: &KernelEvent| (it.explanation.clone(), it.device.clone(), it.gpu_number);
        let has_room = self.events.len() < MAX_KINDS;
        match self.events.iter_mut().find(|known| kind(&known.first) == kind(&event)) {
            Some(known) => known.count += 1,
            None if has_room => self.events.push(CountedEvent { first: event, count: 1 }),
            None => {}
        }
    }

    fn end(self, is_journal: bool) -> BootEnd {
        let is_late = |at: u64| self.lines - at < LAST_LINES;
        let shut_down = self.shutdown.is_some_and(is_late);
        let late =
            |line: &Option<(u64, String)>| line.clone().filter(|(at, _)| is_late(*at)).map(|(_, message)| message);
        // A machine that is unplugged while it sleeps has not failed.
        let would_show = (is_journal || self.has_user_space) && self.suspend.is_none();
        BootEnd {
            shut_down: (shut_down || would_show).then_some(shut_down),
            no_memory: late(&self.no_memory),
            last_fault: late(&self.last_fault),
            last_time: self.last_time,
        }
    }
}

/// A saved log may hold several boots: `journalctl` puts a line between them, and each begins with the kernel's banner.
fn of_file(path: &Path) -> SensorResult<LogHistory> {
    let (mut boot, mut earlier) = (Boot::default(), Vec::new());
    let mut since_separator = u64::MAX;
    let mut each = |_, line: Line| {
        let is_separator = ["-- Boot ", "-- Reboot --"].iter().any(|start| line.message.starts_with(start));
        let is_banner =
            ["Booting Linux on physical CPU", "Linux version "].iter().any(|it| line.message.starts_with(it));
        since_separator = since_separator.saturating_add(1);
        if is_separator || is_banner && since_separator > 5 {
            let ended = std::mem::take(&mut boot);
            earlier.extend(
                (ended.last_time.is_some() || !ended.events.is_empty() || ended.lines > 1)
                    .then(|| ended.end(is_separator)),
            );
            since_separator = 0;
        }
        if !is_separator {
            boot.add(line);
        }
    };
    let counts = File::open(path).map_err(Into::into).and_then(|file| scan_saved(file, &mut each));
    let counts = counts.map_err(|error| format!("{}: {error}", path.display()))?;
    earlier.reverse();
    earlier.truncate(EARLIER_BOOTS);
    Ok(LogHistory {
        faults: boot.events,
        lines: boot.lines,
        notices: boot.notices,
        lost: counts.lost,
        faults_unread: (counts.lines == 0).then(|| "the log is empty".into()),
        boots_unread: earlier.is_empty().then(|| "the log holds only one boot".into()),
        earlier_boots: earlier,
    })
}

fn of_this_boot(root: &Root) -> SensorResult<LogHistory> {
    if !root.is_live() {
        return Err("a captured machine has none; give a saved one with --kmsg".into());
    }
    let mut boot = Boot::default();
    let counts = scan_live(&mut |_, line| boot.add(line)).map_err(|error| match error {
        super::SavedError::NotWatched(why) => why,
        other => other.to_string(),
    })?;
    Ok(LogHistory {
        faults: boot.events,
        lines: boot.lines,
        notices: boot.notices,
        lost: counts.lost,
        ..Default::default()
    })
}

/// The latest first.
fn of_journal(root: &Root) -> SensorResult<Vec<BootEnd>> {
    let entries = |options: &[String]| {
        let within = (!root.is_live()).then(|| format!("--root={}", root.join("").display()));
        let output = source::journalctl().args(within).args(options).output();
        output.map(|output| output.stdout).map_err(|error| format!("journalctl: {error}"))
    };
    if !root.is_live() && !root.join("var/log/journal").exists() {
        return Err("the captured machine has no journal".into());
    }
    // Without access it shows only the user's own entries, which never hold a shutdown.
    if entries(&["--lines=1".into(), "_TRANSPORT=kernel".into()])?.is_empty() {
        return Err("the system's journal cannot be read; join the group adm or systemd-journal".into());
    }
    let mut ends = Vec::new();
    for back in 1..=EARLIER_BOOTS {
        let (mut boot, last) =
            (Boot::default(), entries(&[format!("--boot=-{back}"), format!("--lines={LAST_LINES}")])?);
        scan_saved(&last[..], &mut |_, line| boot.add(line)).map_err(|error| format!("journalctl: {error}"))?;
        if boot.lines == 0 {
            break;
        }
        ends.push(boot.end(true));
    }
    if ends.is_empty() { Err("the journal holds no earlier boot".into()) } else { Ok(ends) }
}

/// From `file`, or else from the machine. The only error is a file that cannot be read.
pub fn history(root: &Root, file: Option<&Path>) -> Result<LogHistory, String> {
    fn limited<T: Send + 'static>(root: &Root, read: fn(&Root) -> SensorResult<T>) -> SensorResult<T> {
        let root = root.clone();
        Sensor::new(move || read(&root)).with_timeout(READ_LIMIT).read()
    }
    if let Some(path) = file {
        return of_file(path);
    }
    let unread = |why| LogHistory { faults_unread: Some(why), ..LogHistory::default() };
    let mut history = limited(root, of_this_boot).unwrap_or_else(unread);
    match limited(root, of_journal) {
        Ok(ends) => history.earlier_boots = ends,
        Err(why) => history.boots_unread = Some(why),
    }
    Ok(history)
}
