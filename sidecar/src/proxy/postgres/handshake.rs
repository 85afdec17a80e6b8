//! From a new connection to a session that the store has let in. The store does all the authentication.

use std::io;
use std::net::IpAddr;

use bytes::BufMut;
use ipnet::IpNet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Proxy;
use super::relay::LONGEST_REQUEST;
use crate::source::postgres::login::request;
use crate::source::postgres::upstream::{CANCEL_REQUEST, Connection, Party, SSL_REQUEST};
use crate::source::postgres::wire::{Link, Message, Reader, Stream, malformed, put_text, write, write_report};

const GSS_REQUEST: u32 = 80_877_104;
const TLS_HANDSHAKE: u8 = 0x16;
/// The store's own limit.
const LONGEST_STARTUP: usize = 10_000;
const BOUND_SCRAM: &[u8] = b"SCRAM-SHA-256-PLUS";
const UNBINDABLE: &str = "SCRAM channel binding cannot pass a proxy that has another certificate than the store: \
    give Transom the store's certificate, or connect with channel_binding=disable";

pub struct Greeted {
    pub client: Link,
    pub store: Link,
    pub is_replication: bool,
    /// Names the role and the database that the client asked for.
    pub login: Vec<u8>,
    /// What a cancel request must name.
    pub key: Vec<u8>,
    pub settings: Vec<Message>,
}

/// What the store's address rules can no longer tell, since it sees every caller at Transom's address.
pub struct Gate {
    pub clients: Vec<IpNet>,
}

impl Gate {
    fn admits(&self, peer: IpAddr) -> Result<(), &'static str> {
        let is_listed = peer.is_loopback() || self.clients.iter().any(|network| network.contains(&peer));
        is_listed.then_some(()).ok_or("Transom admits no connection from this address: see `clients`")
    }

    /// `hostssl` would take a plain connection for an encrypted one.
    fn admits_encryption(peer: IpAddr, client: bool, store: bool) -> Result<(), &'static str> {
        let is_kept = peer.is_loopback() || client || !store;
        is_kept.then_some(()).ok_or("Transom reaches the store over TLS, and so requires TLS from other machines")
    }

    /// `trust` and `ident` would vouch for Transom, not for the caller.
    fn admits_login(peer: IpAddr, was_challenged: bool) -> Result<(), &'static str> {
        let is_proven = peer.is_loopback() || was_challenged;
        is_proven.then_some(()).ok_or("the store asks Transom's address for no password, so only loopback may connect")
    }
}

async fn read_packet(stream: &mut (impl Stream + ?Sized)) -> io::Result<(u32, Vec<u8>)> {
    let length = stream.read_u32().await? as usize;
    if !(8..=LONGEST_STARTUP + 4).contains(&length) {
        return Err(malformed("startup packet"));
    }
    // Nothing is read ahead, so nothing that was sent in the clear can pass for encrypted.
    let (code, mut rest) = (stream.read_u32().await?, vec![0; length - 8]);
    stream.read_exact(&mut rest).await?;
    Ok((code, rest))
}

async fn refuse<T>(client: &mut Link, code: &str, cause: &str) -> io::Result<Option<T>> {
    write_report(&mut client.output, "FATAL", code, cause);
    client.close().await.map(|()| None)
}

impl Proxy {
    /// Nothing if the connection has served its purpose, or was refused.
    pub(super) async fn greet(&self, stream: TcpStream, peer: IpAddr) -> io::Result<Option<Greeted>> {
        let (stream, is_encrypted, (code, packet)) = self.negotiate(stream).await?;
        let (mut client, peer) = (Link::new(stream), peer.to_canonical());
        if let Err(cause) = self.gate.admits(peer) {
            return refuse(&mut client, "28000", cause).await;
        }
        if code == CANCEL_REQUEST {
            self.cancel(&packet).await?;
            return client.close().await.map(|()| None);
        }
        let party = if is_encrypted { Party::EncryptedCaller } else { Party::PlainCaller };
        let Connection { link: mut store, certificate } = match self.postgres.upstream.connect(party).await {
            Ok(connection) => connection,
            Err(error) => {
                return refuse(&mut client, "08006", &format!("Transom cannot reach the store: {error}")).await;
            }
        };
        if let Err(cause) = Gate::admits_encryption(peer, is_encrypted, certificate.is_some()) {
            return refuse(&mut client, "28000", cause).await;
        }
        [packet.len() as u32 + 8, code].into_iter().for_each(|number| store.output.put_u32(number));
        store.output.put_slice(&packet);
        let (can_bind, mut was_challenged) = (certificate == self.certificate, false);
        let (mut key, mut settings) = (Vec::new(), Vec::new());
        // The relay takes over at the first message that the handshake has no part in.
        while matches!(store.peek().await?, b'R' | b'K' | b'S' | b'v' | b'N') {
            let message = store.receive().await?;
            let request = message.body().u32().filter(|_| message.tag() == b'R');
            match (request, Gate::admits_login(peer, was_challenged)) {
                (Some(request::OK), Err(cause)) => return refuse(&mut client, "28000", cause).await,
                (Some(request::SASL), _) if !is_encrypted => offer_unbound(&message, &mut client),
                _ => client.output.put_slice(&message.0),
            }
            match (message.tag(), request) {
                (b'K', _) => key = message.body().0.to_vec(),
                (b'S', _) => settings.push(message),
                (_, None | Some(request::OK | request::SASL_FINAL)) => {}
                (_, Some(request::CLEARTEXT | request::MD5 | request::SASL | request::SASL_CONTINUE)) => {
                    let reply = client.receive_up_to(LONGEST_REQUEST).await?;
                    if reply.is_cut() {
                        return Err(malformed("password message"));
                    }
                    if !can_bind && request == Some(request::SASL) && reply.body().text() == Some(BOUND_SCRAM) {
                        return refuse(&mut client, "28000", UNBINDABLE).await;
                    }
                    store.output.put_slice(&reply.0);
                    was_challenged = true;
                }
                _ => return refuse(&mut client, "28000", "Transom does not pass on GSSAPI or SSPI").await,
            }
        }
        let mut words = Reader(&packet);
        let asked: Vec<_> = std::iter::from_fn(|| words.text().zip(words.text())).collect();
        let value = |name: &str| asked.iter().rfind(|(key, _)| *key == name.as_bytes()).map(|(_, value)| *value);
        let login = ["user", "database"].map(|name| value(name).unwrap_or_default()).join(&0);
        let is_replication = value("replication").is_some();
        Ok(Some(Greeted { client, store, is_replication, login, key, settings }))
    }

    /// Settles on TLS or none, and reads the packet that follows.
    async fn negotiate(&self, mut stream: TcpStream) -> io::Result<(Box<dyn Stream>, bool, (u32, Vec<u8>))> {
        let mut first = [0];
        stream.peek(&mut first).await?;
        let acceptor = loop {
            if let ([TLS_HANDSHAKE], Some(acceptor)) = (std::mem::take(&mut first), &self.acceptor) {
                break acceptor;
            }
            match (read_packet(&mut stream).await?, &self.acceptor) {
                ((SSL_REQUEST, _), Some(acceptor)) => break stream.write_u8(b'S').await.map(|()| acceptor)?,
                ((SSL_REQUEST | GSS_REQUEST, _), _) => stream.write_u8(b'N').await?,
                (packet, _) => return Ok((Box::new(stream), false, packet)),
            }
        };
        let mut stream = acceptor.accept(stream).await?;
        let packet = read_packet(&mut stream).await?;
        Ok((Box::new(stream), true, packet))
    }
}

/// A client without TLS has no channel to bind, and libpq takes the offer for an attack.
fn offer_unbound(offer: &Message, client: &mut Link) {
    let mut mechanisms = offer.body();
    mechanisms.u32();
    write(&mut client.output, b'R', |out| {
        out.put_u32(request::SASL);
        std::iter::from_fn(|| mechanisms.text())
            .filter(|&name| name != BOUND_SCRAM)
            .for_each(|name| put_text(out, name));
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_machine_must_be_listed_give_a_password_and_match_the_stores_encryption() {
        let gate = Gate { clients: vec!["192.0.2.0/25".parse().unwrap()] };
        let [near, listed, unlisted]: [IpAddr; 3] =
            ["::1", "192.0.2.7", "192.0.2.200"].map(|text| text.parse().unwrap());
        assert_eq!([near, listed, unlisted].map(|peer| gate.admits(peer).is_ok()), [true, true, false]);
        assert_eq!([near, listed].map(|peer| Gate::admits_login(peer, false).is_ok()), [true, false]);
        assert_eq!([near, listed].map(|peer| Gate::admits_encryption(peer, false, true).is_ok()), [true, false]);
        assert!(Gate::admits_login(listed, true).and(Gate::admits_encryption(listed, true, true)).is_ok());
    }
}
