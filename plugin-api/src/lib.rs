//! The contract between Transom and its plugins.
//!
//! A plugin is a `cdylib` that implements [`Family`] or [`Operator`] and calls [`export_family!`] or
//! [`export_operator!`]. Transom calls it through the handles in [`host`], and [`conformance`] tests it through the
//! same handles.

#[doc(hidden)]
pub mod abi;
mod ask;
pub mod codec;
pub mod conformance;
mod declaration;
#[doc(hidden)]
pub mod export;
mod family;
pub mod host;
mod items;
mod operator;
mod quantiles;

pub use abi::ABI_VERSION;
pub use ask::{Answer, Ask, Estimate, Margin};
pub use declaration::{Bound, Capability, Cost, Declaration, ErrorKind, Grant, Params, Sizing, Statistic, Weights};
pub use family::{Family, Refusal};
pub use items::{Items, key_of_value};
pub use operator::{Operator, OperatorDeclaration};
pub use quantiles::{Quantiles, RankMethod, nan_first};
