//! The stored form of a pane of accumulators.

use bytes::Bytes;
use prost::Message;

use super::{Intern, Stored, series};
use crate::model::{Labels, Time};
use crate::panes::{AccumulatorPane, Extent};

#[derive(Message)]
struct Accumulators {
    #[prost(sint64, tag = "1")]
    origin: Time,
    #[prost(bytes = "vec", tag = "2")]
    series: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    foreign: Vec<u8>,
    /// Three for each series: from `origin` to its first sample, from there to its last, and how many it has.
    #[prost(uint32, repeated, tag = "4")]
    extents: Vec<u32>,
    /// Three for each series.
    #[prost(double, repeated, tag = "5")]
    states: Vec<f64>,
}

impl Stored for AccumulatorPane {
    fn encode(&self, table: &[Labels]) -> Vec<u8> {
        let all = || self.states.ids().filter_map(|id| self.get(id));
        let extents = || all().map(|one| self.extent(one.extent));
        let origin = extents().map(|extent| extent.first).min().unwrap_or_default();
        let numbers = |Extent { first, last, count }| [(first - origin) as u32, (last - first) as u32, count as u32];
        let stored = Accumulators {
            origin,
            series: series::encode(self.states.ids(), table),
            foreign: series::encode(self.foreign.iter().copied(), table),
            extents: extents().flat_map(numbers).collect(),
            states: all().flat_map(|one| one.state).collect(),
        };
        stored.encode_to_vec()
    }

    fn decode(payload: Bytes, intern: Intern) -> Option<Self> {
        let stored = Accumulators::decode(payload).ok()?;
        let series = series::decode(&stored.series, intern)?;
        ([stored.extents.len(), stored.states.len()] == [3 * series.len(); 2]).then_some(())?;
        let mut foreign: Vec<_> = series::decode(&stored.foreign, intern)?.into_iter().map(|one| one.0).collect();
        foreign.sort_unstable();
        let extent = |&[since, span, count]: &[u32; 3]| {
            let first = stored.origin.checked_add(since.into())?;
            (count > 0).then_some(Extent { first, last: first.checked_add(span.into())?, count: count.into() })
        };
        let extents: Vec<_> = stored.extents.as_chunks().0.iter().map(extent).collect::<Option<_>>()?;
        let entries = series.iter().zip(extents).zip(stored.states.as_chunks().0);
        Some(Self::new(entries.map(|((series, extent), state)| (series.0, extent, *state)), foreign))
    }
}
