//! The plugins that this process can use: the shipped ones, and the libraries in `plugin_dirs`.

mod copies;
mod crash;
mod files;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use crash::Markers;
use transom_plugin_api::host::{self, Family, Operator, Plugin};

use crate::model::Digest;

/// Every plugin by name.
///
/// One that panics or returns bad data stays listed, so that callers can tell why it is not used: its handle says that
/// it is set aside, and its calls fail at once.
#[derive(Debug, Default)]
pub struct Registry {
    entries: BTreeMap<String, Entry>,
    skipped: Vec<Skipped>,
    fingerprint: Digest,
}

/// A plugin and where it came from.
#[derive(Debug)]
pub struct Entry {
    pub plugin: Plugin,
    /// `None` for one that is linked in.
    pub file: Option<PathBuf>,
}

/// A plugin that was left out at start-up.
#[derive(Debug)]
pub struct Skipped {
    /// Its file, or its name if it is linked in.
    pub what: String,
    pub cause: String,
}

impl Registry {
    /// The shipped plugins alone. Touches no file, and so remembers no crash.
    pub fn linked() -> Self {
        log_faults();
        let entries = shipped().map(|(_, plugin)| (plugin.name().into(), Entry { plugin, file: None })).collect();
        Self { entries, ..Self::default() }
    }

    /// The shipped plugins and every library in `plugin_dirs`, each of which replaces its linked-in namesake.
    ///
    /// A broken file, or one that took an earlier process down, is logged and left out. A directory that others can
    /// write to, or two files with one name, are an error: which code would run is then not the operator's choice.
    pub fn load(plugin_dirs: &[PathBuf], data_dir: &Path) -> anyhow::Result<Self> {
        log_faults();
        let files = files::libraries(plugin_dirs)?;
        let markers = Markers::in_directory(&data_dir.join("plugins"))?;
        let mut registry = Self::default();
        for (linked, plugin) in shipped() {
            let name = plugin.name();
            match markers.tag(name, env!("CARGO_PKG_VERSION").as_bytes()).and_then(|tag| Ok(Plugin::link(linked, tag)?))
            {
                Ok(plugin) => registry.insert(plugin, None)?,
                Err(cause) => registry.skip(name.into(), &cause),
            }
        }
        for file in files {
            match open(&file, &markers) {
                Ok((plugin, content)) => {
                    registry.fingerprint = Digest::of((registry.fingerprint, content));
                    registry.insert(plugin, Some(file))?
                }
                Err(cause) => registry.skip(file.display().to_string(), &cause),
            }
        }
        Ok(registry)
    }

    /// In order of name.
    pub fn families(&self) -> impl Iterator<Item = &Family> {
        self.entries().filter_map(|entry| entry.plugin.as_family())
    }

    pub fn family(&self, name: &str) -> Option<&Family> {
        self.entries.get(name)?.plugin.as_family()
    }

    /// In order of name.
    pub fn operators(&self) -> impl Iterator<Item = &Operator> {
        self.entries().filter_map(|entry| entry.plugin.as_operator())
    }

    pub fn operator(&self, name: &str) -> Option<&Operator> {
        self.entries.get(name)?.plugin.as_operator()
    }

    /// Families and operators, in order of name.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Names the content of the loaded libraries.
    pub fn fingerprint(&self) -> Digest {
        self.fingerprint
    }

    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }

    fn insert(&mut self, plugin: Plugin, file: Option<PathBuf>) -> anyhow::Result<()> {
        let name = plugin.name().to_owned();
        if let Some(file) = &file {
            if let Some(Entry { file: Some(first), .. }) = self.entries.get(&name) {
                bail!("{} and {} both hold a plugin named {name}; remove one", first.display(), file.display());
            }
            tracing::info!(plugin = name, file = %file.display(), "loaded a plugin");
        }
        self.entries.insert(name, Entry { plugin, file });
        Ok(())
    }

    fn skip(&mut self, what: String, cause: &anyhow::Error) {
        tracing::error!("the plugin {what} is left out: {cause}");
        self.skipped.push(Skipped { what, cause: cause.to_string() });
    }
}

fn shipped() -> impl Iterator<Item = (host::Linked, Plugin)> {
    let link = |linked| (linked, Plugin::link(linked, None).expect("the shipped declarations are tested"));
    transom_plugins::shipped().into_iter().map(link)
}

fn open(file: &Path, markers: &Markers) -> anyhow::Result<(Plugin, Digest)> {
    let name = file.file_name().context("it has no file name")?.to_string_lossy();
    let contents = std::fs::read(file).map_err(host::LoadError::from)?;
    let (tag, content) = (markers.tag(&name, &contents)?, Digest::of(&contents));
    Ok((Plugin::open(&copies::of(&name, &contents, content)?, tag)?, content))
}

fn log_faults() {
    host::on_set_aside(|plugin, cause| tracing::error!("the plugin {plugin} is set aside until a restart: {cause}"));
}
