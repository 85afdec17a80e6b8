//! Bucket counts at about a byte each, in blocks that skip the empty stretches.
//!
//! The library's store is dense and takes eight bytes a bucket: over a kilobyte for one value.

use transom_plugin_api::Refusal;
use transom_plugin_api::codec::{Reader, Writer};

use crate::sizing::{malformed, not_contained};

/// The buckets in a block.
pub const WIDTH: usize = 16;

/// One byte of the counts of adjacent buckets. Larger counts continue in further blocks with the same number.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// The number, above a byte that says how far the digits are shifted.
    head: u32,
    digits: [u8; WIDTH],
}

impl Block {
    #[inline]
    pub fn number(&self) -> u32 {
        self.head >> 8
    }

    #[inline]
    pub fn total(&self) -> u64 {
        // Adds the digits in four lanes of 16 bits, which the multiplication then sums into the top one.
        const EVEN: u64 = 0x00ff_00ff_00ff_00ff;
        let (digits, pairs) = (u128::from_le_bytes(self.digits), |word: u64| (word & EVEN) + (word >> 8 & EVEN));
        let lanes = pairs(digits as u64) + pairs((digits >> 64) as u64);
        lanes.wrapping_mul(0x0001_0001_0001_0001) >> 48 << (self.head & 63)
    }

    #[inline]
    pub fn add_to(&self, counts: &mut [u64; WIDTH]) {
        counts.iter_mut().zip(self.digits).for_each(|(count, digit)| *count += u64::from(digit) << (self.head & 63));
    }

    pub fn encode(&self, out: &mut Writer) {
        let digits = u128::from_le_bytes(self.digits);
        [self.head.into(), digits as u64, (digits >> 64) as u64].into_iter().for_each(|word| out.u64(word));
    }

    pub fn decode(input: &mut Reader) -> Result<Self, Refusal> {
        let head = u32::try_from(input.u64()?).map_err(|_| malformed())?;
        Ok(Self { head, digits: (u128::from(input.u64()?) | u128::from(input.u64()?) << 64).to_le_bytes() })
    }
}

/// Scratch space in which counts add up before they become blocks.
pub struct Histogram {
    /// For each block number, its place in `counts`, or 0.
    places: Vec<u32>,
    /// The first is never used.
    counts: Vec<[u64; WIDTH]>,
    numbers: Vec<u32>,
}

impl Histogram {
    pub fn new(buckets: usize) -> Self {
        Self { places: vec![0; buckets.div_ceil(WIDTH)], counts: vec![[0; WIDTH]], numbers: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, bucket: u32) {
        self.counts_of(bucket / WIDTH as u32)[bucket as usize % WIDTH] += 1;
    }

    pub fn add_blocks(&mut self, blocks: &[Block]) {
        blocks.iter().for_each(|block| block.add_to(self.counts_of(block.number())));
    }

    pub fn remove_blocks(&mut self, blocks: &[Block]) -> Result<(), Refusal> {
        for block in blocks {
            let mut removed = [0; WIDTH];
            block.add_to(&mut removed);
            for (count, removed) in self.counts_of(block.number()).iter_mut().zip(removed) {
                *count = count.checked_sub(removed).ok_or_else(not_contained)?;
            }
        }
        Ok(())
    }

    /// Replaces `blocks` with the counts, by ascending number, and starts afresh.
    pub fn drain_into(&mut self, blocks: &mut Vec<Block>) {
        blocks.clear();
        self.numbers.sort_unstable();
        for number in self.numbers.drain(..) {
            let counts = &self.counts[std::mem::take(&mut self.places[number as usize]) as usize];
            let bits = u64::BITS - counts.iter().fold(0, |any, count| any | count).leading_zeros();
            for shift in (0..bits).step_by(8) {
                blocks.push(Block { head: number << 8 | shift, digits: counts.map(|count| (count >> shift) as u8) });
            }
        }
        self.counts.truncate(1);
    }

    #[inline]
    fn counts_of(&mut self, number: u32) -> &mut [u64; WIDTH] {
        let place = match self.places[number as usize] {
            0 => self.open(number),
            place => place as usize,
        };
        &mut self.counts[place]
    }

    #[cold]
    fn open(&mut self, number: u32) -> usize {
        let place = self.counts.len();
        self.places[number as usize] = place as u32;
        self.counts.push([0; WIDTH]);
        self.numbers.push(number);
        place
    }
}
