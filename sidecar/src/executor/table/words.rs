//! Merges a measure whose values all fit in words, which is several times quicker than merging any values.

use std::ops::Range;

use super::exact::has_cancelled;
use crate::panes::Packed;
use crate::plan::Merge;

const NULL: u64 = Packed::NULL;

/// One measure of some groups. Whatever is unusual makes it give up: an overflow, a NaN, a sum that cancels.
pub struct Words {
    merge: Merge,
    are_floats: Option<bool>,
    totals: Vec<u64>,
    magnitudes: Vec<f64>,
}

impl Words {
    pub fn new(merge: Merge) -> Self {
        Self { merge, are_floats: None, totals: Vec::new(), magnitudes: Vec::new() }
    }

    /// Adds each of the rows to the group in its place of `slots`. There are so many `groups` by now.
    pub fn add(&mut self, column: &Packed, rows: Range<usize>, slots: &[u32], groups: usize) -> Option<()> {
        self.grow(groups);
        let (words, are_floats) = match column {
            Packed::Ints(words) => (&words[rows], false),
            Packed::Floats(words) => (&words[rows], true),
            Packed::Values(_) => return None,
        };
        if words.iter().all(|&word| word == NULL) {
            return Some(());
        }
        (*self.are_floats.get_or_insert(are_floats) == are_floats).then_some(())?;
        if are_floats && self.merge == Merge::Sum {
            self.magnitudes.resize(groups, 0.0);
            let terms = words.iter().zip(slots).filter(|(word, _)| **word != NULL);
            terms.for_each(|(&word, &slot)| self.magnitudes[slot as usize] += f64::from_bits(word).abs());
        }
        let (totals, float) = (&mut self.totals[..], f64::from_bits);
        let ordered = |one, other| float(one).partial_cmp(&float(other));
        match (self.merge, are_floats) {
            (Merge::Count | Merge::Sum, false) => {
                fold(totals, words, slots, |total, word| (total as i64).checked_add(word as i64).map(|sum| sum as u64))
            }
            (Merge::Min, false) => {
                fold(totals, words, slots, |total, word| Some((total as i64).min(word as i64) as u64))
            }
            (Merge::Max, false) => {
                fold(totals, words, slots, |total, word| Some((total as i64).max(word as i64) as u64))
            }
            (Merge::Sum, true) => {
                fold(totals, words, slots, |total, word| Some((float(total) + float(word)).to_bits()))
            }
            (Merge::Min, true) => {
                fold(totals, words, slots, |total, word| Some(if ordered(word, total)?.is_lt() { word } else { total }))
            }
            (Merge::Max, true) => {
                fold(totals, words, slots, |total, word| Some(if ordered(word, total)?.is_gt() { word } else { total }))
            }
            (Merge::Count, true) => None,
        }
    }

    fn grow(&mut self, groups: usize) {
        self.totals.resize(groups, if self.merge == Merge::Count { 0 } else { NULL });
    }

    pub fn finish(mut self, groups: usize) -> Option<Packed> {
        self.grow(groups);
        self.totals.shrink_to_fit();
        let mut sums = self.totals.iter().zip(&self.magnitudes);
        let is_sound = !sums.any(|(&sum, &terms)| has_cancelled(f64::from_bits(sum), terms));
        is_sound.then(|| {
            if self.are_floats == Some(true) { Packed::Floats(self.totals) } else { Packed::Ints(self.totals) }
        })
    }
}

fn fold(totals: &mut [u64], words: &[u64], slots: &[u32], merge: impl Fn(u64, u64) -> Option<u64>) -> Option<()> {
    for (&word, &slot) in words.iter().zip(slots).filter(|(word, _)| **word != NULL) {
        let total = &mut totals[slot as usize];
        *total = if *total == NULL { word } else { merge(*total, word).filter(|&merged| merged != NULL)? };
    }
    Some(())
}
