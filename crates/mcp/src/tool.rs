//! A server's tool as a function that every endpoint accepts.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use threadkeep_protocol::Tool;

const MAX_NAME_BYTES: usize = 64;
/// What a name that has to be shortened keeps of the server's.
const SHORT_SERVER_BYTES: usize = 16;
const MAX_DEFINITION_BYTES: usize = 128 * 1024;

/// A server's tool as it is offered to the model.
#[derive(Clone, Debug, PartialEq)]
pub struct McpTool {
    /// What the model calls it: legal, unique, and `mcp__server__tool` where that is both.
    pub name: String,
    pub server: String,
    pub tool: String,
    pub description: String,
    pub parameters: Value,
    /// Whether the server says that the tool only reads.
    pub read_only: bool,
}

impl McpTool {
    pub(super) fn new(server: &str, listed: &Tool) -> Result<Self, String> {
        let description = listed.description.clone().unwrap_or_default();
        if description.len() + listed.input_schema.to_string().len() > MAX_DEFINITION_BYTES {
            return Err(format!(
                "MCP tool {:?} of `{server}` is left out: its description and schema pass {} KiB",
                listed.name,
                MAX_DEFINITION_BYTES / 1024
            ));
        }
        Ok(Self {
            name: format!("mcp__{server}__{}", listed.name),
            server: server.to_owned(),
            tool: listed.name.clone(),
            description,
            parameters: parameters(listed.input_schema.as_object().cloned().unwrap_or_default()),
            read_only: is_read_only(listed),
        })
    }

    /// The tool in one line, for a model that does not have it in its list.
    pub fn definition(&self) -> String {
        json!({"name": self.name, "description": self.description, "parameters": self.parameters}).to_string()
    }
}

pub(super) fn is_read_only(tool: &Tool) -> bool {
    tool.annotations.as_ref().is_some_and(|annotations| annotations["readOnlyHint"] == true)
}

pub(super) fn name_and_sort(tools: &mut [McpTool]) {
    // A name that is legal as it stands has first claim.
    tools.sort_by_cached_key(|tool| (legal(&tool.name) != tool.name, tool.server.clone(), tool.tool.clone()));
    let mut taken = HashSet::new();
    for tool in &mut *tools {
        let mut name = legal(&tool.name);
        while name.len() > MAX_NAME_BYTES || !taken.insert(name.clone()) {
            let hash = blake3::hash(json!([tool.server, tool.tool, name]).to_string().as_bytes()).to_hex();
            let server = legal(&tool.server);
            name = format!("mcp__{server:.SHORT_SERVER_BYTES$}__{}", legal(&tool.tool));
            name = format!("{name:.room$}_{}", &hash[..8], room = MAX_NAME_BYTES - 9);
        }
        tool.name = name;
    }
    tools.sort_by(|a, b| a.name.cmp(&b.name));
}

fn legal(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The schema as it is, but for what OpenAI's endpoint refuses: an object with no `properties`, an array
/// with no `items`, and alternatives at the top.
fn parameters(mut schema: Map<String, Value>) -> Value {
    schema.insert("type".into(), "object".into());
    if !schema.get("properties").is_some_and(Value::is_object) {
        schema.insert("properties".into(), json!({}));
    }
    for keyword in ["allOf", "anyOf", "oneOf", "enum", "not"] {
        let Some(rule) = schema.shift_remove(keyword) else { continue };
        // The model still reads the rule, and the server still enforces it.
        let before = schema.get("description").and_then(Value::as_str).unwrap_or_default();
        let description = format!("{before} The arguments must also satisfy {}", json!({ keyword: rule }));
        schema.insert("description".into(), description.trim().into());
        let branches =
            rule.as_array().into_iter().flatten().filter_map(|branch| branch["properties"].as_object());
        let mut added = Map::new();
        for (name, property) in
            branches.flatten().filter(|(name, _)| schema["properties"].get(name).is_none())
        {
            if let Value::Array(forms) = added.entry(name).or_insert_with(|| json!([]))
                && !forms.contains(property)
            {
                forms.push(property.clone());
            }
        }
        for forms in added.values_mut() {
            *forms = if forms.get(1).is_some() { json!({ "anyOf": forms.take() }) } else { forms[0].take() };
        }
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            properties.append(&mut added);
        }
    }
    let mut schema = Value::Object(schema);
    add_missing_items(&mut schema);
    schema
}

fn add_missing_items(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    let is_array = |kind: &Value| {
        kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&"array".into()))
    };
    if schema.get("type").is_some_and(is_array) {
        schema.entry("items").or_insert(json!({}));
    }
    // Only where schemas go: `default`, `const` and their kind hold data.
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(add_missing_items);
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(list)) => {
                list.iter_mut().for_each(add_missing_items);
            }
            ("items" | "additionalProperties", inner) => add_missing_items(inner),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn named<'a>(pairs: impl Iterator<Item = &'a (String, String)>) -> Vec<McpTool> {
        let tool = |(server, name): &(String, String)| {
            McpTool::new(server, &Tool { name: name.clone(), ..Tool::default() })
        };
        let mut tools: Vec<_> = pairs.map(tool).map(Result::unwrap).collect();
        name_and_sort(&mut tools);
        tools
    }

    #[test]
    fn a_legal_name_is_kept() {
        let tools = named(["a.b", "a_b", "c d"].map(|name| ("s".to_owned(), name.to_owned())).iter());
        let names: Vec<_> =
            tools.iter().map(|tool| (tool.tool.as_str(), &tool.name[..11], tool.name.len())).collect();
        assert_eq!(
            names,
            [("a_b", "mcp__s__a_b", 11), ("a.b", "mcp__s__a_b", 20), ("c d", "mcp__s__c_d", 11)]
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn names_are_legal_unique_and_the_same_in_any_order(
            pairs in prop::collection::btree_set(("(x{60})?[a_.é]{0,3}", "(x{60})?[a_.é]{0,3}"), 0..12),
        ) {
            let tools = named(pairs.iter());
            prop_assert_eq!(&tools, &named(pairs.iter().rev()));
            prop_assert!(tools.is_sorted_by(|a, b| a.name < b.name));
            prop_assert!(tools.iter().all(|tool| tool.name.len() <= 64 && legal(&tool.name) == tool.name));
        }
    }

    #[track_caller]
    fn check(schema: Value, expected: Value) {
        assert_eq!(parameters(schema.as_object().unwrap().clone()), expected);
    }

    #[test]
    fn a_schema_keeps_its_meaning() {
        let rich = json!({
            "type": "object", "required": ["a"], "additionalProperties": false,
            "$defs": {"n": {"type": "integer", "minimum": 1}},
            "properties": {"a": {"anyOf": [{"$ref": "#/$defs/n"}, {"enum": ["x"]}], "default": {"type": "array"}}},
        });
        check(rich.clone(), rich);
        check(json!({}), json!({"type": "object", "properties": {}}));
        check(
            json!({"properties": {"a": {"type": ["array", "null"]}}}),
            json!({"type": "object", "properties": {"a": {"type": ["array", "null"], "items": {}}}}),
        );
    }

    #[test]
    fn alternatives_at_the_top_become_properties_and_words() {
        let rule =
            json!({"oneOf": [{"properties": {"k": {"const": 1}}}, {"properties": {"k": {"const": 2}}}]});
        let description = format!("The arguments must also satisfy {rule}");
        let properties = json!({"k": {"anyOf": [{"const": 1}, {"const": 2}]}});
        check(rule, json!({"type": "object", "properties": properties, "description": description}));
    }

    #[test]
    fn many_alternatives_make_one_list_with_each_form_once() {
        let forms: Vec<_> = (0..200).map(|number| json!({ "const": number })).collect();
        let branch = |form: &Value| json!({"properties": {"k": form, "same": {"type": "string"}}});
        let branches: Vec<_> = forms.iter().chain(&forms).map(branch).collect();
        let schema = parameters(json!({ "anyOf": branches }).as_object().unwrap().clone());
        assert_eq!(schema["properties"], json!({"k": {"anyOf": forms}, "same": {"type": "string"}}));
    }
}
