//! The flags that every command takes, and the settings that they lead to.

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
    pub listen: Option<String>,
    #[arg(skip)]
    pub admin_listen: Option<String>,
}

impl Settings {
    pub fn load(&self) -> anyhow::Result<Config> {
        let flags = [
            ("prometheus.upstream", self.prometheus.clone()),
            ("postgres.upstream", self.postgres.clone()),
            ("clickhouse.upstream", self.clickhouse.clone()),
            ("log_format", self.log_format.clone()),
            ("listen", self.listen.clone()),
            ("admin.listen", self.admin_listen.clone()),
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Every setting that has a default which `config.toml` can show.
    fn defaults(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let it = Config::load(Some(file.path()), &[]).unwrap();
        let (prometheus, clickhouse, postgres) = (it.prometheus.unwrap(), it.clickhouse.unwrap(), it.postgres.unwrap());
        let all: &[&dyn std::fmt::Debug] = &[
            &(it.memory, it.max_staleness, it.log_format as u8, it.admin.listen, it.storage.max_size, it.control),
            &(prometheus.listen, prometheus.recheck, prometheus.idle),
            &(clickhouse.listen, clickhouse.idle),
            &(postgres.listen, postgres.idle, postgres.max_slot_lag),
        ];
        format!("{all:#?}")
    }

    #[test]
    fn config_toml_shows_the_defaults() {
        let text = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../config.toml")).unwrap();
        let setting = regex::Regex::new(r"\A(?:# )?(\[.*\]\z|\w+ = .*)").unwrap();
        let lines = text.lines().filter_map(|line| Some(setting.captures(line)?.get(1)?.as_str()));
        let is_example = |line: &str| ["default:", "_file =", "...", "token ="].iter().any(|sign| line.contains(sign));
        let (mut shown, mut bare, mut is_wanted) = (String::new(), String::new(), true);
        for line in lines.filter(|line| !is_example(line)) {
            if line.starts_with('[') {
                is_wanted = !line.starts_with("[[") && !line.contains('.');
            }
            let is_needed = line.starts_with('[') || line.starts_with("upstream");
            shown.extend(is_wanted.then(|| format!("{line}\n")));
            bare.extend((is_wanted && is_needed).then(|| format!("{line}\n")));
        }
        assert_eq!(defaults(&shown), defaults(&bare));
    }
}
