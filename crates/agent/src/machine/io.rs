//! What goes into the machine and what comes out.

use std::fmt;

use serde_json::Value;
use threadkeep_protocol::{ReviewTarget, ServerNotification, ThreadItem, TurnError};

use crate::Settings;
use crate::approval::{Decision, Subject};
use crate::compaction::{Job, Product};
use crate::conversation::Usage;
use crate::facts::Fact;
use crate::log::{ContextKind, Head, Message, Origin, Outcome, Output, Record, Repair};
use crate::tools::Action;

#[derive(Debug)]
pub enum Input {
    // From clients.
    Create(Origin, Settings),
    Configure(Settings),
    Name(String),
    Archive(bool),
    /// Starts a turn. A message joins the running turn, if there is one, under that turn's id.
    Start {
        turn: String,
        auto_review: bool,
        work: Work,
    },
    Steer {
        turn: String,
        message: Message,
    },
    Interrupt {
        turn: String,
    },
    Decided {
        call: String,
        decision: Decision,
    },
    /// After this the state is stale, and the log must be replayed.
    Rewind {
        to: u64,
        undoes: bool,
        files: Option<Value>,
    },

    // From the daemon: one report for each effect that starts work.
    Briefed(Result<Briefing, TurnError>),
    Replied(Result<Reply, Failure>),
    Compacted(Result<(String, Product), TurnError>),
    /// The error is the call's result.
    Assessed(Result<Assessment, String>),
    Safeguarded(Option<Value>),
    Finished {
        call: String,
        outcome: Outcome,
    },
    Settled {
        files: Option<Value>,
        paths: Vec<String>,
    },

    // From the daemon, at any time.
    Shown(Vec<ThreadItem>),
    Spent(Usage),
    /// Whatever was running is gone: the daemon died, or the error ended it.
    Recovered(Option<TurnError>),
}

#[derive(Debug)]
pub enum Work {
    Message(Message),
    Continue,
    Review { item: String, target: ReviewTarget },
    Compact,
    Command { item: String, script: String, timeout_ms: Option<u64> },
}

/// The world as it is now. The machine appends whatever differs from what the model has been told.
#[derive(Debug, Default)]
pub struct Briefing {
    /// Replaces the frozen head.
    pub head: Option<Head>,
    pub contexts: Vec<(ContextKind, String)>,
    pub limits: Limits,
}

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

#[derive(Debug, Default)]
pub struct Reply {
    pub outputs: Vec<Output>,
    pub usage: Option<Usage>,
    pub cut_short: Option<String>,
}

#[derive(Debug)]
pub struct Failure {
    pub error: TurnError,
    pub remedy: Option<Remedy>,
}

#[derive(Clone, Copy, Debug)]
pub enum Remedy {
    Compact { window: Option<u64> },
    Repair(Repair),
}

#[derive(Debug)]
pub struct Assessment {
    pub item: ThreadItem,
    pub subject: Subject,
    /// The prefixes that the user's configuration allows.
    pub rules: Vec<Vec<String>>,
}

/// The daemon commits every `Append` of a step, then performs the rest in order.
#[derive(Debug)]
pub enum Effect {
    Append(Record),
    Tell(ServerNotification),
    /// Goes into the indexes, in the same commit.
    Index(Fact),
    /// Put the pending approval to clients.
    Ask,
    /// Put it to the automatic reviewer.
    Judge,
    /// Nobody need answer for this call any more.
    Resolve(String),
    /// Hurry what is running to its report.
    Cancel,

    Brief,
    /// Send the prompt to the model.
    Request,
    Compact(Job),
    Assess {
        call: String,
        action: Action,
    },
    /// Make sure that what the turn does to files can be seen and taken back.
    Safeguard,
    /// `subject` is what was judged, and so all that the call may do.
    Run {
        call: String,
        action: Action,
        subject: Subject,
    },
    Settle,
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
            Self::NothingToContinue => {
                write!(f, "the last turn was neither interrupted nor failed; send a message instead")
            }
        }
    }
}
