//! Spares an ask the groups of a window's interior that cannot reach its result.
//!
//! The interior changes seldom, and the edges touch few of its groups. All others get through a sieve just as they do
//! without the edges, so that is found once for each interior.

use super::sieve::{Groups, Sieve};
use super::tiles::{PaneRows, Reader};
use crate::model::{Digest, Reason, Result};
use crate::panes::Weigh;

/// It pays if the interior has so many groups for each that the edges touch.
const LEAST_RATIO: usize = 4;
/// Touched groups may all be leaders, so it lists more for them: this many, or a multiple of those touched now.
const SPARE: (usize, usize) = (1024, 3);
const NO_ROW: u32 = u32::MAX;

struct Shortlist {
    /// For how many touched groups it lists more than the sieve needs.
    spare: usize,
    /// What `Sieve::ranked` gives, or nothing if an operator fails on the interior's own totals.
    ranked: Option<Vec<(u32, u32)>>,
    /// By id.
    rows: Vec<u32>,
}

impl Weigh for Shortlist {
    fn bytes(&self) -> usize {
        size_of_val(self.ranked.as_deref().unwrap_or_default()) + size_of_val(&*self.rows)
    }
}

impl Shortlist {
    fn new(reader: Reader, sieve: &Sieve, interior: &Groups, spare: usize) -> Result<Self> {
        let ranked = match sieve.ranked(reader, interior, spare) {
            Err(reason @ (Reason::Cancelled | Reason::OverBudget)) => return Err(reason),
            ranked => ranked.ok(),
        };
        let mut rows = vec![NO_ROW; interior.dictionary.count()];
        (0..).zip(&interior.pane.ids).for_each(|(row, &id)| rows[id as usize] = row);
        Ok(Self { spare, ranked, rows })
    }
}

/// The rows of the interior that may be needed, if those are few. `name` tells which measures it has.
pub fn rows(
    reader: Reader,
    sieve: &Sieve,
    interior: &Groups,
    edges: &[PaneRows],
    name: Digest,
) -> Result<Option<Vec<usize>>> {
    if !sieve.is_worthwhile(interior) {
        return Ok(None);
    }
    let (mut touched, pane) = (interior.dictionary.slots(), &interior.pane);
    edges.iter().flat_map(|(edge, rows)| &edge.ids[rows.clone()]).for_each(|&id| _ = touched.of(id));
    if pane.ids.len() < LEAST_RATIO * touched.ids.len() {
        return Ok(None);
    }
    let new = || Shortlist::new(reader, sieve, interior, SPARE.0.max(SPARE.1 * touched.ids.len()));
    let list =
        reader.derived(pane, Digest::of((sieve, name)), |list: &Shortlist| touched.ids.len() <= list.spare, new)?;
    let list = &list.value;
    let Some(ranked) = &list.ranked else { return Ok(None) };
    let known = touched.ids.iter().filter_map(|&id| list.rows.get(id as usize)).filter(|&&row| row != NO_ROW);
    let (mut rows, mut last) = (Vec::from_iter(known.map(|&row| row as usize)), 0);
    for (taken, &(row, rank)) in
        ranked.iter().filter(|(row, _)| touched.get(pane.ids[*row as usize]).is_none()).enumerate()
    {
        if taken >= sieve.needed() && rank != last {
            break;
        }
        rows.push(row as usize);
        last = rank;
    }
    Ok(Some(rows))
}
