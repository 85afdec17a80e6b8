//! Joins two tables by hashing the right one.

use foldhash::HashMap;

use super::formula::{Evaluator, match_by_hash};
use super::order::{RowKey, groups, have_one_scale};
use crate::executor::Context;
use crate::model::{Column, Kind, Reason, Result, Table, Value};
use crate::plan::{Formula, JoinKind, Rules};

pub struct Join<'a> {
    pub rules: &'a dyn Rules,
    pub kind: JoinKind,
    pub on: &'a [(usize, usize)],
    pub unites_keys: bool,
    pub condition: Option<&'a Formula>,
}

impl Join<'_> {
    pub fn of(&self, context: &Context, left: &Table, right: &Table) -> Result<Table> {
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = self.on.iter().copied().unzip();
        let (is_of_groups, mut kinds) = (self.kind == JoinKind::Groups, self.on.iter());
        let can_match = |&(one, other): &(usize, usize)| {
            let (one, other) = (&*left.columns[one], &*right.columns[other]);
            let are_decimals = one.of.kind == other.of.kind && matches!(one.of.kind, Kind::Decimal { .. });
            (match_by_hash(one.of.kind, other.of.kind) || are_decimals && have_one_scale(&[one, other]))
                && (!self.unites_keys || one.of == other.of)
        };
        if !is_of_groups && !kinds.all(can_match) {
            return Err(Reason::Unsupported);
        }
        let groups = groups(right, &right_keys);
        let by_key: HashMap<_, _> =
            groups.iter().filter_map(|rows| Some((RowKey(right, &right_keys, *rows.first()?), &rows[..]))).collect();
        let partners = |row| {
            let key = RowKey(left, &left_keys, row);
            by_key.get(&key).filter(|_| is_of_groups || !key.values().any(Value::is_null)).map_or(&[][..], |rows| rows)
        };
        let partners: Vec<_> = (0..left.rows).map(partners).collect();
        let count = partners.iter().map(|rows| rows.len()).sum::<usize>() + left.rows + right.rows;
        let width = left.columns.len() + right.columns.len() + 1 + self.condition.map_or(0, Formula::size);
        let _room = context.store.reserve(count.saturating_mul(2 * width * size_of::<Value>()))?;
        let pairs = (0..).zip(partners).flat_map(|(one, rows)| rows.iter().map(move |&other| (one, other)));
        let mut pairs: Vec<(usize, usize)> = pairs.collect();
        if let Some(condition) = self.condition {
            let (ones, others): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let both = Table::new([left.take(&ones).columns, right.take(&others).columns].concat());
            let kept = Evaluator { rules: self.rules, inputs: &[&both] }.rows_where(condition)?;
            pairs = kept.into_iter().map(|place| pairs[place]).collect();
        }
        let mut is_matched = (vec![false; left.rows], vec![false; right.rows]);
        pairs.iter().for_each(|&(one, other)| (is_matched.0[one], is_matched.1[other]) = (true, true));
        if let JoinKind::Semi | JoinKind::Anti = self.kind {
            let is_kept = |&row: &usize| is_matched.0[row] == (self.kind == JoinKind::Semi);
            return Ok(left.take(&Vec::from_iter((0..left.rows).filter(is_kept))));
        }
        let keeps = [JoinKind::Left, JoinKind::Right].map(|side| self.kind == side || self.kind == JoinKind::Full);
        let mut rows: Vec<_> = pairs.into_iter().map(|(one, other)| [Some(one), Some(other)]).collect();
        rows.extend((0..left.rows).filter(|&row| keeps[0] && !is_matched.0[row]).map(|row| [Some(row), None]));
        rows.extend((0..right.rows).filter(|&row| keeps[1] && !is_matched.1[row]).map(|row| [None, Some(row)]));
        let mut columns = Vec::new();
        for (side, table) in [left, right].into_iter().enumerate() {
            for (place, column) in table.columns.iter().enumerate() {
                let twin = self.on.iter().find(|key| self.unites_keys && side == 0 && key.0 == place);
                let of = column.of.kind.or_null(column.of.nullable || keeps[1 - side] && self.rules.fills_with_null());
                let value = |pair: &[Option<usize>; 2]| match (pair[side], twin.zip(pair[1])) {
                    (Some(row), _) => Ok(column.values[row].clone()),
                    (None, Some((key, row))) => Ok(right.columns[key.1].values[row].clone()),
                    (None, None) => self.rules.filler(of).ok_or(Reason::Unsupported),
                };
                columns.push(Column::new(of, rows.iter().map(value).collect::<Result<_>>()?));
            }
        }
        Ok(Table::new(columns))
    }
}
