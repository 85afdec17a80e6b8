//! Route `panes`: answers one request, and writes the reply as the store would.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderValue, StatusCode};
use tokio_util::sync::CancellationToken;

use super::describe::Description;
use super::formats::Page;
use super::request::{QUERY_ID_HEADER, Request};
use super::{Proxy, compression};
use crate::model::{Reason, Reservation, Result};
use crate::panes::SourceId;
use crate::proxy::headers::{Granted, Mode, Route};
use crate::proxy::sql::{Ask, Patience, Scope};
use crate::proxy::{Response, off_thread, response};
use crate::source::Allowance;
use crate::source::clickhouse::{Line, Profile, Session};
use crate::source::upstream::{Caller, Identity};

/// A shorter reply fits in one packet anyway.
const WORTH_COMPRESSING: usize = 1024;

/// A scope that the store has let in.
pub struct Opened {
    pub session: Arc<Session>,
    pub scope: Arc<Scope>,
    id: SourceId,
}

/// One query of one caller.
#[derive(Clone)]
pub struct Call {
    pub request: Request,
    pub caller: Caller,
    pub ask: Ask,
}

/// It counts against the budget until it has been sent.
struct Body {
    bytes: Vec<u8>,
    _room: Reservation,
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Proxy {
    pub(super) async fn call(&self, request: Request, identity: Identity, wishes: (Mode, Granted)) -> Arc<Call> {
        let parameters = form_urlencoded::Serializer::new(String::new()).extend_pairs(&request.scoping).finish();
        let caller = self.server.upstream.caller(&request.headers, &parameters, identity);
        let ask =
            Ask::new(&self.shared, &caller.scope, request.statement.clone(), wishes, &self.declared, self.server.idle);
        let deadline = request.timeout.and_then(|timeout| ask.arrived.checked_add(timeout));
        let mut call = Call { request, caller, ask };
        call.ask.deadline = deadline;
        self.keeper.recall(&call.ask).await;
        Arc::new(call)
    }

    fn resident(&self, caller: &Caller) -> Option<Arc<Opened>> {
        self.scopes.get(&caller.scope).filter(|opened| !opened.session.is_retired())
    }

    /// Blocks.
    pub(super) fn open(&self, call: &Call, allowance: &Allowance) -> Result<Arc<Opened>> {
        if let Some(opened) = self.resident(&call.caller) {
            return Ok(opened);
        }
        let line = Line::new(self.server.clone(), call.caller.clone());
        let session = Arc::new(Session::open(line, allowance)?);
        let name = [&call.caller.scope[..], format!("{:?}", session.profile).as_bytes()].concat();
        let scope = Scope::new(self.shared.clone(), session.clone(), (&self.keeper, &name), self.server.idle);
        let entry = self.scopes.entry(call.caller.scope);
        let new = || Arc::new(Opened { session, scope, id: SourceId::fresh() });
        Ok(entry.or_insert_with_if(new, |old| old.session.is_retired()).into_value())
    }

    pub(super) async fn try_panes(self: &Arc<Self>, call: &Arc<Call>, patience: Patience) -> Result<(Route, Response)> {
        let may_open = patience == Patience::Builds || call.ask.may_restore();
        if !may_open && self.resident(&call.caller).is_none() {
            return Err(Reason::Cold);
        }
        // A client that leaves drops this future, and with it stops the run.
        let cancelled = CancellationToken::new();
        let (_stop, proxy, own) = (cancelled.clone().drop_guard(), self.clone(), call.clone());
        let outcome = off_thread(move || {
            let terms = own.ask.terms(patience, cancelled);
            let mut opened = proxy.open(&own, &terms.allowance)?;
            // The caller's profile may have changed, or the server itself.
            if patience == Patience::Builds && opened.session.confirm(&terms).is_err() && opened.session.is_retired() {
                opened = proxy.open(&own, &terms.allowance)?;
            }
            if !opened.session.is_fresh(&terms) && opened.scope.lacks_panes(&own.ask, &terms) {
                return Err(Reason::Cold);
            }
            // A session is asked in every time, which also keeps it from timing out. Only one that has changed nothing
            // sees what its caller's panes hold.
            let (Opened { session, scope, id }, request) = (&*opened, &own.request);
            // A probe that was given up would keep the session locked against the forwarded query.
            let patient = Allowance { cancelled: terms.allowance.cancelled.clone(), ..Allowance::default() };
            if !request.session.is_empty()
                && Profile::read(&session.line, &request.session, &patient)?.0 != session.profile
            {
                return Ok(None);
            }
            let lowered = scope.lower(&own.ask, &terms)?;
            let answer = scope.answer(&own.ask, &lowered, &terms)?;
            let description = Description::of(session, *id, request, lowered.template, &terms.allowance)?;
            let page = Page {
                headings: &description.headings,
                table: &answer.table,
                before_limit: answer.before_limit,
                elapsed: own.ask.arrived.elapsed(),
                zone: session.dialect.zone.as_ref(),
                quotes_integers: session.profile.quotes_integers(),
                native: &description.native,
            };
            let reply = proxy.reply(request, &session.profile, &description, &page)?;
            if patience == Patience::BeatsTheStore && scope.are_live(&lowered.windows) {
                proxy.note_recent(&own);
            }
            Ok(Some((Route::Panes(answer.guarantee), reply)))
        });
        // What one session has changed says nothing of the query's other asks.
        let outcome = outcome.await.transpose().ok_or(Reason::OtherSemantics)?;
        call.ask.note(&outcome, patience);
        outcome
    }

    fn reply(&self, request: &Request, profile: &Profile, description: &Description, page: &Page) -> Result<Response> {
        let has_other_default = profile.setting("default_format").is_some() && request.statement.format.is_none();
        if !description.fits(page.table) || has_other_default {
            return Err(Reason::Unsupported);
        }
        let names: usize = page.headings.iter().map(|heading| heading.name.len()).sum();
        let _scratch = self.shared.store.reserve(4 * page.table.bytes() + 2 * names * page.table.rows)?;
        let mut body = request.format.write(page).ok_or(Reason::Unsupported)?;
        let summary = format!(
            r#"{{"read_rows":"0","read_bytes":"0","written_rows":"0","written_bytes":"0","total_rows_to_read":"0","result_rows":"{}","result_bytes":"{}","elapsed_ns":"{}"}}"#,
            page.table.rows,
            body.len(),
            page.elapsed.as_nanos()
        );
        if request.wants_frames {
            body = compression::framed(&body);
        }
        let is_enabled = request.http_compression().unwrap_or_else(|| profile.is_on("enable_http_compression"));
        let is_gzip = is_enabled && request.accepts_gzip && body.len() >= WORTH_COMPRESSING;
        if is_gzip {
            body = compression::gzipped(&body)?;
        }
        let room = self.shared.store.reserve(body.capacity())?;
        let mut reply = response(
            StatusCode::OK,
            request.format.content_type(),
            Bytes::from_owner(Body { bytes: body, _room: room }),
        );
        let query_id = request.query_id.clone().filter(|id| !id.is_empty()).map_or_else(new_query_id, Ok)?;
        let own = [
            (QUERY_ID_HEADER, query_id),
            ("x-clickhouse-format", request.format.name.clone()),
            ("x-clickhouse-summary", summary),
        ];
        let headers = reply.headers_mut();
        headers.extend(description.headers.clone());
        headers.extend(is_gzip.then_some((CONTENT_ENCODING, HeaderValue::from_static("gzip"))));
        for (name, value) in own {
            headers.insert(name, value.try_into().map_err(|_| Reason::Unparsed)?);
        }
        Ok(reply)
    }
}

fn new_query_id() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|_| Reason::Internal)?;
    Ok(super::text::uuid(u128::from_le_bytes(bytes)))
}
