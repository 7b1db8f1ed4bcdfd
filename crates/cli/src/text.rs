//! Making text from a model, a command or a file safe to put on a terminal.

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
            '\u{80}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_unicode());
            }
            _ => shown.push(character),
        }
    }
    shown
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
    fn ordinary_text_is_kept() {
        assert_eq!(printable("Größe\t大 👩‍💻\r\nשלום\n"), "Größe\t大 👩‍💻\nשלום\n");
    }
}
