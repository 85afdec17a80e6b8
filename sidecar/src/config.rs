//! Settings: defaults, then the file, then `TRANSOM_*` variables, then flags.

mod postgres;
mod secrets;
mod storage;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use figment::Figment;
use figment::providers::{Env, Format, Serialized, Toml};
use serde::{Deserialize, Deserializer, de};

pub use self::postgres::Postgres;
pub use self::storage::Storage;
use crate::plan::TableRef;
use crate::planner::{EXACT, ErrorKind, Grant};
use crate::plugins::Registry;
use crate::source::upstream::UpstreamUrl;

const LEAST_MEMORY: ByteSize = ByteSize::mib(256);
const SECTIONS: [&str; 5] = ["admin", "clickhouse", "postgres", "prometheus", "storage"];
/// All that a `data_dir` may hold, beside the archive's folders.
const OWN_FILES: [&str; 2] = ["plugins", "lost+found"];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data_dir: PathBuf,
    #[serde(deserialize_with = "memory")]
    pub memory: ByteSize,
    #[serde(with = "humantime_serde")]
    pub max_staleness: Duration,
    pub plugin_dirs: Vec<PathBuf>,
    pub log_format: LogFormat,
    pub admin: Admin,
    pub storage: Storage,
    pub prometheus: Option<Prometheus>,
    pub postgres: Option<Postgres>,
    pub clickhouse: Option<ClickHouse>,
    pub accuracy: Vec<Accuracy>,
    pub query: Vec<DeclaredQuery>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Admin {
    pub listen: SocketAddr,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prometheus {
    #[serde(default = "loopback::<9190>")]
    pub listen: SocketAddr,
    pub upstream: UpstreamUrl,
    pub password_file: Option<PathBuf>,
    #[serde(default = "seconds::<60>", with = "humantime_serde")]
    pub recheck: Duration,
    #[serde(default = "seconds::<900>", with = "humantime_serde")]
    pub idle: Duration,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClickHouse {
    #[serde(default = "loopback::<8223>")]
    pub listen: SocketAddr,
    pub upstream: UpstreamUrl,
    pub password_file: Option<PathBuf>,
    #[serde(default = "seconds::<900>", with = "humantime_serde")]
    pub idle: Duration,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accuracy {
    pub metric: Option<String>,
    table: Option<String>,
    epsilon: f64,
    delta: f64,
    error: Option<ErrorKind>,
    #[serde(default)]
    non_negative: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeclaredQuery {
    pub promql: Option<String>,
    pub sql: Option<String>,
    pub family: Option<String>,
}

fn loopback<const PORT: u16>() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, PORT).into()
}

fn seconds<const COUNT: u64>() -> Duration {
    Duration::from_secs(COUNT)
}

fn memory<'de, D: Deserializer<'de>>(input: D) -> Result<ByteSize, D::Error> {
    let size = ByteSize::deserialize(input).ok().filter(|&size| size >= LEAST_MEMORY);
    size.ok_or_else(|| de::Error::custom(format!("expected a size such as \"2GiB\", of at least {LEAST_MEMORY}")))
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: dirs::state_dir().or_else(dirs::data_local_dir).unwrap_or_default().join("transom"),
            memory: ByteSize::gib(2),
            max_staleness: seconds::<1>(),
            plugin_dirs: Vec::new(),
            log_format: LogFormat::Text,
            admin: Admin { listen: loopback::<9199>() },
            storage: Storage::default(),
            prometheus: None,
            postgres: None,
            clickhouse: None,
            accuracy: Vec::new(),
            query: Vec::new(),
        }
    }
}

impl DeclaredQuery {
    pub fn check_family(&self, plugins: &Registry) -> anyhow::Result<()> {
        let Some(family) = self.family.as_deref() else { return Ok(()) };
        let names: Vec<_> = plugins.families().map(|family| family.name()).chain([EXACT]).collect();
        let is_skipped = plugins.skipped().iter().any(|skipped| skipped.what.contains(&family.replace('-', "_")));
        ensure!(names.contains(&family) || is_skipped, "`family` is {family:?}, expected one of {}", names.join(", "));
        Ok(())
    }
}

impl Accuracy {
    /// A rule names a table alone, or with its database or schema.
    pub fn covers(&self, table: &TableRef) -> bool {
        self.table.as_ref().is_some_and(|own| *own == table.name || *own == format!("{}.{}", table.space, table.name))
    }

    pub fn grant(&self) -> Grant {
        Grant { epsilon: self.epsilon, delta: self.delta, error: self.error, non_negative: self.non_negative }
    }
}

impl Config {
    /// `flags` are keys, such as `prometheus.upstream`, with their values.
    pub fn load(file: Option<&Path>, flags: &[(&str, String)]) -> anyhow::Result<Self> {
        let mut layers = Figment::new();
        if let Some(file) = file {
            layers = layers.merge(Toml::string(&crate::text::read(file)?));
        }
        // Kubernetes sets the first two for a service named `transom`, and scripts name the program by the last.
        let variables = Env::prefixed("TRANSOM_")
            .filter(|key| !key.starts_with("service_") && !key.starts_with("port") && key != "bin")
            .filter(|key| !secrets::is_password_variable(key.as_str()));
        layers = layers.merge(variables.map(|key| {
            let key = key.as_str().to_lowercase();
            let nested =
                SECTIONS.iter().find_map(|name| Some(format!("{name}.{}", key.strip_prefix(name)?.strip_prefix('_')?)));
            nested.unwrap_or(key).into()
        }));
        let layers = flags.iter().fold(layers, |layers, (key, value)| layers.merge(Serialized::default(key, value)));
        let mut config: Self = layers.extract().map_err(|error| anyhow::anyhow!(describe(&error, file)))?;
        let name = file.map_or("the settings".into(), |file| file.display().to_string());
        config.check().context(name)?;
        config.resolve_paths(file.and_then(Path::parent).unwrap_or(Path::new("")));
        config.read_passwords()?;
        Ok(config)
    }

    fn check(&self) -> anyhow::Result<()> {
        for (place, rule) in self.accuracy.iter().enumerate() {
            let ((Some(subject), None) | (None, Some(subject))) = (&rule.metric, &rule.table) else {
                bail!("[[accuracy]]: expected either `metric` or `table`");
            };
            let context = || format!("[[accuracy]] for `{subject}`");
            rule.grant().checked().map_err(anyhow::Error::msg).with_context(context)?;
            let is_repeated = self.accuracy[..place]
                .iter()
                .any(|earlier| (&earlier.metric, &earlier.table) == (&rule.metric, &rule.table));
            ensure!(!is_repeated, "{}: expected one rule for each metric or table", context());
        }
        let is_plain = |query: &DeclaredQuery| query.promql.is_some() != query.sql.is_some();
        ensure!(self.query.iter().all(is_plain), "[[query]]: expected either `promql` or `sql`");
        let prometheus = self.prometheus.iter().map(|it| ("prometheus", &it.cert_file, &it.key_file, it.idle));
        let clickhouse = self.clickhouse.iter().map(|it| ("clickhouse", &it.cert_file, &it.key_file, it.idle));
        for (section, certificate, key, idle) in prometheus.chain(clickhouse) {
            let is_whole = certificate.is_some() == key.is_some();
            ensure!(is_whole, "[{section}]: expected both `cert_file` and `key_file`, or neither");
            ensure!(!idle.is_zero(), "[{section}]: `idle`: expected a duration above zero");
        }
        self.storage.check().context("[storage]")?;
        self.postgres.iter().try_for_each(Postgres::check).context("[postgres]")
    }

    /// A relative path starts from the folder of the config file.
    fn resolve_paths(&mut self, folder: &Path) {
        let more = self
            .clickhouse
            .iter_mut()
            .flat_map(|it| [&mut it.ca_file, &mut it.cert_file, &mut it.key_file, &mut it.password_file]);
        let files = self.prometheus.iter_mut().flat_map(|section| {
            [&mut section.ca_file, &mut section.cert_file, &mut section.key_file, &mut section.password_file]
        });
        let files = files.chain(more).chain(self.postgres.iter_mut().flat_map(Postgres::files));
        let files = files.chain([&mut self.storage.scope_key_file]);
        for path in files.flatten().chain(&mut self.plugin_dirs).chain([&mut self.data_dir]) {
            *path = folder.join(&*path);
        }
    }

    /// Refuses a `data_dir` that holds anyone else's files.
    pub fn check_data_dir(&self) -> anyhow::Result<()> {
        let context = || format!("`data_dir` {}", self.data_dir.display());
        std::fs::create_dir_all(&self.data_dir).with_context(context)?;
        for entry in std::fs::read_dir(&self.data_dir).with_context(context)? {
            let name = entry?.file_name();
            if !OWN_FILES.iter().chain(&crate::archive::FOLDERS).any(|own| name == *own) {
                bail!("{} holds {}, which is not Transom's; expected a folder of its own", context(), name.display());
            }
        }
        Ok(())
    }
}

/// The content of the file that an optional setting names.
pub fn read(path: &Option<PathBuf>) -> anyhow::Result<Option<Vec<u8>>> {
    let read = |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    path.as_ref().map(read).transpose()
}

fn describe(error: &figment::Error, file: Option<&Path>) -> String {
    let key = error.path.join(".");
    let origin = match (error.metadata.as_ref().map_or("", |layer| &layer.name), file) {
        (name, Some(file)) if name.starts_with("TOML") => file.display().to_string(),
        (name, _) if name.contains("TRANSOM_") => format!("TRANSOM_{}", key.replace('.', "_").to_uppercase()),
        _ => "the command line".into(),
    };
    // A syntax error quotes its line, which may hold a password.
    let is_quoted =
        |line: &str| line.trim_start_matches(|sign: char| sign.is_ascii_digit() || sign == ' ').starts_with('|');
    let cause = error.kind.to_string();
    let cause = Vec::from_iter(cause.lines().filter(|line| !is_quoted(line))).join(": ");
    if key.is_empty() { format!("{origin}: {cause}") } else { format!("{origin}: `{key}`: {cause}") }
}
