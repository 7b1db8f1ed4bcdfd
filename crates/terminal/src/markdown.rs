//! Markdown as lines, while it is still arriving.

use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use crate::diff::Hunks;
use crate::line::{BOLD, Breaks, CYAN, DIM, ITALIC, Line, PLAIN, STRUCK, Style, UNDERLINED};
use crate::syntax::Highlighter;

/// Lists and quotes nested deeper are indented no further.
const MAX_MARGINS: usize = 12;

/// A growing text that hands out each line once, as soon as no later text can change it.
#[derive(Debug, Default)]
pub struct Stream {
    source: String,
    /// The whole lines of the block that may still grow. The lines of an open code block are taken out once they
    /// have been handed out, so that a long one is not parsed again for each new line.
    open: String,
    /// Where in `open` lines were last taken out, and how highlighting stood after them.
    resume: Option<(usize, Highlighter)>,
    /// Whether any block has been handed out whole.
    follows_text: bool,
    /// How many lines of the open block have been handed out, and the width that they were made for.
    taken: usize,
    columns: usize,
    /// How much of the source has been searched for settled lines.
    examined: usize,
}

impl Stream {
    pub fn push(&mut self, text: &str) {
        self.source.push_str(text);
    }

    /// Takes the whole text so far. If it does not begin with what was handed out, it starts over.
    pub fn replace(&mut self, text: &str) {
        if !text.starts_with(self.source[..self.examined].trim_end()) {
            *self = Self::default();
        }
        if self.examined == 0 || text.starts_with(&self.source[..self.examined]) {
            text.clone_into(&mut self.source);
        }
    }

    pub fn has_begun(&self) -> bool {
        self.follows_text || self.taken > 0
    }

    pub fn take_settled(&mut self, columns: usize) -> Vec<Line> {
        let Some(newline) = self.source[self.examined..].rfind('\n') else { return Vec::new() };
        self.open.push_str(&self.source[self.examined..=self.examined + newline]);
        self.examined += newline + 1;
        if self.taken == 0 {
            self.columns = columns;
        }
        let page = Page::of(&self.open, self.follows_text, self.resume, self.columns);
        let mut settled = page.settled.max(self.taken);
        let lines = page.lines.into_iter().take(settled).skip(self.taken).collect();
        if let Some(Code { body: Some(start), highlighter, text, .. }) = page.unfinished_code {
            self.open.truncate(start);
            self.resume = Some((start, highlighter));
            settled -= text.lines().count();
        }
        let (offset, line) = page.last_block;
        self.open.drain(..offset);
        self.resume = self.resume.and_then(|(at, highlighter)| Some((at.checked_sub(offset)?, highlighter)));
        self.follows_text |= offset > 0;
        self.taken = settled - line;
        lines
    }

    /// The lines not yet handed out, as they would be if the text ended here.
    pub fn rest(&self, columns: usize) -> Vec<Line> {
        let columns = if self.taken == 0 { columns } else { self.columns };
        let source = [self.open.as_str(), &self.source[self.examined..]].concat();
        Page::of(&source, self.follows_text, self.resume, columns)
            .lines
            .into_iter()
            .skip(self.taken)
            .collect()
    }
}

pub fn render(source: &str, columns: usize) -> Vec<Line> {
    Page::of(source, false, None, columns).lines
}

#[derive(Default)]
struct Page {
    lines: Vec<Line>,
    /// How many of the lines more text cannot change.
    settled: usize,
    /// The source offset and the line at which the last top-level block begins.
    last_block: (usize, usize),
    columns: usize,
    line: Line,
    wants_gap: bool,
    /// The last event ended a paragraph.
    paragraph_ended: bool,
    styles: Vec<Style>,
    /// For each open quote and list item, what its next line starts with, and what later ones do.
    margins: Vec<(String, String)>,
    /// For each open list, the next item's number.
    lists: Vec<Option<u64>>,
    /// For each open link, its address and the text so far.
    links: Vec<(String, String)>,
    code: Option<Code>,
    /// A fenced block that runs to the end of the source, and all of whose lines are settled.
    unfinished_code: Option<Code>,
    table: Vec<Vec<Line>>,
    alignments: Vec<Alignment>,
}

struct Code {
    text: String,
    is_diff: bool,
    highlighter: Highlighter,
    /// Where its lines start in the source, if it is fenced.
    body: Option<usize>,
    reaches_end: bool,
}

impl Page {
    fn of(source: &str, follows_text: bool, resume: Option<(usize, Highlighter)>, columns: usize) -> Self {
        let mut page = Self { columns, wants_gap: follows_text, ..Self::default() };
        let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
        let mut depth = 0;
        for (event, range) in Parser::new_ext(source, options).into_offset_iter() {
            if depth == 0 && !page.lines.is_empty() {
                let start = source[..range.start].rfind(['\n', '\r']).map_or(0, |newline| newline + 1);
                page.last_block = (start, page.lines.len());
                page.settled = page.lines.len();
                page.wants_gap = true;
            }
            match event {
                Event::Start(_) => depth += 1,
                Event::End(_) => depth -= 1,
                _ => {}
            }
            let ends_paragraph = event == Event::End(TagEnd::Paragraph);
            let ends_at_blank_line = ends_paragraph || event == Event::End(TagEnd::Table);
            let opens_fence = matches!(event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))));
            page.take(event);
            match &mut page.code {
                Some(code) if opens_fence => {
                    code.body = source[range.start..].find('\n').map(|newline| range.start + newline + 1);
                    if let Some((_, highlighter)) = resume.filter(|(at, _)| Some(*at) == code.body) {
                        code.highlighter = highlighter;
                    }
                }
                Some(code) => code.reaches_end = range.end == source.len(),
                None => {}
            }
            page.paragraph_ended = ends_paragraph;
            if depth == 0 && ends_at_blank_line && source[range.end..].contains('\n') {
                page.settled = page.lines.len();
            }
        }
        page
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => match &mut self.code {
                Some(code) => code.text.push_str(&text),
                None => self.write(&text, PLAIN),
            },
            Event::Code(text) => self.write(&text, CYAN),
            Event::SoftBreak | Event::HardBreak => self.end_line(),
            Event::TaskListMarker(done) => self.write(if done { "[x] " } else { "[ ] " }, DIM),
            Event::Rule => {
                self.end_line();
                self.emit(Line::new("────────", DIM));
            }
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    fn write(&mut self, text: &str, style: Style) {
        if let Some((_, label)) = self.links.last_mut() {
            label.push_str(text);
        }
        for (index, piece) in text.split('\n').enumerate() {
            if index > 0 {
                self.end_line();
            }
            self.line.push(piece.trim_end_matches('\r'), self.style() | style);
        }
    }

    fn start(&mut self, tag: Tag) {
        let style = match tag {
            Tag::Heading { level: HeadingLevel::H1, .. } => BOLD | UNDERLINED,
            Tag::Heading { .. } | Tag::Strong | Tag::TableHead => BOLD,
            Tag::Emphasis => ITALIC,
            Tag::Strikethrough => STRUCK,
            Tag::Link { .. } | Tag::Image { .. } => UNDERLINED,
            _ => PLAIN,
        };
        self.styles.push(self.style() | style);
        match tag {
            Tag::Emphasis | Tag::Strong | Tag::Strikethrough | Tag::TableCell => return,
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                return self.links.push((dest_url.into_string(), String::new()));
            }
            _ => self.end_line(),
        }
        match tag {
            // A blank line further down makes a whole list loose, so only this spacing is certain.
            Tag::Paragraph => self.wants_gap |= self.paragraph_ended,
            Tag::BlockQuote(_) => {
                self.leave_gap();
                self.margins.push(("│ ".to_owned(), "│ ".to_owned()));
            }
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                if self.margins.is_empty() {
                    self.settled = self.lines.len();
                }
                let marker = match self.lists.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "- ".to_owned(),
                };
                let indent = " ".repeat(marker.len());
                self.margins.push((marker, indent));
            }
            Tag::CodeBlock(kind) => {
                let language = if let CodeBlockKind::Fenced(language) = &kind { language } else { "" };
                self.emit(Line::new("```", DIM).and(language, DIM));
                self.code = Some(Code {
                    text: String::new(),
                    is_diff: language == "diff",
                    highlighter: Highlighter::new(language),
                    body: None,
                    reaches_end: false,
                });
            }
            Tag::Table(alignments) => self.alignments = alignments,
            Tag::TableHead | Tag::TableRow => self.table.push(Vec::new()),
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => {}
            TagEnd::Link | TagEnd::Image => {
                if let Some((address, _)) = self.links.pop().filter(|(address, label)| address != label) {
                    self.line.push(&format!(" ({address})"), DIM);
                }
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.line);
                self.table.last_mut().into_iter().for_each(|row| row.push(cell.clone()));
            }
            TagEnd::Table => {
                let rows = std::mem::take(&mut self.table);
                table(&rows, &self.alignments, self.columns).into_iter().for_each(|line| self.emit(line));
            }
            TagEnd::CodeBlock => self.end_code(),
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.end_line();
                if self.margins.last().is_some_and(|(next, later)| next != later) {
                    self.emit(Line::default());
                }
                self.margins.pop();
            }
            TagEnd::List(_) => drop(self.lists.pop()),
            _ => self.end_line(),
        }
    }

    fn end_code(&mut self) {
        let Some(mut code) = self.code.take() else { return };
        for text in code.text.lines() {
            let mut line = Line::default();
            if code.is_diff {
                line = Hunks::default().line(text);
            } else {
                code.highlighter.push(&mut line, text, None);
            }
            self.emit(line.breaking(Breaks::ByTerminal));
        }
        // Blank lines at the end of an indented block belong to it only if more code follows.
        let blank_lines = code.text.lines().rev().take_while(|line| line.trim().is_empty()).count();
        self.settled = self.lines.len() - blank_lines;
        self.emit(Line::new("```", DIM));
        if code.reaches_end && blank_lines == 0 {
            self.unfinished_code = Some(code);
        }
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            let line = std::mem::take(&mut self.line);
            self.emit(line);
        }
    }

    fn leave_gap(&mut self) {
        if std::mem::take(&mut self.wants_gap) {
            let margin: String =
                self.margins.iter().take(MAX_MARGINS).map(|(_, later)| later.as_str()).collect();
            self.lines.push(Line::new(margin.trim_end(), DIM));
        }
    }

    fn emit(&mut self, mut line: Line) {
        self.leave_gap();
        for (next, later) in self.margins.iter_mut().take(MAX_MARGINS).rev() {
            line = line.behind(next, later, DIM);
            next.clone_from(later);
        }
        self.lines.push(line);
    }
}

/// Columns if they fit, and otherwise each row as a record.
fn table(rows: &[Vec<Line>], alignments: &[Alignment], columns: usize) -> Vec<Line> {
    let Some((head, body)) = rows.split_first() else { return Vec::new() };
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
    let widths: Vec<_> = (0..head.len()).map(widest).collect();
    if widths.iter().map(|width| width + 2).sum::<usize>() > columns + 2 && !body.is_empty() {
        let field = |(name, value): (&Line, &Line)| {
            let mut line = name.clone().and(": ", DIM);
            line.append(value);
            line.behind("", "  ", PLAIN)
        };
        let records: Vec<Vec<_>> = body.iter().map(|row| head.iter().zip(row).map(field).collect()).collect();
        return records.join(&Line::default());
    }
    let aligned = |row: &Vec<Line>| {
        let (mut line, mut start) = (Line::default(), 0);
        for ((cell, width), alignment) in row.iter().zip(&widths).zip(alignments) {
            let before = match alignment {
                Alignment::Right => width - cell.width(),
                Alignment::Center => (width - cell.width()) / 2,
                Alignment::Left | Alignment::None => 0,
            };
            line.push(&" ".repeat((start + before).saturating_sub(line.width())), PLAIN);
            line.append(cell);
            start += width + 2;
        }
        line
    };
    let rule = widths.iter().map(|width| "─".repeat(*width)).collect::<Vec<_>>().join("  ");
    [aligned(head), Line::new(&rule, DIM)].into_iter().chain(body.iter().map(aligned)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::line::plain;

    fn check(source: &str, expected: &str) {
        assert_eq!(plain(&render(source, 24)), expected);
    }

    #[test]
    fn blocks_are_set_apart_and_markup_is_gone() {
        check(
            "# Title\nSome **bold** `Vec<T>` <b>\n> a\n>\n> b",
            "Title\n\nSome bold Vec<T> <b>\n\n│ a\n│\n│ b",
        );
        check("[docs](http://a.b) <http://c.d>", "docs (http://a.b) http://c.d");
        check("3. one\n   - [x] in\n\n4. two\n\n   more", "3. one\n   - [x] in\n4. two\n\n   more");
        check("```py\nif a:\n\n\tb\n```", "```py\nif a:\n\n    b\n```");
    }

    #[test]
    fn a_table_too_wide_becomes_records() {
        check("|a|n|\n|-|-:|\n|大|1|\n|x|100|", "a     n\n──  ───\n大    1\nx   100");
        check("|a|b|\n|-|-|\n|a rather long cell|and another|", "a: a rather long cell\nb: and another");
    }

    #[test]
    fn lines_settle_as_early_as_they_can() {
        let mut stream = Stream::default();
        stream.push("Intro\n\n- a");
        assert_eq!(plain(&stream.take_settled(80)), "Intro");
        stream.push("\n- b\n- c");
        assert_eq!(plain(&stream.take_settled(80)), "\n- a");
        stream.push("\n```\none\ntw");
        assert_eq!(plain(&stream.take_settled(80)), "- b\n- c\n\n```\none");
        assert_eq!(plain(&stream.rest(80)), "tw\n```");
    }

    #[test]
    fn a_long_code_block_is_not_kept_for_parsing_again() {
        for (start, indent) in [("Intro\n\n```rust\n", ""), ("1. Step\n   ```rust\n", "   ")] {
            let mut stream = Stream::default();
            stream.push(start);
            stream.take_settled(80);
            for _ in 0..1000 {
                stream.push(&format!("\n{indent}let x = 1;\n"));
                assert_eq!(stream.take_settled(80).len(), 2);
                assert!(stream.open.len() <= start.len());
            }
        }
    }

    #[test]
    fn any_cut_into_deltas_gives_the_same_lines() {
        let pieces = [
            "text 大\n",
            "\n",
            "\n",
            "# head\n",
            "- item\n",
            "  - inner\n",
            "1. first\n",
            "> quote\n",
            "```\n",
            "  ```\n",
            "```rust\n",
            "> ```c\n",
            "/* a\n",
            "b */ fn\n",
            "    code\n",
            "|a|b|\n",
            "|-|-|\n",
            "---\n",
            "**bold\n",
            "end**\r\n",
            "<div>\n",
            "  more\n",
        ];
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let source: String =
                (0..random.usize(..14)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let (mut stream, mut lines, mut rest) = (Stream::default(), Vec::new(), source.as_str());
            while !rest.is_empty() {
                let (delta, later) = rest.split_at(rest.ceil_char_boundary(random.usize(1..12)));
                stream.push(delta);
                lines.extend(stream.take_settled(40));
                rest = later;
            }
            stream.replace(&source);
            lines.extend(stream.rest(40));
            assert_eq!(lines, render(&source, 40), "seed {seed}: {source:?}");
        }
    }
}
