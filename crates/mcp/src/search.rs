//! Finding tools by words, for a model that has too many to be given them all.

use crate::McpTool;

/// A word of a tool's name says more than one of its description.
const NAME_WEIGHT: f64 = 3.0;
const MAX_QUERY_WORDS: usize = 32;

/// The tools that match any word of `query`, best first. Words that few tools have count most.
pub fn rank<'a>(tools: &'a [McpTool], query: &str) -> Vec<&'a McpTool> {
    let indexed: Vec<_> = tools.iter().map(Words::of).collect();
    let mut scores: Vec<_> = tools.iter().map(|tool| if is_named(tool, query) { 1e6 } else { 0.0 }).collect();
    for word in words(query).iter().take(MAX_QUERY_WORDS) {
        let weights: Vec<_> = indexed.iter().map(|tool| tool.weight(word)).collect();
        let matches = weights.iter().filter(|weight| **weight > 0.0).count();
        let rarity = (1.0 + tools.len() as f64 / matches.max(1) as f64).ln();
        for (score, weight) in scores.iter_mut().zip(weights) {
            *score += weight * rarity;
        }
    }
    let mut found: Vec<_> = scores.into_iter().zip(tools).filter(|(score, _)| *score > 0.0).collect();
    // Among equals, the shorter name has less in it that was not asked for.
    found.sort_by(|(a, first), (b, second)| b.total_cmp(a).then(first.tool.len().cmp(&second.tool.len())));
    found.into_iter().map(|(_, tool)| tool).collect()
}

fn is_named(tool: &McpTool, query: &str) -> bool {
    // A name of one plain word may be meant as a word.
    let has_several_words = words(&tool.tool).len() > 1;
    query.split([' ', ',']).any(|name| name == tool.name || has_several_words && name == tool.tool)
}

struct Words {
    name: Vec<String>,
    rest: Vec<String>,
}

impl Words {
    fn of(tool: &McpTool) -> Self {
        let mut rest = words(&tool.description);
        for parameter in tool.parameters["properties"].as_object().into_iter().flat_map(|all| all.keys()) {
            rest.extend(words(parameter));
        }
        Self { name: words(&format!("{} {}", tool.server, tool.tool)), rest }
    }

    fn weight(&self, word: &str) -> f64 {
        let has = |words: &[String]| words.iter().any(|own| is_same_word(own, word));
        if has(&self.name) { NAME_WEIGHT } else { f64::from(has(&self.rest)) }
    }
}

/// An ending of a few letters, as in "issues" or "listing", makes no other word.
fn is_same_word(a: &str, b: &str) -> bool {
    let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
    if !long.is_ascii() {
        // Some scripts have no spaces between words.
        return long.contains(short) && !short.is_ascii();
    }
    a == b || short.len() >= 3 && long.len() - short.len() <= 3 && long.starts_with(short)
}

/// In lower case, and parted also where `camelCase` has a capital.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(text.len());
    let mut follows_lower_case = false;
    for character in text.chars() {
        if character.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        spaced.extend(character.to_lowercase());
        follows_lower_case = character.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use threadkeep_protocol::Tool;

    use super::*;

    #[test]
    fn the_best_match_comes_first() {
        let tools = [
            ("create_issue_comment", "Add a comment to an issue."),
            ("create_issue", "Open a new issue in a repository."),
            ("listPullRequests", "List the pull requests of a repository."),
            ("get_weather", "查询城市天气"),
        ];
        let tools = tools.map(|(name, description)| {
            let listed = Tool { name: name.into(), description: Some(description.into()), ..Tool::default() };
            McpTool::new("hub", &listed).unwrap()
        });
        for (query, best) in [
            ("create issues", "create_issue"),
            ("Comment on an issue", "create_issue_comment"),
            ("pull request", "listPullRequests"),
            ("mcp__hub__create_issue_comment", "create_issue_comment"),
            ("天气", "get_weather"),
        ] {
            assert_eq!(rank(&tools, query)[0].tool, best, "{query}");
        }
        assert_eq!((rank(&tools, "hub").len(), rank(&tools, "plum").len()), (4, 0));
    }
}
