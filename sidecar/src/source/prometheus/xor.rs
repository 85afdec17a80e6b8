//! Decodes Prometheus's XOR chunks: times as deltas of deltas, and values as the bits that differ from the last.

use crate::model::Time;

/// Reads bits, most significant first. Past the end it reads zeros, which `is_inside` then gives away.
struct Bits<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Bits<'_> {
    /// At least 57 of the next bits, at the top of a word.
    #[inline(always)]
    fn peek(&self) -> u64 {
        let rest = self.bytes.get(self.position / 8..).unwrap_or_default();
        let word = rest.first_chunk().copied().unwrap_or_else(|| Self::padded(rest));
        u64::from_be_bytes(word) << (self.position % 8)
    }

    #[cold]
    fn padded(rest: &[u8]) -> [u8; 8] {
        let mut word = [0; 8];
        word[..rest.len()].copy_from_slice(rest);
        word
    }

    /// Takes from 1 to 64 bits.
    #[inline(always)]
    fn take(&mut self, count: u32) -> u64 {
        let (high, low) = if count > 56 { (self.take_few(count - 32) << 32, 32) } else { (0, count) };
        high | self.take_few(low)
    }

    #[inline(always)]
    fn take_few(&mut self, count: u32) -> u64 {
        let bits = self.peek() >> (64 - count);
        self.position += count as usize;
        bits
    }

    fn varint(&mut self) -> u64 {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(8);
            number |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        number
    }

    #[inline(always)]
    fn delta_of_delta(&mut self) -> i64 {
        let ones = self.peek().leading_ones().min(4);
        self.position += (ones + 1).min(4) as usize;
        let width = match ones {
            0 => return 0,
            1 => 14,
            2 => 17,
            3 => 20,
            _ => return self.take(64) as i64,
        };
        let bits = self.take_few(width) as i64;
        if bits > 1 << (width - 1) { bits - (1 << width) } else { bits }
    }

    fn is_inside(&self) -> bool {
        self.position <= self.bytes.len() * 8
    }
}

/// Appends a chunk's samples. Gives nothing if the chunk is damaged.
pub fn decode(chunk: &[u8], times: &mut Vec<Time>, values: &mut Vec<f64>) -> Option<()> {
    let (count, bytes) = chunk.split_first_chunk()?;
    let (count, mut bits) = (usize::from(u16::from_be_bytes(*count)), Bits { bytes, position: 0 });
    if count == 0 {
        return Some(());
    }
    let zigzag = bits.varint();
    let (mut time, mut value) = ((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64), bits.take(64));
    let start = times.len();
    times.resize(start + count, time);
    values.resize(start + count, f64::from_bits(value));
    let (mut delta, mut width, mut trailing) = (0i64, 64, 0);
    for (index, (time_out, value_out)) in times[start + 1..].iter_mut().zip(&mut values[start + 1..]).enumerate() {
        delta = if index == 0 { bits.varint() as i64 } else { delta.wrapping_add(bits.delta_of_delta()) };
        time = time.wrapping_add(delta);
        let control = bits.peek();
        match control >> 62 {
            0 | 1 => bits.position += 1,
            reuses_or_resets => {
                if reuses_or_resets == 3 {
                    // A width of 64 is written as 0.
                    width = ((control >> 51) as u32).wrapping_sub(1) % 64 + 1;
                    trailing = 64u32.checked_sub((control >> 57) as u32 % 32 + width)?;
                    bits.position += 11;
                }
                bits.position += 2;
                value ^= bits.take(width) << trailing;
            }
        }
        (*time_out, *value_out) = (time, f64::from_bits(value));
    }
    bits.is_inside().then_some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn any_bytes_decode_to_their_stated_count_or_fail(count in 0..40u8, bytes in prop::collection::vec(any::<u8>(), 0..300)) {
            let (mut times, mut values) = (Vec::new(), Vec::new());
            if super::decode(&[&[0, count], &bytes[..]].concat(), &mut times, &mut values).is_some() {
                prop_assert_eq!((times.len(), values.len()), (count.into(), count.into()));
                prop_assert!(count == 0 || bytes.len() * 4 >= 35 + usize::from(count));
            }
        }
    }
}
