//! Words the notes that the store adds to a result.

use std::collections::BTreeMap;

use crate::executor::Note;
use crate::model::{Reason, Result, plain_float};

/// How a note starts that is a warning and no info.
pub const WARNING: &str = "PromQL warning: ";

/// The store lists no more than this, and then which it lists is left to chance.
const MOST_NOTES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    NotACounter,
    NotMonotonic,
    /// The bits of a quantile rank that is not from 0 to 1.
    WrongRank(u64),
}

#[derive(Debug)]
struct Remark {
    kind: Kind,
    position: (usize, usize),
    /// When the store evaluates the call. Of two equal notes it keeps the later one's position.
    turn: usize,
}

/// What each call that can draw a note would be told, by its origin number.
#[derive(Debug, Default)]
pub struct Remarks {
    remarks: Vec<Remark>,
    turns: usize,
}

impl Remarks {
    pub(super) fn next_origin(&self) -> usize {
        self.remarks.len()
    }

    pub(super) fn set(&mut self, origin: usize, kind: Kind, position: (usize, usize)) {
        self.turns += 1;
        let remark = Remark { kind, position, turn: self.turns };
        match self.remarks.get_mut(origin) {
            Some(earlier) => *earlier = remark,
            None => self.remarks.push(remark),
        }
    }

    /// `has_known_wording` says whether the store's version is one whose histogram note has been checked.
    pub fn word<'a>(&self, notes: impl Iterator<Item = &'a Note>, has_known_wording: bool) -> Result<Vec<String>> {
        let mut notes: Vec<_> = notes.map(|note| (&self.remarks[note.origin], &note.metric)).collect();
        notes.sort_by_key(|(remark, _)| remark.turn);
        let distinct: BTreeMap<_, _> =
            notes.iter().map(|&(remark, metric)| ((remark.kind, metric), remark.position)).collect();
        if distinct.len() > MOST_NOTES {
            return Err(Reason::StoreVerdict);
        }
        let word = |((kind, metric), (line, column)): ((Kind, &Vec<u8>), (usize, usize))| {
            let needs_no_escape = metric.iter().all(|&byte| byte.is_ascii_graphic() && !b"\\\"".contains(&byte));
            let text = match kind {
                Kind::WrongRank(bits) => {
                    let rank = plain_float(f64::from_bits(bits));
                    return Ok(format!(
                        "{WARNING}quantile value should be between 0 and 1, got {rank} ({line}:{column})"
                    ));
                }
                _ if !needs_no_escape => return Err(Reason::StoreVerdict),
                Kind::NotACounter => "metric might not be a counter, name does not end in _total/_sum/_count/_bucket:",
                Kind::NotMonotonic if has_known_wording => {
                    "input to histogram_quantile needed to be fixed for monotonicity (see \
                     https://prometheus.io/docs/prometheus/latest/querying/functions/#histogram_quantile) for metric name"
                }
                Kind::NotMonotonic => return Err(Reason::StoreVerdict),
            };
            Ok(format!("PromQL info: {text} \"{}\" ({line}:{column})", String::from_utf8_lossy(metric)))
        };
        distinct.into_iter().map(word).collect()
    }
}
