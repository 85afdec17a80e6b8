//! Makes handles from a library file or from a plugin that is linked in.
#![allow(unsafe_code, reason = "loads libraries")]

use std::fs::File;
use std::io::Read;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::Arc;

use abi_stable::library::AbiHeaderRef;
use libloading::Library;

use super::link::{Link, tagged};
use super::{CrashTag, Error, Family, Operator};
use crate::ABI_VERSION;
use crate::abi::{Manifest, ModuleRef, Request, Table, op};
use crate::export::{Entry, OfFamily, OfOperator};

/// Why a library is not a usable plugin.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("it is not a loadable library: {0}")]
    Broken(String),
    #[error("it is not a Transom plugin: it exports no {0}")]
    NotAPlugin(&'static str),
    #[error("it was built for plugin ABI {0}, and this Transom has ABI {ABI_VERSION}")]
    OtherAbi(u32),
    #[error("its function table does not match this Transom's ABI: {0}")]
    Layout(String),
    #[error("its declaration is unusable: {0}")]
    Declaration(String),
}

/// A plugin that is compiled into the host. It is called through the same table as a loaded one.
#[derive(Clone, Copy)]
pub struct Linked(pub(crate) Table);

impl Linked {
    pub fn family<F: crate::Family>() -> Self {
        Self(OfFamily::<F>::TABLE)
    }

    pub fn operator<O: crate::Operator>() -> Self {
        Self(OfOperator::<O>::TABLE)
    }
}

/// A plugin of either kind.
#[derive(Clone, Debug)]
pub enum Plugin {
    Family(Family),
    Operator(Operator),
}

impl Plugin {
    /// Loads a library, for good. That runs its code with the process's rights, so the caller must trust the file.
    pub fn open(path: &Path, tag: CrashTag) -> Result<Self, LoadError> {
        // Given a bare file name, the system would search its library path.
        let path = std::path::absolute(path)?;
        check_complete(&path)?;
        Self::link(Linked(tagged(tag, || load_table(&path))?), tag)
    }

    pub fn link(Linked(table): Linked, tag: CrashTag) -> Result<Self, LoadError> {
        let request = Request { op: op::DECLARE, ..Request::default() };
        let reply = Link::new("the plugin", table, tag).call(request, &[]).map_err(|error| match error {
            Error::Fault { cause, .. } => LoadError::Declaration(cause),
            other => LoadError::Declaration(other.to_string()),
        })?;
        let link = |name: &str, punctuation: &str| {
            let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || punctuation.contains(c);
            if name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(allowed) {
                return Ok(Arc::new(Link::new(name, table, tag)));
            }
            let rule = format!("a lower-case letter followed by those, digits or any of {punctuation:?}");
            Err(LoadError::Declaration(format!("the name {name:?} is not {rule}")))
        };
        Ok(match serde_json::from_slice(&reply.data).map_err(|error| LoadError::Declaration(error.to_string()))? {
            Manifest::Family(it) => Self::Family(Family { link: link(&it.name, "-_")?, declaration: it.into() }),
            Manifest::Operator(it) => Self::Operator(Operator { link: link(&it.name, "_")?, declaration: it.into() }),
        })
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Family(family) => family.name(),
            Self::Operator(operator) => operator.name(),
        }
    }

    /// Why the plugin is set aside, if it is.
    pub fn fault(&self) -> Option<&str> {
        match self {
            Self::Family(family) => family.fault(),
            Self::Operator(operator) => operator.fault(),
        }
    }

    pub fn as_family(&self) -> Option<&Family> {
        if let Self::Family(family) = self { Some(family) } else { None }
    }

    pub fn as_operator(&self) -> Option<&Operator> {
        if let Self::Operator(operator) = self { Some(operator) } else { None }
    }
}

/// The system's loader dies of SIGBUS on a half-copied ELF file. Section headers come last, so they tell.
fn check_complete(path: &Path) -> Result<(), LoadError> {
    const LITTLE_ENDIAN_ELF64: &[u8] = b"\x7fELF\x02\x01";
    let (mut file, mut header) = (File::open(path)?, [0; 64]);
    if file.read_exact(&mut header).is_err() || !header.starts_with(LITTLE_ENDIAN_ELF64) {
        return Ok(());
    }
    let field = |at: usize, width: usize| header[at..at + width].iter().rfold(0, |n, &byte| n << 8 | u64::from(byte));
    let (sections_at, section_size, sections) = (field(0x28, 8), field(0x3a, 2), field(0x3c, 2));
    let (needed, length) = (sections_at.saturating_add(section_size * sections), file.metadata()?.len());
    if length < needed {
        return Err(LoadError::Broken(format!("the file is cut short, at {length} of {needed} bytes")));
    }
    Ok(())
}

fn load_table(path: &Path) -> Result<Table, LoadError> {
    // SAFETY: the caller trusts the file's initialisers. It is never unloaded, so pointers into it stay valid.
    let library = ManuallyDrop::new(unsafe { Library::new(path) }.map_err(|e| LoadError::Broken(e.to_string()))?);
    let (version, header) = ("TRANSOM_ABI_VERSION", "TRANSOM_PLUGIN");
    // SAFETY: in every ABI this symbol is a `u32`.
    let version = unsafe { **library.get::<&u32>(version.as_bytes()).map_err(|_| LoadError::NotAPlugin(version))? };
    if version != ABI_VERSION {
        return Err(LoadError::OtherAbi(version));
    }
    // SAFETY: in this ABI the symbol is a `LibHeader`, whose magic and layout abi_stable goes on to check.
    let header = unsafe { *library.get::<AbiHeaderRef>(header.as_bytes()).map_err(|_| LoadError::NotAPlugin(header))? };
    let module = header.upgrade().and_then(|header| header.init_root_module::<ModuleRef>());
    // A layout error goes on for pages.
    module
        .map(|module| module.table())
        .map_err(|error| LoadError::Layout(error.to_string().split_whitespace().take(40).collect::<Vec<_>>().join(" ")))
}
