//! `request_user_input`: asks the user. The question is state in the log, and its answer is the call's result.

use serde::Deserialize;
use serde_json::{Value, json};
use threadkeep_protocol::{
    ToolRequestUserInputOption, ToolRequestUserInputQuestion, ToolRequestUserInputResponse,
};

use super::arguments::{Unquoted, read};
use super::{Action, BuiltIn, function};
use crate::conversation::ToolSpec;
use crate::tokens;

pub const NAME: &str = "request_user_input";
pub(super) const TOOL: BuiltIn = BuiltIn { name: NAME, spec, parse };

/// What the model is told in place of an answer.
pub const UNANSWERED: &str = "Nobody answered. Decide yourself, go on, and say what you assumed.";

const MAX_QUESTIONS: usize = 8;
const MAX_OPTIONS: usize = 12;
const MAX_BYTES: usize = 16 << 10;
const MAX_ANSWER_TOKENS: u64 = 8_000;

fn spec() -> ToolSpec {
    let text = json!({"type": "string"});
    let option = json!({"type": "object", "properties": {"label": text, "description": text}});
    let question = json!({
        "type": "object",
        "properties": {"id": text, "header": text, "question": text, "options": {"type": "array", "items": option}},
        "required": ["question"],
    });
    function(
        NAME,
        "Ask the user what only they can decide, and wait. Put the best option first.",
        &["questions"],
        json!({"questions": {"type": "array", "items": question}}),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    questions: Unquoted<Vec<Question>>,
}

/// A question only shows, so a field that it does not know changes nothing.
#[derive(Deserialize)]
struct Question {
    id: Option<String>,
    header: Option<String>,
    #[serde(alias = "title", alias = "text")]
    question: String,
    options: Option<Vec<Choice>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an option must have a label")]
enum Choice {
    Label(String),
    Described { label: String, description: Option<String> },
}

impl From<Choice> for ToolRequestUserInputOption {
    fn from(choice: Choice) -> Self {
        match choice {
            Choice::Label(label) => Self { label, description: String::new() },
            Choice::Described { label, description } => {
                Self { label, description: description.unwrap_or_default() }
            }
        }
    }
}

fn parse(arguments: &str) -> Result<Action, String> {
    let Arguments { questions: Unquoted(given) } = read(arguments)?;
    if given.is_empty() || given.len() > MAX_QUESTIONS || arguments.len() > MAX_BYTES {
        return Err(format!("ask 1 to {MAX_QUESTIONS} short questions."));
    }
    let mut questions: Vec<ToolRequestUserInputQuestion> = Vec::new();
    for (number, Question { id, header, question, options }) in (1..).zip(given) {
        let id = id.unwrap_or_else(|| format!("{number}"));
        let options: Vec<_> = options.into_iter().flatten().map(Into::into).collect();
        if question.trim().is_empty() || options.len() > MAX_OPTIONS {
            return Err(format!("a question has words, and at most {MAX_OPTIONS} options."));
        }
        if questions.iter().any(|earlier| earlier.id == id) {
            return Err(format!("two questions have the id {id:?}."));
        }
        questions.push(ToolRequestUserInputQuestion {
            id,
            header: header.unwrap_or_else(|| "Question".to_owned()),
            question,
            is_other: true,
            is_secret: false,
            options: (!options.is_empty()).then_some(options),
        });
    }
    Ok(Action::Ask(questions))
}

/// The call's result, given a client's response.
pub(crate) fn result(questions: &[ToolRequestUserInputQuestion], response: Value) -> String {
    let mut response: ToolRequestUserInputResponse = serde_json::from_value(response).unwrap_or_default();
    response.answers.retain(|id, answer| {
        answer.answers.retain(|text| !text.trim().is_empty());
        !answer.answers.is_empty() && questions.iter().any(|question| question.id == *id)
    });
    let answers = tokens::clip(&json!(response).to_string(), MAX_ANSWER_TOKENS);
    match response.answers.len() {
        0 => UNANSWERED.to_owned(),
        count if count < questions.len() => {
            format!("{answers}\nDecide the rest yourself, and say what you assumed.")
        }
        _ => answers,
    }
}
