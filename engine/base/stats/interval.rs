//! 95% intervals over a few independent values, by Student's t.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::{mean, median, standard_deviation};

/// The value that Student's t exceeds with probability `tail`.
pub(super) fn t_above(tail: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| -t.inverse_cdf(tail))
}

/// The probability that Student's t exceeds `value`.
pub(super) fn t_tail(value: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).ok().filter(|_| !value.is_nan()).map_or(1.0, |t| t.sf(value))
}

/// The 95% interval of the centre of `values`, which needs two of them, and always holds their median.
///
/// Rates and times vary by a factor, so positive values are taken as logarithms and their interval stays above zero.
pub fn interval(values: &[f64]) -> Option<[f64; 2]> {
    let positive = values.iter().all(|value| *value > 0.0);
    let scaled: Vec<f64> = values.iter().map(|value| if positive { value.ln() } else { *value }).collect();
    let (centre, spread, middle) = (mean(&scaled)?, standard_deviation(&scaled)?, median(values)?);
    if values.iter().all(|value| *value == middle) {
        return Some([middle; 2]);
    }
    let count = values.len() as f64;
    let half = t_above(0.025, count - 1.0) * spread / count.sqrt();
    let [low, high] = [centre - half, centre + half].map(|end| if positive { end.exp() } else { end });
    (low.is_finite() && high.is_finite()).then_some([low.min(middle), high.max(middle)])
}

/// The median of the ratios within `(value, reference)` pairs, and its interval.
pub fn paired_ratio(pairs: impl IntoIterator<Item = (f64, f64)>) -> Option<(f64, Option<[f64; 2]>)> {
    let ratios = pairs.into_iter().map(|(value, reference)| value / reference);
    let ratios: Vec<f64> = ratios.filter(|ratio| ratio.is_finite()).collect();
    Some((median(&ratios)?, interval(&ratios)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_printed_t_table() {
        assert!((t_above(0.025, 2.0) - 4.303).abs() < 1e-3);
        assert!((t_tail(5.041, 8.0) - 0.0005).abs() < 1e-6);
        let [low, high] = interval(&[-1.0, 0.0, 1.0]).unwrap();
        assert!((high - 2.484).abs() < 1e-3 && (low + high).abs() < 1e-9);
    }

    #[test]
    fn one_value_has_no_interval_and_equal_values_an_exact_one() {
        assert_eq!(interval(&[3.0]), None);
        assert_eq!(interval(&[0.1, 0.1, 0.1]), Some([0.1, 0.1]));
        assert_eq!(interval(&[1e-300, 1e300]), None);
    }

    #[test]
    fn pairing_cancels_what_both_sides_share() {
        assert_eq!(paired_ratio([(50.0, 100.0), (40.0, 80.0), (1.0, 0.0)]), Some((0.5, Some([0.5, 0.5]))));
    }
}
