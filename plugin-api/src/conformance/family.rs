//! The checks of a family. Each runs for every statistic that it declares.

use super::subject::{MOST_ITEMS, batch};
use super::truth::ROUNDING;
use super::{Data, Failure, Outcome, Report, Score, Shape, Subject, require};
use crate::host::{Error, Family, Parts, Sketches};
use crate::{Capability, Estimate, Grant, Statistic, Weights, nan_first};

type Check = fn(&Subject) -> Outcome;

const CHECKS: [(&str, Option<Capability>, Check); 9] = [
    ("declared bound", None, declared_bound),
    ("merge laws", None, merge_laws),
    ("encoding round trip", None, round_trip),
    ("reported size", None, reported_size),
    ("empty input", None, empty_input),
    ("odd input", None, odd_input),
    ("subtract", Some(Capability::Subtract), subtract),
    ("delete", Some(Capability::Delete), delete),
    ("join", Some(Capability::Join), join),
];

pub(super) fn check(family: &Family) -> Report {
    let (declaration, mut report) = (family.declaration(), Report::default());
    let statistics: Vec<_> = declaration.statistics.iter().filter(|&&it| it != Statistic::Unknown).collect();
    report.add("declaration", require(!statistics.is_empty(), || "it declares no statistic that is known here".into()));
    report.add("sizing", sizing(family));
    for &statistic in statistics {
        let subject = subject(family, statistic);
        for (name, _, check) in CHECKS.iter().filter(|(_, needs, _)| needs.is_none_or(|it| declaration.has(it))) {
            report.add(format!("{name} ({statistic:?})"), subject.as_ref().map_err(Failure::clone).and_then(check));
        }
    }
    report
}

/// At the tightest of a few grants under which the checks can afford to leave the exact form.
fn subject(family: &Family, statistic: Statistic) -> Result<Subject<'_>, Failure> {
    let grants = [(0.01, 0.01), (0.05, 0.01), (0.2, 0.05), (0.5, 0.1)];
    let subjects = grants.map(|(epsilon, delta)| Subject::new(family, statistic, &Grant::new(epsilon, delta)));
    let subjects = subjects.into_iter().flatten().min_by_key(|subject| subject.items().max(MOST_ITEMS / 4));
    subjects.ok_or_else(|| Failure(format!("it meets none of the grants (epsilon, delta) {grants:?}")))
}

/// Any grant may be refused, but none may break the family or yield params that it cannot use.
fn sizing(family: &Family) -> Outcome {
    let shares = [1e-300, 1e-9, 0.001, 0.1, 0.5, 0.999_999];
    for grant in shares.iter().flat_map(|&epsilon| shares.map(|delta| Grant::new(epsilon, delta))) {
        for grant in [grant, grant.with_capacity(u32::MAX)] {
            let Some(sizing) = unless_refused(family.size(&grant))? else { continue };
            require(family.size(&grant)? == sizing, || format!("it sizes {grant:?} in two ways"))?;
            family.build(&sizing.params, batch(&Data::default(), &[0, 0]))?;
        }
    }
    Ok(())
}

fn unless_refused<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    if let Err(Error::Refused { .. }) = result { Ok(None) } else { result.map(Some) }
}

fn large(subject: &Subject) -> usize {
    subject.items().min(MOST_ITEMS)
}

/// Data of every shape, small and large.
fn samples<'a>(subject: &'a Subject, weights: Weights) -> impl Iterator<Item = Data> + 'a {
    let sizes = [12, large(subject) / 3, 2 * large(subject)];
    Shape::ALL.into_iter().flat_map(move |shape| sizes.map(|size| subject.data(shape, size, weights, size as u64)))
}

fn taken(subject: &Subject) -> Weights {
    subject.family.declaration().weights
}

/// The two states give the same estimates, but for rounding.
fn alike(subject: &Subject, data: &Data, a: &Sketches, b: &Sketches, what: &str) -> Outcome {
    let close = |a: &Estimate, b: &Estimate| {
        nan_first(&a.value, &b.value).is_eq() || (a.value - b.value).abs() <= ROUNDING * a.value.abs().max(1.0)
    };
    subject.ask(data, |ask| {
        let (a, b) = (subject.family.answer(a, ask)?, subject.family.answer(b, ask)?);
        let (a, b) = (a.row(0), b.row(0));
        let differing = a.iter().zip(b).find(|(a, b)| !close(a, b));
        require(a.len() == b.len() && differing.is_none(), || format!("{what} changes the answer: {differing:?}"))
    })
}

fn declared_bound(subject: &Subject) -> Outcome {
    for shape in Shape::ALL {
        subject.keeps_bound(subject.trials(shape, 30, 20)?)?;
        subject.keeps_bound(subject.trials(shape, 30, large(subject))?)?;
    }
    Ok(())
}

fn merge_laws(subject: &Subject) -> Outcome {
    let order_free = subject.family.declaration().has(Capability::OrderFreeMerge);
    let (empty, mut score) = (subject.build(&Data::default())?, Score::default());
    for data in samples(subject, taken(subject)) {
        let (a, rest) = data.split_at(data.items().len() / 2);
        let (b, c) = rest.split_at(3);
        let (whole, a, b, c) = (subject.build(&data)?, subject.build(&a)?, subject.build(&b)?, subject.build(&c)?);
        let merges = [
            subject.merge(&[&a, &b, &c])?,
            subject.merge(&[&c, &b, &a])?,
            subject.merge(&[&subject.merge(&[&a, &b])?, &c])?,
            subject.merge(&[&a, &subject.merge(&[&b, &c])?])?,
            subject.merge(&[&empty, &whole, &empty])?,
        ];
        for merged in &merges {
            subject.judge_state(&data, merged, &mut score)?;
            if order_free && subject.statistic != Statistic::HeavyItems {
                alike(subject, &data, &whole, merged, "splitting and merging")?;
            }
        }
        alike(subject, &data, &subject.merge(&[&whole])?, &merges[4], "merging an empty state")?;
    }
    subject.keeps_bound(score)
}

fn round_trip(subject: &Subject) -> Outcome {
    for data in samples(subject, taken(subject)).chain([Data::default()]).chain(odd_samples(subject)) {
        let Some(state) = unless_refused(subject.build(&data))? else { continue };
        let decoded = subject.family.decode(&subject.family.encode(&state)?)?;
        alike(subject, &data, &state, &decoded, "decoding")?;
        // What no answer shows may still matter to a merge.
        subject.judge_state(&data, &subject.merge(&[&decoded])?, &mut Score::default())?;
    }
    Ok(())
}

/// A library's allocations cannot be watched, so this holds the report between the encoding and the declared cost.
fn reported_size(subject: &Subject) -> Outcome {
    for data in samples(subject, taken(subject)) {
        let (state, items) = (subject.build(&data)?, data.items().len());
        let (reported, encoded) = (state.bytes(), subject.family.encode(&state)?.len());
        require(reported + 64 >= encoded / 8, || format!("it reports {reported} bytes, yet encodes to {encoded}"))?;
        let declared = subject.sizing.cost.state_bytes(items as f64);
        require(reported as f64 <= 8.0 * declared + 1024.0, || {
            format!("{items} items take {reported} bytes, and its cost says {declared}")
        })?;
    }
    Ok(())
}

fn empty_input(subject: &Subject) -> Outcome {
    let (family, params, none) = (subject.family, &subject.sizing.params, Data::default());
    require(family.build(params, batch(&none, &[]))?.is_empty(), || "an empty batch gave states".into())?;
    let (empty, mut score) = (subject.build(&none)?, Score::default());
    for state in [&empty, &subject.merge(&[])?, &subject.merge(&[&empty, &empty])?] {
        subject.judge_state(&none, state, &mut score)?;
    }
    subject
        .judge(&none, &mut score, |ask| family.estimate(params, Parts::default(), Some(batch(&none, &[0, 0])), ask))?;
    require(score.misses == 0, || "it finds something in an empty state".into())
}

/// Runs of unusual values, alone and among ordinary ones.
fn odd_samples(subject: &Subject) -> Vec<Data> {
    let finite = [0.0, -0.0, 1.0, -1.0, 5e-324, 1e-300, 1e15, -1e100, f64::MAX];
    let all = finite.into_iter().chain([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
    let keyed = subject.statistic != Statistic::Quantile;
    let meaningful = |&value: &f64| subject.statistic != Statistic::Entropy || value >= 0.0;
    let mut samples = Vec::new();
    for value in all.filter(|&value| !keyed || taken(subject).admits(value)).filter(meaningful) {
        for (ordinary, odd) in [(0, 1), (0, 200), (3, 2), (large(subject), large(subject) / 8)] {
            let mut data = subject.data(Shape::Uniform, ordinary, taken(subject), 7);
            data.values.extend(std::iter::repeat_n(value, odd));
            data.keys.extend([0, u64::MAX].into_iter().cycle().take(if keyed { odd } else { 0 }));
            samples.push(data);
        }
    }
    samples
}

/// Odd input may be refused. It may not be dropped, or answered wrongly.
fn odd_input(subject: &Subject) -> Outcome {
    let mut score = Score::default();
    for data in odd_samples(subject) {
        let Some(state) = unless_refused(subject.build(&data))? else { continue };
        subject.judge_state(&data, &state, &mut score)?;
    }
    subject.keeps_bound(score)
}

fn subtract(subject: &Subject) -> Outcome {
    takes_back(subject, |whole, part| subject.family.subtract(whole, &subject.build(part)?))
}

fn delete(subject: &Subject) -> Outcome {
    takes_back(subject, |whole, part| subject.family.delete(whole, batch(part, &[0, part.items().len() as u32])))
}

fn takes_back(subject: &Subject, without: impl Fn(&Sketches, &Data) -> Result<Sketches, Error>) -> Outcome {
    let mut score = Score::default();
    for data in samples(subject, Weights::Whole) {
        let (gone, kept) = data.split_at(data.items().len() / 4);
        let first = without(&subject.build(&data)?, &gone)?;
        let mut state = first.clone();
        for _ in 0..5 {
            state = without(&subject.merge(&[&state, &subject.build(&gone)?])?, &gone)?;
        }
        // A heap cannot name a key that it dropped before the subtraction.
        if subject.statistic != Statistic::HeavyItems {
            subject.judge_state(&kept, &first, &mut score)?;
            alike(subject, &kept, &first, &state, "adding and removing the same items")?;
        }
    }
    subject.keeps_bound(score)
}

fn join(subject: &Subject) -> Outcome {
    let mut score = Score::default();
    for data in samples(subject, taken(subject)).filter(|data| !data.keys.is_empty()) {
        let (left, right) = data.split_at(data.keys.len() / 3);
        let (on_left, on_right) = (subject.truth(&left).weights, subject.truth(&right).weights);
        let exact: f64 = on_left.iter().filter_map(|(key, weight)| Some(weight * on_right.get(key)?)).sum();
        let size = subject.family.join_size(&subject.build(&left)?, &subject.build(&right)?)?[0];
        let rounding = ROUNDING * exact.abs().max(1.0);
        score.add(0.0, size.lower - rounding <= exact && exact <= size.upper + rounding, 0.0);
    }
    subject.keeps_bound(score)
}
