//! Token counts without a tokenizer.

use crate::conversation::{OpaqueKind, Part, PromptItem, ToolSpec};

const PER_ITEM: u64 = 6;
const PER_IMAGE: u64 = 1_200;

/// Errs high, because a server may drop what does not fit without a word. Small models spend a token
/// on each digit and on most punctuation, so dividing bytes by four is far too low for logs and data.
pub fn estimate(text: &str) -> u64 {
    let twelfths: u64 = text
        .bytes()
        .map(|byte| match byte {
            b' ' => 2,
            b'a'..=b'z' => 3,
            b'A'..=b'Z' => 6,
            b'0'..=b'9' | b'\n' => 12,
            0x80.. => 6,
            _ => 9,
        })
        .sum();
    twelfths.div_ceil(12)
}

pub fn of_item(item: &PromptItem) -> u64 {
    let of_part = |part: &Part| match part {
        Part::Text(text) => estimate(text),
        Part::Image { .. } | Part::ImageUrl(_) => PER_IMAGE,
    };
    PER_ITEM
        + match item {
            PromptItem::Message { parts, .. } | PromptItem::Output { parts, .. } => {
                parts.iter().map(of_part).sum()
            }
            PromptItem::Call { name, arguments, .. } => estimate(name) + estimate(arguments),
            // Encrypted text is base64 around roughly four bytes a token.
            PromptItem::Opaque { kind: OpaqueKind::Reasoning | OpaqueKind::Compaction, json, .. } => {
                json.len() as u64 / 6
            }
            PromptItem::Opaque { kind: OpaqueKind::WebSearch | OpaqueKind::Other, json, .. } => {
                estimate(json)
            }
            PromptItem::Update { .. } => 0,
        }
}

pub fn of_tool(tool: &ToolSpec) -> u64 {
    match tool {
        ToolSpec::Function { name, description, parameters } => {
            PER_ITEM + estimate(name) + estimate(description) + estimate(&parameters.to_string())
        }
        ToolSpec::WebSearch { .. } => PER_ITEM,
    }
}

/// Splits `text` after as much of it as fits in `tokens`, and at least one character.
pub fn split_at(text: &str, tokens: u64) -> (&str, &str) {
    // No byte costs less than a sixth of a token, which bounds the search however long the text is.
    let most = usize::try_from(tokens.saturating_mul(6)).unwrap_or(usize::MAX);
    let mut end = text.floor_char_boundary(most);
    loop {
        let cost = estimate(&text[..end]);
        if cost <= tokens {
            return text.split_at(end.max(text.ceil_char_boundary(1)));
        }
        end = text.floor_char_boundary((end as u64 * tokens / cost) as usize);
    }
}

/// Keeps the start and the end of `text` within about `tokens`.
pub fn clip(text: &str, tokens: u64) -> String {
    let cost = estimate(text);
    if cost <= tokens {
        return text.to_owned();
    }
    let half = (text.len() as u64 * tokens / cost / 2) as usize;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[{} bytes left out]\n{}", &text[..start], end - start, &text[end..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_cost_a_token_each_and_prose_about_a_quarter() {
        assert_eq!(estimate("1234567890"), 10);
        assert_eq!(estimate(&"word ".repeat(60)), 70);
    }

    #[test]
    fn splitting_always_advances_and_stays_in_budget() {
        assert_eq!(split_at("大小", 0), ("大", "小"));
        assert_eq!(split_at("", 5), ("", ""));
        let text = "12345 words 大小\n".repeat(100);
        let (start, rest) = split_at(&text, 50);
        assert!((25..=50).contains(&estimate(start)));
        assert_eq!([start, rest].concat(), text);
    }

    #[test]
    fn clipping_keeps_both_ends() {
        let clipped = clip(&format!("FIRST{}LAST", "é1".repeat(5_000)), 100);
        assert!(clipped.starts_with("FIRST") && clipped.ends_with("LAST") && estimate(&clipped) < 130);
    }
}
