//! Looks a model up in `catalog.tsv`, which `scripts/catalog/generate.py` writes.
//!
//! The table is searched as text, so it costs nothing at start-up and only the row that is wanted is parsed.

use super::{ListPrice, ModelInfo, Price};

pub(super) const TABLE: &str = include_str!("catalog.tsv");

/// One spelling for all the names of a model: OpenRouter's `anthropic/claude-opus-5.6`, Bedrock's
/// `us.anthropic.claude-opus-5-6` and Anthropic's `claude-opus-5-6`, or `gpt-oss-20b` and Ollama's `gpt-oss:20b`.
pub(super) fn normalize(model: &str) -> String {
    let name = model.trim().to_lowercase();
    let name = name.rsplit('/').next().unwrap_or_default();
    let name = name.rsplit("anthropic.").next().unwrap_or_default();
    name.replace(['.', ':', '@'], "-")
}

/// Overwrites `info` with the row of `name`, or else with that of the model which `name` is a snapshot of.
pub(super) fn fill_in(name: &str, info: &mut ModelInfo) {
    if let Some(facts) = row(name).or_else(|| row(without_date(name)?))
        && let Some(parsed) = parse(facts, info)
    {
        *info = parsed;
    }
}

fn row(name: &str) -> Option<&'static str> {
    TABLE.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('\t'))
}

/// Takes off a date such as `-2026-04-23` or `-20260423`, with whatever follows it.
fn without_date(name: &str) -> Option<&str> {
    let (start, _) = name.rmatch_indices("-20").find(|(start, _)| {
        let digits = name[*start..].chars().filter(|character| *character != '-');
        digits.take_while(char::is_ascii_digit).count() >= 8
    })?;
    Some(&name[..start])
}

pub(super) fn parse(facts: &str, family: &ModelInfo) -> Option<ModelInfo> {
    let cells: Vec<_> = facts.split('\t').collect();
    let [window, max_output, abilities, efforts, price, long_prompt] = cells[..] else { return None };
    let has = |ability| abilities.split(',').any(|one| one == ability);
    let long_prompt = long_prompt
        .split_once(',')
        .and_then(|(threshold, price)| Some((threshold.parse().ok()?, parse_price(price)?)));
    Some(ModelInfo {
        context_window: Some(window.parse().ok()?),
        max_output: Some(max_output.parse().ok()?),
        reasoning: Some(has("reasoning")),
        efforts: efforts.split(',').filter(|effort| *effort != "-").map(str::to_owned).collect(),
        adaptive_thinking: has("adaptive"),
        images: has("images"),
        list_price: parse_price(price).map(|standard| ListPrice { standard, long_prompt }),
        ..family.clone()
    })
}

fn parse_price(cell: &str) -> Option<Price> {
    let rates: Vec<f64> = cell.split(',').map(|rate| rate.parse().ok()).collect::<Option<_>>()?;
    let [input, cached_input, cache_write, output] = rates[..] else { return None };
    Some(Price { input, cached_input: Some(cached_input), cache_write: Some(cache_write), output })
}
