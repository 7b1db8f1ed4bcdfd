use std::os::unix::fs::PermissionsExt;

use threadkeep_store::{Append, Derived, Store, StoreError, UsageFilter, UsageGroup, UsageRecord};

use crate::{Home, fork, found, log, noise, say, summary, texts};

#[tokio::test]
async fn a_log_survives_reopening_in_private_files() {
    let home = Home::new();
    let store = home.open();
    store.append(Append { sync: true, ..texts("a", 0, &["one", ""]) }).await.unwrap();
    say(&store, "a", &["three"]).await;
    assert_eq!(home.files().len(), 3);
    assert!(home.files().iter().all(|file| file.metadata().unwrap().permissions().mode() & 0o777 == 0o600));
    drop(store);
    assert_eq!(log(&home.open(), "a"), ["one", "", "three"]);
    assert_eq!(home.open().read_log("b", |_, _| {}).unwrap(), None);
}

#[tokio::test]
async fn forks_of_forks_see_what_they_share_and_no_more() {
    let home = Home::new();
    for store in [home.open(), Store::in_memory().unwrap()] {
        say(&store, "a", &["a0", "a1", "a2"]).await;
        fork(&store, "b", "a", 2).await;
        say(&store, "b", &["b2", "b3"]).await;
        fork(&store, "c", "b", 3).await;
        fork(&store, "d", "c", 1).await;
        for thread in ["a", "c", "d"] {
            say(&store, thread, &["last"]).await;
        }
        assert_eq!(log(&store, "b"), ["a0", "a1", "b2", "b3"]);
        assert_eq!(log(&store, "c"), ["a0", "a1", "b2", "last"]);
        assert_eq!(log(&store, "d"), ["a0", "last"]);
        assert_eq!(store.sizes().unwrap().entries, 8);
        let too_far = Append { parent: Some(("d".into(), 3)), ..texts("e", 3, &["x"]) };
        assert!(matches!(store.append(too_far).await, Err(StoreError::ForkPastEnd { .. })));
        assert_eq!(store.thread_ids().unwrap(), ["a", "b", "c", "d"]);
    }
}

#[tokio::test]
async fn a_failing_append_is_dropped_whole_and_alone() {
    let home = Home::new();
    let store = home.open();
    // While another program holds the lock the appends queue up, so they are committed as a group.
    let other = home.raw();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (first, gap, unknown, last, ()) = tokio::join!(
        biased;
        store.append(texts("a", 0, &["kept"])),
        store.append(texts("b", 5, &["gap"])),
        store.append(Append { blobs: vec!["0".repeat(64)], ..texts("c", 0, &["no blob"]) }),
        store.append(Append { sync: true, ..texts("d", 0, &["kept too"]) }),
        async {
            assert_eq!(log(&store, "a"), [""; 0], "a reader does not wait for the writer");
            other.execute_batch("ROLLBACK").unwrap();
        },
    );
    assert!(first.is_ok() && last.is_ok());
    assert!(matches!(gap, Err(StoreError::OutOfOrder { expected: 0, given: 5, .. })));
    assert!(matches!(unknown, Err(StoreError::NoBlob(_))));
    assert_eq!(store.thread_ids().unwrap(), ["a", "d"]);
}

#[tokio::test]
async fn blobs_are_stored_once_and_compressed() {
    let home = Home::new();
    let store = home.open();
    let big = [noise(300_000, 1), vec![b'x'; 2_000_000]].concat();
    for bytes in [&big[..], b"", b"small"] {
        let hash = store.put_blob("a", bytes).await.unwrap();
        assert_eq!(store.put_blob("b", bytes).await.unwrap(), hash);
        assert_eq!(hash, blake3::hash(bytes).to_string());
        assert_eq!(store.blob(&hash).unwrap().unwrap(), bytes);
    }
    let sizes = store.sizes().unwrap();
    assert!(sizes.blobs == 3 && sizes.blob_bytes < 330_000, "{sizes:?}");
    assert_eq!(store.blob("not a hash").unwrap(), None);
}

#[tokio::test]
async fn the_cache_keeps_the_newest_values() {
    let store = Store::in_memory().unwrap();
    for n in 0..1030 {
        store.remember(&n.to_string(), b"old", None).await.unwrap();
    }
    store.remember("1029", b"new", None).await.unwrap();
    assert_eq!(store.recall("1029").unwrap().unwrap(), b"new");
    assert_eq!(store.recall("6").unwrap().unwrap(), b"old");
    assert_eq!(store.recall("5").unwrap(), None);
}

#[tokio::test]
async fn derived_rows_can_be_replaced() {
    let store = Store::in_memory().unwrap();
    say(&store, "a", &["inherited"]).await;
    fork(&store, "b", "a", 1).await;
    say(&store, "b", &["stale"]).await;
    let step = |input| UsageRecord { input, ..UsageRecord::default() };
    let derived = Derived {
        summary: Some(summary("b")),
        search: vec![(0, "inherited".into()), (1, "fresh".into())],
        usage: vec![(0, step(100)), (1, step(7))],
        breaks: Vec::new(),
    };
    for _ in 0..2 {
        store.replace_derived("b", derived.clone()).await.unwrap();
    }
    assert_eq!([found(&store, "stale").len(), found(&store, "fresh").len()], [0, 1]);
    assert_eq!(found(&store, "inherited"), ["a", "b"]);
    assert_eq!(store.usage(&UsageFilter::default(), UsageGroup::Model).unwrap()[0].input, 7);
}
