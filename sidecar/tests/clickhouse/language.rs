//! What SQL means, query by query. Each must be answered from panes, or forwarded for its reason.

use anyhow::Result;

use crate::setup::{Pair, START, config, create, sql};

#[test]
fn aggregates_keep_their_own_nulls_types_and_weights() -> Result<()> {
    Pair::start(config())?.all_by_panes(
        "SELECT port, COUNT(bytes), COUNT(*), SUM(bytes), avg(bytes), min(bytes), max(bytes) FROM flows WHERE $W GROUP BY port ORDER BY port
        SELECT region, sum(delta), avg(latency), min(host), max(time), sum(price), avg(price) FROM flows WHERE $W GROUP BY region ORDER BY 1
        SELECT proto, countIf(port > 9), sumIf(bytes, port = 7), avgIf(latency, port > 99), minIf(delta, port = 3), maxIf(host, port > 99) FROM flows WHERE $W GROUP BY ALL ORDER BY proto
        SELECT count(), sum(bytes), sum(delta), avg(delta), min(latency), min(time), uniqExact(host), quantile(latency) FROM flows WHERE $W AND port > 99
        SELECT count(), count(DISTINCT host), uniqExactIf(region, port = 1), countIf(bytes, delta > 0) FROM flows WHERE $W
        SELECT count() FILTER (WHERE port = 1) AS ones, sum(cityHash64(time)) AS wrapped, sum(port > 3) FROM flows WHERE $W
        SELECT host FROM flows WHERE $W AND port > 99 GROUP BY host
        SELECT DISTINCT proto, region FROM flows WHERE $W ORDER BY proto DESC, region NULLS FIRST
        SELECT port, sum(bytes) AS total FROM flows WHERE $W GROUP BY port ORDER BY total DESC
        SELECT port, sum(bytes) AS total FROM flows WHERE $W GROUP BY port ORDER BY total DESC NULLS FIRST LIMIT 3
        SELECT port, avgIf(latency, port % 2 = 0) AS mean FROM flows WHERE $W GROUP BY port ORDER BY mean DESC, port
        SELECT upper(f.proto), length(proto) + count() FROM default.flows AS f PREWHERE port < 5 WHERE $W AND host LIKE 'h1%' GROUP BY f.proto ORDER BY 1
        SELECT concat(host, '\\t\\'') AS host, count() FROM flows WHERE $W AND host != 'x\\\\' AND port IN (1, 2) GROUP BY host ORDER BY host LIMIT 2, 5",
    )
}

#[test]
fn arithmetic_above_an_aggregation_is_the_stores() -> Result<()> {
    let pair = Pair::start(config())?;
    pair.all_by_panes(
        "SELECT port, min(port) - max(bytes), count() * -3, sum(bytes) / count(), intDiv(count(), 7), count() % 10, -count(), abs(sum(delta)) FROM flows WHERE $W GROUP BY port ORDER BY port
        SELECT sum(cityHash64(time)) * 3, sum(cityHash64(time)) - 1, count() / 0, 0 * count() / 0, toInt8(count()), toFloat64(count()) FROM flows WHERE $W
        SELECT sum(price) / 7, sum(price) * 3, sum(price) - max(price), round(sum(price), 1), sum(price) * 0.5, round(avg(latency), 2), floor(avg(delta)) FROM flows WHERE $W
        SELECT port, if(count() > 1300, 'busy', 'calm'), CASE WHEN sum(bytes) > 900000 THEN 1 END, coalesce(sum(bytes), 0), nullIf(count(bytes), 0), greatest(min(bytes), 2) FROM flows WHERE $W GROUP BY port ORDER BY port
        SELECT port, sum(bytes) > 900000 OR count() > 1300, NOT sum(bytes) > 900000, sum(bytes) IS NULL, max(bytes) IN (1499, 1498) FROM flows WHERE $W GROUP BY port ORDER BY port
        SELECT port, count() AS n FROM flows WHERE $W GROUP BY port HAVING n BETWEEN 1290 AND 1350 AND sum(bytes) > 0 ORDER BY n DESC, port LIMIT 4 OFFSET 1",
    )?;
    pair.forwarded(sql("SELECT intDiv(count(), countIf(port > 99)) FROM flows WHERE $W"), "store-verdict").map(drop)
}

#[test]
fn a_row_on_a_bound_is_in_or_out_as_written() -> Result<()> {
    let pair = Pair::start(config())?;
    let count = |condition: &str| {
        pair.by_panes(sql(&format!("SELECT count(), min(time), max(time) FROM flows WHERE {condition}")))
    };
    for (from, until) in [(3600, 7200), (3599, 7201), (61, 61), (90, 89), (31, 47)] {
        let (from, until) = (START + from, START + until);
        count(&format!("time BETWEEN {from} AND {until}"))?;
        count(&format!("time > toDateTime({from}) AND time < toDateTime({until})"))?;
        count(&format!("fromUnixTimestamp64Milli({from}500) <= time AND (toDateTime64({until}.25, 3) >= time)"))?;
    }
    count("time >= '2024-03-10' AND time = '2024-03-10 01:00:00'")?;
    count("time >= toDate('2024-03-10') AND time < toStartOfHour(toDateTime('2024-03-10 03:20:00'))")?;
    count(
        "time > toDateTime('2024-03-10 05:00:00', 'Asia/Tokyo') + INTERVAL 5 HOUR AND time < toDateTime('2024-03-11 00:00:00') - 80000",
    )?;
    pair.run(&[
        "CREATE TABLE fine (seen DateTime64(6), stored DateTime) ENGINE = MergeTree ORDER BY seen",
        &format!("INSERT INTO fine SELECT toDateTime64({START} + number / 8, 6), {START} + number FROM numbers(9000)"),
        "CREATE TABLE recent (time DateTime) ENGINE = MergeTree ORDER BY time",
        "INSERT INTO recent VALUES (now() - 7200), (now() - 1800), (now()), (now() + 86400)",
    ])?;
    pair.all_by_panes(
        "SELECT count(), max(seen) FROM fine WHERE seen > '2024-03-10 00:00:01.125' AND seen <= '2024-03-10 00:11:01.5'
        SELECT count() FROM fine WHERE stored BETWEEN '2024-03-10 00:00:07' AND '2024-03-10 01:00:00' AND seen < '2024-03-10 00:05:00'
        SELECT count() FROM recent WHERE time > now() - INTERVAL 1 HOUR
        SELECT count() FROM recent WHERE time BETWEEN now() - INTERVAL 1 DAY AND now()
        SELECT count() FROM recent WHERE time >= today() - 2",
    )
}

#[test]
fn zones_move_bounds_and_buckets_as_in_the_store() -> Result<()> {
    let pair = Pair::start(config())?;
    pair.run(&[
        "CREATE TABLE zoned (time DateTime('America/New_York')) ENGINE = MergeTree ORDER BY time",
        "INSERT INTO zoned SELECT time FROM flows",
    ])?;
    let hours = "SELECT toStartOfHour(time) AS hour, toStartOfDay(time, 'Asia/Kathmandu') AS day, count() FROM";
    for zone in ["UTC", "Asia/Kolkata", "America/New_York"] {
        for rest in [
            "flows WHERE $W",
            "zoned WHERE time BETWEEN '2024-03-09 22:00:01' AND '2024-03-10 04:00:00'",
            "zoned WHERE time BETWEEN toDateTime('2024-03-10 01:00:01') AND toDateTime('2024-03-10 09:00:00')",
        ] {
            pair.by_panes(
                sql(&format!("{hours} {rest} GROUP BY hour, day ORDER BY hour, day")).with("session_timezone", zone),
            )?;
        }
    }
    // New York has no such time.
    pair.forwarded(sql("SELECT count() FROM zoned WHERE time > '2024-03-10 02:30:00'"), "no-window").map(drop)
}

#[test]
fn joins_unions_and_subqueries_work_over_aggregates() -> Result<()> {
    let pair = Pair::start(config())?;
    let with = "WITH a AS (SELECT port, count() AS n, max(time) AS last FROM flows WHERE $W AND port < 12 GROUP BY port), \
                b AS (SELECT port, sum(bytes) AS total, min(host) AS first FROM flows WHERE $W AND port > 5 GROUP BY port)";
    for nulls in ["0", "1"] {
        let ask = |rest: &str| pair.by_panes(sql(&format!("{with} {rest}")).with("join_use_nulls", nulls));
        for kind in ["INNER", "LEFT", "RIGHT", "FULL OUTER"] {
            ask(&format!("SELECT * FROM a {kind} JOIN b ON a.port = b.port ORDER BY a.port, b.port"))?;
            ask(&format!("SELECT port, n, first FROM a {kind} JOIN b USING (port) ORDER BY port"))?;
            ask(&format!("SELECT n, total FROM a {kind} JOIN b ON b.port = a.port AND n > 1300 ORDER BY n, total"))?;
        }
        for kind in ["SEMI", "ANTI"] {
            ask(&format!("SELECT a.port, n FROM a LEFT {kind} JOIN b ON a.port = b.port ORDER BY a.port"))?;
            ask(&format!("SELECT first, total FROM a RIGHT {kind} JOIN b ON a.port = b.port ORDER BY total"))?;
        }
        ask("SELECT count(), sum(n * total), uniqExact(first) FROM a CROSS JOIN b")?;
        ask(
            "SELECT port, n / (SELECT sum(n) FROM a) AS share FROM a WHERE port NOT IN (SELECT port FROM b) ORDER BY port",
        )?;
    }
    pair.all_by_panes(
        "SELECT * FROM (SELECT 'all' AS kind, count() AS n FROM flows WHERE $W UNION ALL SELECT proto, count() FROM flows WHERE $W GROUP BY proto) ORDER BY kind
        SELECT proto, max(n), avg(n), countIf(n > 50) FROM (SELECT proto, host, count() AS n FROM flows WHERE $W GROUP BY proto, host) GROUP BY proto ORDER BY proto
        WITH 3 AS least_port SELECT count() FROM flows WHERE $W AND port > least_port",
    )
}

#[test]
fn a_short_text_cannot_grow_without_bound() -> Result<()> {
    let (pair, count) = (Pair::start(config())?, "SELECT count() AS n FROM flows WHERE $W");
    let chained = String::from_iter((0..100).map(|place| format!(", t{} AS (SELECT n FROM t{place})", place + 1)));
    for query in [
        format!("WITH (SELECT count() + x FROM flows WHERE $W) AS x {count} HAVING n > x"),
        format!("WITH t0 AS ({count}){chained} SELECT n FROM t100"),
        format!("{count} AND {}port{}", "(".repeat(40), format!("{})", "+1".repeat(50)).repeat(40)),
    ] {
        sql(&query).wait().to(&pair.transom.client)?.because("too-large")?;
    }
    Ok(())
}

#[test]
fn what_cannot_be_tracked_or_repeated_is_forwarded() -> Result<()> {
    let pair = Pair::start(config())?;
    pair.fill("replacing", "ReplacingMergeTree ORDER BY host")?;
    pair.run(&[
        "CREATE VIEW viewed AS SELECT * FROM flows",
        &create("sampled", "MergeTree ORDER BY port SAMPLE BY port"),
        "CREATE FUNCTION own AS x -> x + 1",
        "ALTER TABLE flows ADD COLUMN drawn UInt32 ALIAS rand()",
    ])?;
    let count = |rest: &str| sql(&format!("SELECT count() > 0 FROM {rest}"));
    for (rest, reason) in [
        ("viewed WHERE $W", "untracked"),
        ("replacing WHERE $W", "untracked"),
        ("missing WHERE $W", "untracked"),
        ("replacing FINAL WHERE $W", "unsupported"),
        ("sampled SAMPLE 0.5 WHERE $W", "unsupported"),
        ("flows WHERE $W AND rand() > 0", "unsupported"),
        ("flows WHERE $W AND drawn > 0", "unsupported"),
        ("flows WHERE $W AND own(port) > 0", "unsupported"),
        ("flows WHERE $W AND toYear(now()) > port", "unsupported"),
        ("flows WHERE $W AND dictHas('none', port)", "unsupported"),
        ("flows WHERE $W GROUP BY port WITH TOTALS", "unsupported"),
        ("flows WHERE port > 3", "no-window"),
        ("flows WHERE $W OR port > 3", "no-window"),
        ("flows WHERE $W AND host > 3", "store-error"),
        ("flows WHERE $W SETTINGS aggregate_functions_null_for_empty = 1", "other-semantics"),
    ] {
        pair.forwarded(count(rest), reason)?;
    }
    pair.forwarded(count("flows WHERE $W").with("max_rows_to_read", "10"), "other-semantics")?;
    pair.forwarded(count(&format!("flows WHERE $W AND port < 1{}", " + 1".repeat(200))), "too-large")?;
    pair.forwarded(count(&format!("flows WHERE $W AND host != '{}'", "x".repeat(100_000))), "too-large").map(drop)
}

#[test]
fn corners_where_the_store_means_something_else() -> Result<()> {
    let pair = Pair::start(config())?;
    let zoned = |text: &str| sql(text).with("session_timezone", "Asia/Kolkata");
    for ask in [
        sql("SELECT port, sum(delta) FROM flows WHERE $W GROUP BY port ORDER BY -1 DESC LIMIT 2"),
        sql(
            "SELECT port, avgIf(delta, port = 1) AS a FROM flows WHERE $W GROUP BY port HAVING a NOT BETWEEN 5000 AND 6000",
        ),
        sql("SELECT round(min(toFloat32(1.015 + port)), 2) FROM flows WHERE $W"),
        sql("SELECT 'total' AS label, count() FROM flows WHERE $W AND port = 99 GROUP BY ALL"),
        sql("SELECT avg(port * 1000000000000000000) FROM flows WHERE $W"),
        zoned("SELECT count() FROM flows WHERE time >= toDate('2024-03-10') AND time < toDate('2024-03-10')  + 1"),
        zoned("SELECT count() FROM flows WHERE time >= '2024-03-09' AND time < toDate('2024-03-10')"),
        sql("SELECT count() FROM flows WHERE time >= {a:DateTime} SETTINGS session_timezone = 'Asia/Kolkata'")
            .with("param_a", "2024-03-10 07:00:00"),
    ] {
        pair.same(&ask.wait())?;
    }
    pair.by_panes(sql(
        "SELECT port, max(delta) AS a FROM flows WHERE $W GROUP BY port HAVING a NOT BETWEEN 0 AND 998 ORDER BY port",
    ))
    .map(drop)
}

#[test]
fn a_decimal_overflows_where_the_stores_does() -> Result<()> {
    let pair = Pair::start(config())?;
    let narrow = "max(toDecimal32(price * 9000, 2))";
    pair.all_by_panes(&format!(
        "SELECT {narrow} * 2, {narrow} / 7, {narrow} - min(price), {narrow} > 5, round({narrow}) FROM flows WHERE $W
        SELECT sum(toDecimal32(price, 2)) * 1000000, max(price) * 1000000 FROM flows WHERE $W"
    ))?;
    for result in [
        "$N * 3",
        "$N + $N + $N",
        "0 - $N - $N - $N",
        "$N + 100000000",
        "$N * $N",
        "$N / $N",
        "$N * 1000 / 1000",
        "$N * 1000 > 0",
        "$N + max(toDecimal32(port, 6))",
        "max(price) * 1000000000000000",
    ] {
        let query = format!("SELECT {} FROM flows WHERE $W", result.replace("$N", narrow));
        pair.forwarded(sql(&query), "store-verdict")?;
    }
    Ok(())
}

#[test]
fn zeros_of_both_signs_are_told_apart_as_in_the_store() -> Result<()> {
    let pair = Pair::start(config())?;
    for zero in ["if(port > 9, 0., -0.)", "if(toHour(time) > 3, 0., -0.)", "toFloat32(0 * (delta / 2))"] {
        for query in [
            format!("SELECT uniqExact({zero}), uniq({zero}), count(DISTINCT [{zero}]) FROM flows WHERE $W"),
            format!("SELECT uniqExact([{zero}]) FROM flows WHERE $W"),
            format!("SELECT topK(5)(if(port = 1, -0., {zero})) FROM flows WHERE $W"),
        ] {
            pair.same(&sql(&query).wait())?;
        }
        let groups = format!("SELECT count() FROM (SELECT {zero} AS zero FROM flows WHERE $W GROUP BY zero)");
        pair.forwarded(sql(&groups), "imprecise")?;
    }
    pair.by_panes(sql("SELECT uniqExact(latency), uniqExact(bytes / 2) FROM flows WHERE $W")).map(drop)
}
