//! Records what an entry's results rest on: its sources, its data and its reference.

use crate::base::lists::unique;
use crate::base::model::{Point, Reference, Sources};
use crate::measure::harness::Harness;
use crate::measure::program;
use crate::results::record::{Event, ToolVersion};

fn reference_note(reference: Option<&Reference>) -> String {
    match reference {
        Some(Reference::Kernel { code, .. }) => format!(
            "The reference is the kernel {}. It runs on the same device, so it is not independent of it: a fault of \
             the device or its compiler that both kernels share would pass.",
            code.title()
        ),
        Some(Reference::Program(own)) => {
            format!(
                "The reference is the program {} on the host, which is independent of the device.",
                own.run.join(" ")
            )
        }
        None => "There is no reference, so the outputs are not checked and the results are unverified.".into(),
    }
}

pub fn record(harness: &Harness, points: &[Point], sources: &Sources) {
    let kernels = || points.iter().filter_map(|point| point.work.kernel());
    // By its name alone, so that two checkouts of one project compare.
    for (path, content) in sources {
        let tool = format!("the source {}", path.file_name().unwrap_or_default());
        harness.remark(Event::Version(ToolVersion { tool, version: content.identity() }));
    }
    let programs = unique(points.iter().filter_map(|point| point.work.program()));
    programs.iter().take(1).for_each(|own| harness.remark(program::command_event(own)));
    let words = programs.iter().flat_map(|own| own.run.iter().map(|word| own.dir.join(word)));
    let scripts = words.filter(|word| word.is_file()).map(|script| (script.components().collect(), true));
    let data =
        kernels().flat_map(|kernel| kernel.data_files()).filter(|file| file.exists()).map(|file| (file.clone(), false));
    for (path, is_program) in unique(scripts.chain(data)) {
        harness.remark(Event::File(program::identify(&path, is_program)));
    }
    unique(kernels().map(|kernel| reference_note(kernel.reference.as_ref())))
        .into_iter()
        .for_each(|note| harness.note(note));
    if points.iter().any(Point::has_warm_cache) {
        harness.note("With cache=warm, each launch finds its buffers in the cache, as far as they fit.");
    }
}
