//! The raw input of one state.

/// Keys, values, or keys with their weights. When both columns are present they have one length.
#[derive(Clone, Copy, Debug, Default)]
pub struct Items<'a> {
    pub keys: &'a [u64],
    pub values: &'a [f64],
}

impl<'a> Items<'a> {
    pub fn len(&self) -> usize {
        self.keys.len().max(self.values.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The items in runs of `length`, of which the last may be shorter.
    pub fn chunks(self, length: usize) -> impl Iterator<Item = Items<'a>> {
        let (mut keys, mut values) = (self.keys.chunks(length), self.values.chunks(length));
        let next = move || Self { keys: keys.next().unwrap_or_default(), values: values.next().unwrap_or_default() };
        std::iter::repeat_with(next).take_while(|run| !run.is_empty())
    }

    /// Each key with its weight. A key without a value weighs 1, and a value without a key is a key that weighs 1.
    pub fn weighted(&self) -> impl ExactSizeIterator<Item = (u64, f64)> {
        let Self { keys, values } = *self;
        (0..self.len()).map(move |i| match keys.get(i) {
            Some(&key) => (key, values.get(i).copied().unwrap_or(1.0)),
            None => (key_of_value(values[i]), 1.0),
        })
    }
}

/// The key that stands for a value. Both zeros are one key, and so are all NaNs.
#[inline]
pub fn key_of_value(value: f64) -> u64 {
    if value.is_nan() { f64::NAN.to_bits() } else { (value + 0.0).to_bits() }
}
