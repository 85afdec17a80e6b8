//! The way to the store: its URL, TLS, and cancel requests.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use url::Url;

use super::wire::{Link, malformed};
use crate::tls::{self, Credentials};

pub const CANCEL_REQUEST: u32 = 80_877_102;
pub const SSL_REQUEST: u32 = 80_877_103;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum SslMode {
    Disable,
    /// TLS for exactly those callers that use it themselves, so that `hostssl` rules keep their meaning.
    Prefer,
    Require,
    VerifyFull,
}

/// A `postgres://` URL. Its password is never printed.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct UpstreamUrl {
    host: String,
    port: u16,
    pub ssl_mode: SslMode,
    pub database: String,
    pub(super) user: String,
    pub(super) password: Option<String>,
}

impl TryFrom<String> for UpstreamUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        let url = url.ok_or("expected a URL that starts with postgres://")?;
        let host = url.host_str().filter(|host| !host.contains('%')).ok_or("expected a URL with a TCP host")?;
        let host = host.trim_matches(['[', ']']).to_owned();
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let mut ssl_mode = if is_local { SslMode::Prefer } else { SslMode::VerifyFull };
        for (key, value) in url.query_pairs() {
            if key != "sslmode" {
                return Err("expected no parameter but `sslmode`");
            }
            ssl_mode = value.parse().map_err(|_| "expected an `sslmode` of disable, prefer, require or verify-full")?;
        }
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, database) = (decoded(url.username()), decoded(url.path().trim_matches('/')));
        let database = if database.is_empty() { user.clone() } else { database };
        let (port, password) = (url.port().unwrap_or(5432), url.password().map(decoded));
        Ok(Self { host, port, ssl_mode, database, user, password })
    }
}

impl UpstreamUrl {
    pub fn set_password(&mut self, password: &str) -> Result<(), &'static str> {
        if self.user.is_empty() {
            return Err("expected a role in `upstream`, as in postgres://role@host");
        }
        self.password = Some(password.into());
        Ok(())
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn as_user(&self, user: String, password: Option<String>) -> Self {
        Self { user, password, ..self.clone() }
    }

    /// The same login, at Transom's own listener.
    pub fn through(&self, listener: SocketAddr) -> Self {
        Self { host: listener.ip().to_string(), port: listener.port(), ssl_mode: SslMode::Prefer, ..self.clone() }
    }
}

impl std::fmt::Display for UpstreamUrl {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(out, "postgres://{open}{}{close}:{}", self.host, self.port)
    }
}

/// Whom a connection is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Party {
    PlainCaller,
    EncryptedCaller,
    /// Only these connections show Transom's client certificate.
    Transom,
}

pub struct Connection {
    pub link: Link,
    /// The store's, if the connection is encrypted.
    pub certificate: Option<CertificateDer<'static>>,
}

pub struct Upstream {
    pub url: UpstreamUrl,
    anonymous: TlsConnector,
    identified: TlsConnector,
}

impl Upstream {
    /// `authorities` is PEM.
    pub fn new(url: UpstreamUrl, authorities: Option<&[u8]>, own: Option<Credentials>) -> anyhow::Result<Self> {
        // As in libpq, naming the authorities asks for them to be used.
        let verifier = tls::verifier(url.ssl_mode == SslMode::VerifyFull, authorities).context("`ca_file`")?;
        let connector = |own| tls::client(verifier.clone(), own).map(|config| TlsConnector::from(Arc::new(config)));
        Ok(Self { anonymous: connector(None)?, identified: connector(own).context("`cert_file` and `key_file`")?, url })
    }

    /// Opens a connection, up to where its startup packet is due.
    pub async fn connect(&self, party: Party) -> io::Result<Connection> {
        let open = async {
            let mut stream = TcpStream::connect((&*self.url.host, self.url.port)).await?;
            stream.set_nodelay(true)?;
            let mode = self.url.ssl_mode;
            if mode != SslMode::Disable && (mode, party) != (SslMode::Prefer, Party::PlainCaller) {
                stream.write_all(&[8, SSL_REQUEST].map(u32::to_be_bytes).concat()).await?;
                match stream.read_u8().await? {
                    b'S' => return self.encrypt(stream, party).await,
                    b'N' if mode == SslMode::Prefer => {}
                    b'N' => {
                        return Err(io::Error::other("it has no TLS; `sslmode=disable` in `upstream` does without"));
                    }
                    _ => return Err(malformed("reply to a TLS request")),
                }
            }
            Ok(Connection { link: Link::new(Box::new(stream)), certificate: None })
        };
        tokio::time::timeout(CONNECT_TIMEOUT, open).await?
    }

    async fn encrypt(&self, stream: TcpStream, party: Party) -> io::Result<Connection> {
        let connector = if party == Party::Transom { &self.identified } else { &self.anonymous };
        let name = ServerName::try_from(self.url.host.clone()).map_err(io::Error::other)?;
        let stream = connector.connect(name, stream).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        Ok(Connection { link: Link::new(Box::new(stream)), certificate })
    }

    /// Cancels what the session with this key is running. The store signals the session before it closes the
    /// connection, so once this returns the request cannot strike a later query.
    pub async fn cancel(&self, key: &[u8]) -> io::Result<()> {
        let mut link = self.connect(Party::PlainCaller).await?.link;
        link.output.extend([8 + key.len() as u32, CANCEL_REQUEST].map(u32::to_be_bytes).concat());
        link.output.extend(key);
        link.flush().await?;
        tokio::time::timeout(CONNECT_TIMEOUT, link.receive()).await.map(drop).map_err(io::Error::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_on_another_machine_is_verified_unless_the_url_says_otherwise() {
        for (url, mode) in [
            ("postgres://me@127.0.0.1/db", SslMode::Prefer),
            ("postgres://me@[::1]:5/db", SslMode::Prefer),
            ("postgres://me@db.example/db", SslMode::VerifyFull),
            ("postgres://me@db.example/db?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(UpstreamUrl::try_from(url.to_owned()).unwrap().ssl_mode, mode, "{url}");
        }
    }
}
