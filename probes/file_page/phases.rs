//! The phases, in their order: resident, evicted, and resident again. Only the probe's own eviction comes between them,
//! and `mincore` confirms which state the file is in.

use std::cell::{Cell, RefCell};

use super::read::{Read, Source};
use super::scratch::COLD_SHARE;
use super::table::Table;
use crate::base::model::{Case, Severity};
use crate::measure::backend::{Batch, Device, Memory, Timing};
use crate::measure::harness::{Budget, Checked, Conversion, Harness, Measured, Result, Series, Stop, Trial, tags};

const RESIDENT_SHARE: f64 = 0.99;
const COLD_LAUNCHES: usize = 3;
const SERIAL_ROWS: u32 = 200;
const MAX_PARALLEL_ROWS: u32 = 16_384;
/// How many reads a disk is taken to serve at once, to size the parallel phase.
const DISK_QUEUE: f64 = 8.0;
/// Under this share of its first rate, a file that is back in memory has not recovered.
const RECOVERED: f64 = 0.8;

/// How the device reaches the file.
#[derive(Clone, Copy, PartialEq)]
enum Path {
    Mapped,
    Registered,
    Staged,
}

pub const PATHS: [&str; 3] = ["mapped", "registered", "staged"];

impl Path {
    fn tags(self) -> Case {
        tags([("path", PATHS[self as usize].into())])
    }
}

struct Phases<'a> {
    harness: &'a Harness<'a>,
    table: Table,
    seconds: f64,
    evict_file: Option<&'a str>,
}

/// Evicts the file before each launch, and reads other rows each time.
struct ColdRead<'a> {
    phases: &'a Phases<'a>,
    path: Path,
    rows: u32,
    serial: bool,
    /// The largest share of the file that was resident before any launch.
    resident: &'a Cell<f64>,
    /// The oracle's answer for the last launch. It is taken in `launch`, since the mapping must be gone before the next
    /// eviction.
    checked: RefCell<Result<Checked>>,
}

impl Trial for ColdRead<'_> {
    fn batch(&self, _: u32) -> Result<Batch> {
        Err(Stop::Failed("a cold read is more than one batch".into()))
    }

    fn launch(&self, device: &dyn Device, nonce: u32) -> Result<Timing> {
        let table = &self.phases.table;
        table.file.evict(self.phases.evict_file)?;
        let share = table.file.resident_share()?;
        self.resident.update(|most| most.max(share));
        if share >= COLD_SHARE {
            return Err(Stop::Unsupported(format!(
                "{:.1}% of the file stayed in memory, so it is not cold",
                100.0 * share
            )));
        }
        let source = self.phases.source(self.path, false)?;
        let read = Read::new(device, table, &source, table.random_rows(self.rows, nonce), self.serial)?;
        let timing = read.launch(device, nonce)?;
        *self.checked.borrow_mut() = read.check(device, nonce);
        Ok(timing)
    }

    fn check(&self, _: &dyn Device, _: u32) -> Result<Checked> {
        self.checked.borrow().clone()
    }

    /// An eviction comes before each launch, and takes as long as the disk likes.
    fn is_continuous(&self) -> bool {
        false
    }
}

impl Phases<'_> {
    fn source(&self, path: Path, resident: bool) -> Result<Source> {
        let (device, file) = (self.harness.device(), &self.table.file);
        let map = |segment| {
            let (offset, bytes) = self.table.extent(&segment);
            if resident { file.map_resident(device, offset, bytes) } else { file.map(device, offset, bytes) }
        };
        match path {
            Path::Staged => Source::staged(device, &self.table),
            _ => self.table.segments().map(map).collect::<Result<_>>().map(Source::Mapped),
        }
    }

    /// Reaches the resident file in the best way that the device has: mapped, else registered, else staged.
    fn open(&self) -> Result<(Path, Source)> {
        if !self.harness.params().flag("staged") {
            match self.source(Path::Mapped, true) {
                Ok(Source::Mapped(mappings)) => {
                    let path = if mappings[0].memory() == Memory::File { Path::Mapped } else { Path::Registered };
                    return Ok((path, Source::Mapped(mappings)));
                }
                Err(Stop::Unsupported(reason)) => self.harness.feature("file_mapping", false, None, reason),
                other => drop(other?),
            }
        }
        Ok((Path::Staged, self.source(Path::Staged, true)?))
    }

    fn load(&self) -> Result<()> {
        let file = &self.table.file;
        if file.resident_share()? < 1.0 {
            file.load()?;
        }
        match file.resident_share()? {
            RESIDENT_SHARE.. => Ok(()),
            share => Err(Stop::Unsupported(format!(
                "the page cache holds only {:.0}% of the file: ask for a smaller size, or free some memory",
                100.0 * share
            ))),
        }
    }

    fn resident(&self, metric: &'static str, path: Path, source: &Source, rows: Vec<u32>) -> Result<Measured> {
        let conversion = Conversion::Bytes(rows.len() as u64 * self.table.row_bytes);
        let read = Read::new(self.harness.device(), &self.table, source, rows, false)?;
        self.harness
            .measure(&Series { loaded: false, ..Series::new(metric, &path.tags(), conversion, self.seconds) }, &read)
    }

    fn cold(&self, path: Path) {
        let (harness, tags, resident) = (self.harness, path.tags(), Cell::new(-1.0));
        let measure = |metric, rows: u32, serial| {
            // Few enough that two seldom share a page.
            let rows = rows.min(self.table.rows() / 8).max(2);
            let conversion = if serial {
                Conversion::TimeOfEach(rows.into())
            } else {
                Conversion::Bytes(u64::from(rows) * self.table.row_bytes)
            };
            let series = Series {
                metric,
                tags: tags.clone(),
                conversion,
                budget: Budget::Launches(COLD_LAUNCHES),
                loaded: false,
            };
            let checked = RefCell::new(Ok(Checked::Unchecked));
            let cold = ColdRead { phases: self, path, rows, serial, resident: &resident, checked };
            harness.case(&[metric], &tags, || harness.measure(&series, &cold))
        };
        let row_us = measure("cold_row", SERIAL_ROWS, true).map_or(1e3, |row| row.median);
        let affordable = (DISK_QUEUE * self.seconds * 1e6 / row_us / COLD_LAUNCHES as f64) as u32;
        measure("cold_parallel", 1 << affordable.clamp(256, MAX_PARALLEL_ROWS).ilog2(), false);
        if resident.get() >= 0.0 {
            let how = self.evict_file.map_or("fsync and posix_fadvise".into(), |path| format!("reading {path}"));
            let evidence =
                format!("after {how}, mincore found up to {:.2}% of the file resident", 100.0 * resident.get());
            harness.feature("eviction", true, Some(resident.get() < COLD_SHARE), evidence);
        }
    }
}

pub fn run(harness: &Harness) -> Result<()> {
    let params = harness.params();
    let (rows, row_bytes) = super::shape(params, &harness.job.room);
    if params.count("row") != Some(row_bytes) {
        harness.note(format!("A row is whole 16-byte vectors, up to 1 MiB, so rows of {row_bytes} B were read."));
    }
    let evict_file = params.text("evict_file").filter(|_| harness.job.may_evict);
    if evict_file != params.text("evict_file") {
        harness.note("The evict-file was not read, since that would also evict the files of the GPU's other process.");
    }
    let seconds = params.number("seconds").unwrap_or_default();
    let phases = Phases { harness, table: Table::create(harness, rows, row_bytes)?, seconds, evict_file };

    phases.load()?;
    let (path, source) = phases.open()?;
    let resident =
        |metric, rows| harness.case(&[metric], &path.tags(), || phases.resident(metric, path, &source, rows));
    let first = resident("resident_sequential", (0..rows).collect());
    resident("resident_random", phases.table.random_rows(rows, harness.nonce()));
    drop(source);

    if path == Path::Registered {
        harness.note("The driver reads and locks all of a file that it maps, so cold rows are staged by the host.");
    }
    phases.cold(if path == Path::Mapped { path } else { Path::Staged });

    let again = harness.case(&["resident_again"], &path.tags(), || {
        phases.load()?;
        phases.resident("resident_again", path, &phases.source(path, true)?, (0..rows).collect())
    });
    let share = first.zip(again).map(|(first, again)| again.median / first.median);
    if let Some(share) = share.filter(|share| *share < RECOVERED && path != Path::Staged && harness.info().is_gpu()) {
        let message = format!(
            "Read back from the disk, the file gave {:.0}% of its first rate. It may have returned in smaller pages, as \
             a model's would after an eviction: keep such a file in memory, or copy it to the device.",
            100.0 * share
        );
        harness.finding("slow_after_eviction", Severity::Note, message);
    }
    Ok(())
}
