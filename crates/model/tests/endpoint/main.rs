//! The clients against the scripted endpoint, over real sockets.
#![allow(clippy::unwrap_used)]

mod access;
mod anthropic;
mod faults;
mod learning;
mod local;
mod replay;
mod requests;

use serde_json::json;
use threadkeep_agent::conversation::{Part, PromptItem, Role, ToolSpec};
use threadkeep_config::{Env, ModelInfo, Provider, ProviderKind, WireApi};
use threadkeep_model::{Endpoint, ModelError, Models, Reply, Request, StreamEvent, Transcript};
use threadkeep_scripted::{Scripted, Step};

struct Rig {
    server: Scripted,
    models: Models,
    provider: Provider,
    model: &'static str,
    env: Env,
    info: ModelInfo,
    tools: Vec<ToolSpec>,
}

impl Rig {
    fn new(kind: ProviderKind) -> Self {
        let server = Scripted::start();
        let parameters = json!({ "type": "object" }).into();
        let shell = ToolSpec::Function { name: "shell".into(), description: "Runs it.".into(), parameters };
        Self {
            provider: Provider::new("p", kind, &server.base_url()),
            server,
            model: "m",
            models: Models::new(),
            env: Env::default(),
            info: ModelInfo::built_in("m"),
            tools: vec![shell, ToolSpec::WebSearch { live: false }],
        }
    }

    /// A rig for a model that the catalog or a family may know.
    fn of_model(kind: ProviderKind, wire: WireApi, model: &'static str) -> Self {
        let mut rig = Self { model, info: ModelInfo::built_in(model), ..Self::new(kind) };
        rig.provider.wire_api = wire;
        rig
    }

    async fn try_endpoint(&self) -> Result<Endpoint, ModelError> {
        self.models.endpoint(&self.provider, &self.env, self.model, &self.info).await
    }

    async fn endpoint(&self) -> Endpoint {
        self.try_endpoint().await.unwrap()
    }

    fn request(&self, endpoint: &Endpoint, items: &[PromptItem]) -> Request<'_> {
        let mut input = Transcript::new(endpoint);
        for item in items {
            input.push(item, |hash| (hash == "stored").then(|| b"png".to_vec()));
        }
        Request::new("Be brief.", &self.tools, input, "key")
    }

    /// Sends `items` in a turn of their own, after `adjust` has had its say.
    async fn ask_with<'a>(
        &'a self,
        items: &[PromptItem],
        adjust: impl FnOnce(&mut Request<'a>),
    ) -> (Result<Reply, ModelError>, Vec<StreamEvent>) {
        let endpoint = self.endpoint().await;
        let mut request = self.request(&endpoint, items);
        adjust(&mut request);
        let mut events = Vec::new();
        (endpoint.respond(request, |event| events.push(event)).await, events)
    }

    async fn ask(&self, items: &[PromptItem]) -> Result<Reply, ModelError> {
        self.ask_with(items, |_| {}).await.0
    }
}

fn user(text: &str) -> PromptItem {
    PromptItem::text(Role::User, text)
}

fn call(call_id: &str, name: &str, arguments: &str) -> PromptItem {
    PromptItem::Call { call_id: call_id.into(), name: name.into(), arguments: arguments.into(), native: None }
}

fn output(call_id: &str, part: Part) -> PromptItem {
    PromptItem::Output { call_id: call_id.into(), parts: vec![part], failed: false }
}

fn image(blob: &str) -> Part {
    Part::Image { mime: "image/png".into(), blob: blob.into() }
}

/// The items of `reply`, and then a result for each of its calls.
fn with_results(reply: Reply) -> Vec<PromptItem> {
    let mut items: Vec<_> = reply.outputs.into_iter().map(|output| output.item).collect();
    for item in items.clone() {
        if let PromptItem::Call { call_id, .. } = item {
            items.push(output(&call_id, Part::text("ok")));
        }
    }
    items
}

fn warnings(events: &[StreamEvent]) -> Vec<&str> {
    events
        .iter()
        .filter_map(|event| if let StreamEvent::Warning(text) = event { Some(&**text) } else { None })
        .collect()
}

fn text_of(reply: &Reply) -> &str {
    let Part::Text(text) = &reply.outputs.last().unwrap().item.parts()[0] else { panic!("{reply:?}") };
    text
}

fn capture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/captures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn captured(status: u16, name: &str) -> Step {
    Step::http(status, capture(name))
}
