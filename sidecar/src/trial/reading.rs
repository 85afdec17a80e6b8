//! Refuses SQL that may write. The store is asked to refuse it too, which covers what a text does not show.

use anyhow::{Context, bail, ensure};
use sqlparser::tokenizer::Token;

use super::{Query, Store};
use crate::sql::clickhouse::ClickHouse;
use crate::sql::postgres::{Postgres, Script};
use crate::sql::{Dialect, LONGEST_QUERY, tokenize};

const READING: [&str; 4] = ["select", "with", "values", "table"];
/// Inside a query, these start or belong to a write or a lock.
const WRITING: [[&str; 2]; 5] =
    [["insert", "into"], ["delete", "from"], ["merge", "into"], ["for", "update"], ["for", "share"]];
/// How the names start of functions that change something even where the store allows only reading.
const EFFECTS: &str = "dblink lo_ lowrite nextval setval set_config query_to_xml pg_advisory pg_try_advisory pg_backup \
    pg_cancel_backend pg_copy_ pg_create_ pg_drop_ pg_file_ pg_import_ pg_log_ pg_logical_ pg_notify pg_promote \
    pg_reload_conf pg_replication_ pg_rotate_logfile pg_start_backup pg_stat_reset pg_stat_statements_reset \
    pg_stop_backup pg_switch_wal pg_terminate_backend pg_wal_replay_ brin_summarize brin_desummarize gin_clean \
    ts_stat ts_rewrite crosstab generateserialid executable";

impl Store {
    pub fn dialect(self) -> Option<Box<dyn Dialect>> {
        match self {
            Self::Prometheus => None,
            Self::ClickHouse => Some(Box::new(ClickHouse::default())),
            Self::Postgres => Some(Box::new(Postgres)),
        }
    }
}

/// Passes one query, in PostgreSQL perhaps after some `SET` statements.
pub fn check_reads_only(Query { store, text, .. }: &Query) -> anyhow::Result<()> {
    let Some(dialect) = store.dialect() else { return Ok(()) };
    ensure!(text.len() <= LONGEST_QUERY, "it is longer than {} KiB", LONGEST_QUERY >> 10);
    let script = if *store == Store::Postgres { Script::split(text) } else { Ok(Script::default()) };
    let tokens = script.and_then(|script| tokenize(&text[script.start..], &*dialect));
    let tokens = tokens.ok().context("a quote or a comment in it is not closed")?;
    let mut tokens = Vec::from_iter(tokens.into_iter().map(|token| token.0));
    while tokens.pop_if(|last| *last == Token::SemiColon).is_some() {}
    ensure!(!tokens.contains(&Token::SemiColon), "it holds several statements");
    let keyword = |place: usize| match tokens.get(place) {
        Some(Token::Word(word)) if word.quote_style.is_none() => word.value.to_lowercase(),
        _ => String::new(),
    };
    let first = keyword(tokens.iter().take_while(|token| **token == Token::LParen).count());
    ensure!(READING.contains(&&*first), "it may write: it is no SELECT");
    for (place, token) in tokens.iter().enumerate() {
        let (this, next) = (keyword(place), keyword(place + 1));
        let is_update = this == "update" && (place..tokens.len()).any(|later| keyword(later) == "set");
        if WRITING.contains(&[&*this, &*next]) || this == "into" || is_update {
            bail!("it may write: it has {}", this.to_uppercase());
        }
        // PostgreSQL reads `(x).f` as `f(x)`.
        let is_call =
            tokens.get(place + 1) == Some(&Token::LParen) || tokens[..place].ends_with(&[Token::RParen, Token::Period]);
        if let (Token::Word(word), true) = (token, is_call) {
            let name = word.value.to_lowercase();
            ensure!(!EFFECTS.split(' ').any(|start| name.starts_with(start)), "it may write: it calls {name}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_only(store: Store, text: &str) -> bool {
        check_reads_only(&Query { store, text: text.into(), when: None }).is_ok()
    }

    #[test]
    fn a_call_that_is_written_as_a_field_counts() {
        assert!(!reads_only(Store::Postgres, "SELECT (pid).pg_terminate_backend FROM pg_stat_activity"));
    }

    #[test]
    fn what_may_write_is_refused() {
        for store in [Store::ClickHouse, Store::Postgres] {
            for text in [
                "DROP TABLE t",
                "/* SELECT */ TRUNCATE t",
                "SELECT 1; DELETE FROM t",
                "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
                "WITH a AS (SELECT 1) UPDATE t SET n = 1",
                "WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a",
                "SELECT * INTO copy FROM t",
                "SELECT 1 INTO OUTFILE 'x'",
                "SELECT * FROM t FOR UPDATE",
                "SELECT pg_catalog.\"pg_stat_reset\"()",
                "EXPLAIN ANALYZE DELETE FROM t",
                "SELECT 'open",
                "",
            ] {
                assert!(!reads_only(store, text), "{store}: {text}");
            }
            for text in ["(SELECT 1);", "select 'a; DROP TABLE t', \"into\" -- ; DELETE FROM t", "SELECT update FROM t"]
            {
                assert!(reads_only(store, text), "{store}: {text}");
            }
        }
        assert!(reads_only(Store::Postgres, "SET TIMEZONE = 'UTC'; SELECT 1"));
    }
}
