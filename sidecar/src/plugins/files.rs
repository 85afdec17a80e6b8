//! Finds the libraries in `plugin_dirs`, and refuses any that another user could have put there.

use std::collections::BTreeSet;
use std::env::consts::DLL_EXTENSION;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

const GROUP_WRITES: u32 = 0o020;
const GROUP_ENTERS: u32 = 0o010;
const WORLD_WRITES: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// Each library once, however many paths lead to it.
pub fn libraries(directories: &[PathBuf]) -> anyhow::Result<BTreeSet<PathBuf>> {
    let mut found = BTreeSet::new();
    for directory in directories {
        let listed =
            list(directory).with_context(|| format!("the plugin directory {} is refused", directory.display()));
        found.extend(listed?);
    }
    Ok(found)
}

fn list(directory: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let directory = directory.canonicalize()?;
    check_directory(&directory)?;
    let mut files = Vec::new();
    for entry in fs::read_dir(&directory)? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != DLL_EXTENSION) {
            continue;
        }
        // A dangling link is kept, to be named as a broken file.
        files.push(match path.canonicalize() {
            Ok(target) => check_file(&target).map(|()| target)?,
            Err(_) => path,
        });
    }
    Ok(files)
}

fn check_file(file: &Path) -> anyhow::Result<()> {
    // A link may lead to another directory.
    let directory = file.parent().context("a library is a link to the root directory")?;
    check_directory(directory)?;
    // Under a umask of 002 every new library is group-writable, which is harmless where the group cannot reach it.
    let group = if directory.metadata()?.mode() & GROUP_ENTERS == 0 { 0 } else { GROUP_WRITES };
    check(file, group | WORLD_WRITES)
}

fn check_directory(directory: &Path) -> anyhow::Result<()> {
    check(directory, GROUP_WRITES | WORLD_WRITES)?;
    for above in directory.ancestors().skip(1) {
        let mode = above.metadata()?.mode();
        let swappable = mode & WORLD_WRITES != 0 && mode & STICKY == 0;
        ensure!(
            !swappable,
            "others can write to {}, and so replace what is in it; run chmod o-w on it",
            above.display()
        );
    }
    Ok(())
}

fn check(path: &Path, forbidden: u32) -> anyhow::Result<()> {
    let (metadata, shown) = (path.metadata()?, path.display());
    let (owner, mode) = (metadata.uid(), metadata.mode() & 0o7777);
    let trusted = owner == 0 || owner == rustix::process::geteuid().as_raw();
    ensure!(trusted, "others can write to {shown}: it belongs to user {owner}, who is neither root nor this user");
    ensure!(mode & forbidden == 0, "others can write to {shown} (mode {mode:o}); run chmod go-w on it");
    Ok(())
}
