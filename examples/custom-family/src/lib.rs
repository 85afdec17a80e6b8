//! A complete quantile family: `float-histogram` counts values after cutting them to their leading bits.
//!
//! A float that keeps `bits` bits of its fraction is within `2^-bits` of itself, and counts merge by adding.

use std::collections::BTreeMap;

use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{
    Answer, Ask, Bound, Capability, Cost, Declaration, ErrorKind, Estimate, Family, Grant, Items, Refusal, Sizing,
    Statistic, Weights, export_family, key_of_value, nan_first,
};

export_family!(FloatHistogram);

const FRACTION_BITS: f64 = 52.0;

/// Each cut value with its count, in quantile order.
type Counts = Box<[(f64, u64)]>;

/// The family at one sizing.
struct FloatHistogram {
    /// The bits of a float that are cut off.
    dropped: u64,
}

impl FloatHistogram {
    fn cut(&self, value: f64) -> f64 {
        // Zeros, subnormals, infinities and NaN have no leading bits to keep, so they stay whole.
        if value.is_normal() { f64::from_bits(value.to_bits() & !self.dropped) } else { value }
    }

    /// The range of the values that are cut to `cut`.
    fn estimate_of(&self, cut: f64) -> Estimate {
        let far = if cut.is_normal() { f64::from_bits(cut.to_bits() | self.dropped) } else { cut };
        Estimate::within(cut, cut.min(far), cut.max(far))
    }
}

fn summed(counts: impl Iterator<Item = (f64, u64)>) -> Counts {
    let mut sums = BTreeMap::new();
    for (value, count) in counts {
        *sums.entry(key_of_value(value)).or_insert(0) += count;
    }
    let mut counts: Counts = sums.into_iter().map(|(key, count)| (f64::from_bits(key), count)).collect();
    counts.sort_by(|a, b| nan_first(&a.0, &b.0));
    counts
}

impl Family for FloatHistogram {
    type State = Counts;

    fn declare() -> Declaration {
        let summary = "Quantiles from counts of shortened floats";
        Declaration::new("float-histogram", summary, &[Statistic::Quantile], Weights::Ignored, ErrorKind::RelativeValue)
            .with_capabilities(&[Capability::OrderFreeMerge, Capability::CertainBounds])
    }

    fn size(grant: &Grant) -> Result<Sizing, Refusal> {
        let bits = (-grant.epsilon.log2()).ceil();
        if bits > 16.0 {
            return Err(Refusal::new("nearly every value would have a count of its own"));
        }
        // A typical series spans some eight powers of two.
        let counts = 8.0 * bits.exp2();
        let cost = Cost {
            update_ns: 40.0,
            merge_ns: 40.0 * counts,
            estimate_ns: 20.0 * counts,
            bytes: 16.0 * counts,
            bytes_per_item: 16.0,
        };
        Ok(Sizing::new(&[bits], Bound { epsilon: (-bits).exp2(), delta: 0.0 }, cost))
    }

    fn new(params: &[f64]) -> Result<Self, Refusal> {
        match *params {
            [bits @ 0.0..=FRACTION_BITS] => Ok(Self { dropped: (1 << (FRACTION_BITS - bits) as u32) - 1 }),
            _ => Err(Refusal::new("expected a number of bits")),
        }
    }

    fn build(&mut self, items: Items) -> Result<Counts, Refusal> {
        Ok(summed(items.values.iter().map(|&value| (self.cut(value), 1))))
    }

    fn merge(&mut self, parts: &[&Counts]) -> Result<Counts, Refusal> {
        Ok(summed(parts.iter().flat_map(|part| part.iter().copied())))
    }

    fn answer(&mut self, counts: &Counts, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        let Ask::Quantiles(quantiles) = ask else { return Err(Refusal::undeclared()) };
        let mut total = 0;
        let running_total = |&(_, count): &(f64, u64)| {
            total += count;
            total
        };
        let ends: Vec<u64> = counts.iter().map(running_total).collect();
        // `answer` interpolates and deals with odd ranks. It needs only the value at a position.
        let value_at = |position| self.estimate_of(counts[ends.partition_point(|&end| end <= position)].0);
        quantiles.answer(total, value_at, out);
        Ok(())
    }

    fn heap_bytes(counts: &Counts) -> usize {
        size_of_val(&**counts)
    }

    fn encode(&mut self, counts: &Counts, out: &mut Writer) -> Result<(), Refusal> {
        out.list(counts, |out, &(value, count)| {
            out.f64(value);
            out.u64(count);
        });
        Ok(())
    }

    fn decode(&mut self, input: &mut Reader) -> Result<Counts, Refusal> {
        input.list(|input| Ok((input.f64()?, input.u64()?)))
    }
}

#[test]
fn conforms() {
    transom_plugin_api::conformance::check_family::<FloatHistogram>().assert_passed();
}
