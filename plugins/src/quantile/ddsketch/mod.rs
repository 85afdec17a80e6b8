//! `ddsketch`: quantiles within a share of the value, from counts in buckets of geometrically growing width.

mod blocks;
mod mapping;
mod walk;

use blocks::{Block, Histogram, WIDTH};
use mapping::{Mapping, ROUNDING};
use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{
    Answer, Ask, Bound, Capability, Cost, Declaration, ErrorKind, Estimate, Family, Grant, Items, Refusal, Sizing,
    Statistic, Weights, key_of_value,
};
use walk::Walk;

use super::Extremes;
use crate::sizing::{at_most, dimension, malformed, not_contained};

/// This many values take the room of a typical sketch. The limit is fixed so that an answer does not depend on how its
/// values were split into panes.
const EXACT_LIMIT: u64 = 32;
/// The mapping's table has twelve bits for the bucket.
const MOST_PER_OCTAVE: usize = 4000;
/// With fewer raw values, counting them all is quicker than a second walk.
const FLOOR_PAYS_FROM: usize = 16;
/// The spread of a typical series, for costs.
const TYPICAL_OCTAVES: f64 = 7.0;

pub struct State(Form);

enum Form {
    Exact(Box<[f64]>),
    /// The extremes make a constant series exact. After a subtraction they are only outer limits.
    Sketch {
        blocks: Box<[Block]>,
        count: u64,
        extremes: Extremes,
    },
}

impl State {
    fn count(&self) -> u64 {
        match &self.0 {
            Form::Exact(values) => values.len() as u64,
            Form::Sketch { count, .. } => *count,
        }
    }
}

/// `ddsketch`.
pub struct DdSketch {
    mapping: Mapping,
    histogram: Histogram,
    values: Vec<f64>,
    blocks: Vec<Block>,
    passed: Vec<usize>,
}

fn count_of(parts: &[&State], values: &[f64]) -> u64 {
    parts.iter().map(|part| part.count()).sum::<u64>() + values.len() as u64
}

impl DdSketch {
    /// Gathers everything in `self.values`, if it is all exact and little enough to stay so.
    fn gather_exactly(&mut self, parts: &[&State], values: &[f64], count: u64) -> bool {
        if count > EXACT_LIMIT {
            return false;
        }
        values.clone_into(&mut self.values);
        for part in parts {
            let Form::Exact(values) = &part.0 else { return false };
            self.values.extend(values);
        }
        true
    }

    #[inline]
    fn count_value(&mut self, value: f64, extremes: Extremes) -> Extremes {
        self.histogram.add(self.mapping.bucket(value));
        extremes.with_value(value)
    }

    fn count_values(&mut self, values: &[f64], extremes: Extremes) -> Extremes {
        values.iter().fold(extremes, |extremes, &value| self.count_value(value, extremes))
    }

    fn count_parts(&mut self, parts: &[&State], extremes: Extremes) -> Extremes {
        parts.iter().fold(extremes, |all, part| match &part.0 {
            Form::Exact(values) => self.count_values(values, all),
            Form::Sketch { blocks, extremes, .. } => {
                self.histogram.add_blocks(blocks);
                all.with(*extremes)
            }
        })
    }

    fn counted(&mut self, count: u64, extremes: Extremes) -> State {
        self.histogram.drain_into(&mut self.blocks);
        State(Form::Sketch { blocks: self.blocks.as_slice().into(), count, extremes })
    }

    fn combine(&mut self, parts: &[&State], values: &[f64]) -> State {
        let count = count_of(parts, values);
        if self.gather_exactly(parts, values, count) {
            return State(Form::Exact(self.values.as_slice().into()));
        }
        let extremes = self.count_values(values, Extremes::NONE);
        let extremes = self.count_parts(parts, extremes);
        self.counted(count, extremes)
    }
}

impl Family for DdSketch {
    type State = State;

    fn declare() -> Declaration {
        use Capability::*;
        let summary = "Quantiles within a share of the value";
        Declaration::new("ddsketch", summary, &[Statistic::Quantile], Weights::Ignored, ErrorKind::RelativeValue)
            .with_capabilities(&[Subtract, Delete, OrderFreeMerge, CertainBounds])
    }

    fn size(grant: &Grant) -> Result<Sizing, Refusal> {
        let needed = mapping::per_octave((grant.epsilon - ROUNDING).max(0.0));
        let per_octave = at_most(MOST_PER_OCTAVE, needed, "buckets between two powers of two")? as f64;
        let blocks = (TYPICAL_OCTAVES * per_octave / WIDTH as f64).ceil();
        let cost = Cost {
            update_ns: 4.0,
            merge_ns: 30.0 + 2.0 * blocks,
            estimate_ns: 100.0 + 5.0 * blocks,
            bytes: size_of::<State>() as f64 + size_of::<Block>() as f64 * blocks,
            bytes_per_item: size_of::<f64>() as f64,
        };
        Ok(Sizing::new(&[per_octave], Bound { epsilon: mapping::alpha(per_octave) + ROUNDING, delta: 0.0 }, cost))
    }

    fn new(params: &[f64]) -> Result<Self, Refusal> {
        let mapping = Mapping::new(dimension(params, 0, 1..=MOST_PER_OCTAVE)? as u32);
        let histogram = Histogram::new(mapping.buckets());
        Ok(Self { mapping, histogram, values: Vec::new(), blocks: Vec::new(), passed: Vec::new() })
    }

    fn build(&mut self, items: Items) -> Result<State, Refusal> {
        Ok(self.combine(&[], items.values))
    }

    fn merge(&mut self, parts: &[&State]) -> Result<State, Refusal> {
        Ok(self.combine(parts, &[]))
    }

    fn answer(&mut self, state: &State, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        self.estimate(&[state], Items::default(), ask, out)
    }

    fn estimate(&mut self, parts: &[&State], edge: Items, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        let Ask::Quantiles(quantiles) = ask else { return Err(Refusal::undeclared()) };
        let count = count_of(parts, edge.values);
        if self.gather_exactly(parts, edge.values, count) {
            quantiles.answer_exactly(&mut self.values, out);
            return Ok(());
        }
        let (mut lists, mut listed, mut all) = (Vec::with_capacity(parts.len() + 1), 0, Extremes::NONE);
        for part in parts {
            match &part.0 {
                Form::Exact(values) => all = self.count_values(values, all),
                Form::Sketch { blocks, count, extremes } => {
                    lists.push(&**blocks);
                    listed += count;
                    all = all.with(*extremes);
                }
            }
        }
        // The sketches alone put a floor under a high quantile, and raw values below that floor need no bucket.
        let lowest_rank = quantiles.ranks.iter().copied().fold(1.0, f64::min);
        let lowest = ((lowest_rank * count as f64) as u64).saturating_sub(2);
        let floor = if edge.values.len() >= FLOOR_PAYS_FROM && lowest >= count / 2 && count - lowest <= listed {
            self.mapping.estimate(Walk::new(&lists, count, &mut self.passed).floor_at(lowest)).lower
        } else {
            f64::NEG_INFINITY
        };
        for &value in edge.values {
            if value < floor {
                all.least = f64::NEG_INFINITY;
            } else {
                all = self.count_value(value, all);
            }
        }
        self.histogram.drain_into(&mut self.blocks);
        lists.push(&self.blocks);
        let mut walk = Walk::new(&lists, count, &mut self.passed);
        let value_at = |position| match self.mapping.estimate(walk.bucket_at(position)) {
            nan if nan.value.is_nan() => nan,
            it => Estimate::within(all.clamp(it.value), all.clamp(it.lower), all.clamp(it.upper)),
        };
        quantiles.answer(count, value_at, out);
        Ok(())
    }

    fn heap_bytes(state: &State) -> usize {
        match &state.0 {
            Form::Exact(values) => size_of_val(&**values),
            Form::Sketch { blocks, .. } => size_of_val(&**blocks),
        }
    }

    fn encode(&mut self, state: &State, out: &mut Writer) -> Result<(), Refusal> {
        out.u64(matches!(state.0, Form::Sketch { .. }).into());
        match &state.0 {
            Form::Exact(values) => out.f64s(values),
            Form::Sketch { blocks, extremes, .. } => {
                out.list(blocks, |out, block| block.encode(out));
                out.f64(extremes.least);
                out.f64(extremes.greatest);
            }
        }
        Ok(())
    }

    fn decode(&mut self, input: &mut Reader) -> Result<State, Refusal> {
        if input.u64()? == 0 {
            return Ok(State(Form::Exact(input.f64s()?)));
        }
        let blocks = input.list(Block::decode)?;
        let mapped = |block: &Block| block.number() as usize * WIDTH < self.mapping.buckets();
        if !blocks.is_sorted_by_key(Block::number) || !blocks.iter().all(mapped) {
            return Err(malformed());
        }
        let count =
            blocks.iter().try_fold(0, |sum: u64, block| sum.checked_add(block.total())).ok_or_else(malformed)?;
        Ok(State(Form::Sketch { blocks, count, extremes: Extremes { least: input.f64()?, greatest: input.f64()? } }))
    }

    fn subtract(&mut self, whole: &State, part: &State) -> Result<State, Refusal> {
        if let (Form::Exact(whole), Form::Exact(part)) = (&whole.0, &part.0) {
            let mut left = whole.to_vec();
            for &gone in part {
                let place = left.iter().position(|&value| key_of_value(value) == key_of_value(gone));
                left.swap_remove(place.ok_or_else(not_contained)?);
            }
            return Ok(State(Form::Exact(left.into())));
        }
        self.count_parts(&[part], Extremes::NONE);
        self.histogram.drain_into(&mut self.blocks);
        let extremes = self.count_parts(&[whole], Extremes::NONE);
        self.histogram.remove_blocks(&self.blocks)?;
        Ok(self.counted(whole.count() - part.count(), extremes))
    }
}
