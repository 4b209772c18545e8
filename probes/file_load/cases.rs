//! Measures each way from the page cache and then from the disk, and says which is best.

use std::cell::{Cell, RefCell};

use camino::Utf8Path;

use super::files::{self, WeightFile};
use super::load::Load;
use super::oracle::Oracle;
use super::page_cache::{self, PageCache, State};
use super::ways::{Loader, Way};
use super::{MAX_DEFAULT_THREADS, Sizes};
use crate::base::model::{Case, Severity};
use crate::base::sys::pages;
use crate::base::units::{MIB, counted, format_bytes, format_quantity, format_seconds};
use crate::measure::backend::{Memory, Slice};
use crate::measure::harness::{Budget, Checked, Conversion, Harness, Measured, Result, Series, tags};

const METRICS: [&str; 4] = ["bandwidth", "duration", "host_memory", "host_buffers"];
/// Ways whose rates are this near are not told apart.
const TIE_SHARE: f64 = 0.95;

struct Cases<'a> {
    harness: &'a Harness<'a>,
    sizes: Sizes,
    cache: &'a PageCache<'a>,
    oracle: Oracle,
    window: Slice,
}

fn case_of(state: State, way: Way) -> Case {
    tags([("cache", page_cache::NAMES[state as usize].into()), ("way", way.name().into())])
}

impl Cases<'_> {
    fn measure(&self, state: State, way: Way) -> Result<Measured> {
        let (harness, case) = (self.harness, case_of(state, way));
        let anonymous_before = pages::anonymous_bytes().unwrap_or_default();
        let load = Load {
            loader: Loader::new(harness, way, self.cache.files, self.sizes)?,
            state,
            cache: self.cache,
            oracle: &self.oracle,
            window: &self.window,
            peak: Cell::default(),
            checked: RefCell::new(Ok(Checked::Unchecked)),
        };
        let series = Series {
            metric: "bandwidth",
            tags: case.clone(),
            conversion: Conversion::Bytes(self.sizes.file_bytes),
            budget: Budget::Launches(self.sizes.loads as usize),
            loaded: false,
        };
        let measured = harness.measure(&series, &load)?;
        let peak = load.peak.get();
        // A driver's own pinned memory is not counted as the process's.
        let buffers = peak.anonymous_bytes.saturating_sub(anonymous_before).max(load.loader.stage_bytes());
        // O_DIRECT has no use for pages that were cached already.
        let cached = if (state, way) == (State::Cached, Way::Direct) { 0 } else { peak.cached_bytes };
        harness.derive("duration", &case, self.seconds(&measured), &[&measured])?;
        harness.derive("host_memory", &case, (buffers + cached) as f64 / MIB as f64, &[&measured])?;
        harness.derive("host_buffers", &case, buffers as f64 / MIB as f64, &[&measured])?;
        Ok(measured)
    }

    fn seconds(&self, measured: &Measured) -> f64 {
        self.sizes.file_bytes as f64 / measured.median / 1e9
    }

    /// Records the fastest of the ways, and gives the part of a sentence that names it.
    fn best(&self, state: State, mut measured: Vec<(Way, Measured)>) -> Option<String> {
        measured.sort_by(|(_, one), (_, other)| other.median.total_cmp(&one.median));
        let (_, best) = measured.first()?;
        self.harness.restate("best", &tags([("cache", page_cache::NAMES[state as usize].into())]), best);
        let (tied, slower): (Vec<_>, Vec<_>) =
            measured.iter().partition(|(_, it)| it.median >= TIE_SHARE * best.median);
        let how = |(way, _): &&(Way, Measured)| match way {
            Way::Direct => "with O_DIRECT",
            Way::Pinned => "by threads into pinned memory",
            Way::Mapped => "through a mapping",
        };
        let slowest = slower.last().map(|it| format!(", against {} {}", format_seconds(self.seconds(&it.1)), how(it)));
        Some(format!(
            "{} {}, in {} ({}{})",
            if state == State::Cold { "from the disk" } else { "from the page cache" },
            tied.iter().map(how).collect::<Vec<_>>().join(" or "),
            format_seconds(self.seconds(best)),
            format_quantity(best.median, "GB/s"),
            slowest.unwrap_or_default()
        ))
    }
}

fn describe_files(harness: &Harness, files: &[WeightFile], sizes: &Sizes) {
    harness.note(format!(
        "{} in {} passed through {} on the device, read by {} in pieces of {}.",
        format_bytes(sizes.file_bytes),
        counted(files.len(), "file"),
        format_bytes(sizes.window_bytes),
        counted(sizes.threads, "thread"),
        format_bytes(sizes.piece_bytes)
    ));
    let stored_bytes: u64 = files.iter().map(WeightFile::stored_bytes).sum();
    if stored_bytes + MIB < sizes.file_bytes / 2 {
        let message = format!(
            "The model takes only {} on the disk, so it has holes or is compressed. Real weights will load from the disk \
             more slowly.",
            format_bytes(stored_bytes)
        );
        harness.finding("sparse_file", Severity::Note, message);
    }
    if files.iter().any(|file| !file.is_owned) {
        harness.note("The file is another user's, which mincore does not tell of, so its page cache was sampled.");
    }
}

pub fn run(harness: &Harness) -> Result<()> {
    let (params, job, device) = (harness.params(), harness.job, harness.device());
    let (scratch, model) = match params.text("model") {
        Some(model) => (None, Utf8Path::new(model).to_owned()),
        None => files::scratch(&job.scratch_dir, super::scratch_bytes(params, &job.room), job.seed)
            .map(|(file, path)| (Some(file), path))?,
    };
    let files = files::list(&model)?.into_iter().map(|(path, _)| WeightFile::open(path)).collect::<Result<Vec<_>>>()?;
    // One core is left to the thread that drives the device. A disk needs several reads at once, whatever the cores.
    let threads = (rayon::current_num_threads() as u64 - 1).clamp(4, MAX_DEFAULT_THREADS);
    let mut sizes = Sizes::new(params, &job.room, files.iter().map(|file| file.bytes).sum(), threads);
    sizes.window_bytes = sizes.window_bytes.min(device.max_buffer_bytes());
    let may_evict = job.may_evict || scratch.is_some();
    let cache = &PageCache { files: &files, room_bytes: sizes.cache_room_bytes(&job.room), may_evict };

    let ways = || Way::ALL.into_iter().filter(|way| params.selects("ways", way.name()));
    let mut states = vec![State::Cached, State::Cold];
    states.retain(|state| params.selects("cache", page_cache::NAMES[*state as usize]));
    states.retain(|state| {
        let allowed = cache.allows(*state);
        ways().for_each(|way| _ = harness.case(&METRICS, &case_of(*state, way), || allowed.clone()));
        allowed.is_ok()
    });
    if states.is_empty() {
        return Ok(());
    }

    describe_files(harness, &files, &sizes);
    let oracle = Oracle::new(device, cache, sizes.window_bytes)?;
    let window = device.alloc(Memory::Device, sizes.window_bytes)?.whole();
    // Its first use maps its pages, which no way should be charged for, in time or in memory.
    oracle.poison(device, &window, harness.nonce())?;
    let cases = Cases { harness, sizes, cache, oracle, window };
    let best = |state| {
        let measure = |way| Some((way, harness.case(&METRICS, &case_of(state, way), || cases.measure(state, way))?));
        cases.best(state, ways().filter_map(measure).collect())
    };
    let clauses: Vec<_> = states.into_iter().filter_map(best).collect();
    if !clauses.is_empty() && ways().count() > 1 {
        let message = format!("Here {} loads fastest {}.", format_bytes(sizes.file_bytes), clauses.join(", and "));
        harness.finding("best_way_to_load", Severity::Note, message);
    }
    Ok(())
}
