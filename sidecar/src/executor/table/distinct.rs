//! Counts each group's distinct values exactly, without listing them: a pair of a group and a value is one bit.

use super::Step;
use super::aggregate::result_type;
use super::sieve::Groups;
use super::tiles::{Plain, Reader};
use crate::model::{ColumnType, Kind, Result};
use crate::panes::{GroupPane, Packed, Weigh};
use crate::plan::Fold;

/// The pairs that some rows have.
#[derive(Clone, Default)]
struct Members {
    /// By the id of a pair.
    bits: Vec<u64>,
    /// By the id of a group: 0 if it has no rows, and otherwise 1 more than it has pairs.
    counts: Vec<u32>,
}

impl Weigh for Members {
    fn bytes(&self) -> usize {
        size_of_val(&*self.bits) + size_of_val(&*self.counts)
    }
}

impl Members {
    fn has(&self, pair: u32) -> bool {
        self.bits.get(pair as usize / 64).is_some_and(|word| word >> (pair % 64) & 1 == 1)
    }
}

/// Whether equal values of these types always have one id, which 0 and -0, or 1.0 and 1.00, have not.
pub fn suits(keys: &[ColumnType]) -> bool {
    !keys.iter().any(|of| matches!(of.kind, Kind::Float { .. } | Kind::Decimal { scale: None, .. } | Kind::List))
}

/// The values are the last key. `count` is the measure that says how often each occurs.
pub fn read(reader: Reader, count: usize) -> Result<Groups> {
    let (keys, types) = (reader.keys(), reader.scan.types());
    let (pairs, groups, by) = (&*reader.dictionary(keys)?, reader.dictionary(keys - 1)?, Vec::from_iter(0..keys - 1));
    let with = |before: Option<&Members>, parts: &[(&GroupPane, std::ops::Range<usize>)]| {
        let group_of = groups.ids_of(pairs, &by)?;
        let Members { mut bits, mut counts } = before.cloned().unwrap_or_default();
        bits.resize(group_of.len().div_ceil(64), 0);
        counts.resize(groups.count(), 0);
        for (pane, rows) in parts {
            reader.context.check()?;
            pane.measures[count].each(rows.clone(), |row, occurrences| {
                let pair = pane.ids[row] as usize;
                let (word, bit) = (&mut bits[pair / 64], 1 << (pair % 64));
                if *word & bit == 0 {
                    let (count, occurs) = (&mut counts[group_of[pair] as usize], occurrences.to_int() > Some(0));
                    *count = (*count).max(1) + u32::from(occurs);
                    *word |= if occurs { bit } else { 0 };
                }
            });
        }
        Ok(Members { bits, counts })
    };
    let plain = Plain { dictionary: pairs, keys, step: Step::Whole, hashes_last_key: false };
    let interior = reader.interior_as(&plain, |before, panes| {
        with(before, &Vec::from_iter(panes.iter().map(|&pane| (pane, pane.rows()))))
    })?;
    let edges = reader.edges(plain)?;
    // Without keys there is one group, even of no rows.
    let always = if keys == 1 { groups.intern(&[], 1)? } else { Vec::new() };
    let edges = Vec::from_iter(edges.iter().map(|(pane, rows)| (&***pane, rows.clone())));
    let mut members = with(interior.as_ref().map(|members| &***members), &edges)?;
    let nulls = Vec::from_iter(pairs.ending_in_null().into_iter().filter(|&pair| members.has(pair)));
    let group_of = groups.ids_of(pairs, &by)?;
    nulls.into_iter().for_each(|pair| members.counts[group_of[pair as usize] as usize] -= 1);
    drop(group_of);
    let met = (0..).zip(members.counts).filter(|(id, count)| *count > 0 || always.contains(id));
    let (ids, counts) = met.map(|(id, count)| (id, u64::from(count.saturating_sub(1)))).unzip();
    let pane = GroupPane { ids, measures: vec![Packed::Ints(counts)], times: Vec::new() };
    let measures = vec![(0, result_type(reader.rules, &Fold::Distinct, Some(types[keys - 1]))?)];
    Ok(Groups { dictionary: groups, pane: reader.context.store.hold(pane)?, measures })
}
