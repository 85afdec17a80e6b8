//! The `transom` binary on loopback, in front of a store.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::Ended;
use crate::{Client, Process, free_address};

/// What to run and with which settings. All that is not set keeps its default.
#[derive(Clone)]
pub struct Config {
    binary: PathBuf,
    section: &'static str,
    top: String,
    prometheus: String,
    tables: String,
    files: Vec<(String, String)>,
    variables: Vec<(String, String)>,
    flags: Vec<String>,
}

impl Config {
    pub fn new(binary: impl Into<PathBuf>) -> Config {
        let (top, prometheus, tables, files, variables, flags) = Default::default();
        Config { binary: binary.into(), section: "prometheus", top, prometheus, tables, files, variables, flags }
    }

    pub fn in_front_of_clickhouse(self) -> Config {
        Config { section: "clickhouse", ..self }
    }

    /// Adds a top-level line, such as `memory = "128MiB"`.
    pub fn top(mut self, toml: &str) -> Config {
        self.top += &format!("{toml}\n");
        self
    }

    /// Adds a line to `[prometheus]`.
    pub fn prometheus(mut self, toml: &str) -> Config {
        self.prometheus += &format!("{toml}\n");
        self
    }

    /// Adds a line to `[postgres]`, which is the section for an upstream of that scheme.
    pub fn postgres(self, toml: &str) -> Config {
        self.prometheus(toml)
    }

    /// Adds a whole table, such as an `[[accuracy]]` or a `[[query]]`.
    pub fn table(mut self, toml: &str) -> Config {
        self.tables += &format!("{toml}\n");
        self
    }

    /// Puts a file beside the config, in Transom's working directory.
    pub fn file(mut self, name: &str, content: &str) -> Config {
        self.files.push((name.to_owned(), content.to_owned()));
        self
    }

    /// Sets an environment variable.
    pub fn variable(mut self, name: &str, value: &str) -> Config {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds an argument to `transom serve`.
    pub fn flag(mut self, flag: impl Into<String>) -> Config {
        self.flags.push(flag.into());
        self
    }

    /// Fails unless Transom exits with an error code instead of starting. Returns what it printed.
    pub fn refusal(&self, upstream: &str) -> Result<String> {
        let ended: Ended = self.start(upstream).err().context("Transom started")?.downcast()?;
        ensure!(ended.status.code().is_some_and(|code| code != 0) && !ended.log.contains("panicked"), ended);
        Ok(ended.log)
    }

    pub fn start(&self, upstream: &str) -> Result<Transom> {
        let Config { binary, section, top, prometheus, tables, files, variables, flags } = self;
        let (folder, listen, admin) = (tempfile::tempdir()?, free_address()?, free_address()?);
        let data = folder.path().join("data");
        let section = if upstream.starts_with("postgres:") { "postgres" } else { section };
        let config = format!(
            "data_dir = {data:?}\n{top}\n[admin]\nlisten = \"{admin}\"\n\n\
             [{section}]\nlisten = \"{listen}\"\nupstream = \"{upstream}\"\n{prometheus}\n{tables}"
        );
        fs::write(folder.path().join("config.toml"), config)?;
        for (name, content) in files {
            let file = folder.path().join(name);
            fs::create_dir_all(file.parent().context("a file needs a name")?)?;
            fs::write(file, content)?;
        }
        let mut command = Command::new(binary);
        command.args(["serve", "--config", "config.toml"]).args(flags).envs(variables.iter().cloned());
        let (client, admin) = (Client::new(format!("http://{listen}"))?, Client::new(format!("http://{admin}"))?);
        let process = Process::start(command, folder, || admin.get("/-/ready")?.ok().map(drop))?;
        Ok(Transom { client, admin, process })
    }
}

pub struct Transom {
    pub client: Client,
    pub admin: Client,
    pub process: Process,
}
