//! Finds the bucket at a position in several lists of blocks, without merging them.
//!
//! It walks in from the nearer end and stops on arrival, so a 99th percentile reads a block or two of each list.

use std::ops::Range;

use super::blocks::{Block, WIDTH};

pub struct Walk<'a> {
    lists: &'a [&'a [Block]],
    count: u64,
    /// For each list, the blocks that the walk has passed.
    passed: &'a mut Vec<usize>,
    /// Where the last walk ended. Interpolation asks for a neighbour next, which is nearly always there too.
    last: Stop,
}

/// The summed counts of one block number.
#[derive(Default)]
struct Stop {
    number: u32,
    positions: Range<u64>,
    counts: [u64; WIDTH],
}

impl<'a> Walk<'a> {
    /// Of `count` values in all, the lists may leave out some that lie below every position to be sought, if those
    /// positions are all in the upper half.
    pub fn new(lists: &'a [&'a [Block]], count: u64, passed: &'a mut Vec<usize>) -> Self {
        Self { lists, count, passed, last: Stop::default() }
    }

    /// `position` is below the count.
    pub fn bucket_at(&mut self, position: u64) -> u32 {
        if !self.last.positions.contains(&position) {
            self.last =
                if position < self.count / 2 { self.seek::<false>(position) } else { self.seek::<true>(position) };
        }
        let mut end = self.last.positions.start;
        let before = self.last.counts.iter().take_while(|&&count| {
            end += count;
            end <= position
        });
        self.last.number * WIDTH as u32 + before.count() as u32
    }

    /// The first bucket of the block that holds `position`, found from the top.
    pub fn floor_at(&mut self, position: u64) -> u32 {
        self.pass::<true>(position).0 * WIDTH as u32
    }

    fn seek<const DOWN: bool>(&mut self, position: u64) -> Stop {
        let (number, positions) = self.pass::<DOWN>(position);
        let mut counts = [0; WIDTH];
        for (list, &passed) in self.lists.iter().zip(self.passed.iter()) {
            let behind = (0..passed).rev().map_while(|n| nth::<DOWN>(list, n).filter(|it| it.number() == number));
            behind.for_each(|block| block.add_to(&mut counts));
        }
        Stop { number, positions, counts }
    }

    /// Passes whole blocks up to and including those that hold `position`. Returns their number and positions.
    fn pass<const DOWN: bool>(&mut self, position: u64) -> (u32, Range<u64>) {
        // Inverting the numbers on the way down makes the next one the least in both directions.
        let order = |number: u32| if DOWN { !number } else { number };
        let depth = if DOWN { self.count - 1 - position } else { position };
        self.passed.clear();
        self.passed.resize(self.lists.len(), 0);
        let mut next = self.lists.iter().filter_map(|list| nth::<DOWN>(list, 0)).map(|it| order(it.number())).min();
        let mut seen = 0;
        loop {
            let (number, before) = (order(next.take().expect("the lists reach the position")), seen);
            for (list, passed) in self.lists.iter().zip(self.passed.iter_mut()) {
                while let Some(block) = nth::<DOWN>(list, *passed) {
                    if block.number() != number {
                        next = Some(order(block.number()).min(next.unwrap_or(u32::MAX)));
                        break;
                    }
                    seen += block.total();
                    *passed += 1;
                }
            }
            if seen > depth {
                return (number, if DOWN { self.count - seen..self.count - before } else { before..seen });
            }
        }
    }
}

fn nth<const DOWN: bool>(list: &[Block], n: usize) -> Option<&Block> {
    list.get(if DOWN { list.len().wrapping_sub(n + 1) } else { n })
}
