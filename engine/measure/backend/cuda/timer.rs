//! What two events add to the time of the one kernel between them.

use super::{Cuda, PAUSE};
use crate::base::stats;
use crate::measure::backend::{Batch, Device, Launch, Op, Result};

const SAMPLES: usize = 31;

impl Cuda {
    /// The median time of this many empty kernels in a row.
    fn time_of_empty(&self, kernels: usize) -> Result<f64> {
        let timed = vec![Op::Launch(Launch::linear(&PAUSE, 1, 1).with_work(0)); kernels];
        let sample = |_| {
            self.enqueue(Batch { timed: timed.clone(), ..Batch::default() })?;
            Ok(self.wait()?.elapsed_ns)
        };
        Ok(stats::median(&(0..SAMPLES).map(sample).collect::<Result<Vec<_>>>()?).unwrap_or_default())
    }

    /// A second kernel adds only its own time, so what is left of the first's is the events'.
    pub(super) fn event_overhead_ns(&self) -> Result<f64> {
        let (one, two) = (self.time_of_empty(1)?, self.time_of_empty(2)?);
        Ok((one - (two - one).max(0.0)).max(0.0))
    }
}
