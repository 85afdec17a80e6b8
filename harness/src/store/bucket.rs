//! A real S3-compatible server on loopback, with one empty bucket.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::programs::{cached, output_of};
use crate::{Client, Config, Process, Store, free_address};

const NAME: &str = "panes";
const USER: &str = "transom";
const PASSWORD: &str = "bucket-secret-0123";
const SCOPE_KEY: &str = "shared-by-the-replicas-0123456789abcdef";

pub struct Bucket {
    pub address: SocketAddr,
    pub process: Process,
}

/// MinIO's program: on `PATH`, or else from conda-forge.
fn minio() -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    if let Some(program) = std::env::split_paths(&path).map(|folder| folder.join("minio")).find(|file| file.is_file()) {
        return Ok(program);
    }
    let folder = cached(&dirs::cache_dir().context("this user has no cache directory")?, "minio", |scratch| {
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--quiet", "--always-copy", "--channel", "conda-forge", "--prefix"]);
        output_of(create.arg(scratch.join("env")).arg("minio-server")).map(|_| scratch.join("env/bin"))
    });
    Ok(folder.context("MinIO could not be fetched with micromamba: put `minio` or `micromamba` on PATH")?.join("minio"))
}

impl Store {
    pub fn bucket() -> Result<Bucket> {
        let (folder, address, mut command) = (tempfile::tempdir()?, free_address()?, Command::new(minio()?));
        // The server takes each folder in its drive for a bucket.
        fs::create_dir_all(folder.path().join("data").join(NAME))?;
        command.args(["server", "data", "--quiet", "--certs-dir", "certs", "--address", &address.to_string()]);
        command.env_clear().env("HOME", folder.path());
        command.envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD), ("MINIO_CI_CD", "on")]);
        command.envs(["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"].map(|name| (name, "off")));
        let client = Client::new(format!("http://{address}"))?;
        let process = Process::start(command, folder, || client.get("/minio/health/cluster")?.ok().map(drop))?;
        Ok(Bucket { address, process })
    }
}

impl Config {
    /// Has Transom keep its panes in the bucket at `address`, which may be a stand-in for this server.
    pub fn in_bucket(self, address: SocketAddr) -> Config {
        let section = format!("[storage]\nurl = 's3://{NAME}/transom'\nendpoint = 'http://{address}'");
        let config = self.table(&section).variable("TRANSOM_STORAGE_SCOPE_KEY", SCOPE_KEY);
        let config = config.variable("AWS_ACCESS_KEY_ID", USER).variable("AWS_SECRET_ACCESS_KEY", PASSWORD);
        config.variable("AWS_SESSION_TOKEN", "").variable("AWS_REGION", "").variable("NO_PROXY", "127.0.0.1")
    }
}

impl Bucket {
    pub fn secrets(&self) -> [&'static str; 2] {
        [PASSWORD, SCOPE_KEY]
    }

    /// The server keeps each object as a folder of that name under this one.
    pub fn folder(&self) -> PathBuf {
        self.process.folder().join("data").join(NAME)
    }
}
