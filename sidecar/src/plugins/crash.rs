//! Remembers which plugin took the process down, so that the next start leaves it out.
//!
//! While a thread runs a plugin's code it carries the path of that plugin's marker. A fatal signal or an `exit` on such
//! a thread creates the file, so calls themselves write nothing.
#![allow(unsafe_code, reason = "installs signal handlers")]

use std::ffi::{CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};

use anyhow::{Context, ensure};
use rustix::fs::{Mode, OFlags};
use transom_plugin_api::host::{CrashTag, running_tag};

const FATAL: [c_int; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGTRAP];

/// The handlers that ours displaced, in the order of [`FATAL`]. Rust's own reports a stack overflow.
static DISPLACED: OnceLock<[libc::sigaction; FATAL.len()]> = OnceLock::new();

/// A directory of crash markers.
pub struct Markers(PathBuf);

impl Markers {
    pub fn in_directory(directory: &Path) -> anyhow::Result<Self> {
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory);
        created.with_context(|| format!("cannot create {}", directory.display()))?;
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(install_handlers);
        Ok(Self(directory.canonicalize()?))
    }

    /// The tag for a plugin that has not crashed. A new `version` gets a new marker, and so another chance.
    pub fn tag(&self, name: &str, version: &[u8]) -> anyhow::Result<CrashTag> {
        let marker = self.0.join(format!("{name}.{:016x}.crashed", xxhash_rust::xxh3::xxh3_64(version)));
        ensure!(!marker.exists(), "it took the process down; replace it, or delete {} to try again", marker.display());
        // Libraries never unload, so neither does the tag.
        Ok(Some(Box::leak(CString::new(marker.as_os_str().as_bytes())?.into_boxed_c_str())))
    }
}

fn install_handlers() {
    // SAFETY: all zeros is a valid `sigaction`, the pointers are to live values, and the handlers are
    // async-signal-safe.
    unsafe {
        let mut ours: libc::sigaction = std::mem::zeroed();
        DISPLACED.get_or_init(|| {
            FATAL.map(|signal| {
                let mut displaced = ours;
                libc::sigaction(signal, std::ptr::null(), &mut displaced);
                displaced
            })
        });
        ours.sa_sigaction = on_signal as *const () as usize;
        // After a stack overflow only the alternate stack has room.
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in FATAL {
            libc::sigaction(signal, &ours, std::ptr::null_mut());
        }
        libc::atexit(mark_running_plugin);
    }
}

extern "C" fn mark_running_plugin() {
    if let Some(marker) = running_tag() {
        // The process is going down, so a failure has nobody to go to.
        let _ = rustix::fs::open(marker, OFlags::CREATE | OFlags::WRONLY, Mode::RUSR | Mode::WUSR);
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    mark_running_plugin();
    let displaced = DISPLACED.get().and_then(|all| all.get(FATAL.iter().position(|&fatal| fatal == signal)?));
    // SAFETY: both calls are async-signal-safe, and the kernel passes a valid `info`.
    unsafe {
        libc::sigaction(signal, displaced.unwrap_or(&std::mem::zeroed()), std::ptr::null_mut());
        // A faulting instruction runs again on return. A signal that was sent, or a trap, has to be repeated.
        if (*info).si_code <= 0 || matches!(signal, libc::SIGABRT | libc::SIGTRAP) {
            libc::raise(signal);
        }
    }
}
