//! Today's ClickHouse engine on loopback, behind the HTTP front in `python/front.py`.

mod server;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use tempfile::TempDir;

pub use self::server::WholeServer;
use crate::programs::output_of;
use crate::{Client, Process, Reply, free_address, send};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");
const ENGINE: &str = include_str!("../python/engine.xml");
const REQUIREMENTS: &str = include_str!("../python/requirements.txt");

/// The interpreter of an environment that has the engine, its driver and the linters. It is made on first use.
pub fn python() -> Result<PathBuf> {
    let cache = dirs::cache_dir().context("this user has no cache directory")?.join("transom-stores");
    let (root, made_from) = (cache.join("clickhouse"), cache.join("clickhouse/requirements.txt"));
    fs::create_dir_all(&cache)?;
    let lock = File::create(root.with_extension("lock"))?;
    lock.lock()?;
    if fs::read_to_string(&made_from).ok().as_deref() != Some(REQUIREMENTS) {
        eprintln!("Installing ClickHouse's engine from PyPI into {}", root.display());
        output_of(Command::new("python3").args(["-m", "venv"]).arg(&root))
            .context("ClickHouse needs python3 and venv")?;
        output_of(Command::new(root.join("bin/pip")).args(["install", "--quiet"]).args(REQUIREMENTS.lines()))?;
        fs::write(made_from, REQUIREMENTS)?;
    }
    Ok(root.join("bin/python"))
}

/// Runs ruff and mypy over the harness's Python.
pub fn lint_python() -> Result<()> {
    for tool in ["ruff format --check --no-cache", "ruff check --no-cache", "mypy"] {
        output_of(Command::new(python()?).current_dir(SCRIPTS).arg("-m").args(tool.split(' ')))?;
    }
    Ok(())
}

/// The columns, types and rows that the official Python driver gets from the server at `url`.
pub fn python_driver(url: &str, sql: &str, parameters: &[&str]) -> Result<String> {
    output_of(Command::new(python()?).arg(format!("{SCRIPTS}/driver.py")).args([url, sql]).args(parameters))
}

pub struct ClickHouse {
    pub client: Client,
    pub process: Process,
    arguments: Vec<String>,
}

impl ClickHouse {
    pub fn start() -> Result<ClickHouse> {
        Self::start_as(free_address()?.port(), "", None)
    }

    /// `identity` is a certificate for 127.0.0.1 and its key, and `ca` its authority. Both are PEM.
    pub fn with_tls(ca: &str, identity: &str) -> Result<ClickHouse> {
        Self::start_as(free_address()?.port(), "", Some((ca, identity)))
    }

    /// Servers that each know the others: as the cluster `shards`, and as `replicas`, which has one shard.
    pub fn cluster<const N: usize>() -> Result<[ClickHouse; N]> {
        let ports = (0..N).map(|_| Ok(free_address()?.port())).collect::<Result<Vec<_>>>()?;
        let replica =
            |port| format!("<replica><host>127.0.0.1</host><port>{port}</port><compression>0</compression></replica>");
        let [shards, replicas] = ["</shard><shard>", ""].map(|gap| Vec::from_iter(ports.iter().map(replica)).join(gap));
        let clusters =
            format!("<shards><shard>{shards}</shard></shards><replicas><shard>{replicas}</shard></replicas>");
        let servers = ports.iter().map(|&port| Self::start_as(port, &clusters, None)).collect::<Result<Vec<_>>>()?;
        servers.try_into().ok().context("a server is missing")
    }

    fn start_as(shard_port: u16, clusters: &str, tls: Option<(&str, &str)>) -> Result<ClickHouse> {
        let (folder, address) = (tempfile::tempdir()?, free_address()?);
        let config = ENGINE.replace("<remote_servers/>", &format!("<remote_servers>{clusters}</remote_servers>"));
        fs::write(folder.path().join("engine.xml"), config)?;
        let client = match tls {
            Some((ca, identity)) => {
                fs::write(folder.path().join("tls.pem"), identity)?;
                Client::with_tls(format!("https://{address}"), ca, identity)?
            }
            None => Client::new(format!("http://{address}"))?,
        };
        let [host, port, shard_port] = [address.ip().to_string(), address.port().to_string(), shard_port.to_string()];
        Self::run_in(folder, vec!["-B".into(), format!("{SCRIPTS}/front.py"), host, port, shard_port], client)
    }

    fn run_in(folder: TempDir, arguments: Vec<String>, client: Client) -> Result<ClickHouse> {
        let mut command = Command::new(python()?);
        command.args(&arguments);
        let process = Process::start(command, folder, || client.get("/ping")?.ok().map(drop))?;
        Ok(ClickHouse { client, process, arguments })
    }

    /// Kills the server and starts another at its address: on its data if `keeps_data`, and otherwise on none.
    pub fn restarted(mut self, keeps_data: bool) -> Result<ClickHouse> {
        self.process.kill();
        let folder = tempfile::tempdir()?;
        for name in ["engine.xml", "data"].into_iter().take(1 + usize::from(keeps_data)) {
            fs::rename(self.process.folder().join(name), folder.path().join(name))?;
        }
        Self::run_in(folder, self.arguments, self.client)
    }

    /// Runs a statement that must succeed, and returns what it printed.
    pub fn run(&self, sql: &str) -> Result<String> {
        Ok(Sql::new(sql).to(&self.client)?.ok().with_context(|| sql.to_owned())?.text())
    }

    pub fn set_password(&self, user: &str, password: &str) -> Result<()> {
        self.process.replace_file(&format!("{user}.password"), password)
    }
}

/// A request with its SQL in the body.
#[derive(Clone, Debug)]
pub struct Sql {
    pub text: String,
    parameters: Vec<(String, String)>,
    headers: Vec<(String, String)>,
}

impl Sql {
    pub fn new(text: impl Into<String>) -> Sql {
        Sql { text: text.into(), parameters: Vec::new(), headers: Vec::new() }
    }

    pub fn with(mut self, parameter: &str, value: &str) -> Sql {
        self.parameters.push((parameter.into(), value.into()));
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Sql {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Has Transom build the panes now.
    pub fn wait(self) -> Sql {
        self.header("X-Transom-Mode", "wait")
    }

    /// In a format that shows names and types.
    pub fn described(self) -> Sql {
        self.with("default_format", "TSVWithNamesAndTypes")
    }

    pub fn request(&self, client: &Client, method: Method) -> reqwest::RequestBuilder {
        let target = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.parameters).finish();
        let request = client.request(method, &format!("/?{target}"));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    pub fn to(&self, client: &Client) -> Result<Reply> {
        send(self.request(client, Method::POST).body(self.text.clone()))
    }
}

/// Fails unless two replies of tab-separated text agree. Whole numbers must be equal, unless a `tolerance` above 1e-9
/// allows estimates.
pub fn same_rows(expected: &Reply, actual: &Reply, tolerance: f64) -> Result<()> {
    let (wanted, got) = (expected.text(), actual.text());
    ensure!(
        expected.status == actual.status,
        "expected {}: {wanted:.300}\ngot {}: {got:.300}",
        expected.status,
        actual.status
    );
    same_lines(&wanted, &got, tolerance)
}

/// The same for the text alone.
pub fn same_lines(wanted: &str, got: &str, tolerance: f64) -> Result<()> {
    let is_near = |(one, other): (&str, &str)| {
        let may_differ = tolerance > 1e-9 || [one, other].iter().any(|number| number.contains(['.', 'e']));
        let numbers = one.parse::<f64>().ok().zip(other.parse::<f64>().ok());
        one == other
            || may_differ && numbers.is_some_and(|(one, other)| (one - other).abs() <= tolerance * one.abs() + 1e-12)
    };
    for (line, (one, other)) in wanted.lines().zip(got.lines()).enumerate() {
        let [ones, others] = [one, other].map(|row| Vec::from_iter(row.split(['\t', ',', '[', ']'])));
        if ones.len() != others.len() || !ones.into_iter().zip(others).all(is_near) {
            bail!("line {}: expected\n{one}\ngot\n{other}", line + 1);
        }
    }
    let counts = [wanted.lines().count(), got.lines().count()];
    ensure!(counts[0] == counts[1], "expected {} lines, got {}", counts[0], counts[1]);
    Ok(())
}
