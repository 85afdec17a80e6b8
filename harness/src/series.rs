//! Series as they are written to a store.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use regex::Regex;

use crate::Time;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Float(f64),
    Stale,
    /// A native histogram with this many observations in each of its three buckets.
    Histogram(u32),
}

impl From<f64> for Value {
    fn from(value: f64) -> Value {
        Value::Float(value)
    }
}

#[derive(Clone, Debug)]
pub struct Series {
    pub labels: Arc<Labels>,
    /// In time order.
    pub samples: Vec<(Time, Value)>,
}

impl Series {
    /// An empty series, named as in PromQL: `up{job="api"}`. Label values take JSON's escapes.
    ///
    /// # Panics
    /// If a label value has an escape that JSON lacks.
    pub fn new(name: &str) -> Series {
        static LABEL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(\w+)=("(?:[^"\\]|\\.)*")"#).expect("a valid pattern"));
        let (metric, rest) = name.split_once('{').unwrap_or((name, ""));
        let mut labels = Labels::from([("__name__".to_owned(), metric.to_owned())]);
        for label in LABEL.captures_iter(rest) {
            labels.insert(label[1].to_owned(), serde_json::from_str(&label[2]).expect("a JSON string"));
        }
        Series { labels: Arc::new(labels), samples: Vec::new() }
    }

    /// Appends one sample.
    pub fn at(mut self, time: Time, value: impl Into<Value>) -> Series {
        self.samples.push((time, value.into()));
        self
    }

    /// Appends `values`, the first at `start` and the rest `interval` apart.
    pub fn every(mut self, start: Time, interval: Duration, values: impl IntoIterator<Item: Into<Value>>) -> Series {
        self.samples.extend((0..).zip(values).map(|(index, value)| (start + interval * index, value.into())));
        self
    }
}
