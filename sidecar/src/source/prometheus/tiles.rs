//! What a feed remembers of each tile that it has read, long after the pane itself may be evicted.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::model::{Millis, Slice, Time};

pub struct Record {
    /// Missing while only the tile's first part has been read.
    pub checksum: Option<u64>,
    /// When the content was last known to be the store's.
    pub verified: Instant,
    generation: u64,
}

pub struct Tiles {
    width: Millis,
    records: BTreeMap<Time, Record>,
    /// How many changes have been found. A changed tile takes the new count as its generation.
    pub changes: u64,
}

impl Tiles {
    pub fn new(width: Millis) -> Self {
        Self { width, records: BTreeMap::new(), changes: 0 }
    }

    fn starts(&self, slice: Slice) -> std::ops::Range<Time> {
        let first = Slice::around(slice.start, self.width).start;
        first..slice.end.max(first)
    }

    pub fn generation(&self, slice: Slice) -> u64 {
        self.records.range(self.starts(slice)).map(|(_, record)| record.generation).max().unwrap_or_default()
    }

    /// The start of the first tile in `slice` that changed after the count was `changes`.
    pub fn changed_since(&self, changes: u64, slice: Slice) -> Option<Time> {
        self.records.range(self.starts(slice)).find(|(_, record)| record.generation > changes).map(|(&start, _)| start)
    }

    /// How much of `slice` has never been read.
    pub fn unread(&self, slice: Slice) -> Millis {
        let read = self.records.range(self.starts(slice)).filter(|(_, record)| record.checksum.is_some()).count();
        let starts = self.starts(slice);
        let tiles = ((starts.end - starts.start) as u64).div_ceil(self.width as u64) as i64;
        if slice.is_empty() { 0 } else { (tiles - read as i64) * self.width }
    }

    pub fn within(&mut self, slice: Slice) -> impl Iterator<Item = (Slice, &mut Record)> {
        let (starts, width) = (self.starts(slice), self.width);
        self.records.range_mut(starts).map(move |(&start, record)| (Slice::new(start, start + width), record))
    }

    pub fn all(&self) -> impl Iterator<Item = (Slice, &Record)> {
        self.records.iter().map(|(&start, record)| (Slice::new(start, start + self.width), record))
    }

    /// The checksum of each tile, if `slice` is made of tiles that have all been read whole.
    pub fn checksums(&self, slice: Slice) -> Option<Vec<u64>> {
        (!slice.is_empty() && slice.start % self.width == 0 && slice.end % self.width == 0).then_some(())?;
        slice.tiles(self.width).map(|tile| self.records.get(&tile.start)?.checksum).collect()
    }

    /// Notes a whole tile that another process has read, unless this one knows of it.
    pub fn take_up(&mut self, tile: Slice, checksum: u64, verified: Instant) {
        self.records.entry(tile.start).or_insert(Record { checksum: Some(checksum), verified, generation: 0 });
    }

    /// Notes a whole tile as it was just read. Whatever was made from other content is then out of date.
    pub fn read(&mut self, tile: Slice, checksum: u64, verified: Instant) {
        let checksum = Some(checksum);
        if self.records.entry(tile.start).or_insert(Record { checksum, verified, generation: 0 }).checksum != checksum {
            self.change(tile, verified);
        }
        self.records.entry(tile.start).and_modify(|record| (record.checksum, record.verified) = (checksum, verified));
    }

    /// Notes that the first part of a tile is in use.
    pub fn open(&mut self, tile: Slice, verified: Instant) {
        self.records.entry(tile.start).or_insert(Record { checksum: None, verified, generation: 0 });
    }

    /// Notes a whole tile that starts with the part that was in use.
    pub fn seal(&mut self, tile: Slice, checksum: u64, verified: Instant) {
        self.records.entry(tile.start).and_modify(|record| record.checksum = record.checksum.or(Some(checksum)));
        self.read(tile, checksum, verified);
    }

    pub fn change(&mut self, tile: Slice, verified: Instant) {
        self.changes += 1;
        self.records.insert(tile.start, Record { checksum: None, verified, generation: self.changes });
    }
}
