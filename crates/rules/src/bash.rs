//! Bash's syntax, for everything that reads a script.

use tree_sitter::{Decode, Parser, Tree};

pub fn syntax_tree(script: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut text_from = |offset: usize, _| script.as_bytes().get(offset..).unwrap_or_default();
    parser.parse_custom_encoding::<NarrowUtf8, _, _>(&mut text_from, None, None)
}

/// Shows the grammar every character beyond ASCII as `é`, since none of them is syntax.
///
/// After a `{`, tree-sitter-bash 0.25 passes the next character to C's `isdigit`. One above 255 is read from outside a
/// table, which can kill the process.
struct NarrowUtf8;

impl Decode for NarrowUtf8 {
    fn decode(bytes: &[u8]) -> (i32, u32) {
        match bytes.first().copied().unwrap_or_default() {
            byte if byte.is_ascii() => (byte.into(), 1),
            byte => ('é' as i32, byte.leading_ones()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_character_after_a_brace_crashes_the_parser() {
        for character in ('\u{100}'..=char::MAX).step_by(0x800) {
            let script = format!("echo {{{character}}} {{1..{character}}} {character}");
            let (code, length) = NarrowUtf8::decode(character.to_string().as_bytes());
            assert!(code < 256 && length as usize == character.len_utf8());
            assert_eq!(syntax_tree(&script).unwrap().root_node().end_byte(), script.len());
        }
    }
}
