//! Large results and many aggregations stay within `memory`.

use anyhow::{Result, ensure};
use transom_harness::postgres::Postgres;
use transom_harness::{Config, eventually, secs};

use crate::setup::{Site, config, windowed};

const MEMORY: u64 = 256 << 20;

fn small() -> Config {
    config().top(&format!("memory = '{}MiB'", MEMORY >> 20))
}

#[test]
fn a_declared_query_with_outsized_panes_is_given_up() -> Result<()> {
    let mut site = Site::events()?;
    // The one whole day has 2,880 keys of 64 kB.
    let query = windowed("SELECT repeat(md5(total::text), 2000), count(*) FROM events WHERE $W GROUP BY 1");
    site.transom = small().table(&format!("[[query]]\nsql = {query:?}")).start(&site.store.url())?;
    eventually(secs(60), || {
        ensure!(site.reads()? > 0 && site.transom.process.log().contains("has no panes yet"), "not tried yet");
        Ok(())
    })?;
    assert!(site.transom.process.peak_memory()? <= MEMORY);
    Ok(())
}

#[test]
fn the_keys_of_old_aggregations_make_room_for_new_ones() -> Result<()> {
    let mut site = Site::with(Postgres::options(), small())?;
    site.admin.run("CREATE TABLE m AS SELECT timestamptz '2024-03-10' AS at, n FROM generate_series(1, 100) n")?;
    let mut pair = site.waiting("postgres")?;
    // Each has 6 MB of keys, and all together have more than the budget.
    for other in 0..24 {
        let rows = format!("m WHERE at >= '2024-03-10' AND at < '2024-03-11' AND n <> {other}");
        pair.check(&*format!("SELECT count(DISTINCT repeat(md5(n::text), 2000)) FROM {rows}"), "panes")?;
    }
    Ok(())
}
