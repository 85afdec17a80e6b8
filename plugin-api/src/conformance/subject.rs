//! One statistic of one family at one sizing, with the calls that the checks make.

use super::truth::Truth;
use super::{Data, Failure, Outcome, Score, Shape};
use crate::host::{Batch, Error, Estimates, Family, Part, Parts, Sketches};
use crate::{Ask, Capability, Grant, Quantiles, RankMethod, Sizing, Statistic, Weights};

const RANKS: [f64; 8] = [0.0, 0.01, 0.25, 0.5, 0.9, 0.99, 1.0, 1.5];
const HEAVY_ITEMS: u32 = 5;
const PANES: u32 = 5;
/// A family that needs more than this to outgrow its exact form is checked below that size.
pub(super) const MOST_ITEMS: usize = 60_000;

/// A family under test.
pub struct Subject<'a> {
    pub(super) family: &'a Family,
    pub(super) sizing: Sizing,
    pub(super) statistic: Statistic,
}

/// Two columns, to be cut at `offsets`.
pub(super) fn batch<'a>(data: &'a Data, offsets: &'a [u32]) -> Batch<'a> {
    Batch { offsets, keys: &data.keys, values: &data.values }
}

impl<'a> Subject<'a> {
    pub fn new(family: &'a Family, statistic: Statistic, grant: &Grant) -> Result<Self, Error> {
        Ok(Self { family, sizing: family.size(&grant.with_capacity(grant.capacity.max(HEAVY_ITEMS)))?, statistic })
    }

    pub fn sizing(&self) -> &Sizing {
        &self.sizing
    }

    /// Enough generated items for a state to outgrow its exact form, going by the declared cost.
    pub fn items(&self) -> usize {
        ((4.0 * self.sizing.cost.bytes / self.sizing.cost.bytes_per_item) as usize).max(1000)
    }

    /// Scores `count` trials. Each cuts `items` fresh items into panes of random lengths and a raw edge, merges some of
    /// the panes, and asks about the whole as a query would.
    pub fn trials(&self, shape: Shape, count: u64, items: usize) -> Result<Score, Failure> {
        let (params, mut score) = (&self.sizing.params, Score::default());
        for seed in 0..count {
            let data = self.data(shape, items, self.family.declaration().weights, seed);
            let mut random = fastrand::Rng::with_seed(!seed);
            let mut cuts: Vec<_> = (0..PANES).map(|_| random.u32(..=items as u32)).chain([0]).collect();
            cuts.sort_unstable();
            let panes = self.family.build(params, batch(&data, &cuts))?;
            let part = |column, row| Part { column, row };
            let early = [part(0, 2), part(0, 0), part(0, 1)];
            let merged = self.family.merge(params, Parts { columns: &[&panes], offsets: &[0, 3], parts: &early })?;
            let all: Vec<_> = (3..PANES).map(|row| part(0, row)).chain([part(1, 0)]).collect();
            let parts = Parts { columns: &[&panes, &merged], offsets: &[0, all.len() as u32], parts: &all };
            let edge = [cuts[PANES as usize], items as u32];
            self.judge(&data, &mut score, |ask| self.family.estimate(params, parts, Some(batch(&data, &edge)), ask))?;
        }
        Ok(score)
    }

    pub(super) fn data(&self, shape: Shape, count: usize, weights: Weights, seed: u64) -> Data {
        match self.statistic {
            Statistic::Quantile => Data::values(shape, count, seed),
            // Entropy means nothing for negative weights.
            Statistic::Entropy if weights == Weights::Finite => {
                Data::weighted(shape, count, Weights::NonNegative, seed)
            }
            _ => Data::weighted(shape, count, weights, seed),
        }
    }

    pub(super) fn build(&self, data: &Data) -> Result<Sketches, Error> {
        self.family.build(&self.sizing.params, batch(data, &[0, data.items().len() as u32]))
    }

    /// Merges the only state of each column.
    pub(super) fn merge(&self, columns: &[&Sketches]) -> Result<Sketches, Error> {
        let parts: Vec<_> = (0..columns.len() as u32).map(|column| Part { column, row: 0 }).collect();
        self.family.merge(&self.sizing.params, Parts { columns, offsets: &[0, parts.len() as u32], parts: &parts })
    }

    /// Puts the statistic's questions about `data` to `put`.
    pub(super) fn ask(&self, data: &Data, mut put: impl FnMut(&Ask) -> Outcome) -> Outcome {
        let quantiles = |method| Ask::Quantiles(Quantiles { ranks: &RANKS, method });
        let some_keys = data.keys.iter().step_by(data.keys.len() / 7 + 1).copied();
        let keys: Vec<_> = some_keys.chain([0x5eed]).collect();
        match self.statistic {
            Statistic::Quantile => put(&quantiles(RankMethod::Interpolated)).and(put(&quantiles(RankMethod::Nearest))),
            Statistic::HeavyItems => put(&Ask::HeavyItems(HEAVY_ITEMS)),
            Statistic::Weight => put(&Ask::Weights(&keys)),
            Statistic::DistinctCount => put(&Ask::DistinctCount),
            Statistic::Entropy => put(&Ask::Entropy),
            Statistic::KeySet => put(&Ask::Keys),
            Statistic::Unknown => Ok(()),
        }
    }

    pub(super) fn truth(&self, data: &Data) -> Truth {
        let declaration = self.family.declaration();
        Truth::new(data.items(), declaration.weights, declaration.error, self.sizing.bound.epsilon)
    }

    pub(super) fn judge(
        &self,
        data: &Data,
        score: &mut Score,
        put: impl Fn(&Ask) -> Result<Estimates, Error>,
    ) -> Outcome {
        let truth = self.truth(data);
        self.ask(data, |ask| {
            let estimates = put(ask)?;
            truth.judge(ask, estimates.row(0), estimates.margin(0), score)
        })
    }

    pub(super) fn judge_state(&self, data: &Data, state: &Sketches, score: &mut Score) -> Outcome {
        self.judge(data, score, |ask| self.family.answer(state, ask))
    }

    pub(super) fn keeps_bound(&self, score: Score) -> Outcome {
        score.keeps(self.sizing.bound, self.family.declaration().has(Capability::CertainBounds))
    }
}
