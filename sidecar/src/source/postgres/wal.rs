//! Reads the raw write-ahead log, as far as to tell which blocks of which tables gained rows, and which tables lost any.
//!
//! The layout is that of `xlogrecord.h`, `xlog_internal.h` and `heapam_xlog.h` in PostgreSQL 14 to 18, on a 64-bit
//! little-endian machine. On any other, the first checksum fails.

use std::collections::BTreeSet;
use std::io;

use foldhash::HashMap;

use super::slot::Lsn;
use super::wire::{LONGEST_HELD, Reader, malformed};

const ALIGNMENT: u64 = 8;
/// Of a segment's first page, and of the others.
const PAGE_HEADS: (u64, u64) = (40, 24);
const RECORD_HEAD: usize = 24;
const CHECKSUM_AT: usize = 20;
/// Beyond so many blocks with new rows, a table counts as changed throughout.
const MOST_BLOCKS: usize = 1 << 15;
const MOST_FILES: usize = 1 << 12;

/// Resource managers, each with the bits that tell its kinds of record apart.
const XLOG: (u8, u8) = (0, 0xf0);
const HEAP2: (u8, u8) = (9, 0x70);
const HEAP: (u8, u8) = (10, 0x70);

#[derive(Clone, Copy)]
pub struct Shape {
    pub version: u32,
    pub page: u64,
    pub segment: u64,
    /// The id of the database whose tables matter.
    pub database: u32,
}

enum Effect {
    Adds,
    Removes,
    EndsSegment,
}

/// It tells of transactions that were rolled back too.
pub struct Scanner {
    shape: Shape,
    /// Of the next byte.
    pub position: Lsn,
    /// What lies before this is a page's head, or padding.
    resumes: Lsn,
    record: Vec<u8>,
    /// By `relfilenode`, the blocks that gained rows. Nothing if rows may have gone.
    pub files: HashMap<u32, Option<BTreeSet<u32>>>,
}

fn number(bytes: &mut Reader) -> Option<u32> {
    bytes.array().map(u32::from_le_bytes)
}

fn effect(manager: u8, info: u8) -> Option<Effect> {
    let is = |(known, mask): (u8, u8), kinds: &[u8]| manager == known && kinds.contains(&(info & mask));
    let (insert, delete, update, hot_update, multi_insert, switch) = (0x00, 0x10, 0x20, 0x40, 0x50, 0x40);
    if is(HEAP, &[insert]) || is(HEAP2, &[multi_insert]) {
        Some(Effect::Adds)
    } else if is(HEAP, &[delete, update, hot_update]) {
        Some(Effect::Removes)
    } else {
        is(XLOG, &[switch]).then_some(Effect::EndsSegment)
    }
}

impl Scanner {
    /// A record must begin at `start`.
    pub fn new(shape: Shape, start: Lsn) -> Self {
        Self { shape, position: start, resumes: start, record: Vec::new(), files: HashMap::default() }
    }

    /// Takes the bytes at `position`.
    pub fn add(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let Shape { page, segment, .. } = self.shape;
        while !bytes.is_empty() {
            if self.position >= self.resumes && self.position.is_multiple_of(page) {
                let is_first = self.position.is_multiple_of(segment);
                self.resumes = self.position + if is_first { PAGE_HEADS.0 } else { PAGE_HEADS.1 };
            }
            let is_skipped = self.position < self.resumes;
            let wanted = match is_skipped {
                true => self.resumes - self.position,
                false => (self.length()? - self.record.len()) as u64,
            };
            let count = wanted.min(page - self.position % page).min(bytes.len() as u64);
            let taken;
            (taken, bytes) = bytes.split_at(count as usize);
            self.position += count;
            if !is_skipped {
                self.record.extend_from_slice(taken);
                if self.record.len() == self.length()? {
                    self.finish_record().ok_or_else(|| malformed("log record"))?;
                }
            }
        }
        Ok(())
    }

    /// Of the record that is arriving, or of its head while that is not known.
    fn length(&self) -> io::Result<usize> {
        let length = number(&mut Reader(&self.record)).map_or(RECORD_HEAD, |length| length as usize);
        if (RECORD_HEAD..=LONGEST_HELD).contains(&length) { Ok(length) } else { Err(malformed("log record's length")) }
    }

    fn finish_record(&mut self) -> Option<()> {
        let (head, body) = self.record.split_at(RECORD_HEAD);
        let checksum = crc32c::crc32c_append(crc32c::crc32c(body), &head[..CHECKSUM_AT]);
        (head[CHECKSUM_AT..] == checksum.to_le_bytes()).then_some(())?;
        self.resumes = self.position.next_multiple_of(ALIGNMENT);
        match effect(head[17], head[16]) {
            Some(Effect::EndsSegment) => self.resumes = self.position.next_multiple_of(self.shape.segment),
            Some(effect) => {
                let (database, file, block) = self.first_block(Reader(body))?;
                if database == self.shape.database {
                    let blocks = self.files.entry(file).or_insert(Some(BTreeSet::new()));
                    blocks.take_if(|blocks| {
                        blocks.insert(block);
                        matches!(effect, Effect::Removes) || blocks.len() > MOST_BLOCKS
                    });
                }
            }
            None => {}
        }
        self.record.clear();
        (self.files.len() <= MOST_FILES).then_some(())
    }

    /// The database, the file and the block that a record names first.
    fn first_block(&self, mut body: Reader) -> Option<(u32, u32, u32)> {
        let (has_image, has_hole, is_compressed) = (0x10, 0x01, if self.shape.version < 15 { 0x02 } else { 0x1c });
        let [0, flags, _, _] = body.array()? else { return None };
        if flags & has_image != 0 {
            let [_, _, _, _, image] = body.array()?;
            body.bytes(if image & has_hole != 0 && image & is_compressed != 0 { 2 } else { 0 })?;
        }
        let _tablespace = number(&mut body)?;
        Some((number(&mut body)?, number(&mut body)?, number(&mut body)?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const SHAPE: Shape = Shape { version: 15, page: 128, segment: 512, database: 5 };
    const START: Lsn = 1000;

    /// The log from `START` on, with an insert into each block, or a switch for none. Also tells which bytes are records'.
    fn log(records: &[(Option<u32>, usize)]) -> (Vec<u8>, Vec<usize>) {
        let (mut log, mut meaningful) = (vec![0; START as usize], Vec::new());
        for &(block, padding) in records {
            let named = block.map(|block| [0, 1, 5, 77, block].map(u32::to_le_bytes).concat());
            let body = [named.unwrap_or_default(), vec![9; padding]].concat();
            let mut head = [&((RECORD_HEAD + body.len()) as u32).to_le_bytes()[..], &[0; 16]].concat();
            (head[16], head[17]) = if block.is_some() { (0x80, 10) } else { (0x40, 0) };
            head.extend(crc32c::crc32c_append(crc32c::crc32c(&body), &head).to_le_bytes());
            for byte in head.into_iter().chain(body) {
                let page_head = [(512, 40), (128, 24)].into_iter().find(|(size, _)| log.len().is_multiple_of(*size));
                log.resize(log.len() + page_head.map_or(0, |(_, head)| head), 0xee);
                meaningful.push(log.len() - START as usize);
                log.push(byte);
            }
            log.resize(log.len().next_multiple_of(if block.is_some() { 8 } else { 512 }), 0);
        }
        (log.split_off(START as usize), meaningful)
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]
        #[test]
        fn records_are_found_across_pages_and_a_damaged_one_is_never_passed(
            records in vec((proptest::option::weighted(0.8, 0..50u32), 0..300usize), 1..12),
            piece in 1..400usize,
            (damaged, bit) in (any::<Index>(), 0..8u8),
        ) {
            let ((mut log, meaningful), mut scanner) = (log(&records), Scanner::new(SHAPE, START));
            log.chunks(piece).for_each(|piece| scanner.add(piece).unwrap());
            let expected = BTreeSet::from_iter(records.iter().filter_map(|record| record.0));
            prop_assert_eq!(scanner.files.remove(&77).flatten().unwrap_or_default(), expected);

            log[*damaged.get(&meaningful)] ^= 1 << bit;
            let mut scanner = Scanner::new(SHAPE, START);
            prop_assert!(scanner.add(&log).is_err() || !scanner.record.is_empty());
        }
    }
}
