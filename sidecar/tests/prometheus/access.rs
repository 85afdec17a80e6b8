//! Panes show nobody anything that the store would not show them.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, thread};

use anyhow::{Result, ensure};
use http::StatusCode;
use transom_harness::{Ask, Mock, Pair, Route, STALENESS, Series, Store, eventually, judge, mins, same_answer, secs};

use crate::setup::{
    END, REMOTE_READ, busiest, config, fleet_pair, fleet_store, minute, prometheus, recorder, response,
};

struct User {
    name: &'static str,
    password: &'static str,
    bcrypt: &'static str,
    /// The name and password as basic authentication sends them.
    token: &'static str,
}

const ANN: User = User {
    name: "ann",
    password: "ann-secret",
    bcrypt: "$2b$04$jbaKvnjiRAdTkYEQlfIU4ekEBbWyJo2524YuKpph2ffOXno0W7Lme",
    token: "YW5uOmFubi1zZWNyZXQ=",
};

const BOB: User = User {
    name: "bob",
    password: "bob-secret",
    bcrypt: "$2b$04$UU/CSzBZCUGfafxWr2/AJeyapQSV7TnQf0E8mc8FBSsD5NamkFwvK",
    token: "Ym9iOmJvYi1zZWNyZXQ=",
};

impl User {
    fn ask(&self) -> Ask {
        busiest().login(self.name, self.password)
    }

    fn in_url(&self, url: &str) -> String {
        url.replace("://", &format!("://{}:{}@", self.name, self.password))
    }
}

fn web_config(users: &[User]) -> String {
    let users: Vec<_> = users.iter().map(|user| format!("{}: '{}'", user.name, user.bcrypt)).collect();
    format!("basic_auth_users: {{{}}}", users.join(", "))
}

fn guarded_store() -> Result<Store> {
    fleet_store(prometheus().web_config(&web_config(&[ANN, BOB])).written_as(ANN.name, ANN.password))
}

fn check_refused(pair: &Pair, ask: &Ask) -> Result<()> {
    for ask in [ask, &ask.wait()] {
        let reply = pair.check(ask, Route::Upstream)?;
        ensure!(reply.status == StatusCode::UNAUTHORIZED, "{ask} got status {}", reply.status);
        ensure!(reply.header("www-authenticate").is_some(), "the store's challenge is lost");
    }
    Ok(())
}

#[test]
fn warm_panes_do_not_answer_a_caller_whom_the_store_refuses() -> Result<()> {
    let pair = Pair::start(guarded_store()?, &config())?;
    pair.check_cold_and_warm(&ANN.ask(), Route::Panes)?;
    for ask in [busiest(), busiest().login(ANN.name, "wrong"), busiest().login(BOB.name, ANN.password)] {
        check_refused(&pair, &ask)?;
    }
    pair.check(&ANN.ask(), Route::Panes).map(drop)
}

#[test]
fn a_removed_user_is_refused_within_max_staleness() -> Result<()> {
    let pair = Pair::start(guarded_store()?, &config())?;
    for user in [ANN, BOB] {
        pair.check_cold_and_warm(&user.ask(), Route::Panes)?;
    }
    // Prometheus reads this file for every request.
    pair.store.process.replace_file("web.yml", &web_config(&[ANN]))?;
    thread::sleep(STALENESS);
    pair.check(&ANN.ask(), Route::Panes)?;
    check_refused(&pair, &BOB.ask())
}

#[test]
fn each_user_fills_panes_with_their_own_credentials() -> Result<()> {
    let store = guarded_store()?;
    let (gateway, readers) = recorder(&store, |request| {
        let credentials = request.headers().get("authorization").and_then(|value| value.to_str().ok());
        (request.uri().path() == REMOTE_READ).then(|| credentials.unwrap_or("nobody").to_owned())
    })?;
    let pair = Pair::through(&gateway, store, &config())?;
    for user in [ANN, BOB] {
        pair.check_cold_and_warm(&user.ask(), Route::Panes)?;
    }
    let expected = BTreeSet::from([ANN, BOB].map(|user| format!("Basic {}", user.token)));
    assert_eq!(BTreeSet::from_iter(readers.try_iter()), expected);
    Ok(())
}

#[test]
fn whatever_header_picks_the_tenant_also_scopes_panes() -> Result<()> {
    let mut stores = Vec::new();
    for value in [1.0, 2.0] {
        let store = prometheus().start()?;
        store.write(&[Series::new("m").every(minute(0), mins(1), [value; 150])])?;
        stores.push(store);
    }
    let ask = Ask::instant("max_over_time(m[2h])", END);
    // The last stands for a gateway's own header, which Transom cannot know.
    for header in ["X-Scope-OrgID", "Authorization", "Cookie", "X-Team"] {
        let (red, blue) = (stores[0].client.clone(), stores[1].client.clone());
        let gateway = Mock::start(move |request| match request.headers().get(header) {
            Some(tenant) if tenant == "red" => red.relay(request),
            Some(tenant) if tenant == "blue" => blue.relay(request),
            _ => response(StatusCode::FORBIDDEN, "no such tenant"),
        })?;
        let transom = config().start(gateway.url())?;
        for ask in [&ask.wait(), &ask] {
            for (tenant, value) in [("red", 1.0), ("blue", 2.0)] {
                let reply = transom.client.ask(&ask.header(header, tenant))?.by(Route::Panes)?;
                assert_eq!(reply.answer()?.single()?, value, "{header}: {tenant}");
            }
            for stranger in [ask, &ask.header(header, "green")] {
                assert_eq!(transom.client.ask(stranger)?.by(Route::Upstream)?.status, StatusCode::FORBIDDEN);
            }
        }
    }
    Ok(())
}

#[test]
fn headers_that_only_trace_a_request_do_not_scope_panes() -> Result<()> {
    let pair = fleet_pair()?;
    let from_panel = |id: u32| {
        let traced = busiest().header("traceparent", format!("00-{id:032x}-{id:016x}-01"));
        ["User-Agent", "X-Panel-Id", "X-Dashboard-Uid", "X-Request-Id"]
            .iter()
            .fold(traced, |ask, name| ask.header(name, id))
    };
    pair.check(&from_panel(1).wait(), Route::Panes)?;
    pair.check(&from_panel(2), Route::Panes).map(drop)
}

#[test]
fn transoms_own_identity_serves_only_callers_who_bring_none() -> Result<()> {
    let store = guarded_store()?;
    let pair = Pair { transom: config().start(&ANN.in_url(store.url()))?, store };
    let expected = pair.store.client.ask(&ANN.ask())?.ok()?;
    for (ask, route) in [(busiest().bypass(), Route::Upstream), (busiest().wait(), Route::Panes)] {
        let actual = pair.transom.client.ask(&ask)?.by(route)?;
        same_answer(&pair.store.client, &ANN.ask(), &expected, &actual)?;
    }
    check_refused(&pair, &busiest().login(BOB.name, "wrong"))
}

#[test]
fn a_declared_query_is_filled_with_transoms_own_identity() -> Result<()> {
    let store = guarded_store()?;
    let (gateway, readers) = recorder(&store, |request| {
        (request.uri().path() == REMOTE_READ).then(|| request.headers().get("authorization").cloned())
    })?;
    let declared = config().table(&format!("[[query]]\npromql = '{}'", busiest().query));
    let _transom = declared.start(&ANN.in_url(gateway.url()))?;
    assert_eq!(readers.recv_timeout(secs(30))?, Some(format!("Basic {}", ANN.token).parse()?));
    Ok(())
}

#[test]
fn secrets_reach_no_log_page_or_file() -> Result<()> {
    let mut store = guarded_store()?;
    let mut transom = config().variable("RUST_LOG", "transom=trace").start(&ANN.in_url(store.url()))?;
    let mut shown = String::new();
    for ask in [busiest().wait(), BOB.ask().wait()] {
        transom.client.ask(&ask)?.by(Route::Panes)?;
    }
    // Errors are where a URL or a header is most easily printed.
    store.process.kill();
    for ask in [busiest().wait(), BOB.ask().wait()] {
        shown += &eventually(secs(30), || transom.client.ask(&ask)?.by(Route::Upstream))?.text();
    }
    for page in ["/", "/metrics"] {
        shown += &transom.admin.get(page)?.text();
    }
    transom.process.terminate()?;
    transom.process.wait_for_exit(secs(30))?;
    shown += &(transom.process.log() + &contents(&transom.process.folder().join("data"))?);
    for secret in [ANN, BOB].iter().flat_map(|user| [user.password, user.token]) {
        assert!(!shown.contains(secret), "{secret} is in:\n{shown}");
    }
    Ok(())
}

/// The text of every file at or under `path`.
fn contents(path: &Path) -> Result<String> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| contents(&entry?.path())).collect()
    } else if path.is_file() {
        Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
    } else {
        Ok(String::new())
    }
}

#[test]
fn a_parameter_that_picks_the_tenant_is_never_answered_from_anothers_data() -> Result<()> {
    let mut stores = Vec::new();
    for value in [1.0, 2.0] {
        let store = prometheus().start()?;
        store.write(&[Series::new("m").every(minute(0), mins(1), [value; 150])])?;
        stores.push(store);
    }
    let (usual, other) = (stores[0].client.clone(), stores[1].client.clone());
    let gateway = Mock::start(move |request| {
        if request.uri().query().is_some_and(|query| query.contains("tenant=b")) { &other } else { &usual }
            .relay(request)
    })?;
    let transom = config().start(gateway.url())?;
    let instant = Ask::instant("max(m)", END).by_get().wait();
    let range = Ask::range("max(m)", minute(10), END, mins(1)).by_get().wait();
    for (ask, route) in [(&instant, Route::Upstream), (&range, Route::Steps), (&range, Route::Steps)] {
        for (ask, route, store) in [(ask, Route::Panes, &stores[0]), (&ask.param("tenant", "b"), route, &stores[1])] {
            judge(&store.client, ask, &transom.client.ask(ask)?.by(route)?)?;
        }
    }
    Ok(())
}
