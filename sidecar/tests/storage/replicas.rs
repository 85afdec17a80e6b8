//! Replicas share settled panes through a real S3-compatible server.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, ensure};
use http::Method;
use transom_harness::{Ask, Config, Route, Store, eventually, free_address, mins, secs, send};

use crate::setup::{Site, await_stored, files, objects, pod, prometheus};

/// Each replica has a `data_dir` of its own.
fn replica(address: SocketAddr) -> Config {
    Config::new(env!("CARGO_BIN_EXE_transom")).table("[control]\naudit = 0").in_bucket(address)
}

#[test]
fn a_new_replica_starts_warm_and_a_running_one_fills_from_the_bucket() -> Result<()> {
    let (site, mut bucket) = (Site::start(prometheus())?, Store::bucket()?);
    let config = replica(bucket.address);
    let (first, running) = (config.start(&site.upstream)?, config.start(&site.upstream)?);
    let recent = Ask::instant("sum_over_time(m[1m])", site.end).tenant("a");
    site.check(&first, &site.sums().wait(), Route::Panes)?;
    await_stored(&bucket.folder(), 1, 1)?;
    site.scrape()?;

    let new = config.start(&site.upstream)?;
    eventually(secs(60), || (objects(&new, "read")? > 0.0).then_some(()).ok_or(anyhow::anyhow!("no plan is read")))?;
    site.check_warm(&new, &site.sums())?;
    site.check_warm(&running, &recent.wait())?;
    site.check_warm(&running, &site.panel().wait())?;
    ensure!(files(&new.process.folder().join("data")).is_empty(), "a replica wrote to its own disk");

    let stranger = config.clone().variable("TRANSOM_STORAGE_SCOPE_KEY", &"x".repeat(32)).start(&site.upstream)?;
    site.check(&stranger, &site.sums(), Route::Upstream)?;
    site.store.write(&[pod("ended").at(site.end - mins(15), 1000.0)])?;
    site.check(&config.start(&site.upstream)?, &site.sums().wait(), Route::Panes)?;

    let mut written = new.process.log() + &first.process.log();
    files(&bucket.folder()).iter().flat_map(std::fs::read).for_each(|it| written += &String::from_utf8_lossy(&it));
    ensure!(bucket.secrets().iter().all(|secret| !written.contains(secret)));
    drop((first, running, stranger));
    send(new.admin.request(Method::POST, "/-/purge"))?.ok()?;
    ensure!(files(&bucket.folder()).is_empty());

    bucket.process.kill();
    site.check(&new, &site.sums().wait(), Route::Panes)?;
    site.check(&new, &site.sums(), Route::Panes)?;
    ensure!(objects(&new, "failed")? > 0.0);
    Ok(())
}

#[test]
fn a_bucket_that_never_replies_costs_only_time() -> Result<()> {
    let (site, silent) = (Site::start(prometheus())?, TcpListener::bind("127.0.0.1:0")?);
    let mut transom = replica(silent.local_addr()?).start(&site.upstream)?;
    site.check(&transom, &site.sums(), Route::Upstream)?;
    site.check(&transom, &site.sums().wait(), Route::Panes)?;
    site.check(&transom, &site.sums(), Route::Panes)?;
    transom.process.terminate()?;
    ensure!(transom.process.wait_for_exit(secs(60))?.success());
    Ok(())
}

#[test]
fn wrong_settings_stop_the_start_and_name_the_cause() -> Result<()> {
    let (config, upstream) = (replica(free_address()?), format!("http://{}", free_address()?));
    let cases = [
        ("AWS_SECRET_ACCESS_KEY", "", "AWS_SECRET_ACCESS_KEY"),
        ("AWS_ACCESS_KEY_ID", "a\nb", "access key id"),
        ("TRANSOM_STORAGE_SCOPE_KEY", "too-short", "at least 32 bytes"),
        ("TRANSOM_STORAGE_SCOPE_KEY", "1234567890123", "double quotes"),
        ("TRANSOM_STORAGE_SCOPE_KEY_FILE", "missing.key", "missing.key"),
        ("TRANSOM_STORAGE_URL", "s3://me:too-short@panes", "s3://BUCKET"),
        ("TRANSOM_STORAGE_MAX_SIZE", "1KiB", "max_size"),
    ];
    for (name, value, cause) in cases {
        let log = config.clone().variable(name, value).refusal(&upstream)?;
        ensure!(log.contains(cause) && !log.contains("too-short") && !log.contains("1234567890123"), "{name}: {log}");
    }
    let section = format!("[storage]\nurl = 's3://panes'\nendpoint = '{upstream}'");
    ensure!(Config::new(env!("CARGO_BIN_EXE_transom")).table(&section).refusal(&upstream)?.contains("scope_key_file"));
    Ok(())
}
