//! A command's output, in which colours are kept and every other escape sequence does nothing.

use crate::text::printable;

/// No colour takes more bytes than this to name.
const MAX_SEQUENCE_BYTES: usize = 64;

/// A stretch of output.
#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    /// It is not yet printable.
    Text(&'a str),
    /// The parameters of a sequence that selects a graphic rendition, such as `1;32`.
    Colour(&'a str),
}

/// Splits output at its colours. Sequences that move the cursor or erase are dropped, and others stay in the text.
pub fn pieces(mut output: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(start) = output.find("\x1b[") {
        let rest = &output[start + 2..];
        let length = rest.bytes().take(MAX_SEQUENCE_BYTES).take_while(is_parameter).count();
        let last = rest.as_bytes().get(length);
        if !last.is_some_and(u8::is_ascii_alphabetic) {
            pieces.push(Piece::Text(&output[..start + 2]));
            output = rest;
            continue;
        }
        pieces.push(Piece::Text(&output[..start]));
        if last == Some(&b'm') && rest[..length].bytes().all(|byte| byte <= b';') {
            pieces.push(Piece::Colour(&rest[..length]));
        }
        output = &rest[length + 1..];
    }
    pieces.push(Piece::Text(output));
    pieces
}

fn is_parameter(byte: &u8) -> bool {
    matches!(byte, b'0'..=b'?')
}

/// Printable output with no colours.
pub fn without_colours(output: &str) -> String {
    let text = |piece| if let Piece::Text(text) = piece { printable(text) } else { String::new() };
    pieces(output).into_iter().map(text).collect()
}

/// Output for a terminal, which is left nothing to obey but colours and returns to the start of a line.
pub fn only_colours(output: &str) -> String {
    let text = |piece| match piece {
        Piece::Text(text) => text.split('\r').map(printable).collect::<Vec<_>>().join("\r"),
        Piece::Colour(parameters) => format!("\x1b[{parameters}m"),
    };
    pieces(output).into_iter().map(text).collect()
}

/// How much of a stream of output is whole. The rest may be the start of a sequence.
pub fn whole_length(output: &str) -> usize {
    let Some(start) = output.rfind('\x1b') else { return output.len() };
    let is_open = match &output.as_bytes()[start + 1..] {
        [] => true,
        [b'[', parameters @ ..] => {
            parameters.len() <= MAX_SEQUENCE_BYTES && parameters.iter().all(is_parameter)
        }
        _ => false,
    };
    if is_open { start } else { output.len() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_stay_and_nothing_else_is_obeyed() {
        let output = "\x1b[1;32m\x1b[Kok\x1b[m\x1b[2J\x1b[>4;2m \x1b]0;title\x07 \x1b[é";
        assert_eq!(only_colours(output), "\x1b[1;32mok\x1b[m ^[]0;title^G ^[[é");
        assert_eq!(without_colours(output), "ok ^[]0;title^G ^[[é");
    }

    #[test]
    fn a_stream_cut_anywhere_gives_the_same_output() {
        let longest = "0".repeat(MAX_SEQUENCE_BYTES);
        let output = &format!("a\x1b[38;5;1mb\x1b\x1b[0m\r\nc\x1b[{longest}m");
        for cut in 0..output.len() {
            let (first, rest) = output.split_at(whole_length(&output[..cut]));
            assert_eq!(only_colours(first) + &only_colours(rest), only_colours(output), "{cut}");
        }
    }
}
