//! Configs as people save them, secrets, and the log.

use anyhow::{Result, ensure};
use http::Response;
use serde_json::Value;
use transom_harness::{Client, Mock, free_address, secs};

use crate::setup::{Desk, assert_mentions, server};

/// Answers with the request's credentials.
fn echo() -> Result<Mock> {
    Mock::start(|request| {
        let login = request.headers().get("authorization").map(|login| login.as_bytes().to_vec());
        Ok(Response::new(login.unwrap_or_default().into()))
    })
}

#[test]
fn a_config_saved_on_windows_loads_or_names_the_cause() -> Result<()> {
    let (store, text) = (echo()?, "# Größe\r\nmemory = '3GiB'\r\n");
    let utf16 =
        |order: fn(u16) -> [u8; 2], mark: &str| Vec::from_iter([mark, text].concat().encode_utf16().flat_map(order));
    for (bytes, expected) in [
        (format!("\u{feff}{text}").into_bytes(), "3.0 GiB"),
        (utf16(u16::to_le_bytes, "\u{feff}"), "3.0 GiB"),
        (utf16(u16::to_be_bytes, "\u{feff}"), "3.0 GiB"),
        (utf16(u16::to_le_bytes, ""), "save the file as UTF-8"),
        (b"\r\n# Gr\xf6\xdfe".to_vec(), "line 2 is neither UTF-8"),
    ] {
        let desk = Desk::before("prometheus", store.url())?.file("c.toml", bytes)?;
        assert_mentions(&desk.run("check --offline --config c.toml")?.out, &[expected]);
    }
    Ok(())
}

#[test]
fn an_upstream_without_a_scheme_names_the_one_that_it_needs() -> Result<()> {
    let address = echo()?.url().replace("http://", "");
    for (store, scheme) in [("prometheus", "http://"), ("clickhouse", "http://"), ("postgres", "postgres://")] {
        let ran = Desk::new()?.run(&format!("check --offline --{store} me:hunter2@{address}"))?;
        assert_mentions(&ran.out, &[&format!("`{store}.upstream`"), &format!("starts with {scheme}")]);
        assert!(!ran.out.contains("hunter2"));
    }
    Ok(())
}

#[test]
fn a_password_comes_from_a_variable_then_a_file_then_the_url() -> Result<()> {
    let store = echo()?;
    let from_file = server().prometheus("password_file = 'secret'").file("secret", "file\n");
    for (config, login) in [
        (server(), "Basic bWU6dXJs"),
        (from_file.clone(), "Basic bWU6ZmlsZQ=="),
        (from_file.clone().variable("TRANSOM_PROMETHEUS_PASSWORD", "[007]"), "Basic bWU6WzAwN10="),
    ] {
        assert_eq!(config.start(&store.url().replace("//", "//me:url@"))?.client.get("/")?.text(), login);
    }
    assert_mentions(&from_file.refusal(store.url())?, &["password_file", "expected a user"]);
    Ok(())
}

#[test]
fn a_syntax_error_names_its_line_without_quoting_it() -> Result<()> {
    let ran = Desk::new()?
        .file("c.toml", "[postgres]\nupstream = postgres://me:hunter2@db\n")?
        .run("serve --config c.toml")?;
    assert_mentions(&ran.err, &["c.toml", "line 2"]);
    assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    Ok(())
}

#[test]
fn the_log_is_json_throughout_if_asked_and_silent_on_requests() -> Result<()> {
    let store = echo()?;
    let mut transom = server().top("log_format = 'json'").start(store.url())?;
    let at_start = transom.process.log();
    transom.client.get("/api/v1/query?query=up")?.ok()?;
    assert_eq!(transom.process.log(), at_start);
    transom.process.terminate()?;
    transom.process.wait_for_exit(secs(30))?;
    let refusal = Desk::new()?.run("serve --log-format json --config absent.toml")?.err;
    assert_mentions(&refusal, &["ERROR", "absent.toml"]);
    for line in (transom.process.log() + &refusal).lines() {
        let event: Value = serde_json::from_str(line)?;
        ensure!(["timestamp", "level", "message"].iter().all(|key| event[key].is_string()), "{line}");
    }
    Ok(())
}

#[test]
fn the_listen_flag_is_for_the_store_that_is_set() -> Result<()> {
    let (store, address) = (echo()?, free_address()?);
    let config = server().in_front_of_clickhouse().flag(format!("--listen=localhost:{}", address.port()));
    let _transom = config.start(store.url())?;
    Client::new(format!("http://{address}"))?.get("/ping")?.ok()?;
    assert_mentions(&server().flag("--listen=:9190").refusal(store.url())?, &["listen", "0.0.0.0:9190"]);
    Ok(())
}
