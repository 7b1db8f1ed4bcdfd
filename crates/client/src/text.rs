//! Keeping text from a model, a command or a file as text: on a terminal, in JSON and in Markdown.

use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// Shows as text whatever a terminal would obey: escape sequences, other control characters, and the marks
/// that reorder a line. Newlines and tabs stay, and CRLF becomes a newline.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\n' | '\t' => shown.push(character),
            '\r' if characters.peek() == Some(&'\n') => {}
            '\0'..='\x1f' | '\x7f' => shown.extend(['^', char::from(character as u8 ^ 0x40)]),
            _ if is_obeyed(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
    }
    shown
}

/// Does what [`printable`] does for a piece of a stream, which may end between a CR and its LF.
pub fn printable_piece(text: &str) -> String {
    printable(text.strip_suffix('\r').unwrap_or(text))
}

/// The start of `text` on one line of at most `columns`.
pub fn one_line(text: &str, columns: usize) -> String {
    let line = printable(&text.split_whitespace().take(columns).collect::<Vec<_>>().join(" "));
    if line.width() <= columns {
        return line;
    }
    let mut used = 0;
    let fits = |grapheme: &&str| {
        used += grapheme.width();
        used < columns
    };
    line.graphemes(true).take_while(fits).chain(["…"]).collect()
}

/// The same JSON value, with whatever a terminal would obey escaped. JSON itself escapes only the controls below the space.
pub fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if character > ' ' && is_obeyed(character) {
            shown += &format!("\\u{:04x}", u32::from(character))
        } else {
            shown.push(character)
        }
    }
    shown
}

fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// More backticks than any run of them in `text`, which therefore cannot close them.
fn backticks(text: &str, at_least: usize) -> String {
    "`".repeat(text.split(|character| character != '`').map(|run| run.len() + 1).fold(at_least, usize::max))
}

/// Markdown's inline code.
pub fn code(text: &str) -> String {
    let (quote, space) = (backticks(text, 1), if text.contains('`') { " " } else { "" });
    format!("{quote}{space}{text}{space}{quote}")
}

/// Text that Markdown shows as it is, on one line. Some editors show the source, so little is escaped: a word's own
/// underscores do nothing, and nor does anything inside a code span.
pub fn escaped(text: &str) -> String {
    let has_spans = text.matches('`').count().is_multiple_of(2) && !text.contains("``");
    let mut shown = String::with_capacity(text.len());
    let mut is_in_span = false;
    for character in text.chars() {
        let is_markup = match character {
            '`' if has_spans => {
                is_in_span = !is_in_span;
                false
            }
            '_' => !shown.ends_with(char::is_alphanumeric),
            '#' | '>' => shown.trim_end().is_empty(),
            _ => "\\`*[<~&".contains(character),
        };
        if is_markup && !is_in_span {
            shown.push('\\');
        }
        shown.push(if character == '\n' { ' ' } else { character });
    }
    shown
}

/// A Markdown code block.
pub fn fenced(language: &str, text: &str) -> String {
    let fence = backticks(text, 3);
    format!("{fence}{language}\n{}\n{fence}", text.strip_suffix('\n').unwrap_or(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_become_text() {
        assert_eq!(printable("\x1b]0;title\x07a\rb\x7f"), "^[]0;title^Ga^Mb^?");
        assert_eq!(printable("\u{9b}2J \u{202e}txt"), r"\u{9b}2J \u{202e}txt");
    }

    #[test]
    fn json_keeps_its_value_and_has_no_control() {
        let value = serde_json::json!({ "\u{9d}": "\x1b\x7f\\\u{9b}2J\u{202e}大\n" });
        let shown = printable_json(&format!("{value:#}"));
        assert_eq!(printable(&shown), shown);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), value);
    }

    #[test]
    fn a_line_is_cut_by_its_width_on_screen() {
        assert_eq!(one_line("fix\n  the test", 12), "fix the test");
        assert_eq!(one_line("大きな変更", 6), "大き…");
        assert_eq!(one_line("a b c d e f", 3), "a …");
    }

    #[test]
    fn markup_is_escaped_and_names_and_code_are_not() {
        assert_eq!(escaped("# ![a](b) <i> _x_\nmy_file `*.rs`"), r"\# !\[a](b) \<i> \_x_ my_file `*.rs`");
        assert_eq!(escaped("` *"), r"\` \*");
    }

    #[test]
    fn ordinary_text_is_kept() {
        assert_eq!(printable("Größe\t大 👩‍💻\r\nשלום\n"), "Größe\t大 👩‍💻\nשלום\n");
    }
}
