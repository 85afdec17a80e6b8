//! The stored form of what a feed knows of its tiles.

use std::sync::Arc;
use std::time::Instant;

use prost::Message;

use super::super::Signals;
use super::super::load::{Density, WIDTHS};
use super::anchor::Anchor;
use crate::archive::Shelf;
use crate::model::{Millis, Slice, Time};

pub const INDEX: &str = "index";
/// No query reaches further from the epoch, so sums of times cannot overflow.
const FURTHEST: Time = 1 << 56;

pub struct Index {
    pub width: Millis,
    pub density: Density,
    /// In time order. The last may be the first part of a tile.
    pub tiles: Vec<Tile>,
    pub anchor: Option<Arc<Anchor>>,
}

#[derive(Clone)]
pub struct Tile {
    pub slice: Slice,
    pub checksum: u64,
    /// The samples were the store's at some time after this reading.
    pub signals: Arc<Signals>,
    /// Whether that time came after the anchor.
    pub is_anchored: bool,
}

#[derive(Message)]
struct IndexMessage {
    #[prost(uint32, tag = "1")]
    width: u32,
    #[prost(uint32, tag = "2")]
    series: u32,
    #[prost(uint32, tag = "3")]
    interval: u32,
    /// Each as JSON.
    #[prost(string, repeated, tag = "4")]
    readings: Vec<String>,
    #[prost(message, repeated, tag = "5")]
    tiles: Vec<TileMessage>,
    #[prost(message, optional, tag = "6")]
    anchor: Option<AnchorMessage>,
}

#[derive(Message)]
struct TileMessage {
    #[prost(sint64, tag = "1")]
    start: Time,
    #[prost(uint32, tag = "2")]
    width: u32,
    #[prost(fixed64, tag = "3")]
    checksum: u64,
    #[prost(uint32, tag = "4")]
    reading: u32,
    #[prost(bool, tag = "5")]
    is_anchored: bool,
}

#[derive(Message)]
struct AnchorMessage {
    #[prost(sint64, tag = "1")]
    from: Time,
    #[prost(fixed64, repeated, tag = "2")]
    series: Vec<u64>,
    #[prost(uint32, tag = "3")]
    reading: u32,
}

impl Index {
    /// Blocks.
    pub fn read(shelf: &Shelf, until: Option<Instant>) -> Option<Self> {
        let index = Self::decode(&shelf.block_on(shelf.get(INDEX, until))?.payload);
        if index.is_none() {
            shelf.discard(INDEX);
        }
        index
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        let mut readings: Vec<Arc<Signals>> = Vec::new();
        let mut place = |signals: &Arc<Signals>| {
            readings.iter().position(|known| known == signals).unwrap_or_else(|| {
                readings.push(signals.clone());
                readings.len() - 1
            }) as u32
        };
        let tile = |&Tile { slice, checksum, ref signals, is_anchored }| TileMessage {
            start: slice.start,
            width: slice.width() as u32,
            checksum,
            reading: place(signals),
            is_anchored,
        };
        let tiles = self.tiles.iter().map(tile).collect();
        let anchor = self.anchor.as_ref();
        let anchor =
            anchor.map(|it| AnchorMessage { from: it.from, series: it.series.clone(), reading: place(&it.signals) });
        let message = IndexMessage {
            width: self.width as u32,
            series: self.density.series as u32,
            interval: self.density.interval as u32,
            readings: readings.iter().map(|signals| serde_json::to_string(signals).ok()).collect::<Option<_>>()?,
            tiles,
            anchor,
        };
        Some(message.encode_to_vec())
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        let IndexMessage { width, series, interval, readings, tiles, anchor } = Message::decode(payload).ok()?;
        let width = Some(Millis::from(width)).filter(|width| WIDTHS.contains(width) && interval > 0)?;
        let readings: Vec<Arc<Signals>> =
            readings.iter().map(|text| serde_json::from_str(text).ok()).collect::<Option<_>>()?;
        let is_time = |time: Time| (-FURTHEST..FURTHEST).contains(&time);
        let tile = |stored: TileMessage| {
            let TileMessage { start, checksum, reading, is_anchored, .. } = stored;
            (is_time(start) && start % width == 0 && Millis::from(stored.width) <= width).then_some(())?;
            let slice = Slice::new(start, start + Millis::from(stored.width));
            Some(Tile { slice, checksum, signals: readings.get(reading as usize)?.clone(), is_anchored })
        };
        let tiles: Vec<_> = tiles.into_iter().map(tile).collect::<Option<_>>()?;
        tiles.is_sorted_by(|one, next| one.slice.width() == width && one.slice.end <= next.slice.start).then_some(())?;
        let anchor = match anchor {
            None => None,
            Some(AnchorMessage { from, series, reading }) => {
                (is_time(from) && series.is_sorted()).then_some(())?;
                Some(Anchor { from, series, signals: readings.get(reading as usize)?.clone() }.into())
            }
        };
        Some(Self {
            width,
            density: Density { series: series.into(), interval: interval.into(), slowness: 1.0 },
            tiles,
            anchor,
        })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::super::super::signals::tests::reading;
    use super::*;
    use crate::panes::fuzzing::{self, edits, mutated};

    pub fn index() -> Index {
        let tile = |start, end, moved: &[_]| Tile {
            slice: Slice::new(start, end),
            checksum: u64::MAX,
            signals: reading(moved).into(),
            is_anchored: true,
        };
        Index {
            width: 60_000,
            density: Density { series: 9.0, interval: 15_000, slowness: 1.0 },
            tiles: vec![
                tile(-60_000, 0, &[]),
                tile(60_000, 120_000, &[("head_samples", 1)]),
                tile(120_000, 120_500, &[]),
            ],
            anchor: Some(Anchor { from: 120_500, series: vec![1, 7], signals: reading(&[]).into() }.into()),
        }
    }

    #[test]
    fn an_index_comes_back_as_it_was() {
        let payload = index().encode().unwrap();
        let back = Index::decode(&payload).unwrap();
        assert!(
            back.tiles
                .iter()
                .zip(index().tiles)
                .all(|(back, tile)| (back.slice, &back.signals) == (tile.slice, &tile.signals))
        );
        assert_eq!(back.encode().unwrap(), payload);
    }

    proptest! {
        #![proptest_config(fuzzing::config())]

        #[test]
        fn a_fuzzed_index_is_refused_or_well_formed(edits in edits()) {
            let tiles = Index::decode(&mutated(index().encode().unwrap(), &edits)).map_or(Vec::new(), |index| index.tiles);
            prop_assert!(tiles.is_sorted_by(|one, next| one.slice.end <= next.slice.start));
            tiles.iter().for_each(|tile| _ = reading(&[]).unchanged_since(&tile.signals));
        }
    }
}
