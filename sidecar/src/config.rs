//! Settings: defaults, then the file, then `TRANSOM_*` variables, then flags.

mod admin;
mod control;
mod postgres;
mod remote_write;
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

pub use self::admin::Admin;
pub use self::control::{Control, Operation};
pub use self::postgres::Postgres;
pub use self::remote_write::{RemoteWrite, Token};
pub use self::storage::Storage;
use crate::model::Digest;
use crate::plan::TableRef;
use crate::planner::{EXACT, ErrorKind, Grant};
use crate::plugins::Registry;
use crate::source::upstream::UpstreamUrl;

const LEAST_MEMORY: ByteSize = ByteSize::mib(256);
const SECTIONS: [&str; 6] = ["admin", "clickhouse", "control", "postgres", "prometheus", "storage"];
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
    pub control: Control,
    pub prometheus: Option<Prometheus>,
    pub postgres: Option<Postgres>,
    pub clickhouse: Option<ClickHouse>,
    pub accuracy: Vec<Accuracy>,
    pub query: Vec<DeclaredQuery>,
    /// Names all that a generation is built from, the content of files included.
    #[serde(skip)]
    pub fingerprint: Digest,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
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
    pub remote_write: Option<RemoteWrite>,
    #[serde(default = "seconds::<900>", with = "humantime_serde")]
    pub idle: Duration,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub listen_cert_file: Option<PathBuf>,
    pub listen_key_file: Option<PathBuf>,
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
    pub listen_cert_file: Option<PathBuf>,
    pub listen_key_file: Option<PathBuf>,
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
            admin: Admin::default(),
            control: Control::default(),
            storage: Storage::default(),
            prometheus: None,
            postgres: None,
            clickhouse: None,
            accuracy: Vec::new(),
            query: Vec::new(),
            fingerprint: Digest::NONE,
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

/// A setting names a table alone, or with its database or schema.
fn names_table(name: &str, table: &TableRef) -> bool {
    name == table.name || name.strip_prefix(&table.space).and_then(|rest| rest.strip_prefix('.')) == Some(&table.name)
}

impl Accuracy {
    pub fn covers(&self, table: &TableRef) -> bool {
        self.table.as_ref().is_some_and(|own| names_table(own, table))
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
            .filter(|key| {
                !secrets::is_password_variable(key.as_str()) && !RemoteWrite::is_token_variable(key.as_str())
            });
        layers = layers.merge(variables.map(|key| {
            let key = key.as_str().to_lowercase().replace("_remote_write_", "_remote_write.");
            let nested =
                SECTIONS.iter().find_map(|name| Some(format!("{name}.{}", key.strip_prefix(name)?.strip_prefix('_')?)));
            nested.unwrap_or(key).into()
        }));
        let layers = flags.iter().fold(layers, |layers, (key, value)| layers.merge(Serialized::default(key, value)));
        let mut config: Self = layers.extract().map_err(|error| anyhow::anyhow!(describe(&error, file)))?;
        let name = file.map_or("the settings".into(), |file| file.display().to_string());
        config.check().context(name)?;
        let folder = file.and_then(Path::parent).unwrap_or(Path::new(""));
        config.resolve_paths(folder);
        config.read_passwords()?;
        if let Some(section) = config.prometheus.as_mut().and_then(|it| it.remote_write.as_mut()) {
            section.complete(folder).context("[prometheus.remote_write]")?;
        }
        config.fingerprint = fingerprint(layers.extract()?, folder);
        Ok(config)
    }

    /// The settings that only a restart changes, each with its key.
    pub fn fixed(&self) -> [(&'static str, Digest); 7] {
        [
            ("data_dir", Digest::of(&self.data_dir)),
            ("memory", Digest::of(self.memory)),
            ("log_format", Digest::of(self.log_format as u8)),
            ("admin.listen", Digest::of(self.admin.listen)),
            ("prometheus.listen", Digest::of(self.prometheus.as_ref().map(|it| it.listen))),
            ("clickhouse.listen", Digest::of(self.clickhouse.as_ref().map(|it| it.listen))),
            ("postgres.listen", Digest::of(self.postgres.as_ref().map(|it| it.listen))),
        ]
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
        let mut pairs = vec![("admin", "listen_", &self.admin.listen_cert_file, &self.admin.listen_key_file)];
        if let Some(it) = &self.prometheus {
            ensure!(!it.idle.is_zero(), "[prometheus]: `idle`: expected a duration above zero");
            pairs.push(("prometheus", "", &it.cert_file, &it.key_file));
            pairs.push(("prometheus", "listen_", &it.listen_cert_file, &it.listen_key_file));
        }
        self.storage.check().context("[storage]")?;
        if let Some(it) = &self.clickhouse {
            ensure!(!it.idle.is_zero(), "[clickhouse]: `idle`: expected a duration above zero");
            pairs.push(("clickhouse", "", &it.cert_file, &it.key_file));
            pairs.push(("clickhouse", "listen_", &it.listen_cert_file, &it.listen_key_file));
        }
        for (section, prefix, chain, key) in pairs {
            let is_whole = chain.is_some() == key.is_some();
            ensure!(is_whole, "[{section}]: expected both `{prefix}cert_file` and `{prefix}key_file`, or neither");
        }
        self.control.check().context("[control]")?;
        self.postgres.iter().try_for_each(Postgres::check).context("[postgres]")
    }

    /// A relative path starts from the folder of the config file.
    fn resolve_paths(&mut self, folder: &Path) {
        let Admin { token_file, listen_cert_file, listen_key_file, .. } = &mut self.admin;
        let mut files = vec![token_file, listen_cert_file, listen_key_file, &mut self.storage.scope_key_file];
        if let Some(it) = &mut self.prometheus {
            files.extend([&mut it.ca_file, &mut it.cert_file, &mut it.key_file, &mut it.password_file]);
            files.extend([&mut it.listen_cert_file, &mut it.listen_key_file]);
        }
        if let Some(it) = &mut self.clickhouse {
            files.extend([&mut it.ca_file, &mut it.cert_file, &mut it.key_file, &mut it.password_file]);
            files.extend([&mut it.listen_cert_file, &mut it.listen_key_file]);
        }
        let files = files.into_iter().chain(self.postgres.iter_mut().flat_map(Postgres::files));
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

fn fingerprint(mut settings: serde_json::Map<String, serde_json::Value>, folder: &Path) -> Digest {
    fn contents(key: &str, value: &serde_json::Value, folder: &Path) -> Digest {
        match value {
            serde_json::Value::Object(table) => {
                Digest::of(Vec::from_iter(table.iter().map(|(key, value)| (key, contents(key, value, folder)))))
            }
            serde_json::Value::String(path) if key.ends_with("_file") => {
                Digest::of(std::fs::read(folder.join(path)).ok())
            }
            other => Digest::of(other),
        }
    }
    settings.retain(|key, _| !["admin", "control"].contains(&&**key));
    for (_, section) in settings.iter_mut().filter(|(key, _)| *key != "postgres") {
        section.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, _| !key.starts_with("listen_")));
    }
    contents("", &settings.into(), folder)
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
