//! Compares two replies of Prometheus's query API.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::rows::Row;
use super::{Agreement, Cut, Order, of_rows};
use crate::model::{Grouping, Value};
use crate::plan::{Direction, Op, Plan};

/// The columns of a row, after the first, which holds the series' labels.
const TIME: usize = 1;
const VALUE: usize = 2;
const GROUP: usize = 3;

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    data: Option<Data<'a>>,
    error: Option<String>,
    #[serde(default)]
    warnings: BTreeSet<String>,
    #[serde(default)]
    infos: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(rename = "resultType")]
    kind: String,
    #[serde(borrow)]
    result: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Series {
    metric: BTreeMap<String, String>,
    value: Option<Point>,
    values: Vec<Point>,
    histogram: Option<Point>,
    histograms: Vec<Point>,
}

type Point = (f64, serde_json::Value);

/// `plan` is the query's, if it has one. Without it, a difference in a query that ranks may be a tie.
pub fn of_series(stores: &[u8], own: &[u8], text: &str, plan: Option<&Plan>) -> Agreement {
    if stores == own {
        return Agreement::Same;
    }
    let unread = || Agreement::different("format", "a reply is not one of Prometheus's query API".into());
    let (Ok(stores), Ok(own)) = (serde_json::from_slice::<Reply>(stores), serde_json::from_slice::<Reply>(own)) else {
        return unread();
    };
    let sides = |stores: &dyn std::fmt::Debug, own: &dyn std::fmt::Debug| {
        format!("the store has {stores:?}, where Transom has {own:?}")
    };
    let (stores_data, own_data) = match (&stores.data, &own.data) {
        _ if stores.error != own.error => return Agreement::different("error", sides(&stores.error, &own.error)),
        (Some(stores), Some(own)) if stores.kind == own.kind => (stores, own),
        (None, None) => return Agreement::Same,
        _ => return Agreement::different("format", "the results are of different types".into()),
    };
    let (order, ranking) = order_of(text, plan, stores_data.kind == "vector");
    let Some((stores_rows, own_rows)) = rows(stores_data, ranking).zip(rows(own_data, ranking)) else {
        return unread();
    };
    let notes = [&stores, &own].map(|reply| Vec::from_iter(reply.warnings.iter().chain(&reply.infos)));
    match of_rows(&stores_rows, &own_rows, &order) {
        Agreement::Same if notes[0] != notes[1] => Agreement::different("notes", sides(&notes[0], &notes[1])),
        agreement => agreement,
    }
}

type Ranking<'a> = Option<(Direction, &'a Grouping)>;

fn order_of<'a>(text: &str, plan: Option<&'a Plan>, is_instant: bool) -> (Order, Ranking<'a>) {
    let Some(plan) = plan else {
        let ranks = ["topk", "bottomk", "limitk"].iter().any(|name| text.to_lowercase().contains(name));
        return (Order { sorted_by: Vec::new(), cut: if ranks { Cut::Unseen } else { Cut::None } }, None);
    };
    let nodes = std::iter::successors(Some(&plan[plan.root()]), |node| Some(&plan[*node.inputs.first()?]));
    let mut outermost = nodes.map(|node| &node.op).filter(|op| !matches!(op, Op::Remark { .. })).peekable();
    let is_sorted = outermost.next_if(|op| matches!(op, Op::Sort(_))).is_some() && is_instant;
    let ranks = plan.nodes().filter(|(_, node)| matches!(node.op, Op::Rank { .. })).count();
    match (ranks, outermost.next()) {
        (1, Some(Op::Rank { direction, by })) => {
            let cut = Cut::Last { by: vec![GROUP, TIME], keys: vec![VALUE], skips: false };
            (Order { sorted_by: Vec::new(), cut }, Some((*direction, by)))
        }
        _ => {
            let sorted_by = Vec::from_iter(is_sorted.then_some(VALUE));
            (Order { sorted_by, cut: if ranks == 0 { Cut::None } else { Cut::Unseen } }, None)
        }
    }
}

/// One row for each point. Those of a ranking come in its order.
fn rows(data: &Data, ranking: Ranking) -> Option<Vec<Row>> {
    let all: Vec<Series> = match &*data.kind {
        "vector" | "matrix" => serde_json::from_str(data.result.get()).ok()?,
        _ => vec![Series { value: serde_json::from_str(data.result.get()).ok()?, ..Series::default() }],
    };
    let mut rows = Vec::new();
    for Series { metric, value, values, histogram, histograms } in all {
        let written = |keeps: &dyn Fn(&str) -> bool| {
            let pairs = metric.iter().filter(|(name, _)| keeps(name)).map(|(name, value)| format!("{name}={value:?}"));
            Value::text(format!("{{{}}}", pairs.collect::<Vec<_>>().join(",")))
        };
        let (labels, group) = (written(&|_| true), ranking.map(|(_, by)| written(&|name| by.keeps(name.as_bytes()))));
        for (seconds, value) in value.into_iter().chain(values).chain(histogram).chain(histograms) {
            let point = [labels.clone(), Value::Int((seconds * 1000.0).round() as i128), value_of(&value)];
            rows.push(Row::from_iter(point.into_iter().chain(group.clone())));
        }
    }
    if let Some((direction, _)) = ranking {
        let sign = if direction == Direction::Descending { -1.0 } else { 1.0 };
        // NaN ranks last in both directions.
        let rank = |row: &Row| row[VALUE].to_float().filter(|value| !value.is_nan()).map_or(f64::NAN, |it| sign * it);
        rows.sort_by(|one, other| rank(one).total_cmp(&rank(other)));
    }
    Some(rows)
}

fn value_of(value: &serde_json::Value) -> Value {
    match value {
        serde_json::Value::String(text) => text.parse().map_or_else(|_| Value::text(text), Value::Float),
        serde_json::Value::Array(items) => Value::List(items.iter().map(value_of).collect()),
        serde_json::Value::Object(fields) => Value::List(fields.values().map(value_of).collect()),
        other => Value::text(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugins::Registry;
    use crate::promql::{Dialect, Query};

    /// Compares instant results, given as words such as `a=1`.
    fn compare(text: &str, stores: &str, own: &str) -> Agreement {
        let reply = |rows: &str| {
            let rows = rows.split(' ').filter_map(|row| row.split_once('='));
            let rows = rows.map(|(pod, value)| serde_json::json!({"metric": {"pod": pod}, "value": [7, value]}));
            serde_json::json!({"data": {"resultType": "vector", "result": Vec::from_iter(rows)}}).to_string()
        };
        let query = Query::parse(text, Dialect { dot_matches_newline: true }, &Registry::linked()).unwrap();
        of_series(reply(stores).as_bytes(), reply(own).as_bytes(), text, query.plan.as_ref().ok())
    }

    #[test]
    fn order_and_ties_count_as_the_query_defines_them() {
        assert_eq!(compare("m", "a=1 b=+Inf", "b=+Inf a=1"), Agreement::Same);
        assert_eq!(compare("topk(2, m)", "a=3 b=2", "a=3 c=2"), Agreement::Same);
        assert_eq!(compare("bottomk(2, m)", "a=3 b=NaN", "a=3 c=NaN"), Agreement::Same);
        assert!(matches!(compare("topk(2, m)", "a=3 b=2", "c=3 b=2"), Agreement::Different(_)));
        assert!(matches!(compare("sort(m)", "a=1 b=2", "b=2 a=1"), Agreement::Different(_)));
        assert!(matches!(compare("n and topk(1, m)", "a=1", "b=2"), Agreement::Unsure(_)));
    }
}
