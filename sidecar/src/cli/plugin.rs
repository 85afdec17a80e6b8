//! `transom plugin`: lists the plugins that a server would use, and checks a library before it is installed.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use transom_plugin_api::conformance;
use transom_plugin_api::host::Plugin;

use crate::plugins::Registry;

#[derive(Debug, clap::Subcommand)]
pub enum PluginCommand {
    /// List the families and operators, linked in or loaded, and the files that were left out
    List,
    /// Test a library against its own declaration. This runs the library's code
    Check { file: PathBuf },
}

pub fn run(command: PluginCommand, plugin_dirs: &[PathBuf], data_dir: &Path) -> anyhow::Result<()> {
    let out = &mut std::io::stdout().lock();
    match command {
        PluginCommand::List => list(&Registry::load(plugin_dirs, data_dir)?, out),
        PluginCommand::Check { file } => check(&file, out),
    }
}

fn list(registry: &Registry, out: &mut impl Write) -> anyhow::Result<()> {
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
    Ok(())
}

fn check(file: &Path, out: &mut impl Write) -> anyhow::Result<()> {
    let plugin = Plugin::open(file, None).with_context(|| format!("cannot load {}", file.display()))?;
    let report = conformance::check(&plugin);
    write!(out, "{report}")?;
    ensure!(report.passed(), "{} fails {} of the checks", plugin.name(), report.failed().count());
    Ok(writeln!(out, "{} conforms", plugin.name())?)
}
