//! The one place where the host calls into a plugin, and where a plugin is set aside.
#![allow(unsafe_code, reason = "calls through the function table")]

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use super::Error;
use crate::abi::{Column, Reply, Request, Table, status};

/// Chosen by the loader, and readable from a signal handler while the plugin's code runs.
pub type CrashTag = Option<&'static CStr>;

thread_local! {
    static RUNNING: Cell<CrashTag> = const { Cell::new(None) };
}

/// The tag of the plugin whose code this thread is in. Async-signal-safe in an executable.
pub fn running_tag() -> CrashTag {
    RUNNING.get()
}

static OBSERVER: OnceLock<fn(&str, &str)> = OnceLock::new();

/// Has `observer` called with the name and the cause, once for each plugin that is set aside. The first observer stays.
pub fn on_set_aside(observer: fn(&str, &str)) {
    OBSERVER.get_or_init(|| observer);
}

/// Runs plugin code, which does not unwind.
pub(super) fn tagged<T>(tag: CrashTag, work: impl FnOnce() -> T) -> T {
    let outer = RUNNING.replace(tag);
    let result = work();
    RUNNING.set(outer);
    result
}

/// A loaded plugin's table and standing.
pub(super) struct Link {
    pub name: String,
    table: Table,
    tag: CrashTag,
    fault: OnceLock<String>,
}

impl Link {
    pub fn new(name: &str, table: Table, tag: CrashTag) -> Self {
        Self { name: name.into(), table, tag, fault: OnceLock::new() }
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.get().map(String::as_str)
    }

    /// The first cause is the one that is kept.
    pub fn set_aside(&self, cause: impl Into<String>) -> Error {
        let mut first = false;
        let cause = self.fault.get_or_init(|| {
            first = true;
            cause.into()
        });
        if first && let Some(observer) = OBSERVER.get() {
            observer(&self.name, cause);
        }
        Error::Fault { plugin: self.name.clone(), cause: cause.clone() }
    }

    pub fn refused(&self, reason: String) -> Error {
        Error::Refused { plugin: self.name.clone(), reason }
    }

    pub fn unsupported(&self, what: String) -> Error {
        Error::Unsupported { plugin: self.name.clone(), what }
    }

    /// Makes the request with `columns` as its input columns.
    pub fn call(&self, request: Request, columns: &[&OwnedColumn]) -> Result<Reply, Error> {
        if let Some(cause) = self.fault() {
            return Err(self.set_aside(cause));
        }
        let own = columns.iter().all(|column| std::ptr::eq(&*column.link, self));
        super::require(own, "the sketches belong to another family")?;
        let columns: Vec<_> = columns.iter().map(|owned| owned.column).collect();
        let request = Request { columns: columns.as_slice().into(), ..request };
        // SAFETY: every column came from this table, as just checked, and is borrowed for the call.
        let reply = tagged(self.tag, || unsafe { (self.table.call)(&request) });
        let message = || String::from_utf8_lossy(&reply.data).into_owned();
        match reply.status {
            status::OK => Ok(reply),
            status::REFUSED => Err(self.refused(message())),
            status::UNSUPPORTED => Err(self.unsupported(message())),
            status::PANICKED => Err(self.set_aside(format!("it panicked: {}", message()))),
            other => Err(self.set_aside(format!("it returned the unknown status {other}"))),
        }
    }
}

/// A column that is released on drop.
pub(super) struct OwnedColumn {
    column: Column,
    link: Arc<Link>,
}

// SAFETY: a column is an immutable slice of `Family::State`, which is `Send` and `Sync`.
unsafe impl Send for OwnedColumn {}
// SAFETY: as above.
unsafe impl Sync for OwnedColumn {}

impl OwnedColumn {
    /// Takes the column out of a reply that `link` gave.
    pub fn take(link: &Arc<Link>, reply: &mut Reply) -> Result<Self, Error> {
        let column = std::mem::take(&mut reply.column);
        if column.0.is_null() {
            return Err(link.set_aside("it returned no states"));
        }
        Ok(Self { column, link: link.clone() })
    }
}

impl Drop for OwnedColumn {
    fn drop(&mut self) {
        // SAFETY: the column came from this table, and this is its only owner.
        if !tagged(self.link.tag, || unsafe { (self.link.table.release)(self.column) }) {
            self.link.set_aside("it panicked while dropping a state");
        }
    }
}
