//! `transom check`, on stores that are sound and on stores with each fault that it knows.

use anyhow::Result;
use http::{Response, StatusCode};
use transom_harness::postgres::Postgres;
use transom_harness::{ClickHouse, Kind, Mock, Store, free_address};

use crate::setup::{Desk, assert_mentions, columns};

/// What is not `ok`, a line each. The store must have had `count` checks.
fn faults(desk: &Desk, flags: &str, status: i32, count: usize) -> Result<String> {
    let report = desk.json(format!("check {flags}").trim(), status)?;
    let of_stores = columns(&report["checks"], &["subject"]).iter().filter(|subject| *subject != "settings").count();
    assert_eq!(of_stores, count, "{report:#}");
    let mut lines = columns(&report["checks"], &["level", "check", "found", "fix"]);
    lines.retain(|line| !line.starts_with("ok"));
    Ok(lines.join("\n"))
}

#[test]
fn prometheus_passes_and_each_closed_page_is_named() -> Result<()> {
    let store = Store::start(Kind::Prometheus3)?;
    assert_eq!(faults(&Desk::before("prometheus", &format!("{}/", store.url()))?, "--strict", 0, 4)?, "");
    let client = store.client.clone();
    let gateway = Mock::start(move |request| match request.uri().path() {
        _ if !request.headers().contains_key("x-token") => Ok(Response::builder().status(401).body("who?".into())?),
        "/api/v1/read" | "/metrics" => Ok(Response::builder().status(StatusCode::FORBIDDEN).body("".into())?),
        _ => client.relay(request),
    })?;
    let desk = Desk::before("prometheus", gateway.url())?;
    assert_mentions(&faults(&desk, "", 0, 2)?, &["warning login", "--prometheus-header"]);
    let found = faults(&desk, "--strict --prometheus-header X-Token:~t", 3, 4)?;
    assert_mentions(
        &found,
        &["warning remote read 403", "POST /api/v1/read", "warning change tracking", "GET /metrics"],
    );
    for (url, fix) in [
        (format!("{}/api/v1", store.url()), "without /graph"),
        (format!("{}/graph", store.url()), "without /graph"),
        (store.url().replace("http:", "https:"), "start `upstream` with http://"),
        (format!("http://{}", free_address()?), "check that the store runs"),
    ] {
        let desk = Desk::before("prometheus", &url)?;
        assert_mentions(&faults(&desk, "", 3, 1)?, &["failure reachable", fix]);
    }
    Ok(())
}

#[test]
fn the_cause_is_named_where_panes_do_not_reproduce_a_store() -> Result<()> {
    let flagged =
        Store::options(Kind::Prometheus3).flag("--enable-feature=exemplar-storage,promql-delayed-name-removal");
    for (store, cause) in [
        (flagged.start()?, "take promql-delayed-name-removal out"),
        (Store::start(Kind::VictoriaMetrics)?, "does not show itself to be a Prometheus"),
    ] {
        assert_mentions(&faults(&Desk::before("prometheus", store.url())?, "", 0, 2)?, &["warning version", cause]);
    }
    Ok(())
}

#[test]
fn clickhouse_passes_and_a_users_wants_are_named() -> Result<()> {
    let store = ClickHouse::start()?;
    assert_eq!(faults(&Desk::before("clickhouse", store.client.url())?, "--strict", 0, 4)?, "");
    store.run("CREATE USER ann")?;
    store.run("GRANT SELECT ON default.* TO ann")?;
    store.set_password("ann", "007")?;
    let desk = Desk::before("clickhouse", &store.client.url().replace("//", "//ann@"))?;
    assert_mentions(&faults(&desk, "", 3, 2)?, &["failure login", "Authentication failed"]);
    let found = faults(&desk.variable("TRANSOM_CLICKHOUSE_PASSWORD", "007"), "--clickhouse-param final=1", 0, 4)?;
    assert_mentions(&found, &["warning settings final", "profile"]);
    Ok(())
}

#[test]
fn postgres_passes_and_what_keeps_it_from_decoding_is_named() -> Result<()> {
    let store = Postgres::options().start()?;
    let mut admin = store.address.connect()?;
    admin.run("CREATE USER watcher PASSWORD 'p@ss word'")?;
    let desk = Desk::before("postgres", &format!("{}/", store.address.url("watcher")))?;
    assert_mentions(&faults(&desk, "", 3, 2)?, &["failure login", "password_file"]);
    let desk = desk.file("password", "p@ss word\r\n")?.variable("TRANSOM_POSTGRES_PASSWORD_FILE", "password");
    assert_mentions(&faults(&desk, "", 0, 4)?, &["warning change tracking", "ALTER ROLE \"watcher\" REPLICATION"]);
    admin.run("ALTER ROLE watcher REPLICATION")?;
    assert_eq!(faults(&desk, "--strict", 0, 4)?, "");
    let plain = Postgres::options().setting("wal_level=replica").setting("transform_null_equals=on").start()?;
    let found = faults(&Desk::before("postgres", &plain.url())?, "", 0, 4)?;
    assert_mentions(&found, &["warning version", "ALTER SYSTEM SET wal_level = logical", "append_only"]);
    Ok(())
}

#[test]
fn wrong_settings_fail_without_a_store_being_reached() -> Result<()> {
    let desk = || Desk::before("prometheus", &format!("http://{}", free_address()?));
    let same = free_address()?.to_string();
    for (desk, words) in [
        (Desk::new()?.file("c", "")?, "no store is set"),
        (desk()?.file("c", "memroy = '1GiB'")?, "memroy"),
        (desk()?.file("c", "[[query]]\npromql = 'sum(('")?, "promql"),
        (desk()?.file("c", "[prometheus]\nca_file = 'absent.pem'")?, "absent.pem"),
        (desk()?.file("c", "data_dir = '.'")?, "failure data_dir"),
        (
            desk()?.file("c", "")?.variable("TRANSOM_ADMIN_LISTEN", &same).variable("TRANSOM_PROMETHEUS_LISTEN", &same),
            "two listeners",
        ),
    ] {
        assert_mentions(&faults(&desk, "--offline --config c", 3, 0)?, &[words]);
        assert!(!desk.folder.path().join("plugins").exists(), "{words}");
    }
    let desk = desk()?.file("c", "data_dir = 'new'")?;
    assert_mentions(&desk.run("check --offline --config c")?.out, &["0 failures, 0 warnings"]);
    assert!(!desk.folder.path().join("new").exists());
    Ok(())
}

#[test]
fn a_bucket_is_tried_and_left_as_it_was() -> Result<()> {
    let (store, bucket) = (Store::start(Kind::Prometheus3)?, Store::bucket()?);
    let [secret, key] = bucket.secrets();
    let desk = |name: &str, endpoint: &str, secret: &str| {
        let section = format!("[storage]\nurl = 's3://{name}/a'\nendpoint = '{endpoint}'\nscope_key = '{key}'");
        let desk = Desk::before("prometheus", store.url())?.variable("AWS_ACCESS_KEY_ID", "transom");
        let desk = desk.variable("AWS_SECRET_ACCESS_KEY", secret).variable("NO_PROXY", "127.0.0.1");
        desk.variable("AWS_SESSION_TOKEN", "").variable("AWS_REGION", "").file("c", section)
    };
    let endpoint = format!("http://{}", bucket.address);
    assert_eq!(faults(&desk("panes", &endpoint, secret)?, "--strict --config c", 0, 5)?, "");
    assert_eq!(std::fs::read_dir(bucket.folder())?.count(), 0);
    // Amazon's reply to an expired token repeats it.
    let expired = "<Error><Code>ExpiredToken</Code><Message>Too old.</Message><Token-0>hunter2</Token-0></Error>";
    let amazon = Mock::start(move |_| Ok(Response::builder().status(400).body(expired.into())?))?;
    for (desk, fix) in [
        (desk("absent", &endpoint, secret)?, "create the bucket"),
        (desk("panes", &endpoint, "hunter2")?, "correct `secret_access_key`"),
        (desk("panes", &format!("http://{}", free_address()?), secret)?, "check that the server runs"),
        (desk("panes", amazon.url(), secret)?, "Too old. renew AWS_SESSION_TOKEN"),
    ] {
        let found = faults(&desk, "--config c", 0, 5)?;
        assert_mentions(&found, &["warning bucket", fix]);
        assert!(!found.contains("hunter2") && !found.contains(secret), "{found}");
    }
    assert_mentions(&faults(&desk("panes", &endpoint, "")?, "--offline --config c", 3, 0)?, &["secret_access_key"]);
    Ok(())
}
