//! `compare` and `warm` in front of ClickHouse and PostgreSQL.

use anyhow::Result;
use serde_json::{Value, json};
use transom_harness::postgres::{Address, Postgres, Session};
use transom_harness::{ClickHouse, Mock, Route, Sql};

use crate::setup::{Desk, assert_mentions, assert_verdicts, columns, server};

const WINDOW: &str = "at > '2024-03-10 01:00:00' AND at < '2024-03-10 05:00:00'";

fn clickhouse() -> Result<ClickHouse> {
    let store = ClickHouse::start()?;
    store.run("CREATE TABLE hits (at DateTime, day Date, ms UInt64, zone String, host String, n UInt32, took Float64) ORDER BY at")?;
    store.run(
        "INSERT INTO hits SELECT toDateTime(1710028800 + number) AS at, toDate(at), toUInt64(at) * 1000, \
         ['east', 'west', 'north'][1 + number % 3], concat('h', toString(number % 7)), number, number / 7 FROM numbers(21600)",
    )?;
    Ok(store)
}

fn postgres() -> Result<(Postgres, Session)> {
    let store = Postgres::options().start()?;
    let mut admin = store.address.connect()?;
    admin.run(
        "CREATE TABLE hits AS SELECT timestamptz '2024-03-10' + n * interval '1 s' AS at, 1710028800 + n AS epoch,
            (ARRAY['east', 'west', 'o''hare'])[1 + n % 3] AS zone, n, n / 7.0::float8 AS took FROM generate_series(0, 21599) n;
         CREATE INDEX ON hits (at); CREATE USER ann PASSWORD 'secret'; GRANT SELECT ON hits TO ann",
    )?;
    Ok((store, admin))
}

fn dashboard(kind: &str, more: Value, queries: &[(&str, &str)]) -> String {
    let panel = |&(title, query): &(&str, &str)| {
        let mut target = more.clone();
        (target["rawSql"], target["query"]) = (query.into(), query.into());
        json!({"title": title, "datasource": {"type": kind, "uid": "x"}, "targets": [target]})
    };
    let zone = json!({"name": "zone", "type": "query", "datasource": {"type": kind}, "query": "SELECT DISTINCT zone FROM hits",
        "multi": true, "includeAll": true, "current": {"value": ["$__all"]}});
    let time = json!({"from": "2024-03-10T00:20:07.500Z", "to": "2024-03-10T05:40:00.000Z"});
    json!({"dashboard": {"time": time, "templating": {"list": [zone]}, "panels": Vec::from_iter(queries.iter().map(panel))}}).to_string()
}

#[test]
fn the_macros_of_both_clickhouse_sources_run_on_the_store() -> Result<()> {
    let store = clickhouse()?;
    let official = [
        (
            "series",
            "SELECT $__timeInterval(at) AS t, zone, avg(took) FROM hits WHERE $__timeFilter(at) AND zone IN ($zone) GROUP BY t, zone ORDER BY t",
        ),
        (
            "ties",
            "SELECT host, count() AS c FROM hits WHERE $__dt(day, at) AND $__conditionalAll(zone = 'x', $zone) GROUP BY host ORDER BY c DESC LIMIT 2",
        ),
        (
            "precise",
            "SELECT $__timeInterval_ms(at) t, sum(n) / $__interval_s FROM hits WHERE $__timeFilter_ms(at) GROUP BY t FORMAT JSON;",
        ),
        ("sampled", "SELECT quantile(0.5)(took) FROM hits WHERE at BETWEEN $__fromTime AND $__toTime"),
        ("rows", "SELECT * FROM hits WHERE $__dateFilter(day) ORDER BY at LIMIT 3 SETTINGS $__adHocFilters('hits')"),
        ("random", "SELECT rand64()"),
    ];
    let altinity = [
        (
            "series",
            "SELECT $timeSeries AS t, count() FROM $table WHERE $timeFilter AND zone IN ($zone) GROUP BY t ORDER BY t",
        ),
        (
            "natural",
            "SELECT $naturalTimeSeries AS t, count() FROM $table WHERE $timeFilterByColumn(at) $conditionalTest(AND 0, $zone) GROUP BY t",
        ),
    ];
    let whole = [
        "$columns(zone, count() c) FROM $table WHERE n > 5 HAVING c > 1",
        "$columnsMs(zone AS z, count() AS c) FROM $table",
        "$rate(countIf(n > 5) AS good, count() AS every) FROM $table",
        "$rateColumns(zone, count() c) FROM $table",
        "$perSecond(n, took) FROM $table WHERE $adhoc",
        "$perSecondColumns(zone, n) FROM $table",
        "$delta(n) FROM $table",
        "SELECT * FROM ($increaseColumns(zone AS z, n) FROM $table) ORDER BY t",
        "$deltaColumnsAggregated(zone, host, sum, n AS most, avg, min(n) least) FROM $table",
        "$lttb(auto, at, took) FROM $table",
    ];
    let editor = json!({"database": "default", "table": "hits", "dateColDataType": "day", "dateTimeColDataType": "at",
        "round": "0s", "useWindowFuncForMacros": true});
    let (kind, in_millis) = (
        "vertamedia-clickhouse-datasource",
        json!({"table": "hits", "dateTimeColDataType": "ms", "dateTimeType": "TIMESTAMP64_3"}),
    );
    let desk = Desk::before("clickhouse", store.client.url())?
        .file("official.json", dashboard("grafana-clickhouse-datasource", json!({}), &official))?
        .file("altinity.json", dashboard(kind, editor.clone(), &altinity))?
        .file("whole.json", dashboard(kind, editor, &whole.map(|query| ("whole", query))))?
        .file("millis.json", dashboard(kind, in_millis, &altinity[..1]))?;
    let expected = [
        "series same panes",
        "ties same panes",
        "precise same panes",
        "sampled estimate panes",
        "rows same upstream",
        "random unsure upstream",
        "series same panes",
        "natural same panes",
    ];
    assert_verdicts(&desk.json("compare official.json altinity.json", 0)?, &expected);
    let report = desk.json("compare whole.json millis.json", 0)?;
    assert_eq!(columns(&report["queries"], &["verdict"]), ["same"; 11], "{report:#}");
    // One row for each 20 s from 00:20:00 to 05:40:00.
    assert!([1, 2, 4, 10].iter().all(|&place| report["queries"][place]["rows"] == 961), "{report:#}");
    Ok(())
}

#[test]
fn the_macros_of_the_postgres_source_run_as_the_given_role() -> Result<()> {
    let (store, _admin) = postgres()?;
    let queries = [
        (
            "series",
            "SELECT $__timeGroupAlias(at, $__interval), zone, avg(took) FROM hits WHERE $__timeFilter(at) AND zone IN ($zone) GROUP BY 1, 2 ORDER BY 1",
        ),
        (
            "zoned",
            "SET TIMEZONE = 'Asia/Tokyo'; SELECT date_trunc('hour', at), sum(n) FROM hits WHERE at > $__timeFrom() AND at < $__timeTo() GROUP BY 1;",
        ),
        (
            "epochs",
            "SELECT $__unixEpochGroupAlias(epoch, '5m', NULL), count(*) FROM hits WHERE $__unixEpochFilter(epoch) GROUP BY 1",
        ),
        (
            "rows",
            "SELECT $__time(at), $__timeEpoch(at) FROM hits WHERE $__unixEpochNanoFilter(epoch * 1e9) ORDER BY n LIMIT 3",
        ),
        ("closed", "SELECT count(*) FROM pg_authid"),
    ];
    let desk = Desk::before("postgres", &store.url())?.variable("PGPASSWORD", "secret");
    let desk = desk.file("board.json", dashboard("grafana-postgresql-datasource", json!({}), &queries))?;
    let report = desk.json("compare board.json --postgres-user ann", 0)?;
    assert_verdicts(
        &report,
        &["series same panes", "zoned same panes", "epochs same upstream", "rows same upstream", "closed failed"],
    );
    assert_eq!(report["queries"][0]["rows"], 320 * 3 + 1);
    Ok(())
}

#[test]
fn nothing_that_writes_reaches_postgres() -> Result<()> {
    let (store, mut admin) = postgres()?;
    admin.run(
        "CREATE SEQUENCE ids; CREATE VIEW next AS SELECT nextval('ids');
         CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM hits RETURNING 1'",
    )?;
    let text = "DELETE FROM hits;\nWITH gone AS (DELETE FROM hits RETURNING 1) SELECT count(*) FROM gone;\n\
        SELECT * INTO copied FROM hits;\nSELECT lo_create(0);\nSELECT wipe();\nSELECT * FROM next;\nSELECT count(*) FROM hits";
    let queries = [
        ("two", "SELECT 1; DROP TABLE hits"),
        ("undone", "SET default_transaction_read_only = off; SELECT wipe()"),
        ("option", "SELECT $v"),
    ];
    let mut board: Value = serde_json::from_str(&dashboard("postgres", json!({}), &queries))?;
    board["dashboard"]["templating"]["list"] = json!([{"name": "v", "type": "query", "query": "SELECT wipe()"}]);
    let desk = Desk::before("postgres", &store.url())?.file("all.sql", text)?.file("board.json", board.to_string())?;
    let report = desk.json("compare all.sql board.json", 0)?;
    let verdicts = "skipped skipped skipped skipped failed failed same skipped failed skipped";
    assert_eq!(columns(&report["queries"], &["verdict"]).join(" "), verdicts, "{report:#}");
    assert_mentions(&report["queries"][8]["detail"].to_string(), &["read-only"]);
    let state = "SELECT count(*), to_regclass('copied') IS NULL, (SELECT is_called FROM ids), \
        EXISTS (SELECT FROM pg_largeobject_metadata) FROM hits";
    assert_eq!(admin.run(&format!("SELECT s::text FROM ({state}) s"))?, ["(21600,t,f,f)"]);
    Ok(())
}

#[test]
fn warming_clickhouse_writes_nothing_and_serves_an_ordinary_client() -> Result<()> {
    let store = clickhouse()?;
    let transom = server().in_front_of_clickhouse().start(store.client.url())?;
    let query = format!("SELECT zone, sum(n) FROM hits WHERE {WINDOW} GROUP BY zone");
    let text = format!(
        "TRUNCATE TABLE hits;\nINSERT INTO hits SELECT * FROM hits;\nSELECT 1 INTO OUTFILE 'x';\n{query};\nSELECT 1"
    );
    let warm = format!("warm text --via clickhouse={} --clickhouse-param database=default", transom.client.url());
    let report = Desk::new()?.file("text", text)?.json(&warm, 0)?;
    assert_eq!(columns(&report["queries"], &["outcome"]), ["skipped", "skipped", "skipped", "warm", "forwarded"]);
    assert_eq!(store.run("SELECT count() FROM hits")?, "21600\n");
    let reads = || transom.admin.metric("transom_store_reads_total", "");
    let (before, reply) = (reads()?, Sql::new(query).with("database", "default").wait().to(&transom.client)?);
    reply.by(Route::Panes)?;
    assert_eq!(reads()?, before);
    Ok(())
}

/// The harness's front lacks the server's rule that a GET cannot write, so this checks what that rule needs.
#[test]
fn clickhouse_gets_each_statement_by_get() -> Result<()> {
    let (store, (sender, methods)) = (ClickHouse::start()?, std::sync::mpsc::channel());
    let client = store.client.clone();
    let gateway = Mock::start(move |request| {
        if format!("{} {:?}", request.uri(), request.body()).contains("4711") {
            sender.send(request.method().to_string())?;
        }
        client.relay(request)
    })?;
    let report = Desk::before("clickhouse", gateway.url())?.file("text", "SELECT 4711")?.json("compare text", 0)?;
    assert_verdicts(&report, &["line 1 same upstream"]);
    assert_eq!(Vec::from_iter(methods.try_iter()), ["GET"; 3]);
    Ok(())
}

#[test]
fn warming_postgres_serves_a_later_session_of_that_role() -> Result<()> {
    let (store, _admin) = postgres()?;
    let transom = server().start(&store.url())?;
    let (address, query) =
        (Address::of(&transom)?, format!("SELECT zone, sum(n) FROM hits WHERE {WINDOW} GROUP BY zone"));
    let desk = Desk::before("postgres", &store.url())?.variable("TRANSOM_POSTGRES_LISTEN", &address.0.to_string());
    let report =
        desk.variable("PGPASSWORD", "secret").file("text", &query)?.json("warm text --postgres-user ann", 0)?;
    assert_eq!(columns(&report["queries"], &["outcome", "route"]), ["warm panes"]);
    let reads = || transom.admin.metric("transom_store_reads_total", "");
    let (before, mut session) = (reads()?, Session::open(address, "ann", "secret", &[("transom.mode", "wait")])?);
    assert_eq!(session.run(&query)?.len(), 3);
    assert_eq!((&*session.route()?, reads()?), ("panes", before));
    Ok(())
}

#[test]
fn compare_stops_the_clock_of_sql_and_warm_does_not() -> Result<()> {
    let ((postgres, _admin), clickhouse) = (postgres()?, clickhouse()?);
    let query = "SELECT zone, sum(n) FROM hits WHERE at > now() - interval '1 hour' AND at < now() GROUP BY zone";
    for (store, url) in [("postgres", &*postgres.url()), ("clickhouse", clickhouse.client.url())] {
        let desk = Desk::before(store, url)?.file("text", query)?;
        assert_verdicts(&desk.json("compare text --to 2024-03-10T04:00:00Z", 0)?, &["line 1 same panes"]);
        assert_eq!(desk.json("warm text --list", 0)?["queries"][0]["query"], query);
        assert_mentions(&desk.run("compare text")?.out, &["line 1: SELECT zone, sum(n)"]);
    }
    Ok(())
}
