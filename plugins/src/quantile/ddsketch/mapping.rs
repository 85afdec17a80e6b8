//! From a value to its bucket and back.
//!
//! The buckets are the library's, at an alpha that fits a whole number of them between two powers of two. A float's
//! exponent and a small table of the library's answers then give the bucket, without a logarithm for each value.

use std::f64::consts::LN_2;

use transom_plugin_api::Estimate;

const FRACTION_BITS: u32 = 52;
const FRACTION: u64 = (1 << FRACTION_BITS) - 1;
/// The octaves below the least normal float. Scaling by this many makes every subnormal normal.
const SUBNORMAL_OCTAVES: u32 = 52;
const OCTAVES: u32 = SUBNORMAL_OCTAVES + 2047;
/// The octave that starts at 1.
const UNIT_OCTAVE: i32 = SUBNORMAL_OCTAVES as i32 + 1023;
/// Covers rounding in the table and in a bucket's ends.
pub const ROUNDING: f64 = 1e-12;

/// The relative error of so many buckets to an octave.
pub fn alpha(per_octave: f64) -> f64 {
    (LN_2 / 2.0 / per_octave).tanh()
}

/// The inverse of [`alpha`].
pub fn per_octave(alpha: f64) -> f64 {
    LN_2 / 2.0 / alpha.atanh()
}

/// Numbers the buckets in quantile order: NaN, -Inf, negatives, zero, positives, +Inf.
pub struct Mapping {
    per_octave: u32,
    alpha: f64,
    zero: u32,
    /// Indexed by a fraction's leading bits. Adding the fraction to its cell leaves the bucket in the bits above it.
    cells: Vec<u64>,
    cell_shift: u32,
    /// Where each bucket between 1 and 2 starts, and 2.
    starts: Vec<f64>,
}

impl Mapping {
    pub fn new(per_octave: u32) -> Self {
        let alpha = alpha(per_octave.into());
        let library = asap_sketchlib::DdSketch::new(alpha);
        let starts: Vec<_> = (0..=per_octave).map(|step| (f64::from(step) / f64::from(per_octave)).exp2()).collect();
        // Narrower than any bucket, so that at most one starts inside a cell.
        let cell_bits = (starts[1] - 1.0).recip().log2() as u32 + 1;
        let cell_shift = FRACTION_BITS - cell_bits;
        let cell = |index: u64| {
            let first = library.bucket_index_for(f64::from_bits(1f64.to_bits() | index << cell_shift));
            let first = first.expect("the library indexes values between 1 and 2") as usize;
            ((first as u64) << FRACTION_BITS) + (2f64.to_bits() - starts[first + 1].to_bits())
        };
        let cells = (0..1 << cell_bits).map(cell).collect();
        Self { per_octave, alpha, zero: OCTAVES * per_octave + 1, cells, cell_shift, starts }
    }

    pub fn buckets(&self) -> usize {
        2 * self.zero as usize
    }

    #[inline]
    pub fn bucket(&self, value: f64) -> u32 {
        let bits = value.to_bits();
        let exponent = (bits >> FRACTION_BITS) as u32 & 0x7ff;
        if exponent.wrapping_sub(1) >= 0x7fe {
            return self.rare_bucket(value);
        }
        let fraction = bits & FRACTION;
        let step = (fraction + self.cells[(fraction >> self.cell_shift) as usize]) >> FRACTION_BITS;
        let distance = (exponent + SUBNORMAL_OCTAVES) * self.per_octave + step as u32;
        if value < 0.0 { self.zero - distance } else { self.zero + distance }
    }

    #[inline(never)]
    fn rare_bucket(&self, value: f64) -> u32 {
        match value {
            0.0 => self.zero,
            f64::NEG_INFINITY => 1,
            f64::INFINITY => 2 * self.zero - 1,
            _ if value.is_nan() => 0,
            _ => {
                let scaled = self.bucket(value * (1u64 << SUBNORMAL_OCTAVES) as f64);
                let shift = SUBNORMAL_OCTAVES * self.per_octave;
                if value < 0.0 { scaled + shift } else { scaled - shift }
            }
        }
    }

    /// The value that stands for a bucket, between the bucket's ends.
    pub fn estimate(&self, bucket: u32) -> Estimate {
        let distance = bucket.abs_diff(self.zero);
        let sign = if bucket < self.zero { -1.0 } else { 1.0 };
        match distance {
            _ if bucket == 0 => Estimate::exact(f64::NAN),
            0 => Estimate::exact(0.0),
            _ if distance == self.zero - 1 => Estimate::exact(sign * f64::INFINITY),
            _ => {
                let (octave, step) = ((distance / self.per_octave) as i32 - UNIT_OCTAVE, distance % self.per_octave);
                // In two halves, since the power itself may be too small for a float.
                let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << FRACTION_BITS);
                let scaled = |value: f64| sign * value * power(octave / 2) * power(octave - octave / 2);
                let (start, end) = (self.starts[step as usize], self.starts[step as usize + 1]);
                let (near, far) = (scaled(start * (1.0 - ROUNDING)), scaled(end * (1.0 + ROUNDING)));
                Estimate::within(scaled(start * (1.0 + self.alpha)), near.min(far), near.max(far))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_the_librarys() {
        let mut random = fastrand::Rng::with_seed(1);
        for per_octave in [1, 2, 7, 35, 347, 3466] {
            let mapping = Mapping::new(per_octave);
            let library = asap_sketchlib::DdSketch::new(mapping.alpha);
            for _ in 0..20_000 {
                let value = (random.f64() * 200.0 - 100.0).exp();
                let ours = mapping.bucket(value) as i32 - mapping.bucket(1.0) as i32;
                assert_eq!(Some(ours), library.bucket_index_for(value), "{value} at {per_octave} to an octave");
            }
        }
    }

    #[test]
    fn every_float_lies_within_its_bucket() {
        let mut random = fastrand::Rng::with_seed(2);
        for mapping in [1, 35, 3466].map(Mapping::new) {
            let ends = [0.0, 5e-324, 1e-310, f64::MIN_POSITIVE, 1.0, 2f64.next_down(), f64::MAX, f64::INFINITY];
            let any = std::iter::repeat_with(|| f64::from_bits(random.u64(..))).filter(|value| !value.is_nan());
            for value in any.take(50_000).chain(ends).flat_map(|value| [value, -value]) {
                let estimate = mapping.estimate(mapping.bucket(value));
                assert!((estimate.lower..=estimate.upper).contains(&value), "{value}: {estimate:?}");
                let close = (estimate.value / value - 1.0).abs() <= mapping.alpha + ROUNDING;
                assert!(close || !value.is_normal(), "{value}: {estimate:?}");
            }
        }
    }
}
