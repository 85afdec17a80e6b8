//! The query languages' definitions of a quantile, in terms of values at whole ranks.

use std::cmp::Ordering;

use crate::{Answer, Estimate};

/// How a quantile that falls between two values is resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RankMethod {
    /// PromQL's: a straight line between the values on either side of position `q * (n - 1)`.
    Interpolated,
    /// SQL's `percentile_disc`: the first value at or below which lies a share `q` of all values.
    Nearest,
}

/// The quantiles asked for. As in PromQL, a rank below 0 gives -Inf, one above 1 gives +Inf, and NaN gives NaN.
#[derive(Clone, Copy, Debug)]
pub struct Quantiles<'a> {
    pub ranks: &'a [f64],
    pub method: RankMethod,
}

/// Orders values as Prometheus does for a quantile: NaN below everything.
#[inline]
pub fn nan_first(a: &f64, b: &f64) -> Ordering {
    a.partial_cmp(b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan()))
}

impl Quantiles<'_> {
    /// Answers for `count` values, given an estimate of the value at any position from 0 to `count - 1` in
    /// [`nan_first`] order.
    pub fn answer(&self, count: u64, mut value_at: impl FnMut(u64) -> Estimate, out: &mut Answer) {
        let Some(last) = count.checked_sub(1) else { return };
        for &rank in self.ranks {
            out.push(match self.method {
                _ if rank.is_nan() => Estimate::exact(f64::NAN),
                _ if rank < 0.0 => Estimate::exact(f64::NEG_INFINITY),
                _ if rank > 1.0 => Estimate::exact(f64::INFINITY),
                RankMethod::Nearest => value_at(((rank * count as f64).ceil() as u64).clamp(1, count) - 1),
                RankMethod::Interpolated => {
                    let position = rank * last as f64;
                    let below = (position as u64).min(last);
                    interpolate(value_at(below), value_at(last.min(below + 1)), position - below as f64)
                }
            });
        }
    }

    /// Answers exactly from all the values, which it reorders.
    pub fn answer_exactly(&self, values: &mut [f64], out: &mut Answer) {
        let count = values.len() as u64;
        // Each selection leaves the smaller values in front, so a later position needs only the rest.
        let mut settled = 0;
        let select = |position: u64| {
            let position = position as usize;
            let start = if position >= settled { settled } else { 0 };
            settled = position + 1;
            Estimate::exact(*values[start..].select_nth_unstable_by(position - start, nan_first).1)
        };
        self.answer(count, select, out);
    }
}

fn interpolate(below: Estimate, above: Estimate, weight: f64) -> Estimate {
    // A neighbour of weight 0 is not skipped: Prometheus too gets NaN when that neighbour is infinite.
    let mix = |a: f64, b: f64| a * (1.0 - weight) + b * weight;
    let value = mix(below.value, above.value);
    if value.is_nan() {
        return Estimate::exact(value);
    }
    // `max` and `min` turn a bound that came out as NaN into no bound.
    let lower = mix(below.lower, above.lower).max(f64::NEG_INFINITY);
    Estimate::within(value, lower, mix(below.upper, above.upper).min(f64::INFINITY))
}
