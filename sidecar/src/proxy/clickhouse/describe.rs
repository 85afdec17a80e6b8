//! Asks the store how it would head and frame a result, once for each template.

use std::sync::Arc;

use http::HeaderMap;

use super::binary::NativeStyle;
use super::formats::Heading;
use super::request::Request;
use crate::model::{Digest, Kind, Reason, Result, Table};
use crate::panes::{Held, Key, SourceId, Weigh};
use crate::source::Allowance;
use crate::source::clickhouse::Session;
use crate::sql::clickhouse::{DataType, rename_calls};

/// An aggregate of the store with the type of an operator plugin, which takes its place in a description.
pub const STAND_IN: &str = "stddevPopStableOrNull";
/// The protocol revisions whose blocks differ only in what a probe shows.
const REVISIONS: std::ops::RangeInclusive<u32> = 54_405..=54_479;
/// Headers of the store that are about one reply.
const OF_ONE_REPLY: &str = "connection content-encoding content-length content-type date keep-alive set-cookie \
    transfer-encoding x-clickhouse-exception-tag x-clickhouse-format x-clickhouse-progress x-clickhouse-query-id \
    x-clickhouse-summary";

pub struct Description {
    pub headings: Vec<Heading>,
    /// Those that the store puts on every answer, such as its zone and those for CORS.
    pub headers: HeaderMap,
    pub native: NativeStyle,
}

impl Weigh for Description {
    fn bytes(&self) -> usize {
        1024 + self.headings.iter().map(|heading| 200 + heading.name.len() + 2 * heading.type_name.len()).sum::<usize>()
    }
}

impl Description {
    /// `source` is the scope's own. The store's verdict on the text and on the request's settings comes with it.
    pub fn of(
        session: &Session,
        source: SourceId,
        request: &Request,
        template: Digest,
        allowance: &Allowance,
    ) -> Result<Arc<Held<Self>>> {
        let settings: Vec<_> = request.passing.iter().map(|(name, _)| name).collect();
        let native = request.format.is_native().then_some(request.revision);
        let key = Key::timeless(source, Digest::of((template, settings, native, request.has_parameters)));
        session.line.server.store.get_or_build(key, || {
            let statement = &request.statement;
            let (text, operators) =
                rename_calls(&statement.text[..statement.end], &session.dialect.operators, STAND_IN)?;
            let (rows, mut headers) =
                session.line.rows_twice(&format!("DESCRIBE (\n{text}\n)"), &request.passing, allowance)?;
            OF_ONE_REPLY.split(' ').for_each(|name| drop(headers.remove(name)));
            let heading = |row| {
                let (name, type_name) = (rows.text(row, 0)?, rows.text(row, 1)?);
                let name = if let [only] = &operators[..] { name.replace(STAND_IN, only) } else { name };
                // The store would have named these after a parameter's own spelling.
                if name.contains(STAND_IN) || request.has_parameters && name.contains("CAST(") {
                    return Err(Reason::Unsupported);
                }
                Ok(Heading { name, of: DataType::parse(&type_name).ok_or(Reason::Unsupported)?, type_name })
            };
            let headings = (0..rows.table.rows).map(heading).collect::<Result<_>>()?;
            let native = native.map(|revision| native_style(session, revision, allowance)).transpose()?;
            Ok(Self { headings, headers, native: native.unwrap_or_default() })
        })
    }

    /// Whether Transom has computed each column in the type that the store gives it.
    pub fn fits(&self, table: &Table) -> bool {
        let number = |kind| match kind {
            Kind::Bool => Kind::Int { bits: 8, signed: false },
            Kind::Decimal { scale, .. } => Kind::Decimal { scale, bits: 128 },
            other => other,
        };
        let kinds = self.headings.iter().map(|heading| number(heading.of.column_type().kind));
        kinds.eq(table.columns.iter().map(|column| number(column.of.kind)))
    }
}

/// A gateway in front of the store may drop the revision, so the store is asked what it makes of it.
fn native_style(session: &Session, revision: Option<u32>, allowance: &Allowance) -> Result<NativeStyle> {
    if revision.is_some_and(|revision| !REVISIONS.contains(&revision)) {
        return Err(Reason::Unsupported);
    }
    let parameter = Vec::from_iter(revision.map(|revision| ("client_protocol_version".into(), revision.to_string())));
    let probe = |ending| session.line.send(format!("SELECT 7 AS x {ending} FORMAT Native"), &parameter, allowance);
    let (one, writes_empty_block) = (probe("")?.body, !probe("WHERE 0")?.body.is_empty());
    let endings: [(&[u8], _); 2] = [(b"\x01\x01\x01x\x05UInt8\x07", false), (b"\x01\x01\x01x\x05UInt8\0\x07", true)];
    let style = |&(ending, has_kinds)| {
        let block_info = one.strip_suffix::<[u8]>(ending).filter(|info| info.len() <= 8)?.into();
        Some(NativeStyle { block_info, has_kinds, writes_empty_block })
    };
    endings.iter().find_map(style).ok_or(Reason::Unsupported)
}
