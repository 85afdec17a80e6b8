//! The JSON reply to a PromQL query, with all four result types read into one shape.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Labels, Time};

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub status: String,
    /// The error's type and text.
    pub error: Option<(String, String)>,
    pub warnings: BTreeSet<String>,
    pub infos: BTreeSet<String>,
    pub result_type: String,
    /// In the reply's order. A scalar or a string is one row without labels.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub labels: Labels,
    /// The floats in the reply's order, then the native histograms.
    pub points: Vec<Point>,
}

#[derive(Clone, Debug)]
pub struct Point {
    pub time: Time,
    /// The value as it was written, or a native histogram's JSON.
    pub text: String,
}

impl Point {
    pub fn float(&self) -> Option<f64> {
        self.text.parse().ok()
    }
}

impl Row {
    /// The first float, which in an instant result is the only one.
    pub fn value(&self) -> Option<f64> {
        self.points.first()?.float()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    status: String,
    error_type: Option<String>,
    error: Option<String>,
    #[serde(default)]
    warnings: BTreeSet<String>,
    #[serde(default)]
    infos: BTreeSet<String>,
    #[serde(borrow)]
    data: Option<Data<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    result_type: String,
    #[serde(borrow)]
    result: &'a RawValue,
}

type WirePoint = (f64, serde_json::Value);

#[derive(Deserialize)]
struct WireRow {
    metric: Labels,
    value: Option<WirePoint>,
    histogram: Option<WirePoint>,
    #[serde(default)]
    values: Vec<WirePoint>,
    #[serde(default)]
    histograms: Vec<WirePoint>,
}

impl From<WirePoint> for Point {
    fn from((seconds, value): WirePoint) -> Point {
        let text = match value {
            serde_json::Value::String(text) => text,
            histogram => histogram.to_string(),
        };
        Point { time: Time((seconds * 1e3).round() as i64), text }
    }
}

impl From<WireRow> for Row {
    fn from(row: WireRow) -> Row {
        let points = row.value.into_iter().chain(row.values).chain(row.histogram).chain(row.histograms);
        Row { labels: row.metric, points: points.map(Point::from).collect() }
    }
}

impl Answer {
    pub fn parse(body: &[u8]) -> Result<Answer> {
        let Envelope { status, error_type, error, warnings, infos, data } = serde_json::from_slice(body)?;
        let mut answer = Answer { status, error: error_type.zip(error), warnings, infos, ..Answer::default() };
        let Some(Data { result_type, result }) = data else { return Ok(answer) };
        answer.rows = match result_type.as_str() {
            "vector" | "matrix" => {
                // Prometheus writes some empty results as `null`.
                let rows: Option<Vec<WireRow>> = serde_json::from_str(result.get())?;
                rows.into_iter().flatten().map(Row::from).collect()
            }
            "scalar" | "string" => {
                vec![Row { points: vec![serde_json::from_str::<WirePoint>(result.get())?.into()], ..Row::default() }]
            }
            other => bail!("unknown result type {other:?}"),
        };
        answer.result_type = result_type;
        Ok(answer)
    }

    /// The value of an instant result that has exactly one row.
    pub fn single(&self) -> Result<f64> {
        let [row] = &self.rows[..] else { bail!("expected one row: {self:?}") };
        row.value().context("expected a float")
    }
}
