//! A list of label sets, compressed with Snappy.

use prost::Message;

use super::Intern;
use crate::model::{Labels, LabelsBuilder};
use crate::panes::SeriesId;

/// Snappy makes at most 64 bytes of three.
const MOST_EXPANSION: usize = 22;

#[derive(Message)]
struct LabelSets {
    /// For each series, how many labels it has.
    #[prost(uint32, repeated, tag = "1")]
    labels: Vec<u32>,
    /// For each label, the lengths of its name and of its value.
    #[prost(uint32, repeated, tag = "2")]
    lengths: Vec<u32>,
    #[prost(bytes = "vec", tag = "3")]
    text: Vec<u8>,
}

pub fn encode(ids: impl Iterator<Item = SeriesId>, table: &[Labels]) -> Vec<u8> {
    let mut sets = LabelSets::default();
    for labels in ids.map(|id| &table[id as usize]) {
        sets.labels.push(labels.iter().count() as u32);
        for text in labels.iter().flat_map(|(name, value)| [name, value]) {
            sets.lengths.push(text.len() as u32);
            sets.text.extend_from_slice(text);
        }
    }
    // What is too long to compress is left empty, and so never decodes.
    snap::raw::Encoder::new().compress_vec(&sets.encode_to_vec()).unwrap_or_default()
}

/// Each series with its fingerprint. No series comes twice.
pub fn decode(compressed: &[u8], intern: Intern) -> Option<Vec<(SeriesId, u64)>> {
    snap::raw::decompress_len(compressed).ok().filter(|&len| len <= MOST_EXPANSION * compressed.len())?;
    let sets = LabelSets::decode(&snap::raw::Decoder::new().decompress_vec(compressed).ok()?[..]).ok()?;
    let (mut lengths, mut text) = (sets.lengths.iter(), &sets.text[..]);
    let mut next_text = || text.split_off(..*lengths.next()? as usize);
    let (mut builder, mut pairs, mut series) = (LabelsBuilder::default(), Vec::new(), Vec::new());
    for &count in &sets.labels {
        pairs.clear();
        for _ in 0..count {
            pairs.push((next_text()?, next_text()?));
        }
        pairs.is_sorted_by(|one, next| one.0 < next.0).then_some(())?;
        let labels = builder.fill(pairs.iter().copied());
        series.push((intern(labels)?, labels.fingerprint()));
    }
    let mut ids: Vec<_> = series.iter().map(|one| one.0).collect();
    ids.sort_unstable();
    ids.is_sorted_by(|one, next| one < next).then_some(series)
}
