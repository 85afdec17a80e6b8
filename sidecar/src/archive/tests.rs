use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use bytes::Bytes;
use bytesize::ByteSize;
use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use super::name::Name;
use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn open_with(folder: &TempDir, settings: &Storage) -> (Archive, Shelf) {
    let archive = Archive::open(settings, folder.path(), PaneStore::new(256 << 20).into(), Meters::default()).unwrap();
    let shelf = archive.shelf(&[b"test", b"hunter2"]).unwrap();
    (archive, shelf)
}

fn open(folder: &TempDir) -> (Archive, Shelf) {
    open_with(folder, &Storage::default())
}

async fn put(archive: &Archive, shelf: &Shelf, item: &str, payload: &[u8]) {
    let payload = payload.to_vec();
    assert!(shelf.put(item, 0, || Some(payload)));
    archive.flush(PATIENCE).await;
}

async fn get(shelf: &Shelf, item: &str) -> Option<Vec<u8>> {
    Some(shelf.get(item, None).await?.payload.to_vec())
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn file_of(folder: &TempDir, item: &str) -> PathBuf {
    files(folder.path()).into_iter().find(|file| file.file_stem().unwrap() == item).unwrap()
}

#[tokio::test]
async fn another_process_reads_what_was_written_and_nobody_else_can() {
    let folder = tempdir().unwrap();
    let ((archive, shelf), (other, same_shelf)) = (open(&folder), open(&folder));
    put(&archive, &shelf, "a", b"first").await;
    put(&archive, &shelf, "a", b"second").await;
    assert!(!same_shelf.has("a") && same_shelf.list(None).await.len() == 1 && same_shelf.has("a"));
    assert_eq!(get(&same_shelf, "a").await.unwrap(), b"second");
    assert_eq!(get(&other.shelf(&[b"testh", b"unter2"]).unwrap(), "a").await, None);
    for file in files(folder.path()) {
        let modes = [&file, file.parent().unwrap()].map(|path| fs::metadata(path).unwrap().permissions().mode());
        assert_eq!(modes.map(|mode| mode & 0o777), [0o600, 0o700], "{file:?}");
    }
    fs::write(folder.path().join("keys/scope"), "cut").unwrap();
    assert_eq!(get(&open(&folder).1, "a").await, None);
}

#[tokio::test]
async fn a_damaged_or_misplaced_object_is_a_miss_and_makes_way() {
    let folder = tempdir().unwrap();
    let (archive, shelf) = open(&folder);
    put(&archive, &shelf, "other", b"payload").await;
    put(&archive, &shelf, "a", b"payload").await;
    let (file, misplaced) = (file_of(&folder, "a"), fs::read(file_of(&folder, "other")).unwrap());
    let whole = fs::read(&file).unwrap();
    for content in [&whole[..whole.len() - 1], &[], b"text", &[&whole[..], b"x"].concat(), &misplaced] {
        fs::write(&file, content).unwrap();
        assert_eq!(get(&shelf, "a").await, None);
        archive.flush(PATIENCE).await;
        assert!(!file.exists() && shelf.wants("a"));
    }
    fs::write(&file, b"TRANSOM\0\x02\0\0\0").unwrap();
    assert_eq!(get(&shelf, "a").await, None);
    archive.flush(PATIENCE).await;
    assert!(file.exists(), "a later release's object is left to it");
}

#[tokio::test]
async fn the_oldest_objects_make_room_and_foreign_files_stay() {
    let (folder, settings) = (tempdir().unwrap(), Storage { max_size: ByteSize::kib(100), ..Storage::default() });
    let (archive, shelf) = open_with(&folder, &settings);
    put(&archive, &shelf, "0", &[0; 20_000]).await;
    let (oldest, long_ago) = (file_of(&folder, "0"), SystemTime::now() - Duration::from_secs(3600));
    let [foreign, draft] = ["notes.txt", "9.transom#1"].map(|name| oldest.with_file_name(name));
    for file in [&foreign, &draft, &oldest] {
        fs::File::options().create(true).append(true).open(file).unwrap().set_modified(long_ago).unwrap();
    }
    for item in 1..12 {
        put(&archive, &shelf, &item.to_string(), &[0; 20_000]).await;
        let stored: u64 = files(&folder.path().join("panes")).iter().map(|file| file.metadata().unwrap().len()).sum();
        assert!(stored <= settings.max_size.as_u64());
    }
    put(&archive, &shelf, "huge", &[0; 60_000]).await;
    assert!(shelf.has("11") && !shelf.has("huge") && !shelf.wants("huge") && !shelf.wants("0"));
    assert!(!oldest.exists() && !draft.exists());
    assert!(archive.purge().await.unwrap() >= 3);
    assert_eq!(files(&folder.path().join("panes")), [foreign]);
}

#[tokio::test]
async fn reads_and_waiting_writes_stay_within_the_memory_budget() {
    let folder = tempdir().unwrap();
    let (archive, shelf) = open(&folder);
    let panes = &archive.open.as_ref().unwrap().0.panes;
    put(&archive, &shelf, "a", &[1; 1 << 20]).await;
    let object = shelf.get("a", None).await.unwrap();
    assert!(panes.held_bytes() >= object.payload.len());
    let _all: Vec<_> = std::iter::from_fn(|| panes.reserve(1 << 20).ok()).collect();
    assert!(get(&shelf, "a").await.is_none() && shelf.has("a"));
    assert!(!shelf.put("b", panes.capacity() / 2, || None));
}

#[tokio::test]
async fn a_folder_that_cannot_be_used_turns_storage_off() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("panes"), "a file").unwrap();
    let archive = Archive::open(&Storage::default(), folder.path(), PaneStore::new(256 << 20).into(), <_>::default());
    assert!(archive.unwrap().shelf(&[b"test"]).is_none());
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn no_change_to_an_object_goes_unseen(payload: Vec<u8>, place: prop::sample::Index, flip in 1..=255u8, cut: bool) {
        let name = Name::new(&"0".repeat(32), "a").unwrap();
        let mut object = [envelope::header(&name, &payload), payload.clone()].concat();
        prop_assert_eq!(envelope::open(&name, &object.clone().into()), Ok(Bytes::from(payload)));
        let place = place.index(object.len());
        if cut { object.truncate(place) } else { object[place] ^= flip }
        prop_assert!(envelope::open(&name, &object.into()).is_err());
    }
}
