//! Clients of the stores and of Transom, which log in as the flags say.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use foldhash::HashMap;
use http::HeaderMap;

use crate::archive::ScopeKey;
use crate::config::{Config, Front};
use crate::source::postgres::upstream as postgres;
use crate::source::upstream::{Identity, Upstream, has_credentials};
use crate::trial::{Client, Http, LONGEST_REPLY, Store, read_headers};

pub type Clients = HashMap<Store, Client>;

#[derive(clap::Args)]
#[command(next_help_heading = "Who asks [default: the user in each upstream URL]")]
pub struct Login {
    /// A header for Prometheus, as 'Name: value', or @FILE for a file of such lines
    #[arg(long, value_name = "HEADER")]
    prometheus_header: Vec<String>,
    /// A header for ClickHouse, in the same forms
    #[arg(long, value_name = "HEADER")]
    clickhouse_header: Vec<String>,
    /// A parameter of ClickHouse's URL, such as database=shop
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    clickhouse_param: Vec<(String, String)>,
    /// A role of PostgreSQL. Its password is read from PGPASSWORD
    #[arg(long, value_name = "ROLE")]
    postgres_user: Option<String>,
    /// A database of PostgreSQL
    #[arg(long, value_name = "NAME")]
    postgres_database: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A running Transom [default: at the listeners in the settings]")]
pub struct Via {
    /// Where it serves a store, such as prometheus=https://transom.example:9190
    #[arg(long, value_name = "STORE=URL", value_parser = pair)]
    pub via: Vec<(String, String)>,
    /// The authorities that vouch for its certificate, as PEM
    #[arg(long, value_name = "FILE")]
    via_ca_file: Option<PathBuf>,
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected a name, `=` and a value")
}

fn headers(flags: &[String]) -> anyhow::Result<HeaderMap> {
    let text = |flag: &String| flag.strip_prefix('@').map_or(Ok(flag.clone()), |file| crate::text::read(file.as_ref()));
    read_headers(&flags.iter().map(text).collect::<anyhow::Result<Vec<_>>>()?.join("\n"))
}

impl Login {
    fn http(&self, store: Store, upstream: anyhow::Result<Upstream>) -> anyhow::Result<(Store, Client)> {
        let (flags, parameters) = match store {
            Store::Prometheus => (&self.prometheus_header, Vec::new()),
            _ => (&self.clickhouse_header, self.clickhouse_param.clone()),
        };
        let headers = headers(flags).with_context(|| format!("`--{store}-header`"))?;
        // As the proxy treats a caller on loopback.
        let identity = if has_credentials(&headers, &parameters) {
            Identity::Certificate
        } else {
            Identity::CertificateAndCredentials
        };
        let upstream = upstream.with_context(|| format!("[{store}]"))?;
        Ok((store, Client::Http(Http { upstream, headers, parameters, identity, longest_reply: LONGEST_REPLY })))
    }

    fn postgres_url(&self, url: &postgres::UpstreamUrl) -> postgres::UpstreamUrl {
        let as_user = |user: &String| url.as_user(user.clone(), std::env::var("PGPASSWORD").ok());
        let mut url = self.postgres_user.as_ref().map_or_else(|| url.clone(), as_user);
        url.database = self.postgres_database.clone().unwrap_or(url.database);
        url
    }

    pub fn stores(&self, config: &Config) -> anyhow::Result<Clients> {
        let key = ScopeKey::random()?;
        let prometheus = config.prometheus.iter().map(|it| self.http(Store::Prometheus, it.client(&key)));
        let clickhouse = config.clickhouse.iter().map(|it| self.http(Store::ClickHouse, it.client(&key)));
        let postgres = config.postgres.iter().map(|it| {
            let upstream = it.client(self.postgres_url(&it.upstream)).context("[postgres]")?;
            Ok((Store::Postgres, Client::Postgres { upstream, longest_reply: LONGEST_REPLY }))
        });
        prometheus.chain(clickhouse).chain(postgres).collect()
    }

    fn at_url(&self, store: Store, url: &str, authorities: Option<&[u8]>) -> anyhow::Result<(Store, Client)> {
        if store != Store::Postgres {
            let url = url.to_owned().try_into().map_err(anyhow::Error::msg)?;
            return self.http(store, Upstream::new(url, authorities, None, &ScopeKey::random()?));
        }
        let url = self.postgres_url(&url.to_owned().try_into().map_err(anyhow::Error::msg)?);
        let upstream = postgres::Upstream::new(url, authorities, None)?;
        Ok((store, Client::Postgres { upstream, longest_reply: LONGEST_REPLY }))
    }

    /// `postgres` is the `upstream` whose role logs in, unless a flag names another. With `authorities`, the listener
    /// must show a certificate of theirs for its address.
    pub fn at_listener(
        &self,
        (store, address): (Store, SocketAddr),
        postgres: Option<&postgres::UpstreamUrl>,
        authorities: Option<&[u8]>,
    ) -> anyhow::Result<(Store, Client)> {
        let Some(url) = postgres.filter(|_| store == Store::Postgres) else {
            let scheme = if authorities.is_some() { "https" } else { "http" };
            return self.at_url(store, &format!("{scheme}://{address}"), authorities);
        };
        let mut url = self.postgres_url(url).through(address);
        if authorities.is_some() {
            url.ssl_mode = postgres::SslMode::VerifyFull;
        }
        let upstream = postgres::Upstream::new(url, authorities, None)?;
        Ok((store, Client::Postgres { upstream, longest_reply: LONGEST_REPLY }))
    }

    pub fn running(&self, config: &Config, Via { via, via_ca_file }: &Via) -> anyhow::Result<Clients> {
        let (authorities, mut clients) = (crate::text::bytes(via_ca_file)?, Clients::default());
        for (name, url) in via {
            let store = name.parse().map_err(|_| anyhow!("expected prometheus, clickhouse or postgres before `=`"));
            clients.extend([store
                .and_then(|store| self.at_url(store, url, authorities.as_deref()))
                .context("`--via`")?]);
        }
        for Front { store, listen: mut address, serves_tls, .. } in config.fronts() {
            match address.ip() {
                _ if clients.contains_key(&store) => continue,
                _ if serves_tls && authorities.is_none() && store != Store::Postgres => {
                    bail!(
                        "`{store}.listen` serves TLS: pass `--via {store}=https://NAME:PORT` with its certificate's name, \
                         or `--via-ca-file` if that is its address"
                    )
                }
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
                _ => {}
            }
            let (postgres, authorities) = (config.postgres.as_ref().map(|it| &it.upstream), authorities.as_deref());
            clients.extend([self.at_listener((store, address), postgres, authorities.filter(|_| serves_tls))?]);
        }
        Ok(clients)
    }
}
