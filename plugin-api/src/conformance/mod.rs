//! Tests a plugin against its own declaration, through the calls that Transom makes.
//!
//! `transom plugin check FILE` runs [`check`]. An author's test runs the same checks with [`check_family`] or
//! [`check_operator`], and [`Subject::trials`] tests the bound at greater length. All data is seeded.

mod data;
mod family;
mod operator;
mod subject;
mod truth;

use std::fmt;

pub use data::{Data, Shape};
pub use subject::Subject;
pub use truth::Score;

use crate::host::{self, Linked, Plugin};

/// Why a check failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String);

impl From<host::Error> for Failure {
    fn from(error: host::Error) -> Self {
        Self(error.to_string())
    }
}

type Outcome = Result<(), Failure>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(Failure(otherwise())) }
}

/// Each check's name and outcome. Prints one line for each.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Report(Vec<(String, Outcome)>);

impl Report {
    /// Each check's name, and its failure if it failed.
    pub fn checks(&self) -> impl Iterator<Item = (&str, Option<&Failure>)> {
        self.0.iter().map(|(name, outcome)| (name.as_str(), outcome.as_ref().err()))
    }

    /// The names of the checks that failed.
    pub fn failed(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, outcome)| outcome.is_err()).map(|(name, _)| name.as_str())
    }

    pub fn passed(&self) -> bool {
        self.failed().next().is_none()
    }

    /// Panics with the whole report unless every check passed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "the plugin does not conform:\n{self}");
    }

    fn add(&mut self, name: impl Into<String>, outcome: Outcome) {
        self.0.push((name.into(), outcome));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, outcome)| match outcome {
            Ok(()) => writeln!(f, "ok    {name}"),
            Err(failure) => writeln!(f, "FAIL  {name}: {failure}"),
        })
    }
}

/// Runs every check that applies to the plugin.
pub fn check(plugin: &Plugin) -> Report {
    match plugin {
        Plugin::Family(family) => family::check(family),
        Plugin::Operator(operator) => operator::check(operator),
    }
}

/// [`check`], for a family that is linked into the test.
pub fn check_family<F: crate::Family>() -> Report {
    check_linked(Linked::family::<F>())
}

/// [`check`], for an operator that is linked into the test.
pub fn check_operator<O: crate::Operator>() -> Report {
    check_linked(Linked::operator::<O>())
}

fn check_linked(linked: Linked) -> Report {
    match Plugin::link(linked, None) {
        Ok(plugin) => check(&plugin),
        Err(error) => Report(vec![("declaration".into(), Err(Failure(error.to_string())))]),
    }
}
