//! Keeps the values of secret-looking variables out of what is sent and stored. Programs still get them.

mod find;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;

pub use self::find::SecretFinder;

/// A set of texts to mask, cheap to clone. None of them spans lines.
#[derive(Clone, Default)]
pub struct Secrets(Option<Arc<Matcher>>);

struct Matcher {
    automaton: AhoCorasick,
    /// Sorted, and in the automaton's order.
    texts: Vec<String>,
    replacements: Vec<String>,
    longest: usize,
}

/// How every mask starts. The variable's name and `]` follow.
const MASK_START: &str = "[masked:";

impl Secrets {
    /// Takes each text with what stands in its place.
    fn new(replacements: &BTreeMap<String, String>) -> Self {
        let texts: Vec<String> = replacements.keys().cloned().collect();
        let Some(longest) = texts.iter().map(String::len).max() else { return Self::default() };
        // The limits on the number and length of secrets keep the automaton far below its own.
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(&texts);
        let replacements = replacements.values().cloned().collect();
        Self(automaton.ok().map(|automaton| Arc::new(Matcher { automaton, texts, replacements, longest })))
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.0 {
            Some(matcher) if matcher.automaton.is_match(text) => {
                Cow::Owned(matcher.automaton.replace_all(text, &matcher.replacements))
            }
            _ => Cow::Borrowed(text),
        }
    }

    pub fn mask_in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text) {
            *text = masked;
        }
    }

    /// Masks every string in a JSON value.
    pub fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.mask_in_place(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_json(field)),
            _ => {}
        }
    }

    /// A mask that `text` repeats. Written to a file, it would take the place of the real value.
    pub fn repeated_mask<'a>(&self, text: &'a str) -> Option<&'a str> {
        let matcher = self.0.as_ref()?;
        let mut masks = text.match_indices(MASK_START).filter_map(|(start, _)| {
            let length = text[start..].bytes().take(find::MAX_VALUE_BYTES).position(|byte| byte == b']')?;
            Some(&text[start..=start + length])
        });
        masks.find(|mask| matcher.replacements.iter().any(|replacement| replacement.contains(mask)))
    }

    /// Where the end of `text` starts that more text could turn into a secret.
    fn unfinished_from(&self, text: &str) -> usize {
        let Some(matcher) = &self.0 else { return text.len() };
        let could_continue = |start: &usize| {
            let Some(end) = text.get(*start..) else { return false };
            let next = matcher.texts.partition_point(|secret| secret.as_str() <= end);
            matcher.texts.get(next).is_some_and(|secret| secret.starts_with(end))
        };
        let last_line = text.rfind('\n').map_or(0, |end| end + 1);
        let earliest = last_line.max(text.len().saturating_sub(matcher.longest));
        let Some(start) = (earliest..text.len()).find(could_continue) else { return text.len() };
        // A whole secret may end in what could be the start of another.
        let across =
            matcher.automaton.find_iter(text).find(|found| found.start() < start && start < found.end());
        match across {
            Some(found) => found.end() + self.unfinished_from(&text[found.end()..]),
            None => start,
        }
    }
}

/// The values stay out of logs.
impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secrets")
    }
}

/// Masks a text that comes in pieces, which may part in the middle of a secret.
pub(crate) struct StreamMasker {
    secrets: Secrets,
    held: String,
    /// Whether anything has been masked.
    pub has_masked: bool,
}

impl StreamMasker {
    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, held: String::new(), has_masked: false }
    }

    /// The masked text that is safe to pass on. With `is_last` that is all of it.
    pub fn push(&mut self, piece: &str, is_last: bool) -> String {
        let mut text = std::mem::take(&mut self.held) + piece;
        if !is_last {
            self.held = text.split_off(self.secrets.unfinished_from(&text));
        }
        if let Cow::Owned(masked) = self.secrets.mask(&text) {
            self.has_masked = true;
            return masked;
        }
        text
    }
}
