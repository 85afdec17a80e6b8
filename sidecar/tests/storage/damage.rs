//! Whatever happens to the files costs speed, and nothing else.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use http::Method;
use transom_harness::{Ask, Route, eventually, secs, send};

use crate::setup::{Site, await_stored, files, objects, prometheus};

#[test]
fn each_file_may_be_cut_short_garbled_swapped_or_gone() -> Result<()> {
    let site = Site::start(prometheus())?;
    site.learn(&[site.sums()])?;
    site.scrape()?;
    let stored = files(site.data_dir.path()).into_iter().map(|file| Ok((fs::read(&file)?, file)));
    let (stored, mut noticed) = (stored.collect::<Result<Vec<_>>>()?, 0.0);
    for (place, (content, file)) in stored.iter().enumerate() {
        for (content, file) in &stored {
            fs::create_dir_all(file.parent().unwrap_or(file))?;
            fs::write(file, content)?;
        }
        let mut garbled = content.clone();
        garbled[content.len() / 2] ^= 1;
        match place % 4 {
            0 => fs::write(file, garbled)?,
            1 => fs::write(file, &content[..content.len() / 3])?,
            2 => fs::write(file, &stored[place - 1].0)?,
            _ => fs::remove_file(file)?,
        }
        let transom = site.transom()?;
        site.check(&transom, &site.sums().wait(), Route::Panes)?;
        site.check(&transom, &site.panel().wait(), Route::Panes)?;
        noticed += objects(&transom, "damaged")?;
        ensure!(!transom.process.log().contains("panicked"));
    }
    ensure!(noticed >= 2.0, "only {noticed} of {} files were found damaged", stored.len());
    Ok(())
}

#[test]
fn a_folder_that_takes_no_writes_is_logged_once_and_used_again_when_it_does() -> Result<()> {
    let site = Site::start(prometheus())?;
    let (transom, folder) = (site.transom()?, site.data_dir.path().join("panes"));
    // Unlike a mode, this stops root too.
    fs::remove_dir(&folder)?;
    fs::write(&folder, "")?;
    eventually(secs(60), || {
        site.check(&transom, &site.sums().wait(), Route::Panes)?;
        (objects(&transom, "failed")? > 1.0).then_some(()).ok_or(anyhow::anyhow!("nothing has failed"))
    })?;
    ensure!(transom.process.log().matches("the storage of panes fails").count() == 1);
    site.check(&site.transom()?, &site.sums().wait(), Route::Panes)?;
    fs::remove_file(&folder)?;
    fs::create_dir(&folder)?;
    eventually(secs(60), || {
        site.check(&transom, &site.sums(), Route::Panes)?;
        files(&folder).iter().find(|file| file.ends_with("index.transom")).map(drop).ok_or(anyhow::anyhow!("no index"))
    })
}

fn size(folder: &Path) -> u64 {
    files(folder).iter().filter_map(|file| file.metadata().ok()).map(|meta| meta.len()).sum()
}

#[test]
fn the_cap_holds_and_what_is_left_still_gives_right_answers() -> Result<()> {
    let mut site = Site::start(prometheus())?;
    site.config = site.config.table("[storage]\nmax_size = '400KiB'");
    let (transom, ask) = (site.transom()?, |tenant: usize| site.open_sums().tenant(tenant).wait());
    for tenant in 0..6 {
        site.check(&transom, &ask(tenant), Route::Panes)?;
    }
    eventually(secs(60), || (objects(&transom, "evicted")? > 0.0).then_some(()).ok_or(anyhow::anyhow!("no eviction")))?;
    drop(transom);
    ensure!((1..=400 << 10).contains(&size(&site.data_dir.path().join("panes"))));
    let transom = site.transom()?;
    (0..6).try_for_each(|tenant| site.check(&transom, &ask(tenant), Route::Panes).map(drop))
}

#[test]
fn two_processes_share_a_folder_whose_files_are_private_and_can_be_purged() -> Result<()> {
    let site = Site::start(prometheus())?;
    let (one, other) = (site.transom()?, site.transom()?);
    site.check(&one, &site.sums().wait(), Route::Panes)?;
    await_stored(site.data_dir.path(), 1, 1)?;
    let lows = Ask::instant("min_over_time(m[6h])", site.end).tenant("a");
    site.check_warm(&other, &lows.wait())?;
    drop(other);
    for file in files(site.data_dir.path()) {
        let modes =
            [&file, file.parent().unwrap_or(&file)].map(|path| path.metadata().map(|it| it.permissions().mode()));
        ensure!(modes.into_iter().flatten().all(|mode| mode & 0o077 == 0), "others may read {}", file.display());
    }
    send(one.admin.request(Method::POST, "/-/purge"))?.ok()?;
    ensure!(files(&site.data_dir.path().join("panes")).iter().all(|file| file.to_string_lossy().contains('#')));
    site.check(&site.transom()?, &site.sums(), Route::Upstream).map(drop)
}

#[test]
fn a_size_of_zero_stores_nothing() -> Result<()> {
    let site = Site::start(prometheus())?;
    let mut transom = site.config.clone().table("[storage]\nmax_size = 0").start(&site.upstream)?;
    site.check(&transom, &site.sums().wait(), Route::Panes)?;
    transom.process.terminate()?;
    transom.process.wait_for_exit(secs(60))?;
    ensure!(files(site.data_dir.path()).is_empty());
    Ok(())
}
