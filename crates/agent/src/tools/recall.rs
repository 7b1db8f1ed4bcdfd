//! `recall`: searches and reads what compactions have taken out of the model's input.

use std::fmt::Write;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::arguments::read;
use super::{Action, BuiltIn, function};
use crate::compaction::describe_item;
use crate::conversation::{PromptItem, ToolSpec};

pub const NAME: &str = "recall";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

const MAX_WORDS: usize = 16;
const EXCERPT_BYTES: usize = 240;
const MAX_EXCERPTS: usize = 3;
/// What a result has besides the history's own text.
const FRAME_BYTES: usize = 120;

/// A search, or the reading of one entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recall {
    pub query: Option<String>,
    /// With a query, the search starts before this entry. Without, this entry is read.
    pub entry: Option<usize>,
    pub offset: usize,
    /// What has left the input, oldest first. The machine fills it in.
    pub history: Vec<Arc<PromptItem>>,
}

fn spec() -> ToolSpec {
    function(
        NAME,
        "Search what was cut from this conversation, tool output included, or read one entry of it.",
        &[],
        json!({
            "query": {"type": "string", "description": "Words that must all occur"},
            "entry": {"type": "integer", "description": "The entry to read"},
            "offset": {"type": "integer"},
        }),
    )
}

#[derive(Deserialize)]
struct Arguments {
    query: Option<String>,
    entry: Option<usize>,
    offset: Option<usize>,
}

fn parse(arguments: &str) -> Result<Action, String> {
    let Arguments { query, entry, offset } = read(arguments)?;
    let query = query.filter(|query| !query.trim().is_empty());
    if query.as_ref().is_some_and(|query| query.split_whitespace().count() > MAX_WORDS) {
        return Err(format!("`query` may have {MAX_WORDS} words"));
    }
    if query.is_none() && entry.is_none() {
        return Err("give a `query` to search, or an `entry` to read".to_owned());
    }
    Ok(Action::Recall(Recall { query, entry, offset: offset.unwrap_or(0), history: Vec::new() }))
}

impl Recall {
    /// What the model is told, in about `max_bytes`. The time that it takes grows with the history.
    pub fn answer(&self, max_bytes: usize) -> Result<String, String> {
        match (&self.query, self.entry) {
            (Some(query), before) => Ok(self.search(query, before.unwrap_or(usize::MAX), max_bytes)),
            (None, entry) => self.read(entry.unwrap_or(0), max_bytes),
        }
    }

    fn search(&self, query: &str, before: usize, max_bytes: usize) -> String {
        let query = query.to_lowercase();
        let words: Vec<_> = query.split_whitespace().collect();
        let mut found = String::new();
        for (number, item) in self.history.iter().enumerate().take(before).rev() {
            let Some((label, text)) = describe_item(item) else { continue };
            let lowercase = text.to_lowercase();
            if !words.iter().all(|word| lowercase.contains(word)) {
                continue;
            }
            let mut hit = format!("entry {number} [{label}], {} bytes\n", text.len());
            for excerpt in excerpts(&text, &words) {
                let _ = writeln!(hit, "  {excerpt}");
            }
            if !found.is_empty() && found.len() + hit.len() + FRAME_BYTES > max_bytes {
                let _ = write!(found, "For older matches, repeat the query with entry {}.", number + 1);
                break;
            }
            found.push_str(&hit);
        }
        if found.is_empty() {
            return format!(
                "None of the {} earlier entries has all of those words.",
                self.history.len().min(before)
            );
        }
        found
    }

    fn read(&self, number: usize, max_bytes: usize) -> Result<String, String> {
        let Some((label, text)) = self.history.get(number).and_then(|item| describe_item(item)) else {
            return Err(format!(
                "There is no entry {number}. There are {}, counted from 0.",
                self.history.len()
            ));
        };
        let start = text.floor_char_boundary(self.offset);
        let end = text.ceil_char_boundary(start + max_bytes.saturating_sub(FRAME_BYTES).max(1));
        let mut page = format!("entry {number} [{label}]\n{}", &text[start..end]);
        if end < text.len() {
            let _ = write!(page, "\n[{} bytes more: read on with offset {end}]", text.len() - end);
        }
        Ok(page)
    }
}

/// The lines with the most of `words`, each cut to the part around its first.
fn excerpts<'a>(text: &'a str, words: &[&str]) -> Vec<&'a str> {
    let mut matches = Vec::new();
    for line in text.lines() {
        let lowercase = line.to_lowercase();
        let places: Vec<_> = words.iter().filter_map(|word| lowercase.find(word)).collect();
        if let Some(first) = places.iter().min() {
            // A change of case moves a place by a few bytes at most in ordinary text.
            let start = line.floor_char_boundary(first.saturating_sub(EXCERPT_BYTES / 4));
            matches.push((places.len(), &line[start..line.floor_char_boundary(start + EXCERPT_BYTES)]));
        }
    }
    matches.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    matches.into_iter().take(MAX_EXCERPTS).map(|(_, excerpt)| excerpt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conversation::Role;

    fn history(texts: &[&str]) -> Recall {
        let history = texts.iter().map(|text| Arc::new(PromptItem::text(Role::User, *text))).collect();
        Recall { history, ..Recall::default() }
    }

    #[test]
    fn a_search_ignores_case_shows_the_best_lines_and_can_go_on() {
        let recall = history(&["Größe one", "other", "größe\nsecond GRÖSSE\nthe Größe is One"]);
        let search =
            |entry, bytes| Recall { query: Some("one größe".into()), entry, ..recall.clone() }.answer(bytes);
        let first = search(None, 150).unwrap();
        assert!(first.starts_with("entry 2 [user], 42 bytes\n  the Größe is One\n"), "{first}");
        assert!(first.ends_with("with entry 1."));
        assert_eq!(search(Some(1), 150).unwrap(), "entry 0 [user], 12 bytes\n  Größe one\n");
    }

    #[test]
    fn the_pages_of_an_entry_add_up_to_it() {
        let text = "大きな出力".repeat(40);
        let mut recall = Recall { entry: Some(0), ..history(&[&text]) };
        let mut pages = String::new();
        while pages.len() < text.len() {
            pages += recall.answer(FRAME_BYTES + 50).unwrap().lines().nth(1).unwrap();
            recall.offset = pages.len();
        }
        assert_eq!(pages, text);
        assert!(Recall { offset: usize::MAX, ..recall.clone() }.answer(0).is_ok());
        assert!(Recall { entry: Some(1), ..recall }.answer(500).unwrap_err().contains("no entry 1"));
    }
}
