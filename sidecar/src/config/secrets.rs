//! Passwords of the upstreams, from files and variables.

use std::path::PathBuf;

use anyhow::Context;

use super::Config;

/// The layers would read such a variable as a number or a list, and quote it in an error.
pub(super) fn is_password_variable(key: &str) -> bool {
    ["prometheus", "clickhouse", "postgres"]
        .iter()
        .any(|section| key.eq_ignore_ascii_case(&format!("{section}_password")))
}

/// The variable overrides the file, and both override the URL.
fn apply(
    section: &str,
    file: &Option<PathBuf>,
    set: impl FnOnce(&str) -> Result<(), &'static str>,
) -> anyhow::Result<()> {
    let variable = format!("TRANSOM_{}_PASSWORD", section.to_uppercase());
    let (origin, password) = match (std::env::var_os(&variable), file) {
        (Some(value), _) => (variable, value.into_string().ok().context("expected UTF-8")),
        (None, Some(file)) => (format!("`{section}.password_file`"), crate::text::read(file)),
        (None, None) => return Ok(()),
    };
    password.and_then(|password| set(password.trim_end_matches('\n')).map_err(anyhow::Error::msg)).context(origin)
}

impl Config {
    pub(super) fn read_passwords(&mut self) -> anyhow::Result<()> {
        if let Some(it) = &mut self.prometheus {
            apply("prometheus", &it.password_file, |password| it.upstream.set_password(password))?;
        }
        if let Some(it) = &mut self.clickhouse {
            apply("clickhouse", &it.password_file, |password| it.upstream.set_password(password))?;
        }
        if let Some(it) = &mut self.postgres {
            apply("postgres", &it.password_file, |password| it.upstream.set_password(password))?;
        }
        Ok(())
    }
}
