//! A pane of exact accumulators: three numbers per series, in place of its samples.

use foldhash::HashMap;

use super::{BySeries, SeriesId, TimingId, Weigh};
use crate::model::{Slice, Time};

/// When the samples behind an accumulator lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    pub first: Time,
    pub last: Time,
    pub count: u64,
}

#[derive(Debug)]
pub struct Accumulated {
    pub extent: TimingId,
    /// What these mean is up to the summary definition in the pane's key.
    pub state: [f64; 3],
}

#[derive(Debug)]
pub struct AccumulatorPane {
    pub(super) states: BySeries<Accumulated>,
    extents: Vec<Extent>,
    /// Series that hold something other than plain floats here. Sorted.
    pub foreign: Vec<SeriesId>,
    /// No accumulator stands for more samples than this.
    pub longest_run: usize,
}

impl AccumulatorPane {
    pub fn new(entries: impl Iterator<Item = (SeriesId, Extent, [f64; 3])>, foreign: Vec<SeriesId>) -> Self {
        let (mut extents, mut ids) = (Vec::new(), HashMap::default());
        let states = entries.map(|(id, extent, state)| {
            let extent = *ids.entry(extent).or_insert_with(|| {
                extents.push(extent);
                extents.len() as TimingId - 1
            });
            (id, Accumulated { extent, state })
        });
        let states = BySeries::new(states.collect());
        extents.shrink_to_fit();
        let longest_run = extents.iter().map(|extent| extent.count as usize).max().unwrap_or_default();
        Self { states, extents, foreign, longest_run }
    }

    #[inline(always)]
    pub fn get(&self, id: SeriesId) -> Option<&Accumulated> {
        self.states.get(id)
    }

    pub fn is_inside(&self, slice: Slice) -> bool {
        self.extents.iter().all(|extent| slice.start <= extent.first && extent.last < slice.end)
    }

    pub fn extent_count(&self) -> usize {
        self.extents.len()
    }

    pub fn extent(&self, id: TimingId) -> Extent {
        self.extents[id as usize]
    }
}

impl Weigh for AccumulatorPane {
    fn bytes(&self) -> usize {
        self.states.bytes() + size_of_val(&*self.extents) + size_of_val(&*self.foreign)
    }
}
