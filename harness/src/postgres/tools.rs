//! Finds PostgreSQL's programs and pgbouncer: installed, or else unpacked from this machine's apt sources.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::programs::{cached, unpack};

/// A command that runs `postgres`, `initdb`, `psql`, `pgbench` or `pgbouncer`, which is fetched first if need be.
pub fn tool(name: &str) -> Result<Command> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut installed = folders(Path::new("/")).chain(std::env::split_paths(&path)).map(|folder| folder.join(name));
    if let Some(program) = installed.find(|program| program.is_file()) {
        return Ok(Command::new(program));
    }
    let package = if name == "pgbouncer" { name } else { "postgresql" };
    // For root the servers run as another user, who cannot enter root's home.
    let cache = if is_root() { Some("/var/cache".into()) } else { dirs::cache_dir() };
    let download = ["install", "--download-only", "--yes", "--no-install-recommends", package];
    let root =
        cached(&cache.context("this user has no cache directory")?, package, |into| unpack(into, &[], &download))
            .with_context(|| format!("`{name}` is not on PATH and apt could not fetch it: install {package}"))?;
    let program = folders(&root).map(|folder| folder.join(name)).find(|program| program.is_file());
    let mut command = Command::new(program.with_context(|| format!("{} has no `{name}`", root.display()))?);
    let libraries = ["usr/lib", "lib"].into_iter().flat_map(|folder| children(&root.join(folder)));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    Ok(command)
}

pub(super) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Where Debian puts the programs, the newest version first.
fn folders(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let versions = children(&root.join("usr/lib/postgresql")).into_iter().rev();
    versions.map(|version| version.join("bin")).chain([root.join("usr/sbin")])
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let mut children: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    children.sort();
    children
}
