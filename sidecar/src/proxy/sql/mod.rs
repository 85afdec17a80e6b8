//! The way from a SQL statement to a table, for any store. A protocol parses, calls this, and encodes or forwards.
//!
//! 1. [`Ask::new`] finds the query's standing, and [`Ask::patience`] says whether panes are worth a try.
//! 2. [`Scope::answer`] lowers, plans and runs it. The protocol checks the result against the store's description.
//! 3. After forwarding, [`Ask::should_warm`] says whether to do the same in the background, with [`Patience::Builds`].

mod answer;
mod audit;
mod follower;
mod keeper;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;

pub use answer::{Answer, Scope};
pub use audit::Audited;
pub use keeper::Keeper;

use super::Shared;
use super::headers::{Granted, Mode};
use super::plans::Standing;
use crate::config::{DeclaredQuery, Operation};
use crate::model::{Digest, Reason, Result};
use crate::sql::{Dialect, Statement};

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Fetches whatever it needs.
    Builds,
    /// Fetches only what is quicker than forwarding.
    BeatsTheStore,
    /// Takes stored panes back in its own time, and fetches as little as the last.
    Resumes,
}

/// A `[[query]]` of the config.
pub struct Declared {
    pub statement: Arc<Statement>,
    pub family: Option<String>,
}

impl Declared {
    pub fn all(queries: &[DeclaredQuery], dialect: &dyn Dialect, shared: &Shared) -> anyhow::Result<Vec<Self>> {
        let declare = |(query, text): (&DeclaredQuery, &String)| {
            let statement = Statement::parse(text, dialect)
                .map_err(|reason| anyhow::anyhow!("expected a query that panes can answer. {}", reason.in_words()));
            let statement = statement.and_then(|statement| query.check_family(&shared.plugins).map(|()| statement));
            let statement = statement.with_context(|| format!("[[query]] `sql` {text:?}"))?.into();
            Ok(Self { statement, family: query.family.clone() })
        };
        queries.iter().filter_map(|query| Some((query, query.sql.as_ref()?))).map(declare).collect()
    }
}

/// One query of one caller.
#[derive(Clone)]
pub struct Ask {
    pub statement: Arc<Statement>,
    pub granted: Granted,
    pub arrived: Instant,
    pub deadline: Option<Instant>,
    pub standing: Arc<Mutex<Standing>>,
    mode: Mode,
    is_shadowed: bool,
    /// An audit spares the store nothing, so it is not followed.
    is_audit: bool,
    /// How long ago its bounds were written, if it is asked again for an earlier process.
    pub age: Duration,
    pinned: Option<String>,
    /// Names the scope, the query's shape and its rough size.
    pub key: Digest,
}

impl Ask {
    /// `scope` names all that can change what the caller sees. The standing lasts for `idle` without another ask.
    pub fn new(
        shared: &Shared,
        scope: &[u8],
        statement: Arc<Statement>,
        (mode, granted): (Mode, Granted),
        declared: &[Declared],
        idle: Duration,
    ) -> Self {
        let key = Digest::of((scope, statement.shape, statement.size));
        let declared = declared.iter().find(|declared| declared.statement.shape == statement.shape);
        let (standing, pinned) = (shared.plans.standing(key, idle), declared.and_then(|found| found.family.clone()));
        standing.lock().is_forced |= mode == Mode::Wait || declared.is_some();
        let (arrived, is_shadowed) = (Instant::now(), shared.control().mode == Operation::Shadow);
        Self {
            statement,
            granted,
            arrived,
            deadline: None,
            standing,
            mode,
            is_shadowed,
            is_audit: false,
            age: Duration::ZERO,
            pinned,
            key,
        }
    }

    /// Whether a try that must beat the store may open what stored panes need. Otherwise that is left to a build.
    pub fn may_restore(&self) -> bool {
        let standing = self.standing.lock();
        standing.is_recalled || standing.is_forced
    }

    /// How to try panes, or why not to.
    pub fn patience(&self) -> Result<Patience> {
        self.standing.lock().ban().map_or(Ok(()), Err)?;
        match self.mode {
            Mode::Bypass(reason) => Err(reason),
            _ if self.is_shadowed => Err(Reason::Shadow),
            Mode::Wait => Ok(Patience::Builds),
            Mode::Usual => {
                let standing = self.standing.lock();
                let is_behind = standing.lead.held_back().filter(|_| !standing.is_forced);
                standing.held_back().or(is_behind).map_or(Ok(Patience::BeatsTheStore), Err)
            }
        }
    }

    /// Whether shadow mode compares this query, once `should_warm` has had the store's time.
    pub fn is_worth_shadowing(&self, reason: Reason) -> bool {
        reason == Reason::Shadow && self.standing.lock().is_installed
    }

    /// Notes how a try went.
    pub fn note<T>(&self, outcome: &Result<T>, patience: Patience) {
        let mut standing = self.standing.lock();
        standing.is_recalled = false;
        match outcome {
            Ok(_) => standing.answered(),
            Err(reason) => standing.failed(*reason),
        }
        match (patience, standing.store_time) {
            (Patience::BeatsTheStore, Some(usual)) => {
                standing.lead.tried(self.arrived.elapsed(), outcome.is_ok(), usual)
            }
            (Patience::Builds, Some(usual)) if outcome.is_ok() => standing.lead.built(usual),
            _ => {}
        }
    }

    /// Notes the store's time. If panes should now be built, `standing.stop_warming` must follow.
    pub fn should_warm(&self, reason: Reason, took: Duration) -> bool {
        let mut standing = self.standing.lock();
        standing.forwarded(took);
        standing.lead.forwarded(took);
        let has_slow_panes = standing.lead.held_back() == Some(Reason::Cheap) && !standing.is_forced;
        matches!(reason, Reason::Cold | Reason::Cheap) && !has_slow_panes && standing.start_warming()
    }
}
