//! Cuts a long output down to its start and its end.

/// The two ends of a text that comes in pieces.
#[derive(Clone)]
pub(super) struct Excerpt {
    budget: usize,
    head: String,
    /// May be over its share, so that it is not shifted at every push.
    tail: String,
    has_gap: bool,
    size: u64,
    /// How many lines had ended when this excerpt began, and how many have now.
    lines_before: usize,
    lines: usize,
}

impl Excerpt {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            head: String::new(),
            tail: String::new(),
            has_gap: false,
            size: 0,
            lines_before: 0,
            lines: 0,
        }
    }

    pub fn push(&mut self, mut text: &str) {
        self.size += text.len() as u64;
        self.lines += count_line_ends(text);
        if self.tail.is_empty() && !self.has_gap {
            let (head, rest) = text.split_at(text.floor_char_boundary(self.budget / 2 - self.head.len()));
            self.head.push_str(head);
            text = rest;
        }
        self.tail.push_str(text);
        if self.tail.len() > 2 * self.budget {
            self.trim();
        }
    }

    fn trim(&mut self) {
        let excess = self.tail.len().saturating_sub(self.budget - self.head.len());
        self.tail.drain(..self.tail.ceil_char_boundary(excess));
        self.has_gap |= excess > 0;
    }

    /// Empties the excerpt into a text that names the missing lines and, in `directions`, where they are.
    /// Lines go on counting from one excerpt to the next, as they do in the saved file.
    pub fn take(&mut self, directions: &str) -> String {
        self.trim();
        let next = Self { lines_before: self.lines, lines: self.lines, ..Self::new(self.budget) };
        let Self { head, tail, has_gap, size, budget, lines_before, lines } = std::mem::replace(self, next);
        if !has_gap {
            return head + &tail;
        }
        // Half a line misleads, so cut at line ends where that loses little.
        let slack = budget / 16;
        let whole_head = head.rfind('\n').filter(|end| head.len() - end <= slack).map(|end| &head[..=end]);
        let whole_tail = tail.find('\n').filter(|&end| end < slack).map(|end| &tail[end + 1..]);
        let (head, tail) = (whole_head.unwrap_or(&head), whole_tail.unwrap_or(&tail));
        let first = lines_before + count_line_ends(head) + 1;
        let last = lines - count_line_ends(tail) + usize::from(whole_tail.is_none());
        let extent = if whole_head.is_some() && whole_tail.is_some() { "" } else { ", wholly or in part" };
        let head = head.strip_suffix('\n').unwrap_or(head);
        format!(
            "{head}\n[Of {size} bytes of output, lines {first} to {last} are left out{extent}. {directions}]\n{tail}"
        )
    }
}

fn count_line_ends(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_excerpt_is_the_whole_text_or_its_two_ends(
            pieces in prop::collection::vec("[a\n€😀]{0,30}", 0..12),
            budget in 0..200_usize,
        ) {
            let mut excerpt = Excerpt::new(budget);
            pieces.iter().for_each(|piece| excerpt.push(piece));
            let (whole, text) = (pieces.concat(), excerpt.take("REST"));
            if whole.len() <= budget {
                prop_assert_eq!(text, whole);
            } else {
                let (head, rest) = text.split_once(&format!("\n[Of {} bytes of output, ", whole.len())).unwrap();
                let (_, tail) = rest.split_once("REST]\n").unwrap();
                prop_assert!(whole.starts_with(head) && whole.ends_with(tail));
                prop_assert!(head.len() + tail.len() <= budget);
                prop_assert!(head.len() + tail.len() + budget / 8 + 8 >= budget);
            }
            prop_assert_eq!(excerpt.take("REST"), "");
        }
    }

    #[test]
    fn the_missing_lines_are_named_as_the_saved_file_counts_them() {
        let mut excerpt = Excerpt::new(100);
        let mut take = |lines: std::ops::RangeInclusive<u32>| {
            lines.for_each(|number| excerpt.push(&format!("{number}\n")));
            excerpt.take("REST")
        };
        let first = take(1..=100);
        assert!(
            first.contains("\n19\n[Of 292 bytes of output, lines 20 to 84 are left out. REST]\n85\n"),
            "{first}"
        );
        let second = take(101..=200);
        assert!(
            second.contains("\n112\n[Of 400 bytes of output, lines 113 to 188 are left out. REST]\n189\n"),
            "{second}"
        );
    }
}
