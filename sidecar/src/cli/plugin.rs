//! `transom plugin`: lists the plugins that a server would use, and checks a library before it is installed.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Value, json};
use transom_plugin_api::conformance;
use transom_plugin_api::host::Plugin;

use super::output::{print, print_json};
use super::{Finding, rehearsal};
use crate::config::Config;
use crate::plugins::{Entry, Registry};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the families and operators, linked in or loaded, and the files that were left out
    List,
    /// Test a library against its own declaration. This runs the library's code
    Check { file: PathBuf },
}

pub fn run(Options { command, json }: Options, mut config: Config) -> anyhow::Result<Finding> {
    if let Command::Check { file } = command {
        return check(&file, json);
    }
    rehearsal::set_apart(&mut config);
    let registry = Registry::load(&config.plugin_dirs, &config.data_dir)?;
    if json { print_json(&listed_as_data(&registry)) } else { print(listed(&registry)?) }.map(|()| Finding::Sound)
}

fn listed(registry: &Registry) -> anyhow::Result<String> {
    let mut out = String::new();
    for entry in registry.entries() {
        let origin = entry.file.as_ref().map_or("linked in".into(), |file| file.display().to_string());
        match &entry.plugin {
            Plugin::Family(family) => {
                let it = family.declaration();
                writeln!(out, "family {} ({origin})\n    {}", it.name, it.summary)?;
                writeln!(out, "    answers {:?}; weights {:?}; error {:?}", it.statistics, it.weights, it.error)?;
                if !it.capabilities.is_empty() {
                    writeln!(out, "    has {:?}", it.capabilities)?;
                }
            }
            Plugin::Operator(operator) => {
                writeln!(out, "operator {} ({origin})\n    {}", operator.name(), operator.declaration().summary)?;
            }
        }
    }
    for skipped in registry.skipped() {
        writeln!(out, "left out: {}\n    {}", skipped.what, skipped.cause)?;
    }
    Ok(out)
}

fn listed_as_data(registry: &Registry) -> Value {
    let described = |Entry { plugin, file, .. }: &Entry| {
        let (kind, mut data) = match plugin {
            Plugin::Family(family) => ("family", json!(family.declaration())),
            Plugin::Operator(operator) => ("operator", json!(operator.declaration())),
        };
        (data["kind"], data["file"]) = (kind.into(), json!(file.as_ref().map(|file| file.to_string_lossy())));
        data
    };
    let left_out = registry.skipped().iter().map(|skipped| json!({"what": skipped.what, "cause": skipped.cause}));
    json!({"plugins": Vec::from_iter(registry.entries().map(described)), "left_out": Vec::from_iter(left_out)})
}

fn check(file: &Path, as_json: bool) -> anyhow::Result<Finding> {
    let plugin = Plugin::open(file, None).with_context(|| format!("cannot load {}", file.display()))?;
    let (report, name) = (conformance::check(&plugin), plugin.name());
    let checks = report.checks().map(|(name, failure)| json!({"name": name, "failure": failure.map(|it| &it.0)}));
    match (as_json, report.failed().count()) {
        (true, failed) => print_json(&json!({"name": name, "conforms": failed == 0, "checks": Vec::from_iter(checks)})),
        (false, 0) => print(format_args!("{report}{name} conforms\n")),
        (false, failed) => print(format_args!("{report}{name} fails {failed} of the checks\n")),
    }?;
    Ok(Finding::unless(!report.passed()))
}
