//! Who may be given an estimate, and how its bound is carried through the operators above it.

use anyhow::Result;
use http::StatusCode;
use transom_harness::{Ask, Pair, Route, mins};

use super::{check_exact, check_relative, estimate, pinning, truth, values};
use crate::setup::{END, config, fleet_store, minute, prometheus};

const PERCENT: &str = "epsilon=0.01, delta=0.01";
const HIGH: &str = "quantile_over_time(0.9, queue_depth[2h])";
const LOW: &str = "quantile_over_time(0.2, queue_depth[1h])";

fn pinned(queries: &[impl AsRef<str>]) -> Result<Pair> {
    Pair::start(fleet_store(prometheus())?, &pinning(config(), "ddsketch", queries))
}

#[test]
fn a_rule_grants_estimates_for_its_metric_alone_and_a_request_can_refuse_them() -> Result<()> {
    let other = "quantile_over_time(0.9, jobs_total[2h])";
    let rule = config().table("[[accuracy]]\nmetric = 'queue_depth'\nepsilon = 0.02\ndelta = 0.01");
    let pair = Pair::start(fleet_store(prometheus())?, &pinning(rule, "ddsketch", &[HIGH, other]))?;
    for ask in [Ask::instant(HIGH, END), Ask::range(HIGH, minute(100), END, mins(10))] {
        for _ in 0..2 {
            let reply = pair.transom.client.ask(&ask.wait())?.by(Route::Panes)?;
            assert_eq!(reply.accuracy(), Some("ddsketch; error=relative; epsilon=0.0193; delta=0"));
            check_relative(&values(&reply)?, &truth(&pair, &ask, HIGH)?, 0.0193)?;
            check_exact(&pair, &ask, "exact")?;
        }
    }
    check_exact(&pair, &Ask::instant(other, END), "")
}

#[test]
fn a_pinned_family_makes_no_estimate_without_a_grant() -> Result<()> {
    check_exact(&pinned(&[HIGH])?, &Ask::instant(HIGH, END), "")
}

#[test]
fn a_relative_bound_is_carried_to_the_result() -> Result<()> {
    let queries = [
        format!("{HIGH} / {LOW}"),
        format!("{HIGH} * {LOW} + {LOW}"),
        format!("avg by (zone) ({HIGH}) * 1000"),
        format!("max({HIGH}) / sum({LOW})"),
        format!("{HIGH} / on (pod) avg_over_time(jobs_total[1h])"),
        format!("-{HIGH} < 1e9"),
    ];
    let pair = pinned(&queries)?;
    for query in &queries {
        let ask = Ask::instant(query, END);
        let (estimates, epsilon) = estimate(&pair, &ask, PERCENT, "ddsketch")?;
        assert!(epsilon <= 0.01, "{query} states {epsilon}");
        check_relative(&estimates, &truth(&pair, &ask, query)?, epsilon)?;
    }
    Ok(())
}

#[test]
fn a_difference_is_bounded_only_as_a_share_of_its_terms() -> Result<()> {
    let query = format!("{HIGH} - {LOW}");
    let (pair, ask) = (pinned(&[&query])?, Ask::instant(&query, END));
    check_exact(&pair, &ask, PERCENT)?;
    let (estimates, epsilon) = estimate(&pair, &ask, "epsilon=0.01, delta=0.01, error=share", "ddsketch")?;
    let (exact, terms) = (truth(&pair, &ask, &query)?, truth(&pair, &ask, &format!("{HIGH} + {LOW}"))?);
    assert!(estimates.keys().eq(exact.keys()));
    assert!(exact.iter().all(|(key, exact)| (estimates[key] - exact).abs() <= epsilon * terms[key]));
    Ok(())
}

#[test]
fn a_plan_whose_bound_cannot_be_stated_gives_way_to_the_exact_one() -> Result<()> {
    let queries =
        [format!("exp({HIGH} / 1e6)"), format!("{HIGH} > {LOW}"), format!("stddev({HIGH})"), format!("{HIGH} % 7")];
    let pair = pinned(&queries)?;
    queries.iter().try_for_each(|query| check_exact(&pair, &Ask::instant(query, END), PERCENT))
}

#[test]
fn a_comparison_that_the_error_could_turn_is_made_exactly() -> Result<()> {
    let store = fleet_store(prometheus())?;
    let highest = store.client.ask(&Ask::instant(format!("max({HIGH})"), END))?.answer()?.single()?;
    let query = format!("{HIGH} > {}", highest * 0.999);
    check_exact(&Pair::start(store, &pinning(config(), "ddsketch", &[&query]))?, &Ask::instant(&query, END), PERCENT)
}

#[test]
fn a_header_that_cannot_be_read_is_refused_with_the_cause() -> Result<()> {
    let pair = Pair::start(prometheus().start()?, &config())?;
    for (name, value, cause) in [
        ("X-Transom-Accuracy", "epsilon=2, delta=0.1", "`epsilon` is 2"),
        ("X-Transom-Accuracy", "epsilon=0.1", "`delta`"),
        ("X-Transom-Accuracy", "epsilon=0.1, delta=0.1, error=small", "relative, rank or share"),
        ("X-Transom-Mode", "hurry", "`bypass` or `wait`"),
    ] {
        let reply = pair.transom.client.ask(&Ask::now("1").header(name, value))?;
        assert_eq!(reply.status, StatusCode::BAD_REQUEST);
        assert!(reply.text().contains(name) && reply.text().contains(cause), "{}", reply.text());
    }
    Ok(())
}
