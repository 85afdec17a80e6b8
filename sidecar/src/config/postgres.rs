//! The `[postgres]` section.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use ipnet::IpNet;

use super::seconds;
use super::stores::store_section;
use crate::source::postgres::AppendOnly;
use crate::source::postgres::upstream::{Upstream, UpstreamUrl};
use crate::tls;
use crate::trial::Store;

store_section!(Postgres, "super::loopback::<5532>", UpstreamUrl, {
    /// How long a database is still watched after the last session that used its panes has ended.
    #[serde(default = "seconds::<60>", with = "humantime_serde")]
    pub release_after: Duration,
    #[serde(default = "usual_slot_lag")]
    pub max_slot_lag: ByteSize,
    #[serde(default)]
    pub append_only: Vec<AppendOnly>,
    /// The networks, besides loopback, from which clients may connect.
    #[serde(default)]
    pub clients: Vec<IpNet>,
});

fn usual_slot_lag() -> ByteSize {
    ByteSize::gib(1)
}

impl Postgres {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.release_after.is_zero(), "`release_after`: expected a duration above zero");
        let has_schemas = self.append_only.iter().all(|declared| declared.table.contains('.'));
        ensure!(has_schemas, "`append_only.table`: expected a name with its schema, such as \"public.events\"");
        ensure!(
            self.listen.ip().is_loopback() || !self.clients.is_empty(),
            "`listen` is open to other machines, which the store's address rules would all take for Transom's: \
             expected `clients`, such as [\"10.0.0.0/8\"]"
        );
        Ok(())
    }

    /// `url` is `upstream`, perhaps with another login.
    pub fn client(&self, url: UpstreamUrl) -> anyhow::Result<Upstream> {
        Upstream::new(url, crate::text::bytes(&self.ca_file)?.as_deref(), self.own_certificate().credentials()?)
    }
}
