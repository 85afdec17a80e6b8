//! One try at answering a request from panes. It blocks, and the session runs its errands meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use tokio_util::sync::CancellationToken;

use super::request::{Extended, Request, Statement as Prepared};
use super::{Proxy, encode};
use crate::model::{Reason, Result};
use crate::proxy::audit::{self, Occasion};
use crate::proxy::headers::{Granted, Mode, Route, read_wishes};
use crate::proxy::sql::{Answer, Ask, Audited, Patience, Scope};
use crate::source::postgres::batch::{Batch, Field, Format, OWN, Rows};
use crate::source::postgres::line::{Line, Urgency};
use crate::source::postgres::probe::Probe;
use crate::source::postgres::wire::write_report;
use crate::source::postgres::{View, Visit, values};
use crate::source::sql::Terms;
use crate::sql::Statement;
use crate::sql::postgres::{Postgres, Script};

/// One session reads at a time, so an ask gives up on fetching sooner than it would with other stores.
const PATIENCE_SHARE: u32 = 3;
const LEAST_PATIENCE: Duration = Duration::from_millis(50);
/// SQL can deallocate a statement and prepare another under its name.
const PREPARED: &str = "SELECT statement FROM pg_catalog.pg_prepared_statements WHERE name OPERATOR(pg_catalog.=) $1";

/// What a session knows that a try needs.
pub struct Attempt {
    pub proxy: Arc<Proxy>,
    pub request: Request,
    pub line: Line,
    /// The tables of its last queries.
    pub tables: Vec<String>,
    pub wrote: Option<Instant>,
    pub cancelled: CancellationToken,
}

/// A query that has a scope and a standing.
#[derive(Clone)]
pub struct Asked {
    pub ask: Ask,
    pub scope: Arc<Scope>,
    pub visit: Arc<Visit>,
    pub view: Arc<View>,
    pub is_usual: bool,
    /// Set once the query is known to call nothing that could write.
    pub is_lowered: Arc<AtomicBool>,
}

pub enum Outcome {
    /// What the store is still to be sent, and what the client is to get after the replies to that.
    Answered {
        instead: Bytes,
        rows: Bytes,
        route: Route,
    },
    /// The session's wishes cannot be read.
    Refused(String),
    Forwarded(Reason),
}

impl Asked {
    pub fn terms(&self, patience: Patience, cancelled: CancellationToken) -> Terms {
        let mut terms = Terms { caller: Some(self.visit.clone()), ..self.ask.terms(patience, cancelled) };
        let shortened =
            |until: Instant| until.min(terms.asked + LEAST_PATIENCE.max((until - terms.asked) / PATIENCE_SHARE));
        terms.allowance.until = terms.allowance.until.map(shortened);
        terms
    }

    /// The terms of reads that give way to the session's client.
    fn at_leisure(&self) -> Terms {
        let Visit { line, text, now, is_forced, tables, .. } = &*self.visit;
        let (line, tables) = (Line { urgency: Urgency::Warming, ..line.clone() }, tables.lock().clone().into());
        let visit = Visit { line, text: text.clone(), now: *now, wrote: None, is_forced: *is_forced, tables }.into();
        Self { visit, ..self.clone() }.terms(Patience::Builds, CancellationToken::new())
    }

    /// Builds the panes. Blocks.
    pub fn warm(&self) -> Result<()> {
        let terms = self.at_leisure();
        let built =
            self.scope.lower(&self.ask, &terms).and_then(|lowered| self.scope.answer(&self.ask, &lowered, &terms));
        self.ask.note(&built, Patience::Builds);
        built.map(drop)
    }
}

impl Attempt {
    pub fn run(self) -> (Outcome, Option<Asked>) {
        let mut asked = None;
        (self.answer(&mut asked).unwrap_or_else(Outcome::Forwarded), asked)
    }

    fn answer(&self, asked: &mut Option<Asked>) -> Result<Outcome> {
        let (arrived, Request { text, extended, .. }) = (Instant::now(), &self.request);
        let Script { prelude, start } = if extended.is_some() { Script::default() } else { Script::split(text)? };
        let (query, line) = (&text[start..], Line { prelude: prelude.into(), ..self.line.clone() });
        let parameters = extended.as_ref().map_or(&[][..], |extended| &extended.parameters);
        // What cannot be planned is forwarded before the store is asked anything.
        let unbound = parameters.is_empty().then(|| Statement::parse(query, &Postgres)).transpose()?;
        let (probe, described) = self.probe(&line, query)?;
        let [mode, accuracy] = probe.wishes.clone();
        let wishes =
            match read_wishes([("transom.mode", mode), ("transom.accuracy", accuracy)], &self.proxy.shared.control()) {
                Ok((Mode::Bypass(reason), _)) => return Err(reason),
                Ok(wishes) => wishes,
                Err(cause) => return Ok(Outcome::Refused(cause)),
            };
        (described.parameters.len() == parameters.len()).then_some(()).ok_or(Reason::StoreVerdict)?;
        let bound = || {
            let literal = |(&oid, (format, value)): (_, &(Format, Option<Vec<u8>>))| {
                values::literal(oid, *format == Format::Binary, value.as_deref()).ok_or(Reason::Unsupported)
            };
            let literals = described.parameters.iter().zip(parameters).map(literal).collect::<Result<Vec<_>>>()?;
            Statement::parse(&Script::bind(query, &literals)?, &Postgres)
        };
        let asked = asked.insert(self.proxy.ask(unbound.map_or_else(bound, Ok)?, probe, wishes, line, self.wrote)?);
        asked.ask.arrived = arrived;
        let patience = asked.ask.patience()?;
        let outcome = self.reply(asked, &described, &asked.terms(patience, self.cancelled.clone()));
        asked.ask.note(&outcome, patience);
        let instead = match extended {
            Some(extended) => extended.unexecuted.clone(),
            None if start > 0 => Batch::default().query(&text[..start]).bytes.split().freeze(),
            None => Bytes::new(),
        };
        outcome.map(|(rows, route)| Outcome::Answered { instead, rows, route })
    }

    /// Asks who the session is, and has the store describe the query, which also gives its verdict on the text.
    fn probe(&self, line: &Line, query: &str) -> Result<(Probe, Rows)> {
        let run = line.run(|batch| {
            batch.statement(&Probe::sql(&self.tables), &[], Format::Binary);
            _ = match self.request.extended.as_ref().map(|extended| &extended.statement) {
                Some(Prepared::Prepared(name)) if name.is_empty() => batch.describe(name),
                Some(Prepared::Prepared(name)) => {
                    batch.describe(name).statement(PREPARED, &[&String::from_utf8_lossy(name)], Format::Text)
                }
                Some(Prepared::New(types)) => batch.parse(OWN, query, types).describe(OWN.as_bytes()).close(),
                None => batch.parse(OWN, query, &[]).describe(OWN.as_bytes()).close(),
            };
        });
        let mut results = self.proxy.postgres.runtime.block_on(run)?.0.into_iter();
        let probe = results.next().and_then(|rows| Probe::read(&rows, &self.tables)).ok_or(Reason::StoreError)?;
        let described = results.next().ok_or(Reason::NotAQuery)?;
        let is_same = results.next().is_none_or(|prepared| prepared.first() == Some([query.to_owned()]));
        is_same.then_some((probe, described)).ok_or(Reason::Unsupported)
    }

    fn reply(&self, asked: &Asked, described: &Rows, terms: &Terms) -> Result<(Bytes, Route)> {
        let Asked { ask, scope, view, is_lowered, .. } = asked;
        let lowered = scope.lower(ask, terms)?;
        is_lowered.store(true, Relaxed);
        let Answer { table, guarantee, .. } = scope.answer(ask, &lowered, terms)?;
        let _room = self.proxy.shared.store.reserve(2 * table.bytes())?;
        let (fields, mut out) = (Field::all(&described.description).ok_or(Reason::StoreError)?, BytesMut::new());
        if let Some(guarantee) = &guarantee {
            write_report(&mut out, "NOTICE", "00000", &format!("Transom estimated this result: {guarantee}"));
        }
        let formats = match &self.request.extended {
            Some(Extended { formats, .. }) => &formats[..],
            None => {
                out.extend_from_slice(&described.description.0);
                &[]
            }
        };
        out.extend_from_slice(&encode::rows(&table, &fields, formats, view, terms)?);
        Ok((out.freeze(), Route::Panes(guarantee)))
    }
}

impl Proxy {
    /// `warming` keeps the session open after its client has left.
    pub(super) fn consider_audit(&self, asked: Asked, occasion: Occasion, warming: Option<Arc<()>>) {
        let (ask, _inside) = (asked.ask.clone(), self.postgres.runtime.enter());
        let open = move || {
            let _held = &warming;
            Ok((asked.scope.clone(), asked.at_leisure()))
        };
        let subject = || Audited::new(&ask, self.shared.max_staleness, open);
        audit::consider(&self.shared, (&self.pace, &ask.standing), occasion, subject);
    }

    pub(super) fn ask(
        &self,
        statement: Statement,
        Probe { identity, now, tables, .. }: Probe,
        wishes: (Mode, Granted),
        line: Line,
        wrote: Option<Instant>,
    ) -> Result<Asked> {
        identity.check()?;
        let (name, text) = (identity.bytes(), statement.text.as_str().into());
        let (scope, view) = self.scopes.get_with_by_ref(&name, || {
            let view = Arc::new(View::new(self.postgres.clone(), identity));
            let _inside = self.postgres.runtime.enter();
            (Scope::new(self.shared.clone(), view.clone(), (&self.keeper, &name), self.idle), view)
        });
        let ask = Ask::new(&self.shared, &name, statement.into(), wishes, &self.declared, self.idle);
        self.postgres.runtime.block_on(self.keeper.recall(&ask));
        let is_forced = ask.standing.lock().is_forced;
        let visit = Arc::new(Visit { line, text, now, wrote, is_forced, tables: tables.into() });
        view.welcome(&visit);
        Ok(Asked { ask, scope, visit, view, is_usual: !is_forced, is_lowered: Arc::default() })
    }
}
