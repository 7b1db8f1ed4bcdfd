//! The three functions that a rules file calls.

use std::collections::BTreeMap;

use crate::starlark::{Arguments, Value};
use crate::{Decision, HostRule, PrefixRule};

/// What one file has declared.
#[derive(Debug, Default)]
pub struct Declarations {
    pub commands: Vec<PrefixRule>,
    pub hosts: Vec<HostRule>,
    /// The paths that stand for a program's name.
    pub executables: BTreeMap<String, Vec<String>>,
}

impl Declarations {
    pub fn declare(&mut self, function: &str, arguments: Arguments, place: String) -> Result<(), String> {
        match function {
            "prefix_rule" => self.commands.push(prefix_rule(arguments, place)?),
            "network_rule" => self.hosts.push(network_rule(arguments, place)?),
            "host_executable" => {
                let [name, paths] = arguments.bind(["name", "paths"], 2)?;
                let paths = paths.strings()?;
                if !paths.iter().all(|path| path.starts_with('/')) {
                    return Err("each of `paths` must be absolute".to_owned());
                }
                self.executables.insert(name.text()?.to_owned(), paths);
            }
            _ => return Err(format!("there is no function `{function}`")),
        }
        Ok(())
    }
}

fn prefix_rule(arguments: Arguments, place: String) -> Result<PrefixRule, String> {
    let [pattern, decision, examples, counterexamples, justification] =
        arguments.bind(["pattern", "decision", "match", "not_match", "justification"], 1)?;
    let choices = |element: &Value| match element {
        Value::Text(word) => Ok(vec![word.to_string()]),
        choices => choices.strings(),
    };
    let pattern: Vec<_> = pattern.items()?.iter().map(choices).collect::<Result<_, _>>()?;
    if pattern.is_empty() || pattern.iter().any(Vec::is_empty) {
        return Err("a pattern, and each list of choices in it, needs at least one word".to_owned());
    }
    let rule = PrefixRule {
        pattern,
        decision: if decision == Value::None { Decision::Allow } else { parse_decision(decision.text()?)? },
        justification: if justification == Value::None {
            None
        } else {
            Some(justification.text()?.to_owned())
        },
        place,
    };

    for (program, arguments) in commands(&examples)? {
        let name = program.rsplit('/').next().unwrap_or_default();
        if !rule.matches(&program, &arguments) && !rule.matches(name, &arguments) {
            return Err(format!("the rule misses its example `{program} {}`", arguments.join(" ")));
        }
    }
    for (program, arguments) in commands(&counterexamples)? {
        if rule.matches(&program, &arguments) {
            return Err(format!("the rule matches `{program} {}` of its `not_match`", arguments.join(" ")));
        }
    }
    Ok(rule)
}

/// The program and the arguments of each example, which is a command line or a list of words.
fn commands(examples: &Value) -> Result<Vec<(String, Vec<String>)>, String> {
    let command = |example: &Value| {
        let words = match example {
            Value::Text(line) => shlex::split(line).ok_or("an example has an open quote")?,
            words => words.strings()?,
        };
        let (program, arguments) = words.split_first().ok_or("an example is empty")?;
        Ok((program.clone(), arguments.to_vec()))
    };
    if *examples == Value::None { Ok(Vec::new()) } else { examples.items()?.iter().map(command).collect() }
}

/// The proxy judges a host whatever the protocol.
fn network_rule(arguments: Arguments, place: String) -> Result<HostRule, String> {
    let [host, _protocol, decision, _justification] =
        arguments.bind(["host", "protocol", "decision", "justification"], 3)?;
    let decision = match decision.text()? {
        "deny" => Decision::Forbidden,
        other => parse_decision(other)?,
    };
    Ok(HostRule { host: host.text()?.parse()?, decision, place })
}

fn parse_decision(text: &str) -> Result<Decision, String> {
    let known = [Decision::Allow, Decision::Prompt, Decision::Forbidden];
    let found = known.into_iter().find(|decision| decision.to_string() == text);
    found.ok_or_else(|| format!("the decision {text:?} must be \"allow\", \"prompt\" or \"forbidden\""))
}
