//! Little-endian fields for encoding states, with reads that refuse short input.

use crate::Refusal;

/// Appends fields to an encoding.
#[derive(Debug, Default)]
pub struct Writer(pub(crate) Vec<u8>);

impl Writer {
    pub fn u64(&mut self, number: u64) {
        self.0.extend(number.to_le_bytes());
    }

    pub fn f64(&mut self, number: f64) {
        self.u64(number.to_bits());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.u64(bytes.len() as u64);
        self.0.extend(bytes);
    }

    /// Writes the length, then each item.
    pub fn list<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.u64(items.len() as u64);
        items.iter().for_each(|item| write(self, item));
    }

    pub fn f64s(&mut self, numbers: &[f64]) {
        self.list(numbers, |out, &number| out.f64(number));
    }
}

/// Reads fields in the order in which a [`Writer`] wrote them.
#[derive(Debug)]
pub struct Reader<'a>(pub(crate) &'a [u8]);

fn cut_short() -> Refusal {
    Refusal::new("the encoding is cut short")
}

impl<'a> Reader<'a> {
    pub fn u64(&mut self) -> Result<u64, Refusal> {
        let (field, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*field))
    }

    pub fn f64(&mut self) -> Result<f64, Refusal> {
        self.u64().map(f64::from_bits)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Refusal> {
        let length = self.length()?;
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T, Refusal>) -> Result<Box<[T]>, Refusal> {
        (0..self.length()?).map(|_| read(self)).collect()
    }

    pub fn f64s(&mut self) -> Result<Box<[f64]>, Refusal> {
        self.list(Self::f64)
    }

    /// A count of things still to come, each of which takes at least a byte.
    fn length(&mut self) -> Result<usize, Refusal> {
        usize::try_from(self.u64()?).ok().filter(|&length| length <= self.0.len()).ok_or_else(cut_short)
    }
}
