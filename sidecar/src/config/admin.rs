//! The `[admin]` section.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Deserializer};

use super::Token;
use crate::tls;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    #[serde(deserialize_with = "super::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "unquoted")]
    token: Option<String>,
    token_file: Option<PathBuf>,
    listen_cert_file: Option<PathBuf>,
    listen_key_file: Option<PathBuf>,
}

/// An error would quote the token. Anything but text is left empty, and refused later.
fn unquoted<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Ok(Some(String::deserialize(input).unwrap_or_default()))
}

impl Default for Admin {
    fn default() -> Self {
        let (token, token_file, listen_cert_file, listen_key_file) = Default::default();
        Self { listen: super::loopback::<9199>(), token, token_file, listen_cert_file, listen_key_file }
    }
}

impl Admin {
    pub fn listen_certificate(&self) -> tls::Files<'_> {
        tls::Files { prefix: "listen_", chain: &self.listen_cert_file, key: &self.listen_key_file }
    }

    pub(super) fn complete(&mut self, folder: &Path) -> anyhow::Result<()> {
        let files = [&mut self.token_file, &mut self.listen_cert_file, &mut self.listen_key_file];
        super::resolve(files.into_iter().flatten(), folder);
        ensure!(self.token.is_none() || self.token_file.is_none(), "expected `token` or `token_file`, not both");
        self.listen_certificate().check()
    }

    pub fn token(&self) -> anyhow::Result<Option<Token>> {
        let token = self.token_file.as_deref().map(crate::text::read).transpose().context("`admin.token_file`")?;
        // The layers read a variable of digits as a number.
        let token = token.or_else(|| std::env::var("TRANSOM_ADMIN_TOKEN").ok()).or_else(|| self.token.clone());
        token.as_deref().map(Token::new).transpose().context("[admin]")
    }
}
