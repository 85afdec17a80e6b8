//! Dense ids for the groups of a feed, so that panes merge by indexing arrays.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::model::{Column, ColumnType, Reason, Reservation, Result, Table, Value};

/// Of lists in lists, in what is read back.
const DEEPEST: usize = 16;
const NULL_TAG: u8 = 0;
const NO_SLOT: u32 = u32::MAX;
/// An id's offset, its place in the hash table, and its slots.
const BYTES_PER_ID: usize = 24;

/// An id never changes, and none is forgotten. A feed that outgrows the limit is started afresh.
pub struct Dictionary {
    types: Vec<ColumnType>,
    limit: usize,
    keys: RwLock<Keys>,
    /// Arrays by id that hold nothing but `NO_SLOT`. Clearing a used one is much quicker than making one.
    spare: Mutex<Vec<Vec<u32>>>,
    /// For each id of the dictionary of all keys, the id here.
    of_whole: Mutex<Vec<u32>>,
}

struct Keys {
    encoded: Vec<u8>,
    offsets: Vec<u32>,
    ids: HashTable<u32>,
    ending_in_null: Vec<u32>,
    hasher: foldhash::fast::RandomState,
    room: Reservation,
}

/// Numbers some ids in the order in which they are met.
pub struct Slots<'a> {
    dictionary: &'a Dictionary,
    of_id: Vec<u32>,
    pub ids: Vec<u32>,
}

fn key<'a>(encoded: &'a [u8], offsets: &[u32], id: u32) -> &'a [u8] {
    &encoded[offsets[id as usize] as usize..offsets[id as usize + 1] as usize]
}

impl Dictionary {
    pub fn new(types: Vec<ColumnType>, room: Reservation, limit: usize) -> Self {
        let (encoded, ids, ending_in_null, hasher) = Default::default();
        let (keys, limit) =
            (Keys { encoded, offsets: vec![0], ids, ending_in_null, hasher, room }.into(), limit.min(1 << 31));
        Self { types, limit, keys, spare: Mutex::default(), of_whole: Mutex::default() }
    }

    pub fn types(&self) -> &[ColumnType] {
        &self.types
    }

    /// The ids whose last key is NULL.
    pub fn ending_in_null(&self) -> Vec<u32> {
        self.keys.read().ending_in_null.clone()
    }

    pub fn count(&self) -> usize {
        self.keys.read().ids.len()
    }

    pub fn is_full(&self) -> bool {
        self.keys.read().bytes() > self.limit
    }

    pub fn bytes(&self) -> usize {
        self.keys.read().bytes()
    }

    /// The number of ids, and then their keys in order.
    pub fn encoded(&self) -> Vec<u8> {
        let (keys, mut out) = (self.keys.read(), Vec::new());
        write_number(keys.ids.len() as u128, &mut out);
        out.extend_from_slice(&keys.encoded);
        out
    }

    /// Gives an empty dictionary the ids that another had.
    pub fn extend_encoded(&self, mut bytes: &[u8]) -> Result<()> {
        let (count, keys) = (read_number(&mut bytes), &mut *self.keys.write());
        // Only a key without columns takes no bytes.
        let count = usize::try_from(count).ok().filter(|&count| count <= bytes.len().max(1)).ok_or(Reason::Internal)?;
        keys.room.grow_to(bytes.len() + count * BYTES_PER_ID)?;
        let Keys { encoded, offsets, ids, ending_in_null, hasher, .. } = keys;
        (*encoded, *ids) = (bytes.into(), HashTable::with_capacity(count));
        for id in 0..count as u32 {
            let mut last = &[][..];
            for _ in &self.types {
                last = bytes;
                skip(&mut bytes, 0).ok_or(Reason::Internal)?;
            }
            ending_in_null.extend((last.first() == Some(&NULL_TAG)).then_some(id));
            offsets.push(u32::try_from(encoded.len() - bytes.len()).map_err(|_| Reason::OverBudget)?);
            let hash = |&id: &u32| hasher.hash_one(key(encoded, offsets, id));
            ids.insert_unique(hash(&id), id, hash);
        }
        bytes.is_empty().then_some(()).ok_or(Reason::Internal)
    }

    /// The id of each of so many rows.
    pub fn intern(&self, columns: &[Arc<Column>], rows: usize) -> Result<Vec<u32>> {
        let (mut found, mut row_key) = (Vec::with_capacity(rows), Vec::new());
        // Readers get their turn between chunks.
        for chunk in (0..rows).step_by(4096) {
            let keys = &mut *self.keys.write();
            if keys.bytes() > self.limit {
                return Err(Reason::OverBudget);
            }
            let Keys { encoded, offsets, ids, ending_in_null, hasher, .. } = keys;
            for row in chunk..rows.min(chunk + 4096) {
                row_key.clear();
                columns.iter().for_each(|column| encode(&column.values[row], &mut row_key));
                let (hash, next) = (hasher.hash_one(&row_key[..]), ids.len() as u32);
                let known = ids.find(hash, |&id| key(encoded, offsets, id) == row_key).copied();
                if known.is_none() {
                    let end = u32::try_from(encoded.len() + row_key.len()).map_err(|_| Reason::OverBudget)?;
                    // Doubling would leave too much of a large dictionary unused.
                    if encoded.capacity() < end as usize {
                        encoded.reserve_exact(row_key.len() + encoded.len() / 4);
                    }
                    encoded.extend(&row_key);
                    ending_in_null.extend(columns.last().filter(|last| last.values[row].is_null()).map(|_| next));
                    offsets.push(end);
                    ids.insert_unique(hash, next, |&id| hasher.hash_one(key(encoded, offsets, id)));
                }
                found.push(known.unwrap_or(next));
            }
            let bytes = keys.bytes();
            keys.room.grow_to(bytes)?;
        }
        Ok(found)
    }

    /// About what the table of these ids takes.
    pub fn table_bytes(&self, ids: &[u32]) -> usize {
        let keys = self.keys.read();
        let encoded: usize = ids.iter().map(|&id| key(&keys.encoded, &keys.offsets, id).len()).sum();
        encoded + ids.len() * self.types.len() * Value::text("").bytes()
    }

    /// The keys of these ids.
    pub fn table(&self, ids: &[u32]) -> Table {
        let (keys, mut columns) =
            (self.keys.read(), Vec::from_iter(self.types.iter().map(|_| Vec::with_capacity(ids.len()))));
        for &id in ids {
            let mut rest = key(&keys.encoded, &keys.offsets, id);
            columns.iter_mut().for_each(|column| column.push(decode(&mut rest)));
        }
        let columns = self.types.iter().zip(columns).map(|(&of, values)| Column::new(of, values));
        Table { columns: columns.collect(), rows: ids.len() }
    }

    /// For each id of `whole`, its id here. This dictionary is of the columns `keys` of that one.
    pub fn ids_of(&self, whole: &Self, keys: &[usize]) -> Result<MutexGuard<'_, Vec<u32>>> {
        let mut known = self.of_whole.lock();
        while known.len() < whole.count() {
            let new = whole.table(&Vec::from_iter((known.len() as u32..whole.count() as u32).take(1 << 16)));
            known.extend(self.intern(&Vec::from_iter(keys.iter().map(|&key| new.columns[key].clone())), new.rows)?);
        }
        Ok(known)
    }

    /// For the ids that exist now.
    pub fn slots(&self) -> Slots<'_> {
        let mut of_id = self.spare.lock().pop().unwrap_or_default();
        of_id.resize(self.count(), NO_SLOT);
        Slots { dictionary: self, of_id, ids: Vec::new() }
    }
}

impl Keys {
    fn bytes(&self) -> usize {
        self.encoded.capacity() + self.ids.len() * BYTES_PER_ID
    }
}

impl Slots<'_> {
    #[inline]
    pub fn of(&mut self, id: u32) -> usize {
        let slot = &mut self.of_id[id as usize];
        if *slot == NO_SLOT {
            *slot = self.ids.len() as u32;
            self.ids.push(id);
        }
        *slot as usize
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<usize> {
        self.of_id.get(id as usize).filter(|&&slot| slot != NO_SLOT).map(|&slot| slot as usize)
    }
}

impl Drop for Slots<'_> {
    fn drop(&mut self) {
        self.ids.iter().for_each(|&id| self.of_id[id as usize] = NO_SLOT);
        let mut spare = self.dictionary.spare.lock();
        if spare.len() < 2 {
            spare.push(std::mem::take(&mut self.of_id));
        }
    }
}

fn write_number(mut number: u128, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(rest: &mut &[u8]) -> u128 {
    let length = rest.iter().position(|&byte| byte < 0x80).map_or(0, |last| last + 1);
    let digits = rest.split_off(..length).unwrap_or_default();
    digits.iter().rev().fold(0, |number, &byte| number << 7 | u128::from(byte & 0x7f))
}

/// Each value says where it ends, so no two rows are encoded alike.
pub(super) fn encode(value: &Value, out: &mut Vec<u8>) {
    let (tag, number) = match value {
        Value::Null => (NULL_TAG, 0),
        Value::Int(number) => (1, *number as u128),
        Value::Float(number) => (2, number.to_bits().into()),
        Value::Decimal(digits, _) => (3, *digits as u128),
        Value::Text(text) => (4, text.len() as u128),
        Value::List(items) => (5, items.len() as u128),
    };
    out.push(tag);
    write_number(number, out);
    match value {
        Value::Decimal(_, scale) => write_number((*scale).into(), out),
        Value::Text(text) => out.extend_from_slice(text),
        Value::List(items) => items.iter().for_each(|item| encode(item, out)),
        _ => {}
    }
}

/// Passes over one value, if it is whole.
pub(super) fn skip(rest: &mut &[u8], depth: usize) -> Option<()> {
    let number = |rest: &mut &[u8]| rest.iter().any(|&byte| byte < 0x80).then(|| read_number(rest));
    match (number(rest)?, number(rest)?) {
        (0..=2, _) => Some(()),
        (3, _) => number(rest).map(drop),
        (4, length) => rest.split_off(..usize::try_from(length).ok()?).map(drop),
        (5, count) if depth < DEEPEST => (0..count).try_for_each(|_| skip(rest, depth + 1)),
        _ => None,
    }
}

pub(super) fn decode(rest: &mut &[u8]) -> Value {
    let (tag, number) = (read_number(rest), read_number(rest));
    match tag {
        1 => Value::Int(number as i128),
        2 => Value::Float(f64::from_bits(number as u64)),
        3 => Value::Decimal(number as i128, read_number(rest) as u8),
        4 => Value::text(rest.split_off(..number as usize).unwrap_or_default()),
        5 => Value::List((0..number).map(|_| decode(rest)).collect()),
        _ => Value::Null,
    }
}
