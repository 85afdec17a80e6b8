//! Encodes series as remote-write 1.0 requests, in an order that Prometheus accepts.

mod push;

use anyhow::Result;
use bytes::Bytes;
use prost::Message;

use crate::{Series, Time, Value, mins};

const STALE_MARKER: u64 = 0x7ff0_0000_0000_0002;
/// Keeps a request well under the stores' size limits.
const REQUEST_BYTES: usize = 4 << 20;

#[derive(Message)]
struct WireSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<WireLabel>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<WireSample>,
    #[prost(message, repeated, tag = "4")]
    histograms: Vec<WireHistogram>,
}

#[derive(Message)]
struct WireLabel {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct WireSample {
    /// Required, since otherwise -0 would be left out as the default and arrive as 0.
    #[prost(double, required, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    timestamp: i64,
}

#[derive(Message)]
struct WireHistogram {
    #[prost(uint64, required, tag = "1")]
    count: u64,
    #[prost(double, tag = "3")]
    sum: f64,
    #[prost(uint64, required, tag = "6")]
    zero_count: u64,
    #[prost(message, repeated, tag = "11")]
    positive_spans: Vec<WireSpan>,
    #[prost(sint64, repeated, tag = "12")]
    positive_deltas: Vec<i64>,
    #[prost(int64, tag = "15")]
    timestamp: i64,
}

#[derive(Message)]
struct WireSpan {
    #[prost(uint32, tag = "2")]
    length: u32,
}

/// The bodies to send, in order. Prometheus refuses a sample an hour older than its newest, so all series advance
/// together, half an hour at a time.
pub(crate) fn bodies(series: &[Series]) -> Result<Vec<Bytes>> {
    let mut bodies = Vec::new();
    let mut unsent: Vec<_> = series.iter().map(|series| &series.samples[..]).collect();
    while let Some(oldest) = unsent.iter().filter_map(|samples| Some(samples.first()?.0)).min() {
        // Within one request Prometheus commits floats before histograms, whatever their times. So a series that
        // changes type goes on in a later request.
        let mut request = Vec::new();
        for (series, samples) in series.iter().zip(&mut unsent) {
            let Some(first) = samples.first() else { continue };
            let fits =
                |sample: &&(Time, Value)| sample.0 < oldest + mins(30) && is_histogram(sample) == is_histogram(first);
            let (slice, rest) = samples.split_at(samples.iter().take_while(fits).count());
            *samples = rest;
            if !slice.is_empty() {
                prost::encoding::message::encode(1, &to_wire(series, slice), &mut request);
            }
            if request.len() > REQUEST_BYTES {
                bodies.push(compress(&std::mem::take(&mut request))?);
            }
        }
        bodies.push(compress(&request)?);
    }
    Ok(bodies)
}

fn is_histogram((_, value): &(Time, Value)) -> bool {
    matches!(value, Value::Histogram(_))
}

fn compress(request: &[u8]) -> Result<Bytes> {
    Ok(snap::raw::Encoder::new().compress_vec(request)?.into())
}

fn to_wire(series: &Series, samples: &[(Time, Value)]) -> WireSeries {
    let labels = series.labels.iter().map(|(name, value)| WireLabel { name: name.clone(), value: value.clone() });
    let mut wire = WireSeries { labels: labels.collect(), ..WireSeries::default() };
    for &(Time(timestamp), value) in samples {
        match value {
            Value::Float(value) => wire.samples.push(WireSample { value, timestamp }),
            Value::Stale => wire.samples.push(WireSample { value: f64::from_bits(STALE_MARKER), timestamp }),
            Value::Histogram(each) => wire.histograms.push(WireHistogram {
                count: 3 * u64::from(each),
                sum: 5.0 * f64::from(each),
                zero_count: 0,
                positive_spans: vec![WireSpan { length: 3 }],
                positive_deltas: vec![each.into(), 0, 0],
                timestamp,
            }),
        }
    }
    wire
}
