//! The types, the generated schemas and the reference page all say the same.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use threadkeep_protocol::*;

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

#[test]
fn the_committed_schemas_are_current() {
    for (committed, generated) in
        [(schema::JSON_SCHEMA, schema::json_schema()), (schema::TYPESCRIPT, schema::typescript())]
    {
        let is_current = committed.lines().eq(generated.lines());
        assert!(is_current, "schemas/ is stale: run `cargo run -p threadkeep-protocol --example schemas`");
    }
}

#[test]
fn the_reference_lists_exactly_the_methods_in_the_table() {
    let (mut served, mut absent) = (BTreeMap::new(), Vec::new());
    let page = read("README.md");
    for row in page.lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let names = cells[1].split(", ").map(|name| name.trim_matches('`'));
        match cells[2] {
            "supported" => served.extend(names.map(|name| (name, Origin::Codex))),
            "ours alone" => served.extend(names.map(|name| (name, Origin::Threadkeep))),
            "absent" => absent.extend(names),
            _ => {}
        }
    }
    let table = [ClientRequest::METHODS, ServerRequest::METHODS, ServerNotification::METHODS].concat();
    assert_eq!(served, table.iter().map(|method| (method.name, method.origin)).collect());
    assert!(absent.contains(&"plugin/install"), "the rows of absent methods were not found");
    assert_eq!(absent.iter().find(|name| served.contains_key(*name)), None);
}

/// What to send for a field that the schema does not require.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Optional {
    Absent,
    Null,
    Present,
}

/// Values that the schema allows: between them they take every alternative of every field.
fn examples(schema: &Value, definitions: &Value, optional: Optional) -> Vec<Value> {
    let of = |schema| examples(schema, definitions, optional);
    let name = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next());
    let parts = ["oneOf", "anyOf", "allOf"].iter().find_map(|key| schema[key].as_array());
    let inherited = name.map(|name| of(&definitions[name]));
    let inherited = inherited.or_else(|| Some(parts?.iter().flat_map(of).collect()));
    if let Some(properties) = schema["properties"].as_object() {
        let required =
            |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let fields: Vec<_> = (properties.iter())
            .filter_map(|(name, field)| match optional {
                Optional::Absent if !required(name) => None,
                Optional::Null if !required(name) => Some((name, vec![Value::Null])),
                _ => Some((name, of(field))),
            })
            .collect();
        let bases = inherited.unwrap_or_else(|| vec![json!({})]);
        let count = fields.iter().map(|(_, values)| values.len()).fold(bases.len(), usize::max);
        let example = |index: usize| {
            let mut object = bases[index % bases.len()].clone();
            for (name, values) in &fields {
                object[name] = values[index % values.len()].clone();
            }
            if optional == Optional::Null && schema["additionalProperties"] != false {
                object["fromALaterVersion"] = json!(1);
            }
            object
        };
        return (0..count).map(example).collect();
    }
    let listed = schema["enum"].as_array().cloned().or_else(|| Some(vec![schema.get("const")?.clone()]));
    inherited.or(listed).unwrap_or_else(|| match schema["type"].as_str().or(schema["type"][0].as_str()) {
        Some("array") => vec![of(&schema["items"]).into()],
        Some("object") => vec![json!({})],
        Some("integer" | "number") => vec![json!(1)],
        Some("boolean") => vec![json!(true)],
        Some("null") => vec![Value::Null],
        _ => vec![json!("text")],
    })
}

fn check_against_schema<T: Serialize + DeserializeOwned>(name: &str, methods: &[Method]) {
    let schema: Value = serde_json::from_str(&schema::json_schema()).unwrap();
    let definitions = &schema["definitions"];
    for optional in [Optional::Absent, Optional::Null, Optional::Present] {
        let examples = examples(&definitions[name], definitions, optional);
        for method in methods {
            assert!(examples.iter().any(|example| example["method"] == method.name), "{}", method.name);
        }
        for example in examples {
            let message: T = serde_json::from_value(example.clone())
                .unwrap_or_else(|error| panic!("{error}, with {optional:?} options, in {example}"));
            if optional == Optional::Present {
                assert_eq!(without_nulls(json!(message)), without_nulls(example));
            }
        }
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(values) => values.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => (fields.into_iter().filter(|(_, value)| !value.is_null()))
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        value => value,
    }
}

#[test]
fn every_message_that_the_schema_allows_is_read_and_written_back() {
    check_against_schema::<ClientRequest>("ClientRequest", ClientRequest::METHODS);
    check_against_schema::<ServerRequest>("ServerRequest", ServerRequest::METHODS);
    check_against_schema::<ServerNotification>("ServerNotification", ServerNotification::METHODS);
}

#[test]
fn forms_from_older_clients_are_understood() {
    let params: ThreadStartParams = serde_json::from_value(json!({
        "approvalPolicy": "on-failure",
        "approvalsReviewer": "guardian_subagent",
        "dynamicTools": [{ "name": "look", "description": "", "inputSchema": {} }],
    }))
    .unwrap();
    assert_eq!(
        params.overrides.approval_policy.map(AskForApproval::reported),
        Some(AskForApproval::OnRequest)
    );
    assert_eq!(params.overrides.approvals_reviewer, Some(ApprovalsReviewer::AutoReview));
    assert!(matches!(params.dynamic_tools.as_deref(), Some([DynamicToolSpec::Function(_)])));

    for policy in [
        json!({ "type": "readOnly", "access": { "type": "restricted", "readableRoots": ["/a"] } }),
        json!({ "type": "workspaceWrite", "readOnlyAccess": { "type": "restricted" } }),
    ] {
        assert!(serde_json::from_value::<SandboxPolicy>(policy).unwrap().restricts_reads());
    }
}

#[test]
fn a_hello_keeps_bytes_that_are_not_text_and_prints_no_secret() {
    let latin1 = || OsString::from_vec(b"caf\xe9".to_vec());
    let hello = Hello {
        cwd: latin1().into(),
        env: vec![(latin1(), latin1()), ("API_KEY".into(), "sk-secret".into())],
        ..Hello::current(vec!["token=sk-secret".to_owned()], None)
    };
    assert_eq!(Hello::from_line(&hello.to_line()).unwrap(), hello);
    assert!(!format!("{hello:?}").contains("sk-secret"));
    assert!(Hello::from_line(br#"{"id":1,"method":"initialize","params":{}}"#).is_err());
}

#[test]
fn versions_outrank_builds() {
    let hello = |version: &str, build| Hello { version: version.to_owned(), build, ..Hello::default() };
    assert!(hello("0.10.0", 1).is_newer_than(&hello("0.9.0", 2)));
    assert!(hello("0.9.0", 2).is_newer_than(&hello("0.9.0", 1)));
    assert!(!hello("0.9.0", 1).is_newer_than(&hello("0.9.0", 1)));
}

#[test]
fn the_home_comes_from_the_first_variable_that_is_set() {
    let home = |env: &[(&str, &str)]| {
        let lookup = |name: &str| Some(env.iter().find(|(key, _)| *key == name)?.1.into());
        Home::resolve(lookup).ok()
    };
    let env = [("THREADKEEP_HOME", "/t"), ("CODEX_HOME", "/c"), ("HOME", "/h")];
    assert_eq!(home(&env), Some(Home::at("/t")));
    assert_eq!(home(&env[1..]), Some(Home::at("/c/threadkeep")));
    assert_eq!(home(&[("THREADKEEP_HOME", ""), ("HOME", "/h")]), Some(Home::at("/h/.threadkeep")));
    assert!(home(&[("THREADKEEP_HOME", "here")]).unwrap().path().is_absolute());
    assert_eq!(home(&[]), None);
}
