//! An operator between two vectors: each row of the side of many is paired with its matches on the side of one.

use std::sync::Arc;

use super::binary::{Operation, operate};
use super::rename::Clash;
use super::run::Run;
use super::sets::{combine, derived_from_both, presence};
use super::vector::{Frame, Vector};
use crate::model::{Grouping, Labels, METRIC_NAME, Reason, Result};
use crate::panes::{Groups, Held, SeriesSet, Weigh};
use crate::plan::{BinaryOp, Cardinality, SetOp};

/// Series that have ended still pair up. Past this many pairs for each row, they are dropped first.
const PAIRS_PER_ROW: usize = 4;
const BYTES_PER_PAIR: usize = 300;

struct Pairs {
    /// For each row of the many, where its pairs start; then their end.
    starts: Vec<u32>,
    /// For each pair, its row on the side of one.
    ones: Vec<u32>,
    results: Groups,
}

impl Weigh for Pairs {
    fn bytes(&self) -> usize {
        size_of_val(&*self.starts) + size_of_val(&*self.ones) + self.results.bytes()
    }
}

#[derive(Hash)]
struct Matching<'a> {
    op: BinaryOp,
    as_bool: bool,
    on: &'a Grouping,
    cardinality: &'a Cardinality,
}

pub fn join(
    run: &Run,
    (op, as_bool): (BinaryOp, bool),
    on: &Grouping,
    cardinality: &Cardinality,
    left: &Vector,
    right: &Vector,
) -> Result<Vector> {
    let many_on_right = matches!(cardinality, Cardinality::OneToMany(_));
    let (many, one) = if many_on_right { (right, left) } else { (left, right) };
    let (mut many, mut one) = (many.clone(), one.collect(run.context)?);
    let signature = on.ignoring_name();
    check_unique(run, &mut one.clone().into(), &signature, None)?;
    if *cardinality == Cardinality::OneToOne {
        check_unique(run, &mut many, &signature, Some(&one))?;
    }
    let matching = Matching { op, as_bool, on, cardinality };
    let usual = PAIRS_PER_ROW * (many.series.labels.len() + one.series.labels.len());
    let pairs = match matching.pairs(run, &many.series, &one.series, usual) {
        Err(Reason::OverBudget) => {
            let living = |frame: &Frame| frame.reordered(run.context, &Vec::from_iter(frame.rows().map(|row| row.0)));
            (many, one) = (living(&many.collect(run.context)?)?.into(), living(&one)?);
            matching.pairs(run, &many.series, &one.series, usize::MAX)?
        }
        pairs => pairs?,
    };
    let (operation, paired) = (Operation::new(op, as_bool, many_on_right).giving_left(), pairs.clone());
    let mut joined = many.flat_map(move |row, values, sink| {
        let own = paired.starts[row] as usize..paired.starts[row + 1] as usize;
        let original = if own.len() > 1 { values.to_vec() } else { Vec::new() };
        for pair in own {
            let Some(other) = one.row(paired.ones[pair] as usize) else { continue };
            if !original.is_empty() {
                values.copy_from_slice(&original);
            }
            operate(operation, values, other);
            sink(pair, values)?;
        }
        Ok(())
    });
    if !pairs.results.is_one_to_one() {
        let labels = |&group: &u32| pairs.results.series.labels[group as usize].clone();
        joined.series = SeriesSet::passing(pairs.results.of_row.iter().map(labels).collect());
    }
    run.regroup(&joined, &pairs.results, Clash::AtOneStep)
}

/// The store refuses two rows of one signature at one step; with `matched`, only if that has the signature too.
fn check_unique(run: &Run, vector: &mut Vector, signature: &Grouping, matched: Option<&Frame>) -> Result<()> {
    if run.context.groups(&vector.series, signature)?.is_one_to_one() {
        return Ok(());
    }
    *vector = vector.collect(run.context)?.into();
    let counted = match matched {
        Some(other) => combine(run, SetOp::And, signature, vector, &other.clone().into())?,
        None => vector.clone(),
    };
    let counts = presence(run, &counted, signature)?;
    if counts.rows().flat_map(|row| row.1).any(|&count| count > 1.0) { Err(Reason::StoreVerdict) } else { Ok(()) }
}

impl Matching<'_> {
    fn pairs(&self, run: &Run, many: &SeriesSet, one: &Arc<SeriesSet>, at_most: usize) -> Result<Arc<Held<Pairs>>> {
        let identity = derived_from_both(many, one, ("pairs", self));
        run.context.derived(identity, || {
            let signature = self.on.ignoring_name();
            let signatures = run.context.groups(one, &signature)?;
            let (matches, members) = (run.matches(many, &signature, &signatures.series)?, signatures.members());
            let partners = |row: usize| matches.0[row].map_or(&[][..], |group| &members[group as usize]);
            let count: usize = (0..many.labels.len()).map(|row| partners(row).len()).sum();
            if count > at_most {
                return Err(Reason::OverBudget);
            }
            let _room = run.context.store.reserve(count.saturating_mul(BYTES_PER_PAIR))?;
            let (mut starts, mut ones, mut labels) = (vec![0], Vec::new(), Vec::new());
            for (row, own) in many.labels.iter().enumerate() {
                ones.extend(partners(row).iter().map(|&partner| partner as u32));
                labels.extend(partners(row).iter().map(|&partner| self.result_labels(own, &one.labels[partner])));
                starts.push(ones.len() as u32);
            }
            Ok(Pairs { starts, ones, results: Groups::new(labels.into_iter(), identity) })
        })
    }

    fn result_labels(&self, many: &Labels, one: &Labels) -> Labels {
        let own = many.iter().filter(|pair| self.op.is_comparison() || pair.0 != METRIC_NAME.as_bytes());
        let labels = match self.cardinality {
            Cardinality::OneToOne => Labels::from_sorted(own.filter(|pair| self.on.keeps(pair.0))),
            Cardinality::ManyToOne(taken) | Cardinality::OneToMany(taken) => {
                taken.iter().fold(Labels::from_sorted(own), |labels, name| labels.with(name, one.get(name)))
            }
        };
        if self.as_bool { labels.with(METRIC_NAME, b"") } else { labels }
    }
}
