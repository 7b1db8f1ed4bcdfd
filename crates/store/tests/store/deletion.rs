use threadkeep_store::{Append, Holder, Store};

use crate::{Home, bury, fork, found, log, noise, say, texts};

#[tokio::test]
async fn deleting_frees_the_space_and_leaves_no_text() {
    let home = Home::new();
    let store = home.open();
    for n in 0..150 {
        say(&store, "doomed", &[&format!("the password {n} is Xylophonic")]).await;
        say(&store, "kept", &[&format!("the weather {n} is fine")]).await;
    }
    store.put_blob("doomed", &noise(3_000_000, 1)).await.unwrap();
    store.remember("key", b"Xylophonic", Some("doomed")).await.unwrap();
    let indexed = "SELECT count(*) FROM terms WHERE terms MATCH 'xylophonic'";
    assert!(home.raw().query_row(indexed, [], |row| row.get::<_, i64>(0)).unwrap() > 50);

    assert!(store.delete("doomed").await.unwrap());
    assert!(!home.holds("ylophonic") && home.holds("weather"));
    assert!(home.bytes().len() < 200_000, "{} bytes are left", home.bytes().len());
    assert_eq!((store.summary("doomed").unwrap(), store.recall("key").unwrap()), (None, None));
    assert_eq!((log(&store, "kept").len(), store.integrity_check().unwrap()), (150, vec![]));
    assert!(!store.delete("doomed").await.unwrap());
}

#[tokio::test]
async fn many_texts_leave_the_index_as_wholly_as_few() {
    let home = Home::new();
    let store = home.open();
    say(&store, "kept", &["Aardvark"]).await;
    say(&store, "few", &["Bandicoot"]).await;
    store.append(texts("many", 0, &["the password is Xylophonic"; 5000])).await.unwrap();
    bury(&store).await;

    store.delete("many").await.unwrap();
    assert!(!home.holds("ylophonic") && home.holds("Bandicoot"));
    store.delete("few").await.unwrap();
    assert!(!home.holds("andicoot"));
    assert_eq!((found(&store, "aardvark"), store.integrity_check().unwrap()), (vec!["kept".into()], vec![]));
}

#[tokio::test]
async fn a_rewrite_of_the_index_cut_short_is_finished_by_the_next_open() {
    let home = Home::new();
    let store = home.open();
    say(&store, "a", &["Xylophonic"]).await;
    bury(&store).await;
    drop(store);
    let cut_short = "PRAGMA secure_delete = ON;
        INSERT INTO terms (terms, rank) VALUES ('secure-delete', 0);
        INSERT INTO terms (terms, rowid, words) VALUES ('delete', 1 << 32, 'xylophonic');
        DELETE FROM texts WHERE id = 1 << 32; DELETE FROM entries WHERE id = 1 << 32;
        DELETE FROM threads WHERE log = 1; UPDATE logs SET thread = NULL, doomed = 1 WHERE id = 1";
    home.raw().execute_batch(cut_short).unwrap();
    assert!(home.holds("ylophonic"));
    drop(home.open());
    assert!(!home.holds("ylophonic"));
}

#[tokio::test]
async fn forks_stay_whole_and_the_last_one_frees_what_they_shared() {
    let home = Home::new();
    let store = home.open();
    let shared = store.put_blob("a", b"shared image").await.unwrap();
    say(&store, "a", &["Aardvark"]).await;
    let private = store.put_blob("a", b"later image").await.unwrap();
    say(&store, "a", &["Xylophonic"]).await;
    fork(&store, "b", "a", 1).await;
    say(&store, "b", &["Bandicoot"]).await;
    fork(&store, "c", "b", 2).await;
    bury(&store).await;

    store.delete("a").await.unwrap();
    assert_eq!(found(&store, "aardvark"), ["b", "c"]);
    assert!(!home.holds("ylophonic") && store.blob(&private).unwrap().is_none());
    store.delete("b").await.unwrap();
    assert_eq!(log(&store, "c"), ["Aardvark", "Bandicoot"]);
    assert_eq!([found(&store, "aardvark"), found(&store, "bandicoot")], [["c"], ["c"]]);
    assert!(store.blob(&shared).unwrap().is_some());

    store.delete("c").await.unwrap();
    assert!(!home.holds("ardvark") && !home.holds("andicoot"));
    assert_eq!(store.sizes().unwrap().blobs, 0);
}

#[tokio::test]
async fn a_blob_goes_with_its_last_holder() {
    let home = Home::new();
    let store = home.open();
    let hash = store.put_blob("a", b"image").await.unwrap();
    store.append(Append { blobs: vec![hash.clone()], ..texts("b", 0, &["x"]) }).await.unwrap();
    store.delete("a").await.unwrap();
    assert!(store.blob(&hash).unwrap().is_some());
    store.delete("b").await.unwrap();
    assert!(store.blob(&hash).unwrap().is_none());
}

#[tokio::test]
async fn a_deletion_cut_short_is_finished_by_the_next_open() {
    let home = Home::new();
    say(&home.open(), "a", &["Xylophonic"]).await;
    home.raw().execute_batch("UPDATE logs SET thread = NULL, doomed = 1; DELETE FROM threads").unwrap();
    drop(home.open());
    assert!(!home.holds("ylophonic"));
}

#[test]
fn a_workspace_in_use_does_not_keep_others_past_the_budget() {
    let store = Store::in_memory().unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(say(&store, "a", &["x"]));
    for key in ["oldest", "older", "newest"] {
        let mut writer = store.content_writer(Holder::Workspace(store.use_workspace(key, "a").unwrap()));
        let content = format!("{key:100}");
        writer.put(blake3::hash(content.as_bytes()), content.as_bytes()).unwrap();
        writer.finish().unwrap();
    }
    store.prune(u64::MAX, 150, vec!["oldest".into()]).unwrap();
    assert_eq!(
        ["oldest", "older", "newest"].map(|key| store.has_workspace(key).unwrap()),
        [true, false, true]
    );
    assert_eq!(store.sizes().unwrap().blobs, 2);
}
