//! Turns merged groups into a table, less those that a filter or a limit above them is certain to drop.
//!
//! Decoding a million keys takes far longer than merging their measures. So the operators above are first run on the
//! measures alone, a chunk at a time, and only the groups that get through are decoded.

use std::cmp::Ordering;
use std::sync::Arc;

use super::exact::column;
use super::formula::Evaluator;
use super::order::compare_by;
use super::tiles::Reader;
use crate::model::{Column, ColumnType, Kind, Result, Table, Value};
use crate::panes::{Dictionary, GroupPane, Held};
use crate::plan::{Relation, Rules, SortKey};

/// Its columns stay in the processor's cache.
const CHUNK: usize = 2048;
/// Fewer groups are not sifted.
const FEWEST: usize = 512;

/// Groups with their final measures.
pub struct Groups {
    pub dictionary: Arc<Dictionary>,
    pub pane: Arc<Held<GroupPane>>,
    /// The measures that count, each by its place in the pane and with its type.
    pub measures: Vec<(usize, ColumnType)>,
}

#[derive(Default, Hash)]
pub struct Sieve<'a> {
    /// Filters and projections, from the lowest up.
    steps: Vec<&'a Relation>,
    /// What their result is first sorted by, and how many of its rows are then needed.
    leaders: Option<(SortKey, usize)>,
    reads_keys: bool,
}

impl<'a> Sieve<'a> {
    /// `above` are operators of one input, of which each is the only consumer of the one before.
    pub fn of(keys: usize, measures: usize, mut above: impl Iterator<Item = &'a Relation>) -> Self {
        let mut is_key = [vec![true; keys], vec![false; measures]].concat();
        let mut sieve = Self::default();
        while let Some(relation) = above.next() {
            match relation {
                Relation::Filter(formula) => sieve.reads_keys |= formula.reads(&|column| is_key[column]),
                Relation::Project(formulas) => {
                    let reads = Vec::from_iter(formulas.iter().map(|it| it.reads(&|column| is_key[column])));
                    sieve.reads_keys |=
                        formulas.iter().zip(&reads).any(|(it, &reads)| reads && it.as_column().is_none());
                    is_key = reads;
                }
                Relation::Sort(order) => {
                    if let Some(Relation::Limit { by, offset, count: Some(count) }) = above.next() {
                        let first = order.first().filter(|first| by.is_empty() && !is_key[first.column]);
                        sieve.leaders = first.map(|&first| (first, offset.saturating_add(*count).max(1)));
                    }
                    break;
                }
                _ => break,
            }
            sieve.steps.push(relation);
        }
        sieve
    }

    pub fn is_worthwhile(&self, groups: &Groups) -> bool {
        let drops_rows = self.leaders.is_some() || self.steps.iter().any(|step| matches!(step, Relation::Filter(_)));
        drops_rows && groups.pane.ids.len() >= FEWEST
    }

    /// How many rows are needed, beside those that tie with the last.
    pub fn needed(&self) -> usize {
        self.leaders.map_or(usize::MAX, |(_, count)| count)
    }

    /// The rows that may be needed and `spare` more, in their order, each with a rank that it shares with its ties.
    pub fn ranked(&self, reader: Reader, groups: &Groups, spare: usize) -> Result<Vec<(u32, u32)>> {
        let mut kept = self.sift(reader, groups, spare)?;
        let order = |one: &Value, other: &Value| {
            self.leaders.map_or(Ordering::Equal, |(first, _)| compare_by(reader.rules, &first, one, other))
        };
        kept.sort_unstable_by(|one, other| order(&one.1, &other.1));
        let ties = (0..).zip(kept.chunk_by(|one, other| order(&one.1, &other.1).is_eq()));
        Ok(ties.flat_map(|(rank, ties)| ties.iter().map(move |(row, _)| (*row as u32, rank))).collect())
    }

    pub fn table(&self, reader: Reader, groups: &Groups) -> Result<Table> {
        let mut rows = match self.is_worthwhile(groups) {
            true => Vec::from_iter(self.sift(reader, groups, 0)?.into_iter().map(|(row, _)| row)),
            false => groups.pane.rows().collect(),
        };
        rows.sort_unstable();
        let (dictionary, ids) = (&groups.dictionary, Vec::from_iter(rows.iter().map(|&row| groups.pane.ids[row])));
        let measures = rows.len() * groups.measures.len() * size_of::<Value>();
        let _room = reader.context.store.reserve(dictionary.table_bytes(&ids) + measures)?;
        let mut table = dictionary.table(&ids);
        table.columns.extend(groups.columns(reader.rules, rows.iter().copied())?);
        Ok(table)
    }

    /// Each row comes with what it is sorted by, or with NULL if only the store can order that.
    fn sift(
        &self,
        Reader { context, rules, .. }: Reader,
        groups: &Groups,
        spare: usize,
    ) -> Result<Vec<(usize, Value)>> {
        let (mut kept, mut floor, mut most) = (Vec::<(usize, Value)>::new(), None, CHUNK);
        let (mut room, all) = (context.store.reserve(0)?, groups.pane.rows());
        for start in all.clone().step_by(CHUNK) {
            context.check()?;
            let (table, rows) = self.evaluate(rules, groups, start..all.end.min(start + CHUNK))?;
            match self.leaders.filter(|(first, _)| table.columns[first.column].of.kind.is_ordered()) {
                None => kept.extend(rows.into_iter().map(|row| (row, Value::Null))),
                Some((first, count)) => {
                    let count = count.saturating_add(spare);
                    let order = |one: &Value, other: &Value| compare_by(rules, &first, one, other);
                    let ranked = rows.into_iter().zip(&table.columns[first.column].values);
                    let leading =
                        ranked.filter(|(_, value)| floor.as_ref().is_none_or(|floor| order(value, floor).is_le()));
                    kept.extend(leading.map(|(row, value)| (row, value.clone())));
                    if kept.len() > count && (kept.len() >= most || start + CHUNK >= all.end) {
                        let last =
                            kept.select_nth_unstable_by(count - 1, |one, other| order(&one.1, &other.1)).1.1.clone();
                        kept.retain(|(_, value)| order(value, &last).is_le());
                        (floor, most) = (Some(last), 2 * kept.len() + CHUNK);
                    }
                }
            }
            room.grow_to(kept.capacity() * size_of::<(usize, Value)>())?;
        }
        Ok(kept)
    }

    /// What the steps make of some rows, and which of them are left. Keys that no step computes with have no values.
    fn evaluate(
        &self,
        rules: &dyn Rules,
        groups: &Groups,
        chunk: std::ops::Range<usize>,
    ) -> Result<(Table, Vec<usize>)> {
        let mut table = groups.dictionary.table(if self.reads_keys { &groups.pane.ids[chunk.clone()] } else { &[] });
        table.columns.extend(groups.columns(rules, chunk.clone())?);
        let (mut rows, absent) = (Vec::from_iter(chunk), Column::new(Kind::Nothing.or_null(true), Vec::new()));
        for step in &self.steps {
            table.rows = rows.len();
            let evaluator = Evaluator { rules, inputs: &[&table] };
            table.columns = match step {
                Relation::Project(formulas) => formulas.iter().map(|it| evaluator.column(it)).collect::<Result<_>>()?,
                Relation::Filter(formula) => {
                    let passed = evaluator.rows_where(formula)?;
                    rows = passed.iter().map(|&place| rows[place]).collect();
                    let is_whole = |column: &Column| column.values.len() == table.rows;
                    let taken =
                        |column: &Arc<Column>| if is_whole(column) { column.take(&passed) } else { absent.clone() };
                    table.columns.iter().map(taken).collect()
                }
                _ => continue,
            };
        }
        Ok((table, rows))
    }
}

impl Groups {
    fn columns(&self, rules: &dyn Rules, rows: impl Iterator<Item = usize> + Clone) -> Result<Vec<Arc<Column>>> {
        let values = |place: usize| rows.clone().map(move |row| self.pane.measures[place].get(row));
        self.measures.iter().map(|&(place, of)| column(rules, values(place), of)).collect()
    }
}
