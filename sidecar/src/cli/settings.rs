//! The flags that every command takes, and the settings that they lead to.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::ValueHint;

use super::logs;
use crate::config::{Config, LogFormat};
use crate::plugins::Registry;

pub const NO_STORE: &str = "no store is set: pass `--prometheus URL`, `--clickhouse URL` or `--postgres URL`";

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The Prometheus to stand in front of, such as http://localhost:9090
    #[arg(long, global = true, value_name = "URL", value_hint = ValueHint::Url)]
    prometheus: Option<String>,
    /// The HTTP interface of the ClickHouse to stand in front of, such as http://localhost:8123
    #[arg(long, global = true, value_name = "URL", value_hint = ValueHint::Url)]
    clickhouse: Option<String>,
    /// The PostgreSQL to stand in front of, such as postgres://transom@localhost/shop
    #[arg(long, global = true, value_name = "URL", value_hint = ValueHint::Url)]
    postgres: Option<String>,
    /// How to write the log [default: text]
    #[arg(long, global = true, value_name = "FORMAT", value_parser = ["text", "json"])]
    log_format: Option<String>,
    #[arg(skip)]
    pub listen: Option<SocketAddr>,
    #[arg(skip)]
    pub admin_listen: Option<SocketAddr>,
}

impl Settings {
    pub fn load(&self) -> anyhow::Result<Config> {
        let flags = [
            ("prometheus.upstream", self.prometheus.clone()),
            ("postgres.upstream", self.postgres.clone()),
            ("clickhouse.upstream", self.clickhouse.clone()),
            ("log_format", self.log_format.clone()),
            ("prometheus.listen", self.listen.map(|address| address.to_string())),
            ("admin.listen", self.admin_listen.map(|address| address.to_string())),
        ];
        let flags = Vec::from_iter(flags.into_iter().filter_map(|(key, value)| Some((key, value?))));
        Config::load(self.config.as_deref(), &flags)
    }

    /// Loads them for the first time, and starts the log.
    pub fn start(&self, is_server: bool) -> anyhow::Result<Config> {
        let config = self.load();
        let asked = self.log_format.clone().or(std::env::var("TRANSOM_LOG_FORMAT").ok());
        let fallback = if asked.as_deref() == Some("json") { LogFormat::Json } else { LogFormat::Text };
        logs::start(config.as_ref().map_or(fallback, |config| config.log_format), is_server);
        config
    }

    /// What an error in them is about.
    pub fn source(&self) -> String {
        self.config.as_ref().map_or("the settings".into(), |file| file.display().to_string())
    }
}

pub fn load_plugins(config: &Config) -> anyhow::Result<Registry> {
    let plugins = Registry::load(&config.plugin_dirs, &config.data_dir)?;
    crate::promql::declare_operators(&plugins)?;
    Ok(plugins)
}
