//! Reads a store's answer to a range query. Whatever is not plainly a whole matrix is refused.

use std::collections::BTreeMap;

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Matrix, Points, Row};
use crate::model::{Grid, Labels, Reason, Result, Time};

#[derive(Deserialize)]
struct Reply<'a> {
    status: &'a str,
    #[serde(borrow)]
    data: Data<'a>,
    #[serde(default)]
    warnings: Vec<IgnoredAny>,
    #[serde(default)]
    infos: Vec<IgnoredAny>,
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(rename = "resultType")]
    kind: &'a str,
    #[serde(borrow)]
    result: Vec<Series<'a>>,
}

#[derive(Deserialize)]
struct Series<'a> {
    #[serde(borrow)]
    metric: &'a RawValue,
    #[serde(borrow, default)]
    values: Vec<Point<'a, false>>,
    #[serde(borrow, default)]
    histograms: Vec<Point<'a, true>>,
}

/// The time and the text of a float, or of a native histogram.
struct Point<'a, const IS_HISTOGRAM: bool>(Time, &'a str);

impl<'de: 'a, 'a, const IS_HISTOGRAM: bool> Deserialize<'de> for Point<'a, IS_HISTOGRAM> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(input)?.get();
        let time = || {
            let (seconds, value) = text.strip_prefix('[')?.strip_suffix(']')?.split_once(',')?;
            let (seconds, value) = (seconds.trim().parse::<f64>().ok()?, value.trim());
            let is_sound = match IS_HISTOGRAM {
                true => value.starts_with('{') && value.ends_with('}'),
                false => value.strip_prefix('"')?.strip_suffix('"')?.parse::<f64>().is_ok(),
            };
            is_sound.then(|| (seconds * 1000.0).round() as Time)
        };
        time().map(|time| Self(time, text)).ok_or_else(|| D::Error::custom("expected a point"))
    }
}

fn list<const IS_HISTOGRAM: bool>(read: &[Point<IS_HISTOGRAM>], grid: Grid) -> Option<Points> {
    let bytes = read.iter().map(|point| point.1.len() + 1).sum();
    let mut points = Points { ends: Vec::with_capacity(read.len()), text: Vec::with_capacity(bytes) };
    for &Point(time, point) in read {
        let is_in_place = (grid.start..=grid.last()).contains(&time) && (time - grid.start) % grid.step == 0;
        (is_in_place && points.ends.last().is_none_or(|last| last.0 < time)).then_some(())?;
        points.push(time, |text| text.extend(point.bytes().chain([b','])));
    }
    Some(points)
}

impl Matrix {
    /// Reads a store's answer for `grid`. It must be whole, draw no remark, and keep to the grid.
    pub fn parse(reply: &[u8], grid: Grid) -> Result<Self> {
        let reply: Reply = serde_json::from_slice(reply).map_err(|_| Reason::StoreError)?;
        if (reply.status, reply.data.kind) != ("success", "matrix") {
            return Err(Reason::StoreError);
        }
        if reply.is_partial || !reply.warnings.is_empty() || !reply.infos.is_empty() {
            return Err(Reason::StoreVerdict);
        }
        let row = |series: Series| {
            let labels: BTreeMap<String, String> =
                serde_json::from_str(series.metric.get()).map_err(|_| Reason::StoreError)?;
            if series.values.is_empty() && series.histograms.is_empty() {
                return Err(Reason::StoreError);
            }
            let labels = Labels::from_sorted(labels.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
            let lists = list(&series.values, grid).zip(list(&series.histograms, grid)).ok_or(Reason::OtherSemantics)?;
            Ok(Row { labels, metric: series.metric.get().as_bytes().into(), lists: lists.into() })
        };
        let matrix = Self::new(grid, reply.data.result.into_iter().map(row).collect::<Result<_>>()?);
        let is_distinct = matrix.rows.is_sorted_by(|one, next| one.labels != next.labels);
        if is_distinct { Ok(matrix) } else { Err(Reason::OtherSemantics) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::super::super::encode::Remarks;
    use super::*;
    use crate::panes::PaneStore;
    use crate::source::prometheus::testing::{damaged, damages};

    const GRID: Grid = Grid { start: 1_000, step: 1_500, len: 8 };

    fn reply(rows: &[(u8, bool)]) -> Value {
        let row = |(pod, &(steps, is_histogram)): (usize, &(u8, bool))| {
            let times = GRID.times().enumerate().filter(|(step, _)| steps >> step & 1 == 1);
            let value = if is_histogram { json!({"count": "1"}) } else { json!("-1.5e-7") };
            let points = Vec::from_iter(times.map(|(_, time)| json!([time as f64 / 1e3, value])));
            json!({"metric": {"pod": format!("{pod}\"é")}, if is_histogram { "histograms" } else { "values" }: points})
        };
        let result = Vec::from_iter(rows.iter().enumerate().map(row));
        json!({"status": "success", "data": {"resultType": "matrix", "result": result}})
    }

    fn written(matrix: &Matrix) -> Value {
        let (body, _) = Matrix::write(&PaneStore::new(256 << 20), &[(matrix, GRID)], None).unwrap();
        serde_json::from_slice(&body.finish(&Remarks::default(), false).unwrap().text).unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn a_reply_is_refused_or_written_back_as_it_came(
            rows in prop::collection::vec((1..=255u8, any::<bool>()), 0..4),
            damages in damages(),
        ) {
            let text = reply(&rows).to_string().into_bytes();
            prop_assert_eq!(written(&Matrix::parse(&text, GRID).unwrap()), reply(&rows));
            let text = damaged(text, &damages);
            if let (Ok(matrix), Ok(sent)) = (Matrix::parse(&text, GRID), serde_json::from_slice::<Value>(&text)) {
                let (sent, kept) = (&sent["data"]["result"], &written(&matrix)["data"]["result"]);
                let (sent, kept) = (sent.as_array().unwrap(), kept.as_array().unwrap());
                prop_assert!(sent.len() == kept.len() && sent.iter().all(|row| kept.contains(row)));
                prop_assert!(matrix.bytes() <= 8 * text.len());
            }
        }
    }

    #[test]
    fn what_only_looks_like_a_matrix_is_refused() {
        let sound = reply(&[(1, false)]).to_string();
        for (old, new) in [
            ("success", "error"),
            ("matrix", "vector"),
            ("values", "valuez"),
            ("-1.5e-7", "-1.5x-7"),
            (r#""-1.5e-7""#, "null"),
            (r#""-1.5e-7""#, r#""1","2""#),
        ] {
            let text = sound.replace(old, new);
            assert_eq!(Matrix::parse(text.as_bytes(), GRID).err(), Some(Reason::StoreError), "{text}");
        }
    }
}
