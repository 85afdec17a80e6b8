//! For each reason to forward, what would change it.

use super::Reason;

impl Reason {
    /// Code and settings are between backquotes.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Bypass => "Stop sending `X-Transom-Mode: bypass`, or in PostgreSQL reset `transom.mode`.",
            Self::SwitchedOff => "Set `mode = \"accelerate\"` under `[control]`, or `POST /-/mode?to=accelerate`.",
            Self::Shadow => "Once the audits agree, set `mode = \"accelerate\"` under `[control]`.",
            Self::Excluded => "Take it out of `never_metrics` or `never_tables` under `[control]`, and reload.",
            Self::Disagreed => "The plan is tried again after a pause. Report the query as a fault of Transom's.",
            Self::NotAQuery => "Nothing needs to change: writes, lookups and metadata always go to the store.",
            Self::Unparsed => "Fix the query if the store refuses it too. Otherwise leave out the store's own syntax.",
            Self::TooLarge => "Split the query, or shorten its lists, its nesting or its window.",
            Self::Unsupported => {
                "Rewrite it with what panes answer, which the docs list for each store. A part of it may qualify alone."
            }
            Self::OtherSemantics => {
                "Drop the setting or feature flag that changes results, or move to a version of the store that the docs list."
            }
            Self::NoRemoteRead => "Let this caller reach `/api/v1/read`, in the store and in any gateway before it.",
            Self::Replicas => "Point `upstream` at one server, and run a Transom for each replica.",
            Self::NoDecoding => {
                "Set `wal_level = logical` and give the role `REPLICATION`, or add a `[[postgres.append_only]]` entry."
            }
            Self::Unindexed => "Create an index that starts with the time column, or name the query in a `[[query]]`.",
            Self::InTransaction => {
                "Turn on autocommit in the client, so that it sends the query outside a transaction."
            }
            Self::Pipelined => "Have the client send the query alone and fetch all rows at once, with no fetch size.",
            Self::NativeHistogram => "Ask it as a range, whose steps are stored, or query classic buckets.",
            Self::NoWindow => "Add a lower bound on a time column to `WHERE`, such as `at > now() - INTERVAL '1' DAY`.",
            Self::Untracked => {
                "Query the table itself in place of a view. In ClickHouse the caller needs `SELECT` on `system.parts`."
            }
            Self::Cheap => "Nothing needs to change. To give it panes anyway, name it in a `[[query]]`.",
            Self::Cold => "Ask again once the panes are built. `transom warm` or a `[[query]]` builds them beforehand.",
            Self::OverBudget => "Raise `memory`, narrow the query, or allow a sketch with an `[[accuracy]]` grant.",
            Self::StoreLimit => {
                "Narrow the query, or raise the store's `--query.max-samples` or the request's `limit`."
            }
            Self::StoreVerdict => "Read the store's error or warning, and change the query so that it has none.",
            Self::Imprecise => "Sum 8-byte floats or decimals, and avoid subtracting totals that are nearly equal.",
            Self::NoGuarantee => "Unpin the family in `[[query]]`, or correct `non_negative` in the grant.",
            Self::Refused => "Give the caller credentials that the store accepts, with the right to read this data.",
            Self::StoreError => "Check the store's load and its log. Transom tries again after a pause.",
            Self::PluginFault => "Replace or remove the plugin's file, and restart Transom.",
            Self::Cancelled => "Raise the client's timeout, or build the panes beforehand with `transom warm`.",
            Self::Internal => "Report the query as a fault of Transom's, with the lines from the log.",
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn every_reason_has_words_and_a_remedy_of_its_own() {
        let mut seen = HashSet::new();
        for (reason, sentence) in Reason::iter().flat_map(|it| [(it, it.in_words()), (it, it.remedy())]) {
            let is_sentence = sentence.starts_with(char::is_uppercase) && sentence.ends_with('.');
            assert!(is_sentence && sentence.matches('`').count() % 2 == 0 && seen.insert(sentence), "{reason:?}");
        }
    }
}
