//! The name of an object. Whatever has a name of another form is not Transom's, and is never read or removed.

use std::fmt;

pub const SHELF_BYTES: usize = 16;
const SUFFIX: &str = ".transom";
const LONGEST_ITEM: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub shelf: String,
    pub item: String,
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Name {
    pub fn new(shelf: &str, item: &str) -> Option<Self> {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        let is_shelf = shelf.len() == 2 * SHELF_BYTES && shelf.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_item = (1..=LONGEST_ITEM).contains(&item.len()) && item.bytes().all(is_plain);
        (is_shelf && is_item).then(|| Self { shelf: shelf.into(), item: item.into() })
    }

    pub fn parse(path: &str) -> Option<Self> {
        let (shelf, item) = path.strip_suffix(SUFFIX)?.split_once('/')?;
        Self::new(shelf, item)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}{SUFFIX}", self.shelf, self.item)
    }
}
