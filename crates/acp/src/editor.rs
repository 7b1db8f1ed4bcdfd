//! The editor's end of the bridge: standard input and output, and what sessions send there.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{self as acp, SessionId, SessionUpdate};
use agent_client_protocol::{Agent, Client, ConnectTo, Error, Lines};
use futures_util::{SinkExt, TryStreamExt, future};
use threadkeep_client::text::printable;
use threadkeep_protocol::MAX_LINE_BYTES;
use tokio::sync::watch;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead, FramedWrite, LinesCodec, LinesCodecError};

/// With this many updates unwritten, sessions stop reading and the daemon merges their deltas.
const MAX_UNWRITTEN: usize = 64;

/// The editor's standard input and output, which all sessions share.
#[derive(Clone, Default)]
pub struct EditorPipes {
    /// The library's own queue has no limit, so updates are counted in and lines out.
    unwritten: watch::Sender<usize>,
    shows_notices: Arc<AtomicBool>,
}

impl EditorPipes {
    pub fn stdio(&self) -> impl ConnectTo<Agent> + use<> {
        // `LinesCodec` would end every session over one byte that is not UTF-8.
        let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        let incoming = FramedRead::new(tokio::io::stdin(), lines)
            .map_err(io::Error::other)
            .map_ok(|line| encoding_rs::UTF_8.decode_with_bom_removal(&line).0.into_owned())
            .try_filter(|line| future::ready(!line.trim().is_empty()));
        let unwritten = self.unwritten.clone();
        let outgoing = FramedWrite::new(tokio::io::stdout(), LinesCodec::new()).with(move |line: String| {
            unwritten.send_modify(|count| *count = count.saturating_sub(1));
            future::ok::<_, LinesCodecError>(line)
        });
        Lines::new(outgoing.sink_map_err(io::Error::other), incoming)
    }

    pub fn note_capabilities(&self, capabilities: &acp::ClientCapabilities) {
        let notices = capabilities.session.as_ref().is_some_and(|session| session.notices.is_some());
        self.shows_notices.store(notices, Ordering::Relaxed);
    }

    pub fn editor(&self, connection: ConnectionTo<Client>) -> Editor {
        Editor { pipes: self.clone(), connection }
    }
}

/// One session's way to send updates and questions to the editor.
pub struct Editor {
    pipes: EditorPipes,
    connection: ConnectionTo<Client>,
}

impl Editor {
    pub fn update(&self, session: &SessionId, update: SessionUpdate) {
        // This fails only once the editor has gone, which ends the process.
        if self.connection.send_notification(acp::SessionNotification::new(session.clone(), update)).is_ok() {
            self.pipes.unwritten.send_modify(|count| *count += 1);
        }
    }

    pub fn warn(&self, session: &SessionId, message: &str) {
        let message = printable(message);
        let update = if self.pipes.shows_notices.load(Ordering::Relaxed) {
            SessionUpdate::Notice(acp::Notice::new(acp::NoticeSeverity::Warning, message))
        } else {
            SessionUpdate::AgentMessageChunk(acp::ContentChunk::new(
                format!("\n\nWarning: {message}\n\n").into(),
            ))
        };
        self.update(session, update);
    }

    /// Asks now. Dropping the future withdraws the question with `$/cancel_request`.
    pub fn ask(
        &self,
        question: acp::RequestPermissionRequest,
    ) -> impl Future<Output = Result<acp::RequestPermissionResponse, Error>> + use<> {
        self.connection.send_request(question).block_task()
    }

    /// Waits until the editor has read most of what it was sent.
    pub async fn caught_up(&self) {
        let _ = self.pipes.unwritten.subscribe().wait_for(|count| *count < MAX_UNWRITTEN).await;
    }
}
