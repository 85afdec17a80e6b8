//! The remote read protocol: asks for a selector's samples, and hands them on one series at a time.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use prost::Message;

use super::messages::{ChunkedSeries, Frame, Label, ReadMatcher, ReadQuery, ReadRequest, ReadResponse, SampledSeries};
use super::session::{Session, failed, unreached};
use super::xor;
use crate::model::{LabelsBuilder, MatchOp, Reason, Result, Selector, Slice, Time};

const SAMPLES: i32 = 0;
const STREAMED_CHUNKS: i32 = 1;
const XOR: i32 = 1;
/// The store's frames are 1 MiB unless it is told otherwise.
const LARGEST_FRAME: usize = 64 << 20;
/// What decoding a reply of plain samples takes, for each byte of it.
const DECODED_BYTES: usize = 6;

/// All that the store has of one series in the slice that was read.
#[derive(Default)]
pub struct Series {
    pub labels: LabelsBuilder,
    pub times: Vec<Time>,
    pub values: Vec<f64>,
    /// Where it holds something other than plain floats.
    pub foreign: Vec<Slice>,
}

/// Gathers the parts of each series, which may span frames.
struct Assembler<'a> {
    external: &'a [(String, String)],
    current: Option<Series>,
    next_labels: LabelsBuilder,
    take: &'a mut dyn FnMut(&Series) -> Result<()>,
}

impl Assembler<'_> {
    /// The series that these labels name, in the answer to the query numbered `query`.
    fn series(&mut self, labels: &[Label], query: usize) -> Result<&mut Series> {
        let is_added = |label: &&Label| {
            let place = self
                .external
                .iter()
                .position(|(name, value)| (name.as_bytes(), value.as_bytes()) == (&*label.name, &*label.value));
            place.is_some_and(|place| query >> place & 1 == 0)
        };
        self.next_labels
            .fill(labels.iter().filter(|label| !is_added(label)).map(|label| (&*label.name, &*label.value)));
        if self.current.as_ref().is_some_and(|current| current.labels != self.next_labels) {
            self.flush()?;
        }
        let series = self.current.get_or_insert_default();
        std::mem::swap(&mut series.labels, &mut self.next_labels);
        Ok(series)
    }

    fn flush(&mut self) -> Result<()> {
        let Some(series) = &mut self.current else { return Ok(()) };
        if !series.times.is_sorted_by(|one, next| one < next) {
            return Err(failed("the samples of a series are out of order"));
        }
        // These labels give a series a type or a unit, which some versions drop along with the name.
        if series.labels.has("__type__") || series.labels.has("__unit__") {
            series.foreign.push(Slice::new(Time::MIN, Time::MAX));
        }
        (self.take)(series)?;
        series.times.clear();
        series.values.clear();
        series.foreign.clear();
        Ok(())
    }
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

/// Blocks until `take` has had every series. A short read is quicker as plain samples than as chunks.
pub fn read(
    session: &Session,
    selector: &Selector,
    slice: Slice,
    (is_short, gives_up): (bool, Option<Instant>),
    take: &mut dyn FnMut(&Series) -> Result<()>,
) -> Result<()> {
    let (prometheus, external) = (session.prometheus(), &session.profile.external_labels);
    let accepted_response_types = if is_short { vec![SAMPLES] } else { vec![STREAMED_CHUNKS, SAMPLES] };
    let request = ReadRequest { queries: queries(selector, slice, external), accepted_response_types };
    let body = snap::raw::Encoder::new().compress_vec(&request.encode_to_vec()).map_err(failed)?;
    let post = session.post("/api/v1/read", "application/x-protobuf", body).header(CONTENT_ENCODING, "snappy");
    let post = post.header("x-prometheus-remote-read-version", "0.1.0");
    let deadline = gives_up.unwrap_or_else(|| Instant::now() + Duration::from_millis(session.profile.timeout as u64));
    let _slot = wait(session, deadline, prometheus.upstream.read_slots.acquire())?.map_err(failed)?;
    prometheus.reads.inc();
    let mut reply = wait(session, deadline, async { post.send().await })?.map_err(unreached)?;
    match reply.status() {
        StatusCode::OK => {}
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => return Err(Reason::NoRemoteRead),
        StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED => return Err(Reason::NoRemoteRead),
        status => return Err(failed(status)),
    }
    let is_streamed =
        reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-streamed"));
    let mut assembler = Assembler { external, current: None, next_labels: LabelsBuilder::default(), take };
    let (mut pending, mut room) = (BytesMut::new(), prometheus.store.reserve(0)?);
    while let Some(bytes) = wait(session, deadline, reply.chunk())?.map_err(unreached)? {
        room.grow_to(2 * (pending.len() + bytes.len()))?;
        pending.extend_from_slice(&bytes);
        while is_streamed && let Some(frame) = split_frame(&mut pending)? {
            take_frame(Frame::decode(frame).map_err(failed)?, &mut assembler)?;
        }
    }
    if !is_streamed {
        room.grow_to(2 * snap::raw::decompress_len(&pending).map_err(failed)?.max(DECODED_BYTES * pending.len()))?;
        let plain = Bytes::from(snap::raw::Decoder::new().decompress_vec(&pending).map_err(failed)?);
        take_samples(ReadResponse::decode(plain).map_err(failed)?, request.queries.len(), &mut assembler)?;
    } else if !pending.is_empty() {
        // An error after status 200 comes as text in the place of a frame.
        return Err(failed("the stream ends in the middle of a frame"));
    }
    assembler.flush()
}

fn wait<T>(session: &Session, deadline: Instant, future: impl Future<Output = T>) -> Result<T> {
    let bounded = async { tokio::time::timeout_at(deadline.into(), future).await };
    session.prometheus().runtime.block_on(bounded).map_err(|_| Reason::Cold)
}

/// Takes the next frame if all of it has come: a length, a checksum, and a message.
fn split_frame(pending: &mut BytesMut) -> Result<Option<Bytes>> {
    let Some(last) = pending.iter().position(|&byte| byte < 0x80) else { return Ok(None) };
    let length = prost::decode_length_delimiter(&pending[..=last]).map_err(failed)?;
    if length > LARGEST_FRAME {
        return Err(failed("a frame is too large"));
    }
    if pending.len() < last + 5 + length {
        return Ok(None);
    }
    pending.advance(last + 1);
    let (checksum, frame) = (pending.get_u32(), pending.split_to(length).freeze());
    if crc32c::crc32c(&frame) == checksum { Ok(Some(frame)) } else { Err(failed("a frame has a wrong checksum")) }
}

fn take_frame(frame: Frame, assembler: &mut Assembler) -> Result<()> {
    for ChunkedSeries { labels, chunks } in &frame.series {
        let series = assembler.series(labels, frame.query as usize)?;
        for chunk in chunks {
            if chunk.encoding == XOR {
                xor::decode(&chunk.data, &mut series.times, &mut series.values)
                    .ok_or_else(|| failed("a chunk is damaged"))?;
            } else {
                series.foreign.push(Slice::new(chunk.first, chunk.last.saturating_add(1)));
            }
        }
    }
    Ok(())
}

fn take_samples(response: ReadResponse, queries: usize, assembler: &mut Assembler) -> Result<()> {
    if response.results.len() != queries {
        return Err(failed("a reply does not answer every query"));
    }
    let mut sampled = SampledSeries::default();
    for (query, result) in response.results.into_iter().enumerate() {
        for encoded in result.series {
            sampled.clear();
            sampled.merge(encoded).map_err(failed)?;
            let series = assembler.series(&sampled.labels, query)?;
            series.times.extend(sampled.samples.iter().map(|sample| sample.time));
            series.values.extend(sampled.samples.iter().map(|sample| sample.value));
            series
                .foreign
                .extend(sampled.histograms.iter().map(|one| Slice::new(one.time, one.time.saturating_add(1))));
        }
    }
    Ok(())
}
