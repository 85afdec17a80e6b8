//! A client that sends any sequence of messages, and keeps all that comes back.

use std::fmt;
use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use super::Address;
use crate::mins;

/// Messages to send in one write.
#[derive(Clone, Default)]
pub struct Script {
    bytes: Vec<u8>,
    /// How many times the store will say that it is ready.
    rounds: usize,
}

fn short(number: usize) -> [u8; 2] {
    (number as u16).to_be_bytes()
}

impl Script {
    pub fn message(mut self, tag: u8, parts: &[&[u8]]) -> Script {
        let body = parts.concat();
        self.bytes.extend([&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat());
        self.rounds += usize::from(matches!(tag, b'Q' | b'S'));
        self
    }

    pub fn query(self, sql: &str) -> Script {
        self.message(b'Q', &[sql.as_bytes(), b"\0"])
    }

    pub fn parse(self, name: &str, sql: &str) -> Script {
        self.message(b'P', &[name.as_bytes(), b"\0", sql.as_bytes(), b"\0\0\0"])
    }

    /// Binds parameters in text, describes, and executes.
    pub fn run(self, name: &str, parameters: &[&str], in_binary: bool) -> Script {
        let values = parameters.iter().flat_map(|text| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat());
        let (values, count, format) = (Vec::from_iter(values), short(parameters.len()), short(in_binary.into()));
        let bound = self.message(b'B', &[b"\0", name.as_bytes(), b"\0\0\0", &count, &values, &short(1), &format]);
        bound.message(b'D', &[b"P\0"]).message(b'E', &[&[0; 5]])
    }

    pub fn sync(self) -> Script {
        self.message(b'S', &[])
    }
}

impl From<&str> for Script {
    fn from(sql: &str) -> Script {
        Script::default().query(sql)
    }
}

impl fmt::Display for Script {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.bytes).replace(char::is_control, " "))
    }
}

#[derive(Clone, Default)]
pub struct Replies {
    /// Each tag and body.
    pub messages: Vec<(u8, Vec<u8>)>,
    pub elapsed: Duration,
}

/// The values in the body of a data row.
pub(super) fn values(row: &[u8]) -> Vec<Option<&[u8]>> {
    let mut rest = &row[2..];
    let next = || {
        let length = i32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
        Some(usize::try_from(length).ok().and_then(|length| rest.split_off(..length)))
    };
    std::iter::from_fn(next).collect()
}

impl Replies {
    fn bodies(&self, tag: u8) -> impl Iterator<Item = &[u8]> {
        self.messages.iter().filter(move |message| message.0 == tag).map(|message| &message.1[..])
    }

    pub fn tags(&self) -> String {
        self.messages.iter().map(|message| char::from(message.0)).collect()
    }

    /// Each row as text, with `|` between its values.
    pub fn rows(&self) -> Vec<String> {
        let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or(b"NULL")).into_owned();
        self.bodies(b'D').map(|row| Vec::from_iter(values(row).into_iter().map(text)).join("|")).collect()
    }

    /// All fields of the first message with this tag.
    pub fn report(&self, tag: u8) -> Option<String> {
        self.bodies(tag).next().map(|body| String::from_utf8_lossy(body).replace('\0', " "))
    }

    pub fn ok(self) -> Result<Replies> {
        self.report(b'E').map_or(Ok(self), |error| bail!(error))
    }
}

pub struct Session {
    address: Address,
    stream: BufReader<TcpStream>,
    key: Vec<u8>,
}

impl Session {
    pub fn open(address: Address, user: &str, password: &str, settings: &[(&str, &str)]) -> Result<Session> {
        let stream = TcpStream::connect(address.0)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(mins(10)))?;
        let (mut session, mut out) =
            (Session { address, stream: BufReader::new(stream), key: vec![] }, BytesMut::new());
        let usual = [("user", user), ("database", "postgres")];
        frontend::startup_message(usual.iter().chain(settings).copied(), &mut out)?;
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        loop {
            session.stream.get_mut().write_all(&out.split())?;
            match session.receive()? {
                (b'R', body) if body[3] == 10 => {
                    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut out)?
                }
                (b'R', body) if body[3] == 11 => {
                    scram.update(&body[4..])?;
                    frontend::sasl_response(scram.message(), &mut out)?;
                }
                (b'K', key) => session.key = key,
                (b'E', error) => bail!(String::from_utf8_lossy(&error).replace('\0', " ")),
                (b'Z', _) => return Ok(session),
                _ => {}
            }
        }
    }

    pub fn receive(&mut self) -> Result<(u8, Vec<u8>)> {
        let mut head = [0; 5];
        self.stream.read_exact(&mut head).context("the connection ended")?;
        let mut body = vec![0; u32::from_be_bytes(head[1..].try_into()?) as usize - 4];
        self.stream.read_exact(&mut body)?;
        Ok((head[0], body))
    }

    pub fn send(&mut self, script: &Script) -> Result<()> {
        Ok(self.stream.get_mut().write_all(&script.bytes)?)
    }

    /// All messages up to the `count`th with this tag.
    pub fn receive_until(&mut self, tag: u8, mut count: usize) -> Result<Replies> {
        let mut replies = Replies::default();
        while count > 0 {
            let message = self.receive().with_context(|| replies.report(b'E').unwrap_or_default())?;
            count -= usize::from(message.0 == tag);
            replies.messages.push(message);
        }
        Ok(replies)
    }

    pub fn ask(&mut self, script: impl Into<Script>) -> Result<Replies> {
        let (script, began) = (script.into(), Instant::now());
        self.send(&script)?;
        let replies = self.receive_until(b'Z', script.rounds)?;
        Ok(Replies { elapsed: began.elapsed(), ..replies })
    }

    /// The rows of statements that must succeed.
    pub fn run(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(self.ask(sql)?.ok().with_context(|| sql.to_owned())?.rows())
    }

    /// How Transom answered the last query: `panes`, or the reason for forwarding it.
    pub fn route(&mut self) -> Result<String> {
        let [route, reason] = &self.run("SHOW transom.route; SHOW transom.reason")?[..] else { bail!("no route") };
        ensure!(route == if reason.is_empty() { "panes" } else { "upstream" }, "{route} with the reason `{reason}`");
        Ok(if reason.is_empty() { route } else { reason }.clone())
    }

    /// Ends the connection without a goodbye.
    pub fn vanish(&self) -> Result<()> {
        Ok(self.stream.get_ref().shutdown(Shutdown::Both)?)
    }

    /// Asks, on another connection, for the running query to be cancelled.
    pub fn cancel(&self) -> Result<()> {
        let mut stream = TcpStream::connect(self.address.0)?;
        let head = [8 + self.key.len() as u32, 80_877_102].map(u32::to_be_bytes).concat();
        stream.write_all(&[&head[..], &self.key].concat())?;
        Ok(stream.read_to_end(&mut Vec::new()).map(drop)?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // The other side may be gone.
        let _ = self.send(&Script::default().message(b'X', &[]));
    }
}
