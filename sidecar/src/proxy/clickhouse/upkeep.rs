//! What Transom asks as itself: declared queries, and `transom explain`. Also retires what nobody asks for.

use std::sync::Arc;

use anyhow::anyhow;

use super::from_panes::Call;
use super::{Proxy, Request};
use crate::model::Result;
use crate::planner::{Choice, Explanation};
use crate::proxy::headers::{Granted, Mode};
use crate::proxy::sql::Patience;
use crate::proxy::{off_thread, upkeep};
use crate::source::upstream::Identity;

impl Proxy {
    async fn own_call(&self, text: &str) -> Result<Arc<Call>> {
        Ok(self
            .call(Request::of_text(text)?, Identity::CertificateAndCredentials, (Mode::Wait, Granted::AsConfigured))
            .await)
    }

    /// Runs until it is dropped.
    pub async fn keep_up(self: Arc<Self>) {
        self.keeper.load().await;
        let (texts, proxy) = (self.declared.iter().map(|declared| &*declared.statement.text).collect(), self.clone());
        let ask = |text| {
            let proxy = self.clone();
            async move { proxy.try_panes(&proxy.own_call(text).await?, Patience::Builds).await.map(drop) }
        };
        let tidy = move || {
            proxy.keeper.store(false);
            proxy.store_recent();
            proxy.scopes.run_pending_tasks();
            for (_, opened) in &proxy.scopes {
                opened.scope.tidy();
                opened.session.tidy();
            }
        };
        tokio::join!(
            self.resume_recent(),
            upkeep::keep_up((&self.shared, &self.pace), self.server.idle, texts, ask, tidy)
        );
    }

    /// Plans a query as the server would, and prints the choice. No panes are filled.
    pub async fn explain(self: Arc<Self>, text: &str) -> anyhow::Result<Explanation> {
        let call = self.own_call(text).await;
        let choice = off_thread(move || {
            let call = call?;
            let terms = call.ask.terms(Patience::Builds, Default::default());
            let scope = self.open(&call, &terms.allowance)?.scope.clone();
            Ok(scope.choose(&call.ask, &scope.lower(&call.ask, &terms)?))
        });
        match choice.await {
            Ok(choice) => Ok(choice.explain(Err("chosen while the store answers quickly by itself"))),
            Err(reason @ (crate::model::Reason::StoreError | crate::model::Reason::Refused)) => {
                Err(anyhow!("SQL is planned from the store's tables. {}", reason.in_words()))
            }
            Err(reason) => Ok(Choice::default().explain(Ok(reason.in_words().trim_end_matches('.')))),
        }
    }
}
