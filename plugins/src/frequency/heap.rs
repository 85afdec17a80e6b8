//! The heavy keys of a state, with certain bounds on every key, listed or not.
//!
//! This is the mergeable form of Space-Saving, run on both signs. A heap that was never cut is an exact tally. With
//! `n` keys kept, no range is wider than `mass / (n + 1)`, in any order of merging: a cut that moves the unlisted
//! bound by `d` uses up `d` from each of `n + 1` keys. The library's heaps keep no bound on the keys that they drop,
//! and its `SpaceSaving` takes neither fractions nor negatives.

use foldhash::HashMap;
use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{Answer, Ask, Estimate, Items, Margin, Refusal};

use super::interval::Interval;
use crate::sizing::malformed;

/// The most keys that a sizing may keep.
pub const MOST_KEYS: usize = 1 << 22;
/// What one listed key takes.
pub const ENTRY_BYTES: f64 = size_of::<Entry>() as f64;
/// Up to this mass, the squares and products of weights stay finite.
const MOST_MASS: f64 = 1e150;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub key: u64,
    pub weight: Interval,
}

#[derive(Clone, Debug, Default)]
pub struct Heap {
    /// Each key once, in no particular order.
    pub entries: Vec<Entry>,
    /// Holds the weight of every other key, and so always holds 0.
    pub unlisted: Interval,
    /// The sum of the magnitudes of all that was added.
    pub mass: f64,
}

impl Heap {
    /// Keeps the `n` keys that may weigh most, and up to `n` that may be furthest below zero.
    pub fn cut_to(mut self, n: usize) -> Self {
        if self.entries.len() > n {
            let by_upper = |a: &Entry, b: &Entry| b.weight.upper.total_cmp(&a.weight.upper).then(a.key.cmp(&b.key));
            self.entries.select_nth_unstable_by(n, by_upper);
            let rest = &mut self.entries[n..];
            let negative = rest.iter().filter(|entry| entry.weight.lower < self.unlisted.lower).count().min(n);
            if negative > 0 {
                let by_lower = |a: &Entry, b: &Entry| a.weight.lower.total_cmp(&b.weight.lower).then(a.key.cmp(&b.key));
                rest.select_nth_unstable_by(negative - 1, by_lower);
            }
            self.unlisted = self.entries.drain(n + negative..).fold(self.unlisted, |all, cut| all.hull(cut.weight));
        }
        self.entries.shrink_to_fit();
        self
    }

    /// The heap that takes this one back out of a union.
    pub fn negated(&self) -> Self {
        let entries = self.entries.iter().map(|entry| Entry { weight: -entry.weight, ..*entry }).collect();
        Self { entries, unlisted: -self.unlisted, mass: -self.mass }
    }

    pub fn by_key(&self) -> HashMap<u64, Interval> {
        self.entries.iter().map(|entry| (entry.key, entry.weight)).collect()
    }

    /// Answers from the heap alone.
    pub fn answer(&self, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        let error = self.entries.iter().map(|entry| entry.weight.width()).fold(self.unlisted.width(), f64::max);
        let estimate = |_, weight: Interval| Estimate::within(weight.middle(), weight.lower, weight.upper);
        self.answer_with(estimate, error, ask, out)
    }

    /// Answers with what `estimate` makes of each key and the range that the heap has for it.
    pub fn answer_with(
        &self,
        estimate: impl Fn(u64, Interval) -> Estimate,
        error: f64,
        ask: &Ask,
        out: &mut Answer,
    ) -> Result<(), Refusal> {
        let estimate = |key, weight| estimate(key, weight).of_key(key);
        match *ask {
            Ask::HeavyItems(n) => {
                // Among many candidates some light key collides with a heavy one in every row of a matrix. Choosing by
                // estimate alone would list exactly those, so the heap's range has the last word.
                let score = |entry: &Entry| {
                    let value = estimate(entry.key, entry.weight).value;
                    (entry.weight.narrowed(Interval::point(value)).upper, *entry)
                };
                let mut scored: Vec<_> = self.entries.iter().map(score).collect();
                let listed = scored.len().min(n as usize);
                if listed < scored.len() {
                    scored.select_nth_unstable_by(listed, |a, b| b.0.total_cmp(&a.0).then(a.1.key.cmp(&b.1.key)));
                }
                let Interval { lower, upper } =
                    scored.drain(listed..).fold(self.unlisted, |all, (_, cut)| all.hull(cut.weight));
                let candidates = scored.iter().map(|(_, entry)| estimate(entry.key, entry.weight)).collect();
                out.push_heaviest(n, candidates, Margin { error, unlisted_lower: lower, unlisted_upper: upper });
            }
            Ask::Weights(keys) => {
                let listed = self.by_key();
                keys.iter().for_each(|&key| out.push(estimate(key, *listed.get(&key).unwrap_or(&self.unlisted))));
                out.set_margin(Margin::of_error(error));
            }
            _ => return Err(Refusal::undeclared()),
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>()
    }

    pub fn encode(&self, out: &mut Writer) {
        let interval = |out: &mut Writer, it: Interval| [it.lower, it.upper].into_iter().for_each(|end| out.f64(end));
        out.list(&self.entries, |out, entry| {
            out.u64(entry.key);
            interval(out, entry.weight);
        });
        interval(out, self.unlisted);
        out.f64(self.mass);
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Refusal> {
        let interval = |input: &mut Reader| {
            let (lower, upper) = (input.f64()?, input.f64()?);
            if lower <= upper { Ok(Interval { lower, upper }) } else { Err(malformed()) }
        };
        let entries = input.list(|input| Ok(Entry { key: input.u64()?, weight: interval(input)? }))?.into();
        Ok(Self { entries, unlisted: interval(input)?, mass: input.f64()? })
    }
}

/// Unites heaps and raw items. Its table is reused from one state to the next.
#[derive(Default)]
pub struct Uniter {
    places: HashMap<u64, u32>,
}

impl Uniter {
    /// Lists every key of every part, so nothing is lost until the result is cut.
    pub fn unite<'a>(&mut self, parts: impl IntoIterator<Item = &'a Heap>, items: Items) -> Result<Heap, Refusal> {
        let parts: Vec<_> = parts.into_iter().collect();
        let mass = parts.iter().map(|part| part.mass).chain(items.weighted().map(|(_, weight)| weight.abs())).sum();
        if mass > MOST_MASS {
            return Err(Refusal(format!("the weights add up to more than {MOST_MASS:e}")));
        }
        let point = |(key, weight)| Entry { key, weight: Interval::point(weight) };
        // One value for each series, in order, is what most panes are built from.
        if parts.is_empty() && !items.keys.is_empty() && items.keys.is_sorted_by(|a, b| a < b) {
            return Ok(Heap { entries: items.weighted().map(point).collect(), unlisted: Interval::default(), mass });
        }

        self.places.clear();
        // Clearing takes time in proportion to capacity, which one large state would inflict on all later ones.
        self.places.shrink_to(4 * (items.len() + parts.iter().map(|part| part.entries.len()).sum::<usize>()));
        // A key starts as unlisted in every part, and each part that lists it corrects its own share.
        let unlisted = parts.iter().fold(Interval::default(), |sum, part| sum + part.unlisted);
        let mut entries = Vec::<Entry>::new();
        let mut add = |Entry { key, weight }| {
            let place = *self.places.entry(key).or_insert(entries.len() as u32);
            match entries.get_mut(place as usize) {
                Some(entry) => entry.weight = entry.weight + weight,
                None => entries.push(Entry { key, weight: unlisted + weight }),
            }
        };
        for part in parts {
            part.entries.iter().for_each(|entry| add(Entry { weight: entry.weight.beyond(part.unlisted), ..*entry }));
        }
        items.weighted().map(point).for_each(add);
        Ok(Heap { entries, unlisted, mass })
    }
}
