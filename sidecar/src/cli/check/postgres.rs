//! Probes PostgreSQL's login and version.

use anyhow::Context;

use super::Notes;
use crate::config;
use crate::source::postgres::batch::{Batch, Format};
use crate::source::postgres::probe::Probe;
use crate::source::postgres::upstream::{Party, Upstream};

/// `caller` logs in as a client would. It is the `upstream` role unless a flag names another.
pub(super) async fn probe(caller: &Upstream, section: &config::Postgres, notes: &mut Notes) -> anyhow::Result<()> {
    let database = &caller.url.database;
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
    let probe = results.first().and_then(|rows| Probe::read(rows, &[]));
    let [version, encoding] = results.last().and_then(|rows| rows.first()).context("the store names no version")?;
    match probe.is_some_and(|probe| probe.identity.check().is_ok()) {
        true => notes.ok("version", format_args!("PostgreSQL {version}")),
        false => notes.warn(
            "version",
            format_args!("panes do not reproduce PostgreSQL {version} in {encoding} with this role's settings"),
            "use version 14 or later and UTF8, with the defaults of standard_conforming_strings, \
             transform_null_equals and gin_fuzzy_search_limit, and pg_catalog first in the search path",
        ),
    }
    Ok(())
}
