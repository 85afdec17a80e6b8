//! The labels that name a series, packed into one shared allocation.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

pub const METRIC_NAME: &str = "__name__";
/// A length byte that says four more follow.
const LONG: u8 = u8::MAX;

/// Pairs sorted by name, each text behind its length, so that no two sets pack alike. Values are never empty.
#[derive(Clone)]
pub struct Labels {
    packed: Arc<[u8]>,
    fingerprint: u64,
}

impl Labels {
    pub fn empty() -> Self {
        LabelsBuilder::default().finish()
    }

    pub fn from_sorted<'a>(pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        LabelsBuilder::default().fill(pairs).finish()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        pairs(&self.packed)
    }

    /// The value of a label, which is empty when the label is missing.
    pub fn get(&self, name: &str) -> &[u8] {
        self.iter().find(|pair| pair.0 == name.as_bytes()).map_or(&[], |pair| pair.1)
    }

    /// These labels with one set, or removed if `value` is empty.
    pub fn with(&self, name: &str, value: &[u8]) -> Self {
        let name = name.as_bytes();
        let (before, after) = (self.iter().filter(|pair| pair.0 < name), self.iter().filter(|pair| pair.0 > name));
        Self::from_sorted(before.chain([(name, value)]).chain(after))
    }

    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 2 * size_of::<usize>() + self.packed.len()
    }
}

fn pairs(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || Some((take_text(&mut packed)?, take_text(&mut packed)?)))
}

#[inline]
fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = match *rest.split_off_first()? {
        LONG => u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize,
        short => short.into(),
    };
    rest.split_off(..len)
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && self.packed == other.packed
    }
}

impl Eq for Labels {}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint);
    }
}

impl Ord for Labels {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.packed, &other.packed) { Ordering::Equal } else { self.iter().cmp(other.iter()) }
    }
}

impl PartialOrd for Labels {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = String::from_utf8_lossy;
        out.debug_map().entries(self.iter().map(|(name, value)| (text(name), text(value)))).finish()
    }
}

/// Labels being put together. They can be looked up before anything is allocated for them.
#[derive(Default, PartialEq)]
pub struct LabelsBuilder {
    packed: Vec<u8>,
}

impl LabelsBuilder {
    /// Starts over with these pairs, which are sorted by name.
    pub fn fill<'a>(&mut self, pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> &Self {
        self.packed.clear();
        for (name, value) in pairs.filter(|pair| !pair.1.is_empty()) {
            self.push_text(name);
            self.push_text(value);
        }
        self
    }

    #[inline]
    fn push_text(&mut self, text: &[u8]) {
        if text.len() < LONG.into() {
            self.packed.push(text.len() as u8);
        } else {
            self.packed.push(LONG);
            self.packed.extend((text.len() as u32).to_le_bytes());
        }
        self.packed.extend_from_slice(text);
    }

    pub fn fingerprint(&self) -> u64 {
        xxh3_64(&self.packed)
    }

    pub fn has(&self, name: &str) -> bool {
        pairs(&self.packed).any(|pair| pair.0 == name.as_bytes())
    }

    pub fn equals(&self, labels: &Labels) -> bool {
        *self.packed == *labels.packed
    }

    pub fn finish(&self) -> Labels {
        Labels { packed: self.packed.as_slice().into(), fingerprint: self.fingerprint() }
    }
}

/// Which labels tell groups apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Grouping {
    By(Vec<String>),
    /// All labels but these. The metric name is left out only if it is listed.
    Without(Vec<String>),
}

impl Grouping {
    pub fn all_in_one() -> Self {
        Self::By(Vec::new())
    }

    pub fn without_name() -> Self {
        Self::Without(vec![METRIC_NAME.into()])
    }

    /// This grouping, but one that lists what to leave out leaves out the metric name too.
    pub fn ignoring_name(&self) -> Self {
        match self {
            Self::Without(names) if self.keeps(METRIC_NAME.as_bytes()) => {
                Self::Without([names, &[METRIC_NAME.into()][..]].concat())
            }
            _ => self.clone(),
        }
    }

    pub fn keeps(&self, name: &[u8]) -> bool {
        let (Self::By(names) | Self::Without(names)) = self;
        names.iter().any(|listed| listed.as_bytes() == name) == matches!(self, Self::By(_))
    }

    pub fn project<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        labels.iter().filter(|pair| self.keeps(pair.0))
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::By(names) => write!(out, "by ({})", names.join(", ")),
            Self::Without(names) => write!(out, "without ({})", names.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_look_like_separators_do_not_collide() {
        let pair = |a: &str, b: &str| Labels::empty().with("b", b.as_bytes()).with("a", a.as_bytes());
        assert_ne!(pair("x\u{1}b\u{1}y", ""), pair("x", "y"));
        assert!(pair("x", "y") < pair("xx", "a"));
        for len in [254, 255, 256, 70_000] {
            let long = "v".repeat(len);
            assert_eq!(pair(&long, "z").get("a"), long.as_bytes());
            assert_eq!(pair(&long, "z").get("b"), b"z");
        }
    }
}
