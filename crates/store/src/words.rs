//! What a search matches. Text is folded, so that case and accents do not count, and a query's word
//! matches where a word of the text starts. `parseHttpReply` has three starts, as has `parse_http_reply`,
//! and in a script without spaces each character is one.
//!
//! The index can only remove a text by the terms that it was added with, so a change to `terms` needs a
//! migration that empties the index.

use std::collections::BTreeSet;

use unicode_normalization::char::decompose_compatible;

/// Longer terms are cut, in the index and in a query alike.
const TERM_CHARS: usize = 24;
/// A query's words and terms past this many are ignored.
const QUERY_PARTS: usize = 64;
/// Punctuation that is taken to belong to the sentence around a query's word.
const AROUND_A_WORD: &[char] = &['"', '\'', '`', '“', '”', '(', ')', '.', ',', ';', ':', '!', '?', '*'];
const SNIPPET_BEFORE: usize = 50;
const SNIPPET_CHARS: usize = 160;

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Separator,
    Letter,
    /// Written without spaces between words, or a symbol such as an emoji.
    Unspaced,
}

fn class(c: char) -> Class {
    match c {
        _ if c.is_ascii_alphanumeric() => Class::Letter,
        _ if c.is_ascii() || c.is_whitespace() => Class::Separator,
        '\u{2000}'..='\u{206f}' | '\u{3000}'..='\u{3004}' | '\u{3008}'..='\u{3020}' => Class::Separator,
        // Thai to Myanmar, Hangul letters, Khmer, and everything from the CJK radicals on.
        '\u{e00}'..='\u{11ff}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'.. => Class::Unspaced,
        _ if c.is_alphanumeric() => Class::Letter,
        _ => Class::Unspaced,
    }
}

fn fold_char(c: char, mut emit: impl FnMut(char)) {
    if c.is_ascii() {
        return emit(c.to_ascii_lowercase());
    }
    decompose_compatible(c, |part| {
        for lower in part.to_lowercase() {
            match lower {
                '\u{300}'..='\u{36f}' | '\u{fe00}'..='\u{fe0f}' => {}
                'ß' => "ss".chars().for_each(&mut emit),
                'ς' => emit('σ'),
                'ł' => emit('l'),
                'ø' => emit('o'),
                'đ' => emit('d'),
                'ı' => emit('i'),
                '’' => emit('\''),
                other => emit(other),
            }
        }
    });
}

pub(crate) fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    text.chars().for_each(|c| fold_char(c, |c| folded.push(c)));
    folded
}

struct Folded {
    text: String,
    /// Where words start: the offset in `text`, and in the source.
    starts: Vec<(usize, usize)>,
}

impl Folded {
    fn new(source: &str) -> Self {
        let mut folded = Self { text: String::with_capacity(source.len()), starts: Vec::new() };
        let (mut before, mut last) = (' ', Class::Separator);
        for (at, c) in source.char_indices() {
            let lower_follows = || source[at + c.len_utf8()..].starts_with(char::is_lowercase);
            let mut hump = c.is_uppercase() && (!before.is_uppercase() || lower_follows())
                || c.is_ascii_digit() && !before.is_ascii_digit();
            fold_char(c, |c| {
                let class = class(c);
                if class == Class::Unspaced || class == Class::Letter && (hump || last != Class::Letter) {
                    folded.starts.push((folded.text.len(), at));
                }
                folded.text.push(c);
                (hump, last) = (false, class);
            });
            before = c;
        }
        folded
    }

    /// The term at each start: the rest of its word, or two characters of an unspaced script.
    fn terms(&self) -> impl Iterator<Item = (usize, &str)> {
        self.starts.iter().map(|&(start, _)| {
            let rest = &self.text[start..];
            let kind = rest.chars().next().map(class);
            let most = if kind == Some(Class::Unspaced) { 2 } else { TERM_CHARS };
            let chars = rest.chars().take(most).take_while(|&c| Some(class(c)) == kind);
            (start, &rest[..chars.map(char::len_utf8).sum()])
        })
    }

    /// Each distinct punctuation mark, with the next character if that is one too.
    fn punctuation(&self) -> BTreeSet<(char, Option<char>)> {
        let is_mark = |c: &char| class(*c) == Class::Separator && !c.is_whitespace();
        let next = self.text.chars().skip(1).map(Some).chain([None]);
        let marks = self.text.chars().zip(next).filter(|(c, _)| is_mark(c));
        marks.map(|(mark, next)| (mark, next.filter(is_mark))).collect()
    }
}

/// It begins with an accent, which no folded word has.
fn punctuation_term((mark, next): (char, Option<char>)) -> String {
    let next = next.map(|next| format!("{:x}", u32::from(next))).unwrap_or_default();
    format!("\u{301}{:x}x{next}", u32::from(mark))
}

/// The document that the full-text index gets for `text`.
pub(crate) fn terms(text: &str) -> String {
    let folded = Folded::new(text);
    let mut terms: String = folded.terms().flat_map(|(_, term)| [term, " "]).collect();
    terms.extend(folded.punctuation().into_iter().map(|marks| punctuation_term(marks) + " "));
    terms
}

/// Something that the index has for every text that a query matches. It has no ASCII punctuation.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Term {
    pub is_prefix: bool,
    pub text: String,
}

pub(crate) struct Query {
    words: Vec<Folded>,
}

impl Query {
    /// `None` if `text` is blank.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let word = |word: &str| {
            let bare = word.trim_matches(AROUND_A_WORD);
            Folded::new(if bare.is_empty() { word } else { bare })
        };
        // Folding first drops the humps, which the text need not have in the same places.
        let words: Vec<_> = fold(text).split_whitespace().take(QUERY_PARTS).map(word).collect();
        (!words.is_empty()).then_some(Self { words })
    }

    /// At least one term.
    pub(crate) fn terms(&self) -> Vec<Term> {
        let mut terms = BTreeSet::new();
        for word in &self.words {
            // A number within a word need not be a start in the text, whose digits may be superscript or wide.
            let is_letter = |c: char| class(c) == Class::Letter;
            let outer = word.terms().filter(|&(start, term)| {
                !(word.text[..start].ends_with(is_letter) && term.starts_with(is_letter))
            });
            terms.extend(outer.map(|(start, term)| Term {
                is_prefix: start + term.len() == word.text.len(),
                text: term.to_owned(),
            }));
            if word.starts.is_empty() {
                let is_prefix = word.text.chars().count() == 1;
                let pairs = word.punctuation().into_iter().filter(|(_, next)| is_prefix || next.is_some());
                terms.extend(pairs.map(|marks| Term { is_prefix, text: punctuation_term(marks) }));
            }
        }
        // A short prefix is costly and selects little, so it serves only when there is nothing else.
        let selective = |term: &Term| !term.is_prefix || term.text.len() > 2;
        if terms.iter().any(selective) {
            terms.retain(selective);
        }
        terms.into_iter().take(QUERY_PARTS).collect()
    }

    /// If `source` has every word, the passage around the longest.
    pub(crate) fn snippet(&self, source: &str) -> Option<String> {
        let plain = if source.is_ascii() { source.to_ascii_lowercase() } else { fold(source) };
        if !self.words.iter().all(|word| plain.contains(&word.text)) {
            return None;
        }
        let text = Folded::new(source);
        let mut best = (0, 0);
        for word in &self.words {
            let at = match word.starts.first() {
                Some(&(lead, _)) => {
                    let begins =
                        |start: usize| text.text.as_bytes()[start..].starts_with(word.text.as_bytes());
                    text.starts.iter().find(|(start, _)| start.checked_sub(lead).is_some_and(begins))?.1
                }
                None => source.find(&word.text).unwrap_or(0),
            };
            if word.text.len() > best.0 {
                best = (word.text.len(), at);
            }
        }
        Some(passage(source, best.1))
    }
}

/// One line of `source` around `at`, with no control characters.
fn passage(source: &str, at: usize) -> String {
    let start = source[..at].char_indices().rev().nth(SNIPPET_BEFORE).map_or(0, |(index, _)| index);
    let end =
        source[start..].char_indices().nth(SNIPPET_CHARS).map_or(source.len(), |(index, _)| start + index);
    let words = source[start..end].split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    format!("{}{line}{}", if start > 0 { "…" } else { "" }, if end < source.len() { "…" } else { "" })
}
