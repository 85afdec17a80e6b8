//! Why a request is forwarded. Not being able to answer is a reason, never an error.

use strum::{EnumMessage, IntoStaticStr};

/// The fixed list behind `X-Transom-Reason` and the `reason` metric label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, EnumMessage, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    /// The request asked to be forwarded.
    Bypass,
    /// The operator has switched Transom to forwarding everything.
    SwitchedOff,
    /// Transom is in shadow mode, and only compares its answers.
    Shadow,
    /// The operator has listed a metric or a table of this query as never to be accelerated.
    Excluded,
    /// An audit found that the query's plan disagreed with the store.
    Disagreed,
    /// The request is not a query.
    NotAQuery,
    /// The query or one of its parameters could not be read.
    Unparsed,
    /// The query is too long or too deeply nested to plan.
    TooLarge,
    /// The query uses something that only the store evaluates.
    Unsupported,
    /// The store's version or settings give the query a meaning that panes do not reproduce.
    OtherSemantics,
    /// The store has no remote read, or closes it to this caller.
    NoRemoteRead,
    /// Several servers answer at the store's URL, and their data may differ.
    Replicas,
    /// The table's changes cannot be seen: enable logical decoding for the `upstream` role, or declare it `append_only`.
    NoDecoding,
    /// The table has no index that starts with the time column, so each pane would cost a scan of all of it.
    Unindexed,
    /// The session is inside a transaction.
    InTransaction,
    /// The query was sent behind another, or its rows are fetched in parts.
    Pipelined,
    /// The query reads native histograms.
    NativeHistogram,
    /// The query has no lower bound on a time column.
    NoWindow,
    /// Transom cannot see this table's changes.
    Untracked,
    /// The store answers this query quickly by itself.
    Cheap,
    /// The panes are not built yet, or bringing them up to date would take longer than the store.
    Cold,
    /// The query does not fit in the memory budget.
    OverBudget,
    /// The query may pass one of the store's own limits.
    StoreLimit,
    /// The data makes the query fail or warn, and the store words that.
    StoreVerdict,
    /// The result depends on the order in which the store rounds.
    Imprecise,
    /// A sketch cannot take this data, or cannot state its error for it.
    NoGuarantee,
    /// The store did not accept the caller's credentials.
    Refused,
    /// The store failed while panes were being read.
    StoreError,
    /// A plugin failed and is set aside.
    PluginFault,
    /// The client left, or its timeout passed.
    Cancelled,
    /// Transom failed; its log has the cause.
    Internal,
}

pub type Result<T, E = Reason> = std::result::Result<T, E>;

impl Reason {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn in_words(self) -> &'static str {
        self.get_documentation().unwrap_or_default()
    }
}
