//! Which queries get panes without being told to, and where estimates are allowed.

use std::process::Command;

use anyhow::{Result, ensure};
use transom_harness::postgres::{Address, Pair, Postgres, Session};
use transom_harness::{eventually, millis, secs};

use crate::setup::{Site, await_activity, config, windowed};

/// Its filter makes the store work for a tenth of a second or so.
const COSTLY: &str =
    "SELECT code, count(*) FROM events WHERE $W AND md5(repeat(pod, 1000)) > '1' GROUP BY 1 ORDER BY 1";

fn await_panes(mut ask: impl FnMut() -> Result<String>) -> Result<()> {
    eventually(secs(60), || {
        std::thread::sleep(millis(100));
        let route = ask()?;
        ensure!(route == "panes", route);
        Ok(())
    })
}

#[test]
fn a_costly_query_gets_panes_on_its_own_idle_session() -> Result<()> {
    let site = Site::events()?;
    let (mut pair, query) = (site.pair()?, windowed(COSTLY));
    pair.check(&*query, "cold")?;
    await_panes(|| pair.agree(&*query).and_then(|_| pair.proxied.route()))?;
    let reads = site.reads()?;
    site.waiting("postgres")?.check(&*query.replace("ORDER BY 1", "ORDER BY 2 DESC"), "panes")?;
    assert_eq!(site.reads()?, reads, "another session and another query share the panes");
    Ok(())
}

#[test]
fn a_client_that_connects_for_each_query_gets_panes_too() -> Result<()> {
    let site = Site::events()?;
    let query = windowed(COSTLY);
    await_panes(|| {
        let printed = site.proxy.run("psql", &["-XAt", "-c", &query, "-c", "SHOW transom.route"], &[])?;
        Ok(printed.lines().last().unwrap_or_default().into())
    })
}

#[test]
fn building_panes_gives_way_to_the_client() -> Result<()> {
    let mut site = Site::events()?;
    let (mut pair, mut locker) = (site.pair()?, site.store.address.connect()?);
    let (query, mut first) = (windowed(COSTLY), site.waiting("postgres")?);
    first.check(&*windowed("SELECT count(*) FROM events WHERE $W"), "panes")?;
    // The lock is granted as the query ends, and so holds up the reads that follow it.
    pair.proxied.send(&query.replace("1000", "20000").as_str().into())?;
    await_activity(
        &mut site.admin,
        "state = 'active' AND query LIKE '%GROUP BY 1 ORDER%' AND backend_xmin IS NOT NULL",
    )?;
    std::thread::sleep(millis(100));
    locker.run("BEGIN; LOCK events")?;
    pair.proxied.receive_until(b'Z', 1)?;
    for _ in 0..3 {
        await_activity(&mut site.admin, "wait_event_type = 'Lock'")?;
        pair.agree("SELECT current_setting('transaction_read_only'), count(*) FROM pg_prepared_statements")?;
    }
    Ok(())
}

#[test]
fn a_table_without_an_index_on_time_is_left_to_the_store() -> Result<()> {
    let mut site = Site::events()?;
    site.admin.run("DROP INDEX events_at_idx")?;
    let (mut pair, query) = (site.pair()?, windowed(COSTLY));
    eventually(secs(60), || pair.check(&*query, "unindexed"))?;
    assert_eq!(site.reads()?, 0);
    Ok(())
}

fn estimate(session: &mut Session, sql: &str) -> Result<(f64, String)> {
    let replies = session.ask(sql)?.ok()?;
    assert_eq!(session.route()?, "panes");
    let guarantee = session.run("SHOW transom.guarantee")?.concat();
    assert_eq!(replies.report(b'N').is_some_and(|notice| notice.contains(&guarantee)), guarantee != "exact");
    Ok((replies.rows().concat().parse()?, guarantee))
}

#[test]
fn estimates_need_a_grant_and_are_labelled() -> Result<()> {
    let rule = "[[accuracy]]\ntable = 'public.granted'\nepsilon = 0.05\ndelta = 0.01";
    let mut site = Site::with_events(Postgres::options(), config().table(rule))?;
    site.admin.run("CREATE TABLE granted AS TABLE events")?;
    let mut session = site.waiting("postgres")?.proxied;
    for (place, statistic) in (0..).zip([
        "percentile_cont(0.9) WITHIN GROUP (ORDER BY took)",
        "percentile_disc(0.5) WITHIN GROUP (ORDER BY took)",
        "count(DISTINCT total)",
    ]) {
        // Resident exact panes would be preferred, so each statistic has its own, and they are built last.
        let sql = |table: &str| windowed(&format!("SELECT {statistic} FROM {table} WHERE $W AND code > {place}"));
        let truth: f64 = site.admin.run(&sql("events"))?.concat().parse()?;
        for (wish, table, error) in [
            ("epsilon=0.05, delta=0.01", "events", 0.05),
            ("", "granted", 0.05),
            ("", "events", 0.0),
            ("exact", "granted", 0.0),
        ] {
            session.run(&format!("SET transom.accuracy = '{wish}'"))?;
            let (value, guarantee) = estimate(&mut session, &sql(table))?;
            assert_eq!(guarantee == "exact", error == 0.0, "{statistic} of {table} with `{wish}`: {guarantee}");
            assert!((value / truth - 1.0).abs() <= error + 1e-9, "{statistic}: {value}, not {truth}");
        }
    }
    Ok(())
}

#[test]
fn explain_prints_the_plan_or_the_reason() -> Result<()> {
    let site = Site::events()?;
    for (sql, expected) in [
        ("SELECT pod, sum(bytes) FROM events WHERE $W GROUP BY 1 ORDER BY 2 DESC LIMIT 3", "sum-weighted heap panes"),
        ("SELECT count(*) FROM events", "no lower bound"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_transom"));
        command.env("TRANSOM_DATA_DIR", site.transom.process.folder().join("explain"));
        let output = command.args(["explain", "--postgres", &site.store.url(), &windowed(sql)]).output()?;
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{output:?}");
    }
    assert_eq!(site.reads()?, 0);
    Ok(())
}

#[test]
fn a_declared_query_has_panes_before_its_first_ask() -> Result<()> {
    let (mut site, query) =
        (Site::events()?, windowed("SELECT code, count(*) FROM events WHERE $W GROUP BY 1 ORDER BY 1"));
    site.admin.run("CREATE USER ann PASSWORD 'secret'; GRANT SELECT ON events TO ann")?;
    site.waiting("postgres")?.check(&*query, "panes")?;
    let each = site.reads()?;
    site.transom = config().table(&format!("[[query]]\nsql = {query:?}")).start(&site.store.url())?;
    site.proxy = Address::of(&site.transom)?;
    let await_builds = |count: u64| {
        eventually(secs(60), || {
            ensure!(site.reads()? == count * each, "not built yet");
            Ok(())
        })
    };
    // For the `upstream` role at once, and for another as soon as it has a session.
    await_builds(1)?;
    site.pair()?.check(&*query, "panes")?;
    let open = |address| Session::open(address, "ann", "secret", &[]);
    let mut pair = Pair { direct: open(site.store.address)?, proxied: open(site.proxy)? };
    await_builds(2)?;
    pair.check(&*query, "panes")?;
    await_builds(2)
}

#[test]
fn a_new_aggregation_takes_the_place_of_the_one_that_was_used_longest_ago() -> Result<()> {
    let mut site = Site::start()?;
    site.admin.run("CREATE TABLE m AS SELECT timestamptz '2024-03-10' AS at, 7 AS n")?;
    let mut pair = site.waiting("postgres")?;
    let mut reads_for = |limit: usize| {
        let (before, day) = (site.reads()?, "at >= '2024-03-10' AND at < '2024-03-11'");
        pair.check(&*format!("SELECT count(*) FROM m WHERE {day} AND n < {limit}"), "panes")?;
        anyhow::Ok(site.reads()? - before)
    };
    for limit in (0..512).chain([0, 512]) {
        reads_for(limit)?;
    }
    assert_eq!([reads_for(0)?, reads_for(512)?], [0, 0]);
    // Following counts as use, and shuffles those that were asked close together.
    assert!((1..512).any(|limit| reads_for(limit).unwrap() == 1));
    Ok(())
}
