//! A column that is looked up by series.

use super::SeriesId;

const NONE: u32 = u32::MAX;

#[derive(Debug)]
pub struct BySeries<T> {
    first: SeriesId,
    /// For each id from `first` on, its place in `items`.
    places: Vec<u32>,
    items: Vec<T>,
}

impl<T> BySeries<T> {
    /// Takes each series at most once.
    pub fn new(entries: Vec<(SeriesId, T)>) -> Self {
        let ids = || entries.iter().map(|entry| entry.0);
        let first = ids().min().unwrap_or_default();
        let mut places = vec![NONE; ids().max().map_or(0, |last| (last - first) as usize + 1)];
        ids().enumerate().for_each(|(place, id)| places[(id - first) as usize] = place as u32);
        let mut items: Vec<T> = entries.into_iter().map(|entry| entry.1).collect();
        items.shrink_to_fit();
        Self { first, places, items }
    }

    #[inline(always)]
    pub fn get(&self, id: SeriesId) -> Option<&T> {
        self.items.get(*self.places.get(id.wrapping_sub(self.first) as usize)? as usize)
    }

    pub fn ids(&self) -> impl Iterator<Item = SeriesId> {
        (self.first..).zip(&self.places).filter(|(_, place)| **place != NONE).map(|(id, _)| id)
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.places) + size_of_val(&*self.items)
    }
}
