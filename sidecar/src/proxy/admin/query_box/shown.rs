//! The outcome of a run, as the page reads it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::model::Value;
use crate::plan::Plan;
use crate::planner::Explanation;
use crate::proxy::reading::Reading;
use crate::trial::{Answer, Label, Outcome, Reply, Verdict};

/// All rows are compared, but only so many are shown.
const MOST_ROWS: usize = 5000;

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    verdict: &'a Verdict,
    build_seconds: f64,
    label: &'a Option<Label>,
    store: Side<'a>,
    transom: Side<'a>,
    /// Missing unless panes answered.
    explanation: Option<Explanation>,
    /// The candidate that answered, which is not the chosen one if the data did not suit that.
    answered_by: Option<&'a str>,
    /// The nodes of each candidate that can run, the root first.
    graphs: BTreeMap<&'a str, Vec<Node>>,
}

#[derive(Serialize)]
struct Side<'a> {
    seconds: f64,
    answer: Data<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Data<'a> {
    Error(&'a str),
    Series(&'a RawValue),
    Table { columns: Vec<&'a str>, rows: Vec<Vec<Option<String>>>, count: usize },
}

#[derive(Serialize)]
struct Node {
    id: usize,
    label: String,
    inputs: Vec<usize>,
}

pub fn json(outcome: &Outcome, reading: Option<&Reading>) -> serde_json::Result<String> {
    let label = &outcome.transom.label;
    let reading = reading.filter(|_| label.as_ref().is_some_and(|label| label.route == "panes"));
    let candidates = reading.iter().flat_map(|reading| &reading.choice.candidates);
    serde_json::to_string(&Shown {
        verdict: &outcome.verdict,
        build_seconds: outcome.build.as_secs_f64(),
        label,
        store: side(&outcome.store),
        transom: side(&outcome.transom),
        explanation: reading.map(|it| it.choice.explain(Err("taken only while the store answers quickly by itself"))),
        answered_by: reading.map(|it| &*it.choice.candidates[it.place].name),
        graphs: candidates.map(|candidate| (&*candidate.name, nodes(&candidate.plan))).collect(),
    })
}

fn side(reply: &Reply) -> Side<'_> {
    let answer = match &reply.answer {
        Err(cause) => Data::Error(cause),
        Ok(Answer::Series(body)) => {
            serde_json::from_slice(body).map_or(Data::Error("the reply is no JSON"), Data::Series)
        }
        Ok(Answer::Rows(table)) => Data::Table {
            columns: table.columns.iter().map(|(name, _)| &**name).collect(),
            rows: table.rows.iter().take(MOST_ROWS).map(|row| row.iter().map(cell).collect()).collect(),
            count: table.rows.len(),
        },
    };
    Side { seconds: reply.took.as_secs_f64(), answer }
}

fn cell(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Int(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Decimal(digits, scale) => format!("{digits}e-{scale}"),
        Value::Text(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::List(items) => {
            format!("[{}]", Vec::from_iter(items.iter().filter_map(cell).filter(|item| !item.is_empty())).join(", "))
        }
    })
}

/// Each node comes before its inputs.
fn nodes(plan: &Plan) -> Vec<Node> {
    let (mut is_used, mut nodes) = (vec![false; plan.nodes().len()], Vec::new());
    is_used[plan.root().index()] = true;
    for (id, node) in Vec::from_iter(plan.nodes()).into_iter().rev() {
        if is_used[id.index()] {
            let inputs = Vec::from_iter(node.inputs.iter().map(|input| input.index()));
            inputs.iter().for_each(|&input| is_used[input] = true);
            nodes.push(Node { id: id.index(), label: node.op.to_string(), inputs });
        }
    }
    nodes
}
