//! What the view asks of the world, and what it hears back.

use serde_json::Value;
use threadkeep_protocol::{
    Model, RequestId, Thread, ThreadOverrides, ThreadRevertResponse, ThreadSettingsUpdateParams, Turn,
};

/// Something that the view wants the driver to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Moves to a thread, on a new connection.
    Join(Target),
    Call(Call),
    Answer(RequestId, Value),
    /// Leaves a request to other clients.
    Withdraw(RequestId),
    ClearScreen,
    Suspend,
    Quit,
}

/// The thread that a new connection is to follow.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    New(Box<ThreadOverrides>),
    Existing(String, Box<ThreadOverrides>),
    ForkOf(String),
}

/// A request about the current thread.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Starts a turn, or steers the one that is running.
    Send(String),
    Interrupt {
        turn: String,
    },
    Continue,
    Compact,
    /// Its `thread_id` is filled in when it is sent.
    Configure(Box<ThreadSettingsUpdateParams>),
    ListModels {
        provider: String,
    },
    ListThreads,
    Diff,
    /// A dry run of taking back the latest turn, or of bringing back what was last taken back.
    PreviewUndo,
    PreviewRedo,
    Rewind(Rewind),
    /// Finds where the thread ends after anybody's undo or redo.
    DescribeRewind,
}

/// An undo, or the taking back of one.
#[derive(Clone, Debug, PartialEq)]
pub enum Rewind {
    Undo { turn: String, files: bool },
    Redo,
}

/// The daemon's answer to a [`Call`].
#[derive(Debug)]
pub enum Reply {
    Done,
    Models(Vec<Model>),
    Threads(Vec<Thread>),
    /// `None` where git cannot tell.
    Diff(Option<String>),
    UndoPreview(Turn, Box<ThreadRevertResponse>),
    /// The turn can be taken back but its files cannot, for this reason.
    UndoWithoutFiles(Turn, String),
    RedoPreview(Box<ThreadRevertResponse>),
    Rewound(Rewind, Box<ThreadRevertResponse>),
    LastTurn(Option<Turn>),
}
