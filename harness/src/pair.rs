//! A store with Transom in front of it: what most tests need.

use anyhow::{Context, Result, ensure};

use crate::{Ask, Config, Mock, Reply, Route, Store, Transom, judge};

pub struct Pair {
    pub transom: Transom,
    pub store: Store,
}

impl Pair {
    pub fn start(store: Store, config: &Config) -> Result<Pair> {
        Ok(Pair { transom: config.start(store.url())?, store })
    }

    /// Has Transom reach the store through `gateway`. The judge still asks the store directly.
    pub fn through(gateway: &Mock, store: Store, config: &Config) -> Result<Pair> {
        Ok(Pair { transom: config.start(gateway.url())?, store })
    }

    /// Asks both, and fails unless Transom gives the store's answer, by whichever route. Returns Transom's reply.
    pub fn agree(&self, ask: &Ask) -> Result<Reply> {
        let reply = self.transom.client.ask(ask).with_context(|| self.transom.process.log())?;
        judge(&self.store.client, ask, &reply).with_context(|| format!("{} by {:?}", self.case(ask), reply.route()))?;
        Ok(reply)
    }

    /// Like [`Pair::agree`], and the answer must come by `route`.
    pub fn check(&self, ask: &Ask, route: Route) -> Result<Reply> {
        self.agree(ask)?.by(route).with_context(|| self.case(ask))
    }

    /// Like [`Pair::agree`], and the ask must be forwarded for `reason`.
    pub fn check_forwarded(&self, ask: &Ask, reason: &str) -> Result<Reply> {
        self.agree(ask)?.because(reason).with_context(|| self.case(ask))
    }

    /// Checks an ask first with `wait` and then plainly. Its answer must have rows, so that agreeing shows something.
    pub fn check_cold_and_warm(&self, ask: &Ask, route: Route) -> Result<Reply> {
        self.check(&ask.wait(), route)?;
        let reply = self.check(ask, route)?;
        ensure!(!reply.answer()?.rows.is_empty(), "{} has no rows: {:.300}", self.case(ask), reply.text());
        Ok(reply)
    }

    fn case(&self, ask: &Ask) -> String {
        format!("{ask} on {}", self.store.kind)
    }
}
