//! `transom check`: what would keep a server with these settings from starting, or from using panes.

mod bucket;
mod clickhouse;
mod local;
mod postgres;
mod prometheus;

use std::time::Duration;

use serde::Serialize;

use super::clients::Login;
use super::output::{counted, one_line, print, print_json};
use super::settings::Settings;
use super::{Finding, rehearsal};
use crate::archive::Bucket;
use crate::config::Front;
use crate::trial::{Client, Store};

/// For all the probes of one store.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "A failure stops the server or all its queries. A warning costs only speed.

Examples:
  transom check --config config.toml
  transom check --prometheus http://localhost:9090 --prometheus-header @token.txt")]
pub struct Options {
    /// Check only the settings, and reach no store or bucket
    #[arg(long)]
    offline: bool,
    /// Take a warning for a failure
    #[arg(long)]
    strict: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    login: Login,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Failure,
}

#[derive(Serialize)]
struct Note {
    subject: &'static str,
    check: &'static str,
    level: Level,
    found: String,
    fix: Option<String>,
}

#[derive(Default)]
struct Notes {
    /// Of those that are added next.
    subject: &'static str,
    all: Vec<Note>,
}

impl Notes {
    fn add(&mut self, level: Level, check: &'static str, found: impl std::fmt::Display, fix: &str) {
        let (found, fix) = (format!("{found:#}"), (!fix.is_empty()).then(|| fix.into()));
        self.all.push(Note { subject: self.subject, check, level, found, fix });
    }

    fn ok(&mut self, check: &'static str, found: impl std::fmt::Display) {
        self.add(Level::Ok, check, found, "");
    }

    fn warn(&mut self, check: &'static str, found: impl std::fmt::Display, fix: &str) {
        self.add(Level::Warning, check, found, fix);
    }

    fn fail(&mut self, check: &'static str, found: impl std::fmt::Display, fix: &str) {
        self.add(Level::Failure, check, found, fix);
    }

    fn unreached(&mut self, url: impl std::fmt::Display, cause: &anyhow::Error) {
        let words = format!("{cause:#}").to_lowercase();
        let fixes = [
            ("certificate", "name the store's authority in `ca_file`, and use a host name that its certificate has"),
            ("corrupt message", "the port does not serve TLS: start `upstream` with http://"),
            ("lookup", "check the host name in `upstream`"),
            ("invalid http", "the port does not serve plain HTTP: check the scheme and the port in `upstream`"),
        ];
        let fix = fixes.iter().find(|(sign, _)| words.contains(sign)).map(|(_, fix)| *fix);
        let usual = "check that the store runs, and the scheme, host and port in `upstream`";
        self.fail("reachable", format_args!("{url}: {cause:#}"), fix.unwrap_or(usual));
    }

    /// Callers log in for themselves, so only a login of Transom's own or of a flag has to work.
    fn refused(&mut self, has_login: bool, complaint: &str) {
        let (subject, level) = (self.subject, if has_login { Level::Failure } else { Level::Warning });
        let fix = format!(
            "to check the rest, pass a client's login with `--{subject}-header`, or correct the one in `upstream`"
        );
        self.add(level, "login", complaint, &fix);
    }

    fn count(&self, level: Level) -> usize {
        self.all.iter().filter(|note| note.level == level).count()
    }

    fn written(&self) -> String {
        let mut text = String::new();
        for Note { subject, check, level, found, fix } in &self.all {
            text += &format!("{:9}{subject:12}{check}: {}\n", <&str>::from(level), one_line(found));
            text.extend(fix.iter().map(|fix| format!("{:21}fix: {}\n", "", one_line(fix))));
        }
        let failures = counted(self.count(Level::Failure), "failure", "failures");
        format!("{text}\n{failures}, {}.\n", counted(self.count(Level::Warning), "warning", "warnings"))
    }
}

pub async fn run(options: Options, settings: &Settings) -> anyhow::Result<Finding> {
    let mut notes = Notes { subject: "settings", ..Notes::default() };
    if let Err(cause) = examine(&options, settings, &mut notes).await {
        notes.subject = "settings";
        notes.fail("valid", cause, "");
    }
    let is_faulty = notes.count(Level::Failure) > 0 || options.strict && notes.count(Level::Warning) > 0;
    match options.json {
        true => print_json(&serde_json::json!({"passed": !is_faulty, "checks": notes.all})),
        false => print(notes.written()),
    }?;
    Ok(Finding::unless(is_faulty))
}

async fn examine(options: &Options, settings: &Settings, notes: &mut Notes) -> anyhow::Result<()> {
    let config = settings.start(false)?;
    let sidecar = rehearsal::sidecar(settings.load()?)?;
    let bucket = Bucket::of(&config.storage)?;
    local::check(&config, &sidecar.generation().shared.plugins, notes)?;
    let clients = options.login.stores(&config)?;
    if options.offline {
        return Ok(());
    }
    if let Some(bucket) = bucket {
        notes.subject = "storage";
        bucket::probe(&bucket, notes).await;
    }
    for Front { store, upstream: url, .. } in config.fronts() {
        let client = &clients[&store];
        notes.subject = store.into();
        let probing = async {
            match (store, client, &config.postgres) {
                (Store::Prometheus, Client::Http(http), _) => prometheus::probe(http, &url, notes).await,
                (_, Client::Postgres { upstream: caller, .. }, Some(section)) => {
                    postgres::probe(caller, section, notes).await
                }
                _ => clickhouse::probe(client, &url, notes).await,
            }
        };
        let outcome = tokio::time::timeout(PATIENCE, probing).await;
        if let Err(cause) = outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("no reply within {PATIENCE:?}"))) {
            notes.unreached(url, &cause);
        }
    }
    Ok(())
}
