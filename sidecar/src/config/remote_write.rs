//! The `[prometheus.remote_write]` section.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use serde::Deserialize;
use sha2::{Digest, Sha256};

const VARIABLE: &str = "TRANSOM_PROMETHEUS_REMOTE_WRITE_TOKEN";
const SHORTEST_TOKEN: usize = 16;
const LEAST_BUFFER: ByteSize = ByteSize::mib(1);

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RemoteWrite {
    token_file: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub lag: Duration,
    pub buffer: ByteSize,
    #[serde(skip)]
    pub token: Option<Token>,
}

/// Only the hash is kept. Comparing hashes takes a time that tells nothing of the token.
#[derive(Clone, PartialEq)]
pub struct Token([u8; 32]);

impl Token {
    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let shown = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        shown.is_some_and(|(scheme, token)| {
            let differences = Sha256::digest(token.trim()).into_iter().zip(self.0).map(|(one, other)| one ^ other);
            scheme.eq_ignore_ascii_case("bearer") && differences.fold(0, |all, bits| all | bits) == 0
        })
    }
}

impl Default for RemoteWrite {
    fn default() -> Self {
        Self { token_file: None, lag: Duration::ZERO, buffer: ByteSize::mib(64), token: None }
    }
}

impl RemoteWrite {
    /// The layers would read the token as a number or a list, and quote it in an error.
    pub(super) fn is_token_variable(key: &str) -> bool {
        VARIABLE.eq_ignore_ascii_case(&format!("TRANSOM_{key}"))
    }

    /// Checks the section and reads its token. A relative path starts from `folder`.
    pub(super) fn complete(&mut self, folder: &std::path::Path) -> anyhow::Result<()> {
        ensure!(self.buffer >= LEAST_BUFFER, "`buffer`: expected at least {LEAST_BUFFER}");
        let token = match (std::env::var_os(VARIABLE), &self.token_file) {
            (Some(token), _) => token.to_string_lossy().into(),
            (None, Some(file)) => crate::text::read(&folder.join(file)).context("`token_file`")?,
            (None, None) => anyhow::bail!("expected a token, in `token_file` or in {VARIABLE}"),
        };
        let token = token.trim();
        ensure!(
            token.len() >= SHORTEST_TOKEN && token.bytes().all(|letter| letter.is_ascii_graphic()),
            "expected a token of at least {SHORTEST_TOKEN} ASCII characters, without spaces"
        );
        self.token = Some(Token(Sha256::digest(token).into()));
        Ok(())
    }
}
