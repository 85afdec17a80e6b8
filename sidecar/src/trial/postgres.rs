//! Asks PostgreSQL on a new session that cannot write.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::client::{Answer, Label, Mode, Reply, Rows, too_long};
use crate::model::Value;
use crate::source::postgres::batch::{self, Batch, Format, Replies};
use crate::source::postgres::upstream::Upstream;
use crate::source::postgres::wire::{Link, write};
use crate::sql::postgres::Script;

/// The ids of `float4` and `float8`.
const FLOATS: [u32; 2] = [700, 701];

pub async fn ask(
    upstream: &Upstream,
    text: &str,
    mode: Mode,
    timeout: Duration,
    longest_reply: usize,
) -> anyhow::Result<Reply> {
    let Script { prelude, start } = Script::split(text).ok().context("the statement cannot be read")?;
    let mut link = upstream.log_in_as_caller(&upstream.url.database).await?;
    let wish = match mode {
        Mode::Direct => "bypass",
        Mode::Usual => "",
        Mode::Wait => "wait",
    };
    // A transaction of its own would have Transom forward the query. These come last, so that nothing undoes them.
    let own = [
        "SET default_transaction_read_only = on".into(),
        format!("SET statement_timeout = {}", timeout.as_millis().min(i32::MAX as u128)),
        format!("SET transom.mode = '{wish}'"),
    ];
    for setting in prelude.iter().chain(&own) {
        link.run(&single(setting)).await?;
    }
    let (sent, batch) = (Instant::now(), single(&text[start..]));
    let mut replies = Replies::to(&batch);
    link.output.extend_from_slice(&batch.bytes);
    while !replies.is_complete() {
        let message = link.receive().await?;
        ensure!(!message.is_cut() && replies.size <= longest_reply, too_long(longest_reply));
        replies.add(&message);
    }
    let took = sent.elapsed();
    let label = if mode == Mode::Direct { None } else { label(&mut link).await };
    write(&mut link.output, b'X', |_| ());
    link.close().await?;
    let answer = match replies.error {
        Some(error) => Err(error.field(b'M')),
        None => replies.results.first().and_then(rows).map(Answer::Rows).ok_or("the reply describes no rows".into()),
    };
    Ok(Reply { took, label, answer })
}

/// In the extended protocol the store refuses a text that holds several statements.
fn single(statement: &str) -> Batch {
    std::mem::take(Batch::default().parse("", statement, &[]).execute("", &[], Format::Text).sync())
}

async fn label(link: &mut Link) -> Option<Label> {
    let mut show = async |name: &str| {
        let results = link.run(Batch::default().query(&format!("SHOW transom.{name}"))).await.ok()?;
        results.first()?.first().map(|[value]| value).filter(|value| !value.is_empty())
    };
    Some(Label { route: show("route").await?, reason: show("reason").await, accuracy: show("guarantee").await? })
}

fn rows(result: &batch::Rows) -> Option<Rows> {
    let fields = result.description.body().list(|body| {
        let (name, _origin, of, _layout) = (body.text()?, body.bytes(6)?, body.u32()?, body.bytes(8)?);
        Some((String::from_utf8_lossy(name).into_owned(), of))
    })?;
    let value = |(bytes, (_, of)): (Option<&[u8]>, &(String, u32))| {
        let Some(bytes) = bytes else { return Value::Null };
        let float = FLOATS.contains(of).then(|| str::from_utf8(bytes).ok()?.parse().ok());
        float.flatten().map_or_else(|| Value::text(bytes), Value::Float)
    };
    let mut values = result.values();
    let rows = (0..result.len).map(|_| values.by_ref().take(fields.len()).zip(&fields).map(value).collect()).collect();
    Some(Rows { columns: fields.into_iter().map(|(name, of)| (name, format!("type {of}"))).collect(), rows })
}
