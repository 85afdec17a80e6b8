//! Real clients get their answers from panes.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio_postgres::NoTls;
use transom_harness::block_on;
use transom_harness::postgres::Address;

use crate::setup::{Site, windowed};

type Row = (SystemTime, Option<String>, i64, f64);

async fn hours(address: Address) -> Result<(Vec<Row>, Option<String>)> {
    let (client, connection) = tokio_postgres::connect(&address.url("postgres"), NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute("SET transom.mode = wait").await?;
    let sql = "SELECT date_trunc('hour', at), zone, sum(bytes), max(took) * $3 FROM events
        WHERE at BETWEEN $1 AND $2 AND code > $4 AND ok = $5 GROUP BY 1, 2 ORDER BY 1, 2 LIMIT $6";
    let (mut rows, start) = (Vec::new(), SystemTime::UNIX_EPOCH + Duration::from_micros(1_710_000_000_123_456));
    for length in [10_000, 90_000] {
        let end = start + Duration::from_secs(length);
        let found = client.query(sql, &[&start, &end, &0.1f64, &100i16, &true, &50i64]).await?;
        rows.extend(found.iter().map(|row| (row.get(0), row.get(1), row.get(2), row.get(3))));
    }
    Ok((rows, client.query_one("SELECT current_setting('transom.route', true)", &[]).await?.get(0)))
}

#[test]
fn tokio_postgres_sends_and_reads_binary() -> Result<()> {
    let site = Site::events()?;
    let ((got, route), (want, _)) = (block_on(hours(site.proxy))?, block_on(hours(site.store.address))?);
    assert_eq!((got, route.as_deref()), (want, Some("panes")));
    Ok(())
}

#[test]
fn psycopg_binds_times_intervals_and_arrays_before_and_after_it_prepares() -> Result<()> {
    let site = Site::events()?;
    let sql = "SELECT date_trunc('day', at), zone, avg(price), max(took) FROM events WHERE at >= %s AND at < %s + %s
        AND zone = ANY (%s) GROUP BY 1, 2 HAVING count(*) > %s ORDER BY 1, 2";
    let bounds = ["2024-03-09T07:13:41.250+05:30", "2024-03-11T16:02:07+00:00"];
    let (got, want) = (site.proxy.psycopg(sql, bounds)?, site.store.address.psycopg(sql, bounds)?);
    assert!(want.contains("Decimal"), "{want}");
    assert_eq!(got, want.replace("route [(None,)]", "route [('panes',)]"));
    Ok(())
}

#[test]
fn psql_prints_the_same() -> Result<()> {
    let site = Site::events()?;
    let query = windowed("SELECT zone, avg(price), max(at) FROM events WHERE $W GROUP BY 1 ORDER BY 1");
    let wait = [("PGOPTIONS", "-c transom.mode=wait")];
    let want = site.store.address.run("psql", &["-X", "-c", r"\d events", "-c", &query], &[])?;
    let got = site.proxy.run("psql", &["-X", "-c", r"\d events", "-c", &query, "-c", "SHOW transom.route"], &wait)?;
    assert!(got.strip_prefix(&want).is_some_and(|rest| rest.contains("panes")), "{got}");
    Ok(())
}
