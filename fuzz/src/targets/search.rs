//! A query, and a thread's text. If the query matches, the index has each of its terms, and the snippet is one line.

use crate::borrowed::words::{Query, terms};

pub fn run(input: &[u8]) {
    let [words, above, below] = super::texts(input);
    let Some(query) = Query::parse(&words) else { return };
    let wanted = query.terms();
    assert!(!wanted.is_empty(), "a query asks the index for nothing");
    assert!(!wanted.iter().any(|term| term.text.contains(|c: char| c.is_ascii_punctuation())));

    for text in [format!("{above}{below}"), format!("{above} {words} {below}")] {
        let Some(snippet) = query.snippet(&text) else { continue };
        assert!(!snippet.contains(char::is_control));
        let indexed = terms(&text);
        for term in &wanted {
            let fits = |known: &str| known == term.text || (term.is_prefix && known.starts_with(&term.text));
            assert!(indexed.split(' ').any(fits), "the index lacks {:?}", term.text);
        }
    }
}
