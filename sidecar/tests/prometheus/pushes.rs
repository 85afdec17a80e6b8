//! Remote write: pushed samples spare reads, and change no answer unless the config accepts a lag.

use std::cell::Cell;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use http::{Method, StatusCode};
use transom_harness::{
    Ask, Config, Kind, Mock, Pair, Route, STALENESS, Series, Store, Time, Value, eventually, judge, millis, mins, secs,
    send,
};

use crate::routes::{PATIENCE, judge_live};
use crate::scrapes::Targets;
use crate::setup::{VERSIONS, config, prometheus};

const TOKEN: &str = "a-token-for-the-tests";
const PUSH_PATH: &str = "/transom/v1/write";
const PODS: [&str; 2] = [r#"m{pod="a"}"#, r#"m{pod="b"}"#];

fn receiving(keys: &str) -> Config {
    config()
        .file("token", &format!("{TOKEN}\n"))
        .table(&format!("[prometheus.remote_write]\ntoken_file = 'token'\n{keys}"))
}

fn history(pods: &[&str]) -> Vec<Series> {
    pods.iter().map(|pod| Series::new(pod).every(Time::now() - mins(10), mins(1), [1.0; 10])).collect()
}

/// A pair whose feed of `m` has a head, and so listens to pushes.
fn listening(store: Store, config: &Config) -> Result<Pair> {
    store.write(&history(&PODS))?;
    let pair = Pair::start(store, config)?;
    pair.check(&Ask::instant("m", Time::now()).wait(), Route::Panes).map(|_| pair)
}

fn count(pair: &Pair, name: &str, label: &str) -> Result<f64> {
    pair.transom.admin.metric(&format!("transom_{name}_total"), label)
}

fn check_now(pair: &Pair) -> Result<()> {
    let queries = ["m", "timestamp(m)", "sum_over_time(m[20m])", "count_over_time(m[20m])"];
    queries.iter().try_for_each(|query| pair.check(&Ask::instant(*query, Time::now()).wait(), Route::Panes).map(drop))
}

fn in_threads<T: Send>(cases: impl IntoIterator<Item = T>, run: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let runs: Vec<_> = cases.into_iter().map(|case| scope.spawn(|| run(case))).collect();
        runs.into_iter().try_for_each(|run| run.join().expect("no panic"))
    })
}

#[test]
fn the_endpoint_is_off_by_default_and_needs_a_token() -> Result<()> {
    let store = prometheus().start()?;
    let off = config().start(store.url())?;
    let reply = send(off.client.request(Method::POST, PUSH_PATH))?.because("not-a-query")?;
    assert_eq!(reply.status, StatusCode::NOT_FOUND);
    for (config, cause) in [
        (config().table("[prometheus.remote_write]"), "TRANSOM_PROMETHEUS_REMOTE_WRITE_TOKEN"),
        (receiving("").file("token", "short"), "at least 16"),
        (receiving("buffer = '1kB'"), "`buffer`"),
        (config().table("[prometheus.remote_write]\ntoken_file = 'missing'"), "`token_file`"),
    ] {
        let printed = config.refusal(store.url())?;
        assert!(printed.contains(cause) && !printed.contains(TOKEN), "{printed}");
    }
    let by_variable =
        config().table("[prometheus.remote_write]").variable("TRANSOM_PROMETHEUS_REMOTE_WRITE_TOKEN", TOKEN);
    let transom = by_variable.variable("RUST_LOG", "transom=trace").start(store.url())?;
    for (token, status) in [(TOKEN, 204), (&TOKEN[1..], 401), ("", 401)] {
        let pusher = &transom.pushers(token)[1];
        let reply = pusher.send(pusher.bodies(&history(&PODS))?.remove(0))?;
        let written = reply.header("x-prometheus-remote-write-samples-written");
        assert_eq!((reply.status.as_u16(), written), (status, Some(if status == 204 { "20" } else { "0" })));
    }
    assert!(!transom.process.log().contains(&TOKEN[1..]));

    // The store's own endpoint is still the store's.
    let body = transom.pushers("")[0].bodies(&history(&PODS[..1]))?.remove(0);
    let write = transom.client.request(Method::POST, "/api/v1/write").header("content-encoding", "snappy");
    send(write.header("content-type", "application/x-protobuf").body(body))?.because("not-a-query")?.ok()?;
    assert_eq!(store.client.ask(&Ask::now("count_over_time(m[1h])"))?.answer()?.single()?, 10.0);
    Ok(())
}

#[test]
fn bad_and_outsized_requests_are_refused_within_the_memory() -> Result<()> {
    let pair = listening(prometheus().start()?, &receiving("").top("memory = '256MiB'"))?;
    let deflated = |plain: &[u8]| snap::raw::Encoder::new().compress_vec(plain);
    let (v1, v2) = pair.transom.pushers(TOKEN).map(|pusher| pusher.content_type).into();
    for (kind, encoding, body, status, cause) in [
        ("application/json", "snappy", vec![0], 415, "application/x-protobuf"),
        (v1, "gzip", vec![0], 415, "snappy"),
        (v1, "snappy", b"no snappy".to_vec(), 400, "snappy"),
        (v1, "snappy", vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0], 400, "snappy"),
        (v1, "snappy", deflated(&[10, 9, 1])?, 400, "cut short"),
        (v1, "snappy", deflated(&vec![0; 33 << 20])?, 413, "32 MiB"),
        (v1, "snappy", vec![0; 9 << 20], 413, "8 MiB"),
        // Each empty symbol takes two bytes, and sixteen once it is listed.
        (v2, "snappy", deflated(&[34, 0].repeat(15 << 20))?, 503, "no room"),
    ] {
        let request = pair.transom.client.request(Method::POST, PUSH_PATH).bearer_auth(TOKEN).body(body);
        let reply = send(request.header("content-type", kind).header("content-encoding", encoding))?;
        ensure!(reply.status == status && reply.text().contains(cause), "{}: {}", reply.status, reply.text());
    }
    assert!(pair.transom.process.peak_memory()? < 256 << 20);
    check_now(&pair)
}

#[test]
fn whole_pushes_spare_the_read_however_often_they_are_sent() -> Result<()> {
    in_threads(VERSIONS.into_iter().zip(0..), |(kind, version)| {
        let pair = listening(Store::start(kind)?, &receiving(""))?;
        let pusher = &pair.transom.pushers(TOKEN)[version];
        for values in [[Value::Float(2.5), Value::Float(-7.0)], [Value::Float(f64::INFINITY), Value::Stale]] {
            // A look from the background may fall between the write and the push, and rightly read.
            eventually(PATIENCE, || {
                let (reads, now) = (count(&pair, "store_reads", "")?, Time::now());
                let new = [0, 1].map(|pod| Series::new(PODS[pod]).at(now, values[pod]));
                pair.store.write(&new)?;
                (0..3).try_for_each(|_| pusher.push(&new))?;
                sleep(STALENESS);
                let right = check_now(&pair);
                ensure!(right.is_err() || count(&pair, "store_reads", "")? == reads, "the store was read");
                Ok(right)
            })??;
        }
        assert_eq!(count(&pair, "pushed_samples", "repeated")?, 2.0 * count(&pair, "pushed_samples", "kept")?);
        Ok(())
    })
}

#[test]
fn pushes_that_are_not_the_stores_samples_change_no_answer() -> Result<()> {
    // What the store gets and what is pushed, after a sample that both have.
    let one = |pod: &str, value: Value, later: u64| vec![(pod.to_owned(), value, later)];
    let cases = [
        ("a lost sample", one(PODS[0], 0.0.into(), 1), vec![]),
        ("a lost stale marker", one(PODS[0], Value::Stale, 1), vec![]),
        ("a lost series", one("m", 1.0.into(), 1), vec![]),
        ("a new series", one("m", 1.0.into(), 1), one("m", 1.0.into(), 1)),
        ("a sample too many", vec![], one(PODS[0], 0.0.into(), 1)),
        ("another value", one(PODS[0], 3.0.into(), 1), one(PODS[0], 4.0.into(), 1)),
        ("another time", one(PODS[0], 3.0.into(), 1), one(PODS[0], 3.0.into(), 2)),
    ];
    in_threads(cases, |(name, stored, pushed)| {
        let (pair, now) = (listening(prometheus().start()?, &receiving(""))?, Time::now());
        let series = |own: Vec<(String, Value, u64)>| {
            let own = own.into_iter().map(|(pod, value, later)| Series::new(&pod).at(now + millis(later), value));
            Vec::from_iter(PODS.iter().map(|pod| Series::new(pod).at(now, 5.0)).chain(own))
        };
        let reads = count(&pair, "store_reads", "")?;
        pair.transom.pushers(TOKEN)[0].push(&series(pushed))?;
        pair.store.write(&series(stored))?;
        sleep(STALENESS);
        check_now(&pair).context(name)?;
        ensure!(count(&pair, "pushed_samples", "kept")? >= 2.0 && count(&pair, "store_reads", "")? > reads, "{name}");
        Ok(())
    })
}

#[test]
fn an_accepted_lag_serves_only_transoms_own_scope_and_only_that_long() -> Result<()> {
    let [store, other] = [(); 2].map(|()| prometheus().start());
    let (store, other) = (store?, other?);
    // One tenant has a store of its own. For another that store stands in for a filter, which hides a series.
    let (clients, filtered) =
        ([&store, &other].map(|store| store.client.clone()), |path: &str| !path.contains("status"));
    let gateway = Mock::start(move |request| {
        let tenant = request.headers().get("x-scope-orgid").map_or(&[][..], |tenant| tenant.as_bytes());
        clients[usize::from(tenant == b"apart" || tenant == b"filtered" && filtered(request.uri().path()))]
            .relay(request)
    })?;
    let old = history(&PODS);
    store.write(&old).and(other.write(&old[..1]))?;
    let pair = Pair::through(&gateway, store, &receiving("lag = '6s'"))?;
    let pusher = &pair.transom.pushers(TOKEN)[1];
    let tenants = [("same", &pair.store), ("filtered", &other), ("apart", &other)];
    let ask = || Ask::instant("max_over_time(m[20m])", Time::now()).wait();
    let check_tenants = || {
        tenants.iter().try_for_each(|(tenant, store)| {
            let ask = ask().tenant(tenant);
            judge(&store.client, &ask, &pair.transom.client.ask(&ask)?.by(Route::Panes)?).map(drop).context(*tenant)
        })
    };
    let highest = || {
        pair.transom.client.ask(&Ask::now("max(max_over_time(m[20m]))").wait())?.by(Route::Panes)?.answer()?.single()
    };
    assert_eq!(highest()?, 1.0);
    check_tenants()?;

    let now = Time::now();
    let new = PODS.map(|pod| Series::new(pod).at(now - secs(2), 2.0));
    pair.store.write(&new).and(other.write(&new[..1])).and(pusher.push(&new))?;
    sleep(STALENESS);
    assert_eq!(highest()?, 2.0);
    // The store never gets these.
    pusher.push(&[PODS[0], PODS[1], r#"m{pod="unknown"}"#].map(|pod| Series::new(pod).at(now - millis(1), 9.0)))?;
    pusher.push(&[Series::new(r#"m{pod="unknown"}"#).at(now, 99.0)])?;
    sleep(STALENESS);
    let unconfirmed = highest()?;
    assert!(unconfirmed == 9.0 || unconfirmed == 2.0 && Time::now() > now + secs(4), "{unconfirmed}");
    check_tenants()?;
    sleep(millis((now + secs(8)).0.saturating_sub(Time::now().0).max(0) as u64));
    pair.check(&ask(), Route::Panes).map(drop)
}

#[test]
fn a_full_buffer_pushes_back_until_the_panes_have_moved_on() -> Result<()> {
    let pair = listening(prometheus().config("global: {scrape_interval: 1s}").start()?, &receiving("buffer = '1MiB'"))?;
    let (pusher, start) = (&pair.transom.pushers(TOKEN)[0], Time::now() - secs(2));
    let flood = Vec::from_iter(
        (0..100).map(|pod| Series::new(&format!(r#"m{{pod="{pod}"}}"#)).every(start, millis(1), [1.0; 1000])),
    );
    let refusals = Cell::new(0);
    for body in pusher.bodies(&flood)? {
        eventually(PATIENCE, || {
            let reply = pusher.send(body.clone())?;
            if reply.status == StatusCode::SERVICE_UNAVAILABLE && reply.header("retry-after") == Some("1") {
                refusals.set(refusals.get() + 1);
                check_now(&pair).expect("a full buffer changes no answer");
                sleep(millis(200));
            }
            reply.ok()
        })?;
    }
    assert!(refusals.get() > 0);
    Ok(())
}

#[test]
fn a_real_prometheus_pushes_and_is_restarted_midway() -> Result<()> {
    let version_two = ", protobuf_message: io.prometheus.write.v2.Request";
    in_threads(
        [(Kind::Prometheus2, ""), (Kind::Prometheus3, ""), (Kind::Prometheus3, version_two)],
        |(kind, message)| {
            let (targets, mut pair) = (Targets::start()?, Pair::start(Store::start(kind)?, &receiving(""))?);
            let queue = format!(
                "remote_write: [{{url: '{}', authorization: {{credentials: {TOKEN}}}{message}, \
             queue_config: {{batch_send_deadline: 50ms}}}}]",
                pair.transom.push_url()
            );
            let start = Time::now();
            for _ in 0..2 {
                let options = Store::options(kind).config(&queue);
                pair.store.restart(
                    targets.scraped_by(options, &["one", "two"], millis(500), ", external_labels: {site: eu}"),
                    true,
                )?;
                let (agreed, mut judged) = (count(&pair, "reconciliations", "agreed")?, 0);
                eventually(PATIENCE, || {
                    let asks = ["work_total", "count_over_time(work_total[5m])", "rate(work_total[3s])"]
                        .map(|query| (Ask::range(query, start, Time::now(), millis(100)), Route::Panes));
                    let reads = count(&pair, "store_reads", "")?;
                    match judge_live(&pair, &asks) {
                        Ok(answers) if count(&pair, "store_reads", "")? == reads => judged += answers,
                        Ok(_) => {}
                        wrong => return Ok(wrong.map(drop)),
                    }
                    ensure!(judged >= 6, "{judged} answers came without a read on {kind}{message}");
                    Ok(Ok(()))
                })??;
                assert!(count(&pair, "reconciliations", "agreed")? > agreed);
                assert_eq!(pair.store.client.metric("prometheus_remote_storage_samples_failed_total", "")?, 0.0);
            }
            assert_eq!(count(&pair, "pushes", "")?, count(&pair, "pushes", "204")? + count(&pair, "pushes", "503")?);
            Ok(())
        },
    )
}
