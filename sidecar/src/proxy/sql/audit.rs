//! A SQL query as the self-audit asks it: of Transom and of the store, over windows that no longer move.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{Ask, Scope};
use crate::agreement::{self, Agreement, Order};
use crate::executor::Rows;
use crate::model::{Reason, Result};
use crate::plan::{Fold, Op, Plan, Relation};
use crate::proxy::audit::{LARGEST_RESULT, Subject};
use crate::proxy::off_thread;
use crate::source::sql::Terms;
use crate::sql::Statement;

/// Gives the caller's scope, and the means to read as that caller. Blocks.
type Open = dyn Fn() -> Result<(Arc<Scope>, Terms)> + Send + Sync;

#[derive(Clone)]
pub struct Audited {
    ask: Ask,
    lag: Duration,
    open: Arc<Open>,
    pinned: Arc<OnceLock<Pinned>>,
    cancelled: CancellationToken,
}

struct Pinned {
    statement: Arc<Statement>,
    order: Order,
    scope: Arc<Scope>,
}

/// Whether the store computes the very same function, and not an estimate of it.
fn is_comparable(plan: &Plan) -> bool {
    plan.nodes().all(|(_, node)| match &node.op {
        Op::Table(Relation::Aggregate { folds, .. }) => {
            folds.iter().all(|it| it.leeway.is_none() && !matches!(it.fold, Fold::Frequent(_) | Fold::Extension(_)))
        }
        _ => true,
    })
}

impl Audited {
    pub fn new(
        ask: &Ask,
        lag: Duration,
        open: impl Fn() -> Result<(Arc<Scope>, Terms)> + Send + Sync + 'static,
    ) -> Self {
        Self {
            ask: Ask { deadline: None, ..ask.clone() },
            lag,
            open: Arc::new(open),
            pinned: Arc::default(),
            cancelled: CancellationToken::new(),
        }
    }

    fn open(&self) -> Result<(Arc<Scope>, Terms)> {
        let (scope, mut terms) = (self.open)()?;
        (terms.asked, terms.allowance.cancelled) = (Instant::now(), self.cancelled.clone());
        Ok((scope, terms))
    }

    /// Dropping the future stops the work.
    async fn run<T: Send + 'static>(&self, work: impl FnOnce(Self) -> Result<T> + Send + 'static) -> Result<T> {
        let audited = Self { cancelled: CancellationToken::new(), ..self.clone() };
        let _stop = audited.cancelled.clone().drop_guard();
        off_thread(move || work(audited)).await
    }

    fn answer(&self) -> Result<Option<Rows>> {
        let (scope, terms) = self.open()?;
        if self.pinned.get().is_none() {
            let (store, lowered) = (&scope.feeds.store, scope.lower(&self.ask, &terms)?);
            let text = lowered.pinned(&self.ask.statement, store.dialect(), store.now());
            let statement = Statement::parse(&text, store.dialect())?.into();
            self.pinned.get_or_init(|| Pinned { statement, order: Order::of(&lowered.plan), scope: scope.clone() });
        }
        let ask = Ask { statement: self.pinned()?.statement.clone(), is_audit: true, ..self.ask.clone() };
        let lowered = scope.lower(&ask, &terms)?;
        let answer = scope.answer(&ask, &lowered, &terms)?;
        (answer.table.bytes() <= LARGEST_RESULT).then_some(()).ok_or(Reason::TooLarge)?;
        Ok((answer.guarantee.is_none() && is_comparable(&lowered.plan)).then_some(answer.table))
    }

    fn pinned(&self) -> Result<&Pinned> {
        self.pinned.get().ok_or(Reason::Internal)
    }
}

impl Subject for Audited {
    type Answer = Rows;

    fn text(&self) -> &str {
        &self.ask.statement.text
    }

    fn lag(&self) -> Duration {
        self.lag
    }

    async fn own(&self) -> Result<Option<Rows>> {
        self.run(|audited| audited.answer()).await
    }

    async fn stores(&self) -> Result<Rows> {
        self.run(|audited| {
            let (scope, terms) = audited.open()?;
            scope.shared.store.hold(scope.feeds.store.evaluate(&audited.pinned()?.statement.text, &terms)?)
        })
        .await
    }

    fn compare(&self, stores: &Rows, other: &Rows) -> Agreement {
        agreement::of_tables(stores, other, &self.pinned.get().map(|it| it.order.clone()).unwrap_or_default())
    }

    fn drop_panes(&self) {
        self.pinned.get().inspect(|pinned| pinned.scope.feeds.discard_all());
    }
}
