//! Reads a request as ClickHouse would: its SQL, who asks and under which settings, and how the reply is to be written.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;

use super::compression;
use super::formats::Format;
use crate::model::{Reason, Result};
use crate::source::clickhouse::is_harmless_setting;
pub use crate::source::upstream::has_credentials;
use crate::sql::Statement;
use crate::sql::clickhouse::{ClickHouse, bind_parameters};

pub type Pairs = Vec<(String, String)>;

/// Parameters that say who asks, and where.
const SCOPING: [&str; 5] = ["user", "password", "database", "role", "quota_key"];
/// Parameters of one exchange, which are no settings.
const OF_THE_EXCHANGE: &str = "query query_id default_format compress decompress buffer_size wait_end_of_query client_protocol_version stacktrace";
const OF_A_SESSION: [&str; 3] = ["session_id", "session_timeout", "session_check"];
/// Settings that differ from one request to the next and change no result. The store may still forbid them.
const PASSING: &str = "max_execution_time log_comment enable_http_compression http_zlib_compression_level \
    send_progress_in_http_headers http_headers_progress_interval_ms cancel_http_readonly_queries_on_client_close";
const FORMAT_HEADER: &str = "x-clickhouse-format";
pub const QUERY_ID_HEADER: &str = "x-clickhouse-query-id";

#[derive(Clone)]
pub struct Request {
    pub statement: Arc<Statement>,
    pub has_parameters: bool,
    /// What scopes panes.
    pub headers: HeaderMap,
    pub scoping: Pairs,
    pub passing: Pairs,
    pub session: Pairs,
    pub format: Format,
    pub revision: Option<u32>,
    pub query_id: Option<String>,
    pub timeout: Option<Duration>,
    pub wants_frames: bool,
    pub accepts_gzip: bool,
}

pub fn parameters(head: &Parts) -> Pairs {
    form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}

fn value<'a>(pairs: &'a Pairs, name: &str) -> Option<&'a str> {
    pairs.iter().find(|pair| pair.0 == name).map(|pair| &*pair.1)
}

/// Whether the body is worth reading: it is no form, and what the URL has of the statement could start a query.
pub fn may_be_a_query(headers: &HeaderMap, parameters: &Pairs) -> bool {
    let start = value(parameters, "query").unwrap_or_default().trim_start().as_bytes();
    let starts_with =
        |word: &str| start.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
    let is_form = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"));
    !is_form && (!start.first().is_some_and(u8::is_ascii_alphabetic) || starts_with("select") || starts_with("with"))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    headers.get(name).map(|value| value.to_str().map_err(|_| Reason::Unparsed)).transpose()
}

fn switch(parameters: &Pairs, name: &str) -> Result<bool> {
    match value(parameters, name) {
        None | Some("0") => Ok(false),
        Some("1") => Ok(true),
        Some(_) => Err(Reason::Unparsed),
    }
}

/// The statement, from the URL and the body.
pub fn text(headers: &HeaderMap, parameters: &Pairs, body: &[u8]) -> Result<String> {
    let encoding = header(headers, CONTENT_ENCODING.as_str())?;
    let body = compression::decoded(body, encoding, switch(parameters, "decompress")?)?;
    let body = str::from_utf8(&body).map_err(|_| Reason::NotAQuery)?;
    Ok(value(parameters, "query").map_or_else(|| body.into(), |start| format!("{start}\n{body}")))
}

impl Request {
    pub fn read(headers: &HeaderMap, parameters: &Pairs, body: &[u8]) -> Result<Self> {
        let (text, header) = (text(headers, parameters, body)?, |name| header(headers, name));
        let bound = bind_parameters(&text, |name| value(parameters, &format!("param_{name}")).map(Into::into))?;
        let statement = Statement::parse(&bound, &ClickHouse::default())?;
        // The store reads parameters before the query's own settings apply.
        if bound != text && statement.settings.iter().any(|(name, _)| name == "session_timezone") {
            return Err(Reason::OtherSemantics);
        }
        let (mut scoping, mut passing, mut session) = (Vec::new(), Vec::new(), Vec::new());
        let all: Vec<_> = parameters.iter().chain(&statement.settings).collect();
        for (place, pair @ (name, value)) in all.iter().copied().enumerate() {
            let (is_in_url, is_in) =
                (place < parameters.len(), |list: &str| list.split(' ').any(|known| known == name));
            // Bytes that are no UTF-8 were replaced, and which of two values counts is the store's secret.
            if value.contains('\u{fffd}') || name != "role" && all[..place].iter().any(|earlier| earlier.0 == *name) {
                return Err(Reason::Unparsed);
            }
            match &**name {
                _ if is_in_url && (is_in(OF_THE_EXCHANGE) || name.starts_with("param_")) => {}
                name if is_in_url && OF_A_SESSION.contains(&name) => session.push(pair.clone()),
                _ if is_in(PASSING) => passing.push(pair.clone()),
                name if is_in_url && SCOPING.contains(&name) => scoping.push(pair.clone()),
                "database" | "default_format" => return Err(Reason::OtherSemantics),
                name if is_harmless_setting(name) => scoping.push(pair.clone()),
                _ => return Err(Reason::OtherSemantics),
            }
        }
        scoping.sort();
        passing.sort();
        let format = match (statement.format.as_deref(), header(FORMAT_HEADER)?, value(parameters, "default_format")) {
            (Some(one), Some(other), _) | (None, Some(one), Some(other)) if one != other => {
                return Err(Reason::Unsupported);
            }
            (named, by_header, default) => named.or(by_header).or(default).unwrap_or("TabSeparated"),
        };
        let seconds = value(&passing, "max_execution_time").map(|text| text.parse().map_err(|_| Reason::Unparsed));
        let revision =
            value(parameters, "client_protocol_version").map(|text| text.parse().map_err(|_| Reason::Unparsed));
        let mut scoping_headers = headers.clone();
        [FORMAT_HEADER, QUERY_ID_HEADER, CONTENT_ENCODING.as_str()]
            .iter()
            .for_each(|name| drop(scoping_headers.remove(*name)));
        Ok(Self {
            has_parameters: bound != text,
            headers: scoping_headers,
            format: Format::named(format).ok_or(Reason::Unsupported)?,
            revision: revision.transpose()?,
            query_id: value(parameters, "query_id").or(header(QUERY_ID_HEADER)?).map(Into::into),
            timeout: seconds.transpose()?.and_then(|n| Duration::try_from_secs_f64(n).ok()).filter(|n| !n.is_zero()),
            wants_frames: switch(parameters, "compress")?,
            accepts_gzip: header(ACCEPT_ENCODING.as_str())?
                .is_some_and(|list| list.split(',').any(|one| one.trim() == "gzip")),
            statement: statement.into(),
            scoping,
            passing,
            session,
        })
    }

    pub fn of_text(text: &str) -> Result<Self> {
        Self::read(&HeaderMap::new(), &Vec::new(), text.as_bytes())
    }

    /// Whether the request itself turns HTTP compression on or off.
    pub fn http_compression(&self) -> Option<bool> {
        value(&self.passing, "enable_http_compression").map(|value| value == "1" || value == "true")
    }
}
