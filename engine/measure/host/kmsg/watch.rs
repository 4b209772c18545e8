//! Following the kernel log. What it held at the start is never reported.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::scanner::{LONGEST_LINE, Scanner};
use super::source::{self, Source};
use super::{event, line};
use crate::base::sys::now_ns;
use crate::measure::host::sensor::{SensorResult, lock};
use crate::results::record::{self, Event, KernelLogState, Record};

/// `poll` always reports a regular file as ready, so a file is read at this interval instead.
const FILE_PERIOD: Duration = Duration::from_millis(100);
/// The most that is read at a time, so that a flood cannot hold up the caller of [`Watcher::flush`] for ever.
const BATCH_BYTES: usize = 4 << 20;
/// The kernel's ring is at most 32 MiB, and its records grow by their headers.
const BACKLOG_BYTES: usize = 128 << 20;

struct Follower {
    /// `None` once it has failed.
    source: Option<Source>,
    scanner: Scanner,
    state: KernelLogState,
    sink: Box<dyn FnMut(Record) + Send>,
}

impl Follower {
    /// Reads what is there, and returns true at the end of a file or after a failure, where `poll` would not wait.
    fn drain(&mut self) -> bool {
        let Self { source: Some(source), scanner, sink, state } = self else { return true };
        let journal = source.is_journal();
        // The kernel stamps its records by the scheduler's clock, which drifts from ours, so they are stamped on
        // arrival. The journal has done that already.
        let mut each = |_, line: line::Line| {
            if let Some(event) = event(&line) {
                let t_ns = line.t_ns.filter(|_| journal).unwrap_or_else(now_ns);
                sink(Record::new(t_ns, record::Source::Kernel, Event::KernelEvent(event)));
            }
        };
        let outcome = source.drain(BATCH_BYTES, &mut |bytes| scanner.feed(bytes, &mut each));
        scanner.end_message(&mut each);
        state.lost = Some(scanner.lost);
        match outcome {
            Ok(true) if journal => self.fail(format!("{} ended during the run", source::JOURNAL)),
            Ok(at_end) => return at_end,
            Err(why) => self.fail(why),
        }
        true
    }

    fn fail(&mut self, why: String) {
        self.source = None;
        (self.state.watched, self.state.reason, self.state.lost) = (false, Some(why), None);
    }
}

/// Follows the log on a thread of its own, until it is dropped.
pub struct Watcher(Arc<Mutex<Follower>>);

impl Watcher {
    /// Follows `file`, or without one this machine's log, and hands `sink` each event as a `kernel_event` record.
    /// `sink` must not block on the caller of [`Self::flush`]. Never fails: see [`Self::state`].
    pub fn start(file: Option<&Path>, sink: impl FnMut(Record) + Send + 'static) -> Self {
        let blank =
            Follower { source: None, scanner: Scanner::default(), state: Default::default(), sink: Box::new(sink) };
        let watcher = Self(Arc::new(Mutex::new(blank)));
        if let Err(why) = watcher.attach(file) {
            lock(&watcher.0).fail(why);
        }
        watcher
    }

    fn attach(&self, file: Option<&Path>) -> SensorResult<()> {
        let mut source = match file {
            Some(path) => Source::open(path)?,
            None => source::of_this_machine(source::DEVICE.as_ref(), Source::follow_journal)?,
        };
        let mut follower = lock(&self.0);
        if !source.is_journal() {
            // The backlog is read to learn its last `seq`, so that an overrun before the first new record is counted.
            source.skip_to_tail(LONGEST_LINE as u64);
            let scanner = &mut follower.scanner;
            source.drain(BACKLOG_BYTES, &mut |bytes| scanner.feed(bytes, &mut |_, _| {}))?;
            scanner.finish(&mut |_, _| {});
            scanner.lost = 0;
        }
        follower.state =
            KernelLogState { watched: true, source: Some(source.name.clone()), reason: None, lost: Some(0) };
        let (descriptor, shared) = (source.file.try_clone(), Arc::downgrade(&self.0));
        follower.source = Some(source);
        descriptor
            .and_then(|descriptor| {
                thread::Builder::new().name("kmsg".into()).spawn(move || follow(&shared, &descriptor))
            })
            .map(drop)
            .map_err(|error| format!("cannot start a thread: {error}"))
    }

    /// Hands the sink everything logged so far. Call it as a step ends, so that the step's events fall inside it.
    pub fn flush(&self) {
        lock(&self.0).drain();
    }

    /// For the manifest.
    pub fn state(&self) -> KernelLogState {
        lock(&self.0).state.clone()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut follower = lock(&self.0);
        follower.drain();
        follower.source = None;
        follower.sink = Box::new(|_| {});
    }
}

fn follow(follower: &Weak<Mutex<Follower>>, descriptor: &File) {
    loop {
        let step = |follower: Arc<Mutex<Follower>>| {
            let mut follower = lock(&follower);
            follower.source.is_some().then(|| follower.drain())
        };
        match follower.upgrade().and_then(step) {
            None => return,
            Some(true) => thread::sleep(FILE_PERIOD),
            Some(false) => {
                // The pause gathers a burst into one batch, and gives `flush` its turn at the lock.
                thread::sleep(Duration::from_millis(1));
                let _ = poll(&mut [PollFd::new(descriptor, PollFlags::IN)], Some(&Timespec { tv_sec: 2, tv_nsec: 0 }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::mpsc;

    use super::*;

    fn xid(seq: u64, xid: u32) -> String {
        format!("4,{seq},1000,-;NVRM: Xid (PCI:0000:01:00): {xid}, text\n SUBSYSTEM=pci\n")
    }

    fn watch(path: &Path) -> (Watcher, mpsc::Receiver<u32>) {
        let (sender, receiver) = mpsc::channel();
        let sink = move |record: Record| match record.event {
            Event::KernelEvent(event) => sender.send(event.xid.unwrap()).unwrap(),
            other => panic!("{other:?}"),
        };
        (Watcher::start(Some(path), sink), receiver)
    }

    #[test]
    fn earlier_lines_are_not_blamed_and_an_overrun_is_counted() {
        let mut log = tempfile::NamedTempFile::new().unwrap();
        write!(log, "{}{}", xid(1, 79), xid(10, 79)).unwrap();
        let (watcher, events) = watch(log.path());
        assert_eq!(watcher.state().lost, Some(0));

        let next = xid(18, 31);
        write!(log, "{}", &next[..40]).unwrap();
        watcher.flush();
        write!(log, "{}12,19,1,-;from user space\n{}", &next[40..], xid(20, 13)).unwrap();
        watcher.flush();
        assert_eq!(events.try_iter().collect::<Vec<_>>(), [31, 13]);
        assert_eq!((watcher.state().watched, watcher.state().lost), (true, Some(7)));
    }

    #[test]
    fn events_arrive_without_a_flush_and_after_a_truncation() {
        let log = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(log.path(), xid(1, 79).repeat(3)).unwrap();
        let (_watcher, events) = watch(log.path());
        std::fs::write(log.path(), xid(2, 48)).unwrap();
        assert_eq!(events.recv_timeout(Duration::from_secs(60)), Ok(48));
    }

    #[test]
    fn a_log_that_cannot_be_read_is_not_watched() {
        for path in ["/no/such/log", "/"] {
            let state = watch(path.as_ref()).0.state();
            assert_eq!((state.watched, state.lost), (false, None));
            assert!(state.reason.unwrap().starts_with(path));
        }
    }
}
