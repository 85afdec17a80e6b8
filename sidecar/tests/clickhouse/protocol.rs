//! Formats, compression, parameters, drivers and the requests of Grafana's two sources.

use std::io::{Read, Write};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use http::Method;
use transom_harness::{Mock, Route, Sql, block_on, python_driver, send};

use crate::setup::{Pair, START, WINDOW, config, rows, sql};

const SMALL: &str = "SELECT proto, count() AS n FROM flows WHERE $W GROUP BY proto ORDER BY proto";
const EVERY_TYPE: &str = "SELECT port, proto, toLowCardinality(region) AS r, concat('a\"/\\\\\\t\\0\\x1f''é', toString(port)) AS `odd \"name`, \
    toDate(time) AS d, toDate32(time) AS d32, toStartOfDay(time, 'Asia/Tokyo') AS t, toDateTime64(port / 8, 3) AS t64, port > 7 AS u8, \
    toBool(port % 2) AS b, toIPv4(port) AS v4, toIPv6('2001:db8::1') AS v6, toUUID('61f0c404-5cb3-11e7-907b-a6006ad3dba0') AS id, \
    CAST(port % 2 AS Enum8('even' = 0, 'odd' = 1)) AS e, toFixedString(proto, 5) AS f, [proto, region] AS list, NULL AS nothing, \
    toFloat32(port / 3) AS single, pow(10, port * 6 - 50) * 1.5 AS power, pow(1e11, port - 6) AS huge, sum(bytes) AS total, min(delta), \
    sum(price), -min(price), avgIf(latency, port = 8), count() / 0 AS endless FROM flows WHERE $W AND port BETWEEN 6 AND 8 \
    GROUP BY ALL ORDER BY port, proto, r";

/// What the store measures of its own work comes last.
fn without_statistics(body: &[u8]) -> &[u8] {
    &body[..body.windows(12).position(|part| part == b"\"statistics\"").unwrap_or(body.len())]
}

#[test]
fn each_format_is_written_byte_for_byte() -> Result<()> {
    let pair = Pair::start(config())?;
    let stems = ["RowBinary", "TabSeparated", "TSV", "CSV", "JSONCompactEachRow"];
    let forms =
        stems.iter().flat_map(|stem| ["", "WithNames", "WithNamesAndTypes"].map(|form| format!("{stem}{form}")));
    // The order of a dictionary is no part of `Native`, so the drivers judge those.
    let plain =
        EVERY_TYPE.replace("toLowCardinality(region)", "region").replace("proto", "materialize(CAST(proto AS String))");
    for format in forms.chain(["JSON", "JSONCompact", "JSONEachRow", "Native"].map(String::from)) {
        let query = if format == "Native" { &plain } else { EVERY_TYPE }.replace("materialize", "");
        for query in [query.clone(), query.replace("6 AND 8", "98 AND 99")] {
            let ask = sql(&format!("{query} FORMAT {format};")).wait();
            let expected = ask.to(&pair.store.client)?.ok()?;
            let actual = ask.to(&pair.transom.client)?.by(Route::Panes).context(format.clone())?;
            let [wanted, got] = [&expected, &actual].map(|reply| without_statistics(&reply.body));
            let same = wanted.iter().zip(got).take_while(|(one, other)| one == other).count().saturating_sub(60);
            let [wanted, got] = [wanted, got].map(|body| body[same..].escape_ascii().to_string());
            ensure!(wanted == got, "{format}:\n{wanted:.300}\n{got:.300}");
        }
    }
    let limited = sql(&format!("{SMALL} LIMIT 2 FORMAT JSON")).wait().to(&pair.transom.client)?.by(Route::Panes)?;
    ensure!(limited.text().contains("\"rows_before_limit_at_least\": 3,"));
    sql(&format!("{SMALL} FORMAT Pretty")).wait().to(&pair.transom.client)?.ok()?.because("unsupported").map(drop)
}

#[test]
fn the_official_drivers_and_curl_read_local_answers() -> Result<()> {
    let pair = Pair::start(config())?;
    let (direct, proxied) = (pair.store.client.url(), pair.transom.client.url());
    let bound = "SELECT host, sum(bytes) FROM flows WHERE time > {from:DateTime} AND time < {until:DateTime} AND proto = {proto:String} \
                 GROUP BY host ORDER BY 2 DESC LIMIT {k:UInt8}";
    for query in [&sql(EVERY_TYPE).text, bound] {
        let values = ["from=2024-03-10 01:00:07", "until=2024-03-10 03:00:00", "proto=udp", "k=4"];
        let values = if query == bound { &values[..] } else { &[] };
        ensure!(python_driver(direct, query, values)? == python_driver(proxied, query, values)?);
    }
    // This driver asks for ClickHouse's own compression, and checks its checksums.
    let driver = clickhouse::Client::default().with_url(proxied).with_header("X-Transom-Mode", "wait");
    let rows: Vec<(String, u64)> = block_on(driver.query(&sql(SMALL).text).fetch_all())?;
    let expected = pair.store.run(&sql(SMALL).text)?;
    ensure!(String::from_iter(rows.iter().map(|(proto, n)| format!("{proto}\t{n}\n"))) == expected);
    let curl = Command::new("curl")
        .args(["-s", "--noproxy", "*", "--data-binary", &sql(SMALL).text, "-H", "X-Transom-Mode: wait", proxied])
        .output()?;
    ensure!(curl.stdout == expected.as_bytes());
    ensure!(pair.transom.admin.metric("transom_requests_total", "route=\"panes\"")? == 4.0);
    Ok(())
}

#[test]
fn sql_may_be_in_the_url_the_body_or_both_and_compressed() -> Result<()> {
    let (pair, query) = (Pair::start(config())?, sql(EVERY_TYPE).text);
    let (client, expected, (start, rest)) = (&pair.transom.client, pair.store.run(&query)?, query.split_at(12));
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(query.as_bytes())?;
    let ask = Sql::new("").wait();
    for request in [
        ask.clone().with("query", &query).request(client, Method::GET),
        ask.clone().with("query", start).request(client, Method::POST).body(rest.to_owned()),
        ask.clone().header("Content-Encoding", "gzip").request(client, Method::POST).body(packer.finish()?),
    ] {
        ensure!(send(request)?.by(Route::Panes)?.text() == expected);
    }
    let ask =
        sql(&query).with("enable_http_compression", "1").with("query_id", "mine").header("Accept-Encoding", "br, gzip");
    let (reply, mut text) = (ask.wait().to(client)?.by(Route::Panes)?, String::new());
    GzDecoder::new(&*reply.body).read_to_string(&mut text)?;
    ensure!(text == expected && reply.header("x-clickhouse-query-id") == Some("mine"));
    ensure!(reply.header("x-clickhouse-timezone") == Some("UTC"));
    Ok(())
}

#[test]
fn inserts_and_definitions_pass_through() -> Result<()> {
    let pair = Pair::empty(config())?;
    let client = &pair.transom.client;
    Sql::new(crate::setup::create("flows", "MergeTree ORDER BY time")).to(client)?.ok()?.because("not-a-query")?;
    Sql::new(format!("INSERT INTO flows {}", rows(START, 10))).to(client)?.ok()?.because("not-a-query")?;
    let long = Sql::new("(1)".repeat(100_000)).with("query", "INSERT INTO flows (port) VALUES");
    long.to(client)?.ok()?.because("not-a-query")?;
    ensure!(pair.store.run("SELECT count() FROM flows")? == "100010\n" && client.get("/ping")?.text() == "Ok.\n");
    Ok(())
}

#[test]
fn a_parameter_stays_a_value() -> Result<()> {
    let pair = Pair::start(config())?;
    let count = sql(
        "SELECT count() FROM {table:Identifier} WHERE $W AND host != {host:String} AND port IN {ports:Array(UInt16)}",
    );
    let count = count.with("param_table", "flows").with("param_ports", "[1,2]");
    for host in ["h1", "' OR 1 = 1 --", "{table:Identifier}"] {
        pair.by_panes(count.clone().with("param_host", host))?;
    }
    pair.forwarded(count.with("param_host", "\\x681"), "unsupported").map(drop)
}

#[test]
fn grafanas_refreshes_share_their_panes() -> Result<()> {
    let pair = Pair::start(config())?;
    let mut reads = Vec::new();
    for (shift, limit) in [(0, "60"), (4, "59")] {
        let (from, until) = (START + 3001 + shift, START + 20_001 + shift);
        let official = format!(
            "SELECT toStartOfInterval(toDateTime(time), INTERVAL 20 second) AS t, sum(bytes) FROM \"default\".\"flows\" \
             WHERE (time >= toDateTime({from}) AND time <= toDateTime({until})) GROUP BY t ORDER BY t LIMIT 1000"
        );
        let altinity = format!(
            "SELECT (intDiv(toUInt32(time), 60) * 60) * 1000 AS t, count() FROM default.flows WHERE day >= toDate({from}) AND \
             day <= toDate({until}) AND time >= toDateTime({from}) AND time <= toDateTime({until}) GROUP BY t ORDER BY t FORMAT JSON"
        );
        let official = Sql::new(official).with("default_format", "Native").with("client_protocol_version", "54460");
        let asks = [
            (official.with("max_execution_time", limit), Method::POST),
            (Sql::new("").with("query", &altinity), Method::GET),
        ];
        for (ask, method) in asks {
            let reply = |client| send(ask.clone().wait().request(client, method.clone()).body(ask.text.clone()))?.ok();
            let (expected, actual) = (reply(&pair.store.client)?, reply(&pair.transom.client)?.by(Route::Panes)?);
            ensure!(without_statistics(&expected.body) == without_statistics(&actual.body), "{ask:?}");
        }
        reads.push(pair.reads()?);
    }
    ensure!(reads[0] == reads[1], "{reads:?}");
    Ok(())
}

/// The embedded engine knows no revision, so a gateway answers Transom's probe as a server of revision 54460 does.
#[test]
fn native_blocks_follow_the_revision_that_the_store_speaks() -> Result<()> {
    let store = Pair::start(config())?.store;
    let client = store.client.clone();
    let gateway = Mock::start(move |request| match &**request.body() {
        b"SELECT 7 AS x  FORMAT Native" => {
            Ok(http::Response::new(b"\x01\0\x02\xff\xff\xff\xff\0\x01\x01\x01x\x05UInt8\0\x07"[..].into()))
        }
        _ => client.relay(request),
    })?;
    let transom = config().start(gateway.url())?;
    let ask = Sql::new(format!("SELECT toDateTime(5, 'UTC') AS t FROM flows WHERE {WINDOW} GROUP BY t FORMAT Native"));
    let reply = ask.with("client_protocol_version", "54460").wait().to(&transom.client)?.by(Route::Panes)?;
    ensure!(
        *reply.body == *b"\x01\0\x02\xff\xff\xff\xff\0\x01\x01\x01t\x0fDateTime('UTC')\0\x05\0\0\0",
        "{:?}",
        reply.body
    );
    Ok(())
}
