//! The editor's end of the bridge: standard input and output, and what sessions send there.

use std::io;
use std::sync::{Arc, OnceLock};

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{self as acp, SessionId, SessionUpdate};
use agent_client_protocol::{Agent, Client, ConnectTo, Error, Lines};
use futures_util::{SinkExt, TryStreamExt, future};
use threadkeep_protocol::MAX_LINE_BYTES;
use tokio::io::DuplexStream;
use tokio::sync::watch;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead, FramedWrite, LinesCodec, LinesCodecError};

/// With this many updates unwritten, sessions stop reading and the daemon merges their deltas.
const MAX_UNWRITTEN: usize = 64;
/// Lines gather here while earlier ones are being written.
const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

/// The editor's standard input and output, which all sessions share.
#[derive(Clone, Default)]
pub struct EditorPipes {
    /// The library's own queue has no limit, so updates are counted in and lines out.
    unwritten: watch::Sender<usize>,
    features: Arc<OnceLock<Features>>,
}

/// What the editor can show.
#[derive(Clone, Copy, Default)]
pub struct Features {
    pub shows_notices: bool,
    pub shows_forms: bool,
    /// It has Zed's terminals that display output sent in `_meta`.
    pub shows_terminals: bool,
    /// It shows only the first diff of a question, and may put its own words in place of the title and the options.
    pub abridges_questions: bool,
}

impl EditorPipes {
    /// The transport, and the work of writing its lines to standard output, which ends after the transport has.
    ///
    /// The library flushes each line, and each write or flush of standard output is a trip to another thread. With a
    /// buffer between them, a replay's lines share those trips.
    pub fn stdio(&self) -> (impl ConnectTo<Agent> + use<>, impl Future<Output = Result<(), Error>> + use<>) {
        let (buffer, mut buffered) = tokio::io::duplex(OUTPUT_BUFFER_BYTES);
        let write = async move {
            let copied = tokio::io::copy(&mut buffered, &mut tokio::io::stdout()).await;
            copied.map(drop).map_err(Error::into_internal_error)
        };
        (self.transport(buffer), write)
    }

    fn transport(&self, output: DuplexStream) -> impl ConnectTo<Agent> + use<> {
        // `LinesCodec` would end every session over one byte that is not UTF-8.
        let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        let incoming = FramedRead::new(tokio::io::stdin(), lines)
            .map_err(io::Error::other)
            .map_ok(|line| encoding_rs::UTF_8.decode_with_bom_removal(&line).0.into_owned())
            .try_filter(|line| future::ready(!line.trim().is_empty()));
        let unwritten = self.unwritten.clone();
        let outgoing = FramedWrite::new(output, LinesCodec::new()).with(move |line: String| {
            unwritten.send_modify(|count| *count = count.saturating_sub(1));
            future::ok::<_, LinesCodecError>(line)
        });
        Lines::new(outgoing.sink_map_err(io::Error::other), incoming)
    }

    pub fn note_features(&self, request: &acp::InitializeRequest) {
        let capabilities = &request.client_capabilities;
        let name = request.client_info.as_ref().map_or(String::new(), |client| client.name.to_lowercase());
        let extension = capabilities.meta.as_ref().and_then(|meta| meta.get("terminal_output"));
        let _ = self.features.set(Features {
            shows_notices: capabilities.session.as_ref().is_some_and(|session| session.notices.is_some()),
            shows_forms: capabilities.elicitation.as_ref().is_some_and(|modes| modes.form.is_some()),
            shows_terminals: extension.is_some_and(|value| value == true),
            // No capability says this.
            abridges_questions: ["agent-shell", "codecompanion"].iter().any(|known| name.starts_with(known)),
        });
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

    pub fn features(&self) -> Features {
        self.pipes.features.get().copied().unwrap_or_default()
    }

    /// Asks now. Dropping the future withdraws the question with `$/cancel_request`.
    pub fn ask(
        &self,
        question: acp::RequestPermissionRequest,
    ) -> impl Future<Output = Result<acp::RequestPermissionResponse, Error>> + use<> {
        self.connection.send_request(question).block_task()
    }

    /// As [`Self::ask`], for a form.
    pub fn elicit(
        &self,
        form: acp::CreateElicitationRequest,
    ) -> impl Future<Output = Result<acp::CreateElicitationResponse, Error>> + use<> {
        self.connection.send_request(form).block_task()
    }

    /// Waits until the editor has read most of what it was sent.
    pub async fn caught_up(&self) {
        let _ = self.pipes.unwritten.subscribe().wait_for(|count| *count < MAX_UNWRITTEN).await;
    }
}
