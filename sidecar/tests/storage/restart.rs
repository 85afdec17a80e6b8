//! The first ask after a restart comes from stored panes, and shows all that the store did meanwhile.

use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, ensure};
use transom_harness::{Ask, Mock, Route, Series, Time, eventually, hours, millis, mins, secs};

use crate::setup::{Site, await_stored, files, history, objects, pod, prometheus};

#[test]
fn known_queries_need_no_history_whether_or_not_the_store_was_scraping() -> Result<()> {
    for kind in [transom_harness::Kind::Prometheus3, transom_harness::Kind::Prometheus2] {
        let site = Site::start(transom_harness::Store::options(kind))?;
        site.learn(&[site.sums(), site.panel()])?;
        for _ in 0..3 {
            let transom = site.transom()?;
            site.check_warm(&transom, &site.sums())?;
            site.check_warm(&transom, &site.panel())?;
            ensure!(objects(&transom, "read")? > 3.0 && objects(&transom, "damaged")? == 0.0);
            site.scrape()?;
        }
    }
    Ok(())
}

#[test]
fn a_plan_that_was_learned_from_a_slow_answer_is_known_again() -> Result<()> {
    let mut site = Site::start(prometheus())?;
    let store = site.store.client.clone();
    let gateway = Mock::start(move |request| {
        if request.uri().path() == "/api/v1/query" && request.body().starts_with(b"query=sum_over") {
            thread::sleep(secs(3));
        }
        store.relay(request)
    })?;
    site.upstream = gateway.url().into();
    let transom = site.transom()?;
    for _ in 0..2 {
        site.check(&transom, &site.sums(), Route::Upstream)?;
    }
    await_stored(site.data_dir.path(), 1, 1)?;
    drop(transom);
    site.check_warm(&site.transom()?, &site.sums())
}

#[test]
fn a_plan_that_the_store_never_had_to_answer_is_known_again() -> Result<()> {
    let site = Site::start(prometheus())?;
    let medians = Ask::range("max(quantile_over_time(0.5, m[2h]))", site.end - hours(1), site.end, secs(2)).tenant("a");
    let transom = site.transom()?;
    site.check(&transom, &site.sums().wait(), Route::Panes)?;
    site.check(&transom, &medians, Route::Panes)?;
    await_stored(site.data_dir.path(), 2, 1)?;
    drop(transom);
    site.check_warm(&site.transom()?, &medians)
}

#[test]
fn a_query_without_credentials_is_made_ready_at_start_up() -> Result<()> {
    let site = Site::start(prometheus())?;
    site.learn(&[site.open_sums()])?;
    let transom = site.transom()?;
    eventually(secs(60), || {
        (transom.admin.metric("transom_plans", "")? == 1.0).then_some(()).ok_or(anyhow::anyhow!("no plan"))
    })?;
    let read = objects(&transom, "read")?;
    site.check_warm(&transom, &site.open_sums())?;
    ensure!(read > 2.0);
    Ok(())
}

#[test]
fn whatever_the_store_took_or_lost_meanwhile_shows_in_the_first_answer() -> Result<()> {
    let site = Site::start(prometheus().out_of_order_window(hours(4)))?;
    let write = |series: Series, time: Time| site.store.write(&[series.at(time, 1000.0)]);
    let changes: [(&str, &dyn Fn() -> Result<()>); 6] = [
        ("an ended series goes on", &|| write(pod("ended"), site.end - mins(15))),
        ("a series is new", &|| write(pod("new"), site.end - mins(40))),
        ("a series has one more", &|| write(pod(3), site.end + secs(1))),
        ("a recent sample is out of order", &|| write(pod(4), site.end - mins(10) + secs(1))),
        ("an old sample is out of order", &|| write(pod(5), site.end - mins(160) + secs(1))),
        ("a series is deleted", &|| site.store.delete("m{pod=\"6\"}")),
    ];
    for (name, change) in changes {
        files(&site.data_dir.path().join("panes")).iter().try_for_each(std::fs::remove_file)?;
        site.learn(&[site.sums()])?;
        let before = site.store.client.ask(&site.sums())?.body;
        change()?;
        let reply = site.check(&site.transom()?, &site.sums(), Route::Panes).map_err(|error| error.context(name))?;
        ensure!(reply.body != before && site.store.client.ask(&site.sums())?.body != before, "{name}: nothing changed");
    }
    Ok(())
}

#[test]
fn another_store_at_the_same_url_gets_no_answer_from_the_old_panes() -> Result<()> {
    let mut site = Site::start(prometheus())?;
    let behind = Arc::new(Mutex::new(site.store.client.clone()));
    let relay = behind.clone();
    let gateway = Mock::start(move |request| {
        let store = relay.lock().unwrap().clone();
        store.relay(request)
    })?;
    site.upstream = gateway.url().into();
    site.learn(&[site.sums()])?;
    let old = files(&site.data_dir.path().join("panes"));
    site.store = prometheus().start()?;
    site.store.write(&history(site.end, 2))?;
    *behind.lock().unwrap() = site.store.client.clone();
    let transom = site.transom()?;
    site.check(&transom, &site.sums(), Route::Panes)?;
    let is_gone = |file: &std::path::PathBuf| !file.exists();
    eventually(secs(60), || old.iter().any(is_gone).then_some(()).ok_or(anyhow::anyhow!("the old samples stay")))
}

#[test]
fn a_kill_at_any_moment_leaves_nothing_that_misleads() -> Result<()> {
    let (site, mut rng) = (Site::start(prometheus())?, fastrand::Rng::with_seed(1));
    for round in 0..16 {
        site.store.write(&[pod("ended").at(site.end - mins(19) + secs(30 * (round / 2)), (round / 2) as f64)])?;
        let mut transom = site.transom()?;
        let (client, ask) = (transom.client.clone(), site.sums().wait());
        if round % 2 == 0 {
            thread::spawn(move || client.ask(&ask));
        } else {
            site.check(&transom, &ask, Route::Panes)?;
            ensure!(objects(&transom, "damaged")? == 0.0);
        }
        thread::sleep(millis(rng.u64(..80)));
        transom.process.kill();
    }
    Ok(())
}

#[test]
fn a_clean_shutdown_writes_what_is_pending() -> Result<()> {
    let site = Site::start(prometheus())?;
    let mut transom = site.transom()?;
    site.check(&transom, &site.sums().wait(), Route::Panes)?;
    site.check(&transom, &site.panel().wait(), Route::Panes)?;
    transom.process.terminate()?;
    ensure!(transom.process.wait_for_exit(secs(60))?.success());
    let transom = site.transom()?;
    site.check_warm(&transom, &site.panel())?;
    site.check_warm(&transom, &site.sums())
}

#[test]
fn a_grant_that_is_gone_is_not_taken_up_with_the_plan() -> Result<()> {
    let site = Site::start(prometheus())?;
    let (query, time) = ("quantile_over_time(0.5, m[6h])", site.end);
    let ask = transom_harness::Ask::instant(query, time);
    let granted = site.config.clone().table("[[accuracy]]\nmetric = 'm'\nepsilon = 0.05\ndelta = 0.01");
    let transom =
        granted.table(&format!("[[query]]\npromql = '{query}'\nfamily = 'ddsketch'")).start(&site.upstream)?;
    ensure!(transom.client.ask(&ask.wait())?.by(Route::Panes)?.accuracy().is_some_and(|it| it.contains("ddsketch")));
    await_stored(site.data_dir.path(), 0, 1)?;
    drop(transom);
    let transom = site.transom()?;
    site.check_warm(&transom, &ask.wait())?;
    ensure!(transom.client.ask(&ask)?.accuracy() == Some("exact"));
    Ok(())
}
