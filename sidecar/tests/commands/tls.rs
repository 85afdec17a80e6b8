//! `compare` and `warm` on a running Transom whose listener serves TLS.

#[path = "../common/authority.rs"]
mod authority;

use anyhow::Result;
use transom_harness::postgres::{Address, Postgres};
use transom_harness::{Config, Kind, Series, Store, Time, secs};

use self::authority::Authority;
use crate::setup::{Desk, assert_mentions, assert_verdicts, columns, server};

/// A server with a certificate for loopback, and a desk with its authority's certificate and a stranger's.
fn certified() -> Result<(Config, Desk)> {
    let (own, other) = (Authority::new()?, Authority::new()?);
    let (certificate, key) = own.issue("127.0.0.1")?;
    let config = server().prometheus("listen_cert_file = 'own.pem'\nlisten_key_file = 'own.key'");
    let config = config.file("own.pem", &certificate).file("own.key", &key);
    Ok((config, Desk::new()?.file("own.pem", own.pem())?.file("other.pem", other.pem())?))
}

#[track_caller]
fn assert_fails(desk: &Desk, arguments: &str, cause: &str) -> Result<()> {
    let ran = desk.run(arguments)?;
    assert_eq!(ran.status, 1, "{ran:?}");
    assert_mentions(&(ran.out + &ran.err), &[cause]);
    Ok(())
}

#[test]
fn an_http_listener_is_used_only_with_a_certificate_that_is_vouched_for() -> Result<()> {
    let (store, (config, desk)) = (Store::start(Kind::Prometheus3)?, certified()?);
    store.write(&[Series::new("m").every(Time::ORIGIN, secs(15), [2.0])])?;
    let (transom, desk) = (config.start(store.url())?, desk.file("text", "sum(m)")?);
    let settings = transom.process.folder().join("config.toml");
    let running = format!("text --to {} --config {}", Time::ORIGIN.0, settings.display());
    let via = format!("{running} --via prometheus={}", transom.client.url().replace("http:", "https:"));
    for flags in [format!("{running} --running"), via.clone()] {
        let report = desk.json(&format!("compare {flags} --via-ca-file own.pem"), 0)?;
        assert_verdicts(&report, &["line 1 same panes"]);
        assert_fails(&desk, &format!("compare {flags} --via-ca-file other.pem"), "certificate")?;
    }
    let report = desk.json(&format!("warm {running} --via-ca-file own.pem"), 0)?;
    assert_eq!(columns(&report["queries"], &["outcome"]), ["warm"]);
    assert_fails(&desk, &format!("warm {running}"), "--via-ca-file")?;
    assert_fails(&desk, &format!("warm {via}"), "certificate")
}

#[test]
fn so_is_the_listener_of_postgres() -> Result<()> {
    let (store, (config, desk)) = (Postgres::options().start()?, certified()?);
    store.address.connect()?.run("CREATE TABLE t AS SELECT timestamptz '2024-03-10 01:00Z' AS at")?;
    let transom = config.start(&store.url())?;
    let desk = desk.file("text", "SELECT count(*) FROM t WHERE at > '2024-03-10' AND at < '2024-03-11'")?;
    let running = format!("text --config {}", transom.process.folder().join("config.toml").display());
    let url = store.url().replace(&store.address.0.to_string(), &Address::of(&transom)?.0.to_string());
    let via = format!("{running} --via postgres={url}?sslmode=verify-full");
    for flags in [format!("{running} --running"), via] {
        let report = desk.json(&format!("compare {flags} --via-ca-file own.pem"), 0)?;
        assert_verdicts(&report, &["line 1 same panes"]);
        assert_fails(&desk, &format!("compare {flags} --via-ca-file other.pem"), "certificate")?;
    }
    Ok(())
}
