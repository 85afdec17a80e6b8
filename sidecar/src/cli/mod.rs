//! The command line.

mod check;
mod clients;
mod compare;
mod explain;
mod inputs;
mod logs;
mod output;
mod plugin;
mod rehearsal;
mod serve;
mod settings;
mod warm;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

use self::settings::{Settings, load_plugins};
use crate::proxy::Shared;

const EXAMPLES: &str = "Examples:
  transom check --prometheus http://localhost:9090
  transom compare --prometheus http://localhost:9090 dashboard.json
  transom serve --prometheus http://localhost:9090     then point Grafana at http://localhost:9190
  transom serve --config config.toml

Any setting can also be a variable, such as TRANSOM_MEMORY=4GiB.
The exit status is 1 for an error, 2 for wrong usage, and 3 if a command ran and found a fault.";

/// Tokio wakes its idle threads in turn, so a trickle of work would keep all those of a burst, each with its own pages.
const IDLE_THREAD: std::time::Duration = std::time::Duration::from_millis(100);

/// A query accelerator: put it in front of Prometheus, ClickHouse or PostgreSQL by changing one URL
#[derive(Parser)]
#[command(name = "transom", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy
    ///
    /// SIGHUP reads the settings again. SIGINT and SIGTERM let the requests in flight finish.
    Serve {
        /// Where to listen for clients; of several stores, for the first of these [default: 127.0.0.1:9190 for
        /// Prometheus, :8223 for ClickHouse, :5532 for PostgreSQL]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<String>,
        /// Where to serve the status page, /metrics and the health pages [default: 127.0.0.1:9199]
        #[arg(long, value_name = "ADDRESS")]
        admin_listen: Option<String>,
    },
    /// Check the settings, probe each store, and say how to fix what is wrong
    Check(check::Options),
    /// Run your queries on the store and through Transom, and report routes, speed-ups and differences
    ///
    /// It starts a Transom of its own unless told to use a running one. No statement that writes is sent.
    Compare(compare::Options),
    /// Have a running Transom build the panes of your queries ahead of time
    ///
    /// Panes serve only callers who send the same credentials and headers, so pass those of your clients.
    Warm(warm::Options),
    /// Print the candidate plans for a query, why each lost, and the chosen one
    Explain(explain::Options),
    /// List and check plugins
    Plugin(plugin::Options),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(transom completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// How a command that ran to its end came out.
#[derive(Clone, Copy)]
enum Finding {
    Sound,
    Faulty,
}

impl Finding {
    fn unless(is_faulty: bool) -> Self {
        if is_faulty { Self::Faulty } else { Self::Sound }
    }
}

pub fn run() -> ExitCode {
    let runtime = Builder::new_multi_thread().enable_all().thread_keep_alive(IDLE_THREAD).build();
    let outcome = runtime.map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(Cli::parse()));
        // Loads in the background are not worth waiting for.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(Finding::Sound) => ExitCode::SUCCESS,
        Ok(Finding::Faulty) => ExitCode::from(3),
        // The reader has had enough, as `head` has.
        Err(error) if error.is::<output::Closed>() => ExitCode::FAILURE,
        Err(error) => {
            logs::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(Cli { command, mut settings }: Cli) -> anyhow::Result<Finding> {
    match command {
        Command::Serve { listen, admin_listen } => {
            (settings.listen, settings.admin_listen) = (listen, admin_listen);
            let (config, source) = (settings.start(true)?, settings.source());
            let serving = async {
                config.check_data_dir()?;
                let shared = Shared::new(&config, load_plugins(&config)?)?;
                let load = move || settings.load().and_then(|config| load_plugins(&config).map(|it| (config, it)));
                serve::serve(shared, config, Box::new(load)).await
            };
            serving.await.context(source).map(|()| Finding::Sound)
        }
        Command::Check(options) => check::run(options, &settings).await,
        Command::Compare(options) => compare::run(options, settings.start(false)?).await,
        Command::Warm(options) => warm::run(options, settings.start(false)?).await,
        Command::Explain(options) => explain::run(options, settings.start(false)?).await,
        Command::Plugin(options) => plugin::run(options, settings.start(false)?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "transom", &mut script);
            output::print(String::from_utf8(script)?).map(|()| Finding::Sound)
        }
    }
}

#[test]
fn the_commands_are_well_formed() {
    Cli::command().debug_assert();
}
