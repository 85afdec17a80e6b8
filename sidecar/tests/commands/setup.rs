//! Runs a command as a user would, in a folder of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use transom_harness::{Config, free_address};

const BINARY: &str = env!("CARGO_BIN_EXE_transom");

pub fn server() -> Config {
    Config::new(BINARY).top("max_staleness = '50ms'")
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn project_text(path: &str) -> Result<String> {
    std::fs::read_to_string(project(path)).context(path.to_owned())
}

pub struct Desk {
    pub folder: TempDir,
    variables: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn new() -> Result<Desk> {
        let desk = Desk { folder: tempfile::tempdir()?, variables: Vec::new() };
        let state = desk.folder.path().join("state").display().to_string();
        let desk = desk.variable("XDG_STATE_HOME", &state).variable("TRANSOM_MAX_STALENESS", "50ms");
        Ok(desk.variable("TRANSOM_ADMIN_LISTEN", &free_address()?.to_string()))
    }

    /// With `--STORE URL`, and a free address for its listener.
    pub fn before(store: &str, url: &str) -> Result<Desk> {
        let prefix = format!("TRANSOM_{}", store.to_uppercase());
        let desk = Desk::new()?.variable(&format!("{prefix}_UPSTREAM"), url);
        Ok(desk.variable(&format!("{prefix}_LISTEN"), &free_address()?.to_string()))
    }

    pub fn variable(mut self, name: &str, value: &str) -> Desk {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Result<Desk> {
        std::fs::write(self.folder.path().join(name), content)?;
        Ok(self)
    }

    /// The arguments are separated by spaces, and `~` stands for a space inside one.
    pub fn run(&self, arguments: &str) -> Result<Ran> {
        let mut command = Command::new(BINARY);
        command.args(arguments.split(' ').map(|argument| argument.replace('~', " "))).current_dir(&self.folder);
        let output = command.envs(self.variables.iter().cloned()).output()?;
        let (out, err) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        ensure!(!err.contains("panicked"), err);
        Ok(Ran { status: output.status.code().context("a signal ended it")?, out, err })
    }

    /// What a command prints with `--json`, which must end with `status`.
    pub fn json(&self, arguments: &str, status: i32) -> Result<Value> {
        let ran = self.run(&format!("{arguments} --json"))?;
        ensure!(ran.status == status, "status {}, expected {status}:\n{}\n{}", ran.status, ran.out, ran.err);
        serde_json::from_str(&ran.out).with_context(|| format!("{ran:?}"))
    }
}

/// For each of `items`, those of these fields that it has, separated by spaces.
pub fn columns(items: &Value, fields: &[&str]) -> Vec<String> {
    let row = |item: &Value| Vec::from_iter(fields.iter().filter_map(|field| item[field].as_str())).join(" ");
    items.as_array().into_iter().flatten().map(row).collect()
}

/// Each query's name, verdict and route. Every answer that was compared must have rows.
#[track_caller]
pub fn assert_verdicts(report: &Value, expected: &[&str]) {
    assert_eq!(columns(&report["queries"], &["name", "verdict", "route"]), expected, "{report:#}");
    assert!(report["queries"].as_array().into_iter().flatten().all(|query| query["rows"] != 0), "{report:#}");
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "expected all of {words:?} in:\n{text}");
}
