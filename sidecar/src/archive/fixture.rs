//! Objects as earlier releases wrote them. Every later release must find and read them all, so none is ever replaced.

use std::fs;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempDir;

use super::{Archive, Shelf, Storage};
use crate::panes::PaneStore;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");

/// An archive that holds the fixture. With `ADD_FIXTURES` set it is the fixture itself, and otherwise a copy.
pub fn archive() -> (Archive, TempDir) {
    let data_dir = tempfile::tempdir().unwrap();
    let (original, panes) = (Path::new(FOLDER), data_dir.path().join("panes"));
    if is_adding() {
        std::os::unix::fs::symlink(original, &panes).unwrap();
    } else {
        for shelf in fs::read_dir(original).unwrap().flatten() {
            fs::create_dir_all(panes.join(shelf.file_name())).unwrap();
            for file in fs::read_dir(shelf.path()).unwrap().flatten() {
                fs::copy(file.path(), panes.join(shelf.file_name()).join(file.file_name())).unwrap();
            }
        }
    }
    let key = data_dir.path().join("key");
    fs::write(&key, "the fixture's scope key, which is no secret\n").unwrap();
    let settings = Storage { scope_key_file: Some(key), ..Storage::default() };
    (Archive::open(&settings, data_dir.path(), PaneStore::new(256 << 20).into(), <_>::default()).unwrap(), data_dir)
}

fn is_adding() -> bool {
    std::env::var_os("ADD_FIXTURES").is_some()
}

/// The payload of an item. With `ADD_FIXTURES` set, a missing one is first written from `new`.
pub async fn read(archive: &Archive, shelf: &Shelf, item: &str, new: Vec<u8>) -> Bytes {
    if is_adding() && shelf.get(item, None).await.is_none() {
        shelf.put(item, 0, || Some(new));
        archive.flush(Duration::from_secs(60)).await;
    }
    shelf.get(item, None).await.unwrap_or_else(|| panic!("the fixture's {item} is not found")).payload
}
