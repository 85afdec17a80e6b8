//! Gets the panes of a window: those that are resident, and the rest from the store.

use std::sync::Arc;

use super::{Fetch, Step, TableScan};
use crate::executor::Context;
use crate::model::{Digest, FOREVER, Nanos, Reason, Result, Slice, Table};
use crate::panes::{Codec, Derived, Dictionary, Encoded, GroupPane, Held, Key, Lasting, Packed, Weigh};
use crate::plan::Rules;

/// One fetch takes neighbouring tiles together until it is expected to give so many rows.
const ROWS_PER_FETCH: usize = 200_000;

pub type PaneRows = (Arc<Held<GroupPane>>, std::ops::Range<usize>);

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub context: &'a Context,
    pub rules: &'a dyn Rules,
    pub scan: &'a dyn TableScan,
}

/// A kind of pane.
pub trait Summary {
    type Pane: Weigh;

    fn definition(&self) -> Digest;

    fn codec(&self) -> Box<dyn Codec<Self::Pane>>;

    /// How to fetch one tile. Tiles that are fetched whole and uncut may be fetched together.
    fn fetch(&self, tile: Slice) -> Fetch<'_>;

    /// The pane of these rows of what was fetched.
    fn build(&self, table: &Table, rows: Vec<usize>) -> Result<Self::Pane>;
}

/// Panes that hold what was fetched as it is. Their groups are by the first `keys` columns.
pub struct Plain<'a> {
    pub dictionary: &'a Dictionary,
    pub keys: usize,
    pub step: Step,
    pub hashes_last_key: bool,
}

impl Summary for Plain<'_> {
    type Pane = GroupPane;

    fn codec(&self) -> Box<dyn Codec<Self::Pane>> {
        Box::new(Derived)
    }

    fn definition(&self) -> Digest {
        Digest::of((self.keys, self.step, self.hashes_last_key))
    }

    fn fetch(&self, tile: Slice) -> Fetch<'_> {
        Fetch { hashes_last_key: self.hashes_last_key, ..Fetch::of(tile, self.step) }
    }

    fn build(&self, table: &Table, mut rows: Vec<usize>) -> Result<GroupPane> {
        let (mut columns, mut times) = (&table.columns[self.keys..], Vec::new());
        if self.step == Step::Instant {
            let all = times_of(table)?;
            rows.sort_by_key(|&row| all[row]);
            (columns, times) = (&columns[..columns.len() - 1], rows.iter().map(|&row| all[row]).collect());
        }
        let keys = Table { columns: table.columns[..self.keys].into(), rows: table.rows }.take(&rows);
        let measures = columns.iter().map(|column| Packed::new(rows.iter().map(|&row| &column.values[row]))).collect();
        Ok(GroupPane { ids: self.dictionary.intern(&keys.columns, keys.rows)?, measures, times })
    }
}

fn times_of(table: &Table) -> Result<Vec<Nanos>> {
    let times = table.columns.last().into_iter().flat_map(|column| &column.values);
    times.map(|time| Nanos::try_from(time.to_int()?).ok()).collect::<Option<_>>().ok_or(Reason::StoreError)
}

impl Reader<'_> {
    pub fn keys(&self) -> usize {
        self.scan.rollup().keys.len()
    }

    /// The dictionary of the first so many keys.
    pub fn dictionary(&self, keys: usize) -> Result<Arc<Dictionary>> {
        self.scan.dictionary(&Vec::from_iter(0..keys))
    }

    /// The pane of a tile, if it is resident in either form.
    pub fn resident<P: Weigh>(&self, key: &Key, codec: impl FnOnce() -> Box<dyn Codec<P>>) -> Option<Arc<Held<P>>> {
        let store = &self.context.store;
        let decoded = || {
            let (encoded, codec) = (store.get::<Encoded>(key)?, codec());
            let pane = store.hold(codec.decode(&encoded.0)?).ok()?;
            self.keep(*key, &pane, codec);
            Some(pane)
        };
        // Another run may have decoded it between the first two looks.
        store.get(key).or_else(decoded).or_else(|| store.get(key))
    }

    pub fn keep<P: Weigh>(&self, key: Key, pane: &Arc<Held<P>>, codec: Box<dyn Codec<P>>) {
        self.context.store.insert(key, pane);
        self.scan.offer(key, Lasting::new(pane, move |pane| codec.encode(pane)));
    }

    /// The cut tiles, each with the rows that are in the window.
    pub fn edges(&self, plain: Plain) -> Result<Vec<PaneRows>> {
        let cover = self.scan.cover();
        let panes = self.panes(&Plain { step: Step::Instant, ..plain }, &cover.cut)?;
        Ok(panes.into_iter().map(|pane| (pane.clone(), pane.within(cover.window))).collect())
    }

    pub fn panes<S: Summary>(&self, summary: &S, tiles: &[Slice]) -> Result<Vec<Arc<Held<S::Pane>>>> {
        let (store, definition) = (&self.context.store, summary.definition());
        let keys: Vec<_> = tiles.iter().map(|&tile| self.scan.key(definition, tile)).collect();
        let mut panes: Vec<_> = keys.iter().map(|key| self.resident(key, || summary.codec())).collect();
        let missing: Vec<_> = (0..tiles.len()).filter(|&place| panes[place].is_none()).collect();
        let wanted: Vec<_> = missing.iter().map(|&place| tiles[place]).collect();
        let _turn = (!missing.is_empty()).then(|| self.scan.turn(&wanted)).transpose()?;
        // Whoever had the turn before may have fetched the same.
        missing.iter().for_each(|&place| panes[place] = self.resident(&keys[place], || summary.codec()));
        let mut rows_per_nano = f64::INFINITY;
        while let Some(first) = panes.iter().position(Option::is_none) {
            self.context.check()?;
            let (mut fetch, width) = (summary.fetch(tiles[first]), tiles[first].width());
            let can_join = fetch.step == Step::Whole && fetch.heaviest.is_none();
            let most = if can_join { (ROWS_PER_FETCH as f64 / rows_per_nano / width as f64) as usize } else { 0 };
            let follows = |&next: &usize| {
                let is_alike = tiles[next].width() == width && tiles[next].end != FOREVER;
                panes[next].is_none() && is_alike && tiles[next].start == tiles[next - 1].end
            };
            let count = 1 + (first + 1..tiles.len()).take(most.min(24)).take_while(follows).count();
            if count > 1 {
                (fetch.slice.end, fetch.step) = (tiles[first + count - 1].end, Step::Every(width));
            }
            let (mut table, mut rows) = (self.scan.fetch(&fetch)?, vec![Vec::new(); count]);
            let _room = store.reserve(2 * table.bytes())?;
            rows_per_nano = (table.rows + 1000) as f64 / fetch.slice.width() as f64;
            if count > 1 {
                for (row, time) in times_of(&table)?.into_iter().enumerate() {
                    rows.get_mut(((time - fetch.slice.start) / width) as usize).ok_or(Reason::StoreError)?.push(row);
                }
                table.columns.pop();
            } else {
                rows[0].extend(0..table.rows);
            }
            for (place, rows) in (first..).zip(rows) {
                self.keep(keys[place], panes[place].insert(store.hold(summary.build(&table, rows)?)?), summary.codec());
            }
        }
        Ok(panes.into_iter().flatten().collect())
    }
}
