//! Logging in, and TLS on both sides.

#[path = "../common/authority.rs"]
mod authority;

use anyhow::Result;
use transom_harness::Config;
use transom_harness::postgres::{Address, Postgres, Session};

use self::authority::Authority;
use crate::setup::{Site, config};

const IS_ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

fn showing((certificate, key): &(String, String)) -> Config {
    let files = config().file("shown.crt", certificate).file("shown.key", key);
    files.postgres("listen_cert_file = 'shown.crt'\nlisten_key_file = 'shown.key'")
}

/// Whether the store sees the session as encrypted, or why `psql` could not connect.
fn log_in(address: Address, options: &str) -> String {
    let printed = address.run("psql", &["-XAtc", IS_ENCRYPTED, &format!("user=ann password=secret {options}")], &[]);
    printed.map_or_else(|error| error.to_string(), |printed| printed.trim().into())
}

#[test]
fn the_store_checks_passwords_by_any_method() -> Result<()> {
    let rules = Postgres::options().rule("host all old 127.0.0.1/32 md5").rule("host all bare 127.0.0.1/32 password");
    let mut site = Site::with(rules, config())?;
    site.admin.run("CREATE USER ann PASSWORD 'secret'; CREATE USER bare PASSWORD 'secret'")?;
    site.admin.run("SET password_encryption = md5; CREATE USER old PASSWORD 'secret'")?;
    for user in ["ann", "old", "bare"] {
        assert_eq!(log_in(site.proxy, &format!("user={user}")), "f");
        assert!(log_in(site.proxy, &format!("user={user} password=wrong")).contains("authentication failed"));
    }
    let missing = Session::open(site.proxy, "ann", "secret", &[("database", "none")]);
    assert!(missing.is_err_and(|error| error.to_string().contains("3D000")));
    assert!(!site.transom.process.log().contains("secret"));
    Ok(())
}

#[test]
fn encryption_and_channel_binding_are_kept_or_fail_aloud() -> Result<()> {
    let (authority, stranger) = (Authority::new()?, Authority::new()?);
    let (stores, other) = (authority.issue("127.0.0.1")?, authority.issue("127.0.0.1")?);
    let rules = Postgres::options().tls(&stores.0, &stores.1).rule("hostnossl all strict 127.0.0.1/32 reject");
    let mut site = Site::with(rules, showing(&stores).file("ca.crt", &authority.pem()))?;
    site.admin.run("CREATE USER ann PASSWORD 'secret'; CREATE USER strict PASSWORD 'secret'")?;
    let verified = format!("sslmode=verify-full sslrootcert={}/ca.crt", site.transom.process.folder().display());
    assert_eq!(log_in(site.proxy, &format!("{verified} channel_binding=require")), "t");
    assert_eq!(log_in(site.proxy, "sslmode=disable"), "f");
    assert!(log_in(site.proxy, "sslmode=disable user=strict").contains("pg_hba.conf rejects"));

    let url = format!("{}?sslmode=verify-full", site.store.url());
    let trusting = |ca: &str| showing(&other).file("ca.crt", ca).postgres("ca_file = 'ca.crt'").start(&url);
    let (transom, wary) = (trusting(&authority.pem())?, trusting(&stranger.pem())?);
    let proxy = Address::of(&transom)?;
    assert!(log_in(proxy, "sslmode=require").contains("channel binding cannot pass"));
    assert_eq!(log_in(proxy, &format!("{verified} channel_binding=disable")), "t");
    assert_eq!(log_in(proxy, "sslmode=disable"), "t");
    assert!(log_in(Address::of(&wary)?, "").contains("invalid peer certificate"));
    Ok(())
}

#[test]
fn settings_that_would_weaken_the_stores_rules_are_refused() -> Result<()> {
    let url = "postgres://me:hunter2@127.0.0.1:1/db";
    for (config, url, expected) in [
        (config().variable("TRANSOM_POSTGRES_LISTEN", "0.0.0.0:0"), url, "expected `clients`"),
        (config().postgres("listen_cert_file = 'a'"), url, "listen_key_file"),
        (config(), &format!("{url}?sslmode=allow"), "sslmode"),
    ] {
        let printed = config.refusal(url)?;
        assert!(printed.contains(expected) && !printed.contains("hunter2"), "{printed}");
    }
    Ok(())
}
