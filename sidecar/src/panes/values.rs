//! Packs floats without loss. Most metrics are short decimals in a narrow range, and take 0 to 4 bytes each.
//!
//! Unlike delta or XOR coding, any part of a run unpacks alone, and with vector instructions.

use std::ops::Range;

use multiversion::multiversion;

const POWERS_OF_TEN: [f64; 10] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
/// Whole numbers below this add without rounding.
const EXACT: f64 = (1u64 << 52) as f64;

/// A value is `(base + stored) / 10^decimals`. At width 0 it is `base`, and at width 8 the stored bits.
#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub base: f64,
    pub offset: usize,
    pub decimals: u8,
    pub width: u8,
}

impl Packing {
    pub fn is_valid(&self) -> bool {
        matches!(self.width, 0 | 1 | 2 | 4 | 8) && usize::from(self.decimals) < POWERS_OF_TEN.len()
    }

    /// Appends `values` to `bytes`.
    pub fn pack(values: &[f64], bytes: &mut Vec<u8>) -> Self {
        pack(values, bytes)
    }

    /// Appends the values at `range` to `out`.
    #[inline(always)]
    pub fn unpack(&self, bytes: &[u8], range: Range<usize>, out: &mut Vec<f64>) {
        let width = usize::from(self.width);
        let bytes = &bytes[self.offset + range.start * width..self.offset + range.end * width];
        match width {
            0 => out.resize(out.len() + range.len(), self.base),
            1 => self.widen(bytes, |stored| u8::from_le_bytes(stored).into(), out),
            2 => self.widen(bytes, |stored| u16::from_le_bytes(stored).into(), out),
            4 => self.widen(bytes, i32::from_le_bytes, out),
            _ => append(bytes, f64::from_le_bytes, out),
        }
    }

    #[inline(always)]
    fn widen<const N: usize>(&self, bytes: &[u8], read: impl Fn([u8; N]) -> i32, out: &mut Vec<f64>) {
        let (base, power) = (self.base, POWERS_OF_TEN[usize::from(self.decimals)]);
        if self.decimals == 0 {
            append(bytes, |stored| base + f64::from(read(stored)), out);
        } else {
            append(bytes, |stored| (base + f64::from(read(stored))) / power, out);
        }
    }
}

/// A plain loop, because one inside `extend` may not be compiled with the caller's vector instructions.
#[inline(always)]
fn append<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f64, out: &mut Vec<f64>) {
    let (stored, start) = (bytes.as_chunks::<N>().0, out.len());
    out.resize(start + stored.len(), 0.0);
    for (out, stored) in out[start..].iter_mut().zip(stored) {
        *out = value(*stored);
    }
}

#[inline(always)]
fn scaled(value: f64, power: f64) -> f64 {
    // Adding zero turns -0 into 0, as unpacking would.
    (value * power).round_ties_even() + 0.0
}

#[inline(always)]
fn survives(value: f64, power: f64) -> bool {
    let whole = scaled(value, power);
    (whole.abs() < EXACT) & ((whole / power).to_bits() == value.to_bits())
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn pack(values: &[f64], bytes: &mut Vec<u8>) -> Packing {
    let (offset, first) = (bytes.len(), values.first().copied().unwrap_or_default());
    if values.iter().all(|value| value.to_bits() == first.to_bits()) {
        return Packing { base: first, offset, decimals: 0, width: 0 };
    }
    for (decimals, &power) in POWERS_OF_TEN.iter().enumerate() {
        if !values.iter().take(4).all(|&value| survives(value, power)) {
            continue;
        }
        let (mut all_survive, mut low, mut high) = (true, first, first);
        for &value in values {
            all_survive &= survives(value, power);
        }
        if !all_survive {
            continue;
        }
        for &value in values {
            low = if value < low { value } else { low };
            high = if value > high { value } else { high };
        }
        let base = scaled(low, power);
        let width = match (scaled(high, power) - base) as u64 {
            0..0x100 => narrow::<1>(values, power, base, bytes),
            0x100..0x1_0000 => narrow::<2>(values, power, base, bytes),
            0x1_0000..0x8000_0000 => narrow::<4>(values, power, base, bytes),
            _ => break,
        };
        return Packing { base, offset, decimals: decimals as u8, width };
    }
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    Packing { base: 0.0, offset, decimals: 0, width: 8 }
}

#[inline(always)]
fn narrow<const N: usize>(values: &[f64], power: f64, base: f64, bytes: &mut Vec<u8>) -> u8 {
    let start = bytes.len();
    bytes.resize(start + values.len() * N, 0);
    for (stored, &value) in bytes[start..].as_chunks_mut::<N>().0.iter_mut().zip(values) {
        // Adding 2^52 leaves a small whole number in the low bits.
        stored.copy_from_slice(&(scaled(value, power) - base + EXACT).to_le_bytes()[..N]);
    }
    N as u8
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn runs() -> impl Strategy<Value = Vec<f64>> {
        let decimals = (any::<i32>(), 0..40u32, 0..11i32, prop::collection::vec(any::<u64>(), 0..50)).prop_map(
            |(base, bits, decimals, noise)| {
                let value = |noise: u64| (i64::from(base) + (noise % (1 << bits)) as i64) as f64 / 10f64.powi(decimals);
                noise.into_iter().map(value).collect()
            },
        );
        let odd = prop::sample::select(vec![0.0, -0.0, 1.0, 0.5, f64::NAN, f64::INFINITY, 9e15, -9e15, 5e-324]);
        prop_oneof![decimals, prop::collection::vec(odd, 0..6), prop::collection::vec(any::<f64>(), 0..20)]
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn any_part_of_a_run_comes_back_bit_for_bit(values in runs(), skip in 0..50usize) {
            let (mut bytes, mut back, skip) = (vec![7], Vec::new(), skip.min(values.len()));
            Packing::pack(&values, &mut bytes).unpack(&bytes, skip..values.len(), &mut back);
            prop_assert!(back.iter().map(|v| v.to_bits()).eq(values[skip..].iter().map(|v| v.to_bits())));
        }
    }
}
