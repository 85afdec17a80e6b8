//! What the settings ask of this machine. Nothing is created.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use anyhow::ensure;
use rustix::fs::{Access, access};

use super::Notes;
use crate::cli::output::counted;
use crate::cli::settings::NO_STORE;
use crate::config::{Config, Operation};
use crate::plugins::Registry;

pub(super) fn check(config: &Config, plugins: &Registry, notes: &mut Notes) -> anyhow::Result<()> {
    ensure!(!config.fronts().is_empty(), NO_STORE);
    notes.ok("valid", format_args!("{} of memory", config.memory));
    if config.control.mode != Operation::Accelerate {
        let found = format!("in {} mode, every answer is the store's", config.control.mode);
        notes.warn("mode", found, "set `control.mode` to accelerate");
    }
    data_dir(config, notes);
    let families = counted(plugins.families().count(), "family", "families");
    notes.ok("plugins", format_args!("{families}, {}", counted(plugins.operators().count(), "operator", "operators")));
    for skipped in plugins.skipped() {
        let found = format!("{} is left out: {}", skipped.what, skipped.cause);
        notes.warn("plugins", found, "`transom plugin check FILE` tests a library");
    }
    let mut seen = Vec::new();
    let stores = config.fronts().into_iter().map(|front| (front.store.into(), front.listen));
    for (section, address) in stores.chain([("admin", config.admin.listen)]) {
        let fix = format!("set `{section}.listen` to another address");
        match TcpListener::bind(address) {
            _ if seen.contains(&address) => notes.fail("listen", format_args!("two listeners are on {address}"), &fix),
            Ok(_) => notes.ok("listen", format_args!("{section} on {address}")),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                notes.warn("listen", format_args!("{address} is in use"), &format!("unless Transom is running, {fix}"));
            }
            Err(error) => notes.fail("listen", format_args!("{address}: {error}"), &fix),
        }
        seen.extend(Some(address).filter(|address| address.port() != 0));
    }
    Ok(())
}

fn data_dir(config: &Config, notes: &mut Notes) {
    let (folder, fix) = (&config.data_dir, "set `data_dir` to a folder of Transom's own, which its user can write to");
    let nearest = folder.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
    let is_writable = nearest.is_dir() && access(nearest, Access::WRITE_OK).is_ok();
    match folder.exists().then(|| config.check_data_dir()) {
        _ if !is_writable => {
            notes.fail("data_dir", format_args!("this user cannot write in {}", nearest.display()), fix)
        }
        Some(Err(cause)) => notes.fail("data_dir", cause, fix),
        _ => notes.ok("data_dir", folder.display()),
    }
}
