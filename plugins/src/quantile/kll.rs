//! `kll`: quantiles within a share of the rank, whatever the values.

use asap_sketchlib::{DataInput, KllDynamic, hash64_seeded};
use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{
    Answer, Ask, Bound, Cost, Declaration, ErrorKind, Estimate, Family, Grant, Items, Refusal, Sizing, Statistic,
    Weights,
};

use super::Extremes;
use crate::sizing::{at_most, deviations, dimension, share};

/// The library silently lowers a larger `k` to this.
const MOST_K: usize = 26_602;
/// The levels' capacities shrink by a third each, so together they hold this many times `k` values.
const VALUES_PER_K: usize = 3;

pub enum State {
    Exact(Box<[f64]>),
    Sketch(Box<Sketch>),
}

/// The library's sketch of the finite values, and what it does not keep exactly.
pub struct Sketch {
    levels: KllDynamic<f64>,
    /// Of the values in `levels`.
    extremes: Extremes,
    /// In quantile order: NaN, -Inf, finite, +Inf.
    counts: [u64; 4],
    seed: u64,
}

impl Sketch {
    fn add(&mut self, values: &[f64]) {
        for &value in values {
            if value.is_finite() {
                self.levels.update(&value);
                self.extremes = self.extremes.with_value(value);
                self.counts[2] += 1;
            } else {
                self.counts[if value.is_nan() { 0 } else { 1 + 2 * usize::from(value > 0.0) }] += 1;
            }
        }
    }

    fn absorb(&mut self, other: &Self) {
        self.levels.merge(&other.levels);
        self.extremes = self.extremes.with(other.extremes);
        self.counts.iter_mut().zip(other.counts).for_each(|(count, other)| *count += other);
    }
}

/// Answers must repeat, so the coin is seeded. Panes must not all err the same way, so the seed depends on the data.
fn seed_of(values: &[f64], start: u64) -> u64 {
    let mix = |seed: u64, bits: u64| hash64_seeded(0, &DataInput::U64(seed ^ bits));
    let sample = values.iter().step_by(values.len() / 16 + 1);
    sample.fold(mix(start, values.len() as u64), |seed, value| mix(seed, value.to_bits()))
}

/// `kll`.
pub struct Kll {
    k: usize,
    epsilon: f64,
}

impl Kll {
    fn combine(&self, parts: &[&State], values: &[f64]) -> State {
        let (mut raw, mut sketches) = (vec![values], Vec::new());
        for part in parts {
            match part {
                State::Exact(values) => raw.push(values),
                State::Sketch(sketch) => sketches.push(&**sketch),
            }
        }
        if sketches.is_empty() && raw.iter().map(|values| values.len()).sum::<usize>() <= VALUES_PER_K * self.k {
            return State::Exact(raw.concat().into());
        }
        let seed = sketches.iter().fold(0, |seed: u64, sketch| seed.rotate_left(1).wrapping_add(sketch.seed));
        let seed = raw.iter().fold(seed, |seed, values| seed_of(values, seed));
        let levels = KllDynamic::with_k_and_seed(self.k as i32, seed);
        let mut all = Sketch { levels, extremes: Extremes::NONE, counts: [0; 4], seed };
        raw.into_iter().for_each(|values| all.add(values));
        sketches.into_iter().for_each(|sketch| all.absorb(sketch));
        // A clone has no spare capacity.
        State::Sketch(Box::new(Sketch { levels: all.levels.clone(), ..all }))
    }
}

impl Family for Kll {
    type State = State;

    fn declare() -> Declaration {
        let summary = "Quantiles within a share of the rank";
        Declaration::new("kll", summary, &[Statistic::Quantile], Weights::Ignored, ErrorKind::Rank)
    }

    fn size(grant: &Grant) -> Result<Sizing, Refusal> {
        // A compaction moves a rank by one item's weight at most, either way by a fair coin. Over all levels the squares
        // of those weights add up to 6 (n / k)^2. The 1 pays for ranks being whole.
        let spread = 6f64.sqrt() * deviations(grant.delta) + 1.0;
        let k = at_most(MOST_K, (spread / grant.epsilon).max(8.0), "values in the top level")? as f64;
        let bound = Bound { epsilon: (spread / k).min(grant.epsilon), delta: grant.delta };
        let cost = Cost {
            update_ns: 30.0,
            merge_ns: 25.0 * k,
            estimate_ns: 500.0 + 30.0 * k,
            bytes: (VALUES_PER_K * size_of::<f64>()) as f64 * k,
            bytes_per_item: size_of::<f64>() as f64,
        };
        Ok(Sizing::new(&[k, bound.epsilon], bound, cost))
    }

    fn new(params: &[f64]) -> Result<Self, Refusal> {
        Ok(Self { k: dimension(params, 0, 8..=MOST_K)?, epsilon: share(params, 1)? })
    }

    fn build(&mut self, items: Items) -> Result<State, Refusal> {
        Ok(self.combine(&[], items.values))
    }

    fn merge(&mut self, parts: &[&State]) -> Result<State, Refusal> {
        Ok(self.combine(parts, &[]))
    }

    fn answer(&mut self, state: &State, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        let Ask::Quantiles(quantiles) = ask else { return Err(Refusal::undeclared()) };
        let sketch = match state {
            State::Sketch(sketch) => sketch,
            State::Exact(values) => {
                quantiles.answer_exactly(&mut values.to_vec(), out);
                return Ok(());
            }
        };
        let (cdf, [nans, lowest, finite, _]) = (sketch.levels.cdf(), sketch.counts);
        let at_rank = |rank: f64| match rank {
            ..=0.0 => sketch.extremes.least,
            1.0.. => sketch.extremes.greatest,
            _ => cdf.value_at(rank),
        };
        let value_at = |position: u64| match position.checked_sub(nans + lowest) {
            None if position < nans => Estimate::exact(f64::NAN),
            None => Estimate::exact(f64::NEG_INFINITY),
            Some(position) if position >= finite => Estimate::exact(f64::INFINITY),
            Some(position) => {
                let rank = position as f64 / (finite - 1).max(1) as f64;
                Estimate::within(at_rank(rank), at_rank(rank - self.epsilon), at_rank(rank + self.epsilon))
            }
        };
        quantiles.answer(sketch.counts.iter().sum(), value_at, out);
        Ok(())
    }

    fn estimate(&mut self, parts: &[&State], edge: Items, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        match (parts, edge.values) {
            ([only], []) => self.answer(only, ask, out),
            _ => self.answer(&self.combine(parts, edge.values), ask, out),
        }
    }

    fn heap_bytes(state: &State) -> usize {
        match state {
            State::Exact(values) => size_of_val(&**values),
            State::Sketch(sketch) => size_of::<Sketch>() - size_of_val(&sketch.levels) + sketch.levels.memory_bytes(),
        }
    }

    fn encode(&mut self, state: &State, out: &mut Writer) -> Result<(), Refusal> {
        out.u64(matches!(state, State::Sketch(_)).into());
        match state {
            State::Exact(values) => out.f64s(values),
            State::Sketch(sketch) => {
                out.bytes(&sketch.levels.to_asapv1().map_err(Refusal::new)?);
                out.f64(sketch.extremes.least);
                out.f64(sketch.extremes.greatest);
                sketch.counts.into_iter().for_each(|count| out.u64(count));
                out.u64(sketch.seed);
            }
        }
        Ok(())
    }

    fn decode(&mut self, input: &mut Reader) -> Result<State, Refusal> {
        if input.u64()? == 0 {
            return input.f64s().map(State::Exact);
        }
        Ok(State::Sketch(Box::new(Sketch {
            levels: KllDynamic::from_asapv1(input.bytes()?).map_err(Refusal::new)?,
            extremes: Extremes { least: input.f64()?, greatest: input.f64()? },
            counts: [input.u64()?, input.u64()?, input.u64()?, input.u64()?],
            seed: input.u64()?,
        })))
    }
}
