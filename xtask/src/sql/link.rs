//! A client of either SQL store, or of Transom in front of it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use transom_harness::postgres::{Replies, Script, Session, same_replies};
use transom_harness::{Client, Reply, Sql, same_rows};

/// How an answer travels.
#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    /// Tab-separated text, or PostgreSQL's simple protocol.
    Usual,
    Format(&'static str),
    Gzip(&'static str),
    Extended {
        in_binary: bool,
    },
}

#[derive(Clone)]
pub struct Ask {
    pub text: String,
    pub interface: Interface,
    /// Has Transom build the panes now.
    pub waits: bool,
}

pub enum Link {
    Http(Client),
    Wire { session: Session, is_proxied: bool },
}

pub struct Answer {
    pub elapsed: Duration,
    /// `panes`, or the reason for forwarding. Empty for the store's own.
    pub route: String,
    /// `exact`, or the family that estimated it.
    pub accuracy: String,
    body: Body,
}

enum Body {
    Text(Reply),
    Bytes(Vec<u8>),
    Messages(Replies),
}

impl Ask {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), interface: Interface::Usual, waits: false }
    }
}

impl Link {
    /// The rows of statements that must succeed.
    pub fn run(&mut self, sql: &str) -> Result<Vec<String>> {
        match self {
            Self::Http(client) => Ok(Sql::new(sql).to(client)?.ok()?.text().lines().map(Into::into).collect()),
            Self::Wire { session, .. } => session.run(sql),
        }
    }

    pub fn ask(&mut self, ask: &Ask) -> Result<Answer> {
        match self {
            Self::Http(client) => by_http(client, ask),
            Self::Wire { session, is_proxied } => by_wire(session, *is_proxied, ask),
        }
    }
}

fn by_http(client: &Client, ask: &Ask) -> Result<Answer> {
    let sql = if ask.waits { Sql::new(&*ask.text).wait() } else { Sql::new(&*ask.text) };
    let sql = match ask.interface {
        Interface::Usual => sql,
        Interface::Format(name) => sql.with("default_format", name),
        Interface::Gzip(name) => {
            sql.with("default_format", name).with("enable_http_compression", "1").header("Accept-Encoding", "gzip")
        }
        Interface::Extended { .. } => bail!("ClickHouse has no extended protocol"),
    };
    let reply = sql.to(client)?.ok()?;
    let route = reply.reason().or(reply.header("x-transom-route")).unwrap_or_default().into();
    let (elapsed, accuracy) = (reply.elapsed, family(reply.accuracy().unwrap_or_default()));
    let body =
        if ask.interface == Interface::Usual { Body::Text(reply) } else { Body::Bytes(content(&reply.inflated()?)) };
    Ok(Answer { elapsed, route, accuracy, body })
}

/// The body without the statistics that end some formats.
fn content(reply: &Reply) -> Vec<u8> {
    const STATISTICS: &[u8] = b"\n\t\"statistics\":";
    let mut bytes = reply.body.to_vec();
    bytes.truncate(bytes.windows(STATISTICS.len()).position(|it| it == STATISTICS).unwrap_or(bytes.len()));
    bytes
}

fn by_wire(session: &mut Session, is_proxied: bool, ask: &Ask) -> Result<Answer> {
    let script = match ask.interface {
        Interface::Usual => Script::from(&*ask.text),
        Interface::Extended { in_binary } => Script::default().parse("", &ask.text).run("", &[], in_binary).sync(),
        Interface::Format(_) | Interface::Gzip(_) => bail!("PostgreSQL has no output formats"),
    };
    if ask.waits {
        session.run("SET transom.mode = wait")?;
    }
    let (replies, mut route, mut accuracy) = (session.ask(script)?.ok()?, String::new(), String::new());
    if is_proxied {
        (route, accuracy) = (session.route()?, family(&session.run("SHOW transom.guarantee")?.concat()));
    }
    if ask.waits {
        session.run("RESET transom.mode")?;
    }
    Ok(Answer { elapsed: replies.elapsed, route, accuracy, body: Body::Messages(replies) })
}

fn family(guarantee: &str) -> String {
    guarantee.split(';').next().unwrap_or_default().into()
}

impl Answer {
    /// The rows as tab-separated lines, if they came in text.
    pub fn text(&self) -> String {
        match &self.body {
            Body::Text(reply) => reply.text(),
            Body::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
            Body::Messages(replies) => replies.rows().join("\n").replace('|', "\t"),
        }
    }

    /// Fails unless this is the store's answer. A `tolerance` above zero allows estimates, which must come in text.
    pub fn agrees_with(&self, truth: &Self, tolerance: f64) -> Result<()> {
        match (&truth.body, &self.body) {
            (Body::Text(want), Body::Text(got)) => same_rows(want, got, tolerance.max(1e-9)),
            (Body::Messages(want), Body::Messages(got)) if tolerance == 0.0 => same_replies(want, got),
            (Body::Messages(_), _) => transom_harness::same_lines(&truth.text(), &self.text(), tolerance),
            (want, got) => {
                let is_same = matches!((want, got), (Body::Bytes(want), Body::Bytes(got)) if want == got);
                ensure!(is_same, "expected {:.300}\ngot {:.300}", truth.text(), self.text());
                Ok(())
            }
        }
    }
}
