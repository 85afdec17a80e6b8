//! Reads the parameters of a query as Prometheus does. Whatever it might read otherwise is left to it.

use std::time::Duration;

use http::Method;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use percent_encoding::percent_decode;

use crate::model::{Grid, Millis, Reason, Result, Time};
use crate::promql::duration_millis;

/// The store refuses a range that is more steps long than this.
const MOST_STEPS: i64 = 11_000;
/// The last second of the year 9999.
const LATEST_SECOND: f64 = 253_402_300_799.0;
/// The store holds durations as 64-bit nanoseconds.
const LONGEST_SECONDS: f64 = 9e9;
const KNOWN: [&str; 8] = ["query", "time", "start", "end", "step", "limit", "lookback_delta", "timeout"];
/// These ask for more than a result, or for one that is made anew.
const FOR_THE_STORE: [&str; 4] = ["stats", "trace", "nocache", "analyze"];

#[derive(Clone, Copy, Debug)]
pub enum When {
    Now,
    At(Time),
    /// The steps, and the end as it was given.
    Range(Grid, Time),
}

#[derive(Clone, Debug)]
pub struct Params {
    pub query: String,
    pub when: When,
    pub lookback: Option<Millis>,
    pub timeout: Option<Duration>,
    pub limit: Option<usize>,
    /// The parameters of the URL that Prometheus does not know, encoded. A gateway may pick a tenant by them.
    pub foreign: String,
}

impl Params {
    pub fn instant(query: &str) -> Self {
        Self {
            query: query.into(),
            when: When::Now,
            lookback: None,
            timeout: None,
            limit: None,
            foreign: String::new(),
        }
    }

    /// The rough length of a range. Asks of another size have a plan of their own.
    pub fn size(&self) -> Option<u32> {
        if let When::Range(grid, _) = self.when { Some(grid.span().width().ilog2()) } else { None }
    }

    pub fn read(head: &Parts, body: &[u8], is_range: bool) -> Result<Self> {
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        let is_form =
            content_type.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/x-www-form-urlencoded"));
        if !body.is_empty() && (head.method != Method::POST || !is_form || head.headers.contains_key(CONTENT_ENCODING))
        {
            return Err(Reason::Unparsed);
        }
        // The first value counts, and the form comes before the URL.
        let (form, url) = (decode(body)?, decode(head.uri.query().unwrap_or_default().as_bytes())?);
        let (pairs, is_foreign) =
            (Vec::from_iter(form.iter().chain(&url)), |pair: &&(String, String)| !KNOWN.contains(&&*pair.0));
        let get = |name: &str| {
            pairs.iter().find(|pair| pair.0 == name).map(|pair| &*pair.1).filter(|value| !value.is_empty())
        };
        if FOR_THE_STORE.iter().any(|name| get(name).is_some()) || form.iter().any(|pair| is_foreign(&pair)) {
            return Err(Reason::Unsupported);
        }
        let needed = |name| get(name).ok_or(Reason::Unparsed);
        let when = match is_range {
            true => range(needed("start")?, needed("end")?, needed("step")?)?,
            false => get("time").map(time).transpose()?.map_or(When::Now, When::At),
        };
        let lookback = get("lookback_delta").map(nanoseconds).transpose()?.filter(|&nanoseconds| nanoseconds > 0);
        if lookback.is_some_and(|nanoseconds| nanoseconds % 1_000_000 != 0) {
            return Err(Reason::Unsupported);
        }
        let timeout =
            get("timeout").map(nanoseconds).transpose()?.map(|nanoseconds| Duration::from_nanos(nanoseconds as u64));
        let limit = get("limit").map(str::parse::<u32>).transpose().map_err(|_| Reason::Unparsed)?;
        let (query, limit) = (needed("query")?.into(), limit.filter(|&limit| limit > 0).map(|limit| limit as usize));
        let foreign =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(url.iter().filter(is_foreign)).finish();
        Ok(Self { query, when, lookback: lookback.map(|nanoseconds| nanoseconds / 1_000_000), timeout, limit, foreign })
    }
}

/// Go skips a pair with a semicolon or a broken escape, where other readers keep it.
fn decode(form: &[u8]) -> Result<Vec<(String, String)>> {
    let is_escape = |after: &[u8]| after.get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    let is_plain = !form.contains(&b';') && form.split(|&byte| byte == b'%').skip(1).all(is_escape);
    if !is_plain || percent_decode(form).decode_utf8().is_err() {
        return Err(Reason::Unparsed);
    }
    Ok(form_urlencoded::parse(form).into_owned().collect())
}

fn range(start: &str, end: &str, step: &str) -> Result<When> {
    let (first, last, step) = (time(start)?, time(end)?, nanoseconds(step)?);
    // Times that differ by less than a millisecond may be in either order.
    let is_ordered = first < last || start == end;
    if !is_ordered || step < 1_000_000 || i128::from(last - first) * 1_000_000 / i128::from(step) > MOST_STEPS.into() {
        return Err(Reason::Unparsed);
    }
    Ok(When::Range(Grid::through(first, last, step / 1_000_000), last))
}

fn time(text: &str) -> Result<Time> {
    if let Ok(seconds) = text.parse::<f64>() {
        let nanoseconds = ((seconds.fract() * 1000.0).round() / 1000.0 * 1e9) as i64;
        let time = || seconds as i64 * 1000 + nanoseconds / 1_000_000;
        return (0.0..LATEST_SECOND).contains(&seconds).then(time).ok_or(Reason::Unsupported);
    }
    // The library reads many more forms than RFC 3339.
    let shape: String = text.chars().map(|one| if one.is_ascii_digit() { '0' } else { one }).collect();
    let zone = shape.strip_prefix("0000-00-00T00:00:00").map(|rest| rest.trim_start_matches(['.', '0']));
    let is_strict = matches!(zone, Some("Z" | "+00:00" | "-00:00")) && &text[17..19] != "60";
    let parsed = text.parse::<jiff::Timestamp>().ok().filter(|_| is_strict);
    parsed.map(|time| time.as_millisecond()).filter(|&time| time >= 0).ok_or(Reason::Unparsed)
}

fn nanoseconds(text: &str) -> Result<i64> {
    let plain = |seconds: f64| (0.0..LONGEST_SECONDS).contains(&seconds).then_some((seconds * 1e9) as i64);
    text.parse().map_or_else(|_| duration_millis(text)?.checked_mul(1_000_000), plain).ok_or(Reason::Unparsed)
}
