//! Queries mean what they mean to PostgreSQL. Each is asked cold and warm, in text and in binary.

use anyhow::{Result, ensure};
use transom_harness::postgres::{Pair, Script};

use crate::setup::{Site, windowed};

/// Each line is a route and a query. Every line is tried before any failure is reported.
fn check(pair: &mut Pair, lines: &str) -> Result<()> {
    let mut failures = Vec::new();
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (route, sql) = line.split_once(' ').map(|(route, sql)| (route, windowed(sql))).unwrap();
        if route == "do" {
            pair.agree(&*sql)?.ok()?;
            continue;
        }
        let in_binary = Script::default().parse("", &sql).run("", &[], true).sync();
        let outcome = [Script::from(&*sql), in_binary].into_iter().try_for_each(|script| {
            let replies = pair.check(script, route)?;
            ensure!(route != "panes" || replies.ok()?.tags().contains('D') != sql.ends_with("-- empty"), "rows: {sql}");
            Ok(())
        });
        failures.extend(outcome.err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), failures.join("\n\n"));
    Ok(())
}

#[test]
fn aggregates_and_arithmetic() -> Result<()> {
    check(&mut Site::events()?.waiting("postgres")?, include_str!("scripts/aggregates.txt"))
}

#[test]
fn times_and_zones() -> Result<()> {
    check(&mut Site::events()?.waiting("postgres")?, include_str!("scripts/times.txt"))
}

#[test]
fn ranks_joins_and_subqueries() -> Result<()> {
    check(&mut Site::events()?.waiting("postgres")?, include_str!("scripts/relations.txt"))
}

#[test]
fn what_cannot_be_proved_is_forwarded() -> Result<()> {
    let mut site = Site::events()?;
    site.admin.run(
        "CREATE VIEW recent AS TABLE events; CREATE UNLOGGED TABLE scratch AS TABLE events;
        CREATE MATERIALIZED VIEW frozen AS TABLE events; CREATE SCHEMA mine;
        CREATE FUNCTION mine.abs(numeric, int = 0) RETURNS numeric RETURN 7;
        CREATE FUNCTION mine.round(float8, int) RETURNS numeric RETURN 7",
    )?;
    check(&mut site.waiting("postgres")?, include_str!("scripts/forwarded.txt"))
}

#[test]
fn text_is_ordered_by_the_stores_collations() -> Result<()> {
    let mut site = Site::start()?;
    site.admin.run("CREATE DATABASE words TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")?;
    let settings = [("database", "words"), ("transom.mode", "wait")];
    let open = |address| transom_harness::postgres::Session::open(address, "postgres", "", &settings);
    let mut pair = Pair { direct: open(site.store.address)?, proxied: open(site.proxy)? };
    pair.direct.run(
        r#"CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        CREATE TABLE words (at timestamptz, usual text, plain text COLLATE "C", swedish text COLLATE "sv-x-icu",
            loose text COLLATE loose);
        INSERT INTO words SELECT timestamptz '2024-03-10' + n * interval '1 h', word, word, word, word
        FROM unnest('{b,A,a,B,ä,z,Z,_x,NULL,é,e}'::text[]) WITH ORDINALITY listed (word, n)"#,
    )?;
    check(
        &mut pair,
        "panes SELECT usual, count(*) FROM words WHERE $W GROUP BY 1 ORDER BY 1
        panes SELECT usual, count(*) FROM words WHERE $W AND usual > 'a' GROUP BY 1 ORDER BY 2, 1 DESC LIMIT 5
        panes SELECT plain, min(plain), count(*) FROM words WHERE $W GROUP BY 1 ORDER BY 1
        panes SELECT count(DISTINCT swedish) FROM words WHERE $W
        unsupported SELECT swedish, count(*) FROM words WHERE $W GROUP BY 1 ORDER BY 1
        unsupported SELECT max(usual) FROM words WHERE $W
        unsupported SELECT count(DISTINCT loose) FROM words WHERE $W",
    )
}

#[test]
fn corners_of_names_joins_and_numbers() -> Result<()> {
    let mut site = Site::events()?;
    site.admin.run(r#"ALTER TABLE events RENAME zone TO "user""#)?;
    check(
        &mut site.waiting("postgres")?,
        "unsupported SELECT e.user, count(*) FROM events e WHERE $W GROUP BY e.user ORDER BY 1
        panes SELECT code % 200 AS code, count(*) FROM events WHERE $W GROUP BY (code) ORDER BY 1, 2
        panes SELECT code, count(*) FROM events WHERE $W GROUP BY 1 HAVING avg(code) / sum(total) < 1000000000 ORDER BY 1
        panes SELECT code FROM events WHERE $W GROUP BY 1 HAVING percentile_cont(0.13) WITHIN GROUP (ORDER BY code) = code ORDER BY 1
        unsupported WITH s AS (SELECT code, count(*) FROM events WHERE $W GROUP BY 1) SELECT count(*) FROM s x, s y FULL JOIN s z ON y.code = z.code + 300
        unsupported SELECT 1 FROM (SELECT code, count(*) FROM events WHERE $W GROUP BY 1) s HAVING true
        imprecise SELECT count(DISTINCT round(a)) FROM (SELECT code, (min(code) - 350)::float8 / 1000 AS a FROM events WHERE $W GROUP BY 1) s",
    )?;
    site.waiting("postgres")?
        .agree(&*windowed("SELECT bytes isnull, count(*) FROM events WHERE $W AND bytes = 7 GROUP BY bytes"))
        .map(drop)
}

#[test]
fn sums_of_floats_overflow_as_the_stores_do() -> Result<()> {
    let mut site = Site::start()?;
    site.admin.run(
        "CREATE TABLE big (at timestamptz, kind text, x float8);
        INSERT INTO big SELECT timestamptz '2024-03-10' + step * place, kind, x FROM (VALUES
            ('near', interval '1 s', ARRAY[1e308, 1e308]), ('far', '9 h', ARRAY[1e308, 1e308]),
            ('back', '9 h', ARRAY[1e308, 1e308, -1.5e308]), ('fits', '9 h', ARRAY[8e307, 8e307]),
            ('wide', '9 h', ARRAY[1e200, 3e200]), ('even', '9 h', ARRAY[1e200, -1e200]), ('close', '1 s', ARRAY[1e200, -1e200])
        ) cases (kind, step, xs), unnest(xs) WITH ORDINALITY terms (x, place)",
    )?;
    let mut pair = site.waiting("postgres")?;
    for (call, kind, overflows) in [
        ("sum", "near", true),
        ("sum", "far", true),
        ("sum", "back", true),
        ("sum", "fits", false),
        ("avg", "wide", true),
        ("avg", "even", true),
        ("avg", "close", true),
    ] {
        let replies = pair.agree(&*windowed(&format!("SELECT {call}(x) FROM big WHERE $W AND kind = '{kind}'")))?;
        assert_eq!(replies.report(b'E').is_some_and(|error| error.contains("overflow")), overflows, "{kind}");
        assert_eq!(pair.proxied.route()? == "panes", !overflows, "{kind}");
    }
    Ok(())
}

#[test]
fn thresholds_with_the_same_digits_are_told_apart() -> Result<()> {
    let mut site = Site::start()?;
    site.admin
        .run("CREATE TABLE m AS SELECT timestamptz '2024-03-10 12:00' AS at, n FROM generate_series(1, 2000) n")?;
    let mut pair = site.waiting("postgres")?;
    for threshold in ["19.95", "1.995", "199.5", "1995"] {
        let rows = "m WHERE at >= '2024-03-09' AND at < '2024-03-12'";
        pair.check(&*format!("SELECT n FROM {rows} GROUP BY n HAVING avg(n) < {threshold} ORDER BY n"), "panes")?;
    }
    Ok(())
}
