//! The `transom` binary on loopback, in front of a store.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Client, Process, free_address};

/// What to run and with which settings. All that is not set keeps its default.
#[derive(Clone)]
pub struct Config {
    binary: PathBuf,
    top: String,
    prometheus: String,
    tables: String,
    files: Vec<(String, String)>,
}

impl Config {
    pub fn new(binary: impl Into<PathBuf>) -> Config {
        let (top, prometheus, tables, files) = Default::default();
        Config { binary: binary.into(), top, prometheus, tables, files }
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

    pub fn start(&self, upstream: &str) -> Result<Transom> {
        let Config { binary, top, prometheus, tables, files } = self;
        let (folder, listen, admin) = (tempfile::tempdir()?, free_address()?, free_address()?);
        let data = folder.path().join("data");
        let config = format!(
            "data_dir = {data:?}\n{top}\n[admin]\nlisten = \"{admin}\"\n\n\
             [prometheus]\nlisten = \"{listen}\"\nupstream = \"{upstream}\"\n{prometheus}\n{tables}"
        );
        fs::write(folder.path().join("config.toml"), config)?;
        for (name, content) in files {
            fs::write(folder.path().join(name), content)?;
        }
        let mut command = Command::new(binary);
        command.args(["serve", "--config", "config.toml"]);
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
