//! What the view asks of the world, and what it hears back.

use std::path::PathBuf;

use serde_json::Value;
use threadkeep_client::approval::SubAgent;
use threadkeep_client::commands::{Listed, Outcome, Step};
use threadkeep_protocol::{
    Model, QueuedSubmission, RequestId, Thread, ThreadOverrides, ThreadSettingsUpdateParams,
    ThreadStartParams, Turn,
};

use crate::line::Line;

/// Something that the view wants the driver to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Moves to a thread, on a new connection.
    Join(Target),
    Call(Call),
    Answer(RequestId, Value),
    /// Leaves a request to other clients.
    Withdraw(RequestId),
    OpenBrowser(String),
    /// Opens this draft in the user's editor.
    Edit(String),
    Page(Vec<Line>),
    Copy(String),
    PasteImage,
    SignIn,
    ClearScreen,
    Suspend,
    Quit,
}

/// The thread that a new connection is to follow.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    New(Box<ThreadStartParams>),
    Existing(String, Box<ThreadOverrides>),
    ForkOf(String),
}

/// A request about the current thread.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Starts a turn, or steers the one that is running.
    Send(String),
    /// Leaves a message for after the turn.
    Queue(String),
    /// Takes a message out of the queue, to change it.
    Unqueue(QueuedSubmission),
    /// Runs the user's own command.
    Shell(String),
    /// Answers a request with `refusal`, after telling the model why.
    Decline {
        id: RequestId,
        refusal: Value,
        reason: String,
    },
    Interrupt {
        turn: String,
    },
    /// One of the slash commands that all frontends have.
    Command {
        name: String,
        words: String,
    },
    Take(Step),
    /// Its `thread_id` is filled in when it is sent.
    Configure(Box<ThreadSettingsUpdateParams>),
    ListModels,
    ListThreads,
    ListAgents,
    /// Gets the latest turns for the pager.
    ReadTurns,
    /// Finds out who asks this request, and about what.
    LookUpAgent {
        id: RequestId,
        thread: String,
        item: Option<String>,
    },
    Fetch(Fetch),
}

/// Something that the user did not ask for, so that a failure to get it needs no message.
#[derive(Clone, Debug, PartialEq)]
pub enum Fetch {
    Queue,
    SandboxLevel,
    /// Where the thread ends after anybody's undo or redo.
    LastTurn,
    /// The skills and MCP prompts.
    Commands,
    Files(String),
    /// What was typed in the next older thread. The cursor is that of `thread/list`.
    History(Option<String>),
}

/// The daemon's answer to a [`Call`].
#[derive(Debug)]
pub enum Reply {
    Done,
    Outcome(Outcome),
    Unqueued(String),
    Models(Vec<Model>),
    Threads(Vec<Thread>),
    /// The root thread first.
    Agents(Vec<Thread>),
    Turns(Vec<Turn>),
    Agent(RequestId, Box<SubAgent>),
    Queue(Vec<QueuedSubmission>),
    SandboxLevel(String),
    LastTurn(Option<Turn>),
    Commands {
        skills: Vec<Listed>,
        prompts: Vec<Listed>,
    },
    Files {
        query: String,
        paths: Vec<PathBuf>,
    },
    /// Newest first. With no cursor there are no older threads.
    History {
        messages: Vec<String>,
        cursor: Option<String>,
    },
}
