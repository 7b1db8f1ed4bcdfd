use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use threadkeep_store::{Append, FORMAT_VERSION, Store, StoreError};

use crate::{Home, log, noise, say, texts};

#[tokio::test]
async fn a_newer_store_is_refused_untouched() {
    for killed in [false, true] {
        let home = Home::new();
        say(&home.open(), "a", &["x"]).await;
        let newer = home.raw();
        newer.pragma_update(None, "user_version", FORMAT_VERSION + 1).unwrap();
        newer.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, killed).unwrap();
        drop(newer);
        let state = || {
            let files = home.files().into_iter().filter(|file| !file.ends_with("store.db-shm"));
            files.map(|file| (std::fs::read(&file).unwrap(), file)).collect::<Vec<_>>()
        };
        let before = state();
        assert!(matches!(Store::open(home.path()), Err(StoreError::Newer { .. })));
        assert!(state() == before);
    }
}

#[test]
fn a_file_that_is_no_store_is_named_and_left_alone() {
    let home = Home::new();
    std::fs::write(home.path(), noise(5000, 1)).unwrap();
    assert!(Store::open(home.path()).err().unwrap().to_string().contains("store.db"));
    assert_eq!(home.bytes(), noise(5000, 1));
}

#[tokio::test]
async fn a_damaged_entry_costs_only_itself() {
    let home = Home::new();
    let store = home.open();
    say(&store, "a", &["zero", "one", "two", "three", "four"]).await;
    let damage = "
        UPDATE entries SET data = CAST(replace(hex(data), '6F', '70') AS BLOB) WHERE id & 255 = 0;
        UPDATE entries SET data = unhex(replace(hex(data), '6F6E65', '6F6E66')) WHERE id & 255 = 1;
        DELETE FROM entries WHERE id & 255 = 3;";
    home.raw().execute_batch(damage).unwrap();
    say(&store, "a", &["five"]).await;
    assert_eq!(log(&store, "a"), ["Corrupt", "Corrupt", "two", "Missing", "four", "five"]);
}

#[tokio::test]
async fn a_damaged_page_costs_only_its_entries() {
    let home = Home::new();
    let entries = (0..100).map(|n| noise(500, n)).collect();
    home.open().append(Append { entries, ..texts("a", 0, &[]) }).await.unwrap();
    let leaf = "SELECT pgoffset FROM dbstat WHERE name = 'entries' AND pagetype = 'leaf' LIMIT 1 OFFSET 9";
    let offset: u32 = home.raw().query_row(leaf, [], |row| row.get(0)).unwrap();
    let mut bytes = home.bytes();
    bytes[offset as usize..][..100].fill(0xff);
    std::fs::write(home.path(), bytes).unwrap();

    let (store, mut whole) = (home.open(), 0);
    let count = |seq, entry: Result<&[u8], _>| whole += u32::from(entry == Ok(&noise(500, seq)));
    assert_eq!(store.read_log("a", count).unwrap(), Some(100));
    assert!((96..100).contains(&whole), "{whole} entries were read");
    assert!(!store.health(false).unwrap().problems.is_empty());
}

#[tokio::test]
async fn a_large_store_is_checked_whole_only_on_request() {
    let home = Home::new();
    say(&home.open(), "a", &["one"]).await;
    home.raw().execute_batch("INSERT INTO chunks VALUES (1, zeroblob(70000000))").unwrap();
    let store = home.open();
    let check = |is_thorough| {
        let health = store.health(is_thorough).unwrap();
        assert!(health.bytes > 70_000_000 && health.threads == 1 && health.problems.is_empty(), "{health:?}");
        health.is_checked_whole
    };
    assert!(!check(false) && check(true));
}

#[tokio::test]
async fn a_damaged_blob_is_reported_and_storing_it_again_repairs_it() {
    let home = Home::new();
    let store = home.open();
    let hash = store.put_blob("a", b"image").await.unwrap();
    home.raw().execute_batch("UPDATE chunks SET data = x'00'").unwrap();
    assert!(matches!(store.blob(&hash), Err(StoreError::DamagedBlob(_))));
    store.put_blob("a", b"image").await.unwrap();
    assert_eq!(store.blob(&hash).unwrap().unwrap(), b"image");
}

/// A limit on file size stands in for the disk. It binds a whole process, so the test runs in its own.
#[tokio::test]
async fn a_full_disk_fails_the_append_and_work_goes_on_with_room() {
    if std::env::var_os("STORE_TEST_ALONE").is_none() {
        let script = "trap '' XFSZ; STORE_TEST_ALONE=1 exec \"$0\" a_full_disk";
        let alone =
            Command::new("sh").args(["-c", script]).arg(std::env::current_exe().unwrap()).output().unwrap();
        let report = String::from_utf8_lossy(&alone.stdout);
        return assert!(report.contains("1 passed"), "{report}");
    }
    let home = Home::new();
    let store = home.open();
    let append = |seq| Append { entries: vec![noise(50_000, seq)], sync: true, ..texts("a", seq, &[]) };
    let room = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(400_000), ..room }).unwrap();
    let mut saved = 0;
    let error = loop {
        match store.append(append(saved)).await {
            Ok(()) => saved += 1,
            Err(error) => break error,
        }
    };
    assert!(matches!(error, StoreError::Full(_)) && saved > 0, "{error}");
    assert_eq!(log(&store, "a").len() as u64, saved);

    setrlimit(Resource::Fsize, room).unwrap();
    store.append(append(saved)).await.unwrap();
    assert_eq!((log(&store, "a").len() as u64, store.integrity_check().unwrap()), (saved + 1, vec![]));
}
