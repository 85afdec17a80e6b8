//! Asks a caller's session who it is. Any statement may have changed that, so the answer is never taken for granted.

use std::fmt::Write;

use postgres_protocol::escape::escape_literal;

use super::batch::Rows;
use super::{Place, values};
use crate::model::{Nanos, Reason, Result};

/// The settings that can change the rows of a query that Transom plans, or how they are written.
const SETTINGS: [&str; 18] = [
    "server_version_num",
    "server_encoding",
    "client_encoding",
    "standard_conforming_strings",
    "TimeZone",
    "extra_float_digits",
    "DateStyle",
    "IntervalStyle",
    "timezone_abbreviations",
    "bytea_output",
    "lc_monetary",
    "lc_numeric",
    "lc_time",
    "array_nulls",
    "backslash_quote",
    "transform_null_equals",
    "row_security",
    "gin_fuzzy_search_limit",
];
/// The first with `date_bin`.
const OLDEST_VERSION: u32 = 140_000;
/// While the probe waits for a lock, the query's own `statement_timeout` and `lock_timeout` are not running yet.
const BRIEF_WAITS: &str = "pg_catalog.set_config('lock_timeout', '50ms', true)";
const IDENTITY_WIDTH: usize = 5 + SETTINGS.len();

pub type Values = Vec<Option<Vec<u8>>>;

pub fn values_of(rows: &Rows) -> Values {
    rows.values().map(|value| value.map(Vec::from)).collect()
}

pub fn setting(name: &str) -> String {
    format!("pg_catalog.current_setting({}, true)", escape_literal(name))
}

/// The columns that give an [`Identity`]. All names are qualified, since the search path is the caller's.
pub fn identity_columns() -> String {
    let who = "pg_catalog.current_database(), pg_catalog.pg_postmaster_start_time(), \
        pg_catalog.current_schemas(false)::pg_catalog.text, session_user, current_user";
    SETTINGS.iter().fold(who.into(), |columns, name| columns + ", " + &setting(name))
}

/// All that makes a scope: the server, the database, the roles, the search path and the settings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity(pub(super) Values);

impl Identity {
    fn text(&self, place: usize) -> &str {
        str::from_utf8(self.0[place].as_deref().unwrap_or_default()).unwrap_or_default()
    }

    fn setting(&self, name: &str) -> &str {
        SETTINGS.iter().position(|known| *known == name).map_or("", |place| self.text(5 + place))
    }

    /// No part holds a zero byte but the server's start, whose length is fixed.
    pub fn bytes(&self) -> Vec<u8> {
        self.0.iter().map(|part| part.as_deref().unwrap_or_default()).collect::<Vec<_>>().join(&0)
    }

    pub(super) fn place(&self) -> Place {
        Place { database: self.text(0).into(), server_start: self.0[1].as_deref().and_then(values::instant) }
    }

    /// As an array.
    pub(super) fn schemas(&self) -> &str {
        self.text(2)
    }

    pub(super) fn is_utc(&self) -> bool {
        matches!(self.setting("TimeZone"), "UTC" | "Etc/UTC" | "GMT")
    }

    pub(super) fn has_shortest_floats(&self) -> bool {
        self.setting("extra_float_digits").parse().is_ok_and(|digits: i8| digits > 0)
    }

    /// Whether the store reads a query as Transom does.
    pub fn check(&self) -> Result<()> {
        let is_usual = self.setting("server_version_num").parse().is_ok_and(|version: u32| version >= OLDEST_VERSION)
            && ["server_encoding", "client_encoding"].iter().all(|name| self.setting(name) == "UTF8")
            && self.setting("standard_conforming_strings") == "on"
            && self.setting("transform_null_equals") == "off"
            && self.setting("gin_fuzzy_search_limit") == "0"
            && !self.schemas().contains(",pg_catalog");
        is_usual.then_some(()).ok_or(Reason::OtherSemantics)
    }
}

/// What a table's name stands for in a session.
#[derive(Clone, Copy)]
pub struct Named {
    pub oid: u32,
    /// Whether the caller may read all its columns and all its rows.
    pub is_open: bool,
}

impl Named {
    pub(super) fn columns(name: &str) -> String {
        let table = format!("pg_catalog.to_regclass({})::pg_catalog.oid", escape_literal(name));
        format!(
            "{table}, pg_catalog.has_table_privilege({table}, 'SELECT') AND NOT pg_catalog.row_security_active({table})"
        )
    }

    pub(super) fn read(values: &[Option<Vec<u8>>]) -> Option<Self> {
        let [Some(oid), Some(is_open)] = values else { return None };
        Some(Self { oid: u32::from_be_bytes(oid[..].try_into().ok()?), is_open: is_open == &[1] })
    }
}

pub struct Probe {
    pub identity: Identity,
    pub now: Nanos,
    /// `transom.mode` and `transom.accuracy`.
    pub wishes: [Option<String>; 2],
    pub tables: Vec<(String, Named)>,
}

impl Probe {
    /// `tables` are names that the query is likely to have. The reply must be in binary.
    pub fn sql(tables: &[String]) -> String {
        let (mode, accuracy) = (setting("transom.mode"), setting("transom.accuracy"));
        let mut sql = format!("SELECT {}, pg_catalog.now(), {mode}, {accuracy}, {BRIEF_WAITS}", identity_columns());
        tables.iter().for_each(|name| _ = write!(sql, ", {}", Named::columns(name)));
        sql
    }

    pub fn read(rows: &Rows, tables: &[String]) -> Option<Self> {
        let values = values_of(rows);
        let (identity, [Some(now), mode, accuracy, _, named @ ..]) = values.split_at_checked(IDENTITY_WIDTH)? else {
            return None;
        };
        let tables = tables.iter().zip(named.chunks(2)).filter_map(|(name, it)| Some((name.clone(), Named::read(it)?)));
        Some(Self {
            identity: Identity(identity.into()),
            now: values::instant(now)?,
            wishes: [mode, accuracy].map(|wish| Some(String::from_utf8_lossy(wish.as_ref()?).into())),
            tables: tables.collect(),
        })
    }
}
