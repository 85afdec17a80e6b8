//! Lays the variables over the file, and the flags over both.

use std::path::Path;

use figment::Figment;
use figment::error::{Kind, OneOf};
use figment::providers::{Env, Format, Serialized, Toml};

use super::secrets;
use crate::model::Digest;

const STORES: [&str; 3] = ["prometheus", "clickhouse", "postgres"];
const OTHER_SECTIONS: [&str; 3] = ["admin", "control", "storage"];

/// The flag `listen` is for the first store that is set.
pub fn read(file: Option<&Path>, flags: &[(&str, String)]) -> anyhow::Result<Figment> {
    let mut layers = Figment::new();
    if let Some(file) = file {
        layers = layers.merge(Toml::string(&crate::text::read(file)?));
    }
    layers = layers.merge(variables());
    let (listen, others): (Vec<_>, Vec<_>) = flags.iter().partition(|(key, _)| *key == "listen");
    layers = others.into_iter().fold(layers, |layers, (key, value)| layers.merge(Serialized::default(key, value)));
    Ok(match listen.first().zip(STORES.iter().find(|store| layers.contains(store))) {
        Some(((_, address), store)) => layers.merge(Serialized::default(&format!("{store}.listen"), address)),
        None => layers,
    })
}

fn variables() -> Env {
    // Kubernetes sets the first two for a service named `transom`, and scripts name the program by the last.
    let variables = Env::prefixed("TRANSOM_")
        .filter(|key| !key.starts_with("service_") && !key.starts_with("port") && key != "bin")
        .filter(|key| !secrets::is_secret_variable(key.as_str()));
    variables.map(|key| {
        let key = key.as_str().to_lowercase().replace("_remote_write_", "_remote_write.");
        let nested = |section: &&str| Some(format!("{section}.{}", key.strip_prefix(section)?.strip_prefix('_')?));
        STORES.iter().chain(&OTHER_SECTIONS).find_map(nested).unwrap_or(key).into()
    })
}

/// Names all that a generation is built from, the content of files included.
pub fn fingerprint(mut settings: serde_json::Map<String, serde_json::Value>, folder: &Path) -> Digest {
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

/// An error, with the layer and the key that it is in.
pub fn describe(error: &figment::Error, file: Option<&Path>) -> String {
    let key = error.path.join(".");
    let origin = match (error.metadata.as_ref().map_or("", |layer| &layer.name), file) {
        (name, Some(file)) if name.starts_with("TOML") => file.display().to_string(),
        (name, _) if name.contains("TRANSOM_") => format!("TRANSOM_{}", key.replace('.', "_").to_uppercase()),
        _ => "the command line".into(),
    };
    // A syntax error quotes its line, which may hold a password.
    let is_quoted =
        |line: &str| line.trim_start_matches(|sign: char| sign.is_ascii_digit() || sign == ' ').starts_with('|');
    let cause = match &error.kind {
        Kind::UnknownField(_, known) => format!("unknown key, expected {}", OneOf(known)),
        Kind::UnknownVariant(found, known) => format!("unknown value `{found}`, expected {}", OneOf(known)),
        other => other.to_string(),
    };
    let cause = Vec::from_iter(cause.lines().filter(|line| !is_quoted(line))).join(": ");
    if key.is_empty() { format!("{origin}: {cause}") } else { format!("{origin}: `{key}`: {cause}") }
}
