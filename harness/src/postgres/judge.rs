//! Judges Transom's replies by the store's, message by message.

use anyhow::{Context, Result, ensure};

use super::wire::values;
use super::{Replies, Script, Session};

const FLOAT8: u32 = 701;
const TOLERANCE: f64 = 1e-9;

/// Whether each column of a row description is a `float8`, and whether it is in binary.
fn floats(description: &[u8]) -> Vec<(bool, bool)> {
    let mut rest = &description[2..];
    let next = || {
        let field = rest.split_off(..rest.iter().position(|&byte| byte == 0)? + 19)?.last_chunk::<18>()?;
        Some((field[6..10] == FLOAT8.to_be_bytes(), field[17] == 1))
    };
    std::iter::from_fn(next).collect()
}

fn same_row(want: &[u8], got: &[u8], columns: &[(bool, bool)]) -> bool {
    let (want, got) = (values(want), values(got));
    let same_value = |want: &Option<&[u8]>, got: &Option<&[u8]>, &(is_float, is_binary)| {
        let float = |value: Option<&[u8]>| match is_binary {
            true => Some(f64::from_be_bytes(value?.try_into().ok()?)),
            false => str::from_utf8(value?).ok()?.parse().ok(),
        };
        // In text, the same float must be spelled the same.
        let is_near = |(want, got): (f64, f64)| match want.is_nan() {
            true => is_binary && got.is_nan(),
            false => want != got && (want - got).abs() <= TOLERANCE * want.abs().clamp(1e-3, f64::MAX),
        };
        want == got || is_float && float(*want).zip(float(*got)).is_some_and(is_near)
    };
    want.len() == got.len() && want.iter().zip(&got).zip(columns).all(|((want, got), of)| same_value(want, got, of))
}

/// Every byte must agree, but that a `float8` may differ by rounding. Rows must be in the same order.
pub fn same_replies(want: &Replies, got: &Replies) -> Result<()> {
    let mut columns = Vec::new();
    let show = |replies: &Replies, row: usize| {
        let rows: Vec<_> = replies.rows().into_iter().skip(row.saturating_sub(1)).take(4).collect();
        let others: String = replies.tags().replace('D', "");
        format!("{} rows, {others}, {rows:?} {}", replies.rows().len(), replies.report(b'E').unwrap_or_default())
    };
    let mut row = 0;
    for (theirs, ours) in want.messages.iter().zip(&got.messages) {
        if theirs.0 == b'T' {
            columns = floats(&theirs.1);
        }
        let are_rows = (theirs.0, ours.0) == (b'D', b'D');
        let is_same = theirs == ours || are_rows && !columns.is_empty() && same_row(&theirs.1, &ours.1, &columns);
        ensure!(is_same, "at `{}`:\n store:   {}\n Transom: {}", char::from(theirs.0), show(want, row), show(got, row));
        row += usize::from(are_rows);
    }
    ensure!(want.tags() == got.tags(), "\n store:   {}\n Transom: {}", show(want, row), show(got, row));
    Ok(())
}

/// Two sessions that are sent the same: one on the store, one through Transom.
pub struct Pair {
    pub direct: Session,
    pub proxied: Session,
}

impl Pair {
    /// Returns Transom's replies, if they are the store's.
    pub fn agree(&mut self, script: impl Into<Script>) -> Result<Replies> {
        let script = script.into();
        let (got, want) = (self.proxied.ask(script.clone())?, self.direct.ask(script.clone())?);
        same_replies(&want, &got).with_context(|| script.to_string())?;
        Ok(got)
    }

    /// `route` is `panes`, or a reason for forwarding.
    pub fn check(&mut self, script: impl Into<Script>, route: &str) -> Result<Replies> {
        let script = script.into();
        let (replies, taken) = (self.agree(script.clone())?, self.proxied.route()?);
        ensure!(taken == route, "expected {route}, not {taken}: {script} {}", replies.report(b'E').unwrap_or_default());
        Ok(replies)
    }
}
