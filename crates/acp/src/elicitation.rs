//! A form, for an editor that can draw one.

use agent_client_protocol::v1::schema::{self as acp, SessionId};
use serde_json::{Map, Value, json};
use threadkeep_client::form::Form;
use threadkeep_client::text::printable;

/// `None` if the form is an MCP server's, and ACP has no place for its schema.
pub fn request(session: &SessionId, form: &Form) -> Option<acp::CreateElicitationRequest> {
    let schema = serde_json::from_value(form.schema.clone().unwrap_or_else(|| schema(form))).ok()?;
    let mode = acp::ElicitationFormMode::new(acp::ElicitationSessionScope::new(session.clone()), schema);
    let message = form.heading.as_deref().unwrap_or("The agent asks you:");
    Some(acp::CreateElicitationRequest::new(mode, printable(message)))
}

/// A choice and a line of text for each of the model's questions. The keys are numbers, since editors sort by them.
fn schema(form: &Form) -> Value {
    let mut properties = Map::new();
    for (index, field) in form.fields.iter().enumerate() {
        let mut title = printable(&field.question);
        if !field.options.is_empty() {
            let options = field.options.iter().map(|option| {
                json!({ "const": option.value, "title": printable(&option.label), "description": printable(&option.detail) })
            });
            let choice = json!({ "type": "string", "title": title, "oneOf": options.collect::<Value>() });
            properties.insert(format!("{index:02}"), choice);
            title = "Or in your own words".to_owned();
        }
        properties.insert(format!("{index:02}_text"), json!({ "type": "string", "title": title }));
    }
    json!({ "type": "object", "properties": properties })
}

pub fn answer(form: &Form, given: &acp::ElicitationAcceptAction) -> Value {
    let content = json!(given.content);
    if form.schema.is_some() {
        return form.answer_with(content.as_object().cloned().unwrap_or_default());
    }
    let answers = form.fields.iter().enumerate().filter_map(|(index, field)| {
        let given = [format!("{index:02}"), format!("{index:02}_text")].map(|key| content[key].as_str());
        let given: Vec<_> = given.into_iter().flatten().filter(|text| !text.trim().is_empty()).collect();
        (!given.is_empty()).then(|| (field.id.clone(), json!(given.join(". "))))
    });
    form.answer_with(answers.collect())
}
