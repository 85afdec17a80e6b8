//! Finds out whether a database's changes can be watched, by taking a watch's first steps.

use super::catalog::Catalog;
use super::probe::Probe;
use super::slot::Slot;
use super::upstream::Upstream;

impl Upstream {
    /// Where the caller of `probe` is. The slot is temporary, and goes with its connection.
    pub async fn try_decoding(self, probe: &Probe) -> anyhow::Result<()> {
        let (place, name) = (probe.identity.place(), Slot::fresh_name()?);
        if let Some(obstacle) = Catalog::open(&self, &place).await?.moment(&name).await?.obstacle {
            anyhow::bail!(obstacle);
        }
        Slot::create(self.into(), place, name).await.map(drop)
    }
}
