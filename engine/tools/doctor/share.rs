//! Takes out of a report all that could tell whose machine it is.

use super::Report;
use crate::tools::anonymise::Anonymiser;

impl Report {
    /// `paths` are those that the user gave.
    pub fn make_fit_to_share(&mut self, paths: &[&str]) {
        let products = ["gpu", "board"].map(|key| self.machine.get(key).cloned().unwrap_or_default()).join(" ");
        let anonymiser = Anonymiser::new(self.hostname.take().as_deref(), &products, paths);
        self.run = None;
        let problems = self.problems.iter_mut().flat_map(|it| [&mut it.message, &mut it.evidence]);
        let checks =
            self.unchecked.iter_mut().map(|it| &mut it.why).chain(self.passed.iter_mut().map(|it| &mut it.seen));
        let texts = problems.chain(checks).chain(self.machine.values_mut()).chain([&mut self.summary]);
        texts.for_each(|text| anonymiser.scrub(text));
    }
}
