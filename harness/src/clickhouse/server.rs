//! Debian's `clickhouse-server`. It is too old for panes, but its users, sessions, compression and errors are real.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::programs::{cached, unpack};
use crate::{Client, Process, free_address};

const PACKAGE: &str = "clickhouse-server";

/// It has the user `default`, and `alice` with the password `sesame`.
pub struct WholeServer {
    pub client: Client,
    pub process: Process,
}

fn command() -> Result<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    if let Some(program) = folders.map(|folder| folder.join(PACKAGE)).find(|program| program.is_file()) {
        return Ok(Command::new(program));
    }
    let download = ["install", "--download-only", "--yes", "--no-install-recommends", PACKAGE];
    let cache = dirs::cache_dir().context("this user has no cache directory")?;
    let root = cached(&cache, PACKAGE, |into| unpack(into, &[], &download))
        .with_context(|| format!("`{PACKAGE}` is not on PATH and apt could not fetch it"))?;
    let libraries = ["usr/lib", "lib"].into_iter().flat_map(|folder| fs::read_dir(root.join(folder))).flatten();
    let mut command = Command::new(root.join("usr/sbin").join(PACKAGE));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries.flatten().map(|entry| entry.path()))?);
    Ok(command)
}

impl WholeServer {
    pub fn start() -> Result<WholeServer> {
        let (mut command, folder, address) = (command()?, tempfile::tempdir()?, free_address()?);
        let user = |name, password| {
            format!(
                "<{name}><password>{password}</password><networks><ip>127.0.0.1</ip></networks>\
                 <profile>default</profile><quota>default</quota></{name}>"
            )
        };
        let config = format!(
            "<yandex><logger><level>warning</level><console>1</console></logger><timezone>UTC</timezone>\
             <listen_host>127.0.0.1</listen_host><http_port>{}</http_port><path>./data/</path>\
             <mark_cache_size>10000000</mark_cache_size><users_config>server.xml</users_config>\
             <default_profile>default</default_profile><profiles><default/></profiles><quotas><default/></quotas>\
             <users>{}{}</users></yandex>",
            address.port(),
            user("default", ""),
            user("alice", "sesame")
        );
        fs::write(folder.path().join("server.xml"), config)?;
        command.arg("--config-file=server.xml");
        let client = Client::new(format!("http://{address}"))?;
        let process = Process::start(command, folder, || client.get("/ping")?.ok().map(drop))?;
        Ok(WholeServer { client, process })
    }
}
