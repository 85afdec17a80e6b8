//! More than one server: shards behind a `Distributed` table, replicas behind a balancer, and one in another's place.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;

use anyhow::{Result, ensure};
use transom_harness::{ClickHouse, Mock, Route, eventually, secs};

use crate::setup::{OUTDATED, Pair, START, create, rows, sql, watchful};

const ENGINE: &str = "MergeTree PARTITION BY toStartOfInterval(time, INTERVAL 4 HOUR) ORDER BY time";
const HOURS: &str = "time >= '2024-03-10 01:00:00' AND time < '2024-03-10 05:00:07'";
const TOTALS: &str = "SELECT proto, count(), sum(bytes), min(delta) FROM flows WHERE $H GROUP BY proto ORDER BY proto";
const TOP: &str = "SELECT host, sum(bytes) AS total FROM flows WHERE $H GROUP BY host ORDER BY total DESC LIMIT 3";

fn insert(table: &str, from: i64, count: i64) -> String {
    format!("INSERT INTO {table} {}", rows(START + from, count))
}

/// Asks once the last change must show, and returns how many reads that cost.
fn check(pair: &Pair) -> Result<f64> {
    let before = pair.reads()?;
    sleep(OUTDATED);
    for query in [TOTALS, TOP].map(|query| sql(&query.replace("$H", HOURS))) {
        pair.same(&query)?;
        pair.by_panes(query)?;
    }
    Ok(pair.reads()? - before)
}

#[test]
fn a_distributed_table_is_tracked_on_each_of_its_shards() -> Result<()> {
    let [store, other] = ClickHouse::cluster()?;
    for (shard, from) in [(&store, 0), (&other, 2000)] {
        shard.run(&create("part_of_flows", ENGINE))?;
        shard.run(&insert("part_of_flows", from, 30_000))?;
    }
    store.run(&create("flows", "Distributed(shards, default, part_of_flows)"))?;
    let pair = Pair { transom: watchful().start(store.client.url())?, store };
    check(&pair)?;
    for shard in [&other, &pair.store] {
        shard.run("OPTIMIZE TABLE part_of_flows FINAL")?;
        ensure!(check(&pair)? == 0.0, "a merge cost a read");
        shard.run(&insert("part_of_flows", 7300, 5))?;
        shard.run("OPTIMIZE TABLE part_of_flows FINAL")?;
        let reads = check(&pair)?;
        ensure!((2.0..=4.0).contains(&reads), "one tile of two queries changed, and {reads} reads followed");
    }
    for change in [
        "ALTER TABLE part_of_flows UPDATE bytes = 900000 WHERE host = 'h77' SETTINGS mutations_sync = 1",
        "DELETE FROM part_of_flows WHERE proto = 'tcp'",
        "TRUNCATE TABLE part_of_flows",
        &insert("part_of_flows", 5000, 100),
    ] {
        other.run(change)?;
        check(&pair)?;
    }
    let totals = TOTALS.replace("$H", HOURS);
    let carol = sql(&totals).with("user", "carol").with("password", "sesame");
    pair.run(&["CREATE USER carol", "GRANT SELECT ON default.* TO carol", "GRANT SELECT ON system.parts TO carol"])?;
    pair.store.set_password("carol", "sesame")?;
    pair.forwarded(carol.clone(), "untracked")?;
    pair.run(&["GRANT READ ON REMOTE, CREATE TEMPORARY TABLE ON *.* TO carol"])?;
    pair.by_panes(carol)?;
    // Nothing keeps these replicas alike.
    pair.run(&[&create("copies", "Distributed(replicas, default, part_of_flows)")])?;
    sql(&totals.replace("flows", "copies")).wait().to(&pair.transom.client)?.ok()?.because("untracked")?;
    other.run("CREATE ROW POLICY udp ON part_of_flows USING proto = 'udp' TO ALL")?;
    sleep(OUTDATED);
    pair.forwarded(sql(&totals), "untracked")?;
    other.run("DROP ROW POLICY udp ON part_of_flows")?;
    other.run("DROP TABLE part_of_flows SYNC")?;
    other.run(&create("part_of_flows", "ReplacingMergeTree ORDER BY host"))?;
    pair.forwarded(sql(&totals), "untracked").map(drop)
}

#[test]
fn unlike_replicas_behind_one_url_are_never_mixed() -> Result<()> {
    let replicas = [ClickHouse::start()?, ClickHouse::start()?];
    // Their parts have the same names and as many rows.
    for (replica, more) in replicas.iter().zip([0, 1]) {
        replica.run(&create("flows", ENGINE))?;
        replica.run(&format!(
            "INSERT INTO flows SELECT * REPLACE (bytes + {more} AS bytes) FROM ({})",
            rows(START, 30_000)
        ))?;
    }
    let (clients, turn) = (replicas.each_ref().map(|replica| replica.client.clone()), Arc::new(AtomicUsize::new(0)));
    let step = Arc::new(AtomicUsize::new(1));
    let (own_turn, own_step) = (turn.clone(), step.clone());
    let balancer =
        Mock::start(move |request| clients[own_turn.fetch_add(own_step.load(Relaxed), Relaxed) % 2].relay(request))?;
    let transom = watchful().start(balancer.url())?;
    let answering = |query: &str| {
        let query = query.replace("$H", HOURS);
        let answer = sql(&query).wait().to(&transom.client)?.ok()?;
        let found = replicas.iter().position(|replica| replica.run(&query).is_ok_and(|own| own == answer.text()));
        ensure!(found.is_some(), "no replica gives\n{}", answer.text());
        Ok(found.filter(|_| answer.route() == Some(Route::Panes)))
    };
    let chosen = answering(TOTALS)?;
    for from in [4000, 8000, 12_000] {
        replicas.iter().try_for_each(|replica| replica.run(&insert("flows", from, 100)).map(drop))?;
        sleep(OUTDATED);
        ensure!(chosen.is_some() && answering(TOTALS)? == chosen && answering(TOP)? == chosen);
    }
    let other = chosen.map(|chosen| 1 - chosen);
    step.store(0, Relaxed);
    turn.store(other.unwrap_or_default(), Relaxed);
    sleep(OUTDATED);
    let mut answers = Vec::new();
    eventually(secs(30), || {
        answers.push(answering(TOTALS));
        ensure!(matches!(answers.last(), Some(Ok(Some(_)))));
        Ok(())
    })?;
    ensure!(answers.into_iter().collect::<Result<Vec<_>>>()?.last() == Some(&other));
    Ok(())
}

#[test]
fn a_server_that_is_restarted_keeps_its_panes_and_one_that_is_replaced_does_not() -> Result<()> {
    let mut pair = Pair::empty(watchful())?;
    pair.fill("flows", ENGINE)?;
    check(&pair)?;
    pair.store = pair.store.restarted(true)?;
    ensure!(check(&pair)? == 0.0, "the same parts were read again");
    pair.store = pair.store.restarted(false)?;
    let alike = format!("INSERT INTO flows SELECT * REPLACE (bytes + 1 AS bytes) FROM ({})", rows(START, 36_000));
    pair.run(&[&create("flows", ENGINE), &alike])?;
    check(&pair).map(drop)
}

/// A gateway has the server report another version.
#[test]
fn an_upgraded_server_is_read_again() -> Result<()> {
    let version = Arc::new(AtomicUsize::new(26));
    let reported = version.clone();
    let (pair, _gateway) = Pair::through(watchful(), move |store, mut request| {
        let sql = str::from_utf8(request.body())?.replace("version()", &format!("'{}.1'", reported.load(Relaxed)));
        request.headers_mut().remove("content-length");
        store.relay(request.map(|_| sql.into()))
    })?;
    pair.fill("flows", ENGINE)?;
    let reads = check(&pair)?;
    version.store(27, Relaxed);
    // How many tiles a read takes together depends on what else is being read.
    ensure!(2.0 * check(&pair)? >= reads);
    version.store(24, Relaxed);
    sleep(OUTDATED);
    pair.forwarded(sql(&TOTALS.replace("$H", HOURS)), "other-semantics").map(drop)
}
