//! What an untrusted project may set: only values that take something away from the user's own.

use serde_json::{Value, json};

use crate::Config;
use crate::keys;
use crate::layers::{Table, get, join_key, merge, nest};
use crate::restricting_keys::{Rule, rule_for};
use crate::restrictions::switch;

/// Calls `visit` for each value that has a rule, and for each other that is not a table.
fn each_value<'a>(table: &'a Table, path: &mut Vec<&'a str>, visit: &mut dyn FnMut(&[&'a str], &'a Value)) {
    for (key, value) in table {
        path.push(key);
        match value {
            Value::Object(table) if rule_for(path).is_none() => each_value(table, path, visit),
            _ => visit(path, value),
        }
        path.pop();
    }
}

fn set(table: &mut Table, path: &[&str], value: Value) {
    if let Value::Object(nested) = nest(path.iter().map(|key| (*key).to_owned()).collect(), value) {
        merge(table, &nested);
    }
}

/// What of a project's `values` restricts the settings in `base`, and the keys whose values wait for trust.
pub(crate) fn split(values: &Table, base: &Table) -> (Table, Vec<String>) {
    let Ok(Value::Object(mut current)) = serde_json::to_value(Config::default()) else {
        return Default::default();
    };
    current.insert("approval_policy".into(), "on-request".into());
    merge(&mut current, base);

    let (mut kept, mut left_out) = (Table::new(), Vec::new());
    each_value(values, &mut Vec::new(), &mut |path, value| {
        let before = get(&current, path);
        let rule = rule_for(path).filter(|_| may_narrow(path, base));
        let narrowed = rule.and_then(|rule| narrow(rule, value, before));
        let is_met = narrowed.as_ref().or(before).is_some_and(|outcome| covers(outcome, value));
        if !is_met && keys::waits_for_trust(path, value) {
            // One name stands for all of a server.
            let name = join_key(&path[..path.len().min(2)]);
            if !left_out.contains(&name) {
                left_out.push(name);
            }
        }
        if let Some(narrowed) = narrowed {
            set(&mut kept, path, narrowed);
        }
    });
    (kept, left_out)
}

/// Adds the user's lists of what is denied to a trusted project's, which would otherwise replace them.
pub(super) fn keep_denials(values: &mut Table, base: &Table) {
    let mut joined = Table::new();
    each_value(values, &mut Vec::new(), &mut |path, value| {
        if let Some(Rule::Denials) = rule_for(path)
            && let Some(list) = narrow(Rule::Denials, value, get(base, path))
        {
            set(&mut joined, path, list);
        }
    });
    merge(values, &joined);
}

fn may_narrow(path: &[&str], base: &Table) -> bool {
    match path {
        // Half a server is not a valid setting.
        ["mcp_servers", name, ..] => get(base, &["mcp_servers", name]).is_some(),
        // Turning the proxy on would also let through the hosts that the user has listed for it and left off.
        ["features", "network_proxy"] => get(base, path).is_none_or(|proxy| {
            let mut actions = proxy["domains"].as_object().into_iter().flat_map(Table::values);
            switch(proxy) == Some(true) || !actions.any(|action| action == "allow")
        }),
        // The two lists are added together, so a second one would let more through.
        [policy, "include_only"] => {
            let filters = get(base, &[policy, "filters"]).and_then(Value::as_object);
            filters.is_none_or(|filters| filters.values().all(|filter| filter != "include"))
        }
        _ => true,
    }
}

/// The value to apply, if any of `value` restricts `before`.
fn narrow(rule: Rule, value: &Value, before: Option<&Value>) -> Option<Value> {
    let listed = before.and_then(Value::as_array);
    let in_both = |listed: &[Value]| -> Option<Vec<Value>> {
        Some(value.as_array()?.iter().filter(|item| listed.contains(item)).cloned().collect())
    };
    match rule {
        Rule::Only(wanted) => (switch(value)? == wanted).then(|| wanted.into()),
        Rule::Ranked(words, default) => {
            let rank = |word: &str| words.iter().position(|known| *known == word);
            let limit = rank(before.and_then(Value::as_str).unwrap_or(default)).unwrap_or(0);
            (rank(value.as_str()?)? <= limit).then(|| value.clone())
        }
        Rule::Denials => {
            Some(listed.into_iter().flatten().chain(value.as_array()?).cloned().collect::<Value>())
        }
        Rule::Grants => in_both(listed.map_or(&[], Vec::as_slice)).map(Value::from),
        Rule::Selection => match listed {
            None => value.is_array().then(|| value.clone()),
            // An empty `include_only` selects everything.
            Some(listed) => in_both(listed).filter(|both| !both.is_empty()).map(Value::from),
        },
        Rule::Limit => {
            let limit = before.and_then(Value::as_u64).filter(|limit| *limit > 0).unwrap_or(u64::MAX);
            (1..=limit).contains(&value.as_u64()?).then(|| value.clone())
        }
        Rule::Filter => (value == "exclude" && before.is_none()).then(|| value.clone()),
        Rule::Proxy => {
            let domains = value["domains"].as_object().into_iter().flatten();
            let denied = domains.filter(|(_, action)| *action == "deny");
            let denied: Table = denied.map(|(host, action)| (host.clone(), action.clone())).collect();
            switch(value)?.then(|| json!({"enabled": true, "domains": denied}))
        }
    }
}

/// Whether `outcome` has all that the project `wanted`.
fn covers(outcome: &Value, wanted: &Value) -> bool {
    match (outcome, wanted) {
        (Value::Array(outcome), Value::Array(wanted)) => wanted.iter().all(|item| outcome.contains(item)),
        (Value::Object(_), Value::Object(wanted)) => {
            wanted.iter().all(|(key, value)| covers(&outcome[key], value))
        }
        _ => outcome == wanted || switch(wanted).is_some_and(|on| switch(outcome) == Some(on)),
    }
}
