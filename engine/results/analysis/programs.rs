//! What a run's entries ran, from the records of their steps.

use super::outline::{Outline, RecordedStep};
use crate::base::lists::{grouped, unique};
use crate::results::record::ProgramSummary;

/// One for each point of each entry that recorded any. A file that changed between repeats is listed each time.
pub fn summarise(outline: &Outline) -> Vec<ProgramSummary> {
    let recorded = outline.steps.iter().filter_map(|step| Some((step, step.recorded.program.as_deref()?)));
    let by_point = grouped(recorded.map(|(step, program)| ((&step.entry, step.point), (step, program))));
    let merge = |(_, steps): (_, Vec<(&RecordedStep, &ProgramSummary)>)| {
        let (step, first) = steps[0];
        let mut swept = step.case.clone();
        swept.retain(|key, _| step.params.0.contains_key(key));
        ProgramSummary {
            entry: step.entry.clone(),
            case_text: step.spec.show_case(&swept),
            run: first.run.clone(),
            versions: unique(steps.iter().flat_map(|(_, program)| program.versions.iter().cloned())),
            files: unique(steps.iter().flat_map(|(_, program)| program.files.iter().cloned())),
        }
    };
    by_point.into_iter().map(merge).collect()
}
