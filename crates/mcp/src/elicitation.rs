//! A server's questions to the user.

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde_json::{Map, Value, json};
use threadkeep_protocol::{McpElicitationMode, McpServerElicitationRequestParams};
use tokio::sync::{mpsc, oneshot};
use url::Url;

pub(super) const METHOD: &str = "elicitation/create";
const MAX_QUESTION_BYTES: usize = 64 << 10;

/// Puts a question to the user, and gives a client's answer, or `None` if nobody gave one.
pub type Ask<'a> =
    &'a (dyn Fn(McpServerElicitationRequestParams) -> BoxFuture<'static, Option<Value>> + Sync);

/// For a request that no user watches.
pub const ASK_NOBODY: Ask<'static> = &|_| Box::pin(async { None });

/// The parameters of a server's request, and the way back for its result.
pub(super) type Question = (Value, oneshot::Sender<Value>);

/// The requests under way on one connection, oldest first. Before the current revision, a question does not say
/// which of them it belongs to, and only the HTTP stream that brings it can tell.
#[derive(Default)]
pub(super) struct Callers(Mutex<Vec<(RequestId, mpsc::Sender<Question>)>>);

impl Callers {
    pub fn join(&self, request: RequestId, caller: mpsc::Sender<Question>) {
        let mut callers = self.0.lock();
        callers.retain(|(_, caller)| !caller.is_closed());
        callers.push((request, caller));
    }

    /// With no `origin`, the latest request takes the question. If that ends first, the question was another's.
    pub async fn ask(&self, params: Value, origin: Option<RequestId>) -> Value {
        let may_own = |request: &RequestId| origin.as_ref().is_none_or(|origin| origin == request);
        loop {
            let latest = self
                .0
                .lock()
                .iter()
                .rfind(|(request, caller)| may_own(request) && !caller.is_closed())
                .cloned();
            let Some((_, caller)) = latest else { return json!({"action": "cancel"}) };
            let (reply, answer) = oneshot::channel();
            if caller.send((params.clone(), reply)).await.is_ok()
                && let Ok(answer) = answer.await
            {
                return answer;
            }
        }
    }
}

/// The result for the server.
pub(super) async fn put_to_user(server: &str, params: Value, ask: Ask<'_>) -> Value {
    let Some(question) = read_question(server, &params) else { return json!({"action": "decline"}) };
    let schema = question.requested_schema.clone();
    let answer = ask(question).await.unwrap_or_default();
    match answer["action"].as_str() {
        Some("accept") if schema.is_null() => json!({"action": "accept"}),
        Some("accept") if let Some(content) = fill_in(&schema, &answer["content"]) => {
            json!({"action": "accept", "content": content})
        }
        Some("decline") => json!({"action": "decline"}),
        _ => json!({"action": "cancel"}),
    }
}

fn read_question(server: &str, params: &Value) -> Option<McpServerElicitationRequestParams> {
    if params.to_string().len() > MAX_QUESTION_BYTES {
        return None;
    }
    let mut question = McpServerElicitationRequestParams {
        server_name: server.to_owned(),
        message: params["message"].as_str()?.to_owned(),
        ..Default::default()
    };
    if params["mode"] == "url" {
        // A client hands this to the system's opener, which would run a program for other schemes.
        let url = Url::parse(params["url"].as_str()?)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))?;
        question.mode = McpElicitationMode::Url;
        question.url = Some(url.into());
        question.elicitation_id = Some(params["elicitationId"].as_str().unwrap_or_default().to_owned());
    } else {
        let schema = &params["requestedSchema"];
        let properties = schema["properties"].as_object().cloned().unwrap_or_default();
        let required = schema["required"].as_array().cloned().unwrap_or_default();
        question.requested_schema = json!({"type": "object", "properties": properties, "required": required});
    }
    Some(question)
}

/// The form's fields with their defaults. `None` if one that is required is missing, or one has the wrong type.
fn fill_in(schema: &Value, given: &Value) -> Option<Map<String, Value>> {
    let mut content = Map::new();
    for (name, field) in schema["properties"].as_object()? {
        let is_blank = |value: &Value| value.is_null() || (value == "" && field["type"] != "string");
        if let Some(value) = [&given[name], &field["default"]].into_iter().find(|value| !is_blank(value)) {
            content.insert(name.clone(), convert(value, field["type"].as_str().unwrap_or_default())?);
        }
    }
    let mut required = schema["required"].as_array()?.iter().filter_map(Value::as_str);
    required.all(|name| content.contains_key(name)).then_some(content)
}

/// A client may send what the user typed.
fn convert(value: &Value, kind: &str) -> Option<Value> {
    let converted = match (kind, value.as_str().map(str::trim)) {
        ("number" | "integer", Some(text)) => serde_json::from_str(text).ok()?,
        ("boolean", Some(text)) => match text.to_lowercase().as_str() {
            "true" | "yes" | "y" => true.into(),
            "false" | "no" | "n" => false.into(),
            _ => return None,
        },
        ("array", Some(text)) => text.split(',').map(str::trim).collect(),
        _ => value.clone(),
    };
    let fits = match kind {
        "string" => converted.is_string(),
        "number" => converted.is_number(),
        "integer" => converted.as_f64().is_some_and(|number| number.fract() == 0.0),
        "boolean" => converted.is_boolean(),
        "array" => converted.is_array(),
        _ => true,
    };
    fits.then_some(converted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_gets_its_defaults_and_its_types_and_nothing_that_it_did_not_ask_for() {
        let schema = json!({"required": ["age"], "properties": {
            "age": {"type": "integer"}, "name": {"type": "string", "default": "Ann"}, "sure": {"type": "boolean"},
        }});
        let filled = |given| fill_in(&schema, &given).map(Value::Object);
        assert_eq!(
            filled(json!({"age": " 7", "sure": "Yes", "other": 1})),
            Some(json!({"age": 7, "name": "Ann", "sure": true}))
        );
        assert_eq!(filled(json!({"age": 7, "sure": ""})), Some(json!({"age": 7, "name": "Ann"})));
        for refused in
            [json!(null), json!({"age": "seven"}), json!({"age": 7.5}), json!({"age": 7, "name": 1})]
        {
            assert_eq!(filled(refused), None);
        }
    }

    #[test]
    fn only_a_web_page_is_offered_for_opening() {
        let question = |url| read_question("s", &json!({"mode": "url", "message": "m", "url": url}));
        assert!(question("https://example.com/a").is_some());
        assert!(question("file:///etc/passwd").is_none() && question("--help").is_none());
    }
}
