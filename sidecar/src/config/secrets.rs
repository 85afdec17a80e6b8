//! Passwords and tokens, from files and variables.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

use crate::trial::Store;

const SHORTEST_TOKEN: usize = 16;
const VARIABLES: [&str; 4] =
    ["prometheus_password", "clickhouse_password", "postgres_password", "prometheus_remote_write_token"];

/// The layers would read such a variable as a number or a list, and quote it in an error.
pub(super) fn is_secret_variable(key: &str) -> bool {
    VARIABLES.iter().any(|secret| key.eq_ignore_ascii_case(secret))
}

/// The variable overrides the file, and both override the URL.
pub(super) fn set_password(
    store: Store,
    file: &Option<PathBuf>,
    set: impl FnOnce(&str) -> Result<(), &'static str>,
) -> anyhow::Result<()> {
    let variable = format!("TRANSOM_{store}_PASSWORD").to_uppercase();
    let (origin, password) = match (std::env::var_os(&variable), file) {
        (Some(value), _) => (variable, value.into_string().ok().context("expected UTF-8")),
        (None, Some(file)) => ("`password_file`".into(), crate::text::read(file)),
        (None, None) => return Ok(()),
    };
    password.and_then(|password| set(password.trim_end_matches('\n')).map_err(anyhow::Error::msg)).context(origin)
}

/// Only the hash is kept. Comparing hashes takes a time that tells nothing of the token.
#[derive(Clone)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(text: &str) -> anyhow::Result<Self> {
        let text = text.trim();
        ensure!(
            text.len() >= SHORTEST_TOKEN && text.bytes().all(|letter| letter.is_ascii_graphic()),
            "expected a token that is a text of at least {SHORTEST_TOKEN} ASCII characters, without spaces"
        );
        Ok(Self(Sha256::digest(text).into()))
    }

    pub fn matches(&self, shown: &[u8]) -> bool {
        Sha256::digest(shown) == self.0
    }

    /// Whether a request has it as `Authorization: Bearer`.
    pub fn is_in(&self, headers: &http::HeaderMap) -> bool {
        let shown = headers.get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        shown.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && self.matches(token.trim().as_bytes())
        })
    }
}
