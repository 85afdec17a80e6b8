//! The bucket that replicas share, and a trial of it.

use anyhow::{Context, Result, ensure};

use super::name::{Name, SHELF_BYTES, hex};
use super::place::Place;
use super::{ScopeKey, Storage};

const TRIAL: &[u8] = b"A trial by `transom check`. It may be removed.\n";

pub struct Bucket {
    pub(super) place: Place,
    pub(super) key: ScopeKey,
}

impl Bucket {
    /// Nothing unless panes are to be stored in one. It is not reached yet.
    pub fn of(settings: &Storage) -> Result<Option<Self>> {
        let Some(url) = settings.url.as_ref().filter(|_| settings.max_size.as_u64() > 0) else { return Ok(None) };
        let key = ScopeKey::given(settings)?.context(
            "[storage]: replicas find each other's panes by a key that they share: expected `scope_key_file`, or \
             TRANSOM_STORAGE_SCOPE_KEY",
        )?;
        Ok(Some(Self { place: Place::bucket(url, settings)?, key }))
    }

    /// Writes, lists, reads and removes an object on a shelf that nothing else uses.
    pub async fn probe(&self) -> Result<()> {
        let name = Name { shelf: hex(&ScopeKey::random()?.sign(&[])[..SHELF_BYTES]), item: "trial".into() };
        self.place.write(&name, TRIAL.into()).await.context("cannot write")?;
        let found = self.find(&name).await;
        found.and(self.place.remove(&[name]).await.context("cannot remove"))
    }

    async fn find(&self, name: &Name) -> Result<()> {
        let listed = self.place.list(Some(&name.shelf)).await.context("cannot list")?;
        ensure!(listed.iter().any(|(other, _)| other == name), "a new object is not listed");
        let found = self.place.find(name).await.context("cannot read")?.context("a new object is missing")?;
        ensure!(Place::read(found).await.context("cannot read")? == TRIAL, "a new object comes back changed");
        Ok(())
    }
}
