//! Bandwidth by transfer size, and what follows from its shape.

/// Sizes in bytes, rising, each with its rate in GB/s, which is bytes a nanosecond.
#[derive(Debug, Clone, Default)]
pub struct Curve(pub Vec<(u64, f64)>);

impl Curve {
    pub fn peak(&self) -> Option<f64> {
        self.0.iter().map(|(_, rate)| *rate).reduce(f64::max)
    }

    pub fn at(&self, size: u64) -> Option<f64> {
        self.0.iter().find(|point| point.0 == size).map(|point| point.1)
    }

    /// What the smallest transfer takes beyond the time that its bytes would at the peak.
    pub fn fixed_cost_ns(&self) -> Option<f64> {
        let (size, rate) = self.0.first().filter(|_| self.0.len() > 1)?;
        Some(*size as f64 / rate - *size as f64 / self.peak()?).filter(|cost| *cost > 0.0)
    }

    /// The size that first reaches half the peak. Between two sizes, a transfer's time is taken to grow in a line.
    pub fn half_size(&self) -> Option<f64> {
        let half = self.peak()? / 2.0;
        let above = self.0.iter().position(|(_, rate)| *rate >= half)?;
        let [(small, small_ns), (large, large_ns)] =
            [self.0[above.checked_sub(1)?], self.0[above]].map(|(size, rate)| (size as f64, size as f64 / rate));
        let slope = (large_ns - small_ns) / (large - small);
        Some(half * (small_ns - slope * small) / (1.0 - half * slope))
    }

    /// The first measured size past `beyond` that reaches `share` of the peak, and its rate.
    pub fn first_to_reach(&self, share: f64, beyond: u64) -> Option<(u64, f64)> {
        let wanted = share * self.peak()?;
        self.0.iter().copied().find(|(size, rate)| *size > beyond && *rate >= wanted)
    }

    /// The curve of a link on which each transfer has a fixed cost of `cost_ns`, at the usual sizes and at `slab`.
    #[cfg(test)]
    pub fn of_model(rate: f64, cost_ns: f64, slab: u64) -> Self {
        let mut sizes: Vec<u64> = super::sweep(1 << 30).chain([slab]).collect();
        sizes.sort_unstable();
        Self(sizes.into_iter().map(|size| (size, size as f64 / (cost_ns + size as f64 / rate))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fixed_cost_and_the_half_size_of_a_model_link_are_found() {
        let curve = Curve::of_model(50.0, 3000.0, 100_000);
        assert!((curve.fixed_cost_ns().unwrap() - 3000.0).abs() < 1.0);
        assert!((curve.half_size().unwrap() / 150_000.0 - 1.0).abs() < 0.001);
        assert_eq!(curve.first_to_reach(0.9, 0).unwrap().0, 4 << 20);
    }

    #[test]
    fn a_flat_or_single_point_curve_has_neither() {
        for curve in [Curve(vec![(4096, 5.0)]), Curve(vec![(4096, 5.0), (16384, 5.0)]), Curve::default()] {
            assert_eq!((curve.fixed_cost_ns(), curve.half_size()), (None, None));
        }
    }
}
