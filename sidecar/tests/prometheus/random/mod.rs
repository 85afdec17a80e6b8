//! Compares Transom with Prometheus on random expressions, data and times.
//!
//! `RANDOM_SEED` and `RANDOM_CASES` choose the run. The same seed gives the same data and the same asks in the same
//! order, so a longer run starts with the shorter one.

mod data;
mod expression;

use std::env;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use transom_harness::{Ask, Kind, Pair, Route, Store, Time, millis, mins, same_answer, secs};

use self::expression::Generator;
use crate::setup::pair_with;

/// Sums reach about 1e9, and a difference of two keeps their rounding errors.
const NOISE: f64 = 1e-6;
const SHOWN_FAILURES: usize = 10;

#[test]
fn prometheus_3() -> Result<()> {
    run(Kind::Prometheus3)
}

#[test]
fn prometheus_2() -> Result<()> {
    run(Kind::Prometheus2)
}

#[derive(Default)]
struct Tally {
    asks: u64,
    /// Asks that panes answered with rows. Only these show much.
    telling: u64,
    imprecise: u64,
}

fn run(kind: Kind) -> Result<()> {
    let (seed, cases) = (setting("RANDOM_SEED", 1)?, setting("RANDOM_CASES", 400)?);
    let mut rng = Rng::with_seed(seed);
    let pair = pair_with(Store::options(kind), &data::series(&mut rng))?;
    let (mut tally, mut failures) = (Tally::default(), Vec::new());
    for case in 1..=cases {
        for ask in asks(&mut rng, case) {
            if let Err(error) = check(&pair, &ask, &mut tally) {
                failures.push(format!("case {case}: {ask}\n  {error:#}"));
                break;
            }
        }
        if failures.len() == SHOWN_FAILURES {
            break;
        }
    }
    ensure!(failures.is_empty(), "with RANDOM_SEED={seed} on {kind}:\n{}", failures.join("\n"));
    let Tally { asks, telling, imprecise } = tally;
    println!("{kind}: of {asks} asks, panes answered {telling} with rows; {imprecise} were forwarded as imprecise");
    // A handful of cases may all be empty by chance.
    ensure!(cases < 100 || (telling * 2 > asks && imprecise * 20 < asks), "too few answers came from panes");
    Ok(())
}

fn setting(name: &str, default: u64) -> Result<u64> {
    env::var(name).map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} must be a whole number")))
}

/// One query at one time, the same again, and then a little later, as a refresh would ask it.
fn asks(rng: &mut Rng, case: u64) -> [Ask; 3] {
    let query = Generator::new(rng.fork()).query();
    let end = time(rng);
    let step = [secs(15), mins(1), secs(137), millis(61_500), mins(20)][rng.usize(..5)];
    let (span, shift) = (rng.bool().then(|| step * rng.u32(..60)), step * rng.u32(1..5));
    let lookback = (rng.u8(..8) == 0).then(|| rng.u32(1..900));
    // A new tenant starts with no panes, while the usual one has whatever earlier cases left.
    let tenant = if rng.u8(..8) == 0 { case } else { 0 };
    let at = |end: Time| {
        let ask = span.map_or(Ask::instant(&query, end), |span| Ask::range(&query, end - span, end, step));
        lookback.iter().fold(ask, |ask, seconds| ask.param("lookback_delta", seconds)).tenant(tenant).noise(NOISE)
    };
    [at(end).wait(), at(end), at(end + shift).wait()]
}

/// A time in or just after the data, often on a bound of panes or samples, or right beside one.
fn time(rng: &mut Rng) -> Time {
    let time = Time::ORIGIN + millis(rng.u64(..(data::SPAN + mins(10)).as_millis() as u64));
    let bound = time.floor([millis(1), secs(15), mins(1), mins(60)][rng.usize(..4)]);
    Time(bound.0 + [0, 0, 0, -1, 1][rng.usize(..5)])
}

fn check(pair: &Pair, ask: &Ask, tally: &mut Tally) -> Result<()> {
    let expected = pair.store.client.ask(ask)?;
    let answer = expected.answer()?;
    if let Some((kind, text)) = &answer.error {
        ensure!(kind == "execution", "the generator wrote an invalid query: {text}");
    }
    let actual = pair.transom.client.ask(ask).with_context(|| pair.transom.process.log())?;
    same_answer(&pair.store.client, ask, &expected, &actual).with_context(|| format!("by {:?}", actual.route()))?;
    // Prometheus 2 has no infos, and gives this note as a warning.
    let mut notes = answer.warnings.iter().chain(&answer.infos);
    let has_verdict = answer.error.is_some() || notes.any(|note| !note.contains("might not be a counter"));
    tally.asks += 1;
    match (actual.route(), actual.reason()) {
        (Some(Route::Panes), _) => tally.telling += u64::from(!answer.rows.is_empty()),
        (_, Some("imprecise")) => tally.imprecise += 1,
        _ if has_verdict => {}
        (route, reason) => bail!("expected panes, got {route:?} (reason: {reason:?})"),
    }
    Ok(())
}
