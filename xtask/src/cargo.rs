//! Runs Cargo on the workspace.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn run<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut command = cargo();
    let status = command.args(arguments).status()?;
    ensure!(status.success(), "cargo {:?} ended with {status}", command.get_args().collect::<Vec<_>>());
    Ok(())
}

/// Builds the release binary, and returns its path.
pub fn build_transom() -> Result<PathBuf> {
    let arguments = ["build", "--release", "--message-format=json-render-diagnostics"];
    let output = cargo().args(arguments).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the release build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let mut artifacts = messages.flatten().filter(|message| message["target"]["name"] == "transom");
    artifacts
        .find_map(|artifact| artifact["executable"].as_str().map(PathBuf::from))
        .context("Cargo built no `transom`")
}

fn cargo() -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    // `cargo run` describes this package in the environment. Some build scripts watch those variables, and would
    // rebuild their crates each time one switches between `cargo xtask` and plain Cargo.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}
