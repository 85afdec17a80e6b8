//! The `[prometheus.remote_write]` section.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

use super::Token;

const VARIABLE: &str = "TRANSOM_PROMETHEUS_REMOTE_WRITE_TOKEN";
const LEAST_BUFFER: ByteSize = ByteSize::mib(1);

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RemoteWrite {
    token_file: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub lag: Duration,
    pub buffer: ByteSize,
    #[serde(skip)]
    pub token: Option<Token>,
}

impl Default for RemoteWrite {
    fn default() -> Self {
        Self { token_file: None, lag: Duration::ZERO, buffer: ByteSize::mib(64), token: None }
    }
}

impl RemoteWrite {
    /// Checks the section and reads its token. A relative path starts from `folder`.
    pub(super) fn complete(&mut self, folder: &std::path::Path) -> anyhow::Result<()> {
        ensure!(self.buffer >= LEAST_BUFFER, "`buffer`: expected at least {LEAST_BUFFER}");
        let token = match (std::env::var_os(VARIABLE), &self.token_file) {
            (Some(token), _) => token.to_string_lossy().into(),
            (None, Some(file)) => crate::text::read(&folder.join(file)).context("`token_file`")?,
            (None, None) => anyhow::bail!("expected a token, in `token_file` or in {VARIABLE}"),
        };
        self.token = Some(Token::new(&token)?);
        Ok(())
    }
}
