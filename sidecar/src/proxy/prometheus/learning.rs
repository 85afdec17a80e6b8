//! Learns from each forwarded query what it costs the store, and builds the panes of costly ones in the background.

use std::sync::Arc;
use std::time::Instant;

use super::Proxy;
use super::from_panes::Patience;
use super::params::Params;
use super::routing::{Ask, leaves_steps};
use crate::model::Reason;
use crate::proxy::audit::Occasion;
use crate::proxy::plans::COSTLY;

/// Takes effect when dropped, so that a query whose client gives up on it gets a plan too.
pub struct Lesson<'a> {
    pub proxy: &'a Arc<Proxy>,
    pub ask: Option<Arc<Ask>>,
    pub reason: Reason,
    pub sent: Instant,
    /// Whether the store answered. If not, it would have taken longer still.
    pub is_complete: bool,
}

impl Drop for Lesson<'_> {
    fn drop(&mut self) {
        let (proxy, took) = (self.proxy.clone(), self.sent.elapsed());
        let teaches =
            |ask: &Arc<Ask>| (ask.query.plan.is_ok() || ask.is_range()) && (self.is_complete || took >= COSTLY);
        let Some(ask) = self.ask.take().filter(teaches) else { return };
        let mut standing = ask.standing.lock();
        standing.forwarded(took);
        if self.reason == Reason::Shadow && standing.is_installed && proxy.scopes.is_lasting(&ask.caller) {
            drop(standing);
            return proxy.consider_audit(&ask, Occasion::Shadowed);
        }
        let needs_warming = matches!(self.reason, Reason::Cold | Reason::Cheap)
            || leaves_steps(self.reason) && proxy.scopes.get(&ask.caller).is_none();
        if !(needs_warming && standing.is_installed && proxy.scopes.is_lasting(&ask.caller) && standing.start_warming())
        {
            return;
        }
        drop(standing);
        proxy.prometheus.runtime.clone().spawn(async move {
            let build = async {
                let params = Params { timeout: None, ..ask.params.clone() };
                let ask = Arc::new(Ask { params, arrived: Instant::now(), gzip: false, ..(*ask).clone() });
                proxy.scope(&ask.caller, true).await?;
                proxy.try_panes(&ask, Patience::Builds).await
            };
            proxy.pace.warm(&ask.standing, build).await
        });
    }
}
