//! Reloads and generations.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::Request;
use transom_harness::postgres::Script;
use transom_harness::{Ask, Route, Time, eventually, hours, judge, secs};

use crate::setup::{Backend, PRODUCTS, Product, Site, config, promql, until};

fn grant(epsilon: f64) -> String {
    format!("[[accuracy]]\nmetric = 'unasked'\nepsilon = {epsilon}\ndelta = 0.01")
}

#[test]
fn sighup_applies_a_good_config_and_leaves_the_old_for_a_bad_one() -> Result<()> {
    let mut site = Site::start(Product::Prometheus, config())?;
    let hang_up = |site: &Site, more: &str, outcome: &str| {
        let before = site.metric("reloads_total", outcome)?;
        site.edit(more)?;
        site.transom.process.hang_up()?;
        eventually(secs(10), || {
            ensure!(site.metric("reloads_total", outcome)? > before, "not {outcome}: {}", site.transom.process.log());
            Ok(())
        })
    };
    hang_up(&site, "[control]\nnever_metrics = ['other']", "applied")?;
    site.check("usage", "panes")?;
    for (bad, cause) in [
        ("[control]\nmood = 'forward'", "mood"),
        ("[control]\naudit = 7", "`audit`"),
        ("[[query]]\npromql = 'sum('", "expected PromQL"),
        ("ca_file = 'missing.pem'", "missing.pem"),
        ("[clickhouse]\nupstream = 'http://127.0.0.1:1'", "`clickhouse.listen` changes only with a restart"),
    ] {
        hang_up(&site, bad, "refused")?;
        until("the log names the cause", || Ok(site.transom.process.log().contains(cause)))?;
        site.check("other", "excluded")?;
    }
    assert_eq!(site.metric("generation", "")?, 0.0);
    site.transom.client.ask(&promql("usage"))?.by(Route::Panes).map(drop)
}

#[test]
fn a_changed_grant_starts_a_generation_and_an_unchanged_config_does_not() -> Result<()> {
    for product in PRODUCTS {
        let mut site = Site::start(product, config())?;
        site.check("usage", "panes")?;
        for (more, generation) in
            [("# a comment", 0.0), (&*grant(0.01), 1.0), (&*grant(0.01), 1.0), (&*grant(0.1), 2.0)]
        {
            site.reload(more)?;
            assert_eq!(site.metric("generation", "")?, generation);
            site.check("usage", "panes")?;
        }
    }
    Ok(())
}

#[test]
fn a_new_grant_and_a_new_plan_hold_from_the_next_request() -> Result<()> {
    let site = Site::start(Product::Prometheus, config())?;
    let ask = Ask::instant("quantile_over_time(0.5, usage[2h])", Time::ORIGIN + hours(2)).wait();
    let accuracy =
        || anyhow::Ok(site.transom.client.ask(&ask)?.by(Route::Panes)?.accuracy().unwrap_or_default().to_owned());
    assert_eq!(accuracy()?, "exact");
    for family in ["ddsketch", "exact"] {
        let plan = format!("[[query]]\npromql = '{}'\nfamily = '{family}'", ask.query);
        site.reload(&format!("{}\n{plan}", grant(0.01).replace("unasked", "usage")))?;
        assert!(accuracy()?.starts_with(family), "{} is not {family}", accuracy()?);
    }
    Ok(())
}

#[test]
fn a_load_in_flight_adds_nothing_to_the_next_generation() -> Result<()> {
    let ((arrived, arrivals), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let hold = move |request: &mut Request<Bytes>| {
        if request.uri().path() == "/api/v1/read" && arrived.send(()).is_ok() {
            let _ = released.lock().map(|released| released.recv());
        }
        Ok(())
    };
    let site = Site::behind(Product::Prometheus, config(), Some(Box::new(hold)))?;
    std::thread::scope(|threads| {
        let in_flight = threads.spawn(|| site.transom.client.ask(&promql("usage").wait()));
        arrivals.recv_timeout(secs(30))?;
        site.reload(&grant(0.01))?;
        drop(release);
        in_flight.join().unwrap()?.by(Route::Panes)
    })?;
    site.transom.client.ask(&promql("usage"))?.because("cold").map(drop)
}

#[test]
fn no_request_fails_while_generations_change() -> Result<()> {
    for product in PRODUCTS {
        let (mut site, is_done) = (Site::start(product, config())?, AtomicBool::new(false));
        let (admin, file) = (site.transom.admin.clone(), site.transom.process.folder().join("config.toml"));
        let settings = std::fs::read_to_string(&file)?;
        std::thread::scope(|threads| {
            let reloading = threads.spawn(|| {
                let reloaded = (1..=12).try_for_each(|round| {
                    std::fs::write(&file, format!("{settings}\n{}", grant(0.01 * f64::from(round))))?;
                    std::thread::sleep(transom_harness::millis(20 * round as u64));
                    transom_harness::send(admin.request(http::Method::POST, "/-/reload"))?.ok().map(drop)
                });
                is_done.store(true, Relaxed);
                reloaded
            });
            while !is_done.load(Relaxed) {
                site.try_ask("usage")?.1?;
            }
            reloading.join().unwrap()
        })?;
        site.check("usage", "panes")?;
        match &mut site.backend {
            Backend::Prometheus(store) => {
                judge(&store.client, &promql("usage"), &site.transom.client.ask(&promql("usage"))?)?;
            }
            Backend::Postgres(pair) => eventually(secs(20), || {
                let slots = pair.direct.run("SELECT count(*) FROM pg_replication_slots")?;
                ensure!(slots == ["1"], "old generations keep slots: {slots:?}");
                Ok(())
            })?,
            Backend::ClickHouse(_) => {}
        }
    }
    Ok(())
}

#[test]
fn a_postgres_query_from_before_a_reload_can_be_cancelled() -> Result<()> {
    let mut site = Site::start(Product::Postgres, config())?;
    let Backend::Postgres(pair) = &mut site.backend else { unreachable!() };
    pair.proxied.send(&Script::default().query("SELECT pg_sleep(60)"))?;
    eventually(secs(20), || {
        let sleeping = pair.direct.run("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")?;
        ensure!(sleeping == ["1"], "the query has not begun");
        Ok(())
    })?;
    site.reload(&grant(0.01))?;
    let Backend::Postgres(pair) = &mut site.backend else { unreachable!() };
    pair.proxied.cancel()?;
    assert!(pair.proxied.receive_until(b'Z', 1)?.report(b'E').is_some_and(|error| error.contains("57014")));
    site.check("usage", "panes")
}
