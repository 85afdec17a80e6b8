//! The `[admin]` section.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::{Deserialize, Deserializer};

const SHORTEST_TOKEN: usize = 16;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    pub listen: SocketAddr,
    #[serde(deserialize_with = "unquoted")]
    token: Option<String>,
    pub(super) token_file: Option<PathBuf>,
    pub listen_cert_file: Option<PathBuf>,
    pub listen_key_file: Option<PathBuf>,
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
    pub fn token(&self) -> anyhow::Result<Option<String>> {
        ensure!(
            self.token.is_none() || self.token_file.is_none(),
            "[admin]: expected `token` or `token_file`, not both"
        );
        let token = self.token_file.as_deref().map(crate::text::read).transpose().context("`admin.token_file`")?;
        // The layers read a variable of digits as a number.
        let token = token
            .or_else(|| std::env::var("TRANSOM_ADMIN_TOKEN").ok())
            .or_else(|| self.token.clone())
            .map(|token| token.trim().to_owned());
        let is_usable = |token: &String| token.len() >= SHORTEST_TOKEN && token.bytes().all(|it| it.is_ascii_graphic());
        ensure!(
            token.as_ref().is_none_or(is_usable),
            "[admin]: expected a token of at least {SHORTEST_TOKEN} ASCII characters, in quotes and without spaces"
        );
        Ok(token)
    }
}
