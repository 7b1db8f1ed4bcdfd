//! The readers of replies and the writers of requests without a server, for `fuzz/`.

use threadkeep_agent::conversation::PromptItem;
use threadkeep_config::{ModelInfo, Provider, ProviderKind, WireApi};

use crate::capabilities::ServerCapabilities;
use crate::rejection::Rejection;
use crate::wire::envelope::{Envelope, Sampling};
use crate::{ErrorKind, Reply, StreamEvent, Transcript, stream};

/// The events and the reply of a stream, unless it is an error or broken.
pub fn read_stream<'a>(
    wire: WireApi,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> Option<(Vec<StreamEvent>, Reply)> {
    stream::parse_chunks(wire, chunks).ok()
}

/// What the body of a refusal comes to.
pub fn read_refusal(body: &[u8]) -> Option<ErrorKind> {
    Rejection::from_bytes(body).verdict(true)
}

/// The body of a request that sends `items` to the provider of [`read_stream`].
pub fn write_request(wire: WireApi, model: &str, items: &[PromptItem]) -> Vec<u8> {
    let mut provider = Provider::new("p", ProviderKind::Unknown, "");
    provider.wire_api = wire;
    let capabilities = ServerCapabilities::of(&provider, model, &ModelInfo::built_in(model));
    let mut transcript = Transcript::in_dialect(&capabilities.dialect);
    for item in items {
        transcript.push(item, |_| None);
    }
    let envelope = Envelope {
        capabilities: &capabilities,
        model,
        instructions: "",
        tools: &[],
        cache_key: "",
        effort: None,
        summary: None,
        verbosity: None,
        service_tier: None,
        sampling: Sampling::default(),
        max_output: None,
        output_schema: None,
        forbid_tools: false,
        refused: &[],
    };
    transcript.encoder.request(&envelope).body.to_vec()
}
