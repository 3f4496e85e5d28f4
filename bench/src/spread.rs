//! The middle and the range of repeated measurements.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Option<Self> {
        Some(Self { median: quantile(values, 0.5)?, low: quantile(values, 0.0)?, high: quantile(values, 1.0)? })
    }

    /// The ratio of the medians, and of the least and the most favourable pair of repeats.
    pub fn over(self, other: Self) -> Self {
        Self { median: self.median / other.median, low: self.low / other.high, high: self.high / other.low }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&figure(self.median))?;
        if self.low == self.high { Ok(()) } else { write!(f, " ({}–{})", figure(self.low), figure(self.high)) }
    }
}

/// Interpolates between the two nearest values.
pub fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted.get(place.floor() as usize)?, sorted.get(place.ceil() as usize)?);
    Some(below + (above - below) * place.fract())
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_spans_the_extreme_pairs() {
        let (peer, ours) = (Spread::of(&[300.0, 100.0, 200.0]).unwrap(), Spread::of(&[10.0, 40.0]).unwrap());
        assert_eq!(peer.over(ours).to_string(), "8.00 (2.50–30.0)");
        assert_eq!(Spread::of(&[123.4]).unwrap().to_string(), "123");
        assert_eq!(Spread::of(&[]), None);
    }

    #[test]
    fn the_99th_percentile_passes_over_one_outlier_in_a_hundred() {
        let values: Vec<_> = (0..100).map(f64::from).chain([5000.0]).rev().collect();
        assert_eq!(quantile(&values, 0.99), Some(99.0));
    }
}
