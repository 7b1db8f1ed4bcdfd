//! Questions from the model or from an MCP server, as fields that a person fills in one after another.

use serde_json::{Map, Value, json};
use threadkeep_protocol::{McpServerElicitationRequestParams, ToolRequestUserInputParams};

/// Some questions, and the answers so far. No text here is escaped yet.
#[derive(Clone, Debug, Default)]
pub struct Form {
    /// Who asks and why, if it is an MCP server.
    pub heading: Option<String>,
    pub fields: Vec<Field>,
    /// What an MCP server sent, for a frontend that can show such a schema itself.
    pub schema: Option<Value>,
    answers: Vec<String>,
}

/// One question.
#[derive(Clone, Debug, Default)]
pub struct Field {
    pub id: String,
    pub question: String,
    pub options: Vec<FieldOption>,
    /// Whether an answer may be other than the options.
    pub takes_text: bool,
    /// Whether several options may be given, with commas between them.
    pub is_list: bool,
    pub is_optional: bool,
}

/// An answer that is offered.
#[derive(Clone, Debug)]
pub struct FieldOption {
    pub value: String,
    pub label: String,
    pub detail: String,
}

impl Form {
    pub(crate) fn of_model(asked: &ToolRequestUserInputParams) -> Self {
        let fields = asked.questions.iter().map(|question| {
            let options = question.options.iter().flatten().map(|option| FieldOption {
                value: option.label.clone(),
                label: option.label.clone(),
                detail: option.description.clone(),
            });
            let (id, question) = (question.id.clone(), question.question.clone());
            Field { id, question, options: options.collect(), takes_text: true, ..Field::default() }
        });
        Self { fields: fields.collect(), ..Self::default() }
    }

    /// `None` if the form has no field.
    pub(crate) fn of_server(asked: &McpServerElicitationRequestParams) -> Option<Self> {
        let schema = &asked.requested_schema;
        let is_required =
            |id: &str| schema["required"].as_array().is_some_and(|all| all.contains(&json!(id)));
        let fields = schema["properties"]
            .as_object()?
            .iter()
            .map(|(id, field)| server_field(id, field, is_required(id)));
        let form = Self {
            heading: Some(format!("The MCP server {} asks: {}", asked.server_name, asked.message)),
            fields: fields.collect(),
            schema: Some(schema.clone()),
            answers: Vec::new(),
        };
        (!form.fields.is_empty()).then_some(form)
    }

    /// The field to fill in next, or `None` once all are.
    pub fn current(&self) -> Option<&Field> {
        self.fields.get(self.answers.len())
    }

    /// Such as " (2/3)", if there are several fields.
    pub fn progress(&self) -> String {
        match self.fields.len() {
            1 => String::new(),
            count => format!(" ({}/{count})", self.answers.len() + 1),
        }
    }

    /// Answers the current field with what the user typed, which may be an option's number. Returns the answer in
    /// words, or else what is wrong with it.
    pub fn fill(&mut self, text: &str) -> Result<String, &'static str> {
        let field = self.current().ok_or("Every question has its answer.")?;
        let text = text.trim();
        if text.is_empty() && !field.is_optional {
            return Err("This question needs an answer.");
        }
        let words: Vec<_> = if field.is_list { text.split(',').map(str::trim).collect() } else { vec![text] };
        let (mut values, mut labels) = (Vec::new(), Vec::new());
        for word in words.into_iter().filter(|word| !word.is_empty()) {
            let named = field.options.iter().find(|option| option.label.eq_ignore_ascii_case(word));
            let numbered =
                word.parse::<usize>().ok().and_then(|number| field.options.get(number.checked_sub(1)?));
            let (value, label) = match named.or(numbered) {
                Some(option) => (option.value.as_str(), option.label.as_str()),
                None if field.takes_text => (word, word),
                None => return Err("Answer with one of the options."),
            };
            values.push(value);
            labels.push(label);
        }
        let (answer, said) = (values.join("\n"), labels.join(", "));
        self.answers.push(answer);
        Ok(said)
    }

    /// The result for the daemon, from the answers so far.
    pub fn answer(&self) -> Value {
        let given = self.fields.iter().zip(&self.answers).filter(|(_, answer)| !answer.is_empty());
        let values = given.map(|(field, answer)| {
            (field.id.clone(), if field.is_list { answer.lines().collect() } else { json!(answer) })
        });
        self.answer_with(values.collect())
    }

    /// The result for the daemon, from a value for each field by its id.
    pub fn answer_with(&self, values: Map<String, Value>) -> Value {
        if self.schema.is_some() {
            return json!({ "action": "accept", "content": values });
        }
        let answers: Map<_, _> =
            values.into_iter().map(|(id, text)| (id, json!({ "answers": [text] }))).collect();
        json!({ "answers": answers })
    }

    /// The result for a person who will not answer any further. The model then decides the rest by itself.
    pub fn refusal(&self) -> Value {
        if self.schema.is_some() { json!({ "action": "decline" }) } else { self.answer() }
    }
}

fn server_field(id: &str, schema: &Value, is_required: bool) -> Field {
    let option = |value: &str, label: &str| FieldOption {
        value: value.to_owned(),
        label: label.to_owned(),
        detail: String::new(),
    };
    let is_list = schema["type"] == "array";
    let one = if is_list { &schema["items"] } else { schema };
    let mut options = Vec::new();
    for listed in ["enum", "oneOf", "anyOf"].iter().filter_map(|key| one[*key].as_array()).flatten() {
        if let Some(value) = listed.as_str().or(listed["const"].as_str()) {
            options.push(option(value, listed["title"].as_str().unwrap_or(value)));
        }
    }
    if schema["type"] == "boolean" {
        options = vec![option("true", "Yes"), option("false", "No")];
    }
    let mut question = schema["title"].as_str().unwrap_or(id).to_owned();
    question.extend(schema["description"].as_str().map(|description| format!(": {description}")));
    question.extend(schema.get("default").map(|default| format!(" (by default {default})")));
    let is_optional = !is_required || schema.get("default").is_some();
    Field { id: id.to_owned(), question, takes_text: options.is_empty(), options, is_list, is_optional }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_form_takes_numbers_labels_lists_and_gaps() {
        let requested_schema = json!({"required": ["size", "ok"], "properties": {
            "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
            "ok": {"type": "boolean"},
            "fruit": {"type": "array", "items": {"enum": ["fig", "2", "plum"]}},
            "note": {"type": "string"},
        }});
        let asked = McpServerElicitationRequestParams { requested_schema, ..Default::default() };
        let mut form = Form::of_server(&asked).unwrap();
        assert!(form.fill("").is_err() && form.fill("3").is_err());
        assert_eq!(
            ["2", "yes", "plum, 1", ""].map(|text| form.fill(text).unwrap()),
            ["Large", "Yes", "plum, fig", ""]
        );
        assert!(form.current().is_none());
        assert_eq!(form.answer()["content"], json!({"size": "l", "ok": "true", "fruit": ["plum", "fig"]}));
    }
}
