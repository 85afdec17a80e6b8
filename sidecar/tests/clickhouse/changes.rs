//! Changes that did not pass through Transom show within `max_staleness`, and cost only the panes that they touch.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;

use anyhow::{Result, ensure};
use transom_harness::{Route, Sql, eventually, millis};

use crate::setup::{FETCH, OUTDATED, Pair, SECONDS, START, config, create, has, rows, sql, watchful};

const QUERIES: [&str; 2] = [
    "SELECT proto, count(), sum(bytes), max(delta) FROM flows WHERE $W GROUP BY proto ORDER BY proto",
    "SELECT host, sum(bytes) AS total FROM flows WHERE $W GROUP BY host ORDER BY total DESC, host LIMIT 3",
];
const PARTITIONED: &str = "MergeTree PARTITION BY toHour(time) ORDER BY time";
const UNPARTITIONED: &str = "MergeTree ORDER BY host";

fn warm(engine: &str) -> Result<Pair> {
    let pair = Pair::empty(watchful())?;
    pair.fill("flows", engine)?;
    after(&pair, &[]).map(|_| pair)
}

/// Makes a change, and returns how many reads it cost.
fn after(pair: &Pair, statements: &[&str]) -> Result<f64> {
    let before = pair.reads()?;
    pair.run(statements)?;
    sleep(OUTDATED);
    QUERIES.iter().try_for_each(|query| pair.same(&sql(query)).map(drop))?;
    QUERIES.iter().try_for_each(|query| pair.by_panes(sql(query)).map(drop))?;
    Ok(pair.reads()? - before)
}

fn insert(from: i64, count: i64) -> String {
    format!("INSERT INTO flows {}", rows(START + from, count))
}

#[test]
fn every_kind_of_change_shows() -> Result<()> {
    for engine in [PARTITIONED, UNPARTITIONED] {
        let pair = warm(engine)?;
        for change in [
            &insert(4000, 5000),
            &insert(3010, 10),
            "ALTER TABLE flows UPDATE bytes = 900000 WHERE host = 'h77' SETTINGS mutations_sync = 1",
            "DELETE FROM flows WHERE proto = 'tcp' AND toHour(time) = 2",
            "ALTER TABLE flows DELETE WHERE host = 'h1' SETTINGS mutations_sync = 1",
            "ALTER TABLE flows MODIFY COLUMN delta Int64",
            "ALTER TABLE flows CLEAR COLUMN delta SETTINGS mutations_sync = 1",
            "TRUNCATE TABLE flows",
            &insert(5000, 100),
        ] {
            after(&pair, &[change])?;
        }
        after(&pair, &["DROP TABLE flows SYNC", &create("flows", engine), &insert(5100, 100)])?;
    }
    Ok(())
}

#[test]
fn a_partition_that_is_dropped_or_replaced_by_as_many_rows_shows() -> Result<()> {
    let pair = warm(PARTITIONED)?;
    pair.run(&["CREATE TABLE other AS flows", "INSERT INTO other SELECT * REPLACE (bytes + 1 AS bytes) FROM flows"])?;
    let reads = after(&pair, &["ALTER TABLE flows DROP PARTITION 3"])?
        + after(&pair, &["ALTER TABLE flows REPLACE PARTITION 5 FROM other"])?;
    ensure!(reads <= 8.0, "two hours changed, and {reads} reads followed");
    Ok(())
}

#[test]
fn lightweight_updates_show() -> Result<()> {
    let pair =
        warm(&format!("{UNPARTITIONED} SETTINGS enable_block_number_column = 1, enable_block_offset_column = 1"))?;
    after(&pair, &["UPDATE flows SET bytes = 900000 WHERE host = 'h77'"])?;
    after(&pair, &["OPTIMIZE TABLE flows FINAL"]).map(drop)
}

#[test]
fn rows_and_columns_that_expire_show() -> Result<()> {
    let due = "time + toIntervalYear(if(port = 3, 0, 50))";
    for rule in [format!("MODIFY TTL {due}"), format!("MODIFY COLUMN delta Int32 TTL {due}")] {
        let pair = warm(UNPARTITIONED)?;
        let alter = format!("ALTER TABLE flows {rule} SETTINGS materialize_ttl_after_modify = 0");
        after(&pair, &["SYSTEM STOP MERGES flows", &alter, &insert(9000, 500)])?;
        let before = pair.store.run("SELECT count(), sum(delta) FROM flows")?;
        after(&pair, &["SYSTEM START MERGES flows", "OPTIMIZE TABLE flows FINAL"])?;
        ensure!(before != pair.store.run("SELECT count(), sum(delta) FROM flows")?, "nothing expired");
    }
    Ok(())
}

#[test]
fn inserts_and_merges_keep_the_panes_that_they_do_not_touch() -> Result<()> {
    for engine in [PARTITIONED, UNPARTITIONED] {
        let (pair, merge) = (warm(engine)?, "OPTIMIZE TABLE flows FINAL");
        ensure!(after(&pair, &[&insert(31_000, 60)])? == 0.0, "rows outside the window cost a read");
        ensure!(after(&pair, &[merge])? == 0.0, "a merge cost a read");
        // This part is gone before Transom can see it.
        let reads = after(&pair, &[&insert(7300, 5), merge])?;
        ensure!((2.0..=4.0).contains(&reads), "one tile of two queries changed, and {reads} reads followed");
    }
    Ok(())
}

#[test]
fn a_costly_query_moves_to_panes_unasked() -> Result<()> {
    let pair = Pair::start(config())?;
    let costly = sql("SELECT count() FROM flows WHERE $W AND length(hex(MD5(leftPad(host, 3000)))) > port");
    pair.same(&costly)?.because("cold")?;
    eventually(millis(30_000), || pair.same(&costly)?.by(Route::Panes))?;
    Ok(())
}

#[test]
fn rows_that_take_the_place_of_as_many_others_show() -> Result<()> {
    let pair = warm(UNPARTITIONED)?;
    let corrected =
        |bytes| format!("INSERT INTO flows SELECT * REPLACE ({bytes} AS bytes) FROM ({})", rows(START + 5000, 1));
    let merge = "OPTIMIZE TABLE flows FINAL";
    after(&pair, &[merge, &format!("DELETE FROM flows WHERE time = {}", START + 5000)])?;
    after(&pair, &[&corrected(900_000), merge])?;
    let deduplicate = format!("{merge} DEDUPLICATE BY host, time");
    after(&pair, &[&corrected(800_000), &deduplicate])?;
    // One part loses a row, and another part has a new one for the same second.
    after(&pair, &[&corrected(750_000)])?;
    after(&pair, &[&deduplicate, &corrected(740_000)])?;
    // The merged part also grows, and in the second case by way of a merge that is never seen.
    after(&pair, &[&corrected(700_000), &insert(SECONDS, 9), &deduplicate])?;
    after(&pair, &[&corrected(600_000), &deduplicate, &insert(SECONDS + 9, 9), merge]).map(drop)
}

#[test]
fn a_part_that_exists_only_while_panes_are_fetched_leaves_no_trace() -> Result<()> {
    let haunts = Arc::new(AtomicBool::new(true));
    let is_haunted = haunts.clone();
    let (pair, _gateway) = Pair::through(watchful(), move |store, request| {
        if !is_haunted.load(Relaxed) || !has(&request, FETCH) {
            return store.relay(request);
        }
        // It takes the heaviest key out of every heap, and adds to no other.
        let insert = format!("INSERT INTO keys SELECT {START} + number * 30, 0, -1000000, 1 FROM numbers(1200)");
        Sql::new(insert).to(store)?.ok()?;
        let reply = store.relay(request);
        Sql::new("ALTER TABLE keys DROP PARTITION 1").to(store)?.ok().and(reply)
    })?;
    pair.run(&[
        "CREATE TABLE keys (time DateTime, key UInt32, weight Int32, batch UInt8) ENGINE = MergeTree PARTITION BY batch ORDER BY time",
        &format!("INSERT INTO keys SELECT {START} + number, number, if(number < 5, 9000 - number, 1), 0 FROM numbers(7200)"),
    ])?;
    let hours = format!("FROM keys WHERE time >= {START} AND time < {}", START + 7200);
    let queries = [
        format!("SELECT count(), sum(weight) {hours}"),
        format!("SELECT key, sum(weight) AS total {hours} GROUP BY key ORDER BY total DESC LIMIT 3"),
    ];
    for query in &queries {
        haunts.store(true, Relaxed);
        let haunted = sql(query).wait().to(&pair.transom.client)?.by(Route::Panes)?;
        ensure!(haunted.text() != pair.store.run(query)?, "the part was not read");
        haunts.store(false, Relaxed);
        sleep(OUTDATED);
        // The follower may still have a fetch in the gateway.
        eventually(millis(10_000), || pair.by_panes(sql(query)))?;
    }
    Ok(())
}

#[test]
fn a_default_that_old_parts_compute_anew_is_left_to_the_store() -> Result<()> {
    let pair = warm(PARTITIONED)?;
    after(&pair, &["ALTER TABLE flows ADD COLUMN seen UInt32 DEFAULT toYear(now())"])?;
    pair.forwarded(sql("SELECT max(seen) FROM flows WHERE $W"), "unsupported").map(drop)
}
