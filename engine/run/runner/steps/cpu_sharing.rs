//! Marks a step on the cpu backend or a software adapter as shared if another run used its CPUs meanwhile.

use super::CellContext;
use crate::base::model::{Severity, StepKind};
use crate::base::sys::cpus;
use crate::measure::host::guard::CpuClaim;
use crate::run::runner::event_loop::EventLoop;

/// Shows other runs that a step of this `kind` is starting. `None` if it does not measure or load the CPUs.
pub fn claim(run: &mut EventLoop, cell: &CellContext, kind: StepKind) -> Option<CpuClaim> {
    let works = match kind {
        StepKind::LoadWarmup | StepKind::Probe => true,
        StepKind::DropCaches
        | StepKind::LoadStop
        | StepKind::Settle
        | StepKind::ServiceStart
        | StepKind::ServiceStop => false,
    };
    if !works || run.devices.watched()[cell.device_indices[0]].is_gpu() {
        return None;
    }
    let unseen = |why: &String| {
        let message = format!("Other echolock runs on the same CPUs cannot be seen ({why}).");
        run.recorder.warn("cpu_sharing_unseen", Severity::Note, message);
    };
    CpuClaim::new(&cell.options.root, &cpus_of(cell)).inspect_err(unseen).ok()
}

/// Ends the claim, before the current step is recorded.
pub fn release(run: &mut EventLoop, claim: Option<CpuClaim>) {
    if let Some((step, claim)) = run.recorder.current.as_mut().zip(claim) {
        step.shared |= claim.was_shared();
    }
}

/// `pin-cpus` confines a user's program. Of a built-in probe it pins only the thread that issues the work.
fn cpus_of(cell: &CellContext) -> Vec<usize> {
    let allowed = cpus::allowed().unwrap_or_default();
    let Some(pinned) = cell.cell.cpu.filter(|_| !cell.entry.spec.opens_device) else { return allowed };
    let is_loaded = |cpu: &usize| cell.loads().iter().any(|load| load.cpus.is_empty() || load.cpus.contains(cpu));
    allowed.into_iter().filter(|cpu| *cpu == pinned || is_loaded(cpu)).collect()
}
