//! A table as one caller sees it: its columns, the caller's rights, and the policies that hide rows.

use std::sync::Arc;

use serde::Deserialize;

use super::batch::Format;
use super::catalog::FIRST_USER_OID;
use super::line::Line;
use super::policy::settings_read;
use super::probe::{Identity, Values, identity_columns, setting, values_of};
use super::values::{DATE, TIMESTAMP, TIMESTAMPTZ, Type};
use super::watch::Standing;
use crate::model::{Digest, Reason, Result};
use crate::plan::{Rollup, TableRef};
use crate::sql::TableInfo;
use crate::sql::postgres::read_as_times;

/// A user's function, operator or cast can take the place of the store's only if it takes the types that are planned.
const SIGHT: &str =
    "WITH foreign_types AS NOT MATERIALIZED (SELECT oid FROM pg_type WHERE oid >= 16384 AND typtype <> 'e'),
    path AS (SELECT oid FROM pg_namespace WHERE nspname = ANY ($2::name[]) OR nspname = 'pg_catalog')
    SELECT json_build_object(
    'columns', ARRAY(SELECT json_build_object('name', attname, 'oid', atttypid::int8,
            'is_readable', has_column_privilege(attrelid, attnum, 'SELECT'),
            'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid ORDER BY enumsortorder))
        FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'policies', ARRAY(SELECT json_build_object('tree', polqual::text, 'text', pg_get_expr(polqual, polrelid),
            'immutable', ARRAY(SELECT oid::int8 FROM regexp_matches(polqual::text, 'funcid ([0-9]+)', 'g') id, pg_proc
                WHERE oid = id[1]::oid AND oid < 16384 AND provolatile = 'i' ORDER BY 1))
        FROM POLICIES),
    'shadows', ARRAY(
        SELECT proname::text FROM pg_proc WHERE oid >= 16384 AND pronamespace IN (TABLE path)
            AND NOT EXISTS (SELECT FROM foreign_types WHERE oid = ANY (proargtypes[0:pronargs - pronargdefaults - 1]))
        UNION SELECT oprname FROM pg_operator WHERE oid >= 16384 AND oprnamespace IN (TABLE path)
            AND NOT EXISTS (SELECT FROM foreign_types WHERE oid IN (oprleft, oprright))
        UNION SELECT '=' FROM pg_cast WHERE oid >= 16384 AND castfunc >= 16384
            AND NOT EXISTS (SELECT FROM foreign_types WHERE oid IN (castsource, casttarget))))";

/// The policies that apply to the current role's reads, as what follows `FROM`.
fn policies(oid: u32) -> String {
    format!(
        "pg_catalog.pg_policy WHERE polrelid = {oid}::pg_catalog.oid AND pg_catalog.row_security_active(polrelid)
        AND polcmd = ANY ('{{r,*}}') AND polqual IS NOT NULL AND EXISTS (SELECT FROM pg_catalog.unnest(polroles) role
            WHERE CASE role WHEN 0::pg_catalog.oid THEN true ELSE pg_catalog.pg_has_role(role, 'USAGE') END)
        ORDER BY polname"
    )
}

#[derive(Deserialize, Hash)]
pub struct Attribute {
    pub name: String,
    pub oid: u32,
    is_readable: bool,
    /// Those of an enum.
    labels: Vec<String>,
}

#[derive(Deserialize, Hash)]
struct Policy {
    tree: String,
    text: String,
    immutable: Vec<u32>,
}

#[derive(Deserialize)]
struct Reply {
    columns: Vec<Attribute>,
    policies: Vec<Policy>,
    shadows: Vec<String>,
}

pub struct Sight {
    pub oid: u32,
    pub info: Arc<TableInfo>,
    pub standing: Standing,
    /// Whether the caller could read all of the table. If not, more can change than a fingerprint shows.
    pub is_open: bool,
    /// The names of the functions and operators that a user has given another meaning.
    pub shadows: Vec<String>,
    /// A query, and what it gives in binary on any session that sees the table this way.
    pub guard: (String, Values),
    columns: Vec<Attribute>,
}

impl Sight {
    pub async fn read(line: &Line, identity: &Identity, oid: u32, is_open: bool, standing: Standing) -> Result<Self> {
        let (results, _) = line
            .run(|batch| {
                batch.command("SET LOCAL search_path = pg_catalog, pg_temp").command("SET LOCAL jit = off");
                let sql = SIGHT.replace("POLICIES", &policies(oid));
                batch.statement(&sql, &[&oid.to_string(), identity.schemas()], Format::Text);
            })
            .await?;
        let reply = results.first().and_then(|rows| rows.first()).and_then(|[json]| serde_json::from_str(&json).ok());
        let Reply { columns, policies: applied, shadows } = reply.ok_or(Reason::StoreError)?;
        let mut guard = format!("SELECT {}, pg_catalog.row_security_active({oid}::pg_catalog.oid)", identity_columns());
        let mut expected = [&identity.0[..], &[Some(vec![0])]].concat();
        if !is_open {
            guard += &format!(", ARRAY(SELECT oid FROM {})", policies(oid));
            for policy in &applied {
                let names = settings_read(&policy.tree, &policy.text, &policy.immutable).ok_or(Reason::Untracked)?;
                names.iter().for_each(|name| guard += &format!(", {}", setting(name)));
            }
            let (results, _) = line.run(|batch| _ = batch.statement(&guard, &[], Format::Binary)).await?;
            expected = results.first().map(values_of).filter(|it| it.starts_with(&identity.0)).ok_or(Reason::Cold)?;
        }
        let version = Digest::of((standing.fingerprint, &columns, &applied, &expected));
        let is_time = |column: &&Attribute| [DATE, TIMESTAMP, TIMESTAMPTZ].contains(&column.oid);
        let mut times: Vec<_> = columns.iter().filter(is_time).map(|column| column.name.clone()).collect();
        times.sort_by_key(|name| !standing.preferred.contains(name));
        let (space, name) = standing.name.clone();
        let names = columns.iter().map(|column| column.name.clone()).collect();
        let info = TableInfo { table: TableRef { space, name, version }, columns: names, times }.into();
        Ok(Self { oid, info, standing, is_open, shadows, guard: (guard, expected), columns })
    }

    /// A column that the caller may read, and whose type brings no one else's code into a query.
    pub fn column(&self, name: &str) -> Result<&Attribute> {
        let column = self.columns.iter().find(|column| column.name == name).ok_or(Reason::Unsupported)?;
        column.is_readable.then_some(()).ok_or(Reason::Refused)?;
        // The text of `regclass` and its kin comes from the catalog.
        let is_reference = matches!(column.oid, 24 | 1033 | 2202..=2206 | 3734 | 3769 | 4089 | 4096 | 4191);
        let is_plain = column.oid < FIRST_USER_OID && !is_reference || !column.labels.is_empty();
        is_plain.then_some(column).ok_or(Reason::Unsupported)
    }

    /// Fails unless the rollup's result follows from the table's rows, and the caller may read those.
    pub fn check(&self, rollup: &Rollup) -> Result<()> {
        rollup.reads.iter().try_for_each(|name| self.column(name).map(drop))?;
        let measured = rollup.measures.iter().flat_map(|measure| measure.argument.iter().chain(&measure.condition));
        read_as_times(rollup.filters.iter().chain(&rollup.keys).chain(measured))?.iter().try_for_each(|name| {
            let is_text = self.type_of(self.column(name)?.oid)?.is_text();
            if is_text { Err(Reason::Unsupported) } else { Ok(()) }
        })
    }

    pub fn type_of(&self, oid: u32) -> Result<Type> {
        let is_enum = self.columns.iter().any(|column| column.oid == oid && !column.labels.is_empty());
        Type::with_oid(oid).or(is_enum.then(|| Type::enumeration(oid))).ok_or(Reason::Unsupported)
    }
}
