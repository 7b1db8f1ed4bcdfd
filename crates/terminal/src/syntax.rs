//! Highlighting code by its keywords, strings, numbers and comments, a line at a time.
//!
//! Grammars would add megabytes to the binary for little more on sixteen colours. Red and green are left to diffs.

use crate::line::{BOLD, CYAN, DIM, ITALIC, Line, MAGENTA, PLAIN, Style, YELLOW};

/// What tells one language's tokens apart. The lists are separated by spaces.
#[derive(Debug)]
struct Language {
    /// Its names after a fence, and the extensions of its files.
    names: &'static str,
    line_comments: &'static str,
    has_block_comments: bool,
    /// Strings that end on their line.
    quotes: &'static str,
    /// Strings that may span lines.
    long_quotes: &'static str,
    keywords: &'static str,
}

const C_LIKE: Language = Language {
    names: "",
    line_comments: "//",
    has_block_comments: true,
    quotes: "\" '",
    long_quotes: "",
    keywords: "",
};
const SCRIPT: Language = Language { line_comments: "#", has_block_comments: false, ..C_LIKE };

static LANGUAGES: [Language; 11] = [
    Language {
        names: "rust rs",
        quotes: "\"",
        keywords: "as async await break const continue crate dyn else enum extern false fn for if impl in let loop match \
            mod move mut pub ref return self static struct super trait true type unsafe use where while",
        ..C_LIKE
    },
    Language {
        names: "javascript js jsx mjs cjs typescript ts tsx",
        long_quotes: "`",
        keywords: "as async await break case catch class const continue default delete do else enum export extends false \
            finally for from function if implements import in instanceof interface let new null of return static switch \
            this throw true try type typeof undefined var void while yield",
        ..C_LIKE
    },
    Language {
        names: "go golang",
        long_quotes: "`",
        keywords: "break case chan const continue default defer else false for func go if import interface map nil \
            package range return select struct switch true type var",
        ..C_LIKE
    },
    Language {
        names: "c h cc cpp c++ hpp cs csharp java kotlin kt scala swift dart php zig",
        long_quotes: "\"\"\"",
        keywords: "auto bool break case catch char class const continue default define do double else enum extends false \
            final float fn for fun func function if implements import include int interface let long namespace new null \
            nullptr override package private protected public return sizeof static struct switch template this throw \
            true try typedef unsigned using val var virtual void while",
        ..C_LIKE
    },
    Language { names: "json jsonc jsonl", keywords: "false null true", ..C_LIKE },
    Language {
        names: "python py pyi",
        long_quotes: "\"\"\" '''",
        keywords: "False None True and as assert async await break class continue def del elif else except finally for \
            from global if import in is lambda match not or pass raise return try while with yield",
        ..SCRIPT
    },
    Language {
        names: "ruby rb elixir ex exs",
        keywords: "begin case class def defmodule defp do else elsif end ensure false fn if module nil require rescue \
            return self true unless when while yield",
        ..SCRIPT
    },
    Language {
        names: "sh bash zsh shell fish",
        keywords: "case do done elif else esac exit export fi for function if in local return then until while",
        ..SCRIPT
    },
    Language { names: "toml yaml yml ini", keywords: "false null true", ..SCRIPT },
    Language {
        names: "lua",
        line_comments: "--",
        keywords: "and break do else elseif end false for function if in local nil not or return then true while",
        ..SCRIPT
    },
    Language {
        names: "sql",
        line_comments: "--",
        keywords: "ALTER AND AS BY CREATE DELETE DROP FROM GROUP IN INDEX INSERT INTO JOIN KEY LEFT LIMIT NOT NULL ON OR \
            ORDER PRIMARY SELECT SET TABLE UPDATE VALUES WHERE WITH",
        ..C_LIKE
    },
];

/// What a stretch of code is.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Token {
    Plain,
    Keyword,
    /// A number, or a name that starts with a capital.
    Constant,
    Text,
    Comment,
}

/// Highlights the lines of one piece of code, in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Highlighter {
    language: Option<&'static Language>,
    /// What ends the comment or the string that the last line left open.
    open: Option<(&'static str, Token)>,
}

impl Highlighter {
    /// For a language's name or a file's extension. An unknown one is left plain.
    pub fn new(name: &str) -> Self {
        let name = name.split([',', ' ']).next().unwrap_or_default().to_ascii_lowercase();
        Self {
            language: LANGUAGES.iter().find(|language| words(language.names).any(|known| known == name)),
            open: None,
        }
    }

    /// Adds a line of code to `line`. With a `colour`, such as a diff's, tokens differ only in weight.
    pub fn push(&mut self, line: &mut Line, mut code: &str, colour: Option<Style>) {
        let mut follows_blank = true;
        let mut unclosed = Vec::new();
        while !code.is_empty() {
            let (length, token) = self.next(code, follows_blank, &mut unclosed);
            let (text, rest) = code.split_at(length);
            let style = match (token, colour) {
                (Token::Keyword, Some(colour)) => BOLD | colour,
                (Token::Comment, Some(colour)) => ITALIC | colour,
                (_, Some(colour)) => colour,
                (Token::Keyword, None) => MAGENTA,
                (Token::Constant, None) => CYAN,
                (Token::Text, None) => YELLOW,
                (Token::Comment, None) => DIM | ITALIC,
                (Token::Plain, None) => PLAIN,
            };
            line.push(text, style);
            follows_blank = text.ends_with(char::is_whitespace);
            code = rest;
        }
    }

    /// The length and the kind of the token that `code` starts with. `unclosed` has the quotes that the rest of the
    /// line is known not to close, so that it is not searched again for each escaped one.
    fn next(&mut self, code: &str, follows_blank: bool, unclosed: &mut Vec<&'static str>) -> (usize, Token) {
        let Some(language) = self.language else { return (code.len(), Token::Plain) };
        if let Some((closer, token)) = self.open {
            let end = end_of(code, closer);
            if end.is_some() {
                self.open = None;
            }
            return (end.unwrap_or(code.len()), token);
        }
        let starting = |marks: &'static str| words(marks).find(|mark| code.starts_with(mark));
        // A `#` within a word, as in `$#`, starts no comment.
        if starting(language.line_comments).is_some_and(|mark| mark != "#" || follows_blank) {
            return (code.len(), Token::Comment);
        }
        if language.has_block_comments && code.starts_with("/*") {
            self.open = Some(("*/", Token::Comment));
            return (2, Token::Comment);
        }
        if let Some(quote) = starting(language.long_quotes) {
            self.open = Some((quote, Token::Text));
            return (quote.len(), Token::Text);
        }
        if let Some(quote) = starting(language.quotes).filter(|quote| !unclosed.contains(quote)) {
            match end_of(&code[1..], quote) {
                Some(length) => return (length + 1, Token::Text),
                None => unclosed.push(quote),
            }
        }
        if code.starts_with("'\"'") {
            return (3, Token::Text);
        }
        let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
        match &code[..code.find(|character| !is_in_word(character)).unwrap_or(code.len())] {
            // An emoji of several characters must reach the line whole, or its width would be wrong.
            "" => (
                code.char_indices()
                    .skip(1)
                    .find(|(_, next)| next.is_ascii())
                    .map_or(code.len(), |(at, _)| at),
                Token::Plain,
            ),
            word if words(language.keywords).any(|keyword| keyword == word) => (word.len(), Token::Keyword),
            word if word.starts_with(|first: char| first.is_ascii_digit() || first.is_ascii_uppercase()) => {
                (word.len(), Token::Constant)
            }
            word => (word.len(), Token::Plain),
        }
    }
}

fn words(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split_ascii_whitespace()
}

/// The offset just after the first `closer` that no backslash escapes.
fn end_of(code: &str, closer: &str) -> Option<usize> {
    let is_escaped = |at: usize| code[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    code.match_indices(closer).find(|(at, _)| !is_escaped(*at)).map(|(at, _)| at + closer.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::line::plain;

    fn highlighted(highlighter: &mut Highlighter, code: &str) -> Line {
        let mut line = Line::default();
        highlighter.push(&mut line, code, None);
        line
    }

    #[test]
    fn a_comment_stays_open_from_line_to_line_and_a_lifetime_is_no_string() {
        let mut rust = Highlighter::new("Rust,ignore");
        let expected = Line::new("fn", MAGENTA)
            .and(" f<'a>(", PLAIN)
            .and(r#""\"//""#, YELLOW)
            .and("/* if", DIM | ITALIC);
        assert_eq!(highlighted(&mut rust, r#"fn f<'a>("\"//"/* if"#), expected);
        assert_eq!(highlighted(&mut rust, "if */12"), Line::new("if */", DIM | ITALIC).and("12", CYAN));
    }

    #[test]
    fn no_text_is_lost_in_any_language() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["if", " ", "\"", "'", "`", "\\", "#", "/*", "*/", "//", "--", "é", "👩‍💻", "1", "\"\"\""];
        for language in &LANGUAGES {
            let mut highlighter = Highlighter { language: Some(language), open: None };
            for _ in 0..200 {
                let code: String =
                    (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
                assert_eq!(plain(&[highlighted(&mut highlighter, &code)]), code.trim_end());
            }
        }
    }
}
