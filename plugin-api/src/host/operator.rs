//! The handle of an operator.

use std::fmt;
use std::sync::Arc;

use super::link::Link;
use super::{Error, Estimates, Window, require};
use crate::OperatorDeclaration;
use crate::abi::{Request, op};

/// A range function. Clones share their standing.
#[derive(Clone)]
pub struct Operator {
    pub(super) link: Arc<Link>,
    pub(super) declaration: Arc<OperatorDeclaration>,
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Operator({})", self.name())
    }
}

impl Operator {
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    pub fn declaration(&self) -> &OperatorDeclaration {
        &self.declaration
    }

    pub fn is_set_aside(&self) -> bool {
        self.fault().is_some()
    }

    /// Why the operator is set aside, if it is.
    pub fn fault(&self) -> Option<&str> {
        self.link.fault()
    }

    /// One result for each window of `values`. Windows may overlap, and an empty one has no result.
    pub fn evaluate(&self, values: &[f64], windows: &[Window]) -> Result<Vec<Option<f64>>, Error> {
        let inside = |window: &Window| window.start <= window.end && window.end as usize <= values.len();
        require(windows.iter().all(inside), "a window lies outside the values")?;
        let request =
            Request { op: op::EVALUATE, values: values.into(), windows: windows.into(), ..Request::default() };
        let results = Estimates::checked(&self.link, self.link.call(request, &[])?, windows.len(), |r| r.len() <= 1)?;
        Ok(results.rows().map(|row| row.first().map(|result| result.value)).collect())
    }
}
