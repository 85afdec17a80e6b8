//! The handle of a family, and its columns of states.

use std::fmt;
use std::sync::Arc;

use super::estimates::fits;
use super::link::{Link, OwnedColumn};
use super::{Batch, Error, Estimates, Parts, envelope, require};
use crate::abi::{Reply, Request, op};
use crate::{Ask, Bound, Capability, Cost, Declaration, Estimate, Grant, Params, Sizing};

/// An immutable column of states, one for each series or group. Clones share it.
#[derive(Clone)]
pub struct Sketches {
    column: Arc<OwnedColumn>,
    params: Params,
    rows: usize,
    bytes: usize,
}

impl Sketches {
    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The memory that the states hold.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn params(&self) -> &Params {
        &self.params
    }
}

impl fmt::Debug for Sketches {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Sketches({} states, {} bytes)", self.rows, self.bytes)
    }
}

/// A sketch family. Clones share their standing.
#[derive(Clone)]
pub struct Family {
    pub(super) link: Arc<Link>,
    pub(super) declaration: Arc<Declaration>,
}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Family({})", self.name())
    }
}

impl Family {
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    pub fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    pub fn is_set_aside(&self) -> bool {
        self.fault().is_some()
    }

    /// Why the family is set aside, if it is.
    pub fn fault(&self) -> Option<&str> {
        self.link.fault()
    }

    /// Sets the family aside for bad data that only the caller can recognise, such as a key that it never sent.
    pub fn set_aside(&self, cause: &str) -> Error {
        self.link.set_aside(cause)
    }

    /// Dimensions that meet the grant, or [`Error::Refused`] if the family has none.
    pub fn size(&self, grant: &Grant) -> Result<Sizing, Error> {
        if ![grant.epsilon, grant.delta].iter().all(|&share| share > 0.0 && share < 1.0) {
            return Err(self.link.refused("epsilon and delta must be between 0 and 1".into()));
        }
        let data = serde_json::to_vec(grant).map_err(|_| Error::Invalid("the grant cannot be encoded"))?;
        let reply =
            self.link.call(Request { op: op::SIZE, data: data.as_slice().into(), ..Request::default() }, &[])?;
        let mut sizing: Sizing = serde_json::from_slice(&reply.data)
            .map_err(|error| self.link.set_aside(format!("its sizing cannot be read: {error}")))?;
        let Bound { epsilon, delta } = sizing.bound;
        // Reading a float from JSON may move it by its last bit.
        let within = |achieved: f64, granted: f64| (0.0..=granted * (1.0 + 1e-12)).contains(&achieved);
        if !within(epsilon, grant.epsilon) || !within(delta, grant.delta) {
            return Err(self.link.set_aside(format!("it answered {grant:?} with {:?}", sizing.bound)));
        }
        sizing.bound = Bound { epsilon: epsilon.min(grant.epsilon), delta: delta.min(grant.delta) };
        let Cost { update_ns, merge_ns, estimate_ns, bytes, bytes_per_item } = sizing.cost;
        if [update_ns, merge_ns, estimate_ns, bytes, bytes_per_item].iter().any(|&cost| cost < 0.0) {
            return Err(self.link.set_aside("it declared a negative cost"));
        }
        Ok(sizing)
    }

    /// One state for each run of items.
    pub fn build(&self, params: &Params, batch: Batch) -> Result<Sketches, Error> {
        let request = Request { op: op::BUILD, ..self.carrying(batch)? };
        self.sketches(params, self.call(params, request, &[])?, Some(batch.states()))
    }

    /// One state for each list of parts.
    pub fn merge(&self, params: &Params, parts: Parts) -> Result<Sketches, Error> {
        let request = with_parts(Request { op: op::MERGE, ..Request::default() }, parts)?;
        self.sketches(params, self.call(params, request, parts.columns)?, Some(parts.outputs()))
    }

    /// Answers `ask` for each list of parts together with its run of raw `edges`. With edges, `parts` may be
    /// `Parts::default()`.
    pub fn estimate(&self, params: &Params, parts: Parts, edges: Option<Batch>, ask: &Ask) -> Result<Estimates, Error> {
        if !self.declaration.answers(ask.statistic()) {
            return Err(self.link.unsupported(format!("{:?}", ask.statistic())));
        }
        let edges = edges.unwrap_or_default();
        let aligned = parts.outputs() == edges.states() || parts.offsets.is_empty() || edges.offsets.is_empty();
        require(aligned, "parts and edges differ in their number of outputs")?;
        let reply = self.call(params, with_parts(self.carrying(edges)?, parts)?.asking(ask), parts.columns)?;
        Estimates::checked(&self.link, reply, parts.outputs().max(edges.states()), |row| fits(ask, row))
    }

    /// Answers `ask` for each state of one column.
    pub fn answer(&self, sketches: &Sketches, ask: &Ask) -> Result<Estimates, Error> {
        let offsets: Vec<_> = (0..=sketches.len() as u32).collect();
        let parts: Vec<_> = (0..sketches.len() as u32).map(|row| super::Part { column: 0, row }).collect();
        self.estimate(&sketches.params, Parts { columns: &[sketches], offsets: &offsets, parts: &parts }, None, ask)
    }

    /// Each state of `whole` without the state in the same row of `part`.
    pub fn subtract(&self, whole: &Sketches, part: &Sketches) -> Result<Sketches, Error> {
        let reply = self.pairwise(Capability::Subtract, op::SUBTRACT, whole, part)?;
        self.sketches(&whole.params, reply, Some(whole.len()))
    }

    /// Each state without its run of items.
    pub fn delete(&self, sketches: &Sketches, batch: Batch) -> Result<Sketches, Error> {
        self.needs(Capability::Delete)?;
        require(batch.states() == sketches.len(), "the batch and the column differ in their number of states")?;
        let request = Request { op: op::DELETE, ..self.carrying(batch)? };
        self.sketches(&sketches.params, self.call(&sketches.params, request, &[sketches])?, Some(sketches.len()))
    }

    /// The size of the equi-join of the two states in each row.
    pub fn join_size(&self, left: &Sketches, right: &Sketches) -> Result<Vec<Estimate>, Error> {
        let reply = self.pairwise(Capability::Join, op::JOIN_SIZE, left, right)?;
        let sizes = Estimates::checked(&self.link, reply, left.len(), |row| matches!(row, [e] if !e.value.is_nan()))?;
        Ok(sizes.rows().flatten().copied().collect())
    }

    /// The column and its params, with the family's name, its state version and a checksum.
    pub fn encode(&self, sketches: &Sketches) -> Result<Vec<u8>, Error> {
        let reply = self.call(&sketches.params, Request { op: op::ENCODE, ..Request::default() }, &[sketches])?;
        Ok(envelope::seal(&self.declaration, &sketches.params, &reply.data))
    }

    pub fn decode(&self, encoded: &[u8]) -> Result<Sketches, Error> {
        let (params, states) = envelope::open(&self.declaration, encoded).map_err(|why| Error::Undecodable(why.0))?;
        match self.call(&params, Request { op: op::DECODE, data: states.into(), ..Request::default() }, &[]) {
            Err(Error::Refused { reason, .. }) => Err(Error::Undecodable(reason)),
            reply => self.sketches(&params, reply?, None),
        }
    }

    fn needs(&self, capability: Capability) -> Result<(), Error> {
        if self.declaration.has(capability) { Ok(()) } else { Err(self.link.unsupported(format!("{capability:?}"))) }
    }

    /// A request that holds the batch. Weights are checked here, so that no family can take a bad one silently.
    fn carrying<'a>(&self, batch: Batch<'a>) -> Result<Request<'a>, Error> {
        let taken = self.declaration.weights;
        if let Some(weight) = batch.checked_weights()?.iter().find(|&&weight| !taken.admits(weight)) {
            return Err(self.link.refused(format!("it takes {taken:?} weights, not {weight}")));
        }
        let Batch { offsets, keys, values } = batch;
        Ok(Request { item_offsets: offsets.into(), keys: keys.into(), values: values.into(), ..Request::default() })
    }

    fn pairwise(&self, capability: Capability, op: u32, left: &Sketches, right: &Sketches) -> Result<Reply, Error> {
        self.needs(capability)?;
        require(left.len() == right.len(), "the columns differ in their number of states")?;
        self.call(&left.params, Request { op, ..Request::default() }, &[left, right])
    }

    fn call(&self, params: &Params, request: Request, columns: &[&Sketches]) -> Result<Reply, Error> {
        require(columns.iter().all(|column| column.params == *params), "the sketches were sized differently")?;
        let columns: Vec<_> = columns.iter().map(|sketches| &*sketches.column).collect();
        self.link.call(Request { params: (*params.0).into(), ..request }, &columns)
    }

    fn sketches(&self, params: &Params, mut reply: Reply, expected: Option<usize>) -> Result<Sketches, Error> {
        let column = Arc::new(OwnedColumn::take(&self.link, &mut reply)?);
        let rows = reply.rows as usize;
        match expected {
            Some(expected) if expected != rows => {
                Err(self.link.set_aside(format!("it made {rows} of {expected} states")))
            }
            _ => Ok(Sketches { column, params: params.clone(), rows, bytes: reply.column_bytes as usize }),
        }
    }
}

fn with_parts<'a>(request: Request<'a>, parts: Parts<'a>) -> Result<Request<'a>, Error> {
    parts.check()?;
    Ok(Request { part_offsets: parts.offsets.into(), parts: parts.parts.into(), ..request })
}
