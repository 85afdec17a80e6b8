//! Panes that are read back show nobody anything that the store would not show them.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use http::{Response, StatusCode};
use transom_harness::{Ask, Client, Mock, Route, Transom, judge};

use crate::setup::{Site, await_stored, files, history, objects, prometheus};

const ANN: &str = "Bearer ann-secret-token";
const BOB: &str = "Bearer bob-secret-token";
/// The login `me:own-secret`.
const OWN: &str = "Basic bWU6b3duLXNlY3JldA==";

type Rights = Arc<Mutex<HashMap<&'static str, Client>>>;

/// A gateway that picks a store by the caller's credentials.
fn gateway(rights: &Rights) -> Result<Mock> {
    let rights = rights.clone();
    Mock::start(move |request| {
        let shown = request.headers().get("authorization").and_then(|value| value.to_str().ok()).unwrap_or_default();
        let store = rights.lock().unwrap().get(shown).cloned();
        match store {
            Some(store) => store.relay(request),
            None => Ok(Response::builder().status(StatusCode::UNAUTHORIZED).body("who?".into())?),
        }
    })
}

fn check_refused(transom: &Transom, ask: &Ask) -> Result<()> {
    for ask in [ask, &ask.wait()] {
        ensure!(transom.client.ask(ask)?.by(Route::Upstream)?.status == StatusCode::UNAUTHORIZED);
    }
    Ok(())
}

#[test]
fn stored_panes_go_only_to_their_own_caller_and_only_while_the_store_accepts_it() -> Result<()> {
    let (mut site, bobs) = (Site::start(prometheus())?, prometheus().start()?);
    bobs.write(&history(site.end, 2))?;
    let rights = Rights::new(
        [(ANN, site.store.client.clone()), (BOB, bobs.client.clone())].into_iter().collect::<HashMap<_, _>>().into(),
    );
    let gateway = gateway(&rights)?;
    site.upstream = gateway.url().into();
    let [ann, bob, stranger] = [ANN, BOB, "Bearer wrong"].map(|token| site.open_sums().header("Authorization", token));
    site.learn(std::slice::from_ref(&ann))?;

    let transom = site.transom()?;
    [&stranger, &site.open_sums()].into_iter().try_for_each(|ask| check_refused(&transom, ask))?;
    judge(&bobs.client, &bob, &transom.client.ask(&bob)?.by(Route::Upstream)?)?;
    judge(&bobs.client, &bob, &transom.client.ask(&bob.wait())?.by(Route::Panes)?)?;
    site.check(&transom, &ann.tenant("other"), Route::Upstream)?;
    site.check_warm(&transom, &ann)?;
    await_stored(site.data_dir.path(), 2, 2)?;
    let mut written = transom.process.log().into_bytes();
    drop(transom);

    rights.lock().unwrap().remove(ANN);
    let transom = site.transom()?;
    let plans = objects(&transom, "read")?;
    check_refused(&transom, &ann)?;
    ensure!(objects(&transom, "read")? <= plans.max(2.0), "panes were read for a caller whom the store refuses");
    judge(&bobs.client, &bob, &transom.client.ask(&bob)?.by(Route::Panes)?)?;
    drop(transom);

    let key = fs::read_to_string(site.data_dir.path().join("keys/scope"))?;
    for file in files(&site.data_dir.path().join("panes")) {
        written.extend(fs::read(&file)?.into_iter().chain(file.to_string_lossy().bytes()));
    }
    let written = String::from_utf8_lossy(&written);
    ensure!(written.contains("sum_over_time") && !written.contains("secret") && !written.contains(&key));
    Ok(())
}

#[test]
fn series_that_a_gateway_has_begun_to_hide_do_not_come_back() -> Result<()> {
    [true, false].into_iter().try_for_each(check_hidden_series)
}

/// Without new samples, nothing else has the stored tiles compared with the store.
fn check_hidden_series(has_new_samples: bool) -> Result<()> {
    let (mut site, limited) = (Site::start(prometheus())?, prometheus().start()?);
    limited.write(&history(site.end, 1)[..3])?;
    let shown = Arc::new(Mutex::new(site.store.client.clone()));
    let (data, pages) = (shown.clone(), site.store.client.clone());
    let gateway = Mock::start(move |request| {
        let is_data = ["/api/v1/read", "/api/v1/series", "/api/v1/query"].contains(&request.uri().path());
        let store = if is_data { data.lock().unwrap().clone() } else { pages.clone() };
        store.relay(request)
    })?;
    site.upstream = gateway.url().into();
    site.learn(&[site.sums()])?;
    if has_new_samples {
        site.scrape()?;
    }
    *shown.lock().unwrap() = limited.client.clone();
    judge(&limited.client, &site.sums(), &site.transom()?.client.ask(&site.sums())?.by(Route::Panes)?).map(drop)
}

#[test]
fn panes_that_were_filled_as_one_own_identity_are_not_another_ones() -> Result<()> {
    let mut site = Site::start(prometheus())?;
    let limited = prometheus().start()?;
    limited.write(&history(site.end, 2)[..3])?;
    // The second login is `me:other`.
    let rights = HashMap::from([(OWN, site.store.client.clone()), ("Basic bWU6b3RoZXI=", limited.client.clone())]);
    let gateway = gateway(&Rights::new(rights.into()))?;
    site.upstream = gateway.url().replace("://", "://me:own-secret@");
    site.learn(&[site.sums()])?;
    site.check_warm(&site.transom()?, &site.sums())?;
    let transom = site.config.start(&gateway.url().replace("://", "://me:other@"))?;
    judge(&limited.client, &site.sums(), &transom.client.ask(&site.sums())?.by(Route::Upstream)?)?;
    check_refused(&site.config.start(gateway.url())?, &site.sums())
}
