//! Settings: defaults, then the file, then `TRANSOM_*` variables, then flags.

mod admin;
mod control;
mod layers;
mod plans;
mod postgres;
mod remote_write;
mod secrets;
mod stores;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

pub use self::admin::Admin;
pub use self::control::{Control, Operation};
pub use self::plans::{Accuracy, DeclaredQuery};
pub use self::postgres::Postgres;
pub use self::remote_write::RemoteWrite;
pub use self::secrets::Token;
pub use self::stores::{ClickHouse, Front, Prometheus};
use crate::archive::Storage;
use crate::model::Digest;
use crate::plan::TableRef;

const LEAST_MEMORY: ByteSize = ByteSize::mib(256);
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
    #[serde(skip)]
    pub fingerprint: Digest,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

fn loopback<const PORT: u16>() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, PORT).into()
}

fn seconds<const COUNT: u64>() -> Duration {
    Duration::from_secs(COUNT)
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<SocketAddr, D::Error> {
    let read = |text: String| text.trim().replace("localhost:", "127.0.0.1:").parse().ok();
    let expected = "expected an IP address and a port, such as 127.0.0.1:9190, or 0.0.0.0:9190 for every interface";
    String::deserialize(input).ok().and_then(read).ok_or_else(|| de::Error::custom(expected))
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

/// A relative path starts from `folder`, which is that of the config file.
fn resolve<'a>(paths: impl IntoIterator<Item = &'a mut PathBuf>, folder: &Path) {
    paths.into_iter().for_each(|path| *path = folder.join(&*path));
}

/// A setting names a table alone, or with its database or schema.
fn names_table(name: &str, table: &TableRef) -> bool {
    name == table.name || name.strip_prefix(&table.space).and_then(|rest| rest.strip_prefix('.')) == Some(&table.name)
}

impl Config {
    /// `flags` are keys, such as `prometheus.upstream`, with their values.
    pub fn load(file: Option<&Path>, flags: &[(&str, String)]) -> anyhow::Result<Self> {
        let layers = layers::read(file, flags)?;
        let mut config: Self = layers.extract().map_err(|error| anyhow::anyhow!(layers::describe(&error, file)))?;
        let folder = file.and_then(Path::parent).unwrap_or(Path::new(""));
        config.complete(folder).context(file.map_or("the settings".into(), |file| file.display().to_string()))?;
        config.fingerprint = layers::fingerprint(layers.extract()?, folder);
        Ok(config)
    }

    /// Checks each section, resolves its paths and reads its secrets.
    fn complete(&mut self, folder: &Path) -> anyhow::Result<()> {
        resolve(self.plugin_dirs.iter_mut().chain([&mut self.data_dir]), folder);
        resolve(&mut self.storage.scope_key_file, folder);
        plans::check(&self.accuracy, &self.query)?;
        self.admin.complete(folder).context("[admin]")?;
        self.control.check().context("[control]")?;
        self.storage.check().context("[storage]")?;
        if let Some(section) = &mut self.prometheus {
            section.complete(folder).context("[prometheus]")?;
            if let Some(pushes) = &mut section.remote_write {
                pushes.complete(folder).context("[prometheus.remote_write]")?;
            }
        }
        self.clickhouse.iter_mut().try_for_each(|it| it.complete(folder)).context("[clickhouse]")?;
        self.postgres.iter_mut().try_for_each(|it| it.complete(folder).and_then(|()| it.check())).context("[postgres]")
    }

    /// One for each store that is set.
    pub fn fronts(&self) -> Vec<Front> {
        let fronts = self.prometheus.iter().map(Prometheus::front).chain(self.clickhouse.iter().map(ClickHouse::front));
        fronts.chain(self.postgres.iter().map(Postgres::front)).collect()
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
