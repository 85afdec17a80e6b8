//! Writes replies in Prometheus's JSON.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::executor::{Frame, is_present};
use crate::model::{Labels, Reason, Reservation, Result, Time, plain_float, write_float};
use crate::panes::PaneStore;
use crate::proxy::{Response, response};

const JSON: &str = "application/json";
/// A shorter reply fits in one packet anyway.
const WORTH_COMPRESSING: usize = 1024;
/// At most, for a time, a value and their punctuation.
pub const BYTES_PER_POINT: usize = 46;

/// A reply as it is written. It counts against the budget until it has been sent.
pub struct Body {
    pub text: Vec<u8>,
    is_gzip: bool,
    _room: Reservation,
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

#[derive(Default)]
pub struct Remarks {
    pub warnings: Vec<String>,
    pub infos: Vec<String>,
}

impl Body {
    /// Starts a result of about so many `bytes`. The caller writes its elements, each followed by a comma.
    pub fn start(store: &PaneStore, result_type: &str, bytes: usize) -> Result<Self> {
        let (_room, mut text) = (store.reserve(bytes + bytes / 2)?, Vec::with_capacity(bytes + WORTH_COMPRESSING));
        text.extend(format!(r#"{{"status":"success","data":{{"resultType":"{result_type}","result":["#).bytes());
        Ok(Self { text, is_gzip: false, _room })
    }

    pub fn finish(mut self, remarks: &Remarks, gzip: bool) -> Result<Self> {
        close(&mut self.text, b"]}");
        for (key, notes) in [(r#","warnings":"#, &remarks.warnings), (r#","infos":"#, &remarks.infos)] {
            if !notes.is_empty() {
                self.text.extend(key.bytes());
                serde_json::to_writer(&mut self.text, notes).map_err(|_| Reason::Internal)?;
            }
        }
        self.text.push(b'}');
        if gzip && self.text.len() >= WORTH_COMPRESSING {
            let mut packer = GzEncoder::new(Vec::with_capacity(self.text.len() / 2), Compression::fast());
            self.text = packer.write_all(&self.text).and_then(|()| packer.finish()).map_err(|_| Reason::Internal)?;
            self.is_gzip = true;
        }
        Ok(self)
    }

    /// `headers` are those that the store puts on its own answers.
    pub fn into_response(self, headers: &HeaderMap) -> Response {
        let is_gzip = self.is_gzip;
        let mut response = response(StatusCode::OK, JSON, Bytes::from_owner(self));
        response.headers_mut().extend(headers.clone());
        if is_gzip {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        response
    }
}

pub fn wants_gzip(headers: &HeaderMap) -> bool {
    let accepted = headers.get(ACCEPT_ENCODING).and_then(|value| value.to_str().ok()).unwrap_or_default();
    accepted.split(',').any(|encoding| encoding.trim() == "gzip")
}

pub fn error(status: StatusCode, kind: &str, text: &str) -> Response {
    let (kind, text) = (serde_json::Value::from(kind), serde_json::Value::from(text));
    response(status, JSON, format!(r#"{{"status":"error","errorType":{kind},"error":{text}}}"#))
}

/// Ends a list whose elements are each followed by a comma.
pub fn close(out: &mut Vec<u8>, ending: &[u8]) {
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(ending);
}

fn write_text(text: &[u8], out: &mut Vec<u8>) {
    if text
        .iter()
        .fold(true, |is_plain, &byte| is_plain & (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\'))
    {
        out.push(b'"');
        out.extend_from_slice(text);
        out.push(b'"');
    } else {
        out.extend(serde_json::Value::from(String::from_utf8_lossy(text)).to_string().bytes());
    }
}

pub fn write_labels(labels: &Labels, out: &mut Vec<u8>) {
    out.push(b'{');
    for (name, value) in labels.iter() {
        write_text(name, out);
        out.push(b':');
        write_text(value, out);
        out.push(b',');
    }
    close(out, b"}");
}

/// Seconds, with a fraction of three digits if there is one. `time` is not negative.
pub fn seconds(time: Time) -> String {
    if time % 1000 == 0 { (time / 1000).to_string() } else { format!("{}.{:03}", time / 1000, time % 1000) }
}

/// All of a point up to its value.
pub fn point_start(time: Time) -> Vec<u8> {
    format!("[{},\"", seconds(time)).into_bytes()
}

#[inline]
pub fn write_point(start: &[u8], value: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(start);
    write_float(value, out);
    out.extend_from_slice(b"\"],");
}

pub fn scalar(store: &PaneStore, time: Time, value: f64) -> Result<Body> {
    let mut body = Body::start(store, "scalar", 0)?;
    body.text.extend(format!("{},\"{}\"", plain_float(time as f64 / 1000.0), plain_float(value)).bytes());
    Ok(body)
}

pub fn vector(store: &PaneStore, time: Time, frame: &Frame) -> Result<Body> {
    let rows = || {
        frame
            .rows()
            .filter(|(_, values)| is_present(values[0]))
            .map(|(row, values)| (&frame.series.labels[row], values[0]))
    };
    let mut body = Body::start(store, "vector", rows().map(|(labels, _)| labels.bytes() + 2 * BYTES_PER_POINT).sum())?;
    let (start, out) = (point_start(time), &mut body.text);
    for (labels, value) in rows() {
        out.extend_from_slice(br#"{"metric":"#);
        write_labels(labels, out);
        out.extend_from_slice(br#","value":"#);
        write_point(&start, value, out);
        close(out, b"},");
    }
    Ok(body)
}
