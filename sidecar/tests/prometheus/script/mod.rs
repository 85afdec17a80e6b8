//! Runs each script in `scripts/` on Prometheus 3 and on Prometheus 2.

mod parse;

use anyhow::{Context, Result, ensure};
use transom_harness::{Ask, Kind, Pair, Reply, Route, Store, Value, millis, mins, same_answer, secs};

use self::parse::{Case, Expect, Script};
use crate::setup::config;

macro_rules! scripts {
    ($($name:ident),* $(,)?) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];

        $(mod $name {
            use super::*;

            const TEXT: &str = include_str!(concat!("../scripts/", stringify!($name), ".txt"));

            #[test]
            fn prometheus_3() -> Result<()> {
                run(TEXT, Kind::Prometheus3)
            }

            #[test]
            fn prometheus_2() -> Result<()> {
                run(TEXT, Kind::Prometheus2)
            }
        })*
    };
}

scripts! {
    aggregations, bounds, counters, functions, histograms, labels, operators, over_time, selectors, special_values,
    subqueries, top_k,
}

#[test]
fn every_script_is_listed() -> Result<()> {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/prometheus/scripts"))? {
        let file = entry?.path();
        ensure!(NAMES.iter().any(|name| file.file_stem() == Some(name.as_ref())), "{} never runs", file.display());
    }
    Ok(())
}

/// Runs every case, so that one run shows all that is wrong.
fn run(text: &str, kind: Kind) -> Result<()> {
    let script = Script::parse(text, kind)?;
    let mut samples = script.series.iter().flat_map(|series| &series.samples);
    let has_histograms = samples.any(|(_, value)| matches!(value, Value::Histogram(_)));
    let store = if has_histograms { Store::options(kind).native_histograms().start() } else { Store::start(kind) }?;
    store.write(&script.series)?;
    let pair = Pair::start(store, &config())?;
    let failure = |case: &Case| run_case(&pair, case).err().map(|error| format!("line {}: {error:#}", case.line));
    let failures: Vec<_> = script.cases.iter().filter_map(failure).collect();
    ensure!(failures.is_empty(), "{} of {} cases failed:\n{}", failures.len(), script.cases.len(), failures.join("\n"));
    Ok(())
}

fn run_case(pair: &Pair, case: &Case) -> Result<()> {
    let (first, last) = case.times.iter().min().zip(case.times.iter().max()).context("no `at` comes before")?;
    let check = |ask: Ask| {
        let ask = case.parameters.iter().fold(ask, |ask, (name, value)| ask.param(name, value));
        check(pair, &ask, case.expect).with_context(|| ask.to_string())
    };
    let instant = |time| Ask::instant(&case.query, time);

    // A tenant of its own has no panes yet, whatever earlier cases built.
    check(instant(*last).tenant(case.line))?;
    let mut answers = Vec::new();
    for &time in &case.times {
        answers.push(check(instant(time))?.answer()?);
        check(instant(time - millis(1)))?;
        check(instant(time + millis(946)))?;
    }
    let (start, end) = (*first - mins(5), *last + mins(5));
    check(Ask::range(&case.query, start, end, mins(1)))?;
    check(Ask::range(&case.query, start + millis(7_321), end, secs(137)))?;

    let has_rows = answers.iter().any(|answer| !answer.rows.is_empty());
    let has_error = answers.iter().any(|answer| answer.error.is_some());
    let as_scripted = match case.expect {
        Expect::Error => has_error,
        Expect::Empty => !has_error && !has_rows,
        Expect::Rows | Expect::Forwarded => !has_error && has_rows,
        Expect::Agreement => true,
    };
    ensure!(as_scripted, "`{}` should give {:?}, but the store says {:?}", case.query, case.expect, answers.first());
    Ok(())
}

/// Asks Transom with `wait` and then plainly. Returns the store's reply.
fn check(pair: &Pair, ask: &Ask, expect: Expect) -> Result<Reply> {
    let expected = pair.store.client.ask(ask)?;
    for (phase, ask) in [("with wait", &ask.wait()), ("warm", ask)] {
        let reply = pair.transom.client.ask(ask)?;
        same_answer(&pair.store.client, ask, &expected, &reply).context(phase)?;
        match expect {
            _ if !expected.status.is_success() => drop(reply.by(Route::Upstream).context(phase)?),
            Expect::Rows | Expect::Empty => {
                ensure!(reply.by(Route::Panes).context(phase)?.accuracy() == Some("exact"), "not labelled exact");
            }
            Expect::Forwarded => {
                ensure!(matches!(reply.route(), Some(Route::Upstream | Route::Steps)), "not forwarded")
            }
            Expect::Error | Expect::Agreement => {}
        }
    }
    Ok(expected)
}
