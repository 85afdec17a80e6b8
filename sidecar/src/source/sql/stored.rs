//! The two stored objects of a feed, in the `postcard` encoding. A change to them needs a new `KIND`.

use serde::{Deserialize, Serialize};

use crate::model::{Digest, Nanos};
use crate::plan::{Measure, Merge, Rollup};

const KIND: &str = "sql1";
pub const BODY: &str = "_panes";
const MERGES: [Merge; 4] = [Merge::Count, Merge::Sum, Merge::Min, Merge::Max];

/// Feeds that differ only in their measures have names that start alike.
pub fn prefix(rollup: &Rollup) -> String {
    let groups = Rollup { measures: Vec::new(), reads: Vec::new(), ..rollup.clone() };
    format!("{KIND}_{:032x}", Digest::of(groups).0)
}

pub fn body_name(rollup: &Rollup) -> String {
    format!("{}_{:032x}{BODY}", prefix(rollup), Digest::of(&rollup.measures).0)
}

pub fn note_name(body_name: &str) -> String {
    format!("{}_note", body_name.trim_end_matches(BODY))
}

/// Panes with the dictionaries that their ids refer to. It is whole by itself.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Body<'a> {
    pub measures: Measures,
    /// The digest of the rollup's types.
    pub types: u128,
    pub note: Note,
    /// Each by the places of its keys.
    #[serde(borrow)]
    pub dictionaries: Vec<(Vec<usize>, Raw<'a>)>,
    /// Each by its summary and the bounds of its tile.
    #[serde(borrow)]
    pub panes: Vec<(u128, [Nanos; 2], Raw<'a>)>,
}

/// What a body's name does not tell of its rollup.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Measures {
    /// Each merge by its place in `MERGES`, with its argument and its condition.
    all: Vec<(usize, Option<String>, Option<String>)>,
    reads: Vec<String>,
}

/// Which panes of a body were true at a bookmark. A newer one is stored beside the body, since it is small and
/// bookmarks age.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// Random, since replicas write under the same names.
    pub body: u64,
    pub bookmark: Vec<u8>,
    pub are_true: Vec<bool>,
}

/// Bytes that are copied at once, and not one by one.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Raw<'a>(pub &'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Measures {
    pub fn of(rollup: &Rollup) -> Option<Self> {
        let stored = |Measure { merge, argument, condition }: &Measure| {
            Some((MERGES.iter().position(|known| known == merge)?, argument.clone(), condition.clone()))
        };
        Some(Self { all: rollup.measures.iter().map(stored).collect::<Option<_>>()?, reads: rollup.reads.clone() })
    }

    /// The rollup that has these measures, and is otherwise `like`.
    pub fn rollup(self, like: &Rollup) -> Option<Rollup> {
        let measure = |(merge, argument, condition): (usize, _, _)| {
            Some(Measure { merge: *MERGES.get(merge)?, argument, condition })
        };
        let measures = self.all.into_iter().map(measure).collect::<Option<_>>()?;
        Some(Rollup { measures, reads: self.reads, ..like.clone() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::archive::fixture;
    use crate::model::{Column, Kind, Value};
    use crate::panes::fuzzing::{self, edits, mutated};
    use crate::panes::{Dictionary, GroupPane, Packed, PaneStore};

    fn values() -> [Vec<Value>; 3] {
        [Value::Int(-7), Value::Float(0.5), Value::Decimal(-150, 2)].map(|value| vec![value, Value::Null])
    }

    fn dictionary() -> Dictionary {
        let room = PaneStore::new(256 << 20).reserve(0).unwrap();
        Dictionary::new(vec![Kind::Text { bytewise: true }.or_null(true)], room, 1 << 20)
    }

    fn note() -> Note {
        Note { body: 9, bookmark: vec![1, 2], are_true: vec![true] }
    }

    fn body() -> Vec<u8> {
        let (dictionary, keys) = (dictionary(), vec![Value::text("é"), Value::Null]);
        let ids = dictionary.intern(&[Column::new(Kind::Text { bytewise: true }.or_null(true), keys)], 2).unwrap();
        let measures = values().iter().map(|values| Packed::new(values.iter())).collect();
        let (pane, keys) =
            (postcard::to_stdvec(&GroupPane { ids, measures, times: vec![] }).unwrap(), dictionary.encoded());
        let measures = Measures { all: vec![(1, Some("n".into()), None)], reads: vec!["n".into()] };
        let (dictionaries, panes) = (vec![(vec![0], Raw(&keys))], vec![(5, [0, 30], Raw(&pane))]);
        postcard::to_stdvec(&Body { measures, types: 3, note: note(), dictionaries, panes }).unwrap()
    }

    /// The keys of the first pane, and then its measures.
    fn open(bytes: &[u8]) -> Option<Vec<Vec<Value>>> {
        let (body, dictionary): (Body, _) = (postcard::from_bytes(bytes).ok()?, dictionary());
        dictionary.extend_encoded(body.dictionaries.first()?.1.0).ok()?;
        let pane: GroupPane = postcard::from_bytes(body.panes.first()?.2.0).ok()?;
        let ids = Vec::from_iter(pane.ids.iter().copied().filter(|&id| (id as usize) < dictionary.count()));
        let measures = pane.measures.iter().map(|measure| pane.rows().map(|row| measure.get(row)).collect());
        Some([dictionary.table(&ids).columns[0].values.clone()].into_iter().chain(measures).collect())
    }

    #[tokio::test]
    async fn the_feed_of_the_first_format_opens() {
        let (archive, _folder) = fixture::archive();
        let shelf = archive.shelf(&[b"sql feeds"]).unwrap();
        let stored = fixture::read(&archive, &shelf, "sql1_panes", body()).await;
        assert_eq!(open(&stored).unwrap(), [&[vec![Value::text("é"), Value::Null]][..], &values()].concat());
        let stored = fixture::read(&archive, &shelf, "sql1_note", postcard::to_stdvec(&note()).unwrap()).await;
        assert_eq!(postcard::from_bytes(&stored), Ok(note()));
    }

    proptest! {
        #![proptest_config(fuzzing::config())]

        #[test]
        fn a_fuzzed_feed_is_refused_or_can_be_read(edits in edits()) {
            if let Some(columns) = open(&mutated(body(), &edits)) {
                prop_assert!(columns[1..].iter().all(|column| column.len() >= columns[0].len()));
            }
        }
    }
}
