use threadkeep_store::{Append, Archived, ListQuery, SortKey, Store, StoreError, ThreadSummary};

use crate::{summary, texts};

/// Threads t0 to t9, created in pairs at the same time and updated in the opposite order.
async fn ten_threads() -> Store {
    let store = Store::in_memory().expect("a store");
    for n in 0..10 {
        let summary = ThreadSummary {
            name: (n == 3).then(|| "Café 100%".into()),
            preview: format!("task {n}"),
            cwd: format!("/work/{}", n % 3),
            model_provider: if n < 2 { "ollama" } else { "openai" }.into(),
            source: if n == 4 { "exec" } else { "cli" }.into(),
            created_at_ms: n / 2,
            updated_at_ms: 100 - n,
            archived: n == 9,
            ..summary(&format!("t{n}"))
        };
        let append = texts(&summary.id, 0, &["x"]);
        store.append(Append { summary: Some(summary), ..append }).await.expect("the append succeeds");
    }
    store
}

/// The digits of the threads, over all pages.
fn listed(store: &Store, change: impl FnOnce(&mut ListQuery)) -> String {
    let mut query = ListQuery { limit: 3, ..ListQuery::default() };
    change(&mut query);
    let mut digits = String::new();
    loop {
        let page = store.list(&query).expect("a page");
        digits.extend(page.items.iter().map(|thread| &thread.id[1..]));
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return digits;
        }
    }
}

#[tokio::test]
async fn pages_follow_each_order_through_ties() {
    let store = ten_threads().await;
    assert_eq!(listed(&store, |_| {}), "876543210");
    assert_eq!(listed(&store, |q| q.ascending = true), "012345678");
    assert_eq!(listed(&store, |q| q.sort = SortKey::UpdatedAt), "012345678");
    assert_eq!(listed(&store, |q| (q.sort, q.ascending) = (SortKey::UpdatedAt, true)), "876543210");

    let page = |cursor| store.list(&ListQuery { limit: 3, cursor, ..ListQuery::default() });
    let second = page(page(None).unwrap().next_cursor).unwrap();
    assert_eq!(listed(&store, |q| (q.cursor, q.ascending) = (second.backwards_cursor, true)), "45678");
    assert!(matches!(page(Some("nonsense".into())), Err(StoreError::BadCursor)));
}

#[tokio::test]
async fn filters_narrow_the_list() {
    let store = ten_threads().await;
    assert_eq!(listed(&store, |q| q.archived = Archived::Only), "9");
    assert_eq!(listed(&store, |q| q.cwds = vec!["/work/0".into(), "/work/2".into()]), "865320");
    assert_eq!(listed(&store, |q| q.model_providers = vec!["ollama".into()]), "10");
    assert_eq!(listed(&store, |q| q.sources = vec!["exec".into()]), "4");
    assert_eq!(listed(&store, |q| q.title_contains = Some("CAFE".into())), "3");
    assert_eq!(listed(&store, |q| q.title_contains = Some("%".into())), "3");
    assert_eq!(listed(&store, |q| q.title_contains = Some("ask 7".into())), "7");
    assert_eq!(listed(&store, |q| (q.id_prefix, q.archived) = (Some("t9".into()), Archived::Either)), "9");
    assert_eq!(listed(&store, |q| q.included_ids = Some(vec![])), "");
    let some = |q: &mut ListQuery| {
        q.included_ids = Some(vec!["t1".into(), "t2".into()]);
        q.excluded_ids = vec!["t2".into()];
    };
    assert_eq!(listed(&store, some), "1");
}

#[tokio::test]
async fn a_new_summary_replaces_the_old() {
    let store = ten_threads().await;
    let mut summary = store.summary("t5").unwrap().unwrap();
    for change in
        [|s: &mut ThreadSummary| s.updated_at_ms = 500, |s: &mut ThreadSummary| s.name = Some("n".into())]
    {
        change(&mut summary);
        store.append(Append { summary: Some(summary.clone()), ..texts("t5", 1, &[]) }).await.unwrap();
        assert_eq!(store.summary("t5").unwrap().as_ref(), Some(&summary));
    }
    assert_eq!(listed(&store, |q| q.sort = SortKey::UpdatedAt), "501234678");
}
