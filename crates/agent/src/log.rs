//! The entries of a thread's log. Their JSON is the store's format: add variants and defaulted fields,
//! and never change what an existing one means.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadkeep_protocol::{
    GitInfo, McpToolCallResult, SessionSource, SharedText, ThreadGoalStatus, ThreadItem, TurnError,
    TurnPlanStep, TurnStatus, UserInput,
};

use crate::Settings;
use crate::approval::{Approval, Grant};
use crate::conversation::{Encoding, Part, PromptItem, RequestOptions, ToolSpec, Usage};
use crate::hooks::HookEntry;
use crate::mail::{Lineage, Mail, Outgoing};
use crate::state::QuestionId;
use crate::tools::Route;

/// An entry with the time at which it was appended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Unix milliseconds.
    pub at: i64,
    pub entry: Entry,
}

/// One thing that happened in a thread. Only the machine makes entries, and the store keeps them for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The first entry of a thread, and the first of a fork's own.
    Created(Origin),
    Settings(Box<Settings>),
    Named(String),
    /// Kept for clients. Nothing acts on it.
    GitInfo(GitInfo),
    Archived(bool),

    TurnStarted {
        id: String,
        kind: TurnKind,
    },
    TurnEnded {
        status: TurnStatus,
        error: Option<TurnError>,
    },

    #[serde(rename = "head")]
    Prefix(PromptPrefix),
    /// How the prompt is written for the endpoint, from here on.
    Encoding(Encoding),
    /// The options of requests from here on. The encoding decides whether a change is appended or breaks the prefix.
    Options(Box<RequestOptions>),
    /// Generated context. `notice` says how `text` relates to an earlier one of its kind.
    Context {
        kind: ContextKind,
        notice: String,
        text: String,
    },
    /// Waits for [`Entry::Delivered`], so that it follows its context and never parts a call from its result.
    Message(Box<Message>),
    /// Like a message, but no client shows it.
    Task(String),
    /// Waits like a message, and starts no request by itself.
    Notice(Notice),
    /// The messages that waited join the model's input.
    Delivered,
    Reply {
        outputs: Vec<Output>,
        usage: Option<Usage>,
    },
    /// What another agent's model was sent in this turn. Every call among it has its result.
    Imported(Vec<PromptItem>),
    /// An item for clients alone, such as the text of a stream that broke.
    Shown(Box<ThreadItem>),
    /// Tokens used outside a step: by a compaction or an automatic review.
    Spent(Usage),

    /// Tells the model that these jobs have ended, and after a compaction which still run.
    JobNews {
        ended: Vec<String>,
        text: String,
    },

    /// A job that was started with `wake` has exited. One that was stopped wakes nobody.
    JobExited {
        id: String,
        wakes: bool,
    },
    /// A message leaves the queue also by becoming an [`Entry::Message`].
    Queue(QueueChange),
    /// The whole goal as it is from here on, or its end.
    Goal(Option<Box<Goal>>),
    /// The user has stopped whatever would start a turn.
    Paused,
    /// Nobody watches the running turn, so it is picked up by itself after so many crashes.
    Detached(u8),
    /// The turn waits for the provider's quota, or has ceased to.
    QuotaWait(Option<QuotaWait>),
    /// A digest of the endpoint and the restrictions under which work was left to go on by itself.
    Setup(String),

    /// Puts mail for another agent in the outbox.
    MailSent(Box<Outgoing>),
    /// The log of the thread `to` has all its mail up to this number.
    MailDelivered {
        to: String,
        through: u64,
    },
    /// The mail of this number can never arrive. `notice` tells the model, unless a call's result has.
    MailReturned {
        number: u64,
        notice: Option<String>,
    },
    /// `wakes` if it starts a turn of an idle thread.
    MailReceived {
        mail: Box<Mail>,
        wakes: bool,
    },

    /// The user's own command, as the only call of its turn.
    UserCommand {
        id: String,
        arguments: String,
    },
    CallShown {
        id: String,
        item: Box<ThreadItem>,
    },
    /// Opens a question, whose id is this entry's number. The start or the end of the call closes it too,
    /// unless it is about access for a running command.
    CallAsked {
        id: String,
        approval: Box<Approval>,
    },
    /// The question was answered, or taken back.
    QuestionClosed(QuestionId),
    /// Consent for the thread, given while a command was running.
    Granted(Grant),
    /// Stored before the call has any effect, so it never runs twice.
    CallStarted {
        id: String,
        grant: Option<Grant>,
    },
    CallFinished {
        id: String,
        outcome: Box<Outcome>,
    },

    Hook(HookEntry),

    /// What the daemon needs to find out, even after a crash, what the turn did to files.
    #[serde(rename = "safeguarded")]
    FileTrackingBegan(Value),
    /// What the turn did to files, in the daemon's terms, and the changed paths by which a search finds the thread.
    #[serde(rename = "settled")]
    FileTrackingEnded {
        files: Option<Value>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        paths: Vec<String>,
    },

    /// The input becomes the context, `replacement`, the current request and the last `keep` items.
    Compacted {
        id: String,
        replacement: Vec<PromptItem>,
        keep: usize,
    },
    Repaired(Repair),
    /// Hides the conversation from entry `to` up to this one. `undoes` marks the taking back of the latest
    /// revert, and `files` is what was done to files.
    Rewound {
        to: u64,
        undoes: bool,
        files: Option<Value>,
    },
}

impl Entry {
    /// Whether the entry must survive a power cut, and not only a kill, before anybody hears of it.
    pub fn needs_sync(&self) -> bool {
        matches!(
            self,
            Self::Message(_)
                | Self::Hook(HookEntry::Held(_))
                | Self::Queue(_)
                | Self::Goal(_)
                | Self::Paused
                | Self::TurnEnded { .. }
                | Self::Rewound { .. }
        )
    }
}

/// Where a thread came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub id: String,
    pub source: SessionSource,
    pub thread_source: Option<String>,
    pub forked_from: Option<String>,
    /// Set for a sub-agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Box<Lineage>>,
}

/// What a turn was started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnKind {
    Chat,
    /// Picks up the turn before it.
    Continuation,
    Review,
    Compaction,
    UserCommand,
    /// Started by the thread itself, to go on with its goal.
    Goal,
    /// Started by the thread itself, because something that it waited for has ended.
    Wake,
}

/// The part of a request that comes before its input. It is frozen, because changing it empties the cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PromptPrefix {
    pub model: String,
    pub provider: String,
    pub instructions: String,
    pub tools: Vec<ToolSpec>,
    /// Where calls of the tools that are not built in go.
    pub routes: Vec<Route>,
    /// It is the prefix for a small model, whose context is then kept short too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lean: bool,
}

/// The texts that are generated for the model. A newer one of a kind replaces the older.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContextKind {
    Permissions,
    Developer,
    Project,
    Environment,
    /// What MCP servers say of themselves, and their tools that are not in the prefix.
    Mcp,
    /// Whose sub-agent the thread is, and in which role.
    Agent,
}

/// What a user sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub client_id: Option<String>,
    pub input: Vec<UserInput>,
    /// What the input's paths held when it was sent: images, skills and mentioned files. Then the client's context.
    pub attachments: Vec<Part>,
    pub output_schema: Option<Value>,
}

/// What a client did to the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueChange {
    Add(Box<Message>),
    /// Takes the place of the message with its id.
    Replace(Box<Message>),
    Remove(String),
    Reorder(Vec<String>),
}

/// What a thread starts turns for until it is reached. Times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub objective: String,
    pub status: ThreadGoalStatus,
    /// Why it stopped, unless a client stopped it.
    pub reason: Option<String>,
    pub token_budget: Option<u64>,
    pub tokens_used: u64,
    pub time_used: i64,
    pub created_at: i64,
    pub updated_at: i64,
}

/// A refusal by the provider that has a known end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuotaWait {
    /// Unix milliseconds.
    pub until: i64,
    /// For the user.
    pub message: String,
}

/// Something that Threadkeep itself tells the model in the course of a thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// What it is about. The model is not told the same of one subject twice, unless a compaction came between.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub text: String,
}

/// One element of a model's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// The id of its item. Models' own ids may be missing or repeat.
    pub id: String,
    pub item: PromptItem,
    /// How to show an opaque item, or the plan that a message proposes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<ThreadItem>,
}

/// How a call ended. The model reads `note` then `output`; clients see `output`, which is stored once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub status: CallStatus,
    pub note: String,
    #[serde(deserialize_with = "SharedText::deserialize_lazily")]
    pub output: SharedText,
    /// What clients see in place of `output`, if the command printed colours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coloured_output: Option<SharedText>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Part>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// What the user is told of a failure, in place of the start of `note`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The job's exit is to wake the thread.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wakes: bool,
    /// An MCP result that `output` alone does not express.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp_result: Option<McpToolCallResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    /// All that the model reads, where a hook has kept the result from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub told_instead: Option<String>,
}

impl Outcome {
    pub fn completed(note: impl Into<String>) -> Self {
        Self { note: note.into(), ..Self::default() }
    }

    pub fn failed(note: impl Into<String>) -> Self {
        Self { status: CallStatus::Failed, ..Self::completed(note) }
    }

    pub fn declined(note: impl Into<String>) -> Self {
        Self { status: CallStatus::Declined, ..Self::completed(note) }
    }

    /// Why the call did not succeed, for the user. The rest of a note is advice to the model.
    pub fn failure(&self) -> Option<String> {
        let is_plain = self.exit_code.is_some() || self.note.starts_with("The user declined");
        if self.failure.is_some() || is_plain || self.status == CallStatus::Completed {
            return self.failure.clone();
        }
        let line = self.note.lines().next()?;
        Some(line.split_once(". ").map_or(line.trim_end_matches('.'), |(sentence, _)| sentence).to_owned())
    }

    /// What the model reads.
    pub fn text(&self) -> SharedText {
        let gap = if self.note.is_empty() || self.output.is_empty() { "" } else { "\n" };
        self.output.after([&self.note, gap].concat())
    }
}

/// Whether a call did what was asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    #[default]
    Completed,
    Failed,
    Declined,
}

/// The steps that the model last showed the user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub explanation: Option<String>,
    pub steps: Vec<TurnPlanStep>,
}

/// A kind of input that the endpoint rejected, and that is left out from here on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    Encrypted,
    Images,
    /// By their positions among the distinct images of the input.
    SomeImages(Vec<usize>),
}
