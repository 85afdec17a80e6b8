//! Probes PostgreSQL's login, version and logical decoding.

use std::time::Duration;

use anyhow::{Context, anyhow};

use super::Notes;
use crate::config;
use crate::source::postgres::batch::{Batch, Format};
use crate::source::postgres::probe::Probe;
use crate::source::postgres::upstream::{Party, Upstream};

/// Making a slot waits for the write transactions that are open.
const SLOT_PATIENCE: Duration = Duration::from_secs(15);
const DECLARE: &str = "declare tables in [[postgres.append_only]]";

/// `caller` logs in as a client would. It is the `upstream` role unless a flag names another.
pub(super) async fn probe(caller: &Upstream, section: &config::Postgres, notes: &mut Notes) -> anyhow::Result<()> {
    let (database, role) = (&caller.url.database, section.upstream.user());
    caller.connect(Party::Transom).await?;
    notes.ok("reachable", &section.upstream);
    let mut link = match caller.log_in_as_caller(database).await {
        Ok(link) => link,
        Err(cause) => {
            let fix = "check the role and the database, `password_file` or TRANSOM_POSTGRES_PASSWORD, and pg_hba.conf";
            notes.fail("login", cause, fix);
            return Ok(());
        }
    };
    notes.ok("login", format_args!("{} in {database}", caller.url.user()));
    let mut batch = Batch::default();
    batch.statement(&Probe::sql(&[]), &[], Format::Binary);
    let results =
        link.run(batch.command("SELECT current_setting('server_version'), getdatabaseencoding()").sync()).await?;
    let probe = results.first().and_then(|rows| Probe::read(rows, &[])).context("the store does not say who asks")?;
    let [version, encoding] = results.last().and_then(|rows| rows.first()).context("the store names no version")?;
    match probe.identity.check().is_ok() {
        true => notes.ok("version", format_args!("PostgreSQL {version}")),
        false => notes.warn(
            "version",
            format_args!("panes do not reproduce PostgreSQL {version} in {encoding} with this role's settings"),
            "use version 14 or later and UTF8, with the defaults of standard_conforming_strings, \
             transform_null_equals and gin_fuzzy_search_limit, and pg_catalog first in the search path",
        ),
    }
    let watcher = section.client(section.upstream.clone())?;
    let decoding = tokio::time::timeout(SLOT_PATIENCE, watcher.try_decoding(&probe)).await;
    let Err(cause) = decoding.unwrap_or_else(|_| Err(anyhow!("the slot waits for a transaction that stays open")))
    else {
        notes.ok("change tracking", "by logical decoding");
        return Ok(());
    };
    let (cause, role) = (format!("{cause:#}"), role.replace('"', "\"\""));
    let fixes = [
        ("wal_level", "run ALTER SYSTEM SET wal_level = logical and restart the store".into()),
        ("synchronous_standby_names", "name the real standbys in synchronous_standby_names".into()),
        ("slots", "raise max_replication_slots".into()),
        ("max_wal_senders", "raise max_wal_senders".into()),
        ("test_decoding", "install PostgreSQL's contrib package".into()),
        ("stays open", "end the transaction, which pg_stat_activity shows".into()),
        ("pg_hba", "admit the `upstream` role in pg_hba.conf".into()),
        ("password", "correct the password of the `upstream` role".into()),
        ("replication role", format!("run ALTER ROLE \"{role}\" REPLICATION")),
        ("WAL sender", format!("run ALTER ROLE \"{role}\" REPLICATION")),
    ];
    let fix = fixes.into_iter().find(|(sign, _): &(_, String)| cause.contains(sign));
    let fix = fix.map_or(DECLARE.into(), |(_, fix)| format!("{fix}; or {DECLARE}"));
    notes.warn("change tracking", format_args!("{cause}, so only `append_only` tables get panes"), &fix);
    Ok(())
}
