//! The store's past changes, and both routes follow within `recheck` at no more cost than the change calls for.

use std::fs;
use std::sync::{Arc, RwLock};
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use http::Method;
use transom_harness::{
    Ask, Fleet, Kind, Mock, Pair, STALENESS, Series, Store, StoreOptions, Time, eventually, hours, judge, mins, secs,
    send,
};

use crate::routes::{self, PATIENCE, QUICK_RECHECK, both, regains, warm};
use crate::setup::{VERSIONS, config, minute, prometheus};

const QUERY: &str = "sum by (zone) (sum_over_time(queue_depth[5m]))";

struct Site {
    pair: Pair,
    fleet: Fleet,
    /// Held to keep Transom from seeing the store halfway through a change.
    gate: Arc<RwLock<()>>,
    _gateway: Mock,
}

/// What following a change took.
#[derive(Debug)]
struct Work {
    bytes_read: u64,
    /// By route `panes`, and by route `steps`.
    steps_computed: [f64; 2],
}

fn range(first: u64, last: u64) -> Ask {
    Ask::range(QUERY, minute(first), minute(last), mins(1))
}

fn extra(first: u64, minutes: usize) -> Series {
    Series::new(r#"queue_depth{zone="east",pod="extra"}"#).every(minute(first), mins(1), vec![1000.0; minutes])
}

impl Site {
    /// With samples up to minute 175, just short of what makes the store cut a block.
    fn start(options: StoreOptions) -> Result<Site> {
        let (store, gate) = (options.start()?, Arc::new(RwLock::new(())));
        let mut fleet = Fleet::new(7, 30, secs(15), Time::ORIGIN).gauges_only();
        fleet.write_until(&[&store], minute(175))?;
        let (client, passing) = (store.client.clone(), gate.clone());
        let gateway = routes::gateway(move |request| {
            let _passing = passing.read();
            client.relay(request)
        })?;
        Ok(Site {
            pair: Pair::through(&gateway, store, &config().prometheus(QUICK_RECHECK))?,
            fleet,
            gate,
            _gateway: gateway,
        })
    }

    fn tsdb(&self, name: &str) -> Result<f64> {
        self.pair.store.client.metric(&format!("prometheus_tsdb_{name}"), "")
    }

    /// Writes on until the store has cut `blocks` blocks in all, and has `loaded` of them left.
    fn compact(&mut self, blocks: u64, loaded: u64) -> Result<()> {
        let gate = self.gate.clone();
        let _closed = gate.write();
        self.fleet.write_until(&[&self.pair.store], minute(120 * blocks + 65))?;
        eventually(PATIENCE, || {
            let found = (self.tsdb("head_truncations_total")?, self.tsdb("blocks_loaded")?);
            ensure!(found == (blocks as f64, loaded as f64), "{found:?} blocks are cut and loaded");
            Ok(())
        })
    }

    /// Makes a change, lets `recheck` pass, and checks both routes.
    fn follows(&mut self, ask: &Ask, is_visible: bool, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<Work> {
        let (before, read) = (self.pair.store.client.ask(ask)?, self.pair.store.bytes_read()?);
        change(self)?;
        assert_eq!(judge(&self.pair.store.client, ask, &before).is_err(), is_visible, "whether the answer changes");
        sleep(STALENESS);
        let computed = || self.pair.transom.admin.metric("transom_steps_total", r#"origin="computed""#);
        let [panes, steps] = both(ask).map(|(ask, route)| {
            let before = computed()?;
            self.pair.check(&ask.wait(), route).and_then(|_| Ok(computed()? - before))
        });
        Ok(Work { bytes_read: self.pair.store.bytes_read()? - read, steps_computed: [panes?, steps?] })
    }
}

#[test]
fn late_samples_and_deletions_rebuild_only_what_they_touch() -> Result<()> {
    for kind in VERSIONS {
        let (mut site, ask) = (Site::start(Store::options(kind).out_of_order_window(hours(3)))?, range(10, 175));
        warm(&site.pair, &ask)?;
        let whole = site.pair.store.bytes_read()?;
        let late = site.follows(&ask, true, |site| site.pair.store.write(&[extra(150, 3)]))?;
        assert!(
            late.bytes_read < whole * 3 / 4 && late.steps_computed.iter().all(|&steps| steps < 62.0),
            "{late:?} of {whole}"
        );
        let deleted = site.follows(&ask, true, |site| site.pair.store.delete(r#"{pod="extra"}"#))?;
        assert!(deleted.steps_computed[0] < 62.0, "{deleted:?}");
        site.follows(&ask, true, |site| site.pair.store.write(&[extra(20, 3)]))?;
        // Steps that were made as a change was found are made once more.
        warm(&site.pair, &ask)?;
        let idle = site.follows(&ask, false, |_| Ok(()))?;
        assert_eq!((idle.bytes_read, idle.steps_computed), (0, [0.0; 2]));
    }
    Ok(())
}

#[test]
fn compaction_costs_nothing_and_hides_no_backfill() -> Result<()> {
    let donor = prometheus().start()?;
    donor.write(&[extra(20, 9)])?;
    send(donor.client.request(Method::POST, "/api/v1/admin/tsdb/snapshot"))?.ok()?;
    let only_entry = |folder| anyhow::Ok(fs::read_dir(folder)?.next().context("an empty folder")??.path());
    let block = only_entry(only_entry(donor.process.folder().join("data/snapshots"))?)?;
    for kind in VERSIONS {
        let (mut site, ask) = (Site::start(Store::options(kind))?, range(10, 59));
        warm(&site.pair, &ask)?;
        // The first three blocks are merged once there is a fifth.
        for (blocks, loaded) in [(1, 1), (5, 3)] {
            let work = site.follows(&ask, false, |site| site.compact(blocks, loaded))?;
            assert_eq!((work.bytes_read, work.steps_computed), (0, [0.0; 2]), "with {blocks} blocks on {kind}");
        }
        // The store looks for foreign blocks when it has cut one of its own.
        site.follows(&ask, true, |site| {
            let place = site.pair.store.process.folder().join("data").join(block.file_name().context("no name")?);
            fs::create_dir_all(place.join("chunks"))?;
            for file in ["chunks/000001", "index", "tombstones", "meta.json"] {
                fs::copy(block.join(file), place.join(file))?;
            }
            site.compact(6, 4)
        })?;
    }
    Ok(())
}

#[test]
fn retention_shows_and_leaves_later_panes_alone() -> Result<()> {
    for kind in VERSIONS {
        let (mut site, ask) = (Site::start(Store::options(kind).retention(hours(6)))?, range(10, 299));
        site.compact(3, 3)?;
        warm(&site.pair, &ask)?;
        let whole = site.pair.store.bytes_read()?;
        let work = site.follows(&ask, true, |site| site.compact(4, 3))?;
        assert!(work.bytes_read < whole / 2, "{work:?} of {whole}");
    }
    Ok(())
}

#[test]
fn a_restarted_upgraded_or_replaced_store_is_noticed() -> Result<()> {
    let mut site = Site::start(Store::options(Kind::Prometheus2))?;
    // Samples on a window's left bound count in version 2 only.
    site.pair.store.write(&[extra(150, 20)])?;
    let ask = range(10, 175);
    warm(&site.pair, &ask)?;
    for (kind, keeps_data, differs) in
        [(Kind::Prometheus2, true, false), (Kind::Prometheus3, true, true), (Kind::Prometheus3, false, true)]
    {
        let before = site.pair.store.client.ask(&ask)?;
        site.pair.store.restart(Store::options(kind), keeps_data)?;
        if !keeps_data {
            Fleet::new(8, 30, secs(15), Time::ORIGIN).write_until(&[&site.pair.store], minute(175))?;
        }
        assert_eq!(judge(&site.pair.store.client, &ask, &before).is_err(), differs);
        sleep(STALENESS);
        both(&ask).iter().try_for_each(|(ask, route)| regains(&site.pair, &ask.wait(), *route))?;
    }
    Ok(())
}

#[test]
fn rules_that_write_into_the_past_show_in_time() -> Result<()> {
    // Transom reads the global offset in the config. That of a group it finds by rechecking.
    let sites = [(", rule_query_offset: 6s", "", "recheck = '1h'"), ("", ", query_offset: 6s", QUICK_RECHECK)].map(
        |(global, group, recheck)| {
            let store = prometheus()
                .config(&format!(
                    "global: {{scrape_interval: 1s, evaluation_interval: 1s{global}}}\nrule_files: [rules.yml]"
                ))
                .file(
                    "rules.yml",
                    &format!("groups: [{{name: late{group}, rules: [{{record: late, expr: vector(1)}}]}}]"),
                )
                .start()?;
            let client = store.client.clone();
            let gateway = routes::gateway(move |request| client.relay(request))?;
            anyhow::Ok((Pair::through(&gateway, store, &config().prometheus(recheck))?, gateway))
        },
    );
    let (sites, now) = (sites.into_iter().collect::<Result<Vec<_>>>()?, Time::now());
    let ask = Ask::range("count_over_time(late[1m])", now - secs(20), now, secs(1));
    for (pair, _) in &sites {
        both(&ask).iter().try_for_each(|(ask, route)| pair.transom.client.ask(&ask.wait())?.by(*route).map(drop))?;
    }
    for (pair, _) in &sites {
        let beyond = Ask::instant(format!("timestamp(late) > {now}"), now + mins(1));
        eventually(PATIENCE, || pair.store.client.ask(&beyond)?.answer()?.single())?;
    }
    sleep(STALENESS);
    sites.iter().try_for_each(|(pair, _)| {
        both(&ask).iter().try_for_each(|(ask, route)| pair.check(&ask.wait(), *route).map(drop))
    })
}
