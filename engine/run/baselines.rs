//! Chooses the earlier runs that a new run is compared with.

use std::collections::HashSet;

use camino::Utf8PathBuf;

use crate::results::analysis::rounds::Round;

/// `candidates` are the runs that were read from `paths`. One that a path names is kept, and of those in a folder only
/// the ones that started before `new`.
pub fn choose(mut candidates: Vec<Round>, paths: &[Utf8PathBuf], new: &Round) -> Vec<Round> {
    let named: HashSet<_> = paths.iter().filter_map(|path| path.canonicalize_utf8().ok()).collect();
    let started = new.started();
    candidates.retain(|round| {
        let later = round.started().zip(started).is_some_and(|(own, new)| own > new);
        round.path.canonicalize_utf8().is_ok_and(|path| named.contains(&path)) || !(later || round.is_at(new))
    });
    // `runs/*` names the new run too. As a baseline, its own change would be taken for normal drift.
    if candidates.len() > 1 {
        candidates.retain(|round| !round.is_at(new));
    }
    candidates
}
