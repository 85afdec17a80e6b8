//! All that is known of the changes to one table.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use serde::Deserialize;

use super::catalog::{FIRST_USER_OID, Member, Moment};
use super::commits::News;
use super::replay::Bookmark;
use super::watch::Standing;
use crate::model::{Digest, Nanos, Reason, Result, Slice, Time};
use crate::source::sql::Changes;

/// The user's word that a table's rows never change, and arrive with a time no further back than `lateness`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppendOnly {
    /// With its schema.
    pub table: String,
    /// Any database, if missing.
    pub database: Option<String>,
    pub column: String,
    #[serde(with = "humantime_serde")]
    pub lateness: std::time::Duration,
}

#[derive(PartialEq)]
enum Basis {
    /// By the slot's name.
    Decoded(String),
    /// Only for this column.
    Declared(String),
    None(Reason),
}

pub struct Ledger {
    oid: u32,
    pub asked: Instant,
    /// The table itself is the first. Missing until the catalog has been read.
    members: Option<Vec<Member>>,
    standing: Option<Standing>,
    basis: Basis,
    complete_at: Option<Instant>,
    bookmark: Option<Bookmark>,
    /// By each column that slices the table.
    changes: HashMap<String, Arc<Changes>>,
}

/// Times that panes cannot hold count as the nearest that they can.
pub fn nanos(time: Time) -> Nanos {
    time.clamp(0, Nanos::MAX / 1_000_000 - 86_400_000) * 1_000_000
}

/// From one millisecond through another.
pub fn touched(first: Time, last: Time) -> Slice {
    Slice::new(nanos(first), nanos(last) + 1)
}

impl Ledger {
    pub fn new(oid: u32) -> Self {
        let (members, standing, complete_at, bookmark, changes) = Default::default();
        Self {
            oid,
            asked: Instant::now(),
            members,
            standing,
            basis: Basis::None(Reason::Cold),
            complete_at,
            bookmark,
            changes,
        }
    }

    /// Nothing until it holds all that was committed at `as_of`. Fails if waiting would not help.
    pub fn standing(&mut self, as_of: Instant) -> Result<Option<Standing>> {
        self.asked = Instant::now();
        let is_logged = |members: &Vec<Member>| !members.is_empty() && members.iter().all(|member| member.is_logged);
        match &self.basis {
            _ if self.oid < FIRST_USER_OID || !self.members.as_ref().is_none_or(is_logged) => Err(Reason::Untracked),
            Basis::None(reason) if *reason != Reason::Cold => Err(*reason),
            _ if self.complete_at.is_none_or(|at| at < as_of) => Ok(None),
            Basis::Declared(column) => {
                Ok(self.standing.clone().map(|it| Standing { preferred: vec![column.clone()], ..it }))
            }
            _ => Ok(self.standing.clone()),
        }
    }

    pub fn fingerprint(&self) -> Option<Digest> {
        self.standing.as_ref().map(|standing| standing.fingerprint)
    }

    /// From now on, changes are marked along this column.
    pub fn changes(&mut self, column: &str) -> Result<Arc<Changes>> {
        match &self.basis {
            Basis::Declared(declared) if declared != column => Err(Reason::NoDecoding),
            Basis::None(reason) => Err(*reason),
            _ => Ok(self.changes.entry(column.into()).or_default().clone()),
        }
    }

    pub(super) fn marked(&self, column: &str) -> Option<(Arc<Changes>, Bookmark)> {
        self.changes.get(column).cloned().zip(self.bookmark.clone())
    }

    pub(super) fn is_declared_by(&self, column: &str) -> bool {
        matches!(&self.basis, Basis::Declared(declared) if declared == column)
    }

    /// The id of each member, with that of its file.
    pub(super) fn files(&self) -> Option<Vec<(u32, u32)>> {
        Some(self.members.as_ref()?.iter().map(|member| (member.oid, member.file)).collect())
    }

    pub(super) fn is_undefined(&self) -> bool {
        self.members.is_none()
    }

    pub(super) fn define(&mut self, members: Vec<Member>, surroundings: Digest) {
        let fingerprint = Digest::of(&members);
        if self.fingerprint() != Some(fingerprint) {
            self.changes.clear();
        }
        let mut indexed: Vec<_> = members.iter().flat_map(|member| member.indexed.clone()).collect();
        indexed.sort();
        indexed.dedup();
        self.standing = members.first().map(|table| {
            let (name, preferred) = ((table.schema.clone(), table.name.clone()), indexed.clone());
            Standing { name, fingerprint, indexed, preferred, surroundings }
        });
        self.members = Some(members);
    }

    pub(super) fn lose_track(&mut self) {
        self.members = None;
        self.rest_on(Basis::None(Reason::Cold));
    }

    pub(super) fn declaration<'a>(&self, database: &str, all: &'a [AppendOnly]) -> Option<&'a AppendOnly> {
        let table = self.members.as_ref()?.first()?;
        let is_here = |declared: &&AppendOnly| declared.database.as_ref().is_none_or(|name| name == database);
        all.iter().filter(is_here).find(|it| it.table.split_once('.') == Some((&table.schema, &table.name)))
    }

    /// What changed under another basis, or between the two, is unknown.
    fn rest_on(&mut self, basis: Basis) {
        if self.basis != basis {
            (self.basis, self.complete_at, self.bookmark) = (basis, None, None);
            self.changes.clear();
        }
    }

    pub(super) fn record_nothing(&mut self, reason: Reason) {
        self.rest_on(Basis::None(reason));
    }

    pub(super) fn record_decoded(&mut self, news: &News, slot: &str) {
        self.rest_on(Basis::Decoded(slot.into()));
        (self.complete_at, self.bookmark) = (news.complete_at, news.bookmark.clone());
        if news.transactions.iter().any(|transaction| transaction.is_opaque) {
            return self.changes.clear();
        }
        for ((schema, name), touch) in news.transactions.iter().flat_map(|transaction| &transaction.touched) {
            let mut members = self.members.iter().flatten();
            let Some(member) = members.find(|member| (&member.name, &member.schema) == (name, schema)) else {
                continue;
            };
            for (column, changes) in &mut self.changes {
                let changes = Arc::make_mut(changes);
                match touch.slices(column, member.identity.contains(column)) {
                    Some(slices) => {
                        slices.iter().for_each(|it| changes.mark(touched(it.start, it.end - 1)));
                    }
                    None => changes.mark_all(),
                }
            }
        }
    }

    /// `appended_since` is the store's clock at the look before, if any transaction has ended since.
    pub(super) fn record_declared(&mut self, declared: &AppendOnly, appended_since: Option<Time>, moment: &Moment) {
        self.rest_on(Basis::Declared(declared.column.clone()));
        let lateness = declared.lateness.as_millis().try_into().unwrap_or(Time::MAX);
        let (column, settled) = (declared.column.clone(), moment.clock.saturating_sub(lateness));
        (self.complete_at, self.bookmark) = (Some(moment.at), Some(Bookmark::Declared { column, settled }));
        if let (Some(clock), Some(changes)) = (appended_since, self.changes.get_mut(&declared.column)) {
            Arc::make_mut(changes).mark_from(nanos(clock.saturating_sub(lateness)));
        }
    }
}
