//! Top-k from heap panes, estimates within their bounds, and plugins.

use anyhow::{Result, ensure};
use transom_harness::{Config, Reply, Route, Sql, eventually, same_rows, secs};

use crate::setup::{BINARY, Pair, START, config, sql};

const HOURS: &str = "time BETWEEN '2024-03-10 00:52:11' AND '2024-03-10 04:03:07'";
const GRANT: &str = "[[accuracy]]\ntable = \"wide\"\nepsilon = 0.001\ndelta = 0.01\nnon_negative = true";

/// Far more keys in an hour than a heap lists. The most frequent `key` weighs least.
fn wide(config: Config) -> Result<Pair> {
    let pair = Pair::empty(config)?;
    pair.run(&[
        "CREATE TABLE wide (time DateTime, key String, side UInt8, weight UInt32, flat UInt32, latency Float64) ENGINE = MergeTree ORDER BY time",
        &format!(
            "INSERT INTO wide SELECT {START} + intDiv(number, 25), toString(toUInt32(pow(1e5, cityHash64(number) / 2e19)) AS rank), \
             number % 2, if(rank = 1, 1, 100), number, pow(1000, cityHash64(number, 1) / 2e19) FROM numbers(400000)"
        ),
    ])?;
    Ok(pair)
}

fn top(measure: &str) -> String {
    format!("SELECT key, {measure} AS w FROM wide WHERE {HOURS} GROUP BY key ORDER BY w DESC, key LIMIT 5")
}

fn estimate(pair: &Pair, query: &str, truth: &str, tolerance: f64, family: &str) -> Result<Reply> {
    let ask = |text: &str| Sql::new(format!("SELECT {text}").replace("$H", HOURS)).described().wait();
    let reply = ask(query).to(&pair.transom.client)?.ok()?.by(Route::Panes)?;
    ensure!(reply.accuracy().is_some_and(|label| label.starts_with(family)), "{query}: {:?}", reply.accuracy());
    same_rows(&ask(truth).to(&pair.store.client)?, &reply, tolerance).map(|()| reply)
}

#[test]
fn certified_top_k_is_exact_in_every_spelling() -> Result<()> {
    let pair = wide(config())?;
    let queries = format!(
        "{}\n{}
        SELECT key, side, sum(weight), avg(latency), max(flat) FROM wide WHERE $H GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 7 OFFSET 2
        SELECT key FROM wide WHERE $H GROUP BY key ORDER BY sum(latency) DESC LIMIT 3
        SELECT side, key, count() AS n FROM wide WHERE $H GROUP BY side, key ORDER BY side, n DESC, key LIMIT 2 BY side LIMIT 3
        SELECT key, sum(weight - 50) AS w FROM wide WHERE $H GROUP BY key ORDER BY w DESC, key LIMIT 4
        SELECT flat, count() AS n FROM wide WHERE $H GROUP BY flat ORDER BY n DESC, flat LIMIT 3
        SELECT side, topK(3)(key) FROM wide WHERE $H GROUP BY side ORDER BY side",
        top("count(weight)"),
        top("sum(weight)")
    );
    pair.all_by_panes(&queries.replace("$H", HOURS))?;
    ensure!(pair.by_panes(sql(&top("sum(weight)")))?.accuracy() == Some("exact"));
    Ok(())
}

#[test]
fn a_key_that_most_heaps_miss_is_fetched_once() -> Result<()> {
    let pair = wide(config())?;
    pair.run(&[&format!("INSERT INTO wide SELECT {START} + 4000 + 1500 * number, 'it''s\\\\', 0, if(number = 0, 1e8, 1), 0, 0 FROM numbers(7)")])?;
    ensure!(pair.by_panes(sql(&top("sum(weight)")))?.text().contains("100000006"));
    let before = pair.reads()?;
    pair.by_panes(sql(&top("sum(weight)").replace("00:52:11", "00:52:13")))?;
    ensure!(pair.reads()? == before, "a refresh read from the store");
    Ok(())
}

#[test]
fn a_grant_lets_count_and_sum_each_use_their_own_heap() -> Result<()> {
    let pin = |measure| format!("[[query]]\nsql = \"{}\"\nfamily = \"count-min-heap\"", top(measure));
    let pair = wide(config().table(GRANT).table(&pin("count()")).table(&pin("sum(weight)")))?;
    // The declared queries were being built while the rows arrived, which may take `max_staleness` to show.
    std::thread::sleep(secs(1));
    for measure in ["count()", "sum(weight)"] {
        let query = top(measure).split_off("SELECT ".len());
        estimate(&pair, &query, &query, 0.05, "count-min-heap")?;
        let exact = pair.by_panes(sql(&top(measure)).header("X-Transom-Accuracy", "exact"))?;
        ensure!(exact.accuracy() == Some("exact"));
    }
    // What is computed from an estimate has no bound, so this stays exact.
    let doubled = top("count()").replace(" AS w", " AS w, w * w");
    ensure!(pair.by_panes(sql(&doubled))?.accuracy() == Some("exact"));
    Ok(())
}

#[test]
fn the_stores_own_estimates_come_from_sketches_that_are_no_worse() -> Result<()> {
    let pair = wide(config())?;
    let by_side = |call: &str| format!("side, {call} AS x FROM wide WHERE $H GROUP BY side ORDER BY side");
    estimate(&pair, &by_side("quantile(0.95)(latency)"), &by_side("quantileExact(0.95)(latency)"), 0.0011, "ddsketch")?;
    estimate(
        &pair,
        &by_side("quantilesIf(0.5, 0.9)(latency, weight > 1)"),
        &by_side("quantilesExactIf(0.5, 0.9)(latency, weight > 1)"),
        0.0011,
        "ddsketch",
    )?;
    estimate(&pair, &by_side("uniq(flat)"), &by_side("uniqExact(flat)"), 0.01, "hll")?;
    // A share of the value would be worse than the store's share of the ranks.
    estimate(&pair, &by_side("median(latency + 1e6)"), &by_side("quantileExact(latency + 1e6)"), 1e-6, "exact")?;
    // The store is exact on so few values.
    let few = "SELECT median(latency), uniq(key), count() FROM wide WHERE time BETWEEN '2024-03-10 01:00:00' AND '2024-03-10 01:03:07'";
    pair.by_panes(sql(few)).map(drop)
}

#[test]
fn an_exact_distinct_count_is_estimated_only_under_a_grant() -> Result<()> {
    let pair = wide(config())?;
    let ask = sql(&format!("SELECT count(DISTINCT flat) FROM wide WHERE {HOURS}")).described().wait();
    let granted = ask.clone().header("X-Transom-Accuracy", "epsilon=0.02, delta=0.01").to(&pair.transom.client)?;
    ensure!(granted.accuracy().is_some_and(|label| label.starts_with("hll")), "{:?}", granted.accuracy());
    let (exact, expected) = (ask.to(&pair.transom.client)?.by(Route::Panes)?, ask.to(&pair.store.client)?);
    same_rows(&expected, &granted, 0.02).and(same_rows(&expected, &exact, 1e-9))
}

#[test]
fn an_operator_plugin_is_an_aggregate() -> Result<()> {
    let pair = Pair::start(config())?;
    let by_proto = |call| sql(&format!("SELECT proto, {call} FROM flows WHERE $W GROUP BY proto ORDER BY proto"));
    let local = by_proto("entropy_over_time(port)").to(&pair.transom.client)?.ok()?.by(Route::Panes)?;
    same_rows(&by_proto("entropy(port)").to(&pair.store.client)?, &local, 1e-9)
}

#[test]
fn a_declared_query_is_built_before_its_first_ask_and_serves_one_with_fewer_measures() -> Result<()> {
    let store = Pair::start(config())?.store;
    let both = sql("SELECT proto, count(), sum(bytes) FROM flows WHERE $W GROUP BY proto ORDER BY proto");
    let transom = config().table(&format!("[[query]]\nsql = \"{}\"", both.text)).start(store.client.url())?;
    let pair = Pair { store, transom };
    eventually(secs(30), || {
        ensure!(pair.transom.admin.metric("transom_plans", "")? == 1.0);
        Ok(())
    })?;
    let before = pair.reads()?;
    pair.same(&both)?.by(Route::Panes)?;
    pair.same(&sql("SELECT sum(bytes) AS total FROM flows WHERE $W GROUP BY proto ORDER BY total"))?
        .by(Route::Panes)?;
    ensure!(pair.reads()? == before);
    Ok(())
}

#[test]
fn explain_shows_the_heap_and_why_no_sketch_estimates() -> Result<()> {
    let (pair, folder) = (Pair::start(config())?, tempfile::tempdir()?);
    let query = sql("SELECT host, count() AS n FROM flows WHERE $W GROUP BY host ORDER BY n DESC LIMIT 3").text;
    let mut command = std::process::Command::new(BINARY);
    command.env("TRANSOM_DATA_DIR", folder.path()).args(["explain", "--clickhouse", pair.store.client.url(), &query]);
    let printed = String::from_utf8(command.output()?.stdout)?;
    let parts = ["certify candidates from count-weighted heap panes of flows", "no grant allows an estimate"];
    ensure!(parts.iter().all(|part| printed.contains(part)), "{printed}");
    Ok(())
}

#[test]
fn resident_exact_panes_serve_fewer_keys_and_top_k() -> Result<()> {
    let pair = Pair::start(config())?;
    pair.by_panes(sql(
        "SELECT region, host, proto, count(), sum(bytes), minIf(delta, port = 3) FROM flows WHERE $W GROUP BY ALL ORDER BY 1, 2, 3",
    ))?;
    pair.by_panes(sql("SELECT proto, count(), sum(bytes) FROM flows WHERE $W AND port > 99 GROUP BY proto"))?;
    for query in [
        "SELECT proto, region, minIf(delta, port = 3), count() FROM flows WHERE $W GROUP BY 1, 2 ORDER BY 1, 2",
        "SELECT host, minIf(delta, port = 3) FROM flows WHERE $W GROUP BY host ORDER BY host",
        "SELECT count(), sum(bytes) FROM flows WHERE $W",
        "SELECT count(), sum(bytes) FROM flows WHERE $W AND port > 99",
        "SELECT host, sum(bytes) AS total FROM flows WHERE $W GROUP BY host ORDER BY total DESC LIMIT 4",
    ] {
        let before = pair.reads()?;
        pair.by_panes(sql(query))?;
        ensure!(pair.reads()? == before, "{query} got panes of its own");
    }
    Ok(())
}

#[test]
fn a_resident_sketch_serves_any_query_of_its_weights_whose_grant_it_meets() -> Result<()> {
    let pin = format!("[[query]]\nsql = \"{}\"\nfamily = \"count-min-heap\"", top("count()"));
    let store = wide(config())?.store;
    let pair = Pair { transom: config().table(GRANT).table(&pin).start(store.client.url())?, store };
    sql(&top("count()")).wait().to(&pair.transom.client)?.by(Route::Panes)?;
    let ask =
        |measure, grant| sql(&top(measure).replace("LIMIT 5", "LIMIT 2 OFFSET 1")).header("X-Transom-Accuracy", grant);
    let (before, loose) = (pair.reads()?, "epsilon=0.05, delta=0.05");
    let reply = ask("count()", loose).wait().to(&pair.transom.client)?.by(Route::Panes)?;
    ensure!(
        reply.accuracy().is_some_and(|label| label.starts_with("count-min-heap") && label.contains("epsilon=0.000"))
    );
    ensure!(pair.reads()? == before, "the resident sketch was not used");
    same_rows(&ask("count()", loose).to(&pair.store.client)?, &reply, 0.05)?;
    ensure!(pair.by_panes(ask("count()", "exact"))?.accuracy() == Some("exact"));
    let by_sum = ask("sum(weight)", loose).wait();
    same_rows(&by_sum.to(&pair.store.client)?, &by_sum.to(&pair.transom.client)?.by(Route::Panes)?, 0.05)
}

#[test]
fn the_size_of_a_join_is_estimated_only_under_a_grant() -> Result<()> {
    let pair = wide(config())?;
    let side =
        |weight, side| format!("(SELECT key, {weight} AS n FROM wide WHERE {HOURS} AND side = {side} GROUP BY key)");
    let number = |ask: &Sql, client| Ok::<f64, anyhow::Error>(ask.to(client)?.ok()?.text().trim().parse()?);
    for weight in ["count()", "sum(weight)"] {
        let (a, b) = (side(weight, 0), side(weight, 1));
        let size = sql(&format!("SELECT sum(b.n * a.n) FROM {a} AS a JOIN {b} AS b ON a.key = b.key"));
        let granted = size.clone().header("X-Transom-Accuracy", "epsilon=0.001, delta=0.01, non_negative=true").wait();
        let label = granted.to(&pair.transom.client)?.by(Route::Panes)?.accuracy().unwrap_or_default().to_owned();
        ensure!(label.starts_with("count-min-heap; error=share"), "{label}");
        let total =
            number(&sql(&format!("SELECT (SELECT sum(n) FROM {a}) * (SELECT sum(n) FROM {b})")), &pair.store.client)?;
        let (exact, estimate) = (number(&size, &pair.store.client)?, number(&granted, &pair.transom.client)?);
        ensure!(
            (exact..=exact + 0.001 * total).contains(&estimate) && exact > 0.005 * total,
            "{estimate}, {exact}, {total}"
        );
        ensure!(pair.by_panes(size)?.accuracy() == Some("exact"));
    }
    Ok(())
}
