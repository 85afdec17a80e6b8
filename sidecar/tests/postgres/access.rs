//! No caller gets a row, or a count of rows, that the store would not give that caller.

use anyhow::{Result, ensure};
use transom_harness::postgres::{Address, Postgres, Session};
use transom_harness::{eventually, secs};

use crate::setup::{Site, config, let_staleness_pass, windowed};

const ZONES: &str = "SELECT zone, count(*), sum(bytes) FROM events WHERE $W GROUP BY 1 ORDER BY 1";

/// Transom's own role may decode, and may read no table.
fn site() -> Result<Site> {
    let mut site = Site::events()?;
    site.admin.run(
        "CREATE USER watcher REPLICATION PASSWORD 'hunter2'; CREATE USER east PASSWORD 'secret';
        CREATE USER \"West\" PASSWORD 'secret'; CREATE ROLE auditor; GRANT SELECT ON events TO east, \"West\", auditor",
    )?;
    site.transom = config().start(&site.store.address.url("watcher:hunter2"))?;
    site.proxy = Address::of(&site.transom)?;
    Ok(site)
}

#[test]
fn scram_users_see_only_the_rows_of_their_policies() -> Result<()> {
    let (mut site, query) = (site()?, windowed(ZONES));
    let (mut east, mut west) = (site.waiting("east")?, site.waiting("West")?);
    assert_eq!(east.check(&*query, "panes")?.rows().len(), 5);
    for (change, rows) in [
        ("ALTER TABLE events ENABLE ROW LEVEL SECURITY", [0, 0]),
        ("CREATE POLICY own ON events USING (zone = current_user)", [1, 1]),
        ("CREATE POLICY audit ON events TO auditor USING (zone IS NOT NULL); GRANT auditor TO east", [4, 1]),
        ("ALTER POLICY audit ON events USING (lower(zone) IN ('east', 'none'))", [2, 1]),
        ("REVOKE auditor FROM east; ALTER USER \"West\" BYPASSRLS", [1, 5]),
        ("ALTER USER \"West\" NOBYPASSRLS", [1, 1]),
    ] {
        site.admin.run(change)?;
        let_staleness_pass();
        for _ in 0..2 {
            assert_eq!([east.check(&*query, "panes")?, west.check(&*query, "panes")?].map(|it| it.rows().len()), rows);
        }
    }
    assert!(Session::open(site.proxy, "east", "wrong", &[]).is_err());
    assert!(!site.transom.process.log().contains("hunter2"));
    Ok(())
}

#[test]
fn a_policy_may_read_settings_but_nothing_else_that_changes_unseen() -> Result<()> {
    let (mut site, query) = (site()?, windowed(ZONES));
    site.admin.run(
        "ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE TABLE allowed AS SELECT 'east' AS name;
        GRANT SELECT ON allowed TO east; CREATE FUNCTION is_allowed(text) RETURNS bool IMMUTABLE RETURN $1 = 'east';
        CREATE POLICY tenant ON events USING (zone = current_setting('app.zone') AND code >= current_setting('app.code', true)::int)",
    )?;
    let (mut pair, mut seen) = (site.waiting("east")?, Vec::new());
    for (zone, code) in [("east", 0), ("West", 0), ("West", 400), ("east", 0)] {
        pair.agree(&*format!(
            "SELECT set_config('app.zone', '{zone}', false), set_config('app.code', '{code}', false)"
        ))?;
        seen.push(pair.check(&*query, "panes")?.rows());
    }
    assert!(seen[0] != seen[1] && seen[1] != seen[2] && seen[0] == seen[3]);
    for condition in [
        "zone IN (TABLE allowed)",
        "is_allowed(zone)",
        "at < now()",
        "day < current_date",
        "peer <> inet_client_addr()",
        "zone = current_setting('app.' || 'zone')",
        "at > (current_setting('app.code') || ' now')::timestamptz OR true",
    ] {
        site.admin.run(&format!("ALTER POLICY tenant ON events USING ({condition})"))?;
        let_staleness_pass();
        pair.check(&*query, "untracked")?;
    }
    Ok(())
}

#[test]
fn grants_and_roles_are_the_stores() -> Result<()> {
    let (mut site, query) = (site()?, windowed(ZONES));
    site.admin.run("CREATE ROLE blind; GRANT blind TO east")?;
    let mut pair = site.waiting("east")?;
    let is_denied =
        |replies: transom_harness::postgres::Replies| replies.report(b'E').is_some_and(|it| it.contains("42501"));
    pair.check(&*query, "panes")?;
    for switch in ["SET ROLE blind", "DO $$ BEGIN PERFORM set_config('role', 'blind', false); END $$"] {
        pair.agree(switch)?;
        assert!(is_denied(pair.check(&*query, "refused")?));
        pair.agree("RESET ROLE")?;
        pair.check(&*query, "panes")?;
    }
    site.admin.run("REVOKE SELECT ON events FROM east; GRANT SELECT (at, zone) ON events TO east")?;
    assert!(is_denied(pair.check(&*query, "refused")?));
    pair.check(&*windowed("SELECT zone, count(*) FROM events WHERE $W GROUP BY 1 ORDER BY 1"), "panes").map(drop)
}

#[test]
fn the_same_text_means_the_table_that_the_session_sees() -> Result<()> {
    let mut site = Site::with_events(Postgres::options(), config())?;
    site.admin.run("CREATE SCHEMA other; CREATE TABLE other.events AS SELECT * FROM events WHERE ok")?;
    site.admin.run("CREATE DATABASE second TEMPLATE template0")?;
    let (mut pair, query) = (site.waiting("postgres")?, windowed(ZONES));
    let first = pair.check(&*query, "panes")?.rows();
    pair.agree("SET search_path = other, public")?;
    assert_ne!(pair.check(&*query, "panes")?.rows(), first);
    pair.agree("CREATE TEMP TABLE events (LIKE public.events)")?;
    assert_eq!((pair.proxied.run(&query)?, pair.proxied.route()?), (vec![], "untracked".into()));

    let mut second = Session::open(site.proxy, "postgres", "", &[("database", "second"), ("transom.mode", "wait")])?;
    second.run("CREATE TABLE events AS SELECT timestamptz '2024-03-10' AS at, 'north' AS zone, 3 AS bytes")?;
    assert_eq!((second.run(&query)?, second.route()?), (vec!["north|1|3".into()], "panes".into()));
    drop(second);
    // The slot would stand in the way.
    pair.proxied.run("DROP DATABASE second").map(drop)
}

#[test]
fn a_revoked_password_or_role_opens_no_panes() -> Result<()> {
    let (mut site, query) = (site()?, windowed(ZONES));
    site.admin.run("REVOKE SELECT ON events FROM east; GRANT auditor TO east")?;
    let (mut east, mut west) = (site.waiting("east")?, site.waiting("West")?);
    [&mut east, &mut west].into_iter().try_for_each(|pair| pair.check(&*query, "panes").map(drop))?;
    site.admin.run("REVOKE auditor FROM east")?;
    assert!(east.check(&*query, "refused")?.report(b'E').is_some());
    for change in ["PASSWORD 'other'", "PASSWORD 'secret' VALID UNTIL '2000-01-01'", "VALID UNTIL 'infinity' NOLOGIN"] {
        site.admin.run(&format!("ALTER USER \"West\" {change}"))?;
        assert!(Session::open(site.proxy, "West", "secret", &[]).is_err(), "{change}");
    }
    // The store lets a session live on, for as long as its role does.
    west.check(&*query, "panes")?;
    site.admin.run("DROP OWNED BY \"West\"; DROP USER \"West\"")?;
    assert!(west.agree(&*query)?.report(b'E').is_some());
    Ok(())
}

#[test]
fn without_its_own_role_transom_forwards() -> Result<()> {
    let (mut site, query) = (site()?, windowed(ZONES));
    let mut pair = site.waiting("east")?;
    pair.check(&*query, "panes")?;
    site.admin.run("ALTER USER watcher PASSWORD 'other'")?;
    site.admin.run("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = 'watcher'")?;
    site.admin.run("DELETE FROM events WHERE ok")?;
    let_staleness_pass();
    eventually(secs(30), || {
        pair.check(&*query, "no-decoding").unwrap();
        ensure!(site.transom.process.log().contains("password authentication failed"), "not refused yet");
        Ok(())
    })
}
