//! Estimates the time that a run has left. A step is expected to take the plan's estimate until one of its repeats has
//! run, and from then on the mean of those repeats.

use std::collections::HashMap;

use crate::base::model::Step;

/// What the repeats of a step have in common: entry, point, device, condition and kind.
type RepeatKey = (String, usize, usize, String, u8);

#[derive(Default)]
struct SimilarSteps {
    left: u32,
    each_s: f64,
    timed: u32,
}

#[derive(Default)]
pub struct TimeLeft {
    groups: HashMap<RepeatKey, SimilarSteps>,
    left_s: f64,
    steps_left: usize,
}

fn repeat_key(Step { cell, kind, .. }: &Step) -> RepeatKey {
    (cell.entry.clone(), cell.point, cell.device, cell.condition.clone(), *kind as u8)
}

impl TimeLeft {
    /// Counts a step that is still to run.
    pub fn add(&mut self, step: &Step, estimate_s: impl FnOnce() -> f64) {
        let group = self
            .groups
            .entry(repeat_key(step))
            .or_insert_with(|| SimilarSteps { each_s: estimate_s(), ..SimilarSteps::default() });
        group.left += 1;
        self.left_s += group.each_s;
        self.steps_left += 1;
    }

    /// Takes `step` off what is left. `took_s` is given if it ran in full.
    pub fn remove(&mut self, step: &Step, took_s: Option<f64>) {
        let Some(group) = self.groups.get_mut(&repeat_key(step)).filter(|group| group.left > 0) else { return };
        self.left_s -= group.each_s * f64::from(group.left);
        group.left -= 1;
        if let Some(took_s) = took_s {
            group.timed += 1;
            group.each_s += (took_s - group.each_s) / f64::from(group.timed);
        }
        self.left_s += group.each_s * f64::from(group.left);
        self.steps_left -= 1;
    }

    pub fn expected_s(&self, step: &Step) -> f64 {
        self.groups.get(&repeat_key(step)).map_or(0.0, |group| group.each_s)
    }

    pub fn seconds(&self) -> f64 {
        self.left_s.max(0.0)
    }

    pub fn steps(&self) -> usize {
        self.steps_left
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::model::{Cell, StepKind};

    #[test]
    fn the_first_repeat_corrects_the_estimate_of_the_rest() {
        let step = |entry: &str| {
            let cell =
                Cell { entry: entry.into(), point: 0, device: 0, cpu: None, condition: "idle".into(), repeat: 1 };
            Step { id: String::new(), kind: StepKind::Probe, after: Vec::new(), cell }
        };
        let mut time_left = TimeLeft::default();
        ["a", "a", "a", "b"].into_iter().for_each(|entry| time_left.add(&step(entry), || 10.0));
        time_left.remove(&step("a"), Some(2.0));
        assert_eq!((time_left.seconds(), time_left.steps()), (14.0, 3));
        time_left.remove(&step("a"), None);
        assert_eq!(time_left.seconds(), 12.0);
    }
}
