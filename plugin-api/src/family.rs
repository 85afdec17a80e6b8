//! The trait that a sketch family implements.

use crate::codec::{Reader, Writer};
use crate::{Answer, Ask, Declaration, Estimate, Grant, Items, Sizing};

/// Why a plugin turns down an input. The request fails or is forwarded, and the plugin stays in use.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl Refusal {
    pub fn new(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }

    /// For an ask or an operation that the family does not declare. The host never sends one.
    pub fn undeclared() -> Self {
        Self::new("the family does not implement this")
    }
}

/// A kind of mergeable summary.
///
/// The host calls [`size`](Self::size) while planning. For each batch it makes one value with [`new`](Self::new), uses
/// it on one thread for every state in the batch, and drops it, so the value may hold scratch space. States are
/// immutable and shared between threads. All the states in a call were made under the same params, and weights have
/// been checked against the declaration.
///
/// Merging in any order and grouping must keep the declared bound, and a state of no items must change nothing. A
/// panic is caught, and sets the family aside.
pub trait Family: Sized + 'static {
    type State: Send + Sync + 'static;

    fn declare() -> Declaration;

    /// Chooses dimensions that meet the grant, or refuses it. Its epsilon and delta are between 0 and 1, exclusive.
    fn size(grant: &Grant) -> Result<Sizing, Refusal>;

    /// Prepares for one batch, given the params of a [`Sizing`].
    fn new(params: &[f64]) -> Result<Self, Refusal>;

    fn build(&mut self, items: Items) -> Result<Self::State, Refusal>;

    /// Combines any number of states, none included.
    fn merge(&mut self, parts: &[&Self::State]) -> Result<Self::State, Refusal>;

    fn answer(&mut self, state: &Self::State, ask: &Ask, out: &mut Answer) -> Result<(), Refusal>;

    /// Answers for `parts` and the raw `edge` together. Queries run this, so it pays to skip the merged state.
    fn estimate(&mut self, parts: &[&Self::State], edge: Items, ask: &Ask, out: &mut Answer) -> Result<(), Refusal> {
        if let ([only], true) = (parts, edge.is_empty()) {
            return self.answer(only, ask, out);
        }
        let edge = self.build(edge)?;
        let merged = self.merge(&[parts, &[&edge]].concat())?;
        self.answer(&merged, ask, out)
    }

    /// The memory that a state owns beyond its own `size_of`.
    fn heap_bytes(state: &Self::State) -> usize;

    /// The host adds the version and a checksum.
    fn encode(&mut self, state: &Self::State, out: &mut Writer) -> Result<(), Refusal>;

    fn decode(&mut self, input: &mut Reader) -> Result<Self::State, Refusal>;

    /// For [`Capability::Subtract`](crate::Capability::Subtract): `whole` without `part`.
    fn subtract(&mut self, _whole: &Self::State, _part: &Self::State) -> Result<Self::State, Refusal> {
        Err(Refusal::undeclared())
    }

    /// For [`Capability::Delete`](crate::Capability::Delete): `state` without `items`.
    fn delete(&mut self, state: &Self::State, items: Items) -> Result<Self::State, Refusal> {
        let part = self.build(items)?;
        self.subtract(state, &part)
    }

    /// For [`Capability::Join`](crate::Capability::Join): the sum, over keys, of the product of their two weights.
    fn join_size(&mut self, _left: &Self::State, _right: &Self::State) -> Result<Estimate, Refusal> {
        Err(Refusal::undeclared())
    }
}
