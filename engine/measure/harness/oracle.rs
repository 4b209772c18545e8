//! The proof that a launch gave the right answer. [`compare`] alone can make one, and the harness marks a record as
//! verified only when it holds one.

use super::{Result, Stop};
use crate::base::model::Case;
use crate::results::record::Measure;

/// Proof that what a launch produced was compared with the expected values, and equalled them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Verified(());

/// The first value that differs, and how many of all that were compared do.
#[derive(Debug, PartialEq)]
pub struct Mismatch<T> {
    pub index: usize,
    pub expected: T,
    pub found: T,
    pub differing: usize,
    pub compared: usize,
}

/// Compares a launch's output with what the oracle expects. A difference is [`Stop::Wrong`], in the words of
/// `describe`. Comparing nothing, or lists of different lengths, proves nothing and is [`Stop::Failed`].
pub fn compare<T: PartialEq>(
    expected: impl IntoIterator<Item = T>,
    found: impl IntoIterator<Item = T>,
    describe: impl FnOnce(Mismatch<T>) -> String,
) -> Result<Verified> {
    let (mut expected, mut found) = (expected.into_iter(), found.into_iter());
    let (mut first, mut differing, mut compared) = (None, 0, 0);
    loop {
        match (expected.next(), found.next()) {
            (Some(expected), Some(found)) if expected != found => {
                first.get_or_insert((compared, expected, found));
                differing += 1;
            }
            (Some(_), Some(_)) => {}
            (None, None) if compared > 0 => break,
            (None, None) => return Err(Stop::Failed("the oracle had nothing to compare".into())),
            _ => return Err(Stop::Failed("the oracle expects another number of values than the launch gave".into())),
        }
        compared += 1;
    }
    let Some((index, expected, found)) = first else { return Ok(Verified(())) };
    Err(Stop::Wrong(describe(Mismatch { index, expected, found, differing, compared })))
}

/// The record of one value. This is the only place that sets `verified`.
pub fn measure_record(metric: &str, unit: &str, tags: Case, value: Option<f64>, proof: Option<Verified>) -> Measure {
    Measure { name: metric.into(), unit: unit.into(), tags, value, verified: proof.is_some(), ..Measure::default() }
}

/// An oracle's answer for a launch that it does not reject.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Checked {
    Right(Verified),
    /// Right, and the launch measured its own value, such as a count of cycles.
    Reports(Verified, f64),
    /// Right, but its timing cannot be used, for this reason.
    Invalid(Verified, &'static str),
    /// The work leaves nothing to check, so its results are unverified.
    Unchecked,
}

impl Checked {
    pub fn proof(self) -> Option<Verified> {
        match self {
            Self::Right(proof) | Self::Reports(proof, _) | Self::Invalid(proof, _) => Some(proof),
            Self::Unchecked => None,
        }
    }

    /// The answer for a launch of two parts. It is unchecked or invalid if either part is.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (_, Self::Unchecked) | (Self::Right(_) | Self::Reports(..), Self::Invalid(..)) => other,
            _ => self,
        }
    }

    /// Adds the value that the launch measured itself, or the reason why it has none.
    pub fn reporting(self, value: std::result::Result<f64, &'static str>) -> Self {
        match (self, value) {
            (Self::Right(proof), Ok(value)) => Self::Reports(proof, value),
            (Self::Right(proof), Err(reason)) => Self::Invalid(proof, reason),
            _ => self,
        }
    }
}

/// The oracle's answers over all launches of a series, warm-up included.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Checks {
    pub launches: u64,
    /// There is one only if there were launches, and every one had its proof.
    pub proof: Option<Verified>,
}

impl Checks {
    pub fn add(&mut self, checked: Checked) {
        self.proof = checked.proof().filter(|_| self.launches == 0 || self.proof.is_some());
        self.launches += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_lists_that_hold_something_are_verified() {
        let check = |expected: &[u32], found: &[u32]| compare(expected, found, |mismatch| format!("{mismatch:?}"));
        assert!(check(&[1, 2], &[1, 2]).is_ok());
        let first = "Mismatch { index: 1, expected: 2, found: 5, differing: 2, compared: 3 }";
        assert_eq!(check(&[1, 2, 3], &[1, 5, 6]), Err(Stop::Wrong(first.into())));
        for (expected, found) in [(&[][..], &[][..]), (&[1, 2], &[1]), (&[1], &[1, 2])] {
            assert!(matches!(check(expected, found), Err(Stop::Failed(_))));
        }
    }

    #[test]
    fn one_unchecked_launch_or_part_leaves_the_whole_unverified() {
        let (right, invalid) = (Checked::Right(Verified(())), Checked::Invalid(Verified(()), "late"));
        let is_verified = |answers: &[Checked]| {
            let mut checks = Checks::default();
            answers.iter().for_each(|checked| checks.add(*checked));
            checks.proof.is_some()
        };
        assert!(
            is_verified(&[right, invalid]) && !is_verified(&[]) && !is_verified(&[right, Checked::Unchecked, right])
        );
        assert_eq!([right.and(Checked::Unchecked), Checked::Unchecked.and(right)], [Checked::Unchecked; 2]);
        assert_eq!([right.and(invalid), invalid.and(right)], [invalid; 2]);
    }
}
