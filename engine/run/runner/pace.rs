//! The time that a run has left. A step is expected to take its estimate until one like it has run, and then as long
//! as those took.

use std::collections::HashMap;

use crate::base::model::Step;

/// What the repeats of a step have in common.
type Likeness = (String, usize, usize, String, u8);

#[derive(Default)]
struct Group {
    left: u32,
    each_s: f64,
    timed: u32,
}

#[derive(Default)]
pub struct Pace {
    groups: HashMap<Likeness, Group>,
    left_s: f64,
    steps_left: usize,
}

fn likeness(Step { cell, kind, .. }: &Step) -> Likeness {
    (cell.entry.clone(), cell.point, cell.device, cell.condition.clone(), *kind as u8)
}

impl Pace {
    pub fn expect(&mut self, step: &Step, estimate_s: impl FnOnce() -> f64) {
        let group =
            self.groups.entry(likeness(step)).or_insert_with(|| Group { each_s: estimate_s(), ..Group::default() });
        group.left += 1;
        self.left_s += group.each_s;
        self.steps_left += 1;
    }

    /// Takes `step` off what is left. `took_s` is given if it ran in full.
    pub fn pass(&mut self, step: &Step, took_s: Option<f64>) {
        let Some(group) = self.groups.get_mut(&likeness(step)).filter(|group| group.left > 0) else { return };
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
        self.groups.get(&likeness(step)).map_or(0.0, |group| group.each_s)
    }

    pub fn left_s(&self) -> f64 {
        self.left_s.max(0.0)
    }

    pub fn steps_left(&self) -> usize {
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
        let mut pace = Pace::default();
        ["a", "a", "a", "b"].into_iter().for_each(|entry| pace.expect(&step(entry), || 10.0));
        pace.pass(&step("a"), Some(2.0));
        assert_eq!((pace.left_s(), pace.steps_left()), (14.0, 3));
        pace.pass(&step("a"), None);
        assert_eq!(pace.left_s(), 12.0);
    }
}
