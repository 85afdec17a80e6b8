//! Pushes samples to Transom as Prometheus would: in time order, each with its labels, 2,000 to a request.

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;
use http::Method;
use prost::Message;
use prost::encoding::{message, string};

use super::{WireSample, compress, to_wire};
use crate::{Client, Reply, Series, Transom, send};

const PATH: &str = "/transom/v1/write";
const SAMPLES_PER_REQUEST: usize = 2000;

#[derive(Message)]
struct ReferringSeries {
    #[prost(uint32, repeated, tag = "1")]
    references: Vec<u32>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<WireSample>,
}

pub struct Pusher {
    /// "1.0" or "2.0".
    pub version: &'static str,
    pub content_type: &'static str,
    client: Client,
    token: String,
}

impl Transom {
    /// The URL that takes remote write.
    pub fn push_url(&self) -> String {
        format!("{}{PATH}", self.client.url())
    }

    /// A sender for each version of remote write.
    pub fn pushers(&self, token: &str) -> [Pusher; 2] {
        let pusher = |(version, content_type)| Pusher {
            version,
            content_type,
            client: self.client.clone(),
            token: token.into(),
        };
        [("1.0", "application/x-protobuf"), ("2.0", "application/x-protobuf;proto=io.prometheus.write.v2.Request")]
            .map(pusher)
    }
}

impl Pusher {
    /// Version 2.0 leaves out native histograms.
    pub fn bodies(&self, series: &[Series]) -> Result<Vec<Bytes>> {
        let mut all =
            Vec::from_iter(series.iter().flat_map(|series| series.samples.iter().map(move |sample| (series, *sample))));
        all.sort_by_key(|(_, sample)| sample.0);
        let body = |batch: &[(&Series, _)]| {
            let (mut request, mut symbols) = (Vec::new(), HashMap::new());
            let mut refer = |text: &String, request: &mut Vec<u8>| {
                let next = symbols.len() as u32;
                *symbols.entry(text.clone()).or_insert_with(|| {
                    string::encode(4, text, request);
                    next
                })
            };
            for (series, sample) in batch {
                let wire = to_wire(series, &[*sample]);
                if self.version == "1.0" {
                    message::encode(1, &wire, &mut request);
                } else {
                    // The first symbol must be the empty one.
                    refer(&String::new(), &mut request);
                    let texts = series.labels.iter().flat_map(|(name, value)| [name, value]);
                    let references = texts.map(|text| refer(text, &mut request)).collect();
                    message::encode(5, &ReferringSeries { references, samples: wire.samples }, &mut request);
                }
            }
            compress(&request)
        };
        all.chunks(SAMPLES_PER_REQUEST).map(body).collect()
    }

    pub fn send(&self, body: Bytes) -> Result<Reply> {
        let request = self.client.request(Method::POST, PATH).bearer_auth(&self.token).body(body);
        send(request.header("Content-Type", self.content_type).header("Content-Encoding", "snappy"))
    }

    pub fn push(&self, series: &[Series]) -> Result<()> {
        self.bodies(series)?.into_iter().try_for_each(|body| self.send(body)?.ok().map(drop))
    }
}
