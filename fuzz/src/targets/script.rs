//! A script that the model sends to the shell. None is run. The reader that allows commands and the one that
//! restricts them must agree.

use std::path::Path;

use threadkeep_config::RulesFile;
use threadkeep_rules::RuleSet;
use threadkeep_tools::patch::{ScriptKind, classify_script, may_hold_patch};
use threadkeep_tools::shell::script::commands;
use threadkeep_tools::shell::{actions, readers};

use crate::scratch::POLICY;

pub fn run(input: &[u8]) {
    let [script] = super::texts(input);
    match classify_script(&script) {
        ScriptKind::Plain => {}
        ScriptKind::CallsApplyPatch(quoted) => assert_eq!(quoted.replace('\'', ""), script.replace('\'', "")),
        _ => assert!(may_hold_patch(&script), "the quick check misses a patch"),
    }

    let text = r#"prefix_rule(["rm", "-r"], "forbidden")"#.to_owned();
    let rules = RuleSet::load(vec![RulesFile { path: "a.rules".into(), text, is_trusted: true }]).unwrap();
    let restriction = rules.restriction(&script);
    let Some(found) = commands(&script) else { return };
    if found.iter().any(|words| words.starts_with(&["rm".to_owned(), "-r".to_owned()])) {
        assert!(restriction.is_some_and(|found| found.forbids()), "a forbidden command is not seen");
    }
    // No blank or operator inside quotes parts a word.
    if !script.contains(['#', ';', '&', '|', '<', '>', '\n']) {
        assert_eq!(shlex::split(&script), Some(found.concat()));
    }
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    actions(&found, project);
    readers(&found, project, project, &POLICY);
}
