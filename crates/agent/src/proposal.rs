//! Taking a proposed plan out of the model's message, as it streams or when it is whole.

const OPEN: &str = "<proposed_plan>";
const CLOSE: &str = "</proposed_plan>";
/// A longer line is no tag with spaces around it, and need not be held back.
const MAX_TAG_LINE: usize = 64;

/// A message, or a piece of one, with its plan apart from the rest.
#[derive(Debug, Default, PartialEq)]
pub struct Split {
    pub words: String,
    pub plan: String,
}

/// Splits a message that comes in pieces. A tag counts only on a line of its own.
#[derive(Default)]
pub struct Splitter {
    is_in_plan: bool,
    /// The start of a line that may turn out to be a tag.
    held: String,
    /// The line so far is no tag, and has been passed on.
    is_in_text: bool,
    /// Blank space that is passed on only if words follow, so that a plan alone leaves no empty message.
    blank: String,
    has_words: bool,
}

impl Splitter {
    pub fn push(&mut self, text: &str) -> Split {
        let mut split = Split::default();
        for piece in text.split_inclusive('\n') {
            self.held.push_str(piece);
            let ends_line = piece.ends_with('\n');
            if ends_line {
                self.end_line(&mut split);
            } else if !self.may_be_tag() {
                self.is_in_text = true;
                self.pass_on(&mut split);
            }
        }
        split
    }

    pub fn finish(mut self) -> Split {
        let mut split = Split::default();
        self.end_line(&mut split);
        split
    }

    fn next_tag(&self) -> &'static str {
        if self.is_in_plan { CLOSE } else { OPEN }
    }

    fn may_be_tag(&self) -> bool {
        !self.is_in_text && self.held.len() <= MAX_TAG_LINE && self.next_tag().starts_with(self.held.trim())
    }

    fn end_line(&mut self, split: &mut Split) {
        if self.may_be_tag() && self.held.trim() == self.next_tag() {
            self.is_in_plan = !self.is_in_plan;
            self.held.clear();
        } else {
            self.pass_on(split);
        }
        self.is_in_text = false;
    }

    fn pass_on(&mut self, split: &mut Split) {
        let text = std::mem::take(&mut self.held);
        if self.is_in_plan {
            split.plan.push_str(&text);
        } else if self.has_words || !text.trim().is_empty() {
            self.has_words = true;
            split.words.push_str(&std::mem::take(&mut self.blank));
            split.words.push_str(&text);
        } else {
            self.blank.push_str(&text);
        }
    }
}

pub fn split(message: &str) -> Split {
    split_pieces([message])
}

fn split_pieces<'a>(pieces: impl IntoIterator<Item = &'a str>) -> Split {
    let mut splitter = Splitter::default();
    let mut splits: Vec<_> = pieces.into_iter().map(|piece| splitter.push(piece)).collect();
    splits.push(splitter.finish());
    let (words, plan) = splits.into_iter().map(|split| (split.words, split.plan)).unzip();
    Split { words, plan }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_counts_on_a_line_of_its_own() {
        for (message, words, plan) in [
            ("a\n<proposed_plan>\nb\n</proposed_plan>\nc", "a\nc", "b\n"),
            ("\r\n <proposed_plan> \r\nb\r\n</proposed_plan>", "", "b\r\n"),
            ("<proposed_plan>\nnever closed", "", "never closed"),
            (
                "use <proposed_plan>\n</proposed_plan>\n<pro",
                "use <proposed_plan>\n</proposed_plan>\n<pro",
                "",
            ),
        ] {
            assert_eq!(split(message), Split { words: words.into(), plan: plan.into() });
        }
    }

    #[test]
    fn where_a_stream_is_cut_changes_nothing() {
        let spaces = " ".repeat(30);
        let parts = [OPEN, CLOSE, "\n", "\n", "\n", "\r\n", " ", &spaces, "a", "<", "<proposed"];
        for seed in 0..2_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let message: String = (0..rng.usize(..16)).map(|_| rng.choice(parts).unwrap()).collect();
            let pieces =
                message.as_bytes().chunks(rng.usize(1..9)).map(|piece| str::from_utf8(piece).unwrap());
            assert_eq!(split_pieces(pieces), split(&message), "seed {seed}");
        }
    }
}
