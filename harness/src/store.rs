//! A real store on loopback, with an empty database of its own.

mod bucket;

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Method, StatusCode};
use tempfile::TempDir;

use crate::{Client, Kind, Process, Series, free_address, remote_write, send};

/// How to start a store. Apart from `flag`, the options are for Prometheus.
pub struct StoreOptions {
    kind: Kind,
    flags: Vec<String>,
    config: String,
    files: Vec<(String, String)>,
    prefix: String,
    retention: Duration,
    tls: Option<(String, String)>,
    credentials: Option<(String, String)>,
}

impl StoreOptions {
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Adds top-level YAML to the store's config.
    pub fn config(mut self, yaml: &str) -> Self {
        self.config += &format!("{yaml}\n");
        self
    }

    /// Puts a file in the store's working directory.
    pub fn file(mut self, name: &str, content: &str) -> Self {
        self.files.push((name.to_owned(), content.to_owned()));
        self
    }

    /// Gives the store a `web.yml`, which sets up TLS and passwords.
    pub fn web_config(self, yaml: &str) -> Self {
        self.file("web.yml", yaml).flag("--web.config.file=web.yml")
    }

    pub fn native_histograms(self) -> Self {
        self.flag("--enable-feature=native-histograms")
    }

    pub fn out_of_order_window(self, window: Duration) -> Self {
        self.config(&format!("storage: {{tsdb: {{out_of_order_time_window: {}s}}}}", window.as_secs()))
    }

    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// Serves everything under a path such as `/prometheus`.
    pub fn prefix(mut self, prefix: &str) -> Self {
        prefix.clone_into(&mut self.prefix);
        self.flag(format!("--web.route-prefix={prefix}"))
    }

    /// Has the harness reach the store over HTTPS; see [`Client::with_tls`].
    pub fn reached_by_tls(mut self, ca: &str, identity: &str) -> Self {
        self.tls = Some((ca.to_owned(), identity.to_owned()));
        self
    }

    /// Has the harness write to the store as this user.
    pub fn written_as(mut self, user: &str, password: &str) -> Self {
        self.credentials = Some((user.to_owned(), password.to_owned()));
        self
    }

    pub fn start(self) -> Result<Store> {
        self.start_in(tempfile::tempdir()?, free_address()?)
    }

    fn start_in(self, folder: TempDir, address: SocketAddr) -> Result<Store> {
        let mut command = Command::new(self.kind.program()?);
        for (name, content) in &self.files {
            fs::write(folder.path().join(name), content)?;
        }
        if self.kind == Kind::VictoriaMetrics {
            command.arg(format!("-httpListenAddr={address}"));
            command.args(["-storageDataPath=data", "-retentionPeriod=50y"]);
        } else {
            fs::write(folder.path().join("prometheus.yml"), &self.config)?;
            command.arg(format!("--web.listen-address={address}"));
            command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
            command.arg(format!("--storage.tsdb.retention.time={}s", self.retention.as_secs()));
            command.args(["--web.enable-remote-write-receiver", "--web.enable-admin-api"]);
        }
        command.args(&self.flags);
        let client = match &self.tls {
            Some((ca, identity)) => Client::with_tls(format!("https://{address}{}", self.prefix), ca, identity)?,
            None => Client::new(format!("http://{address}{}", self.prefix))?,
        };
        let process = Process::start(command, folder, || {
            let probe = signed(client.request(Method::GET, "/-/ready"), &self.credentials);
            let status = send(probe)?.status;
            ensure!(status == StatusCode::OK, "status {status}");
            Ok(())
        })?;
        Ok(Store {
            kind: self.kind,
            writer: Writer { client: client.clone(), credentials: self.credentials },
            client,
            process,
            address,
        })
    }
}

pub struct Store {
    pub kind: Kind,
    /// Sends no credentials but those of each ask.
    pub client: Client,
    pub process: Process,
    pub(crate) writer: Writer,
    address: SocketAddr,
}

impl Store {
    pub fn options(kind: Kind) -> StoreOptions {
        let (flags, files, config, prefix) = Default::default();
        StoreOptions {
            kind,
            flags,
            files,
            config,
            prefix,
            retention: crate::hours(50 * 365 * 24),
            tls: None,
            credentials: None,
        }
    }

    pub fn start(kind: Kind) -> Result<Store> {
        Store::options(kind).start()
    }

    /// Kills the store, and starts another at its address, with its database or an empty one.
    pub fn restart(&mut self, options: StoreOptions, keeps_data: bool) -> Result<()> {
        self.process.kill();
        let folder = tempfile::tempdir()?;
        if keeps_data {
            fs::rename(self.process.folder().join("data"), folder.path().join("data"))?;
        }
        *self = options.start_in(folder, self.address)?;
        Ok(())
    }

    /// Waits until Prometheus has cut fresh history into blocks.
    pub fn await_compaction(&self) -> Result<()> {
        let metric = |name: &str| self.client.metric(&format!("prometheus_tsdb_{name}"), "");
        crate::eventually(crate::mins(5), || {
            let before = metric("compactions_total")?;
            std::thread::sleep(crate::secs(1));
            let head = metric("head_max_time_seconds")? - metric("head_min_time_seconds")?;
            let is_busy = metric("compactions_total")? > before || metric("compaction_populating_block")? > 0.0;
            anyhow::ensure!(head <= 3.0 * 3600.0 && !is_busy, "Prometheus is still compacting");
            Ok(())
        })
    }

    pub fn url(&self) -> &str {
        self.client.url()
    }

    /// Writes by remote write. Queries see the samples once it returns.
    pub fn write(&self, series: &[Series]) -> Result<()> {
        Writer::write_all([&self.writer], series)?;
        self.flush()
    }

    /// VictoriaMetrics shows written samples only after a few seconds, unless told to hurry.
    pub(crate) fn flush(&self) -> Result<()> {
        if self.kind == Kind::VictoriaMetrics {
            self.client.get("/internal/force_flush")?.ok()?;
        }
        Ok(())
    }

    /// Deletes every sample of the series that `selector` matches.
    pub fn delete(&self, selector: &str) -> Result<()> {
        let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
        send(self.writer.post(&format!("/api/v1/admin/tsdb/delete_series?match[]={selector}")))?.ok().map(drop)
    }

    /// How many bytes Prometheus has served by remote read, by its own count. Unlike the number of reads, this tells
    /// a load of history from a look at the newest slice.
    pub fn bytes_read(&self) -> Result<u64> {
        Ok(self.client.metric("prometheus_http_response_size_bytes_sum", r#"handler="/api/v1/read""#)? as u64)
    }
}

/// The means to write to a store, which another thread can own.
#[derive(Clone)]
pub(crate) struct Writer {
    client: Client,
    credentials: Option<(String, String)>,
}

impl Writer {
    /// Encodes once, and sends the same requests to each store.
    pub(crate) fn write_all<'a>(writers: impl IntoIterator<Item = &'a Writer>, series: &[Series]) -> Result<()> {
        let bodies = remote_write::bodies(series)?;
        writers.into_iter().try_for_each(|writer| writer.send(&bodies))
    }

    pub(crate) fn send(&self, bodies: &[Bytes]) -> Result<()> {
        bodies.iter().try_for_each(|body| {
            let request = self.post("/api/v1/write").header("Content-Type", "application/x-protobuf");
            send(request.header("Content-Encoding", "snappy").body(body.clone()))?.ok().map(drop)
        })
    }

    fn post(&self, path: &str) -> reqwest::RequestBuilder {
        signed(self.client.request(Method::POST, path), &self.credentials)
    }
}

fn signed(request: reqwest::RequestBuilder, credentials: &Option<(String, String)>) -> reqwest::RequestBuilder {
    match credentials {
        Some((user, password)) => request.basic_auth(user, Some(password)),
        None => request,
    }
}
