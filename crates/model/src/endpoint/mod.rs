//! One model at one provider, for the length of a turn.

mod inspect;
mod send;

use std::sync::Arc;

use threadkeep_agent::conversation::{Encoding, OpaqueKind, PromptItem, Usage};
use threadkeep_config::ModelInfo;

use crate::capabilities::{Compaction, ForbiddingTools, ServerCapabilities, runs_locally};
use crate::client::ProviderClient;
use crate::error::{ErrorKind, ModelError};
use crate::reply::{Reply, StreamEvent};
use crate::request::Request;
use crate::served::{self, ServedModel};
use crate::server::{KnownServer, SharedModel};
use crate::transcript::Transcript;
use crate::wire::Encoder;

type OnEvent<'a> = &'a mut (dyn FnMut(StreamEvent) + Send);

/// One model at one provider. Made by [`Models::endpoint`](crate::Models::endpoint). Cheap to clone.
#[derive(Clone)]
pub struct Endpoint {
    client: Arc<ProviderClient>,
    server: Arc<KnownServer>,
    known: SharedModel,
    /// False if the server was down when it was to be asked whose it is.
    identified: bool,
    model: String,
    info: Arc<ModelInfo>,
    served: ServedModel,
    capabilities: Arc<ServerCapabilities>,
}

impl Endpoint {
    pub(crate) async fn new(
        client: ProviderClient,
        server: Arc<KnownServer>,
        identified: bool,
        model: &str,
        info: &ModelInfo,
    ) -> Self {
        let served = if runs_locally(client.provider.kind) {
            // The first request asks again, and reports the failure.
            served::by_local_server(&client, model).await.unwrap_or_default()
        } else if identified {
            server.listed(&client, model).await
        } else {
            ServedModel::default()
        };
        let known = server.model(&client, model);
        let mut capabilities = ServerCapabilities::of(&client.provider, model, info);
        if client.is_chatgpt_plan() {
            capabilities.limit_to_chatgpt_plan();
        }
        capabilities.dialect.quirks.extend(&known.lock().quirks);
        Self {
            client: Arc::new(client),
            server,
            known,
            identified,
            model: model.to_owned(),
            info: Arc::new(info.clone()),
            served,
            capabilities: Arc::new(capabilities),
        }
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// The provider's id, which the opaque items of its replies carry.
    pub fn provider(&self) -> &str {
        &self.client.provider.id
    }

    /// What the server itself says of the model.
    pub fn served(&self) -> ServedModel {
        self.served
    }

    /// The window in tokens: the user's figure, else the server's, else the catalog's. No figure can enlarge
    /// the window that a local server has.
    pub fn window(&self) -> Option<u64> {
        if self.info.window_is_configured {
            self.info.context_window.into_iter().chain(self.local_window()).min()
        } else {
            self.served.window.or(self.info.context_window)
        }
    }

    /// A sentence on how to enlarge a local server's window.
    pub fn window_advice(&self) -> Option<&'static str> {
        served::window_advice(self.client.provider.kind)
    }

    pub fn has_web_search(&self) -> bool {
        self.capabilities.web_search
    }

    /// The effort to send when a thread asks for `wanted`.
    pub fn effort<'a>(&'a self, wanted: Option<&'a str>) -> Option<&'a str> {
        self.info.effort(wanted)
    }

    /// How this endpoint writes a prompt, for a thread's log.
    pub fn encoding(&self) -> Encoding {
        self.capabilities.dialect.encoding()
    }

    /// Keeps to the rules that this server had taught when a thread logged `stored`. After a restart the
    /// thread's prefix would otherwise break twice: once to forget a rule, and once to learn it again.
    pub fn recall(&mut self, stored: &Encoding) {
        Arc::make_mut(&mut self.capabilities).dialect.recall(stored);
    }

    /// Asks the model, retrying passing faults. Dropping the future cancels the request.
    pub async fn respond(
        &self,
        mut request: Request<'_>,
        mut on_event: impl FnMut(StreamEvent) + Send,
    ) -> Result<Reply, ModelError> {
        let has_tools = !request.tools.is_empty();
        if has_tools && request.forbid_tools {
            if self.capabilities.forbidding_tools == ForbiddingTools::ToolChoiceIfNeeded {
                let free = Request { forbid_tools: false, ..request.clone() };
                if let Some(reply) =
                    self.try_quietly(&free, |reply| !reply.has_calls(), &mut on_event).await?
                {
                    return Ok(reply);
                }
            }
        } else if has_tools && request.output_schema.is_some() && self.capabilities.schema_blocks_calls {
            // The schema is applied only once the model has shown that it is ready to answer.
            let free = Request { output_schema: None, ..request.clone() };
            if let Some(reply) = self.try_quietly(&free, Reply::has_calls, &mut on_event).await? {
                return Ok(reply);
            }
            request.forbid_tools = true;
        }
        self.send_with_retries(&request, None, &mut on_event).await
    }

    /// The shorter input that the server itself makes, or `None` if it cannot make one. It may be empty.
    pub async fn compact(
        &self,
        request: Request<'_>,
    ) -> Result<Option<(Vec<PromptItem>, Option<Usage>)>, ModelError> {
        let has_updates = matches!(&request.input.encoder, Encoder::Responses(input) if input.has_updates());
        let way = match self.capabilities.compaction {
            None => return Ok(None),
            Some(Compaction::Route) if has_updates => Compaction::Trigger,
            Some(way) => way,
        };
        if self.known.lock().refused_compactions.contains(&way) {
            return Ok(None);
        }
        let reply = match self.send_with_retries(&request, Some(way), &mut |_| {}).await {
            Err(error) if error.kind == ErrorKind::CannotCompact => {
                self.known.lock().refused_compactions.insert(way);
                return Ok(None);
            }
            reply => reply?,
        };
        let mut items: Vec<_> = reply.outputs.into_iter().map(|output| output.item).collect();
        if way == Compaction::Trigger {
            items.retain(|item| matches!(item, PromptItem::Opaque { kind: OpaqueKind::Compaction, .. }));
            // A server that does not know the trigger may answer as if it were not there.
            if items.is_empty() {
                self.known.lock().refused_compactions.insert(way);
            }
        }
        Ok(Some((items, reply.usage)))
    }

    /// Sends `request` without showing its text, and gives the reply only if it is wanted.
    async fn try_quietly(
        &self,
        request: &Request<'_>,
        is_wanted: fn(&Reply) -> bool,
        on_event: OnEvent<'_>,
    ) -> Result<Option<Reply>, ModelError> {
        let mut notices = |event| {
            if matches!(event, StreamEvent::Retrying { .. } | StreamEvent::Warning(_) | StreamEvent::Spent(_))
            {
                on_event(event);
            }
        };
        let reply = self.send_with_retries(request, None, &mut notices).await?;
        if is_wanted(&reply) {
            return Ok(Some(reply));
        }
        if let Some(usage) = reply.usage {
            on_event(StreamEvent::Spent(usage));
        }
        Ok(None)
    }

    /// The tokens of input and output together that a local server has room for at present.
    fn local_window(&self) -> Option<u64> {
        if runs_locally(self.client.provider.kind) { self.served.window } else { None }
    }
}

impl Transcript {
    /// An empty input in the dialect of `endpoint`.
    pub fn new(endpoint: &Endpoint) -> Self {
        Self::in_dialect(&endpoint.capabilities.dialect)
    }

    /// Whether this can be sent to `endpoint`. If not, build a new one from the same items.
    pub fn fits(&self, endpoint: &Endpoint) -> bool {
        self.dialect == endpoint.capabilities.dialect
    }
}
