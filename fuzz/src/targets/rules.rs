//! A file of rules in Starlark. It ends, and allows nothing unless it is trusted.

use threadkeep_config::RulesFile;
use threadkeep_rules::{Decision, RuleSet};

pub fn run(input: &[u8]) {
    let [text] = super::texts(input);
    let load = |is_trusted| {
        RuleSet::load(vec![RulesFile { path: "a.rules".into(), text: text.clone(), is_trusted }])
    };
    let trusted = match load(true) {
        Ok(rules) => rules,
        Err(error) => return assert!(error.starts_with("a.rules:"), "an error names no line"),
    };
    let untrusted = load(false).unwrap();
    for rule in trusted.commands().take(4) {
        let words: Vec<String> = rule.pattern.iter().map(|choices| choices[0].clone()).collect();
        assert!(trusted.allows(&words) || rule.decision != Decision::Allow, "a rule misses its own words");
        assert!(!untrusted.allows(&words));
        trusted.restriction(&words.join(" "));
    }
}
