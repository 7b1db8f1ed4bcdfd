//! Reading the arguments that a model wrote.
//!
//! What has one clear meaning is forgiven: other letter case, a number in quotes, a synonym that the tool's
//! `Arguments` lists as an alias. Each `Arguments` denies unknown fields, since to ignore one is to do
//! something else than was asked.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// The arguments as they are, for a tool that somebody else runs.
pub(super) fn read_object(arguments: &str) -> Result<Map<String, Value>, String> {
    // Models send nothing at all for a tool that takes no arguments.
    let json = if arguments.trim().is_empty() { "{}" } else { arguments };
    let value = serde_json::from_str(json).map_err(|error| error.to_string())?;
    Unquoted::deserialize::<Value>(value).map(|Unquoted(object)| object).map_err(|error| error.to_string())
}

/// The arguments of a built-in tool. The error names the one that is wrong.
pub(super) fn read<T: DeserializeOwned>(arguments: &str) -> Result<T, String> {
    let given = read_object(arguments)?.into_iter().filter(|(_, value)| !value.is_null());
    let fields = given.map(|(name, value)| (snake_case(&name), value));
    let fields = serde::de::value::MapDeserializer::<_, serde_json::Error>::new(fields);
    serde_path_to_error::deserialize(fields).map_err(|error| {
        let path = error.path().to_string();
        let problem = error.into_inner().to_string();
        if problem.starts_with("unknown field") {
            // Serde goes on to list every alias, which the model should not learn.
            format!("the tool has no argument `{path}`.")
        } else if path == "." {
            problem.replace("duplicate field", "two arguments mean")
        } else {
            format!("`{path}`: {problem}")
        }
    })
}

fn snake_case(name: &str) -> String {
    let mut result = String::new();
    let mut follows_lower_case = false;
    for character in name.trim().chars() {
        if character.is_ascii_uppercase() && follows_lower_case {
            result.push('_');
        }
        result.push(if character == '-' { '_' } else { character.to_ascii_lowercase() });
        follows_lower_case = character.is_ascii_lowercase();
    }
    result
}

/// A number, a switch, a list or an object, which the model may have put in quotes.
#[derive(Default)]
pub(super) struct Unquoted<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Unquoted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let inner = match value.as_str().map(str::trim) {
            Some("True") => Some(Value::Bool(true)),
            Some("False") => Some(Value::Bool(false)),
            Some(text) => serde_json::from_str(text).ok(),
            None => None,
        };
        serde_json::from_value(inner.unwrap_or(value)).map(Self).map_err(D::Error::custom)
    }
}

/// A text, which the model may have written as a whole number.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Text(pub String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            _ => Err("expected a string"),
        }
    }
}

/// A time limit in milliseconds, from whichever of `timeout_ms`, `timeout_seconds` and `timeout` was given.
pub(super) fn timeout_ms(
    milliseconds: Option<Unquoted<f64>>,
    seconds: Option<Unquoted<f64>>,
    without_unit: Option<Unquoted<f64>>,
) -> Option<u64> {
    let number = match (milliseconds, seconds, without_unit) {
        (Some(Unquoted(milliseconds)), _, _) => milliseconds,
        (_, Some(Unquoted(seconds)), _) => seconds * 1000.0,
        // Other agents' `timeout` is in either unit, and nobody means less than a second.
        (_, _, Some(Unquoted(seconds))) if seconds < 1000.0 => seconds * 1000.0,
        (_, _, Some(Unquoted(milliseconds))) => milliseconds,
        (None, None, None) => return None,
    };
    // Some models write 0 when they have no opinion.
    if number >= 1.0 { Some(number as u64) } else { None }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::tools::Action;

    fn parse(tool: &str, arguments: &Value) -> Result<Action, String> {
        Action::parse(tool, &arguments.to_string(), &[])
    }

    #[test]
    fn synonyms_and_quotes_mean_what_the_declared_arguments_do() {
        let steps = json!([{"step": "a", "status": "in_progress"}]);
        for (tool, declared, slips) in [
            (
                "shell",
                json!({"command": "ls", "workdir": "d", "timeout_ms": 5000, "background": true}),
                vec![
                    json!({"cmd": "ls", "cwd": "d", "timeout": 5, "run_in_background": "True", "env": null}),
                    json!({"Command": "ls", "workingDirectory": "d", "timeoutMs": "5000", "background": "true"}),
                    json!(
                        json!({"script": "ls", "dir": "d", "timeout": 5000, "background": true}).to_string()
                    ),
                ],
            ),
            (
                "job",
                json!({"id": "7", "input": "1", "port": 80}),
                vec![json!({"job_id": 7, "stdin": 1, "port": "80"})],
            ),
            ("job", json!({"id": "7", "then": "stop"}), vec![json!({"id": 7, "action": "kill"})]),
            (
                "apply_patch",
                json!({"input": "p"}),
                vec![json!({"diff": "p"}), json!({"command": ["apply_patch", "p"]})],
            ),
            (
                "edit",
                json!({"path": "f", "old_string": "1", "new_string": "2", "replace_all": true}),
                vec![json!({"filePath": "f", "old_str": 1, "newText": "2", "replaceAll": "true"})],
            ),
            (
                "edit",
                json!({"path": "f", "old_string": "", "new_string": "a"}),
                vec![json!({"file": "f", "content": "a"})],
            ),
            ("update_plan", json!({"plan": steps}), vec![json!({"steps": steps.to_string()})]),
            ("view_image", json!({"path": "a"}), vec![json!({"file_path": "a"})]),
        ] {
            for slip in slips {
                assert_eq!(parse(tool, &slip), Ok(parse(tool, &declared).unwrap()), "{slip}");
            }
        }
    }

    #[test]
    fn any_other_argument_is_refused_by_name() {
        for (tool, arguments, message) in [
            ("shell", json!({"command": "ls", "env": {}}), "no argument `env`"),
            ("shell", json!({"command": "ls", "cwd": "a", "workdir": "b"}), "two arguments mean `workdir`"),
            ("shell", json!({"command": "ls", "timeout_ms": "soon"}), "`timeout_ms`: "),
            ("shell", json!({"command": "ls", "sandbox_permissions": "all"}), "`sandbox_permissions`: "),
            ("job", json!({"id": 1, "signal": 9}), "no argument `signal`"),
            ("job", json!({"id": 1, "port": 70000}), "`port`: "),
            ("job", json!({"id": 1, "port": 80, "pattern": "a"}), "only one of"),
            ("apply_patch", json!({"input": "p", "workdir": "d"}), "no argument `workdir`"),
            ("edit", json!({"path": "f", "new_string": "", "line": 3}), "no argument `line`"),
            ("edit", json!({"path": "f", "old_string": "a"}), "`new_string`"),
            ("update_plan", json!({"plan": [], "merge": true}), "no argument `merge`"),
            ("view_image", json!({"path": "a", "crop": [1]}), "no argument `crop`"),
        ] {
            let error = parse(tool, &arguments).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}
