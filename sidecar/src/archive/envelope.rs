//! What goes before every payload: a mark, a version, the length, and a checksum that covers the object's name too.

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::name::Name;

const MARK: &[u8; 8] = b"TRANSOM\0";
const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 36;

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    Damaged,
    /// A later release wrote it, and may still be running beside this one.
    Newer,
}

pub fn header(name: &Name, payload: &[u8]) -> Vec<u8> {
    let mut header = [&MARK[..], &VERSION.to_le_bytes(), &(payload.len() as u64).to_le_bytes()].concat();
    let mut checksum = Xxh3Default::new();
    [&header, name.to_string().as_bytes(), payload].iter().for_each(|part| checksum.update(part));
    header.extend(checksum.digest128().to_le_bytes());
    header
}

/// The payload of an object that was read under this name.
pub fn open(name: &Name, object: &Bytes) -> Result<Bytes, Unreadable> {
    let version = object.strip_prefix(MARK).and_then(|rest| rest.first_chunk().copied()).map(u32::from_le_bytes);
    match object.split_at_checked(HEADER_BYTES) {
        _ if version > Some(VERSION) => Err(Unreadable::Newer),
        Some((found, payload)) if found == header(name, payload) => Ok(object.slice(HEADER_BYTES..)),
        _ => Err(Unreadable::Damaged),
    }
}
