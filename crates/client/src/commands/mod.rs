//! The slash commands that mean the same in every frontend. Each gives an [`Outcome`] for the frontend to draw.

mod proposal;
mod reports;
mod revert;
mod setup;
mod work;

use std::pin::Pin;

use threadkeep_protocol::{McpPrompt, McpPromptGetParams, McpPromptListParams, TurnStartParams, UserInput};

pub use self::proposal::{Proposal, ProposalChoice, Step};
pub use self::reports::at_work;
pub use self::setup::trust_proposal;
use crate::state::ThreadState;
use crate::{Client, Error, Result, message};

/// A command as a frontend lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    /// Without its slash.
    pub name: String,
    /// What may follow the name. It is empty if nothing may.
    pub hint: String,
    pub help: String,
}

/// What came of a command. No text here is escaped yet.
#[derive(Debug)]
pub enum Outcome {
    /// Whatever there is to say comes in notifications.
    Quiet,
    Said(String),
    /// The user is to visit `url`.
    Link {
        text: String,
        url: String,
    },
    Report(Report),
    /// A unified diff.
    Diff(String),
    /// A turn has begun, or is about to. Its id is not always known.
    Turn(Option<String>),
    /// Nothing is done until the user has picked one of its choices.
    Proposal(Proposal),
    /// There is no command of that name.
    Unknown,
}

/// A titled list of names and details.
#[derive(Debug, Default)]
pub struct Report {
    pub title: String,
    pub rows: Vec<(String, String)>,
    /// What the user can do next.
    pub note: String,
}

/// A command with what it was given.
struct Call {
    client: Client,
    state: ThreadState,
    /// What followed the name, trimmed.
    words: String,
}

type Run = fn(Call) -> Pin<Box<dyn Future<Output = Result<Outcome>> + Send>>;

// A `const` would be compiled again, with every command in it, in each frontend.
macro_rules! commands {
    ($($name:literal $hint:literal $help:literal $run:path,)*) => {
        static COMMANDS: &[(&str, &str, &str, Run)] = &[$(($name, $hint, $help, |call| Box::pin($run(call))),)*];
    };
}

commands! {
    "plan" "[TASK]" "Plan without changing anything, or leave plan mode" work::plan,
    "review" "[branch NAME | commit SHA | WHAT]" "Review changes, by default those not committed" work::review,
    "goal" "[OBJECTIVE | pause | resume | budget TOKENS | clear]" "Work until an objective is met" work::goal,
    "queue" "[MESSAGE | start | clear]" "Leave a message for after the turn, or list those that wait" work::queue,
    "continue" "" "Pick up an interrupted or failed turn" work::resume,
    "compact" "" "Summarize the history to free context" work::compact,
    "diff" "" "Show the changes that are not committed" reports::diff,
    "undo" "[PATH…]" "Take back the last turn, or only some of its files, after a preview" revert::undo,
    "redo" "" "Take back the last undo" revert::redo,
    "merge" "" "Bring this worktree's changes into the project, after a preview" revert::merge,
    "status" "" "Show the thread's settings, account and limits" reports::status,
    "usage" "" "Show tokens, cache hits and cost" reports::usage,
    "ps" "" "List the turns and jobs that run, in every thread" reports::ps,
    "agents" "" "List this thread's sub-agents" reports::agents,
    "stop" "[JOB]" "Stop a job, or all of this thread's work" work::stop,
    "mcp" "[login SERVER | reload]" "List the MCP servers" setup::mcp,
    "skills" "" "List the skills" setup::skills,
    "hooks" "" "List the hooks, and trust new ones" setup::hooks,
    "trust" "" "Review this project's own settings, and trust them" setup::trust,
    "guard" "[restore ID]" "List the files that the guard has disabled" setup::guard,
    "init" "" "Write an AGENTS.md for this project" work::init,
    "rename" "NAME" "Name this thread" work::rename,
}

/// Splits a message into a command's name and the rest. One that starts with a path, or with a space, is no command.
pub fn parse(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('/')?;
    let (name, words) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let is_name = name.chars().all(|character| character.is_alphanumeric() || "-_:".contains(character));
    is_name.then(|| (name, words.trim()))
}

pub fn built_in() -> Vec<Listed> {
    let listed = |&(name, hint, help, _): &(&str, &str, &str, Run)| Listed {
        name: name.to_owned(),
        hint: hint.to_owned(),
        help: help.to_owned(),
    };
    COMMANDS.iter().map(listed).collect()
}

/// The thread's skills, as commands.
pub async fn skills(client: &Client, state: &ThreadState) -> Result<Vec<Listed>> {
    let skills = message::skills(client, &state.cwd).await?.into_iter();
    Ok(skills
        .map(|skill| Listed { name: skill.name, hint: "[TASK]".to_owned(), help: skill.description })
        .collect())
}

/// The prompts of the thread's MCP servers that are ready, as commands.
pub async fn prompts(client: &Client, state: &ThreadState) -> Result<Vec<Listed>> {
    let prompts = client.call(McpPromptListParams { thread_id: state.id() }).await?.data;
    Ok(prompts.iter().map(list_prompt).collect())
}

fn list_prompt(prompt: &McpPrompt) -> Listed {
    let arguments = prompt.arguments.iter().map(|argument| {
        let name = argument.name.to_uppercase();
        if argument.required { name } else { format!("[{name}]") }
    });
    let is_in_name = |character: char| character.is_alphanumeric() || "-_:".contains(character);
    Listed {
        name: format!("{}:{}", prompt.server, prompt.name).replace(|character| !is_in_name(character), "-"),
        hint: arguments.collect::<Vec<_>>().join(" "),
        help: prompt.description.clone().or(prompt.title.clone()).unwrap_or_default(),
    }
}

/// Runs a built-in command, an MCP prompt or a skill.
pub async fn run(client: &Client, state: &ThreadState, name: &str, words: &str) -> Result<Outcome> {
    let call = Call { client: client.clone(), state: state.clone(), words: words.to_owned() };
    if let Some((name, hint, _, run)) = COMMANDS.iter().find(|command| command.0.eq_ignore_ascii_case(name)) {
        if hint.is_empty() && !words.is_empty() {
            return Err(Error::Message(format!("/{name} takes nothing after it.")));
        }
        return run(call).await;
    }
    if message::skills(client, &state.cwd).await?.iter().any(|skill| skill.name == name) {
        let text = format!("${name} {words}");
        return call.send(message::input(client, &state.cwd, text.trim_end()).await?).await;
    }
    let prompts = client.call(McpPromptListParams { thread_id: state.id() }).await?.data;
    match prompts.into_iter().find(|prompt| list_prompt(prompt).name == name) {
        Some(prompt) => call.send_prompt(prompt).await,
        None => Ok(Outcome::Unknown),
    }
}

impl Call {
    fn thread_id(&self) -> String {
        self.state.id()
    }

    /// The first word, and the rest.
    fn split(&self) -> (&str, &str) {
        let (first, rest) = self.words.split_once(char::is_whitespace).unwrap_or((&self.words, ""));
        (first, rest.trim_start())
    }

    async fn send(&self, input: Vec<UserInput>) -> Result<Outcome> {
        let params = TurnStartParams { thread_id: self.thread_id(), input, ..Default::default() };
        Ok(Outcome::Turn(Some(self.client.call(params).await?.turn.id)))
    }

    /// Each argument takes a word, and the last takes the rest.
    async fn send_prompt(&self, prompt: McpPrompt) -> Result<Outcome> {
        let mut params = McpPromptGetParams { thread_id: self.thread_id(), ..Default::default() };
        let mut rest = self.words.as_str();
        for (index, argument) in prompt.arguments.iter().enumerate() {
            let (word, later) = match rest.split_once(char::is_whitespace) {
                Some(split) if index + 1 < prompt.arguments.len() => split,
                _ => (rest, ""),
            };
            rest = later.trim_start();
            if !word.is_empty() {
                params.arguments.insert(argument.name.clone(), word.to_owned());
            } else if argument.required {
                let Listed { name, hint, .. } = list_prompt(&prompt);
                return Err(Error::Message(format!("The command is /{name} {hint}")));
            }
        }
        let params = McpPromptGetParams { server: prompt.server, name: prompt.name, ..params };
        self.send(self.client.call(params).await?.input).await
    }
}

impl Report {
    fn new(title: &str, note: &str) -> Self {
        Self { title: title.to_owned(), rows: Vec::new(), note: note.to_owned() }
    }

    fn row(&mut self, name: impl Into<String>, detail: impl Into<String>) {
        self.rows.push((name.into(), detail.into()));
    }

    /// The report, or `instead` if it has no rows.
    fn or(self, instead: &str) -> Result<Outcome> {
        Ok(if self.rows.is_empty() { Outcome::Said(instead.to_owned()) } else { Outcome::Report(self) })
    }
}
