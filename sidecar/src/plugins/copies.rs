//! Libraries are loaded from copies in memory. The system's loader would take a replaced file for the one that it
//! already has under that path, and would crash on one that is overwritten in place.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::model::Digest;

/// Libraries never unload, so their copies stay open, and no path ever names two.
static COPIES: Mutex<Vec<(Digest, File)>> = Mutex::new(Vec::new());

/// The path of a copy of `contents`, which `content` names.
pub fn of(name: &str, contents: &[u8], content: Digest) -> std::io::Result<PathBuf> {
    let (path, mut copies) = (|copy: &File| format!("/proc/self/fd/{}", copy.as_raw_fd()).into(), COPIES.lock());
    if let Some((_, copy)) = copies.iter().find(|(known, _)| *known == content) {
        return Ok(path(copy));
    }
    let mut copy = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    copy.write_all(contents)?;
    let path = path(&copy);
    copies.push((content, copy));
    Ok(path)
}
