//! Runs the reads of a plan, each with as much of the operators above it as spares work.

use super::sieve::Sieve;
use super::tiles::Reader;
use super::{Rows, Tables, certified, distinct, exact, join_size, quantiles, sketched};
use crate::executor::Context;
use crate::model::{Reason, Result};
use crate::plan::{Fold, Folding, Method, NodeId, Op, Plan, Ranking, Relation};

const READS_AT_ONCE: usize = 4;

/// Gets all the panes that the plan needs, and spares what work it can on its result.
pub fn prepare_tables(context: &Context, plan: &Plan, tables: &Tables) -> Result<()> {
    side_by_side(plan, |id| read(context, plan, tables, id, false)).map(drop)
}

/// Tables that can stand for some nodes, among which or below which are all reads.
pub fn read_tables(context: &Context, plan: &Plan, tables: &Tables) -> Result<Vec<(NodeId, Rows)>> {
    side_by_side(plan, |id| read(context, plan, tables, id, true)?.ok_or(Reason::Internal))
}

/// Each read may wait for the store.
fn side_by_side<T: Send>(plan: &Plan, read: impl Fn(NodeId) -> Result<T> + Sync) -> Result<Vec<T>> {
    let leaves = plan.nodes().filter(|(_, node)| matches!(node.op, Op::Table(Relation::Read { .. })));
    let mut all = Vec::new();
    for together in Vec::from_iter(leaves.map(|(id, _)| id)).chunks(READS_AT_ONCE) {
        std::thread::scope(|threads| {
            let others: Vec<_> = together[1..].iter().map(|leaf| threads.spawn(|| read(*leaf))).collect();
            all.push(read(together[0]));
            all.extend(others.into_iter().map(|thread| thread.join().unwrap_or(Err(Reason::Internal))));
        });
    }
    all.into_iter().collect()
}

/// The operators of one input above a node, for as long as each is the only consumer of the one before.
fn above(plan: &Plan, node: NodeId) -> impl Iterator<Item = (NodeId, &Relation)> {
    let consumer = move |below: NodeId| {
        let mut consumers = plan.nodes().filter(|(_, node)| node.inputs.contains(&below));
        let (id, node) = consumers.next().filter(|(_, node)| node.inputs.len() == 1 && consumers.next().is_none())?;
        if let Op::Table(relation) = &node.op { Some((id, relation)) } else { None }
    };
    std::iter::successors(consumer(node), move |(id, _)| consumer(*id))
}

fn read(
    context: &Context,
    plan: &Plan,
    tables: &Tables,
    id: NodeId,
    wants_rows: bool,
) -> Result<Option<(NodeId, Rows)>> {
    let Op::Table(Relation::Read { rollup, window, method }) = &plan[id].op else { return Err(Reason::Internal) };
    let scan = &**tables.scans.get(&(rollup.clone(), *window)).ok_or(Reason::Internal)?;
    let (reader, measures) =
        (Reader { context, rules: tables.rules, scan }, scan.rollup().serves(rollup).ok_or(Reason::Internal)?);
    let in_feed = |ranking: &Ranking| Ranking { weight: measures[ranking.weight], ..ranking.clone() };
    let sieve = |id, keys, measures| Sieve::of(keys, measures, above(plan, id).map(|step| step.1));
    let table = |sieve: &Sieve, groups| wants_rows.then(|| sieve.table(reader, &groups)).transpose();
    let exact = |by: Option<&[usize]>| {
        let sieve = sieve(id, by.map_or(reader.keys(), <[_]>::len), measures.len());
        table(&sieve, exact::read(reader, by, &measures, &sieve)?)
    };
    let counted = |(id, relation)| {
        let &Relation::Aggregate { keys, ref folds } = relation else { return None };
        let [Folding { fold, argument, weight, .. }] = &folds[..] else { return None };
        let told_apart = if *fold == Fold::Distinct { keys + 1 } else { keys };
        let is_of_last_key = (keys + 1, *argument, *weight) == (reader.keys(), Some(keys), Some(keys + 1));
        (is_of_last_key && distinct::suits(&scan.types()[..told_apart])).then(|| (id, fold, sieve(id, keys, 1)))
    };
    let (id, table) = match (method, above(plan, id).next().and_then(counted)) {
        (Method::Exact, Some((id, Fold::Distinct, sieve))) => {
            (id, table(&sieve, distinct::read(reader, measures[0])?)?)
        }
        (Method::Exact, Some((id, fold @ Fold::Quantiles { .. }, sieve))) => {
            (id, table(&sieve, quantiles::read(reader, fold, measures[0])?)?)
        }
        (Method::Exact, _) => (id, exact(None)?),
        (Method::Regrouped(keys), _) => (id, exact(Some(keys))?),
        (Method::JoinSide { on, weight, sketch }, _) => {
            (id, join_size::side(reader, sketch, on, measures[*weight])?.into())
        }
        (Method::Certified { ranking, capacity }, _) => {
            (id, certified::read(reader, &measures, &in_feed(ranking), *capacity)?.into())
        }
        (Method::Heaviest { ranking, sketch }, _) => {
            (id, sketched::heaviest(reader, sketch, &in_feed(ranking))?.into())
        }
        (Method::Sketched { folding, sketch }, _) => (id, sketched::fold(reader, sketch, folding, measures[0])?.into()),
    };
    table.map(|table| Ok((id, context.store.hold(table)?))).transpose()
}
