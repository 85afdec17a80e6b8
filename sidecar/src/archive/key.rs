//! The secret under which scopes are named. Without it, a stored name tells nothing of a caller's credentials.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{bail, ensure};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::Storage;
use super::name::hex;

const SHORTEST: usize = 32;

#[derive(Clone)]
pub struct ScopeKey(Hmac<Sha256>);

fn random_text() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(hex(&bytes))
}

impl ScopeKey {
    fn new(secret: &[u8]) -> Self {
        Self(Hmac::new_from_slice(secret).expect("an HMAC takes a key of any length"))
    }

    /// A key that lasts as long as the process.
    pub fn random() -> io::Result<Self> {
        Ok(Self::new(random_text()?.as_bytes()))
    }

    pub(super) fn given(settings: &Storage) -> anyhow::Result<Option<Self>> {
        let secret = match (crate::text::bytes(&settings.scope_key_file)?, &settings.scope_key) {
            (None, None) => return Ok(None),
            (Some(content), None) => content,
            (None, Some(text)) => text.reveal().into(),
            (Some(_), Some(_)) => bail!("[storage]: expected either `scope_key` or `scope_key_file`"),
        };
        let secret = secret.trim_ascii();
        ensure!(
            secret.len() >= SHORTEST,
            "[storage]: expected a scope key of at least {SHORTEST} bytes, such as `openssl rand -hex 32` prints"
        );
        Ok(Some(Self::new(secret)))
    }

    /// The key in `folder`, which is made if it is missing or cut short.
    pub(super) fn kept_in(folder: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // Of two processes that start together, the second takes the first one's key.
        let lock = fs::File::open(folder)?;
        lock.lock()?;
        let (file, draft) = (folder.join("scope"), folder.join("draft"));
        match fs::read(&file) {
            Ok(secret) if secret.trim_ascii().len() >= SHORTEST => return Ok(Self::new(secret.trim_ascii())),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let secret = random_text()?;
        let mut out = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        out.write_all(secret.as_bytes())?;
        out.sync_all()?;
        fs::rename(draft, file)?;
        Ok(Self::new(secret.as_bytes()))
    }

    /// The HMAC of these parts. Each goes behind its length, so that no two lists are signed alike.
    pub fn sign(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = self.0.clone();
        for part in parts {
            mac.update(&(part.len() as u64).to_le_bytes());
            mac.update(part);
        }
        mac.finalize().into_bytes().into()
    }

    /// A key of its own for what these parts name.
    pub fn derived(&self, parts: &[&[u8]]) -> Self {
        // The first part sets it apart from every name that is written down.
        Self::new(&self.sign(&[&[&b"\0key"[..]], parts].concat()))
    }
}
