//! The command line.

mod logs;
mod plugin;
mod serve;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::{Args, Parser, Subcommand};

use crate::config::Config;
use crate::plugins::Registry;
use crate::proxy::{self, Shared};

/// A query accelerator: put it in front of a store by changing one URL
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    settings: Settings,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Settings {
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The Prometheus to stand in front of
    #[arg(long, global = true, value_name = "URL")]
    prometheus: Option<String>,
    /// The PostgreSQL to stand in front of
    #[arg(long, global = true, value_name = "URL")]
    postgres: Option<String>,
    /// The HTTP interface of the ClickHouse to stand in front of
    #[arg(long, global = true, value_name = "URL")]
    clickhouse: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    Serve {
        /// Where to listen for Prometheus's clients [default: 127.0.0.1:9190]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
        /// Where to serve /metrics and the health pages [default: 127.0.0.1:9199]
        #[arg(long, value_name = "ADDRESS")]
        admin_listen: Option<SocketAddr>,
    },
    /// Print the candidate plans for a query, why each lost, and the chosen one
    Explain {
        #[arg(allow_hyphen_values = true)]
        query: String,
    },
    /// List and check plugins
    #[command(subcommand)]
    Plugin(plugin::PluginCommand),
}

pub fn run() -> anyhow::Result<()> {
    let Cli { settings, command } = Cli::parse();
    let mut flags = vec![
        ("prometheus.upstream", settings.prometheus),
        ("postgres.upstream", settings.postgres),
        ("clickhouse.upstream", settings.clickhouse),
    ];
    if let Command::Serve { listen, admin_listen } = &command {
        let listeners = [("prometheus.listen", listen), ("admin.listen", admin_listen)];
        flags.extend(listeners.map(|(key, address)| (key, address.map(|address| address.to_string()))));
    }
    let flags: Vec<_> = flags.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    let config = Config::load(settings.config.as_deref(), &flags)?;
    logs::start(config.log_format, matches!(command, Command::Serve { .. }));
    let source = settings.config.as_ref().map_or("the settings".into(), |file| file.display().to_string());
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = match command {
        Command::Plugin(command) => plugin::run(command, &config.plugin_dirs, &config.data_dir),
        Command::Serve { .. } => {
            let load = move || {
                let config = Config::load(settings.config.as_deref(), &flags)?;
                load_plugins(&config).map(|plugins| (config, plugins))
            };
            runtime.block_on(async { serve::serve(start(&config)?, config, Box::new(load)).await }).context(source)
        }
        Command::Explain { query } => {
            let explanation = runtime.block_on(explain(&config, &query))?;
            Ok(std::io::stdout().write_all(explanation.to_string().as_bytes())?)
        }
    };
    // Loads in the background are not worth waiting for.
    runtime.shutdown_background();
    outcome
}

async fn explain(config: &Config, query: &str) -> anyhow::Result<crate::planner::Explanation> {
    let first = query.split(|letter: char| letter.is_whitespace() || letter == '(').find(|word| !word.is_empty());
    let is_sql = first.is_some_and(|word| ["select", "with"].iter().any(|verb| word.eq_ignore_ascii_case(verb)));
    match (&config.clickhouse, &config.postgres) {
        (Some(section), _) if is_sql => {
            proxy::clickhouse::Proxy::new(start(config)?, section, &config.query)?.explain(query).await
        }
        (_, Some(_)) if is_sql || config.prometheus.is_none() => {
            proxy::postgres::explain(start(config)?, config, query).await
        }
        _ => proxy::prometheus::explain(start(config)?, config, query).await,
    }
}

fn start(config: &Config) -> anyhow::Result<Arc<Shared>> {
    config.check_data_dir()?;
    Shared::new(config, load_plugins(config)?)
}

fn load_plugins(config: &Config) -> anyhow::Result<Registry> {
    let plugins = Registry::load(&config.plugin_dirs, &config.data_dir)?;
    crate::promql::declare_operators(&plugins)?;
    Ok(plugins)
}
