//! The reader's side of a run directory. It may be in flight, or left as a crash left it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{FlockOperation, flock};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Error;
use crate::base::model::{Registry, StepStatus};
use crate::results::record::{self, Event, Manifest, Record, RunStatus, Source, StepCause, StepState};

/// No record is this long, so a damaged stream cannot take more memory.
const LINE_LIMIT: u64 = 16 << 20;

pub fn read_json<T: DeserializeOwned>(path: &Utf8Path) -> Result<T, Error> {
    let file = File::open(path).map_err(Error::io("read", path))?;
    serde_json::from_reader(BufReader::new(file)).map_err(|cause| Error::Damaged { path: path.to_owned(), cause })
}

/// An `env.json`, or that of a run directory.
pub fn read_env(path: &Utf8Path) -> Result<record::Env, Error> {
    read_json(&if path.is_dir() { path.join(record::ENV_FILE) } else { path.to_owned() })
}

/// The manifest as it was last written. [`catch_up`] adds what has happened since.
pub fn read_manifest(dir: &Utf8Path, registry: &Registry) -> Result<Manifest, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    let path = dir.join(record::MANIFEST_FILE);
    if let Err(cause) = fs::metadata(&path) {
        return Err(match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Error::NotARun(dir.to_owned()),
            _ => Error::io("read", &path)(cause),
        });
    }
    let manifest = read_json::<Manifest>(&path);
    let found = match &manifest {
        Ok(manifest) => manifest.v,
        Err(_) => read_json::<Versioned>(&path).map_or(0, |versioned| versioned.v),
    };
    if found > record::VERSION {
        return Err(Error::TooNew { path, found });
    }
    let mut manifest = manifest?;
    registry.restore(&mut manifest.plan);
    manifest.steps.iter_mut().for_each(infer_cause);
    Ok(manifest)
}

/// Version 0.1.0 recorded no `cause`, only these reasons. Nothing else may go by the text of a reason.
fn infer_cause(state: &mut StepState) {
    let says = |text| state.reason.as_ref().is_some_and(|reason| reason.starts_with(text));
    state.cause = state.cause.or(match state.status {
        Some(StepStatus::Skipped) if says("it did not fit when its turn came") => Some(StepCause::DidNotFit),
        Some(StepStatus::Incomplete) if says("the host went down while this step") => Some(StepCause::HostWentDown),
        _ => None,
    });
}

/// Whether a supervisor is writing `dir` now. A manifest that says `running` without one is that of a run that died.
pub fn is_live(dir: &Utf8Path) -> bool {
    File::open(dir.join(record::PROBE_FILE))
        .is_ok_and(|file| flock(&file, FlockOperation::NonBlockingLockShared) == Err(rustix::io::Errno::AGAIN))
}

/// Updates the steps of a manifest that says `running` from the records. A step that started and has not ended
/// becomes `incomplete`; its index and the boot in which it started are returned.
pub fn catch_up(dir: &Utf8Path, manifest: &mut Manifest) -> Result<Option<(usize, u32)>, Error> {
    if manifest.status != RunStatus::Running {
        return Ok(None);
    }
    let index: HashMap<_, _> = manifest.steps.iter().map(|state| state.step.id.clone()).zip(0usize..).collect();
    let mut in_flight = None;
    for record in records(dir, record::PROBE_FILE)? {
        let record = record?;
        let at = record.step.filter(|_| record.src == Source::Runner).and_then(|id| index.get(&id).copied());
        let Some(at) = at else { continue };
        let state = &mut manifest.steps[at];
        match record.event {
            Event::StepStart {} => {
                state.status = Some(StepStatus::Incomplete);
                (state.duration_s, state.cause, state.shared) = (None, None, false);
                state.reason = Some("the run ended while this step was in flight".into());
                in_flight = Some((at, record.boot));
            }
            Event::StepEnd { status, duration_s, reason, cause, shared } => {
                (state.status, state.duration_s) = (Some(status), Some(duration_s));
                (state.reason, state.cause, state.shared) = (reason, cause, shared);
                infer_cause(state);
                in_flight = None;
            }
            _ => {}
        }
    }
    Ok(in_flight)
}

/// The records of the stream `file` in `dir`, one at a time. A stream that is missing has none.
pub fn records(dir: &Utf8Path, file: &str) -> Result<Records, Error> {
    let path = dir.join(file);
    let input = match File::open(&path) {
        Ok(file) => Some(BufReader::with_capacity(64 << 10, file)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
        Err(cause) => return Err(Error::io("read", &path)(cause)),
    };
    Ok(Records { path, input, line: Vec::new(), found: Vec::new(), damaged: 0, parse })
}

fn parse(line: &[u8]) -> serde_json::Result<Record> {
    serde_json::from_slice(line)
}

/// Yields every whole record, and passes over what is torn or filled with NULs.
pub struct Records {
    path: Utf8PathBuf,
    input: Option<BufReader<File>>,
    line: Vec<u8>,
    /// The records of the current line, last first.
    found: Vec<Record>,
    damaged: u64,
    parse: fn(&[u8]) -> serde_json::Result<Record>,
}

impl Records {
    /// Records that have been read already, among which `damaged` pieces were passed over.
    pub fn in_memory(mut records: Vec<Record>, damaged: u64) -> Self {
        records.reverse();
        Self { path: Utf8PathBuf::new(), input: None, line: Vec::new(), found: records, damaged, parse }
    }

    /// Reads each line with `parse`, for a stream in an earlier form.
    pub fn read_by(self, parse: fn(&[u8]) -> serde_json::Result<Record>) -> Self {
        Self { parse, ..self }
    }

    /// How many pieces so far were not a record.
    pub fn damaged(&self) -> u64 {
        self.damaged
    }
}

impl Iterator for Records {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.found.is_empty() {
            self.line.clear();
            match self.input.as_mut()?.take(LINE_LIMIT).read_until(b'\n', &mut self.line) {
                Ok(0) => return None,
                Ok(_) => {}
                Err(cause) => {
                    self.input = None;
                    return Some(Err(Error::io("read", &self.path)(cause)));
                }
            }
            // After a loss of power a block of NULs may stand before or after a whole record, on its line.
            for piece in self.line.rsplit(|&byte| byte == 0).filter(|piece| !piece.trim_ascii().is_empty()) {
                match (self.parse)(piece) {
                    Ok(record) => self.found.push(record),
                    Err(_) => self.damaged += 1,
                }
            }
        }
        self.found.pop().map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::store::RunDir;
    use crate::results::store::write::STDERR_LIMIT;

    fn note(t_ns: u64) -> Record {
        Record::new(t_ns, Source::Runner, Event::Note { message: "é".into() })
    }

    fn run_dir(probe: &[u8]) -> (tempfile::TempDir, Utf8PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let dir = Utf8Path::from_path(folder.path()).unwrap().to_owned();
        fs::write(dir.join(record::MANIFEST_FILE), r#"{"v": 2}"#).unwrap();
        fs::write(dir.join(record::PROBE_FILE), probe).unwrap();
        (folder, dir)
    }

    fn times(dir: &Utf8Path) -> Vec<u64> {
        records(dir, record::PROBE_FILE).unwrap().map(|record| record.unwrap().t_ns).collect()
    }

    #[test]
    fn a_tail_torn_at_any_byte_costs_one_record_and_spares_the_next() {
        let line = |t_ns| serde_json::to_vec(&note(t_ns)).unwrap();
        for cut in 0..line(2).len() {
            for nuls in [0, 4096] {
                let (_folder, dir) = run_dir(&[&line(1)[..], b"\n", &line(2)[..cut], &vec![0; nuls]].concat());
                assert_eq!(times(&dir), [1]);
                RunDir::reopen(&dir).unwrap().append(&note(3)).unwrap();
                assert_eq!(times(&dir), [1, 3]);
            }
        }
        let (_folder, dir) = run_dir(&[&line(1)[..], &[0; 512], &line(2), b"\r\n"].concat());
        assert_eq!(times(&dir), [1, 2]);
    }

    #[test]
    fn the_reasons_that_version_0_1_0_wrote_are_given_their_cause() {
        let no_memory = "it did not fit when its turn came: it needs 2 GiB";
        let went_down = "the host went down while this step was in flight, perhaps because of it; \
                         `echolock resume --retry` runs it again";
        for (status, reason, cause) in [
            ("skipped", no_memory, Some(StepCause::DidNotFit)),
            ("incomplete", went_down, Some(StepCause::HostWentDown)),
            ("skipped", "it comes after b, which failed", None),
            // A program's own message is not a cause.
            ("error", no_memory, None),
        ] {
            let state = serde_json::json!({
                "id": "a/idle/r1", "kind": "probe", "after": [], "entry": "a", "point": 0, "device": 0, "repeat": 1,
                "condition": "idle", "ran_on": 0, "status": status, "reason": reason, "shared": false,
            });
            let mut state = serde_json::from_value(state).unwrap();
            infer_cause(&mut state);
            assert_eq!(state.cause, cause, "{status}: {reason}");
        }
    }

    #[test]
    fn a_run_has_one_writer() {
        let (_folder, dir) = run_dir(b"");
        assert!(!is_live(&dir));
        let _writer = RunDir::reopen(&dir).unwrap();
        assert!(is_live(&dir));
        assert!(matches!(RunDir::reopen(&dir), Err(Error::InUse(_))));
    }

    #[test]
    fn the_log_is_capped_and_says_so() {
        let (_folder, dir) = run_dir(b"");
        let mut writer = RunDir::reopen(&dir).unwrap();
        (0..100).for_each(|_| writer.log(&"x".repeat(60_000)).unwrap());
        let log = fs::read_to_string(dir.join(record::STDERR_FILE)).unwrap();
        assert!(log.len() as u64 <= STDERR_LIMIT);
        assert_eq!(log.matches("the log is full").count(), 1);
    }

    #[test]
    fn what_is_not_a_readable_run_is_named() {
        let (_folder, dir) = run_dir(b"");
        assert!(matches!(read_manifest(&dir, &Registry::default()), Err(Error::TooNew { found: 2, .. })));
        assert!(matches!(read_manifest(&dir.join("nothing"), &Registry::default()), Err(Error::NotARun(_))));
    }
}
