//! Families that summarise which keys occur, whatever their weights.

mod hll;
mod key_set;
mod registers;

pub use hll::Hll;
pub use key_set::KeySet;
