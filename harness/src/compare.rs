//! Decides whether a reply gives the store's own answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use anyhow::{Context, Result, ensure};

use crate::outermost::{Grouping, Outermost};
use crate::{Answer, Ask, Client, Labels, Point, Reply, Row, Time};

const RELATIVE_TOLERANCE: f64 = 1e-9;

/// Asks `store`, and fails unless `actual` gives the same answer. Returns the store's reply.
pub fn judge(store: &Client, ask: &Ask, actual: &Reply) -> Result<Reply> {
    let expected = store.ask(ask)?;
    same_answer(store, ask, &expected, actual)?;
    Ok(expected)
}

/// Fails unless `actual` gives the same answer as `expected`. It asks `store` only to confirm a top-k tie.
pub fn same_answer(store: &Client, ask: &Ask, expected: &Reply, actual: &Reply) -> Result<()> {
    same("HTTP status", expected.status, actual.status)
        .with_context(|| format!("the reply: {:.300}", actual.text()))?;
    same("content type", expected.header("content-type"), actual.header("content-type"))?;
    if expected.body == actual.body {
        return Ok(());
    }
    compare(ask, &expected.answer()?, &actual.answer()?, |operand| {
        let mut ask = ask.param("limit", 0);
        operand.clone_into(&mut ask.query);
        store.ask(&ask)?.answer()
    })
}

fn compare(ask: &Ask, expected: &Answer, actual: &Answer, evaluate: impl Fn(&str) -> Result<Answer>) -> Result<()> {
    same("status", &expected.status, &actual.status)?;
    same("error", &expected.error, &actual.error)?;
    same("warnings", &expected.warnings, &actual.warnings)?;
    same("infos", &expected.infos, &actual.infos)?;
    same("result type", &expected.result_type, &actual.result_type)?;
    same("count of distinct series", actual.rows.len(), by_labels(actual).len())?;
    let is_matrix = expected.result_type == "matrix";
    let rows = same_rows(ask, expected, actual);
    match Outermost::of(&ask.query) {
        Outermost::Rank { grouping, operand } => {
            // A tie may let in another series, but the values stay, and each must be that series' own.
            same_ranking(ask, &grouping, expected, actual)?;
            if rows.is_err() {
                drawn_from(ask, &evaluate(operand)?, actual)?;
            }
        }
        Outermost::Sort if !is_matrix => {
            rows.and_then(|()| same_ranking(ask, &Grouping::default(), expected, actual))?
        }
        _ => rows?,
    }
    if is_matrix {
        same("order of series", shared_order(expected, actual), shared_order(actual, expected))?;
    }
    Ok(())
}

fn same<T: PartialEq + Debug>(what: &str, expected: T, actual: T) -> Result<()> {
    let shown = |value: &T| format!("{value:?}");
    ensure!(expected == actual, "{what}: expected {:.1000}, got {:.1000}", shown(&expected), shown(&actual));
    Ok(())
}

fn by_labels(answer: &Answer) -> BTreeMap<&Labels, &Row> {
    answer.rows.iter().map(|row| (&row.labels, row)).collect()
}

/// The series of `answer` that `other` has too, in the order of `answer`.
fn shared_order<'a>(answer: &'a Answer, other: &Answer) -> Vec<&'a Labels> {
    let other = by_labels(other);
    answer.rows.iter().map(|row| &row.labels).filter(|labels| other.contains_key(labels)).collect()
}

fn same_rows(ask: &Ask, expected: &Answer, actual: &Answer) -> Result<()> {
    let (expected, actual) = (by_labels(expected), by_labels(actual));
    for labels in expected.keys().chain(actual.keys()).collect::<BTreeSet<_>>() {
        let expected = expected.get(labels).with_context(|| format!("unexpected series {labels:?}"))?;
        let actual = actual.get(labels).with_context(|| format!("missing series {labels:?}"))?;
        same_points(ask, &expected.points, &actual.points).with_context(|| format!("in series {labels:?}"))?;
    }
    Ok(())
}

fn same_points(ask: &Ask, expected: &[Point], actual: &[Point]) -> Result<()> {
    for index in 0..expected.len().max(actual.len()) {
        let (expected, actual) = (expected.get(index), actual.get(index));
        let agree = expected.zip(actual).is_some_and(|(expected, actual)| agree(ask, expected, actual));
        ensure!(agree, "point {index}: expected {expected:?}, got {actual:?}");
    }
    Ok(())
}

fn agree(ask: &Ask, expected: &Point, actual: &Point) -> bool {
    let close = match (expected.float(), actual.float()) {
        // The very same float must also be written the same way.
        (Some(a), Some(b)) if a.is_finite() && b.is_finite() && a.to_bits() != b.to_bits() => {
            (a - b).abs() <= ask.noise.max(RELATIVE_TOLERANCE * a.abs().max(b.abs()))
        }
        _ => expected.text == actual.text,
    };
    close && expected.time == actual.time
}

/// Compares each group's values at each time, whichever series they belong to. In an instant result their order counts.
fn same_ranking(ask: &Ask, grouping: &Grouping, expected: &Answer, actual: &Answer) -> Result<()> {
    let ranking = |answer: &Answer| {
        let mut groups = BTreeMap::<(Labels, Time), Vec<Point>>::new();
        for row in &answer.rows {
            let key = grouping.key(&row.labels);
            row.points
                .iter()
                .for_each(|point| groups.entry((key.clone(), point.time)).or_default().push(point.clone()));
        }
        if ask.is_range() {
            let value = |point: &Point| point.float().unwrap_or(f64::NAN);
            groups.values_mut().for_each(|points| points.sort_by(|a, b| value(a).total_cmp(&value(b))));
        }
        groups
    };
    let (expected, actual) = (ranking(expected), ranking(actual));
    for group in expected.keys().chain(actual.keys()) {
        let [expected, actual] = [&expected, &actual].map(|side| side.get(group).map_or(&[][..], Vec::as_slice));
        same_points(ask, expected, actual).with_context(|| format!("in the ranking of {group:?}"))?;
    }
    Ok(())
}

fn drawn_from(ask: &Ask, operand: &Answer, actual: &Answer) -> Result<()> {
    let operand = by_labels(operand);
    for Row { labels, points } in &actual.rows {
        let source = operand.get(labels).with_context(|| format!("the ranked operand has no series {labels:?}"))?;
        for point in points {
            let found = source.points.iter().any(|own| own.time == point.time && agree(ask, own, point));
            ensure!(found, "{labels:?} is ranked with {point:?}, which is not its value");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An instant result from words such as `a=1`, each a series and its value.
    fn vector(rows: &str) -> Answer {
        let rows = rows.split_whitespace().filter_map(|row| row.split_once('=')).map(|(pod, text)| Row {
            labels: Labels::from([("pod".to_owned(), pod.to_owned())]),
            points: vec![Point { time: Time::ORIGIN, text: text.to_owned() }],
        });
        Answer { result_type: "vector".to_owned(), rows: rows.collect(), ..Answer::default() }
    }

    fn accepts(query: &str, expected: &Answer, actual: &Answer) -> bool {
        compare(&Ask::now(query), expected, actual, |_| Ok(vector("a=3 b=2 c=2 d=1"))).is_ok()
    }

    #[test]
    fn values_agree_within_the_tolerance_and_series_exactly() {
        let expected = vector("a=1 b=NaN c=+Inf");
        assert!(accepts("m", &expected, &vector("c=+Inf b=NaN a=1.0000000001")));
        for wrong in
            ["a=1.00001 b=NaN c=+Inf", "a=1.0 b=NaN c=+Inf", "a=1 b=0 c=+Inf", "a=1 b=NaN c=1e308", "a=1 b=NaN"]
        {
            assert!(!accepts("m", &expected, &vector(wrong)), "{wrong}");
        }
        assert!(!accepts("m", &vector("a=1"), &vector("a=1 a=1")));
        assert!(!accepts("m", &vector("a=1"), &vector("a=1 b=1")));
    }

    #[test]
    fn only_a_true_tie_may_fall_the_other_way() {
        let expected = vector("a=3 b=2");
        assert!(accepts("topk(2, m)", &expected, &vector("a=3 c=2")));
        for wrong in ["a=3 d=2", "a=3 d=1", "b=2 a=3", "a=3"] {
            assert!(!accepts("topk(2, m)", &expected, &vector(wrong)), "{wrong}");
        }
    }

    #[test]
    fn order_counts_where_the_language_defines_it() {
        assert!(accepts("sort(m)", &vector("a=1 b=1 c=2"), &vector("b=1 a=1 c=2")));
        assert!(!accepts("sort(m)", &vector("a=1 c=2"), &vector("c=2 a=1")));
        let matrix = |rows| Answer { result_type: "matrix".to_owned(), ..vector(rows) };
        assert!(!accepts("m", &matrix("a=1 c=2"), &matrix("c=2 a=1")));
    }

    #[test]
    fn notes_count() {
        let noted = Answer { infos: BTreeSet::from(["a note".to_owned()]), ..vector("a=1") };
        assert!(!accepts("m", &noted, &vector("a=1")));
    }
}
