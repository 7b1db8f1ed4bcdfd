//! Automatic review: a separate request decides in the user's place.

use threadkeep_agent::approval::Decision;
use threadkeep_agent::conversation::{PromptItem, Role};
use threadkeep_agent::log::PromptPrefix;
use threadkeep_agent::machine::Input;
use threadkeep_agent::state::QuestionId;
use threadkeep_agent::{auto_review, tokens};
use threadkeep_model::{Request, Transcript};

use super::TurnContext;
use super::model::text_of;
use crate::error::{Error, Result};

/// A question, and all that the reviewer is shown of it.
pub struct ReviewRequest {
    pub question: QuestionId,
    pub text: String,
}

pub async fn review(
    turn: TurnContext,
    ReviewRequest { question, text }: ReviewRequest,
) -> Result<Vec<Input>> {
    let ask = async {
        let endpoint = turn.connect().await?;
        // A server that cuts what does not fit would have the model judge half an action.
        if turn.window().is_some_and(|window| tokens::estimate(&text) > window * 3 / 4) {
            return Err(Error::refused("the action is too long to review"));
        }
        let instructions = auto_review::instructions(turn.config().auto_review.policy.as_deref());
        let prefix = PromptPrefix { instructions, ..PromptPrefix::default() };
        let mut input = Transcript::new(&endpoint);
        input.push(&PromptItem::text(Role::User, text), |_| None);
        let cache_key = format!("review-{}", turn.thread_id());
        let options = turn.options(&endpoint);
        let request = Request { forbid_tools: true, ..turn.request(&prefix, &options, &cache_key, input) };
        Ok(endpoint.respond(request, |event| turn.relay(event)).await?)
    };
    let reply = turn.unless_cancelled(ask).await?;
    let mut inputs: Vec<_> = reply.usage.map(Input::Spent).into_iter().collect();
    inputs.push(Input::Decided { question, decision: auto_review::read_answer(&text_of(&reply)) });
    Ok(inputs)
}

/// A review that fails is a no.
pub fn failed(question: QuestionId, error: &Error) -> Input {
    let why = format!("The automatic review failed, so this was not done: {error}");
    Input::Decided { question, decision: Decision::Decline(why) }
}
