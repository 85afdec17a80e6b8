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

/// How many samples a chunk states, if it has room for them. Each takes two bits at least.
pub fn count(chunk: &[u8]) -> Option<usize> {
    let (count, bytes) = chunk.split_first_chunk()?;
    Some(usize::from(u16::from_be_bytes(*count))).filter(|&count| count <= 4 * bytes.len())
}

/// Appends a chunk's samples. Gives nothing if the chunk is damaged.
pub fn decode(chunk: &[u8], times: &mut Vec<Time>, values: &mut Vec<f64>) -> Option<()> {
    let (count, mut bits) = (count(chunk)?, Bits { bytes: &chunk[2..], position: 0 });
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
pub(super) mod tests {
    use proptest::prelude::*;

    use super::super::wire::testing::{damaged, damages};
    use super::*;

    /// Ascending times with gaps of every width of the format, and values that repeat, drift and jump.
    pub fn samples() -> impl Strategy<Value = Vec<(Time, f64)>> {
        let edge = (prop::sample::select(vec![13, 16, 19, 40]), -1..=1i64).prop_map(|(bits, by)| 15 + (1 << bits) + by);
        let gap = prop_oneof![Just(15), 1..99i64, edge];
        let value = prop_oneof![Just(1.0), (0..999).prop_map(f64::from), any::<u64>().prop_map(f64::from_bits)];
        (-999..2_000_000_000_000i64, prop::collection::vec((gap, value), 1..30)).prop_map(|(mut time, steps)| {
            let next = |(gap, value)| {
                time += gap;
                (time, value)
            };
            steps.into_iter().map(next).collect()
        })
    }

    pub fn encoded(samples: &[(Time, f64)]) -> Vec<u8> {
        let mut bits = Vec::new();
        let mut put = |number: u64, count: u32| bits.extend((0..count).rev().map(|bit| (number >> bit & 1) as u8));
        let varint = |number| {
            let mut bytes = Vec::new();
            prost::encoding::encode_varint(number, &mut bytes);
            bytes.into_iter().map(u64::from)
        };
        let (first, mut delta, mut window) = (samples[0], 0, None);
        put(samples.len() as u64, 16);
        varint((first.0 << 1 ^ first.0 >> 63) as u64).for_each(|byte| put(byte, 8));
        put(first.1.to_bits(), 64);
        for (index, pair) in samples.windows(2).enumerate() {
            let change = pair[1].0 - pair[0].0 - std::mem::replace(&mut delta, pair[1].0 - pair[0].0);
            let fits = |&(_, _, width): &(u64, u32, u32)| (1 - (1 << (width - 1))..=1 << (width - 1)).contains(&change);
            let (mark, count, width) =
                [(2, 2, 14), (6, 3, 17), (14, 4, 20)].into_iter().find(fits).unwrap_or((15, 4, 64));
            match (index, change) {
                (0, _) => varint(delta as u64).for_each(|byte| put(byte, 8)),
                (_, 0) => put(0, 1),
                _ => [(mark, count), (change as u64, width)].into_iter().for_each(|(number, count)| put(number, count)),
            }
            let flipped = pair[0].1.to_bits() ^ pair[1].1.to_bits();
            put((flipped != 0).into(), 1);
            if flipped != 0 {
                let own = (flipped.leading_zeros().min(31), flipped.trailing_zeros());
                let reused = window.filter(|old: &(u32, u32)| old.0 <= own.0 && old.1 <= own.1);
                let (leading, trailing) = *window.insert(reused.unwrap_or(own));
                let width = 64 - leading - trailing;
                put(reused.is_none().into(), 1);
                put(((leading << 6) | (width % 64)).into(), if reused.is_none() { 11 } else { 0 });
                put(flipped >> trailing, width);
            }
        }
        bits.chunks(8).map(|byte| byte.iter().zip((0..8).rev()).map(|(bit, place)| bit << place).sum()).collect()
    }

    fn decoded(chunk: &[u8]) -> Option<Vec<(Time, u64)>> {
        let (mut times, mut values) = (Vec::new(), Vec::new());
        let outcome = decode(chunk, &mut times, &mut values);
        assert!(times.len() == values.len() && times.len() <= 4 * chunk.len(), "memory is bounded by the input");
        outcome.map(|()| times.into_iter().zip(values.into_iter().map(f64::to_bits)).collect())
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn a_chunk_decodes_to_its_samples_and_a_cut_one_fails(samples in samples(), cut: prop::sample::Index) {
            let (chunk, bits) = (encoded(&samples), samples.iter().map(|sample| (sample.0, sample.1.to_bits())));
            prop_assert_eq!(decoded(&chunk), Some(bits.collect()));
            prop_assert_eq!(decoded(&chunk[..cut.index(chunk.len())]), None);
        }

        #[test]
        fn any_bytes_decode_to_their_stated_count_or_fail(
            samples in samples(),
            damages in damages(),
            (count, bytes) in (0..40u8, prop::collection::vec(any::<u8>(), 0..300)),
        ) {
            for chunk in [damaged(encoded(&samples), &damages), [&[0, count], &bytes[..]].concat()] {
                if let Some(samples) = decoded(&chunk) {
                    prop_assert_eq!(samples.len(), usize::from(u16::from_be_bytes([chunk[0], chunk[1]])));
                }
            }
        }
    }
}
