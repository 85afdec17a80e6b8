//! `hll`: the number of keys, by HyperLogLog with Ertl's estimator, which has no bias at any count.

use foldhash::HashSet;
use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{
    Answer, Ask, Bound, Capability, Cost, Declaration, ErrorKind, Estimate, Family, Grant, Items, Refusal, Sizing,
    Statistic, Weights,
};

use super::registers::{self, PRECISIONS, Registers};
use crate::sizing::{at_most, deviations, dimension, share};

/// The relative standard error times the root of the number of registers.
const SPREAD: f64 = 1.04;

pub enum State {
    /// Each key once.
    Exact(Box<[u64]>),
    Sketch(Box<dyn Registers>),
}

/// `hll`.
pub struct Hll {
    precision: usize,
    epsilon: f64,
    seen: HashSet<u64>,
}

impl Hll {
    fn combine(&mut self, parts: &[&State], items: Items) -> Result<State, Refusal> {
        let (mut runs, mut sketches) = (vec![items], Vec::new());
        for part in parts {
            match part {
                State::Exact(keys) => runs.push(Items { keys, values: &[] }),
                State::Sketch(registers) => sketches.push(&**registers),
            }
        }
        let limit = (1 << self.precision) / size_of::<u64>();
        if sketches.is_empty() && runs.iter().map(Items::len).sum::<usize>() <= limit {
            return Ok(State::Exact(self.keys_of(&runs)));
        }
        let mut all = registers::empty(self.precision);
        runs.iter().for_each(|&run| all.add(run));
        sketches.iter().try_for_each(|&part| all.absorb(part))?;
        // Registers are quicker to fill than a set, so they say first whether a set could be the smaller.
        let keys = (sketches.is_empty() && all.count() <= 2.0 * limit as f64).then(|| self.keys_of(&runs));
        Ok(keys.filter(|keys| keys.len() <= limit).map_or(State::Sketch(all), State::Exact))
    }

    fn keys_of(&mut self, runs: &[Items]) -> Box<[u64]> {
        self.seen.clear();
        // Clearing takes time in proportion to capacity, which one large state would inflict on all later ones.
        self.seen.shrink_to(4 * runs.iter().map(Items::len).sum::<usize>());
        let keys = runs.iter().flat_map(Items::weighted).map(|(key, _)| key);
        keys.filter(|&key| self.seen.insert(key)).collect()
    }
}

impl Family for Hll {
    type State = State;

    fn declare() -> Declaration {
        Declaration::new(
            "hll",
            "The number of keys",
            &[Statistic::DistinctCount],
            Weights::Ignored,
            ErrorKind::RelativeValue,
        )
        .with_capabilities(&[Capability::OrderFreeMerge])
    }

    fn size(grant: &Grant) -> Result<Sizing, Refusal> {
        let spread = SPREAD * deviations(grant.delta);
        let needed = at_most(1 << PRECISIONS.end(), (spread / grant.epsilon).powi(2), "registers")?;
        let registers = needed.next_power_of_two().max(1 << PRECISIONS.start()) as f64;
        let bound = Bound { epsilon: (spread / registers.sqrt()).min(grant.epsilon), delta: grant.delta };
        let cost = Cost {
            update_ns: 5.0,
            merge_ns: 1.7 * registers,
            estimate_ns: 200.0 + registers,
            bytes: registers,
            bytes_per_item: size_of::<u64>() as f64,
        };
        Ok(Sizing::new(&[registers.log2(), bound.epsilon], bound, cost))
    }

    fn new(params: &[f64]) -> Result<Self, Refusal> {
        Ok(Self { precision: dimension(params, 0, PRECISIONS)?, epsilon: share(params, 1)?, seen: HashSet::default() })
    }

    fn build(&mut self, items: Items) -> Result<State, Refusal> {
        self.combine(&[], items)
    }

    fn merge(&mut self, parts: &[&State]) -> Result<State, Refusal> {
        self.combine(parts, Items::default())
    }

    fn answer(&mut self, state: &State, _ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        out.push(match state {
            State::Exact(keys) => Estimate::exact(keys.len() as f64),
            State::Sketch(registers) => {
                let count = registers.count();
                Estimate::within(count, count / (1.0 + self.epsilon), count / (1.0 - self.epsilon))
            }
        });
        Ok(())
    }

    fn estimate(&mut self, parts: &[&State], edge: Items, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        if let ([only], true) = (parts, edge.is_empty()) {
            return self.answer(only, ask, out);
        }
        let all = self.combine(parts, edge)?;
        self.answer(&all, ask, out)
    }

    fn heap_bytes(state: &State) -> usize {
        match state {
            State::Exact(keys) => size_of_val(&**keys),
            State::Sketch(registers) => size_of_val(&**registers) + registers.bytes().len(),
        }
    }

    fn encode(&mut self, state: &State, out: &mut Writer) -> Result<(), Refusal> {
        out.u64(matches!(state, State::Sketch(_)).into());
        match state {
            State::Exact(keys) => out.list(keys, |out, &key| out.u64(key)),
            State::Sketch(registers) => out.bytes(registers.bytes()),
        }
        Ok(())
    }

    fn decode(&mut self, input: &mut Reader) -> Result<State, Refusal> {
        if input.u64()? == 0 {
            return input.list(Reader::u64).map(State::Exact);
        }
        let mut registers = registers::empty(self.precision);
        registers.restore(input.bytes()?)?;
        Ok(State::Sketch(registers))
    }
}
