//! The `[storage]` section of the settings.

use std::path::PathBuf;

use anyhow::ensure;
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};
use url::Url;

use super::place::BucketUrl;

const LEAST_SIZE: ByteSize = ByteSize::kib(64);

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    pub max_size: ByteSize,
    pub url: Option<BucketUrl>,
    #[serde(deserialize_with = "endpoint")]
    pub endpoint: Option<Url>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<Secret>,
    pub scope_key: Option<Secret>,
    pub scope_key_file: Option<PathBuf>,
}

/// Text that no message repeats.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input).map(Self).map_err(|_| de::Error::custom("expected text in double quotes"))
    }
}

fn endpoint<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Url>, D::Error> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    let url = Url::deserialize(input).ok().filter(is_plain).map(Some);
    url.ok_or_else(|| de::Error::custom("expected an http:// or https:// URL without a user, `?` or `#`"))
}

impl Default for Storage {
    fn default() -> Self {
        let (url, endpoint, region, access_key_id, secret_access_key, scope_key, scope_key_file) = Default::default();
        let max_size = ByteSize::gib(10);
        Self { max_size, url, endpoint, region, access_key_id, secret_access_key, scope_key, scope_key_file }
    }
}

impl Storage {
    pub fn check(&self) -> anyhow::Result<()> {
        let is_usable = self.max_size >= LEAST_SIZE || self.max_size.as_u64() == 0;
        ensure!(is_usable, "`max_size`: expected at least {LEAST_SIZE}, or 0 to store nothing");
        let names_a_server = self.endpoint.is_some() || self.region.is_some() || self.access_key_id.is_some();
        ensure!(self.url.is_some() || !names_a_server, "expected `url`, such as \"s3://bucket/prefix\"");
        Ok(())
    }
}
