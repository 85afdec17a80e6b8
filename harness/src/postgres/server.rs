//! A PostgreSQL cluster of its own, and a pgbouncer in front of one.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::Session;
use super::tools::{is_root, tool};
use crate::programs::output_of;
use crate::{Process, Transom, free_address, secs};

/// Neither server runs as root.
const NOBODY: u32 = 65534;

/// Where a client connects: to the store, or to a proxy.
#[derive(Clone, Copy)]
pub struct Address(pub SocketAddr);

impl Address {
    pub fn of(transom: &Transom) -> Result<Address> {
        Ok(Address(transom.client.url().strip_prefix("http://").context("no address")?.parse()?))
    }

    /// `login` is a user, perhaps with `:password`.
    pub fn url(self, login: &str) -> String {
        format!("postgres://{login}@{}/postgres", self.0)
    }

    /// As the superuser.
    pub fn connect(self) -> Result<Session> {
        Session::open(self, "postgres", "", &[])
    }

    /// What psycopg gets for a query that is asked again and again, in text and in binary.
    pub fn psycopg(self, sql: &str, bounds: [&str; 2]) -> Result<String> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/python/postgres_driver.py");
        output_of(Command::new(crate::clickhouse::python()?).args([script, &self.url("postgres"), sql]).args(bounds))
    }

    /// Runs `psql` or `pgbench`, which must succeed, and returns all that it printed.
    pub fn run(self, program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Result<String> {
        let mut command = tool(program)?;
        command.env("PGHOST", self.0.ip().to_string()).env("PGPORT", self.0.port().to_string());
        command.envs([("PGUSER", "postgres"), ("PGDATABASE", "postgres"), ("LC_ALL", "C")]);
        output_of(command.envs(variables.iter().copied()).args(arguments))
    }
}

fn unprivileged(program: &str, folder: &Path) -> Result<Command> {
    let mut command = tool(program)?;
    if is_root() {
        for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()).chain([folder.into()]) {
            chown(path, Some(NOBODY), Some(NOBODY))?;
        }
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).env("LC_ALL", "C");
    Ok(command)
}

/// The superuser is trusted, and all others log in with SCRAM. Logical decoding is on.
#[derive(Default)]
pub struct PostgresOptions {
    settings: Vec<String>,
    tls: Option<(String, String)>,
    rules: String,
}

impl PostgresOptions {
    /// Such as `wal_level=replica`.
    pub fn setting(mut self, setting: &str) -> Self {
        self.settings.push(format!("--{setting}"));
        self
    }

    /// A line for `pg_hba.conf`, ahead of the usual ones.
    pub fn rule(mut self, rule: &str) -> Self {
        self.rules += &format!("{rule}\n");
        self
    }

    /// Both are PEM.
    pub fn tls(mut self, certificate: &str, key: &str) -> Self {
        self.tls = Some((certificate.into(), key.into()));
        self.setting("ssl=on").setting("ssl_cert_file=../server.crt").setting("ssl_key_file=../server.key")
    }

    pub fn start(self) -> Result<Postgres> {
        let (folder, address) = (tempfile::tempdir()?, Address(free_address()?));
        let rules = self.rules + "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
        let (certificate, key) = self.tls.unwrap_or_default();
        for (name, content) in [("hba.conf", rules), ("server.crt", certificate), ("server.key", key)] {
            fs::write(folder.path().join(name), content)?;
            fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o600))?;
        }
        let initdb = ["--pgdata=data", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"];
        output_of(unprivileged("initdb", folder.path())?.args(initdb))?;
        let mut command = unprivileged("postgres", folder.path())?;
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &address.0.port().to_string()]);
        command.args(["--hba_file=hba.conf", "--wal_level=logical", "--fsync=off", "--timezone=UTC"]);
        command.arg("--password_encryption=scram-sha-256").args(self.settings);
        Ok(Postgres { process: Process::start(command, folder, || address.connect().map(drop))?, address })
    }
}

pub struct Postgres {
    pub address: Address,
    pub process: Process,
}

impl Postgres {
    pub fn options() -> PostgresOptions {
        PostgresOptions::default()
    }

    pub fn url(&self) -> String {
        self.address.url("postgres")
    }

    /// With the same data, at the same address.
    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.process.start_again(|| self.address.connect().map(drop))
    }

    /// Ends every session, and waits for the server to exit.
    pub fn stop(&mut self) -> Result<()> {
        self.process.signal(Signal::INT)?;
        self.process.wait_for_exit(secs(30)).map(drop)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Killed outright, the server would leave its shared memory behind.
        if self.process.wait_for_exit(secs(0)).is_err() && self.process.signal(Signal::QUIT).is_ok() {
            let _ = self.process.wait_for_exit(secs(10));
        }
    }
}

/// It gives each client a session of its own, as Transom does.
pub struct Bouncer {
    pub address: Address,
    _process: Process,
}

impl Bouncer {
    pub fn start(store: &Postgres) -> Result<Bouncer> {
        let (folder, address) = (tempfile::tempdir()?, Address(free_address()?));
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {}\nunix_socket_dir =\nauth_type = any\npool_mode = session\ndefault_pool_size = 64\n",
            store.address.0.port(),
            address.0.port()
        );
        fs::write(folder.path().join("pgbouncer.ini"), config)?;
        let mut command = unprivileged("pgbouncer", folder.path())?;
        command.arg("pgbouncer.ini");
        Ok(Bouncer { _process: Process::start(command, folder, || address.connect().map(drop))?, address })
    }
}
