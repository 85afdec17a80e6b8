//! Who the series are. Panes hold ids; all work on labels happens once per set of series, not once per query.

use std::sync::Arc;

use hashbrown::HashTable;

use super::{Identity, Weigh};
use crate::model::{Filter, Grouping, Labels, LabelsBuilder};

/// A series' place in its source's table.
pub type SeriesId = u32;

/// Distinct label sets, numbered as they are first seen. It only grows.
#[derive(Default)]
pub struct SeriesTable {
    labels: Vec<Labels>,
    ids: HashTable<SeriesId>,
    bytes: usize,
}

impl SeriesTable {
    pub fn labels(&self) -> &[Labels] {
        &self.labels
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn find(&self, labels: &LabelsBuilder) -> Option<SeriesId> {
        self.ids.find(labels.fingerprint(), |&id| labels.equals(&self.labels[id as usize])).copied()
    }

    pub fn id_of(&self, labels: &Labels) -> Option<SeriesId> {
        self.ids.find(labels.fingerprint(), |&id| *labels == self.labels[id as usize]).copied()
    }

    pub fn intern_built(&mut self, labels: &LabelsBuilder) -> SeriesId {
        self.find(labels).unwrap_or_else(|| self.add(labels.finish()))
    }

    pub fn intern(&mut self, labels: Labels) -> SeriesId {
        self.id_of(&labels).unwrap_or_else(|| self.add(labels))
    }

    fn add(&mut self, labels: Labels) -> SeriesId {
        let id = self.labels.len() as SeriesId;
        self.ids.insert_unique(labels.fingerprint(), id, |&id| self.labels[id as usize].fingerprint());
        self.bytes += labels.bytes() + 4 * size_of::<SeriesId>();
        self.labels.push(labels);
        id
    }
}

/// The labels of a vector's rows. No two are alike.
#[derive(Debug)]
pub struct SeriesSet {
    /// Names the content, so that what derives from it can be kept. A set that depends on values has none.
    pub identity: Option<Identity>,
    pub labels: Vec<Labels>,
}

impl SeriesSet {
    pub fn passing(labels: Vec<Labels>) -> Arc<Self> {
        Arc::new(Self { identity: None, labels })
    }
}

/// The series of a source that pass a filter.
pub struct Selection {
    /// Ascending; `ids[row]` is the series of `series.labels[row]`.
    pub ids: Vec<SeriesId>,
    pub series: Arc<SeriesSet>,
}

impl Selection {
    pub fn new(table: &[Labels], filter: &Filter, identity: Identity) -> Self {
        let passing = (0..).zip(table).filter(|(_, labels)| filter.matches(labels));
        Self::of_ids(table, passing.map(|(id, _)| id).collect(), identity)
    }

    pub fn of_ids(table: &[Labels], mut ids: Vec<SeriesId>, identity: Identity) -> Self {
        ids.shrink_to_fit();
        let labels = ids.iter().map(|&id| table[id as usize].clone()).collect();
        Self { ids, series: Arc::new(SeriesSet { identity: Some(identity), labels }) }
    }
}

impl Weigh for Selection {
    fn bytes(&self) -> usize {
        self.ids.capacity() * (size_of::<SeriesId>() + size_of::<Labels>())
    }
}

/// Rows mapped to new labels. Rows that come out alike form a group; groups are numbered by their first row.
pub struct Groups {
    pub of_row: Vec<u32>,
    pub series: Arc<SeriesSet>,

    bytes: usize,
}

impl Groups {
    pub fn new(new_labels: impl Iterator<Item = Labels>, identity: Option<Identity>) -> Self {
        let mut table = SeriesTable::default();
        let of_row = new_labels.map(|labels| table.intern(labels)).collect();
        Self::from_table(of_row, table, identity)
    }

    pub fn by(rows: &[Labels], grouping: &Grouping, identity: Option<Identity>) -> Self {
        let (mut table, mut builder) = (SeriesTable::default(), LabelsBuilder::default());
        let of_row = rows.iter().map(|labels| table.intern_built(builder.fill(grouping.project(labels)))).collect();
        Self::from_table(of_row, table, identity)
    }

    fn from_table(of_row: Vec<u32>, table: SeriesTable, identity: Option<Identity>) -> Self {
        let bytes = table.bytes + size_of_val(&*of_row);
        Self { of_row, series: Arc::new(SeriesSet { identity, labels: table.labels }), bytes }
    }

    /// Each row as a group of its own, under the labels that it has.
    pub fn apart(series: Arc<SeriesSet>) -> Self {
        let of_row = Vec::from_iter(0..series.labels.len() as u32);
        Self { bytes: size_of_val(&*of_row), of_row, series }
    }

    pub fn count(&self) -> usize {
        self.series.labels.len()
    }

    /// Whether every row is a group of its own, and so keeps its number.
    pub fn is_one_to_one(&self) -> bool {
        self.count() == self.of_row.len()
    }

    /// The rows of each group.
    pub fn members(&self) -> Vec<Vec<usize>> {
        let mut members = vec![Vec::new(); self.count()];
        self.of_row.iter().enumerate().for_each(|(row, &group)| members[group as usize].push(row));
        members
    }
}

impl Weigh for Groups {
    fn bytes(&self) -> usize {
        self.bytes
    }
}
