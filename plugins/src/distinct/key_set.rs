//! `key-set`: every key and how often it was added. One set minus another is a delta, in which added keys count above
//! zero and removed ones below, and merging that delta into the second gives the first.
//!
//! The library's set holds strings without counts, so it could not tell when a key's last occurrence leaves a window.

use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{
    Answer, Ask, Bound, Capability, Cost, Declaration, ErrorKind, Estimate, Family, Grant, Items, Refusal, Sizing,
    Statistic, Weights,
};

use crate::sizing::malformed;

/// By ascending key. No count is zero.
type Counts = Box<[(u64, i64)]>;

/// `key-set`.
pub struct KeySet;

fn summed(counts: impl Iterator<Item = (u64, i64)>) -> Counts {
    let mut counts: Vec<_> = counts.collect();
    // The stable sort merges the runs that sorted parts bring.
    counts.sort_by_key(|&(key, _)| key);
    let sums = counts.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, run.iter().map(|&(_, count)| count).sum()));
    sums.filter(|&(_, count)| count != 0).collect()
}

impl Family for KeySet {
    type State = Counts;

    fn declare() -> Declaration {
        use Capability::*;
        let summary = "Every key, exactly, with added and removed deltas";
        let statistics = [Statistic::KeySet, Statistic::DistinctCount];
        Declaration::new("key-set", summary, &statistics, Weights::Ignored, ErrorKind::Exact).with_capabilities(&[
            Subtract,
            Delete,
            Join,
            OrderFreeMerge,
            CertainBounds,
        ])
    }

    fn size(_grant: &Grant) -> Result<Sizing, Refusal> {
        // It never stops growing, so its costs are stated for the most keys that an answer can hold.
        let (keys, bytes_per_item) = (f64::from(u32::MAX), size_of::<(u64, i64)>() as f64);
        let cost = Cost {
            update_ns: 9.0,
            merge_ns: 12.0 * keys,
            estimate_ns: 0.3 * keys,
            bytes: bytes_per_item * keys,
            bytes_per_item,
        };
        Ok(Sizing::new(&[], Bound { epsilon: 0.0, delta: 0.0 }, cost))
    }

    fn new(_params: &[f64]) -> Result<Self, Refusal> {
        Ok(Self)
    }

    fn build(&mut self, items: Items) -> Result<Counts, Refusal> {
        let mut keys: Vec<_> = items.weighted().map(|(key, _)| key).collect();
        keys.sort_unstable();
        Ok(keys.chunk_by(u64::eq).map(|run| (run[0], run.len() as i64)).collect())
    }

    fn merge(&mut self, parts: &[&Counts]) -> Result<Counts, Refusal> {
        Ok(summed(parts.iter().flat_map(|part| part.iter().copied())))
    }

    fn answer(&mut self, counts: &Counts, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        match ask {
            Ask::Keys => counts.iter().for_each(|&(key, count)| out.push(Estimate::exact(count as f64).of_key(key))),
            Ask::DistinctCount => out.push(Estimate::exact(counts.iter().filter(|(_, n)| *n > 0).count() as f64)),
            _ => return Err(Refusal::undeclared()),
        }
        Ok(())
    }

    fn heap_bytes(counts: &Counts) -> usize {
        size_of_val(&**counts)
    }

    fn encode(&mut self, counts: &Counts, out: &mut Writer) -> Result<(), Refusal> {
        out.list(counts, |out, &(key, count)| [key, count.cast_unsigned()].into_iter().for_each(|n| out.u64(n)));
        Ok(())
    }

    fn decode(&mut self, input: &mut Reader) -> Result<Counts, Refusal> {
        let counts = input.list(|input| Ok((input.u64()?, input.u64()?.cast_signed())))?;
        if counts.is_sorted_by(|a, b| a.0 < b.0) { Ok(counts) } else { Err(malformed()) }
    }

    fn subtract(&mut self, whole: &Counts, part: &Counts) -> Result<Counts, Refusal> {
        Ok(summed(whole.iter().copied().chain(part.iter().map(|&(key, count)| (key, -count)))))
    }

    fn join_size(&mut self, left: &Counts, right: &Counts) -> Result<Estimate, Refusal> {
        let on_right = |key| right.binary_search_by_key(&key, |&(key, _)| key).map_or(0, |at| right[at].1);
        Ok(Estimate::exact(left.iter().fold(0.0, |sum, &(key, count)| sum + count as f64 * on_right(key) as f64)))
    }
}
