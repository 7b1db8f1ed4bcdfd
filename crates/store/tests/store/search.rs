use threadkeep_store::{ListQuery, Store};

use crate::{Home, bury, fork, found, say, texts};

#[tokio::test]
async fn words_are_found_before_and_after_they_are_indexed() {
    let long = format!("{} needle haystack {}", "word ".repeat(3275), "word ".repeat(9000));
    let texts = [
        ("a", "call parseHTTPReply in src/net/wire_codec.rs with --force => C++ sha256"),
        ("b", "Das Café an der Straße, re\u{301}sume\u{301}, Łódź, Привет"),
        ("c", "请修复数据库的锁。データベースのロック 데이터베이스를 🎉 ＭＤ５１２"),
        ("d", &long),
    ];
    let queries = [
        (
            "a",
            "parseHTTPReply|parsehttpreply|HttpReply|reply|wire_codec|codec.rs|net/wire|--force|=>|c++|256",
        ),
        ("a", "+|++|force pars|\"call parse\"|force?|wi"),
        ("b", "cafe|CAFÉ|strasse|résumé|lodz|привет|ｃａｆｅ"),
        ("c", "数据库|锁|修复|ロック|データ|ﾃﾞｰﾀ|데이터|🎉|md512"),
        ("d", "needle haystack"),
        ("", "arse|wire.codec|force needle|库数|\"unclosed AND (|NEAR(a b)|words:x|^|\0| |\u{301}"),
    ];
    let home = Home::new();
    let store = home.open();
    for (thread, text) in texts {
        say(&store, thread, &[text]).await;
    }
    for indexed in [false, true] {
        if indexed {
            bury(&store).await;
        }
        for (thread, terms) in queries {
            for term in terms.split('|') {
                assert_eq!(found(&store, term).concat(), thread, "{term:?}, indexed: {indexed}");
            }
        }
    }
}

#[tokio::test]
async fn any_part_of_a_text_from_a_word_on_finds_it() {
    let alphabet: Vec<char> = "abC 1_-.\"'*(é中文ßİ🎉\u{301}\0\n".chars().collect();
    let mut random = fastrand::Rng::with_seed(7);
    let store = Store::in_memory().unwrap();
    let mut cases = Vec::new();
    for n in 0..60 {
        let mut part = |length| (0..length).map(|_| random.choice(&alphabet).unwrap()).collect::<String>();
        let term = format!("{}{}", ["a", "中", "("][n % 3], part(6));
        say(&store, &format!("t{n}"), &[&format!("{} {term}{}", part(10), part(10))]).await;
        cases.push((format!("t{n}"), term));
    }
    bury(&store).await;
    for (thread, term) in cases {
        let query = ListQuery { limit: 100, ascending: true, ..ListQuery::default() };
        assert!(
            store.search(&term, &query).unwrap().items.iter().any(|hit| hit.summary.id == thread),
            "{term:?}"
        );
    }
}

#[tokio::test]
async fn a_snippet_is_one_line_around_the_match() {
    let store = Store::in_memory().unwrap();
    say(&store, "a", &[&format!("{}the\n\x1bZweiphasen lock{}", "é ".repeat(200), " z".repeat(200))]).await;
    let snippet = store.search("zweiphasen", &ListQuery::default()).unwrap().items.remove(0).snippet;
    assert!(snippet.starts_with('…') && snippet.ends_with('…') && snippet.chars().count() < 170);
    assert!(snippet.contains("é the Zweiphasen lock z"), "{snippet}");
}

#[tokio::test]
async fn hits_come_in_pages_and_a_fork_has_only_what_it_shares() {
    let store = Store::in_memory().unwrap();
    for thread in ["0 early", "a", "b"] {
        say(&store, thread, &["first needle", "second needle"]).await;
    }
    fork(&store, "c", "b", 1).await;
    bury(&store).await;
    assert_eq!(found(&store, "second"), ["0 early", "a", "b"]);
    let mut query = ListQuery { limit: 3, ascending: true, ..ListQuery::default() };
    let first = store.search("needle", &query).unwrap();
    query.cursor = first.next_cursor;
    let second = store.search("needle", &query).unwrap();
    let ids: Vec<_> = first.items.iter().chain(&second.items).map(|hit| &hit.summary.id).collect();
    assert_eq!(ids, ["0 early", "a", "b", "c"]);
    assert_eq!(second.next_cursor, None);
}

#[tokio::test]
async fn common_words_are_found_whole_and_as_the_start_of_others() {
    let store = Store::in_memory().unwrap();
    for (thread, text) in
        [("a", "test lock 中"), ("b", "tests lockя 中文"), ("c", "testing locks"), ("d", "tests")]
    {
        say(&store, thread, &[text]).await;
    }
    let pairs: String = ('一'..).take(60).flat_map(|next| ['中', next, ' ']).collect();
    say(&store, "e", &[&pairs]).await;
    store.append(texts("f", 0, &["test", "lock", "中"].repeat(2_100))).await.unwrap();
    bury(&store).await;
    assert_eq!(found(&store, "test lock"), ["a", "b", "c"]);
    assert_eq!(found(&store, "test 中"), ["a", "b"]);
}
