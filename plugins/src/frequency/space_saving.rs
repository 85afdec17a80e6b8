//! `space-saving`: a heap alone. Its bounds always hold, whatever the signs, so it can certify an exact top-k.

use transom_plugin_api::codec::{Reader, Writer};
use transom_plugin_api::{
    Answer, Ask, Bound, Capability, Cost, Declaration, ErrorKind, Family, Grant, Items, Refusal, Sizing, Statistic,
    Weights,
};

use super::heap::{ENTRY_BYTES, Heap, MOST_KEYS, Uniter};
use crate::sizing::{at_most, dimension};

/// `space-saving`.
pub struct SpaceSaving {
    keys: usize,
    uniter: Uniter,
}

impl Family for SpaceSaving {
    type State = Heap;

    fn declare() -> Declaration {
        let summary = "Heavy keys with bounds that always hold, for weights of either sign";
        let statistics = [Statistic::HeavyItems, Statistic::Weight];
        Declaration::new("space-saving", summary, &statistics, Weights::Finite, ErrorKind::ShareOfL1)
            .with_capabilities(&[Capability::CertainBounds])
    }

    fn size(grant: &Grant) -> Result<Sizing, Refusal> {
        let keys = at_most(MOST_KEYS, grant.epsilon.recip().max(grant.capacity.into()), "keys")? as f64;
        let cost = Cost {
            update_ns: 15.0,
            merge_ns: 6.0 * keys,
            estimate_ns: 200.0 + 12.0 * keys,
            bytes: ENTRY_BYTES * keys,
            bytes_per_item: ENTRY_BYTES,
        };
        Ok(Sizing::new(&[keys], Bound { epsilon: keys.recip(), delta: 0.0 }, cost))
    }

    fn new(params: &[f64]) -> Result<Self, Refusal> {
        Ok(Self { keys: dimension(params, 0, 1..=MOST_KEYS)?, uniter: Uniter::default() })
    }

    fn build(&mut self, items: Items) -> Result<Heap, Refusal> {
        Ok(self.uniter.unite([], items)?.cut_to(self.keys))
    }

    fn merge(&mut self, parts: &[&Heap]) -> Result<Heap, Refusal> {
        Ok(self.uniter.unite(parts.iter().copied(), Items::default())?.cut_to(self.keys))
    }

    fn answer(&mut self, heap: &Heap, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        heap.answer(ask, out)
    }

    fn estimate(&mut self, parts: &[&Heap], edge: Items, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        self.uniter.unite(parts.iter().copied(), edge)?.answer(ask, out)
    }

    fn heap_bytes(heap: &Heap) -> usize {
        heap.bytes()
    }

    fn encode(&mut self, heap: &Heap, out: &mut Writer) -> Result<(), Refusal> {
        heap.encode(out);
        Ok(())
    }

    fn decode(&mut self, input: &mut Reader) -> Result<Heap, Refusal> {
        Heap::decode(input)
    }
}
