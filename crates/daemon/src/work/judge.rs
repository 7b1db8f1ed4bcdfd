//! Automatic review: a separate request decides in the user's place.

use threadkeep_agent::State;
use threadkeep_agent::approval::{self, Decision};
use threadkeep_agent::conversation::{PromptItem, Role};
use threadkeep_agent::log::Head;
use threadkeep_agent::machine::Input;
use threadkeep_model::{Request, Transcript};

use super::Task;
use super::model::text_of;
use crate::error::{Error, Result};

pub struct Case {
    call: String,
    question: String,
}

impl Case {
    pub fn pending(state: &State) -> Option<Self> {
        let (call, approval) = state.pending_approval()?;
        Some(Self {
            call: call.id.clone(),
            question: approval::question(state, approval, state.item_of(call)),
        })
    }
}

pub async fn decide(task: Result<Task>, Case { call, question }: Case) -> Vec<Input> {
    let reply = async {
        let task = task?;
        task.unless_cancelled(async {
            let endpoint = task.connect(&task.site.settings.model).await?;
            // A server that cuts what does not fit would have the model judge half an action.
            if task
                .window()
                .is_some_and(|window| threadkeep_agent::tokens::estimate(&question) > window * 3 / 4)
            {
                return Err(Error::refused("the action is too long to review"));
            }
            let head = Head { instructions: approval::JUDGE_INSTRUCTIONS.to_owned(), ..Head::default() };
            let mut input = Transcript::new(&endpoint);
            input.push(&PromptItem::text(Role::User, question), |_| None);
            let cache_key = format!("review-{}", task.thread());
            let request = Request { forbid_tools: true, ..task.request(&head, &cache_key, input) };
            Ok(endpoint.respond(request, |event| task.relay(event)).await?)
        })
        .await
    };
    let (decision, usage) = match reply.await {
        Ok(reply) => (approval::read_answer(&text_of(&reply)), reply.usage),
        Err(error) => {
            (Decision::Decline(format!("The automatic review failed, so this was not done: {error}")), None)
        }
    };
    usage.map(Input::Spent).into_iter().chain([Input::Decided { call, decision }]).collect()
}
