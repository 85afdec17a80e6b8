//! A local answer leaves the session as the store's own answer would.

use anyhow::Result;
use transom_harness::postgres::Script;

use crate::setup::{Site, await_activity, windowed};

const BETWEEN: &str = "SELECT code, count(*), avg(bytes) FROM events WHERE at >= $1 AND at < $2 AND zone <> $3
    GROUP BY 1 HAVING count(*) > $4 ORDER BY 1 LIMIT $5";
const BOUNDS: [&str; 5] = ["2024-03-09 07:00:01", "2024-03-11 03:00:02+02", "x'); DROP TABLE events; --\\", "3", "3"];

fn script() -> Script {
    Script::default()
}

#[test]
fn prepared_statements_take_their_bounds_as_parameters() -> Result<()> {
    let site = Site::events()?;
    let mut pair = site.waiting("postgres")?;
    pair.check(script().parse("named", BETWEEN).run("named", &BOUNDS, false).sync(), "panes")?;
    pair.check(script().run("named", &["2024-03-10", "2024-03-11", "east", "0", "9"], true).sync(), "panes")?;
    // Transom's own statements must not replace the unnamed one.
    pair.agree(script().parse("", BETWEEN).sync())?;
    pair.agree(script().run("", &BOUNDS, false).sync())?;
    pair.check(script().run("", &BOUNDS, true).sync(), "panes")?;
    pair.agree("SELECT 1")?;
    for wrong in [
        script().run("", &BOUNDS, false),
        script().parse("named", BETWEEN).run("named", &BOUNDS, false),
        script().run("named", &BOUNDS[..4], false),
        script().run("named", &["2024-03-10", "soon", "east", "0", "9"], false),
        script().run("named", &["2024-03-10", "2024-03-11", "east", "0", "-1"], false),
    ] {
        assert!(pair.agree(wrong.sync())?.report(b'E').is_some());
    }
    pair.agree("DEALLOCATE named; PREPARE named (text, text, text, text, text) AS SELECT 1::int2, 2::int8, 3.0")?;
    pair.check(script().run("named", &BOUNDS, false).sync(), "unsupported")?;
    assert_eq!(pair.agree("SELECT name FROM pg_prepared_statements")?.rows(), ["named"]);
    Ok(())
}

#[test]
fn a_statement_keeps_the_zone_in_which_it_was_prepared() -> Result<()> {
    let site = Site::events()?;
    let mut pair = site.waiting("postgres")?;
    pair.agree(script().parse("fixed", &windowed("SELECT count(*), min(at) FROM events WHERE $W")).sync())?;
    pair.check(script().run("fixed", &[], false).sync(), "panes")?;
    pair.agree("SET TIME ZONE 'Asia/Tokyo'")?;
    pair.check(script().run("fixed", &[], false).sync(), "pipelined").map(drop)
}

#[test]
fn settings_in_the_same_string_apply_and_stay_only_if_the_query_succeeds() -> Result<()> {
    let site = Site::events()?;
    let mut pair = site.waiting("postgres")?;
    let days = windowed("SELECT date_trunc('day', at), count(*) / $N FROM events WHERE $W GROUP BY 1 ORDER BY 1;");
    pair.check(&*format!("SET TIMEZONE TO 'Asia/Tokyo'; SET DateStyle = SQL; {}", days.replace("$N", "1")), "panes")?;
    pair.check(&*format!("SET TIME ZONE 'Europe/Paris'; {}", days.replace("$N", "0")), "store-verdict")?;
    pair.check(&*format!("SET LOCAL TIME ZONE 'Europe/Paris'; {}", days.replace("$N", "1")), "not-a-query")?;
    pair.check(&*format!("{0} {0}", days.replace("$N", "1")), "unsupported")?;
    assert_eq!(pair.agree("SHOW TimeZone")?.rows(), ["Asia/Tokyo"]);
    Ok(())
}

#[test]
fn pipelined_queries_are_answered_in_their_order() -> Result<()> {
    let site = Site::events()?;
    let (mut pair, count) = (site.waiting("postgres")?, windowed("SELECT count(*) FROM events WHERE $W"));
    let once = |script: Script| script.parse("", &count).run("", &[], false);
    pair.check(once(once(script()).sync()).sync(), "panes")?;
    pair.check(once(script()).run("", &[], true).sync(), "pipelined")?;
    pair.check(script().query(&count).query(&count), "panes")?;
    pair.check(once(script().message(b'C', &[b"Sgone\0"]).sync()).sync(), "panes")?;
    pair.check(script().query("SET TIME ZONE 'Asia/Tokyo'").query(&count), "pipelined").map(drop)
}

#[test]
fn wishes_are_settings_of_the_session() -> Result<()> {
    let site = Site::events()?;
    let (mut pair, count) = (site.pair()?, windowed("SELECT count(*) FROM events WHERE $W"));
    for (setting, route) in [("SET transom.mode = wait", "panes"), ("SET transom.mode TO 'bypass'", "bypass")] {
        pair.agree(&*count)?;
        pair.agree(setting)?;
        pair.check(&*count, route)?;
    }
    pair.agree("BEGIN; SET transom.mode = wait; ROLLBACK")?;
    pair.check(&*count, "bypass")?;
    let other = count.replace("count(*)", "max(at)");
    pair.agree("RESET transom.mode")?;
    pair.agree(&*other)?;
    pair.check(&*format!("SET transom.mode = wait; {count}"), "panes")?;
    pair.check(&*other, "panes")?;
    pair.proxied.run("SET transom.accuracy = 'epsilon=2, delta=0.1'")?;
    assert!(pair.proxied.run(&count).is_err_and(|error| format!("{error:#}").contains("transom.accuracy")));
    Ok(())
}

#[test]
fn a_query_that_waits_for_panes_can_be_cancelled_and_keeps_its_notifications() -> Result<()> {
    let mut site = Site::events()?;
    let (mut pair, count) = (site.waiting("postgres")?, windowed("SELECT count(*) FROM events WHERE $W"));
    pair.agree("LISTEN news")?;
    pair.check(&*count, "panes")?;
    pair.proxied.send(&format!("{count} AND md5(repeat(pod, 9000000)) > ''").as_str().into())?;
    await_activity(&mut site.admin, "state = 'active' AND query LIKE '%AS c0%md5%GROUP BY ()'")?;
    site.admin.run("NOTIFY news")?;
    pair.proxied.cancel()?;
    let replies = pair.proxied.receive_until(b'Z', 1)?;
    assert!(replies.report(b'E').is_some_and(|error| error.contains("57014")));
    if !replies.tags().contains('A') {
        pair.proxied.receive_until(b'A', 1)?;
    }
    pair.direct.receive_until(b'A', 1)?;
    pair.check(&*count, "panes").map(drop)
}

#[test]
fn outsized_queries_are_forwarded() -> Result<()> {
    let site = Site::events()?;
    let mut pair = site.waiting("postgres")?;
    let deep = format!("{}1{}", "(".repeat(2000), ")".repeat(2000));
    for term in [deep, vec!["1"; 1000].join("+"), format!("length('{}')", "x".repeat(100_000))] {
        pair.check(&*windowed(&format!("SELECT count(*), {term} FROM events WHERE $W")), "too-large")?.ok()?;
    }
    Ok(())
}

/// Its predicate locks could make another session's write fail.
#[test]
fn panes_are_not_read_serializably_whatever_the_session_prefers() -> Result<()> {
    let mut site = Site::events()?;
    let (mut pair, count) = (site.waiting("postgres")?, windowed("SELECT count(*) FROM events WHERE $W"));
    // Predicate locks last for as long as a transaction that overlaps them, and that could write.
    site.admin.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")?;
    pair.proxied.run("SET default_transaction_isolation = serializable")?;
    let locks = "SELECT count(*) > 0 FROM pg_locks WHERE mode = 'SIReadLock' AND relation = 'events'::regclass";
    assert_eq!((pair.proxied.run(&count)?, pair.proxied.route()?), (pair.direct.run(&count)?, "panes".into()));
    assert_eq!(pair.direct.run(locks)?, ["f"]);
    pair.proxied.run("SET transom.mode = bypass")?;
    pair.check(&*count, "bypass")?;
    assert_eq!(pair.direct.run(locks)?, ["t"], "the store's own read takes them");
    Ok(())
}
