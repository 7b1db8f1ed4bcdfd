//! Text on a terminal: as Markdown, as a diff and as a command's output. The terminal is left nothing to obey but
//! colours, rows fit it, and where a stream is cut changes nothing.

use threadkeep_client::colours::{only_colours, whole_length};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::borrowed::line::{Line, PLAIN};
use crate::borrowed::{diff, markdown};

const COLUMNS: usize = 30;

pub fn run(input: &[u8]) {
    let [text] = super::texts(input);
    let rendered = markdown::render(&text, COLUMNS);
    let mut style = PLAIN;
    let output: Vec<_> = text.lines().map(|line| Line::coloured(line, &mut style, PLAIN)).collect();
    for line in rendered.iter().chain(&diff::unified(&text)).chain(&output) {
        line.wrap(COLUMNS).iter().for_each(check_row);
    }

    let (first, rest) = text.split_at(whole_length(&text[..text.floor_char_boundary(text.len() / 2)]));
    assert_eq!(only_colours(first) + &only_colours(rest), only_colours(&text));

    // A link's definition changes text that may have been shown already.
    if !text.contains("]:") {
        assert_eq!(streamed(&text, 1 + input.len() % 40), rendered);
    }
}

fn check_row(row: &Line) {
    let painted = row.painted(true);
    assert!(only_colours(&painted) == painted && !painted.contains(['\r', '\n', '\t']), "{painted:?}");
    // One character and its marks are never parted, however wide they are.
    let has_wide_cell = painted.graphemes(true).any(|cell| cell.width() > COLUMNS / 2);
    assert!(row.width() <= COLUMNS || has_wide_cell, "{painted:?}");
}

fn streamed(mut text: &str, delta_bytes: usize) -> Vec<Line> {
    let mut stream = markdown::Stream::default();
    let mut lines = Vec::new();
    while !text.is_empty() {
        let (delta, rest) = text.split_at(text.ceil_char_boundary(delta_bytes));
        stream.push(delta);
        lines.extend(stream.take_settled(COLUMNS));
        text = rest;
    }
    lines.extend(stream.rest(COLUMNS));
    lines
}
