//! Decodes the reply to a remote read, and hands it on one series at a time. All its memory is reserved.

#[cfg(test)]
mod tests;

use bytes::{Buf, BytesMut};

use super::wire::{self, Damage, Label};
use super::witness::Witness;
use super::xor;
use crate::model::{LabelsBuilder, Reason, Reservation, Result, Slice, Time};
use crate::panes::PaneStore;

const XOR: i64 = 1;
/// The store's frames are 1 MiB unless it is told otherwise.
const LARGEST_FRAME: usize = 64 << 20;
const LONGEST_VARINT: usize = 10;
/// A time and a value, in vectors that grow by doubling.
const BYTES_PER_SAMPLE: usize = 32;

/// All that the store has of one series in the slice that was read.
#[derive(Default)]
pub struct Series {
    pub labels: LabelsBuilder,
    pub times: Vec<Time>,
    pub values: Vec<f64>,
    /// Where it holds something other than plain floats.
    pub foreign: Vec<Slice>,
}

/// What a reply held, besides its samples.
#[derive(Default)]
pub struct Findings {
    pub series: usize,
    pub has_witness: bool,
    /// One for later reads.
    pub next_witness: Option<Witness>,
}

/// Which queries a reply answers: one for each subset of the external labels, and then the witness's.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub external: &'a [(String, String)],
    pub witness: Option<&'a Witness>,
}

/// A reason that damage converts to.
pub struct Failure(pub Reason);

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Self(reason)
    }
}

impl From<Damage> for Failure {
    fn from(damage: Damage) -> Self {
        Self(super::session::failed(damage.0))
    }
}

pub struct Decoder<'a> {
    asked: Asked<'a>,
    is_streamed: bool,
    take: &'a mut dyn FnMut(&Series) -> Result<()>,
    pub findings: Findings,
    pending: BytesMut,
    /// The series being gathered, which may span frames, and the query that it answers.
    series: Series,
    query: Option<usize>,
    next_labels: LabelsBuilder,
    room_for_bytes: Reservation,
    room_for_samples: (usize, Reservation),
}

impl Asked<'_> {
    fn queries(self) -> usize {
        (1 << self.external.len()) + usize::from(self.witness.is_some())
    }

    fn witness_in(&self, query: usize) -> Option<&Witness> {
        self.witness.filter(|_| query == 1 << self.external.len())
    }
}

impl<'a> Decoder<'a> {
    pub fn new(
        store: &PaneStore,
        asked: Asked<'a>,
        is_streamed: bool,
        take: &'a mut dyn FnMut(&Series) -> Result<()>,
    ) -> Result<Self> {
        let (findings, pending, series, query, next_labels) = Default::default();
        let (room_for_bytes, room_for_samples) = (store.reserve(0)?, (0, store.reserve(0)?));
        Ok(Self {
            asked,
            is_streamed,
            take,
            findings,
            pending,
            series,
            query,
            next_labels,
            room_for_bytes,
            room_for_samples,
        })
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.room_for_bytes.grow_to(2 * (self.pending.len() + bytes.len()))?;
        self.pending.extend_from_slice(bytes);
        while self.is_streamed
            && let Some(frame) = split_frame(&mut self.pending)?
        {
            self.take_result(&frame, wire::integer(&frame, 2)? as usize)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Findings, Failure> {
        if !self.is_streamed {
            self.room_for_bytes.grow_to(self.pending.capacity() + wire::inflated_size(&self.pending)?)?;
            let mut query = 0;
            wire::fields(&wire::inflate(&self.pending)?, |number, field| {
                if number == 1 {
                    self.take_result(field.bytes()?, query)?;
                    query += 1;
                }
                Ok::<_, Failure>(())
            })?;
            if query != self.asked.queries() {
                return Err(Damage("a reply does not answer every query").into());
            }
        } else if !self.pending.is_empty() {
            // An error after status 200 comes as text in the place of a frame.
            return Err(Damage("the stream ends in the middle of a frame").into());
        }
        self.flush().map(|()| self.findings)
    }

    /// Takes a frame, or a query's plain samples. Both list series, each of labels and then content.
    fn take_result(&mut self, result: &[u8], query: usize) -> Result<(), Failure> {
        if !(self.query.unwrap_or_default()..self.asked.queries()).contains(&query) {
            return Err(Damage("a reply answers a query that is not due").into());
        }
        let mut labels = Vec::new();
        wire::fields(result, |number, field| {
            if number != 1 {
                return Ok(());
            }
            labels.clear();
            wire::fields(field.bytes()?, |number, field| match number {
                1 => wire::push_label(&mut labels, wire::label(field.bytes()?)?),
                _ => Ok(()),
            })?;
            self.begin(&labels, query)?;
            wire::fields(field.bytes()?, |number, field| match number {
                2 if self.is_streamed => self.take_chunk(field.bytes()?),
                2 => {
                    let (time, value) = wire::sample(field.bytes()?)?;
                    self.series.times.push(time);
                    self.series.values.push(value);
                    self.make_room(0)
                }
                4 if !self.is_streamed => {
                    wire::histogram_time(field.bytes()?).map(|time| self.take_foreign(time, time))?
                }
                _ => Ok(()),
            })
        })
    }

    fn begin(&mut self, labels: &[Label], query: usize) -> Result<(), Failure> {
        let external = self.asked.external;
        let own = self.asked.witness_in(query).map_or(query, |witness| witness.query(external));
        let is_added = |label: &Label| {
            let place = external.iter().position(|(name, value)| (name.as_bytes(), value.as_bytes()) == *label);
            place.is_some_and(|place| own >> place & 1 == 0)
        };
        self.next_labels.fill(labels.iter().copied().filter(|label| !is_added(label)));
        if self.query != Some(query) || self.series.labels != self.next_labels {
            self.flush()?;
            std::mem::swap(&mut self.series.labels, &mut self.next_labels);
            self.query = Some(query);
        }
        Ok(())
    }

    fn take_chunk(&mut self, chunk: &[u8]) -> Result<(), Failure> {
        let (mut first, mut last, mut encoding, mut data) = (0, 0, 0, &[][..]);
        wire::fields(chunk, |number, field| {
            match number {
                1 => first = field.integer()?,
                2 => last = field.integer()?,
                3 => encoding = field.integer()?,
                4 => data = field.bytes()?,
                _ => {}
            }
            Ok::<_, Damage>(())
        })?;
        if encoding != XOR {
            return self.take_foreign(first, last);
        }
        let damaged = Damage("a chunk is damaged");
        self.make_room(xor::count(data).ok_or(damaged)?)?;
        Ok(xor::decode(data, &mut self.series.times, &mut self.series.values).ok_or(damaged)?)
    }

    fn take_foreign(&mut self, first: Time, last: Time) -> Result<(), Failure> {
        self.series.foreign.push(Slice::new(first, last.saturating_add(1)));
        self.make_room(0)
    }

    #[inline]
    fn make_room(&mut self, more: usize) -> Result<(), Failure> {
        let (needed, (samples, room)) =
            (self.series.times.len() + self.series.foreign.len() + more, &mut self.room_for_samples);
        if needed > *samples {
            *samples = 2 * needed;
            room.grow_to(*samples * BYTES_PER_SAMPLE)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Failure> {
        let (Some(query), series, findings) = (self.query, &mut self.series, &mut self.findings) else { return Ok(()) };
        if !series.times.is_sorted_by(|one, next| one < next) {
            return Err(Damage("the samples of a series are out of order").into());
        }
        // These labels give a series a type or a unit, which some versions drop along with the name.
        if series.labels.has("__type__") || series.labels.has("__unit__") {
            series.foreign.push(Slice::new(Time::MIN, Time::MAX));
        }
        if let Some(witness) = self.asked.witness_in(query) {
            findings.has_witness |= witness.is_in(series);
        } else {
            findings.series += 1;
            findings.next_witness = findings.next_witness.take().or_else(|| Witness::of(series));
            (self.take)(series)?;
        }
        series.times.clear();
        series.values.clear();
        series.foreign.clear();
        Ok(())
    }
}

/// Takes the next frame if all of it has come: a length, a checksum, and a message.
fn split_frame(pending: &mut BytesMut) -> Result<Option<BytesMut>, Damage> {
    if pending.len() < LONGEST_VARINT && pending.iter().all(|&byte| byte >= 0x80) {
        return Ok(None);
    }
    let mut rest = &pending[..];
    // A run of zeros would pass for empty frames, checksums and all.
    let length = usize::try_from(wire::varint(&mut rest)?).ok().filter(|length| (1..=LARGEST_FRAME).contains(length));
    let length = length.ok_or(Damage("a frame is empty or too large"))?;
    if rest.len() < size_of::<u32>() + length {
        return Ok(None);
    }
    pending.advance(pending.len() - rest.len());
    let (checksum, frame) = (pending.get_u32(), pending.split_to(length));
    if crc32c::crc32c(&frame) == checksum { Ok(Some(frame)) } else { Err(Damage("a frame has a wrong checksum")) }
}
