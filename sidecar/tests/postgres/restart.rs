//! Stored panes outlast `kill -9`, and are used just as far as the store's log proves them true.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use transom_harness::postgres::{Address, Pair, Postgres, PostgresOptions, Session};
use transom_harness::{Config, Store, eventually, secs};

use crate::setup::{Site, config, let_staleness_pass, windowed};

const SUMS: &str = "SELECT zone, count(*), sum(price), min(at) FROM events WHERE $W GROUP BY 1 ORDER BY 1";
const TOP: &str = "SELECT pod, sum(bytes) FROM events WHERE $W GROUP BY 1 ORDER BY 2 DESC NULLS LAST, 1 LIMIT 3";
const LATE_ROW: &str = "INSERT INTO events (at, zone, price) VALUES ('2024-03-10 12:34:56', 'east', 7)";

fn start(options: PostgresOptions, config: Config) -> Result<Site> {
    Site::with_events(options.setting("autovacuum=off"), config.table("[control]\naudit = 0"))
}

fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let found =
        |path: PathBuf| if path.to_string_lossy().ends_with(ending) { vec![path] } else { files(&path, ending) };
    entries.flat_map(found).collect()
}

fn await_stored(folder: &Path, feeds: usize) -> Result<()> {
    eventually(secs(60), || {
        let stored = ["_panes.transom", "_plans.transom"].map(|ending| files(folder, ending).len());
        ensure!(stored[0] >= feeds && stored[1] > 0, "only {stored:?} are stored");
        Ok(())
    })
}

impl Site {
    fn stored(&self) -> PathBuf {
        self.transom.process.folder().join("data/panes")
    }

    /// How many reads it takes to answer from panes.
    fn reads_for(&self, user: &str, query: &str) -> Result<u64> {
        let before = self.reads()?;
        self.waiting(user)?.check(&*windowed(query), "panes")?;
        Ok(self.reads()? - before)
    }

    fn start_again(&mut self) -> Result<()> {
        self.transom.process.start_again(|| self.transom.admin.get("/-/ready")?.ok().map(drop))
    }

    /// Stops Transom in good order, which stores all that it has, and runs statements while it is down.
    fn while_down(&mut self, statements: &[&str]) -> Result<()> {
        self.transom.process.terminate()?;
        self.transom.process.wait_for_exit(secs(30))?;
        statements.iter().try_for_each(|sql| self.admin.run(sql).map(drop))?;
        self.start_again()
    }
}

#[test]
fn after_a_kill_the_first_ask_of_each_kind_of_pane_reads_nothing() -> Result<()> {
    let rule = "[[accuracy]]\ntable = 'public.events'\nepsilon = 0.01\ndelta = 0.01";
    let mut site = start(Postgres::options(), config().table(rule))?;
    let median = windowed("SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY took) FROM events WHERE $W");
    let exact = |query| format!("SET transom.accuracy = exact; {}", windowed(query));
    let mut pair = site.waiting("postgres")?;
    let estimate = pair.proxied.run(&median)?;
    [SUMS, TOP].into_iter().try_for_each(|query| pair.check(&*exact(query), "panes").map(drop))?;
    // A body that was written in the midst of a build is followed by a whole one.
    let built = SystemTime::now();
    eventually(secs(60), || {
        let is_whole = |note: &PathBuf| fs::metadata(note).and_then(|it| it.modified()).is_ok_and(|at| at > built);
        site.admin.run("CREATE TEMP TABLE moves_the_log (); DROP TABLE moves_the_log")?;
        ensure!(files(&site.stored(), "_note.transom").into_iter().filter(is_whole).count() == 3, "not stored yet");
        Ok(())
    })?;
    site.start_again()?;
    let mut pair = site.pair()?;
    assert_eq!((pair.proxied.run(&median)?, pair.proxied.route()?), (estimate, "panes".into()));
    [SUMS, TOP].into_iter().try_for_each(|query| pair.check(&*exact(query), "panes").map(drop))?;
    assert_eq!(
        (
            site.reads()?,
            site.reads_for("postgres", "SELECT zone, count(*) FROM events WHERE $W GROUP BY 1 ORDER BY 1")?
        ),
        (0, 0)
    );
    site.admin.run(LATE_ROW)?;
    let_staleness_pass();
    assert_eq!(site.reads_for("postgres", SUMS)?, 1);
    Ok(())
}

#[test]
fn what_changed_while_transom_was_down_shows_and_inserts_spare_the_other_panes() -> Result<()> {
    let mut site = start(Postgres::options().setting("wal_compression=on").setting("wal_keep_size=1GB"), config())?;
    // New rows then go to a block of their own.
    site.admin
        .run("CREATE TABLE other (n int); INSERT INTO events (at) SELECT '2020-01-01' FROM generate_series(1, 400)")?;
    let all = site.reads_for("postgres", SUMS)?;
    let copy = "COPY events (at, zone) FROM PROGRAM 'echo 2024-03-10 12:34:57,new' CSV";
    let elsewhere = "INSERT INTO other SELECT generate_series(1, 9999); DELETE FROM other";
    for (statements, reads) in [
        (&[elsewhere, "VACUUM FREEZE events", "SELECT FROM events LIMIT 9 FOR UPDATE"][..], 0),
        (&["CHECKPOINT", LATE_ROW], 1),
        (&["SELECT pg_switch_wal()", elsewhere, copy], 1),
        (&["UPDATE events SET price = 0 WHERE zone = 'new'"], all),
        (&[], 0),
        (&["DELETE FROM events WHERE zone = 'new'"], all),
        (&["ALTER TABLE events ALTER price TYPE numeric USING 2 * price"], all),
        (&["TRUNCATE events"], all),
    ] {
        site.while_down(statements)?;
        assert_eq!(site.reads_for("postgres", SUMS)?, reads, "{statements:?}: {}", site.transom.process.log());
    }
    Ok(())
}

#[test]
fn a_write_that_was_open_when_the_panes_were_stored_shows() -> Result<()> {
    let mut site = start(Postgres::options(), config())?;
    site.admin.run(
        "CREATE TABLE parts (at timestamp, n int) PARTITION BY RANGE (at); CREATE TABLE rest PARTITION OF parts DEFAULT;
        CREATE TABLE early PARTITION OF parts FOR VALUES FROM (MINVALUE) TO ('2024-03-10');
        INSERT INTO parts SELECT at, 1 FROM events",
    )?;
    let query = "SELECT count(*), sum(n) FROM parts WHERE $W";
    for write in ["SAVEPOINT inner_one; INSERT INTO parts VALUES ('2024-03-09 12:00', 5)", "UPDATE early SET n = 2"] {
        site.reads_for("postgres", query)?;
        site.admin.run(&format!("BEGIN; {write}"))?;
        site.store.address.connect()?.run(LATE_ROW)?;
        let_staleness_pass();
        site.reads_for("postgres", query)?;
        site.while_down(&["COMMIT"])?;
        assert!(site.reads_for("postgres", query)? > 0);
    }
    Ok(())
}

#[test]
fn without_a_proof_stored_panes_are_not_used() -> Result<()> {
    let mut site = start(Postgres::options(), config())?;
    let all = site.reads_for("postgres", SUMS)?;
    let recycle = [LATE_ROW, "SELECT pg_switch_wal()", "CHECKPOINT"].repeat(2);
    site.while_down(&recycle)?;
    assert_eq!(site.reads_for("postgres", SUMS)?, all);
    assert!(site.transom.process.log().contains("has already been removed"));
    // What the store does after a crash.
    site.while_down(&["SELECT pg_stat_reset_shared('bgwriter'), pg_sleep(0.6)"])?;
    assert_eq!(site.reads_for("postgres", SUMS)?, all);
    site.while_down(&[])?;
    for body in files(&site.stored(), "_panes.transom") {
        fs::write(&body, &fs::read(&body)?[..200])?;
    }
    assert_eq!(site.reads_for("postgres", SUMS)?, all);
    site.while_down(&[])?;
    site.store.restart()?;
    assert_eq!(site.reads_for("postgres", SUMS)?, all);
    Ok(())
}

#[test]
fn stored_panes_serve_only_their_caller_and_only_under_the_same_rights() -> Result<()> {
    let mut site = start(Postgres::options(), config())?;
    site.admin.run(
        "CREATE USER east PASSWORD 'secret'; CREATE USER \"West\" PASSWORD 'secret'; GRANT SELECT ON events TO public;
        ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON events USING (zone = current_user);
        INSERT INTO events (at) SELECT '2020-01-01' FROM generate_series(1, 400)",
    )?;
    let all = site.reads_for("east", SUMS)?;
    site.while_down(&[LATE_ROW])?;
    assert_eq!([site.reads_for("West", SUMS)?, site.reads_for("east", SUMS)?], [all, 1]);
    site.while_down(&["ALTER POLICY own ON events USING (lower(zone) = current_user)"])?;
    assert_eq!(site.reads_for("east", SUMS)?, all);
    site.while_down(&["REVOKE SELECT ON events FROM public"])?;
    site.waiting("east")?.check(&*windowed(SUMS), "refused").map(drop)
}

#[test]
fn a_declared_table_is_read_again_only_as_far_back_as_its_lateness() -> Result<()> {
    let declared = "[[postgres.append_only]]\ntable = 'public.events'\ncolumn = 'at'\nlateness = '2h'";
    let mut site = start(Postgres::options().setting("wal_level=replica"), config().table(declared))?;
    let recent = "SELECT count(*) FROM events WHERE at > now() - interval '1 day'";
    [SUMS, recent].into_iter().try_for_each(|query| site.reads_for("postgres", query).map(drop))?;
    site.while_down(&["INSERT INTO events (at) VALUES (now() - interval '110 minutes')"])?;
    assert_eq!(site.reads_for("postgres", SUMS)?, 0);
    site.reads_for("postgres", recent).map(drop)
}

#[test]
fn keys_that_are_equal_but_written_differently_are_still_told_after_a_restart() -> Result<()> {
    let mut site = Site::start()?;
    site.admin.run("CREATE TABLE m AS SELECT timestamptz '2024-03-10' AS at, 1.0 AS n, repeat('x', 900) AS a")?;
    site.admin.run("INSERT INTO m SELECT '2020-01-01', n, a FROM m, generate_series(1, 10)")?;
    let query = "SELECT n, count(*) FROM m WHERE $W GROUP BY 1";
    site.reads_for("postgres", query)?;
    site.while_down(&["INSERT INTO m VALUES ('2024-03-11', 1.00)"])?;
    site.waiting("postgres")?.check(&*windowed(query), "imprecise").map(drop)
}

#[test]
fn a_new_replica_starts_from_the_panes_of_another() -> Result<()> {
    let bucket = Store::bucket()?;
    let config = config().in_bucket(bucket.address);
    let (site, query) = (start(Postgres::options(), config.clone())?, windowed(SUMS));
    site.reads_for("postgres", SUMS)?;
    site.transom.process.terminate()?;
    await_stored(&bucket.folder(), 1)?;
    let second = config.table("[control]\naudit = 0").start(&site.store.url())?;
    let proxied = Session::open(Address::of(&second)?, "postgres", "", &[])?;
    Pair { direct: site.store.address.connect()?, proxied }.check(&*query, "panes")?;
    assert_eq!(second.admin.metric("transom_store_reads_total", "")?, 0.0);
    Ok(())
}
