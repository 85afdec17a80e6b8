//! Compares rows. Order counts only in the columns that a query sorts by, and a tie at a limit may fall either way.

use std::cmp::Ordering;

use foldhash::HashMap;

use super::{Agreement, Difference, are_close};
use crate::model::{Table, Value};
use crate::plan::{Formula, Op, Plan, Relation};

pub type Row = Vec<Value>;

/// What a query says about its rows. Columns are numbered as in the result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    pub sorted_by: Vec<usize>,
    pub cut: Cut,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cut {
    #[default]
    None,
    /// Each group `by` these columns keeps its first rows in the order of `keys`, after it `skips` some.
    Last { by: Vec<usize>, keys: Vec<usize>, skips: bool },
    /// The result does not show where a limit cut.
    Unseen,
}

impl Order {
    /// Of a SQL plan.
    pub fn of(plan: &Plan) -> Self {
        let limits = plan.nodes().filter(|(_, node)| matches!(node.op, Op::Table(Relation::Limit { .. }))).count();
        // For each column of the result, the column of the node at hand that it copies.
        let (mut copied, mut node, mut limit) = (None::<Vec<Option<usize>>>, &plan[plan.root()], None);
        let mut keys = Vec::new();
        loop {
            let shown = |column: usize| match &copied {
                None => Some(column),
                Some(copied) => copied.iter().position(|&from| from == Some(column)),
            };
            match &node.op {
                Op::Table(Relation::Project(formulas)) => {
                    let source = |at: usize| if let Formula::Column(from) = formulas[at] { Some(from) } else { None };
                    let above = copied.unwrap_or_else(|| (0..formulas.len()).map(Some).collect());
                    copied = Some(above.into_iter().map(|column| source(column?)).collect());
                }
                Op::Table(Relation::Limit { by, offset, .. }) => {
                    limit = by.iter().map(|&column| shown(column)).collect::<Option<_>>().map(|by| (by, *offset > 0));
                }
                Op::Table(Relation::Sort(sorted)) => {
                    keys.extend(sorted.iter().map(|key| shown(key.column)));
                    break;
                }
                _ => break,
            }
            node = &plan[node.inputs[0]];
        }
        let sorted_by: Vec<_> = keys.iter().map_while(|&key| key).collect();
        let cut = match limit {
            _ if limits == 0 => Cut::None,
            Some((by, skips)) if limits == 1 && !keys.is_empty() && sorted_by.len() == keys.len() => {
                Cut::Last { by, keys: sorted_by.clone(), skips }
            }
            _ => Cut::Unseen,
        };
        Self { sorted_by, cut }
    }
}

pub fn of_tables(stores: &Table, own: &Table, order: &Order) -> Agreement {
    let rows = |table: &Table| {
        Vec::from_iter((0..table.rows).map(|row| table.columns.iter().map(|it| it.values[row].clone()).collect()))
    };
    of_rows(&rows(stores), &rows(own), order)
}

pub fn of_rows(stores: &[Row], own: &[Row], order: &Order) -> Agreement {
    let (missing, extra) = unmatched(stores.iter().collect(), own.iter().collect());
    // Rounding decides whether two floats tie, so the columns that would break the tie prove nothing.
    let deciding = |columns: &[usize]| {
        let is_float = |column: &usize| stores.iter().any(|row| matches!(row.get(*column), Some(Value::Float(_))));
        columns.split_inclusive(is_float).next().unwrap_or_default().to_vec()
    };
    let is_tie = match &order.cut {
        Cut::Last { by, keys, skips } => {
            let keys = &deciding(keys);
            let seen = |rows: &[&Row]| Vec::from_iter(rows.iter().map(|row| pick(row, by.iter().chain(keys))));
            let (missing_keys, extra_keys) = (seen(&missing), seen(&extra));
            let (left, right) = unmatched(missing_keys.iter().collect(), extra_keys.iter().collect());
            left.is_empty() && right.is_empty() && are_at_edges(&missing, stores, (by, keys), *skips)
        }
        _ => missing.is_empty() && extra.is_empty(),
    };
    if !is_tie {
        let example = |rows: &[&Row]| rows.first().map_or("nothing".into(), |row| written(row));
        let detail = format!("the store has {}, where Transom has {}", example(&missing), example(&extra));
        let difference = Difference { what: if stores.len() == own.len() { "values" } else { "rows" }, detail };
        return if order.cut == Cut::Unseen { Agreement::Unsure } else { Agreement::Different }(difference);
    }
    let sorted_by = deciding(&order.sorted_by);
    let is_in_step = |(one, other): (&Row, &Row)| are_close(&pick(one, &sorted_by), &pick(other, &sorted_by));
    match stores.iter().zip(own).position(|pair| !is_in_step(pair)) {
        Some(row) => Agreement::different("order", format!("the store's row {} is {}", row + 1, written(&stores[row]))),
        None => Agreement::Same,
    }
}

fn pick<'a>(row: &Row, columns: impl IntoIterator<Item = &'a usize>) -> Row {
    columns.into_iter().filter_map(|&column| row.get(column).cloned()).collect()
}

/// Whether each of `some` ties with the last of `all` in its group, or with the first if rows were skipped.
fn are_at_edges(some: &[&Row], all: &[Row], (by, keys): (&[usize], &[usize]), skips: bool) -> bool {
    let mut edges = HashMap::default();
    for row in all.iter().filter(|_| !some.is_empty()) {
        edges.entry(pick(row, by)).or_insert((row, row)).1 = row;
    }
    some.iter().all(|row| {
        let ((first, last), own) = (edges[&pick(row, by)], pick(row, keys));
        are_close(&own, &pick(last, keys)) || skips && are_close(&own, &pick(first, keys))
    })
}

/// The rows of each side that the other lacks.
fn unmatched<'a>(mut one: Vec<&'a Row>, mut other: Vec<&'a Row>) -> (Vec<&'a Row>, Vec<&'a Row>) {
    for rows in [&mut one, &mut other] {
        rows.sort_by(|one, other| by_content(one, other));
    }
    let (mut one, mut other) = (one.into_iter().peekable(), other.into_iter().peekable());
    let (mut only_one, mut only_other) = (Vec::new(), Vec::new());
    while let (Some(&left), Some(&right)) = (one.peek(), other.peek()) {
        if are_close(left, right) {
            one.next();
            other.next();
        } else if by_content(left, right).is_lt() {
            only_one.extend(one.next());
        } else {
            only_other.extend(other.next());
        }
    }
    only_one.extend(one);
    only_other.extend(other);
    (only_one, only_other)
}

/// Floats decide last, and by their leading digits first, so that rounding does not part a row from its match.
fn by_content(one: &[Value], other: &[Value]) -> Ordering {
    let pass = |by_float: fn(f64, f64) -> Ordering| {
        let orders = one.iter().zip(other).map(|pair| match pair {
            (Value::Float(one), Value::Float(other)) if !one.is_nan() && !other.is_nan() => by_float(*one, *other),
            (Value::List(one), Value::List(other)) => by_content(one, other),
            (one, other) => kind(one).cmp(&kind(other)).then_with(|| one.compare(other).unwrap_or(Ordering::Equal)),
        });
        orders.into_iter().find(|order| order.is_ne()).unwrap_or(one.len().cmp(&other.len()))
    };
    pass(|_, _| Ordering::Equal)
        .then_with(|| pass(|one, other| (one as f32 + 0.0).total_cmp(&(other as f32 + 0.0))))
        .then_with(|| pass(|one, other| one.total_cmp(&other)))
}

fn kind(value: &Value) -> u8 {
    match value {
        Value::Null => 0,
        Value::Int(_) | Value::Decimal(..) => 1,
        Value::Float(number) => 2 + u8::from(number.is_nan()),
        Value::Text(_) => 4,
        Value::List(_) => 5,
    }
}

fn written(row: &[Value]) -> String {
    let values = row.iter().map(|value| match value {
        Value::Null => "NULL".into(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Decimal(digits, scale) => format!("{digits}e-{scale}"),
        Value::Text(text) => String::from_utf8_lossy(text).into(),
        Value::List(items) => written(items),
    });
    format!("({})", values.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From words such as `a=1`.
    fn rows(text: &str) -> Vec<Row> {
        let pairs = text.split(' ').filter_map(|row| row.split_once('='));
        pairs.map(|(key, value)| vec![Value::text(key), Value::Float(value.parse().unwrap())]).collect()
    }

    fn agree(stores: &str, own: &str, order: &Order) -> bool {
        of_rows(&rows(stores), &rows(own), order) == Agreement::Same
    }

    #[test]
    fn unordered_rows_agree_within_the_tolerance() {
        assert!(agree("a=1 b=NaN c=inf", "c=inf b=NaN a=1.0000000001", &Order::default()));
        for wrong in ["a=1.00001 b=NaN c=inf", "a=1 b=0 c=inf", "a=1 b=NaN c=1e308", "a=1 b=NaN", "a=1 a=1 b=NaN c=inf"]
        {
            assert!(!agree("a=1 b=NaN c=inf", wrong, &Order::default()), "{wrong}");
        }
    }

    #[test]
    fn only_a_tie_at_the_limit_may_let_in_another_row() {
        let order = Order { sorted_by: vec![1], cut: Cut::Last { by: Vec::new(), keys: vec![1], skips: false } };
        assert!(agree("a=3 b=3 c=2", "b=3 a=3 d=2", &order));
        for wrong in ["a=3 d=3 c=2", "a=3 b=3 d=1", "c=2 a=3 b=3", "a=3 b=3"] {
            assert!(!agree("a=3 b=3 c=2", wrong, &order), "{wrong}");
        }
    }

    #[test]
    fn floats_that_differ_by_rounding_need_no_tie_broken() {
        let cut = Cut::Last { by: Vec::new(), keys: vec![1, 0], skips: false };
        assert!(agree("a=1 b=1 c=1", "d=1.00000000001 a=1 c=1", &Order { sorted_by: vec![1, 0], cut }));
    }

    #[test]
    fn a_difference_behind_an_unseen_limit_is_unsure() {
        let order = Order { sorted_by: Vec::new(), cut: Cut::Unseen };
        assert!(matches!(of_rows(&rows("a=1"), &rows("b=2"), &order), Agreement::Unsure(_)));
    }
}
