//! What the section of every store has, and the sections of the two that speak HTTP.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::{RemoteWrite, seconds};
use crate::archive::ScopeKey;
use crate::source::upstream::{Upstream, UpstreamUrl};
use crate::tls;
use crate::trial::Store;

/// Where a store is, and where Transom listens in front of it.
#[derive(Serialize)]
pub struct Front {
    pub store: Store,
    pub listen: SocketAddr,
    /// Without credentials.
    pub upstream: String,
    #[serde(skip)]
    pub serves_tls: bool,
}

/// Declares a section with the keys of every store, and then its own. With serde's `flatten`, an error could name
/// neither its key nor the keys that exist.
macro_rules! store_section {
    ($store:ident, $default_listen:literal, $url:ty, { $($own_keys:tt)* }) => {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $store {
            #[serde(default = $default_listen, deserialize_with = "super::address")]
            pub listen: std::net::SocketAddr,
            pub upstream: $url,
            password_file: Option<PathBuf>,
            #[serde(default = "seconds::<900>", with = "humantime_serde")]
            pub idle: Duration,
            ca_file: Option<PathBuf>,
            cert_file: Option<PathBuf>,
            key_file: Option<PathBuf>,
            listen_cert_file: Option<PathBuf>,
            listen_key_file: Option<PathBuf>,
            $($own_keys)*
        }

        impl $store {
            /// What Transom shows the store.
            fn own_certificate(&self) -> tls::Files<'_> {
                tls::Files { prefix: "", chain: &self.cert_file, key: &self.key_file }
            }

            /// What it shows its clients.
            pub fn listen_certificate(&self) -> tls::Files<'_> {
                tls::Files { prefix: "listen_", chain: &self.listen_cert_file, key: &self.listen_key_file }
            }

            pub(super) fn front(&self) -> super::Front {
                let (upstream, serves_tls) = (self.upstream.to_string(), self.listen_cert_file.is_some());
                super::Front { store: Store::$store, listen: self.listen, upstream, serves_tls }
            }

            pub(super) fn complete(&mut self, folder: &std::path::Path) -> anyhow::Result<()> {
                anyhow::ensure!(!self.idle.is_zero(), "`idle`: expected a duration above zero");
                self.own_certificate().check()?;
                self.listen_certificate().check()?;
                let Self { password_file, ca_file, cert_file, key_file, listen_cert_file, listen_key_file, .. } = self;
                let files = [password_file, ca_file, cert_file, key_file, listen_cert_file, listen_key_file];
                super::resolve(files.into_iter().flatten(), folder);
                super::secrets::set_password(Store::$store, &self.password_file, |it| self.upstream.set_password(it))
            }
        }
    };
}
pub(super) use store_section;

store_section!(Prometheus, "super::loopback::<9190>", UpstreamUrl, {
    #[serde(default = "seconds::<60>", with = "humantime_serde")]
    pub recheck: Duration,
    pub remote_write: Option<RemoteWrite>,
});

store_section!(ClickHouse, "super::loopback::<8223>", UpstreamUrl, {});

impl Prometheus {
    pub fn client(&self, scope_key: &ScopeKey) -> anyhow::Result<Upstream> {
        client(&self.upstream, &self.ca_file, self.own_certificate(), scope_key)
    }
}

impl ClickHouse {
    pub fn client(&self, scope_key: &ScopeKey) -> anyhow::Result<Upstream> {
        client(&self.upstream, &self.ca_file, self.own_certificate(), scope_key)
    }
}

fn client(url: &UpstreamUrl, ca_file: &Option<PathBuf>, own: tls::Files, key: &ScopeKey) -> anyhow::Result<Upstream> {
    let certificate = own.pem()?.map(|files| files.join(&b'\n'));
    Upstream::new(url.clone(), crate::text::bytes(ca_file)?.as_deref(), certificate.as_deref(), key)
}
