//! A model's words, and a command. A call that ends the words is noticed and one that they only show is not, a plan
//! comes out the same however the words are cut, and a reviewer's answer is a yes only if it says so.

use std::sync::LazyLock;

use serde_json::{Value, json};
use threadkeep_agent::approval::Decision;
use threadkeep_agent::auto_review::read_answer;
use threadkeep_agent::conversation::ToolSpec;
use threadkeep_agent::proposal::{Split, Splitter, split};
use threadkeep_agent::tools::built_in;

use crate::borrowed::text_calls::written_call;

static TOOLS: LazyLock<Vec<ToolSpec>> = LazyLock::new(|| built_in(|name| name == "shell"));

pub fn run(input: &[u8]) {
    let [words, command] = super::texts(input);
    assert!(written_call(&words, &TOOLS).is_none_or(|name| name == "shell"));
    let call = json!({"name": "shell", "arguments": {"command": command}});
    assert_eq!(written_call(&format!("{words}\n{call}"), &TOOLS), Some("shell"));
    assert_eq!(written_call(&format!("{words}\n{call}\n\nThat is all."), &TOOLS), None);

    let whole = split(&words);
    assert_eq!(split_by_characters(&words), whole);
    if !words.contains("<proposed_plan>") && !words.trim().is_empty() {
        assert_eq!(whole.words, words);
    }

    if read_answer(&words) == Decision::Accept {
        let object = &words[words.find('{').unwrap()..=words.rfind('}').unwrap()];
        // A field that the reviewer's reader skips may hold what `Value` cannot, such as 1e999.
        assert!(serde_json::from_str::<Value>(object).ok().is_none_or(|answer| answer["approve"] == true));
    }
}

fn split_by_characters(words: &str) -> Split {
    let mut splitter = Splitter::default();
    let mut splits: Vec<_> = words.split_inclusive(|_| true).map(|piece| splitter.push(piece)).collect();
    splits.push(splitter.finish());
    let (words, plan) = splits.into_iter().map(|split| (split.words, split.plan)).unzip();
    Split { words, plan }
}
