//! The `[postgres]` section.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use ipnet::IpNet;
use serde::Deserialize;

use super::{loopback, seconds};
use crate::source::postgres::AppendOnly;
use crate::source::postgres::upstream::UpstreamUrl;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Postgres {
    #[serde(default = "loopback::<5532>")]
    pub listen: SocketAddr,
    pub upstream: UpstreamUrl,
    pub password_file: Option<PathBuf>,
    #[serde(default = "seconds::<900>", with = "humantime_serde")]
    pub idle: Duration,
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
    pub listen_cert_file: Option<PathBuf>,
    pub listen_key_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

fn usual_slot_lag() -> ByteSize {
    ByteSize::gib(1)
}

impl Postgres {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        for (prefix, chain, key) in
            [("", &self.cert_file, &self.key_file), ("listen_", &self.listen_cert_file, &self.listen_key_file)]
        {
            let is_whole = chain.is_some() == key.is_some();
            ensure!(is_whole, "expected both `{prefix}cert_file` and `{prefix}key_file`, or neither");
        }
        ensure!(!self.idle.is_zero(), "`idle`: expected a duration above zero");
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

    pub(super) fn files(&mut self) -> [&mut Option<PathBuf>; 6] {
        let Self { listen_cert_file, listen_key_file, ca_file, cert_file, key_file, password_file, .. } = self;
        [listen_cert_file, listen_key_file, ca_file, cert_file, key_file, password_file]
    }
}
