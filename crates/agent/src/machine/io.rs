//! What goes into the machine and what comes out.

use std::fmt;

use serde_json::Value;
use threadkeep_protocol::{
    HookRunSummary, McpServerElicitationRequestParams, ReviewTarget, ServerNotification, ThreadItem,
    TurnError,
};

use super::{GoalChange, MAX_WAITING_BYTES, MAX_WAITING_MESSAGES};
use crate::Settings;
use crate::approval::{AccessRequest, Decision, Rules};
use crate::compaction::{CompactionRequest, CompactionResult};
use crate::conversation::{Encoding, RequestOptions, Usage};
use crate::hooks::{HookRequest, HookResult};
use crate::index::IndexUpdate;
use crate::log::{ContextKind, Message, Notice, Origin, Outcome, Output, PromptPrefix, QueueChange, Record};
use crate::mail::Mail;
use crate::state::QuestionId;
use crate::tools::{Action, PreparedCall};

/// Something that happened, for the machine to take in.
#[derive(Debug)]
pub enum Input {
    // From clients.
    Create(Origin, Settings),
    Configure(Settings),
    Name(String),
    GitInfo(threadkeep_protocol::GitInfo),
    Archive(bool),
    /// Starts a turn. A message joins the running turn, if there is one, under that turn's id.
    Start {
        turn: String,
        request: TurnRequest,
    },
    Steer {
        turn: String,
        message: Message,
    },
    Interrupt {
        turn: String,
    },
    /// Stops the children that were set to work from this entry on.
    StopChildren {
        since: u64,
    },
    Decided {
        question: QuestionId,
        decision: Decision,
    },
    Queue(QueueChange),
    SetGoal(GoalChange),
    ClearGoal,
    /// Nobody will watch the running turn.
    Detach,
    /// Stops the turn, and whatever would start another.
    Pause,
    /// After this the state is stale, and the log must be replayed.
    Rewind {
        to: u64,
        undoes: bool,
        files: Option<Value>,
    },

    // From the daemon: one report for each effect that starts work.
    ContextPrepared(Result<PromptContext, TurnError>),
    JobsChecked(Vec<EndedJob>),
    Replied(Result<Reply, ModelFailure>),
    Compacted(Result<(String, CompactionResult), TurnError>),
    /// The error is the call's result.
    Assessed(Result<Box<Assessment>, String>),
    FileTrackingBegan(Option<Value>),
    Finished {
        call: String,
        outcome: Outcome,
    },
    FileTrackingEnded {
        files: Option<Value>,
        paths: Vec<String>,
    },
    HooksEnded(HookResult),

    // From the daemon, about other agents. Each may come more than once.
    /// `turn` is the id for a turn that the mail starts.
    Mail {
        mail: Mail,
        turn: String,
    },
    MailDelivered {
        to: String,
        through: u64,
    },
    MailReturned {
        number: u64,
        why: String,
    },
    WaitTimedOut {
        call: String,
    },

    // From the daemon, at any time.
    /// A client has come back to a thread that had none.
    Resumed,
    /// These hooks are about to run, for an effect or beside one.
    HooksStarted(Vec<HookRunSummary>),
    /// Hooks have ended that no effect asked for.
    HooksReported(HookResult),
    /// The turn is to run these hooks before it goes on.
    OweHooks(HookRequest),
    Shown(Vec<ThreadItem>),
    Spent(Usage),
    /// The command that this call started wants something that needs a question.
    AccessRequested {
        call: String,
        request: AccessRequest,
    },
    /// The command that this call started, and that has asked for access, is gone.
    CommandEnded {
        call: String,
    },
    /// The MCP server that runs this call has a question for the user.
    Elicited {
        call: String,
        question: Box<McpServerElicitationRequestParams>,
    },
    /// The world has changed, so context is prepared again before the next request.
    ContextOutdated,
    Notice(Notice),
    /// Says why what is due cannot start, or that it may be tried again.
    Stall(Option<String>),
    Setup(String),
    /// The report of [`Effect::WatchJob`].
    JobExited {
        id: String,
        wakes: bool,
    },
    /// The daemon is stopping, so the turn ends as a crash would end it.
    CutOff,
    /// Whatever was running is gone: the daemon died, or the error ended it.
    Recovered(Option<TurnError>),
}

/// What a turn is started for.
#[derive(Debug)]
pub enum TurnRequest {
    Message(Message),
    Continue,
    /// Whatever the thread is to go on with by itself.
    Due,
    Review {
        item: String,
        target: ReviewTarget,
    },
    Compact,
    Command {
        item: String,
        script: String,
        timeout_ms: Option<u64>,
    },
}

/// A job that no longer runs.
#[derive(Debug)]
pub struct EndedJob {
    pub id: String,
    /// The rest of a sentence about it, and its last output.
    pub report: String,
}

/// The world as it is now. The machine appends whatever differs from what the model has been told.
#[derive(Debug, Default)]
pub struct PromptContext {
    /// Replaces the stored prefix.
    pub prefix: Option<PromptPrefix>,
    pub encoding: Encoding,
    /// The output schema is not among these: it is the turn's.
    pub options: RequestOptions,
    pub contexts: Vec<(ContextKind, String)>,
    pub limits: Limits,
}

/// What bounds a turn.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// The most tokens that a request may hold, where that is known.
    pub window: Option<u64>,
    /// How to get a larger window.
    pub window_advice: Option<String>,
    pub compact_at: u64,
    pub turn_tokens: Option<u64>,
    /// How often one failing step may repeat. 0 is no limit.
    pub repeats: u32,
}

/// A model's whole answer to one request.
#[derive(Debug, Default)]
pub struct Reply {
    pub outputs: Vec<Output>,
    pub usage: Option<Usage>,
    pub cut_short: Option<String>,
    /// The model has more to do, even if it made no call.
    pub goes_on: bool,
}

/// A request to the model that came to nothing.
#[derive(Debug)]
pub struct ModelFailure {
    pub error: TurnError,
    pub remedy: Option<Remedy>,
}

/// What might let a failed request succeed.
#[derive(Clone, Copy, Debug)]
pub enum Remedy {
    Compact {
        window: Option<u64>,
    },
    /// Send fewer bytes: leave images out, or else compact.
    Shrink,
    DropReasoning,
    DropImages,
    /// The endpoint has learned to write prompts in another way.
    PrepareAgain,
    /// The provider has named the time at which its quota resets, in Unix milliseconds.
    Wait {
        until: i64,
    },
}

/// What a call would do, and how clients show it.
#[derive(Debug)]
pub struct Assessment {
    pub item: ThreadItem,
    pub call: PreparedCall,
    pub rules: Rules,
}

/// The daemon commits every `Append` of a step, then performs the rest in order.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a step has few, and they are used at once")]
pub enum Effect {
    Append(Record),
    /// The step's commit must survive a power cut, whatever its entries are.
    Sync,
    /// Goes into the indexes, in the same commit.
    Index(IndexUpdate),
    Notify(ServerNotification),
    /// Put this question to the thread's clients.
    AskClients(QuestionId),
    /// Put this question to the automatic reviewer.
    AutoReview(QuestionId),
    /// Nobody need answer this question any more.
    CloseQuestion(QuestionId),
    /// Hurry what is running to its report.
    Cancel,
    /// Report after so many milliseconds, unless another wait has been timed by then.
    TimeWait {
        call: String,
        ms: u64,
    },

    /// Find out what the model should be told of the world.
    PrepareContext,
    /// Find out which of the jobs with these ids have ended.
    CheckJobs(Vec<String>),
    /// Report when this job has exited, in whichever turn or in none.
    WatchJob(String),
    /// Send the prompt to the model.
    Request,
    Compact(CompactionRequest),
    /// Find out what a call would do, without doing it.
    Assess {
        call: String,
        action: Action,
    },
    /// Make sure that what the turn does to files can be seen and taken back.
    BeginFileTracking,
    Run {
        id: String,
        call: PreparedCall,
    },
    RunHooks(HookRequest),
    /// Find out what the turn did to files.
    EndFileTracking,
}

/// Why a client's input was not taken. Clients match on some of these texts.
#[derive(Clone, Debug, PartialEq)]
pub enum Rejection {
    /// The turn is ending, and the input can be given again when it has.
    Ending,
    Busy,
    Archived,
    NoTurnTo(&'static str),
    OtherTurn {
        expected: String,
        found: String,
    },
    NothingToContinue,
    TooManyWaiting,
    QueueFull,
    NotQueued(String),
    NotTheWholeQueue,
    NoGoal,
    SubAgent {
        parent: String,
    },
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ending | Self::Busy => {
                write!(f, "a turn is running in this thread; wait for it or interrupt it")
            }
            Self::Archived => write!(f, "the thread is archived; unarchive it first"),
            Self::NoTurnTo(verb) => write!(f, "no active turn to {verb}"),
            Self::OtherTurn { expected, found } => {
                write!(f, "expected active turn id `{expected}` but found `{found}`")
            }
            Self::TooManyWaiting => write!(
                f,
                "at most {MAX_WAITING_MESSAGES} messages, or {} MiB, may wait for the model; send this when it has read them, or interrupt the turn",
                MAX_WAITING_BYTES >> 20
            ),
            Self::QueueFull => write!(
                f,
                "the queue takes at most {MAX_WAITING_MESSAGES} messages, or {} MiB; delete one, or wait until one has started",
                MAX_WAITING_BYTES >> 20
            ),
            Self::NotQueued(id) => write!(f, "the queue has no message {id}; it may have started"),
            Self::NotTheWholeQueue => {
                write!(f, "the new order must name every queued message once; list the queue again")
            }
            Self::NoGoal => write!(f, "the thread has no goal; give an objective"),
            Self::SubAgent { parent } => write!(
                f,
                "a sub-agent takes its tasks and settings from its parent; send this to the thread {parent}, or fork this one"
            ),
            Self::NothingToContinue => {
                write!(f, "the last turn was neither interrupted nor failed; send a message instead")
            }
        }
    }
}
