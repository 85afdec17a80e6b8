//! A column that is looked up by series.

use super::SeriesId;

const NONE: u32 = u32::MAX;
/// With fewer than one in so many ids present, they are searched for, since an index would outweigh the items.
const SPARSE: usize = 64;

#[derive(Debug)]
pub struct BySeries<T> {
    first: SeriesId,
    /// For each id from `first` on, its place in `items`.
    places: Vec<u32>,
    /// In place of those, the ascending ids of `items`.
    sparse_ids: Vec<SeriesId>,
    items: Vec<T>,
}

impl<T> BySeries<T> {
    /// Takes each series at most once.
    pub fn new(mut entries: Vec<(SeriesId, T)>) -> Self {
        let first = entries.iter().map(|entry| entry.0).min().unwrap_or_default();
        let span = entries.iter().map(|entry| (entry.0 - first) as usize + 1).max().unwrap_or_default();
        let (mut places, mut sparse_ids) = (Vec::new(), Vec::new());
        if span > SPARSE * entries.len() {
            entries.sort_by_key(|entry| entry.0);
            sparse_ids.extend(entries.iter().map(|entry| entry.0));
        } else {
            places.resize(span, NONE);
            (0..).zip(&entries).for_each(|(place, entry)| places[(entry.0 - first) as usize] = place);
        }
        let mut items: Vec<T> = entries.into_iter().map(|entry| entry.1).collect();
        items.shrink_to_fit();
        Self { first, places, sparse_ids, items }
    }

    #[inline(always)]
    pub fn get(&self, id: SeriesId) -> Option<&T> {
        match self.places.get(id.wrapping_sub(self.first) as usize) {
            Some(&place) => self.items.get(place as usize),
            None => self.search(id),
        }
    }

    #[cold]
    fn search(&self, id: SeriesId) -> Option<&T> {
        self.items.get(self.sparse_ids.binary_search(&id).ok()?)
    }

    pub fn ids(&self) -> impl Iterator<Item = SeriesId> {
        let indexed = (self.first..).zip(&self.places).filter(|(_, place)| **place != NONE).map(|(id, _)| id);
        indexed.chain(self.sparse_ids.iter().copied())
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.places) + size_of_val(&*self.sparse_ids) + size_of_val(&*self.items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_series_far_apart_take_little_room_and_are_all_found() {
        for ids in [vec![9, 3, 4], vec![900_000, 3, 70_000]] {
            let column = BySeries::new(ids.iter().map(|&id| (id, id + 1)).collect());
            assert!(ids.iter().all(|&id| column.get(id) == Some(&(id + 1))));
            assert_eq!([0, 5, 900_001].map(|id| column.get(id)), [None; 3]);
            assert!(column.ids().is_sorted() && column.ids().count() == 3 && column.bytes() < 100);
        }
    }
}
