//! Everything that crosses the library boundary. The layouts here are frozen: changing one needs a new
//! [`ABI_VERSION`], which rejects every plugin already built. New abilities are new operation codes and new names in
//! the JSON declaration.
#![allow(unsafe_code, reason = "deriving StableAbi implements an unsafe trait")]

use std::ffi::c_void;

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{RSlice, RVec};
use abi_stable::{StableAbi, declare_root_module_statics};
use serde::{Deserialize, Serialize};

use crate::{Ask, Declaration, Estimate, Margin, OperatorDeclaration, Quantiles, RankMethod};

/// The version of the binary interface. A plugin loads only into a host with the same one.
pub const ABI_VERSION: u32 = 1;

/// A plugin's entry points.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Table {
    /// Every column in the request must be one that this table returned and has not released.
    pub call: unsafe extern "C" fn(&Request<'_>) -> Reply,
    /// Frees a column that this table returned. False if that panicked.
    pub release: unsafe extern "C" fn(Column) -> bool,
}

/// The root module, through which abi_stable checks the layout of [`Table`] and all that it mentions.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = ModuleRef)))]
pub struct Module {
    #[sabi(last_prefix_field)]
    pub table: Table,
}

impl RootModule for ModuleRef {
    declare_root_module_statics! {ModuleRef}
    const BASE_NAME: &'static str = "transom_plugin";
    const NAME: &'static str = "transom_plugin";
    const VERSION_STRINGS: VersionStrings = VersionStrings::new("1.0.0");
}

/// Operation codes. One that a plugin does not know gets [`status::UNSUPPORTED`].
pub mod op {
    pub const DECLARE: u32 = 0;
    pub const SIZE: u32 = 1;
    pub const BUILD: u32 = 2;
    pub const MERGE: u32 = 3;
    pub const ENCODE: u32 = 4;
    pub const DECODE: u32 = 5;
    pub const SUBTRACT: u32 = 6;
    pub const DELETE: u32 = 7;
    pub const JOIN_SIZE: u32 = 8;
    pub const EVALUATE: u32 = 9;
    pub const QUANTILES: u32 = 100;
    pub const NEAREST_QUANTILES: u32 = 101;
    pub const HEAVY_ITEMS: u32 = 102;
    pub const WEIGHTS: u32 = 103;
    pub const DISTINCT_COUNT: u32 = 104;
    pub const ENTROPY: u32 = 105;
    pub const KEYS: u32 = 106;
}

/// How a call ended. Unless it is `OK`, the reply's data is a message.
pub mod status {
    pub const OK: u32 = 0;
    pub const REFUSED: u32 = 1;
    pub const UNSUPPORTED: u32 = 2;
    pub const PANICKED: u32 = 3;
}

/// The reply to [`op::DECLARE`].
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Manifest {
    Family(Declaration),
    Operator(OperatorDeclaration),
}

/// A plugin's own states, which only that plugin looks into. Null for none.
#[repr(transparent)]
#[derive(Clone, Copy, StableAbi)]
pub struct Column(pub *const c_void);

impl Default for Column {
    fn default() -> Self {
        Self(std::ptr::null())
    }
}

/// One state among the input columns of a call.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Part {
    pub column: u32,
    pub row: u32,
}

/// The values from `start` up to but not including `end`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, StableAbi)]
pub struct Window {
    pub start: u32,
    pub end: u32,
}

/// The arguments of every operation. Each reads the fields it needs, and the rest are empty.
#[repr(C)]
#[derive(Default, StableAbi)]
pub struct Request<'a> {
    pub op: u32,
    pub params: RSlice<'a, f64>,
    pub columns: RSlice<'a, Column>,
    pub part_offsets: RSlice<'a, u32>,
    pub parts: RSlice<'a, Part>,
    pub item_offsets: RSlice<'a, u32>,
    pub keys: RSlice<'a, u64>,
    pub values: RSlice<'a, f64>,
    pub windows: RSlice<'a, Window>,
    pub ask_count: u32,
    pub ask_keys: RSlice<'a, u64>,
    pub ask_numbers: RSlice<'a, f64>,
    pub data: RSlice<'a, u8>,
}

impl<'a> Request<'a> {
    pub(crate) fn asking(self, ask: &Ask<'a>) -> Self {
        match *ask {
            Ask::Quantiles(Quantiles { ranks, method }) => {
                let op = if method == RankMethod::Nearest { op::NEAREST_QUANTILES } else { op::QUANTILES };
                Self { op, ask_numbers: ranks.into(), ..self }
            }
            Ask::HeavyItems(n) => Self { op: op::HEAVY_ITEMS, ask_count: n, ..self },
            Ask::Weights(keys) => Self { op: op::WEIGHTS, ask_keys: keys.into(), ..self },
            Ask::DistinctCount => Self { op: op::DISTINCT_COUNT, ..self },
            Ask::Entropy => Self { op: op::ENTROPY, ..self },
            Ask::Keys => Self { op: op::KEYS, ..self },
        }
    }

    pub(crate) fn ask(&self) -> Option<Ask<'a>> {
        let quantiles = |method| Ask::Quantiles(Quantiles { ranks: self.ask_numbers.as_slice(), method });
        Some(match self.op {
            op::QUANTILES => quantiles(RankMethod::Interpolated),
            op::NEAREST_QUANTILES => quantiles(RankMethod::Nearest),
            op::HEAVY_ITEMS => Ask::HeavyItems(self.ask_count),
            op::WEIGHTS => Ask::Weights(self.ask_keys.as_slice()),
            op::DISTINCT_COUNT => Ask::DistinctCount,
            op::ENTROPY => Ask::Entropy,
            op::KEYS => Ask::Keys,
            _ => return None,
        })
    }
}

/// The results of every operation. An `RVec` frees itself with the allocator that made it.
#[repr(C)]
#[derive(Default, StableAbi)]
pub struct Reply {
    pub status: u32,
    pub column: Column,
    pub rows: u64,
    pub column_bytes: u64,
    /// Delimits each output's estimates.
    pub offsets: RVec<u32>,
    pub estimates: RVec<Estimate>,
    pub margins: RVec<Margin>,
    pub data: RVec<u8>,
}

/// The part of `all` that belongs to output `index`. Nothing, when the request leaves either out.
pub(crate) fn delimited<'a, T>(all: &'a [T], offsets: &[u32], index: usize) -> &'a [T] {
    if all.is_empty() || offsets.is_empty() { &[] } else { &all[offsets[index] as usize..offsets[index + 1] as usize] }
}
