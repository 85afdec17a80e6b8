//! Runs of numbers, each as a base and offsets from it of one width. How long each run is, is stored elsewhere.

use bytes::Bytes;
use prost::Message;

use crate::panes::values::Packing;

#[derive(Message)]
pub struct Numbers {
    #[prost(double, repeated, tag = "1")]
    bases: Vec<f64>,
    #[prost(bytes = "vec", tag = "2")]
    decimals: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    widths: Vec<u8>,
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
}

impl Numbers {
    /// Takes each run with its length, from the bytes that they are packed in.
    pub fn of(runs: impl Iterator<Item = (Packing, usize)>, packed: &[u8]) -> Self {
        let (mut numbers, mut data) = (Self::default(), Vec::with_capacity(packed.len()));
        for (Packing { base, offset, decimals, width }, len) in runs {
            numbers.bases.push(base);
            numbers.decimals.push(decimals);
            numbers.widths.push(width);
            data.extend_from_slice(&packed[offset..][..len * usize::from(width)]);
        }
        Self { data: data.into(), ..numbers }
    }

    /// The runs in `data`, if it holds exactly those of these lengths.
    pub fn runs(&self, lengths: impl ExactSizeIterator<Item = usize>) -> Option<Vec<Packing>> {
        ([self.bases.len(), self.decimals.len(), self.widths.len()] == [lengths.len(); 3]).then_some(())?;
        let mut end = 0usize;
        let runs = lengths.enumerate().map(|(run, len)| {
            let (base, decimals, width, offset) = (self.bases[run], self.decimals[run], self.widths[run], end);
            end = end.checked_add(len.checked_mul(width.into())?)?;
            Some(Packing { base, offset, decimals, width }).filter(Packing::is_valid)
        });
        runs.collect::<Option<_>>().filter(|_| end == self.data.len())
    }
}
