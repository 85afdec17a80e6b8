//! `univmon`: entropy and distinct count from one stack of ever more thinly sampled Count Sketches.

use asap_sketchlib::{DataInput, UnivMon as Layers};
use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{
    Answer, Ask, Bound, Cost, Declaration, ErrorKind, Estimate, Family, Grant, Items, Refusal, Sizing, Statistic,
    Weights,
};

use super::heap::{ENTRY_BYTES, Heap, Uniter};
use crate::operators::entropy_term;
use crate::sizing::{at_most, deviations, dimension, malformed, share};

/// Each layer halves the keys, and the last must hold all of its own: room for some 8,000 times a heap's keys.
const LAYERS: usize = 14;
const ROWS: usize = 3;
const MOST_KEYS: usize = 1 << 19;
/// The relative standard error times the root of a heap's size. UnivMon's proof gives no constant, so this is the
/// worst seen in seeded trials, with room to spare.
const SPREAD: f64 = 2.5;
/// What the library's heap takes for each key, with its index.
const KEY_BYTES: usize = 80;
/// The library counts in integers, and floats hold those up to here.
const MOST_MASS: f64 = (1u64 << 53) as f64;

pub enum State {
    Exact(Heap),
    Sketch(Box<Layers>),
}

/// `univmon`.
pub struct UnivMon {
    keys: usize,
    epsilon: f64,
    uniter: Uniter,
}

fn columns(keys: usize) -> usize {
    (2 * keys).next_power_of_two()
}

fn sketch_bytes(keys: usize) -> f64 {
    (LAYERS * (ROWS * columns(keys) * size_of::<i64>() + keys * KEY_BYTES)) as f64
}

impl UnivMon {
    fn combine(&mut self, parts: &[&State], items: Items) -> Result<State, Refusal> {
        let (mut tallies, mut sketches) = (Vec::new(), Vec::new());
        for part in parts {
            match part {
                State::Exact(tally) => tallies.push(tally),
                State::Sketch(sketch) => sketches.push(&**sketch),
            }
        }
        let tally = self.uniter.unite(tallies, items)?;
        if tally.mass + sketches.iter().map(|sketch| sketch.estimate_l1()).sum::<f64>() > MOST_MASS {
            return Err(Refusal::new("the weights add up to more than 2^53"));
        }
        if sketches.is_empty() && tally.entries.len() as f64 * ENTRY_BYTES <= sketch_bytes(self.keys) {
            return Ok(State::Exact(tally.cut_to(usize::MAX)));
        }
        let mut all = Layers::new(self.keys, ROWS, columns(self.keys), LAYERS);
        for entry in &tally.entries {
            all.update_weighted(&DataInput::U64(entry.key), entry.weight.middle() as i64);
        }
        sketches.into_iter().for_each(|sketch| all.merge(sketch));
        Ok(State::Sketch(Box::new(all)))
    }

    /// `floor` is the least value that epsilon is taken of.
    fn bounded(&self, value: f64, floor: f64) -> Estimate {
        let (value, least) = (value.max(0.0), self.epsilon * floor);
        let lower = (value / (1.0 + self.epsilon)).min(value - least).max(0.0);
        Estimate::within(value, lower, (value / (1.0 - self.epsilon)).max(value + least))
    }
}

impl Family for UnivMon {
    type State = State;

    fn declare() -> Declaration {
        let (summary, statistics) = ("Entropy and the number of keys", [Statistic::Entropy, Statistic::DistinctCount]);
        Declaration::new("univmon", summary, &statistics, Weights::Whole, ErrorKind::RelativeValue)
    }

    fn size(grant: &Grant) -> Result<Sizing, Refusal> {
        let needed = (SPREAD * deviations(grant.delta) / grant.epsilon).powi(2);
        let keys = at_most(MOST_KEYS, needed.max(64.0), "keys in each layer")?;
        let cost = Cost {
            update_ns: 90.0,
            merge_ns: 15_000.0 * keys as f64,
            estimate_ns: 500.0 * keys as f64,
            bytes: sketch_bytes(keys),
            bytes_per_item: ENTRY_BYTES,
        };
        Ok(Sizing::new(&[keys as f64, grant.epsilon], Bound { epsilon: grant.epsilon, delta: grant.delta }, cost))
    }

    fn new(params: &[f64]) -> Result<Self, Refusal> {
        Ok(Self { keys: dimension(params, 0, 1..=MOST_KEYS)?, epsilon: share(params, 1)?, uniter: Uniter::default() })
    }

    fn build(&mut self, items: Items) -> Result<State, Refusal> {
        self.combine(&[], items)
    }

    fn merge(&mut self, parts: &[&State]) -> Result<State, Refusal> {
        self.combine(parts, Items::default())
    }

    fn answer(&mut self, state: &State, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        match (state, ask) {
            (State::Exact(tally), Ask::DistinctCount) => out.push(Estimate::exact(tally.entries.len() as f64)),
            (State::Exact(tally), Ask::Entropy) if tally.mass > 0.0 => {
                let terms = tally.entries.iter().map(|entry| entropy_term(entry.weight.middle(), tally.mass));
                out.push(Estimate::exact(terms.sum()));
            }
            (State::Sketch(sketch), _) if !sketch.top_layer_complete() => {
                return Err(Refusal::new("there are more keys than the layers can sample"));
            }
            (State::Sketch(sketch), Ask::DistinctCount) => out.push(self.bounded(sketch.estimate_cardinality(), 0.0)),
            (State::Sketch(sketch), Ask::Entropy) if sketch.total_weight > 0 => {
                // The library's own entropy is a difference of two large terms, which magnifies the relative error.
                let entropy = sketch.estimate_g_sum(|weight| entropy_term(weight, sketch.estimate_l1()), false);
                out.push(self.bounded(entropy, 1.0));
            }
            (_, Ask::Entropy) => {}
            _ => return Err(Refusal::undeclared()),
        }
        Ok(())
    }

    fn heap_bytes(state: &State) -> usize {
        match state {
            State::Exact(tally) => tally.bytes(),
            State::Sketch(sketch) => {
                let heaps = sketch.layer_heaps.as_slice().iter().map(|heap| heap.memory_bytes()).sum::<usize>();
                let counters = LAYERS * ROWS * sketch.cols * size_of::<i64>();
                size_of::<Layers>() + size_of_val(sketch.layer_sketches.as_slice()) + counters + heaps
            }
        }
    }

    fn encode(&mut self, state: &State, out: &mut Writer) -> Result<(), Refusal> {
        out.u64(matches!(state, State::Sketch(_)).into());
        match state {
            State::Exact(tally) => tally.encode(out),
            State::Sketch(sketch) => out.bytes(&sketch.to_asapv1().map_err(Refusal::new)?),
        }
        Ok(())
    }

    fn decode(&mut self, input: &mut Reader) -> Result<State, Refusal> {
        if input.u64()? == 0 {
            return Heap::decode(input).map(State::Exact);
        }
        let sketch = Layers::from_asapv1(input.bytes()?).map_err(Refusal::new)?;
        if (sketch.heap_size, sketch.rows, sketch.cols, sketch.layers) != (self.keys, ROWS, columns(self.keys), LAYERS)
        {
            return Err(malformed());
        }
        Ok(State::Sketch(Box::new(sketch)))
    }
}
