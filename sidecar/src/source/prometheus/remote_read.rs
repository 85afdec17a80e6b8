//! The remote read protocol: asks for a selector's samples, and makes sure that they are all there and all one store's.

use std::time::{Duration, Instant};

use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use prost::Message;

use super::line::Connection;
use super::messages::{ReadMatcher, ReadQuery, ReadRequest};
pub use super::reply::Series;
use super::reply::{Asked, Decoder, Findings};
use super::session::{Session, failed, unreached};
use super::witness::Witness;
use crate::model::{MatchOp, Reason, Result, Selector, Slice};

const SAMPLES: i32 = 0;
const STREAMED_CHUNKS: i32 = 1;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// One block, which cannot be cut short unnoticed.
    Samples,
    Chunks,
    /// Chunks, only until one has a witness.
    FirstChunks,
}

struct Read<'a> {
    session: &'a Session,
    selector: &'a Selector,
    slice: Slice,
    deadline: Instant,
}

/// The store adds its external labels to every series that lacks them, and so hides which series have such a label
/// of their own. Query number `n` therefore asks for those that have exactly the labels whose bits are set in `n`.
fn queries(selector: &Selector, slice: Slice, external: &[(String, String)]) -> Vec<ReadQuery> {
    let matcher = |name: &str, op: MatchOp, value: &str| {
        // The store turns an equality with an external label into a test that the label is missing.
        let is_rewritten = op == MatchOp::Equal && external.iter().any(|label| (&*label.0, &*label.1) == (name, value));
        let (op, value) = if is_rewritten { (MatchOp::Regex, regex_syntax::escape(value)) } else { (op, value.into()) };
        ReadMatcher { op: op as i32, name: name.into(), value }
    };
    let query = |number: usize| {
        let own = selector.matchers().iter().map(|own| matcher(&own.name, own.op, &own.value));
        let op = |place: usize| if number >> place & 1 == 1 { MatchOp::Equal } else { MatchOp::NotEqual };
        let telling = external.iter().enumerate().map(|(place, (name, value))| matcher(name, op(place), value));
        ReadQuery { first: slice.start, last: slice.end - 1, matchers: own.chain(telling).collect() }
    };
    (0..1 << external.len()).map(query).collect()
}

/// Blocks until `take` has had every series, which count only if this succeeds. A short read is quicker as plain
/// samples than as chunks.
pub fn read(
    session: &Session,
    selector: &Selector,
    slice: Slice,
    (is_short, gives_up): (bool, Option<Instant>),
    take: &mut dyn FnMut(&Series) -> Result<()>,
) -> Result<()> {
    let deadline = gives_up.unwrap_or_else(|| Instant::now() + Duration::from_millis(session.profile.timeout as u64));
    let read = Read { session, selector, slice, deadline };
    let (mut form, mut witness) = (if is_short { Form::Samples } else { Form::Chunks }, session.witness.lock().clone());
    if form == Form::Chunks && witness.is_none() {
        let (first, _) = read.exchange(Form::FirstChunks, None, &mut |_| Ok(()))?;
        // An empty stream may be one that was cut before its first frame.
        (form, witness) = (if first.series == 0 { Form::Samples } else { form }, first.next_witness);
    }
    let (findings, connection) = read.exchange(form, witness.as_ref(), take)?;
    wait(session, deadline, session.confirm_origin(connection))??;
    if let Some(lost) = witness.filter(|_| !findings.has_witness) {
        let alone = Read { selector: &lost.selector(), slice: lost.slice(), ..read };
        if alone.exchange(Form::Samples, Some(&lost), &mut |_| Ok(()))?.0.has_witness {
            return Err(failed("a reply lacks its end"));
        }
        wait(session, deadline, session.confirm_alone())??;
        *session.witness.lock() = None;
    }
    // The newest is the last to expire, and the cheapest to look up.
    let mut known = session.witness.lock();
    *known = known.take().into_iter().chain(findings.next_witness).max_by_key(|witness| witness.time);
    Ok(())
}

impl Read<'_> {
    fn exchange(
        &self,
        form: Form,
        witness: Option<&Witness>,
        take: &mut dyn FnMut(&Series) -> Result<()>,
    ) -> Result<(Findings, Connection)> {
        let Self { session, selector, slice, deadline } = *self;
        let (prometheus, external) = (session.prometheus(), &session.profile.external_labels);
        let mut all = queries(selector, slice, external);
        all.extend(witness.map(|it| queries(&it.selector(), it.slice(), external).swap_remove(it.query(external))));
        let accepted_response_types =
            if form == Form::Samples { vec![SAMPLES] } else { vec![STREAMED_CHUNKS, SAMPLES] };
        let request = ReadRequest { queries: all, accepted_response_types };
        let body = snap::raw::Encoder::new().compress_vec(&request.encode_to_vec()).map_err(failed)?;
        let post = session.post("/api/v1/read", "application/x-protobuf", body).header(CONTENT_ENCODING, "snappy");
        let post = post.header("x-prometheus-remote-read-version", "0.1.0");
        let _slot = wait(session, deadline, prometheus.upstream.read_slots.acquire())?.map_err(failed)?;
        prometheus.reads.inc();
        let mut reply = wait(session, deadline, async { post.send().await })?.map_err(unreached)?;
        match reply.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                return Err(Reason::NoRemoteRead);
            }
            StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => return Err(Reason::NoRemoteRead),
            status => return Err(failed(status)),
        }
        let kind = reply.headers().get(CONTENT_TYPE).filter(|_| form != Form::Samples);
        let is_streamed = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-streamed"));
        let connection = Connection::of(&reply);
        let mut decoder = Decoder::new(&prometheus.store, Asked { external, witness }, is_streamed, take)?;
        while let Some(bytes) = wait(session, deadline, reply.chunk())?.map_err(unreached)? {
            decoder.feed(&bytes).map_err(|failure| failure.0)?;
            if form == Form::FirstChunks && decoder.findings.next_witness.is_some() {
                return Ok((decoder.findings, connection));
            }
        }
        Ok((decoder.finish().map_err(|failure| failure.0)?, connection))
    }
}

fn wait<T>(session: &Session, deadline: Instant, future: impl Future<Output = T>) -> Result<T> {
    let bounded = async { tokio::time::timeout_at(deadline.into(), future).await };
    session.prometheus().runtime.block_on(bounded).map_err(|_| Reason::Cold)
}
